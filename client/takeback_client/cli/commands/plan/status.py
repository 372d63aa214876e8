"""`takeback plan status`."""

from __future__ import annotations

from takeback.plan.v1.process_pb2 import StepProcess
from takeback.type.v1.process_pb2 import PROCESS_STATE_LOST, PROCESS_STATE_RUNNING
from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.progress import running_decision
from takeback_client.cli.screen import Screen
from takeback_client.cli.views.plans import show_plan, show_problems_and_next
from takeback_client.json_form import as_json
from takeback_client.presentation.text import Printable, Styled
from takeback_shared.ids import short_id


@command("takeback plan status 7QK2")
@options.plan_argument
def status(invocation: Invocation, plan_id: str) -> None:
    """Show how a plan stands, and what can come next."""
    plan = invocation.client.plan(plan_id)
    processes = plan.processes() if plan.latest.live else []

    def draw(screen: Screen) -> None:
        show_plan(screen, plan)
        if running := running_decision(plan):
            screen.heading("Running")
            screen.line("  ", Styled(short_id(running.decision_id), "cyan"), "  ", running.name)
        if processes:
            screen.heading("Processes")
            screen.table(map(_process_row, processes), indent="  ")

    value = as_json(plan.latest)
    if plan.latest.live:
        value["processes"] = [as_json(process) for process in processes]
    invocation.report(value, draw)
    show_problems_and_next(invocation, plan)


def _process_row(process: StepProcess) -> list[Printable]:
    if process.state == PROCESS_STATE_RUNNING:
        state = Styled("running", "green")
    elif process.state == PROCESS_STATE_LOST:
        state = Styled("gone, with a restart or a move", "yellow")
    else:
        state = Styled(f"ended, exit {process.exit_code}", "dim")
    return [Styled(short_id(process.decision_id), "cyan"), process.name, state]
