"""A decision in brief: its mark, its outcome and its tool's input."""

from __future__ import annotations

import shlex
from collections.abc import Container

from takeback.plan.v1 import decision_pb2 as pb
from takeback.type.v1.step_pb2 import Step
from takeback_client.presentation.statuses import status_mark, status_style
from takeback_client.presentation.text import Styled
from takeback_client.presentation.words import counted
from takeback_client.values import as_text
from takeback_shared.contracts.steps import reads_input
from takeback_shared.enums import enum_word
from takeback_shared.paths import path_to_text

# These decisions run no tool, so their type is shown in place of an outcome.
_LABEL_BY_TYPE = {
    pb.DECISION_TYPE_PROMPT: "plan",
    pb.DECISION_TYPE_INVARIANT: "rule",
    pb.DECISION_TYPE_STRATEGY: "strategy",
}


def decision_mark(decision: pb.Decision, undone: Container[str] = ()) -> Styled:
    if decision.superseded or decision.decision_id in undone:
        return Styled("↶", "dim")
    if decision.type in _LABEL_BY_TYPE:
        return Styled("•", "dim")
    return status_mark(decision.status)


def decision_outcome(decision: pb.Decision, undone: Container[str] = ()) -> Styled:
    """What became of a decision, in a few words."""
    if decision.superseded:
        return Styled("superseded", "dim")
    if decision.decision_id in undone:
        return Styled("undone", "dim")
    if decision.type in _LABEL_BY_TYPE:
        return Styled(_LABEL_BY_TYPE[decision.type], "dim")
    run = decision.run
    exit_code = f", exit {decision.exit_code}" if decision.exit_code else ""
    if decision.status == pb.RUN_STATUS_SUCCEEDED:
        changed = counted(run.changed_path_count, "change") if run.changed_path_count else "no change"
        kept = ", kept" if run.kept_from else ""
        left_running = ", left running" if run.left_running else ""
        return Styled(changed + exit_code + kept + left_running, "")
    status = enum_word(pb.RunStatus, decision.status)
    broken_rules = ", ".join(verdict.invariant for verdict in run.verdicts if verdict.blocking)
    cause = f" by {broken_rules}" if broken_rules else exit_code
    return Styled(status + cause, status_style(status))


def tool_input(step: Step) -> str:
    """The command or statement, or the tool's name and path."""
    tool = step.WhichOneof("tool")
    if tool is None:
        return ""
    if tool == "shell":
        return step.shell.command or shlex.join(map(as_text, step.shell.argv))
    if tool == "sql":
        return step.sql.statement
    return f"{tool} {path_to_text(getattr(step, tool).path)}".strip()


def how_it_runs(step: Step) -> str:
    """What a command's own words do not show. Empty for an ordinary step."""
    ways = []
    if step.background:
        ways.append("in the background")
    if step.HasField("terminal"):
        ways.append("on a terminal")
    if reads_input(step):
        ways.append("with input that is not recorded")
    return ", ".join(ways)
