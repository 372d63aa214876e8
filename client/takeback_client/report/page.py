"""Draws a report as one HTML page that loads nothing, and in which a plan's text can only ever be text."""

from __future__ import annotations

import base64
import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
from google.protobuf.message import Message
from markupsafe import Markup

from takeback.invariant.v1.verdict_pb2 import Outcome
from takeback.plan.v1 import decision_pb2, history_pb2, plan_pb2
from takeback.plan.v1.plan_pb2 import WAIT_REASON_INPUT
from takeback_client.json_form import as_json
from takeback_client.presentation.changes import change_kind, change_path, is_folder
from takeback_client.presentation.commits import ONLY_IN_HISTORY, commit_remark, delivered_commits
from takeback_client.presentation.decisions import (
    decision_mark,
    decision_outcome,
    how_it_runs,
    joined_calls,
    model_in_words,
    resume_command,
    tool_input,
)
from takeback_client.presentation.excerpts import excerpt
from takeback_client.presentation.plans import state_meaning
from takeback_client.presentation.rules import check_text
from takeback_client.presentation.statements import MANY_STATEMENTS
from takeback_client.presentation.statuses import status_style
from takeback_client.presentation.text import escape_match, fit_line, visible
from takeback_client.presentation.words import counted
from takeback_client.report.alerts import alerts_for
from takeback_client.report.gather import Report
from takeback_client.report.tree import lay_out
from takeback_client.version import VERSION
from takeback_shared.contracts import rehearsals
from takeback_shared.contracts.hosts import contacted
from takeback_shared.contracts.statements import describe_counts
from takeback_shared.enums import descriptor_word, enum_word
from takeback_shared.ids import short_id
from takeback_shared.paths import path_in_message

# Characters that take no room, and so can hide something from a reader.
_HIDDEN = re.compile("[\xad\u200b\u2060-\u2064\ufeff\U000e0000-\U000e007f]")
_OVERSIGHT_EVENTS = (
    history_pb2.EVENT_TYPE_PLAN_CREATED,
    history_pb2.EVENT_TYPE_GATE_PASSED,
    history_pb2.EVENT_TYPE_APPROVAL_REQUESTED,
    history_pb2.EVENT_TYPE_APPROVED,
    history_pb2.EVENT_TYPE_REJECTED,
    history_pb2.EVENT_TYPE_CHECKPOINT_CREATED,
    history_pb2.EVENT_TYPE_ROLLED_BACK,
    history_pb2.EVENT_TYPE_CORRECTED,
    history_pb2.EVENT_TYPE_RULES_CHECKED,
    history_pb2.EVENT_TYPE_APPLIED,
    history_pb2.EVENT_TYPE_TAKEN_OVER,
)
_SEARCH_BYTES = 16 << 20


class SearchText(NamedTuple):
    """What the filter looks through for one decision."""

    text: str
    is_cut: bool


def render(report: Report, made: datetime) -> str:
    style = _read_template("page.css")
    script = _read_template("page.js")
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    alerts = alerts_for(report)
    checks = [event for event in report.events if event.type == history_pb2.EVENT_TYPE_RULES_CHECKED]
    template = _environment(report).get_template("page.html")
    return template.render(
        policy=Markup(policy),
        style=Markup(style),
        script=Markup(script),
        made=f"{made.astimezone(UTC):%Y-%m-%d %H:%M} UTC by Takeback {VERSION}",
        meaning=_meaning_for_a_reviewer(report.plan),
        apply_command=apply_command(report),
        rows=lay_out(report.decisions, (event.run for event in report.events)),
        search_texts=_search_texts(report),
        alerts=alerts,
        flagged={decision.decision_id for alert in alerts for decision in alert.decisions},
        last_check=checks[-1] if checks else None,
        tallies=_tallies(report.decisions),
        oversight=[event for event in report.events if event.type in _OVERSIGHT_EVENTS],
    )


def _read_template(name: str) -> str:
    return files(__package__).joinpath("templates", name).read_text("utf-8")


def _meaning_for_a_reviewer(plan: plan_pb2.Plan) -> str:
    if plan.waiting_for.reason == WAIT_REASON_INPUT:
        return "ready for review"
    return state_meaning(plan)


def apply_command(report: Report) -> str:
    """The command that applies exactly what the page shows. Empty if the plan cannot be applied as it stands."""
    plan = report.plan
    reviewable = plan.state in (plan_pb2.PLAN_STATE_COMPLETE, plan_pb2.PLAN_STATE_CONSTRAINED)
    if not plan.head_checkpoint_id or not (reviewable or plan.waiting_for.reason == WAIT_REASON_INPUT):
        return ""
    ignored = " --include-ignored" if report.include_ignored else ""
    in_phases = " --in-phases" if any(outlook.phases for outlook in report.total.outlooks.values()) else ""
    return f"takeback plan apply {plan.plan_id} --checkpoint {plan.head_checkpoint_id}{ignored}{in_phases}"


def _environment(report: Report) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_make_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        report=report,
        plan=report.plan,
        by_id={decision.decision_id: decision for decision in report.decisions},
        undone_by=report.review.undone_by,
        only_in_history=ONLY_IN_HISTORY,
        rehearsals=rehearsals,
        many=MANY_STATEMENTS,
    )
    environment.filters.update(
        word=_field_word,
        plain=as_json,
        short=short_id,
        counted=counted,
        tool_input=tool_input,
        how_it_runs=how_it_runs,
        joined_calls=joined_calls,
        model_in_words=model_in_words,
        resume_command=resume_command,
        contacted=contacted,
        check_text=check_text,
        colour=status_style,
        mark=decision_mark,
        outcome=decision_outcome,
        kind=change_kind,
        is_folder=is_folder,
        full_path=change_path,
        row_counts=describe_counts,
        commit_remark=commit_remark,
        delivered_commits=delivered_commits,
        shorten=fit_line,
        path=path_in_message,
        excerpt=lambda text: excerpt(text if isinstance(text, bytes) else text.encode(), report.room),
        time=lambda moment: f"{moment.ToDatetime(UTC):%Y-%m-%d %H:%M:%S} UTC",
    )
    return environment


def _make_visible(value: object) -> object:
    """Every value passes here before it is escaped as HTML."""
    if value is None:
        return ""
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    if value.isascii() and value.isprintable():
        return value
    lines = value.replace("\r\n", "\n").split("\n")
    return _HIDDEN.sub(escape_match, "\n".join(map(visible, lines)))


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _field_word(message: Message, field: str) -> str:
    """An enum field's value, as `enum_word` gives it."""
    descriptor: Any = message.DESCRIPTOR.fields_by_name[field]
    return descriptor_word(descriptor.enum_type, getattr(message, field))


def _search_texts(report: Report) -> dict[str, SearchText]:
    """Short lists of paths come first, so that only the longest are cut when the room runs out."""
    texts = {}
    room = _SEARCH_BYTES
    by_length = sorted(report.decisions, key=lambda each: len(report.details[each.decision_id].effect.paths))
    for done, decision in enumerate(by_length):
        paths = " ".join(map(path_in_message, report.details[decision.decision_id].effect.paths))
        text = f"{decision.name} {tool_input(decision.step)} {' '.join(joined_calls(decision.run))} {paths}"
        equal_share = room // (len(by_length) - done)
        kept = text[:equal_share]
        texts[decision.decision_id] = SearchText(kept, is_cut=kept != text)
        room -= len(kept)
    return texts


def _tallies(decisions: Sequence[decision_pb2.Decision]) -> dict[str, Counter[str]]:
    """For each rule, what it found after the decisions that were not taken back."""
    tallies: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for decision in decisions:
        if decision.superseded:
            continue
        for verdict in decision.run.verdicts:
            tallies[verdict.invariant][enum_word(Outcome, verdict.outcome)] += 1
    return dict(tallies)
