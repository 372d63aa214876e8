"""A decision in brief: its mark, its outcome and its tool's input."""

from __future__ import annotations

from collections.abc import Container

from takeback.plan.v1 import decision_pb2 as pb
from takeback.type.v1.notice_pb2 import NOTICE_KIND_IGNORED
from takeback.type.v1.program_pb2 import Model
from takeback.type.v1.step_pb2 import Step
from takeback_client.presentation.statuses import status_mark, status_style
from takeback_client.presentation.text import Styled
from takeback_client.presentation.words import counted
from takeback_client.values import as_text
from takeback_shared.contracts.programs import call_name
from takeback_shared.contracts.steps import reads_input
from takeback_shared.enums import enum_word
from takeback_shared.ids import short_id
from takeback_shared.paths import path_to_text
from takeback_shared.text import as_typed

# These decisions run no tool, so their type is shown in place of an outcome.
_LABEL_BY_TYPE = {
    pb.DECISION_TYPE_PROMPT: "plan",
    pb.DECISION_TYPE_INVARIANT: "rule",
    pb.DECISION_TYPE_STRATEGY: "strategy",
    pb.DECISION_TYPE_CORRECTION: "correction",
}


def decision_mark(decision: pb.Decision, undone: Container[str] = ()) -> Styled:
    if decision.superseded or decision.decision_id in undone:
        return Styled("↶", "dim")
    if decision.type in _LABEL_BY_TYPE:
        return Styled("•", "dim")
    if decision.status == pb.RUN_STATUS_SUCCEEDED and decision.run.end_unreported:
        return Styled("?", "yellow")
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
        kept = ", kept" if run.kept_from else ""
        left_running = ", left running" if run.left_running else ""
        unreported = ", end not reported" if run.end_unreported else ""
        if decision.step.HasField("wrapping") and not run.changed_path_count:
            return Styled("started", "")
        return Styled(changes_in_words(run) + exit_code + kept + left_running + unreported, "")
    status = enum_word(pb.RunStatus, decision.status)
    broken_rules = ", ".join(verdict.invariant for verdict in run.verdicts if verdict.blocking)
    cause = f" by {broken_rules}" if broken_rules else exit_code
    if decision.status == pb.RUN_STATUS_FAILED and not run.restored and run.changed_path_count:
        cause += f", {changes_in_words(run)}"
    return Styled(status + cause, status_style(status))


def ignored_count(run: pb.Run) -> int:
    """How many of its changes are to paths that git ignores."""
    return sum(notice.path_count for notice in run.notices if notice.kind == NOTICE_KIND_IGNORED)


def changes_in_words(run: pb.Run) -> str:
    ignored = ignored_count(run)
    others = run.changed_path_count - ignored
    words = counted(others, "change") if others > 0 else "no change"
    return f"{words}, {ignored:,} ignored" if ignored else words


def tool_input(step: Step) -> str:
    """The command or statement, or the tool's name and path."""
    tool = step.WhichOneof("tool")
    if tool is None:
        return ""
    if tool == "shell":
        command = step.shell.command or as_typed(map(as_text, step.shell.argv))
        return f"cd {as_typed([as_text(step.folder)])}; {command}" if step.folder else command
    if tool == "call":
        return call_name(step.call)
    if tool == "sql":
        return step.sql.statement
    return f"{tool} {path_to_text(getattr(step, tool).path)}".strip()


def joined_calls(run: pb.Run) -> list[str]:
    """The further calls that overlapped with a decision's own, and so share it."""
    return [call_name(call) for call in run.joined_calls]


def resume_command(step: Step) -> str:
    return as_typed(map(as_text, step.wrapping.resume_argv))


def model_in_words(model: Model) -> str:
    """Where the gateway leads, and with which secret: that is what a person approves."""
    return f"{model.url}, with the secret {model.key_secret}" if model.key_secret else model.url


def how_it_runs(step: Step) -> str:
    """What a command's own words do not show. Empty for an ordinary step."""
    ways = []
    if step.HasField("call"):
        ways.append(f"inside the program of decision {short_id(step.call.program_decision_id)}")
    elif step.HasField("wrapping"):
        ways.append("as a wrapped program")
    elif step.background:
        ways.append("in the background")
    if step.HasField("terminal"):
        ways.append("on a terminal")
    if reads_input(step):
        ways.append("with input that is not recorded")
    return ", ".join(ways)
