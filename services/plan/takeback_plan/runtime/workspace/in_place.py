"""Restores a workspace that includes a real folder, but never that folder unasked.

After an interruption nothing tells a person's edits from half a step, half a restore, or writes that a power cut lost.
So where the folder is not as recorded, the plan waits, and a person keeps it or takes it back.
"""

from __future__ import annotations

from takeback.checkpoint.v1.checkpoint_pb2 import (
    CHECKPOINT_TYPE_BEFORE_ROLLBACK,
    CHECKPOINT_TYPE_MANUAL,
    RestoreCheckpointResponse,
)
from takeback.plan.v1.decision_pb2 import RUN_STATUS_FAILED, RUN_STATUS_INTERRUPTED
from takeback.plan.v1.plan_pb2 import Failure
from takeback.sandbox.v1.workspace_pb2 import OpenWorkspaceResponse
from takeback.type.v1.change_pb2 import ENTRY_KIND_FILE, ENTRY_KIND_SYMLINK, Change
from takeback_plan.domain.intents import RestoringIntent
from takeback_plan.domain.transitions import events, folder_question, head, placement
from takeback_plan.domain.wording import decision_label
from takeback_plan.history import runs
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.client import WorkspaceClient
from takeback_plan.runtime.workspace.opening import commit_opening
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import FailedPreconditionError, TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.paths import full_path, is_draft, paths_in_message
from takeback_shared.reasons import Reason


class WaitingError(Exception):
    """The plan has begun to wait for a person, and the work in hand is not to go on."""


class InPlaceRestorer:
    def __init__(self, lease: PlanLease, workspace: WorkspaceClient) -> None:
        self._lease = lease
        self._workspace = workspace

    def require_room(self) -> None:
        """It never yields its room, so the plans in the queue may be waiting for this very one to end."""

    def recover(self, opened: OpenWorkspaceResponse) -> None:
        """Restores the plan's other resources, and only compares the real folders."""
        commit_opening(self._lease, self._workspace, opened, placement.record_reopened_for_comparison)
        plan = self._lease.plan
        self._workspace.restore_or_reset(plan.position.checkpoint_id, listed=False, kept=plan.in_place)
        fault_point("plan.workspace.copies_put_back")
        if isinstance(plan.executor.intent, RestoringIntent):  # A person has asked for the folder to be restored.
            return
        if plan.apply_id:  # Only the Apply's outcome is needed.
            return
        found = self._workspace.snapshot(CHECKPOINT_TYPE_MANUAL, note="As found after an interruption.")
        self._compare(found.checkpoint.checkpoint_id)

    def discard_changes(self) -> None:
        # What is discarded may include people's own edits, so it stays within reach.
        restored = self._workspace.restore_or_reset(self._lease.plan.position.checkpoint_id, listed=True)
        with self._lease.transaction() as tx:
            head.record_saved_state(tx.plan, restored.saved_checkpoint_id)
            events.warn(tx.plan, restored.warnings)

    def restore_as_asked(self, checkpoint_id: str, request_id: str) -> RestoreCheckpointResponse:
        if self._lease.resumed:
            self._protect_later_edits(checkpoint_id)
        restored = self._workspace.restore(checkpoint_id, listed=True, request_id=request_id)
        if self._lease.plan.executor.dirty:
            # That may have been the answer to an earlier try, from before the other resources were put back.
            self._workspace.restore(checkpoint_id, listed=False, kept=self._lease.plan.in_place)
        return restored

    def may_have_half_restored_a_real_folder(self) -> bool:
        try:
            return self._workspace.open(rebuild=True).restore_pending
        except TakebackError:
            return True

    def _compare(self, found_checkpoint_id: str) -> None:
        """Lets the plan go on if the folder is as recorded, or if a person has said to keep it."""
        changes = self._changes(self._lease.plan.position.checkpoint_id, found_checkpoint_id)
        changed = sorted(full_path(change.resource, change.path) for change in changes)
        with self._lease.transaction() as tx:
            question = tx.plan.executor.question
            if not changed:
                folder_question.close(tx.plan)
                return
            if question and question.keep:
                head.record_checkpoint(tx.plan, found_checkpoint_id)
                folder_question.close(tx.plan)
                return
            _ask(tx, f"{_why_it_differs(tx, changed)} They were left as they are.", found_checkpoint_id)
        raise WaitingError

    def _protect_later_edits(self, target_checkpoint_id: str) -> None:
        """Lets a restore that was cut short finish, unless the folder holds something new since it was asked for."""
        found_checkpoint_id = self._workspace.snapshot(CHECKPOINT_TYPE_BEFORE_ROLLBACK).checkpoint.checkpoint_id
        plan = self._lease.plan
        known = [plan.position.checkpoint_id, target_checkpoint_id]
        if plan.executor.question and plan.executor.question.found_checkpoint_id:
            known.append(plan.executor.question.found_checkpoint_id)
        new = set.intersection(*(self._possible_edits(each, found_checkpoint_id) for each in known))
        if not new:
            return
        cause = (
            "Restoring the folder was cut short, so part of it may be restored. It was not finished, because "
            f"that would take back edits that may have come since: {paths_in_message(sorted(new))}."
        )
        with self._lease.transaction() as tx:
            _ask(tx, cause, found_checkpoint_id)
        raise WaitingError

    def _possible_edits(self, before: str, after: str) -> set[bytes]:
        """Half a restore leaves drafts, gaps and folders with other modes, and restoring those loses nothing."""
        return {
            full_path(change.resource, change.path)
            for change in self._changes(before, after)
            if change.new_entry.kind in (ENTRY_KIND_FILE, ENTRY_KIND_SYMLINK) and not is_draft(change.path)
        }

    def _changes(self, before: str, after: str) -> list[Change]:
        in_place = self._lease.plan.in_place
        return [change for change in self._lease.clients.changes(before, after) if change.resource in in_place]


def _why_it_differs(tx: PlanTransaction, changed: list[bytes]) -> str:
    paths = paths_in_message(changed)
    if tx.plan.executor.open_run_id:
        record = tx.run_log.run(tx.plan.executor.open_run_id)
        if record.run_state.interruptions:
            step = decision_label(record.decision)
            return f"Step {step} was cut short, and these changes may be its own or a person's: {paths}."
    return f"The plan was interrupted, and its folder has changed since: {paths}."


def _ask(tx: PlanTransaction, cause: str, found_checkpoint_id: str) -> None:
    message = folder_question.with_choices(tx.plan, cause)
    if not folder_question.has_added_step_in_hand(tx.plan):
        folder_question.ask(tx.plan, FailedPreconditionError(Reason.FOLDER_CHANGED, message), found_checkpoint_id)
        return
    record = tx.run_log.run(tx.plan.executor.open_run_id)
    if record.run_state.interruptions:
        record.run.error.CopyFrom(Failure(reason=Reason.FOLDER_CHANGED, message=message))
        runs.end_run(tx, record, RUN_STATUS_INTERRUPTED)
    else:
        not_run = f"Step {decision_label(record.decision)} did not run. {message}"
        record.run.error.CopyFrom(Failure(reason=Reason.FOLDER_CHANGED, message=not_run))
        runs.end_run(tx, record, RUN_STATUS_FAILED)
    folder_question.ask_after_added_step(tx.plan, message, found_checkpoint_id)
