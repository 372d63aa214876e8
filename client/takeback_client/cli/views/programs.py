"""What became of a wrapped program that a person has run."""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence

from takeback.plan.v1.decision_pb2 import RUN_STATUS_REFUSED, RUN_STATUS_REJECTED, RUN_STATUS_REVERTED, Decision
from takeback_client.cli.hints import failure_with_hint, notice_with_hint
from takeback_client.cli.invocation import Invocation
from takeback_client.cli.screen import NextCommand
from takeback_client.cli.views.diffs import show_stat
from takeback_client.cli.views.next_commands import next_commands
from takeback_client.json_form import as_json
from takeback_client.plans import Plan
from takeback_client.presentation.decisions import decision_outcome
from takeback_client.presentation.plans import file_resources
from takeback_client.presentation.statuses import status_mark
from takeback_client.presentation.text import Styled, fit_line
from takeback_client.presentation.words import counted
from takeback_client.running_program import Program, ProgramResult
from takeback_client.values import as_text
from takeback_shared.contracts.hosts import refused
from takeback_shared.contracts.notices import HINT_KINDS
from takeback_shared.ids import short_id
from takeback_shared.text import and_more

COMMAND_NOT_FOUND = 127
_NOT_ITS_DOING = 125
_MOST_CHANGES = 30
_MOST_LISTED = 10
_LONGEST_NAME = 60


class ProgramReport:
    """Make it before the program starts, so that it knows which of the plan's warnings are old."""

    def __init__(self, invocation: Invocation, plan: Plan, program: Program, *, is_current: bool) -> None:
        self._invocation = invocation
        self._notes = invocation.notes
        self._plan = plan
        self._program = program
        self._name = program.wrapping.name
        self._is_current = is_current
        self._old_warnings = set(plan.latest.warnings)

    def show(self, decision: Decision, result: ProgramResult, shown_warnings: Container[str]) -> int:
        """Returns the exit status. `decision` is the one that started the program."""
        self._plan.refresh()
        if self._invocation.wants_json:
            self._invocation.print_json(self._as_json(decision, result))
        if self._was_not_found(decision, result):
            self._notes.error(
                f"The sandbox has no program {self._program.argv[0]!r}. Install it where the sandbox service runs, as "
                "in its image. On one machine, put its folder on PATH before the plan starts."
            )
            return COMMAND_NOT_FOUND
        if not result.started:
            cause = failure_with_hint(decision.run.error, decision.plan_id, decision.decision_id)
            self._notes.error(cause or f"{self._name} did not start: its step was {decision_outcome(decision).text}.")
            return _NOT_ITS_DOING
        decisions = list(result.decisions.values())
        put_back = [each for each in (decision, *decisions) if _was_kept_from_the_plan(each)]
        self._show_ending(result, decisions, put_back)
        self._show_warnings(decision, result, shown_warnings)
        if self._plan.state not in ("applied", "cancelled"):
            self._show_changes_and_next()
        wrapping = self._program.wrapping
        could_not_be_told = put_back and not (wrapping.has_hooks or wrapping.models)
        if result.exit_code is None or result.ended_by_plan or decision.run.restored or could_not_be_told:
            return _NOT_ITS_DOING
        return result.exit_code

    def _as_json(self, decision: Decision, result: ProgramResult) -> dict[str, object]:
        output = self._invocation.client.decisions.follow(decision.decision_id, until_ended=False)
        return {
            "plan_id": self._plan.plan_id,
            "decision": as_json(decision),
            "exit_code": result.exit_code,
            "resumed": result.resumed,
            "ended_by_plan": result.ended_by_plan,
            "output": as_text(b"".join(output)),
            "decisions": [as_json(each) for each in result.decisions.values()],
            "warnings": [*self._program.warnings, *result.warnings],
        }

    def _was_not_found(self, decision: Decision, result: ProgramResult) -> bool:
        """A shell has the same status after a line that it could not find."""
        exit_code = result.exit_code or decision.exit_code
        output = self._invocation.client.decisions.follow(decision.decision_id, until_ended=False)
        complaint = f"{self._program.argv[0]}: not found"
        return exit_code == COMMAND_NOT_FOUND and not result.decisions and complaint in as_text(next(output, b""))

    def _show_ending(self, result: ProgramResult, decisions: Sequence[Decision], put_back: Sequence[Decision]) -> None:
        notes = self._notes
        made = f", after {counted(len(decisions), 'decision')}" if decisions else ""
        if result.ended_by_plan and self._plan.state in ("applied", "cancelled"):
            notes.line(f"{self._name} was ended, because the plan was {self._plan.state}.")
        elif result.ended_by_plan:
            resumes = " Run it again to go on from there." if self._program.wrapping.conversation_folders else ""
            notes.line(f"{self._name} was ended, because the plan was taken back.{resumes}")
        elif result.exit_code is None:
            resuming = ", with its option for resuming" if self._program.wrapping.resume_argv else ""
            notes.error(f"{self._name} was lost with the sandbox service{made}. Run it again{resuming}.")
        else:
            notes.line(f"{self._name} exited with {result.exit_code}{made}.")
        rows = [
            (
                Styled(short_id(each.decision_id), "cyan"),
                status_mark(each.status),
                fit_line(each.name, _LONGEST_NAME),
                decision_outcome(each),
            )
            for each in put_back[-_MOST_LISTED:]
        ]
        if len(put_back) > len(rows):
            notes.line(f"  {len(put_back):,} were reverted or refused, most lately:")
        notes.table(rows, indent="  ")

    def _show_warnings(self, decision: Decision, result: ProgramResult, shown: Container[str]) -> None:
        runs = [each.run for each in (decision, *result.decisions.values())]
        of_runs = [
            notice_with_hint(each, is_short=True) for run in runs for each in run.notices if each.kind in HINT_KINDS
        ]
        hosts = list(dict.fromkeys(contact.missing_host for run in runs for contact in refused(run.hosts)))
        if hosts:  # One line, and no warning: agents try their makers' hosts on their own, and do without them.
            self._notes.line(
                f"It was kept from {and_more(hosts[:_MOST_LISTED], len(hosts))}. If it needs a host, pass --allow-host."
            )
        of_plan = [each for each in self._plan.latest.warnings if each not in self._old_warnings]
        for warning in dict.fromkeys([*result.warnings, *of_plan, *list(dict.fromkeys(of_runs))[:_MOST_LISTED]]):
            if warning not in shown:
                self._notes.warning(warning)

    def _show_changes_and_next(self) -> None:
        plan_id = short_id(self._plan.plan_id)
        if self._plan.latest.waiting_for.decision_id:  # A review would have to wait for the answer.
            self._invocation.suggest(*next_commands(self._plan))
            return
        diff = self._plan.diff()
        changes = list(itertools.islice((each for each in diff.changes() if not each.ignored), _MOST_CHANGES + 1))
        if not changes:
            self._notes.line("The plan has no changes.")
            return
        if len(changes) > _MOST_CHANGES:
            self._notes.line(f"The plan has more than {_MOST_CHANGES} changes.")
        else:
            top = file_resources(self._plan.latest)[0].encode() if self._is_current else b""
            show_stat(self._notes, self._notes, diff, include_ignored=False, seen_from=top)
        self._invocation.suggest(
            NextCommand("log" if self._is_current else f"plan tree {plan_id}", "see each decision"),
            NextCommand("diff" if self._is_current else f"plan diff {plan_id}", "review the changes"),
            NextCommand("undo" if self._is_current else "plan undo DECISION", "take one back"),
            NextCommand("apply" if self._is_current else f"plan apply {plan_id}", "write them to the real files"),
        )


def _was_kept_from_the_plan(decision: Decision) -> bool:
    return decision.status in (RUN_STATUS_REVERTED, RUN_STATUS_REFUSED, RUN_STATUS_REJECTED) or decision.run.restored
