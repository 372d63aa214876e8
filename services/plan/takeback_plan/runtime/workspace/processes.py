"""Keeps what is running in a live plan's workspace in line with the plan's position."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable

from takeback.plan.v1.decision_pb2 import Run
from takeback.plan.v1.history_pb2 import EVENT_TYPE_PROGRESS
from takeback.sandbox.v1.process_pb2 import (
    KillOtherProcessesRequest,
    KillOtherProcessesResponse,
    ListProcessesRequest,
    Process,
    ResumeProcessesRequest,
)
from takeback.type.v1.process_pb2 import PROCESS_STATE_LOST, PROCESS_STATE_RUNNING
from takeback_plan.domain.position import Position
from takeback_plan.domain.transitions import events, head
from takeback_plan.domain.wording import decision_label
from takeback_plan.history.late_contacts import add_contacts
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.client import WorkspaceClient
from takeback_plan.store.run_log import RunLog
from takeback_shared.errors import TakebackError
from takeback_shared.paths import path_in_message
from takeback_shared.reasons import Reason

log = logging.getLogger(__name__)


def resume_processes(lease: PlanLease, workspace: WorkspaceClient) -> None:
    """If this fails, the sandbox service lets them go on by itself after a minute."""
    try:
        lease.clients.processes(workspace.ref.replica).ResumeProcesses(ResumeProcessesRequest(workspace=workspace.ref))
    except TakebackError as error:
        if error.reason != Reason.STALE_EPOCH:  # Then the next worker has come, and will see to it.
            log.warning("Plan %s: its processes stay paused for now: %s", lease.plan_id, error)


def forget_ended_processes(lease: PlanLease, workspace: WorkspaceClient) -> None:
    """The hosts that they have contacted are recorded first. Those that were lost get a warning."""
    running = lease.plan.position.running
    if not running:
        return
    request = ListProcessesRequest(workspace=workspace.ref, process_ids=running)
    found = lease.call(lease.clients.processes(workspace.ref.replica).ListProcesses, request).processes
    _record_contacts(lease, found)
    still_running = tuple(each.process_id for each in found if each.state == PROCESS_STATE_RUNNING)
    if still_running == running:
        return
    with lease.transaction() as tx:
        head.update_position(tx.plan, running=still_running)
        for lost in (each for each in found if each.state == PROCESS_STATE_LOST):
            message = (
                f"{events.LOST_PROCESS_WARNING}, as is the plan's /tmp: the sandbox service was restarted, or the "
                f"workspace was moved or freed. To bring it back, run {_label(tx.run_log, lost.process_id)} again."
            )
            events.warn(tx.plan, [message])
            events.emit(tx.plan, EVENT_TYPE_PROGRESS, message)


def _record_contacts(lease: PlanLease, processes: Iterable[Process]) -> None:
    for process in processes:
        if process.hosts:
            record = lease.run(process.process_id)
            if add_contacts(record.run, process.hosts):
                with lease.transaction() as tx:
                    tx.run_log.update(record)


def kill_later_processes(
    lease: PlanLease, workspace: WorkspaceClient, restored: Position
) -> KillOtherProcessesResponse:
    """Follows a restore. The processes are paused, so none has written to the restored files."""
    if not lease.plan.public.live:
        return KillOtherProcessesResponse()
    request = KillOtherProcessesRequest(workspace=workspace.ref, kept_process_ids=restored.running)
    return lease.call(lease.clients.processes(workspace.ref.replica).KillOtherProcesses, request)


def rewind_processes(
    lease: PlanLease, workspace: WorkspaceClient, restored: Position, changed_paths: Collection[bytes]
) -> list[str]:
    """Follows a restore, and returns what to tell a person."""
    killed = kill_later_processes(lease, workspace, restored)
    replaced = [each for each in killed.replaced_files if each.path in changed_paths]
    with lease.store.run_log() as run_log:
        notes = notes_on_rewind(run_log, lease.plan.position, restored)
        for file in replaced:
            notes.append(
                f"{_label(run_log, file.process_id)} still writes to the {path_in_message(file.path)} "
                "that was replaced, and those writes are lost. Stop it, and start it again."
            )
        # A restored file has its old time, which a server that reloads newer files takes for no change.
        for run_id in restored.running:
            is_named = any(file.process_id == run_id for file in replaced)
            if changed_paths and run_id in lease.plan.position.running and not is_named:
                decision = run_log.run(run_id).decision
                if not decision.step.HasField("wrapping"):
                    label = decision_label(decision)
                    notes.append(f"What {label} left running may still hold what was taken back. Restart it.")
    return notes


def notes_on_revert(lease: PlanLease, workspace: WorkspaceClient, run: Run) -> list[str]:
    """Follows the discarding of a run's changes."""
    if not lease.plan.position.running:
        return []
    return rewind_processes(lease, workspace, lease.plan.position, run.changed_paths)


def notes_on_rewind(run_log: RunLog, present: Position, restored: Position) -> list[str]:
    later = [run_id for run_id in present.running if run_id not in restored.running]
    ended = [run_id for run_id in restored.running if run_id not in present.running]
    # Every call of a wrapped program lies inside its run, so that it has ended since is no news.
    ended = [run_id for run_id in ended if not run_log.run(run_id).decision.step.HasField("wrapping")]
    return [
        *(f"What {_label(run_log, run_id)} left running is stopped, since it started later." for run_id in later),
        *(f"What {_label(run_log, run_id)} left running has ended, and is not started again." for run_id in ended),
    ]


def notes_on_conversations(run_log: RunLog, present: Position, restored: Position) -> list[str]:
    """For a rollback."""
    staying = [run_log.run(run_id).decision for run_id in present.running if run_id in restored.running]
    return [
        f"{decision_label(decision)} is ended, since its conversation goes back too. Start it again to resume there."
        for decision in staying
        if decision.step.wrapping.conversation_folders
    ]


def notes_on_dry_run(run_log: RunLog, present: Position, restored: Position) -> list[str]:
    """A dry run reads only checkpoints, and does not pause the processes to look at the files."""
    notes = notes_on_rewind(run_log, present, restored)
    if present.running:
        notes.append("What processes have written since the last checkpoint is not listed, and would go too.")
    return notes


def _label(run_log: RunLog, run_id: str) -> str:
    return decision_label(run_log.run(run_id).decision)
