"""What a person may type in place of an id: `.` for the current plan, and `last` or a step's name for a decision."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from takeback.plan.v1.decision_pb2 import Decision
from takeback.type.v1.program_pb2 import ProgramCall
from takeback_client.cli.current_plan import current_plan
from takeback_client.client import Client
from takeback_client.plans import Plan
from takeback_shared.errors import InvalidArgumentError, NotFoundError, TakebackError
from takeback_shared.ids import could_be_part_of_id, short_id
from takeback_shared.reasons import Reason
from takeback_shared.text import and_more, one_line

_PLAN_PARAMETERS = ("plan_id", "against", "effective")
_MOST_CANDIDATES = 10
_SHORT_ID_LENGTH = 8


def with_ids(client: Client, parameters: dict[str, Any]) -> dict[str, Any]:
    """A command's parameters, with an id for each reference."""
    resolved = dict(parameters)
    for name in _PLAN_PARAMETERS:
        if name in resolved:
            resolved[name] = _plan_id(client, resolved[name])
    if "plan_ids" in resolved:
        resolved["plan_ids"] = tuple(_plan_id(client, each) for each in resolved["plan_ids"])
    if resolved.get("decision_id"):
        resolved["decision_id"] = _decision_id(client, resolved["decision_id"], resolved.get("plan_id"))
    return resolved


def decision_in(plan: Plan, given: str) -> Decision:
    """Of the plan's present decisions, the one that a name, `last` or a part of an id means."""
    decisions = list(plan.decisions())
    part = given.strip().upper()
    by_id = [
        each for each in decisions if part and (each.decision_id.startswith(part) or each.decision_id.endswith(part))
    ]
    found = _named(decisions, given) or by_id
    if not found:
        raise NotFoundError(
            Reason.DECISION_NOT_FOUND,
            f"Plan {short_id(plan.plan_id)} has no decision {one_line(given)!r}. See `takeback log`.",
        )
    return _only_one(found, given)


def _plan_id(client: Client, given: str | None) -> str | None:
    return current_plan(client).plan.plan_id if given == "." else given


def _decision_id(client: Client, given: str, plan_id: str | None) -> str:
    """What is as long as a printed id, and could be one, is taken for one."""
    if len(given) >= _SHORT_ID_LENGTH and could_be_part_of_id(given):
        return given
    try:
        plan = client.plan(plan_id) if plan_id else current_plan(client).plan
    except TakebackError:  # It can still be a part of an id, and the command then says what is wrong.
        if given == "last":
            raise
        return given
    found = _named(list(plan.decisions()), given)
    return _only_one(found, given).decision_id if found else given


def _named(decisions: Sequence[Decision], given: str) -> list[Decision]:
    """The first words of a name will do, and so will a call's tool, its first words, or the end of its path."""
    acting = [each for each in decisions if each.HasField("step") or each.run.before_checkpoint_id]
    if given == "last":
        return acting[-1:]
    exact = [each for each in acting if each.name == given]
    if exact:
        return exact
    found = [each for each in acting if _starts_with(each.name, given) or _is_call_of(each.step.call, given)]
    # An agent reads a file before it edits it.
    return [each for each in found if each.run.changed_path_count or not each.step.HasField("call")] or found


def _is_call_of(call: ProgramCall, given: str) -> bool:
    is_end_of_path = " " not in call.subject and call.subject.endswith(f"/{given}")
    return bool(given) and (given == call.tool or is_end_of_path or _starts_with(call.subject, given))


def _starts_with(text: str, words: str) -> bool:
    return bool(text) and f"{text} ".startswith(f"{words} ")


def _only_one(found: Sequence[Decision], given: str) -> Decision:
    if len(found) == 1:
        return found[0]
    candidates = [f"{short_id(each.decision_id)} ({one_line(each.name, 40)})" for each in reversed(found)]
    raise InvalidArgumentError(
        Reason.AMBIGUOUS_ID,
        f"{one_line(given)!r} could mean {and_more(candidates[:_MOST_CANDIDATES], len(found))}, the latest first. "
        "Give one of those ids.",
    )
