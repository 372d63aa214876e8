"""A plan's decisions as a tree, one a line."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from takeback.plan.v1.decision_pb2 import (
    DECISION_TYPE_INVARIANT,
    DECISION_TYPE_OUTSIDE_CHANGE,
    DECISION_TYPE_PROMPT,
    DECISION_TYPE_STRATEGY,
    DECISION_TYPE_UNDO,
    Decision,
)
from takeback_client.cli.invocation import Invocation
from takeback_client.cli.screen import Screen
from takeback_client.json_form import as_json
from takeback_client.plans import Plan
from takeback_client.presentation.decisions import decision_mark, decision_outcome, joined_calls, tool_input
from takeback_client.presentation.text import Styled, fit_line, visible, width
from takeback_shared.ids import short_id
from takeback_shared.paths import path_in_message
from takeback_shared.text import and_more

_MAX_NAME_WIDTH = 32
_MIN_DETAIL_WIDTH = 20
_PATHS_NAMED = 3
# The id, the mark and the gaps between columns.
_FIXED_WIDTH = 17
# Those that every plan starts with.
_FRAME = (DECISION_TYPE_PROMPT, DECISION_TYPE_INVARIANT, DECISION_TYPE_STRATEGY)


class _Placed(NamedTuple):
    decision: Decision
    guides: str
    """The lines that lead to it."""
    guides_below: str
    """The lines that run past it, on the rows of its children."""

    @property
    def name(self) -> str:
        return visible(fit_line(self.decision.name, _MAX_NAME_WIDTH))

    @property
    def name_width(self) -> int:
        return len(self.guides) + width(self.name)


def report_tree(invocation: Invocation, plan: Plan, *, superseded: bool) -> None:
    decisions = list(plan.decisions(include_superseded=superseded))
    has_undo = any(decision.type == DECISION_TYPE_UNDO for decision in decisions)
    undone_by = plan.diff().undone_by if has_undo else {}
    if invocation.wants_json:
        invocation.print_json([{**as_json(each), "undone_by": undone_by.get(each.decision_id)} for each in decisions])
    elif invocation.is_short:
        show_tree(invocation.out, [each for each in decisions if each.type not in _FRAME], undone_by)
    else:
        show_tree(invocation.out, decisions, undone_by)


def show_tree(screen: Screen, decisions: Sequence[Decision], undone: Container[str] = ()) -> None:
    rows = list(_walk(decisions))
    outcomes = [decision_outcome(row.decision, undone) for row in rows]
    name_column = max((row.name_width for row in rows), default=0)
    outcome_column = max((len(outcome.text) for outcome in outcomes), default=0)
    detail_room = max(screen.columns - name_column - outcome_column - _FIXED_WIDTH, _MIN_DETAIL_WIDTH)
    for row, outcome in zip(rows, outcomes, strict=True):
        decision = row.decision
        detail = _detail(row, detail_room)
        if detail:
            detail = " " * (outcome_column - len(outcome.text) + 2) + detail
        screen.line(
            Styled(short_id(decision.decision_id), "dim" if decision.superseded else "cyan"),
            Styled(f"  {row.guides}", "dim"),
            decision_mark(decision, undone),
            Styled(f" {row.name}", "dim" if decision.superseded else ""),
            " " * (name_column - row.name_width + 2),
            outcome,
            Styled(detail, "dim"),
        )


def _detail(row: _Placed, room: int) -> str:
    """What the decision was to do, unless its name says the same."""
    decision = row.decision
    detail = tool_input(decision.step) or decision.guidance or decision.reasoning.chosen_option
    if decision.type == DECISION_TYPE_OUTSIDE_CHANGE:
        paths = [path_in_message(path.partition(b"/")[2]) for path in decision.run.changed_paths[:_PATHS_NAMED]]
        detail = and_more(paths, decision.run.changed_path_count)
    if detail.strip() == row.name:
        detail = ""
    if joined := joined_calls(decision.run):
        # The count comes first, so that it is never cut off.
        detail = f"{len(joined) + 1} calls: {'; '.join([tool_input(decision.step), *joined])}"
    return fit_line(detail, room)


def _walk(decisions: Sequence[Decision]) -> Iterator[_Placed]:
    """Each decision before its children. It keeps its own stack, because a history can be deep."""
    known = {decision.decision_id for decision in decisions}
    children: defaultdict[str, list[Decision]] = defaultdict(list)
    for decision in decisions:
        parent_id = decision.parent_id if decision.parent_id in known else ""
        children[parent_id].append(decision)
    stack = [_Placed(root, "", "") for root in reversed(children[""])]
    while stack:
        parent = stack.pop()
        yield parent
        siblings = children[parent.decision.decision_id]
        for child in reversed(siblings):
            if child is siblings[-1]:
                stack.append(_Placed(child, parent.guides_below + "└─ ", parent.guides_below + "   "))
            else:
                stack.append(_Placed(child, parent.guides_below + "├─ ", parent.guides_below + "│  "))
