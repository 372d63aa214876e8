"""What became of a step that a person has just submitted."""

from __future__ import annotations

from takeback.invariant.v1.verdict_pb2 import OUTCOME_PASSED
from takeback.plan.v1.decision_pb2 import RUN_STATUS_WAITING, Decision
from takeback.plan.v1.profile_pb2 import Gate
from takeback.type.v1.notice_pb2 import NOTICE_KIND_IGNORED
from takeback_client.cli.hints import database_hint, failure_with_hint, notice_with_hint, refusal_with_hint
from takeback_client.cli.invocation import Invocation
from takeback_client.cli.screen import NextCommand
from takeback_client.cli.views.next_commands import next_commands
from takeback_client.cli.views.verdicts import show_evidence, show_verdicts
from takeback_client.decisions import UNFINISHED_STATUSES, StepResult
from takeback_client.json_form import as_json
from takeback_client.plans import Plan
from takeback_client.presentation.decisions import decision_outcome
from takeback_client.presentation.hosts import contacted_hosts
from takeback_client.presentation.plans import rehearsed_resources
from takeback_client.presentation.statuses import status_mark
from takeback_shared.contracts.hosts import refused
from takeback_shared.enums import enum_word
from takeback_shared.ids import short_id
from takeback_shared.text import as_typed

# A shell's exit code for a program that it cannot find.
_COMMAND_NOT_FOUND = 127


def report_step(invocation: Invocation, plan: Plan, result: StepResult) -> None:
    """All but the step's output."""
    decision = result.decision
    if invocation.wants_json:
        invocation.print_json(as_json(decision))
    else:
        _show_outcome(invocation, decision)
    _show_problems(invocation, decision)
    could_lack_a_database = result.exit_code and not decision.step.network and not rehearsed_resources(result.plan)
    if could_lack_a_database and (hint := database_hint(decision.output, is_short=invocation.is_short)):
        invocation.notes.warning(hint)
    if decision.run.left_running and not decision.run.restored:
        invocation.suggest(*commands_for_process(decision.decision_id))
    if decision.status in UNFINISHED_STATUSES:
        invocation.suggest(*next_commands(plan))
    argv = decision.step.shell.argv
    if result.exit_code == _COMMAND_NOT_FOUND and len(argv) == 1 and b" " in argv[0]:
        start = "do" if invocation.is_short else f"plan step {short_id(plan.plan_id)}"
        script = as_typed([argv[0].decode(errors="replace")])
        invocation.suggest(NextCommand(f"{start} -- sh -c {script}", "run it as a shell script"))


def commands_for_process(decision_id: str) -> list[NextCommand]:
    return [
        NextCommand(f"plan output {short_id(decision_id)} --follow", "see what it prints"),
        NextCommand(f"plan stop {short_id(decision_id)}", "end it"),
    ]


def _show_outcome(invocation: Invocation, decision: Decision) -> None:
    run = decision.run
    notes = invocation.notes
    notes.line(
        status_mark(decision.status), f" Decision {short_id(decision.decision_id)}: ", decision_outcome(decision)
    )
    if decision.status == RUN_STATUS_WAITING:
        notes.line(f"  It has not run, since the {enum_word(Gate, run.gate)} gate asks first.")
    if hosts := contacted_hosts(run):
        notes.line(f"  It contacted {hosts}.")
    for verdict in run.verdicts:
        if verdict.blocking and invocation.is_short:  # The error has its summary.
            show_evidence(notes, verdict)
        elif verdict.outcome != OUTCOME_PASSED:
            show_verdicts(notes, [verdict])


def _show_problems(invocation: Invocation, decision: Decision) -> None:
    run = decision.run
    for notice in run.notices:
        is_in_the_count = notice.kind == NOTICE_KIND_IGNORED and invocation.is_short
        if not is_in_the_count:
            invocation.notes.warning(notice_with_hint(notice, is_short=invocation.is_short))
    for contact in refused(run.hosts):
        invocation.notes.warning(refusal_with_hint(contact))
    if run.output_truncated and not invocation.is_short:
        invocation.notes.warning("The output passed its limit of 1 MiB, so the decision stores only its start and end.")
    if run.error.message:
        invocation.notes.error(failure_with_hint(run.error, decision.plan_id, decision.decision_id))
