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
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import Message
from markupsafe import Markup

from takeback.invariant.v1.verdict_pb2 import Outcome
from takeback.plan.v1 import decision_pb2, history_pb2, plan_pb2
from takeback.plan.v1.plan_pb2 import WAIT_REASON_INPUT
from takeback_client import rows
from takeback_client.cli.screen import shorten, visible
from takeback_client.cli.views import decisions, diffs, plans, words
from takeback_client.excerpts import excerpt
from takeback_client.left_out import full_path
from takeback_client.report.gather import Report
from takeback_client.report.notices import notices
from takeback_client.report.tree import lay_out
from takeback_client.values import as_json, word
from takeback_client.version import VERSION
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
    style, script = (
        files(__package__).joinpath("templates", name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    noticed = notices(report)
    checks = [event for event in report.events if event.type == history_pb2.EVENT_TYPE_RULES_CHECKED]
    return (
        _environment(report)
        .get_template("page.html")
        .render(
            policy=Markup(policy),
            style=Markup(style),
            script=Markup(script),
            made=f"{made.astimezone(UTC):%Y-%m-%d %H:%M} UTC by Takeback {VERSION}",
            meaning="ready for review"
            if report.plan.waiting_for.reason == WAIT_REASON_INPUT
            else plans.meaning_of(report.plan),
            apply_command=apply_command(report),
            rows=lay_out(report.decisions, (event.run for event in report.events)),
            search_texts=_search_texts(report),
            notices=noticed,
            flagged={decision.decision_id for notice in noticed for decision in notice.decisions},
            last_check=checks[-1] if checks else None,
            tallies=_tallies(report.decisions),
            oversight=[event for event in report.events if event.type in _OVERSIGHT_EVENTS],
        )
    )


def apply_command(report: Report) -> str:
    """The command that applies exactly what the page shows. Empty if the plan cannot be applied as it stands."""
    plan = report.plan
    reviewable = plan.state in (plan_pb2.PLAN_STATE_COMPLETE, plan_pb2.PLAN_STATE_CONSTRAINED)
    if not plan.head_checkpoint_id or not (reviewable or plan.waiting_for.reason == WAIT_REASON_INPUT):
        return ""
    ignored = " --include-ignored" * report.include_ignored
    return f"takeback plan apply {plan.plan_id} --checkpoint {plan.head_checkpoint_id}{ignored}"


def _environment(report: Report) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_inert,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        report=report,
        plan=report.plan,
        by_id={decision.decision_id: decision for decision in report.decisions},
        undone_by=report.review.undone_by,
    )
    environment.filters.update(
        word=_word_of,
        plain=as_json,
        short=words.short,
        counted=words.count,
        tool_input=words.tool_input,
        colour=lambda status: words.coloured(status).style,
        mark=decisions.mark_of,
        outcome=decisions.outcome,
        kind=diffs.kind_of,
        is_folder=diffs.is_folder,
        full_path=full_path,
        statement_title=rows.title_of,
        row_counts=rows.counts_in_words,
        shorten=shorten,
        path=path_in_message,
        excerpt=lambda text: excerpt(text if isinstance(text, bytes) else text.encode(), report.room),
        time=lambda moment: f"{moment.ToDatetime(UTC):%Y-%m-%d %H:%M:%S} UTC",
    )
    return environment


def _inert(value: object) -> object:
    """Every value passes here before it is escaped as HTML."""
    if isinstance(value, Markup) or not isinstance(value, str) or (value.isascii() and value.isprintable()):
        return "" if value is None else value
    text = "\n".join(map(visible, value.replace("\r\n", "\n").split("\n")))
    return _HIDDEN.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _word_of(message: Message, field: str) -> str:
    """An enum field's value, as `word` gives it."""
    descriptor: Any = message.DESCRIPTOR.fields_by_name[field]
    return word(EnumTypeWrapper(descriptor.enum_type), getattr(message, field))


def _search_texts(report: Report) -> dict[str, SearchText]:
    """Short lists of paths come first, so that only the longest are cut when the room runs out."""
    texts, room = {}, _SEARCH_BYTES
    by_length = sorted(report.decisions, key=lambda each: len(report.details[each.decision_id].effect.paths))
    for done, decision in enumerate(by_length):
        paths = " ".join(map(path_in_message, report.details[decision.decision_id].effect.paths))
        text = f"{decision.name} {words.tool_input(decision.step)} {paths}"
        kept = text[: room // (len(by_length) - done)]
        texts[decision.decision_id] = SearchText(kept, is_cut=kept != text)
        room -= len(kept)
    return texts


def _tallies(listed: Sequence[decision_pb2.Decision]) -> dict[str, Counter[str]]:
    """For each rule, what it found after the decisions that were not taken back."""
    tallies: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for verdict in (verdict for each in listed if not each.superseded for verdict in each.run.verdicts):
        tallies[verdict.invariant][word(Outcome, verdict.outcome)] += 1
    return dict(tallies)
