"""The hosts that a step's processes contact after the step has ended, which only the sandbox service knows at first."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.plan.v1.decision_pb2 import Run
from takeback.sandbox.v1.process_pb2 import ListProcessesRequest
from takeback.type.v1.network_pb2 import HostContact
from takeback_plan.clients import ServiceClients, is_sandbox_away
from takeback_plan.domain.records import PlanRecord
from takeback_shared.errors import TakebackError


def add_contacts(run: Run, contacts: Sequence[HostContact]) -> bool:
    """Returns whether any was new."""
    new = [each for each in contacts if each not in run.hosts]
    run.hosts.extend(new)
    return bool(new)


def add_latest_contacts(clients: ServiceClients, plan: PlanRecord, runs: Sequence[Run]) -> None:
    """For an answer, and not for the record. While the sandbox service is away, the runs stay as they were stored."""
    running = [run for run in runs if run.run_id in plan.position.running]
    if plan.ended or not running:
        return
    request = ListProcessesRequest(workspace=plan.workspace, process_ids=[run.run_id for run in running])
    try:
        found = clients.processes(plan.executor.replica).ListProcesses(request).processes
    except TakebackError as error:
        if is_sandbox_away(error):
            return
        raise
    for run, process in zip(running, found, strict=True):
        add_contacts(run, process.hosts)
