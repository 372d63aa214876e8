"""Carries out an Apply, and logs each stage before it acts. `crash_recovery.py` deals with one that stops."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from takeback.sandbox.v1.transfer_pb2 import TARGET_CHANGES_ON_REQUEST, ApplyHeader, ApplyResponse, ChangeBatch
from takeback.type.v1.workspace_pb2 import ApplyChoices, Receipt
from takeback_sandbox.apply.adjustments import Adjustments
from takeback_sandbox.apply.apply_log import ApplyLog, ApplyStage, Attempt
from takeback_sandbox.apply.crash_recovery import CrashRecovery
from takeback_sandbox.apply.in_doubt import InDoubtError
from takeback_sandbox.apply.preparation import Preparation, Prepared
from takeback_sandbox.apply.rename_lookahead import resource_that_lost_a_file
from takeback_sandbox.entries import ConflictError
from takeback_sandbox.rehearsal.replay.phase_log import PhaseLog
from takeback_sandbox.strategies.common.real_files import RealFiles
from takeback_sandbox.workspaces.messages import conflict_messages
from takeback_sandbox.workspaces.placement import Placement
from takeback_sandbox.workspaces.registry import WorkspaceRegistry
from takeback_sandbox.workspaces.spool import Spool
from takeback_shared import clock
from takeback_shared.db.idempotency import request_id_of
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.faults import fault_point
from takeback_shared.ids import is_id, new_id
from takeback_shared.reasons import Reason


class Applier:
    def __init__(
        self,
        real_files: RealFiles,
        workspaces: WorkspaceRegistry,
        placement: Placement,
        apply_log: ApplyLog,
        recovery: CrashRecovery,
        adjustments: Adjustments,
        phase_log: PhaseLog,
    ) -> None:
        self._phase_log = phase_log
        self._real_files = real_files
        self._workspaces = workspaces
        self._placement = placement
        self._apply_log = apply_log
        self._recovery = recovery
        self._adjustments = adjustments

    def look_ahead(self, header: ApplyHeader, changes: Sequence[ChangeBatch]) -> ApplyResponse | None:
        """The answer, if the changes alone show that the stream will have to be sent again."""
        if header.target_changes != TARGET_CHANGES_ON_REQUEST or header.options.branch:
            return None
        if self._apply_log.find(request_id_of(header)):  # The folder may hold part of that earlier attempt.
            return None
        with self._workspaces.hold(header.workspace) as workspace:
            resource = resource_that_lost_a_file(workspace, changes)
        if resource is None:
            return None
        return ApplyResponse(needs_target_changes=[resource])

    def apply(self, header: ApplyHeader, spool: Spool) -> ApplyResponse:
        if not is_id(header.checkpoint_id):
            raise InvalidArgumentError(
                Reason.INVALID_STREAM, "An Apply names the checkpoint that was reviewed. Give its id."
            )
        apply_id = request_id_of(header) or new_id()
        with self._recovery.exclusively(apply_id):
            try:
                response = self._apply_once(apply_id, header, spool)
            except InDoubtError as doubt:
                raise doubt.as_status() from None
        if response.HasField("receipt"):
            self._phase_log.conclude(header.workspace.workspace_id)
        elif progress := self._phase_log.progress(header.workspace.workspace_id):
            response.phases.CopyFrom(progress)
        return response

    def _apply_once(self, apply_id: str, header: ApplyHeader, spool: Spool) -> ApplyResponse:
        earlier = self._recovery.recover(apply_id)
        if earlier is None:
            return self._attempt(Receipt(apply_id=apply_id), header, spool)
        if earlier.stage is ApplyStage.APPLIED:
            _check_repeat(earlier.receipt, header)
            return ApplyResponse(receipt=earlier.receipt)
        if earlier.recovery.withdrawn:
            raise FailedPreconditionError(
                Reason.APPLY_WITHDRAWN, "This Apply was settled as not written. Apply again with a new request id."
            )
        if earlier.clean_up_failure:  # A new attempt would take its place in the log.
            raise earlier.clean_up_failure
        return self._attempt(Receipt(apply_id=apply_id, warnings=earlier.receipt.warnings), header, spool)

    def _attempt(self, receipt: Receipt, header: ApplyHeader, spool: Spool) -> ApplyResponse:
        with self._workspaces.hold(header.workspace) as workspace, ExitStack() as held:
            changed = [member.resource for name, member in workspace.members.items() if name in spool.changes]
            paths = [resource.path for resource in changed if resource.path]
            self._placement.refuse_claimed(header.workspace.workspace_id, paths)
            self._recovery.recover_in(paths, wait=False)
            attempt_id = new_id()
            prepared = Preparation(self._real_files, workspace, header, spool, held).prepare(attempt_id)
            self._recovery.refuse_in_doubt(paths, locked=True)
            if not prepared.can_be_written:
                return ApplyResponse(
                    conflicts=conflict_messages(prepared.conflicts),
                    moved_resources=prepared.moved,
                    needs_target_changes=prepared.needing_target_changes,
                    warnings=receipt.warnings,
                )
            _describe(receipt, header, prepared, spool)
            attempt = Attempt(receipt.apply_id, attempt_id, ApplyStage.STAGED, prepared.recovery_record(), receipt)
            self._apply_log.begin(attempt, header.workspace.workspace_id)
            try:
                self._write(attempt, prepared, spool)
            except Exception as failure:
                if (response := self._recover_from(failure, attempt, prepared)) is None:
                    raise
                return response
            self._recovery.settle(attempt)
            return ApplyResponse(receipt=attempt.receipt)

    def _recover_from(self, failure: Exception, attempt: Attempt, prepared: Prepared) -> ApplyResponse | None:
        """Undoes or finishes an attempt that has just failed. None if the failure itself is the answer."""
        if prepared.database:
            prepared.database.pending.abort()
        # A write to the log may have landed although it failed, so the log counts, and not the object in memory.
        logged = self._apply_log.find(attempt.apply_id) or attempt
        if logged.attempt_id != attempt.attempt_id:
            return None
        self._recovery.settle(logged)
        if isinstance(failure, ConflictError):
            return ApplyResponse(conflicts=conflict_messages(prepared.conflicts), warnings=logged.receipt.warnings)
        if logged.stage is ApplyStage.APPLIED:
            return ApplyResponse(receipt=logged.receipt)
        return None

    def _write(self, attempt: Attempt, prepared: Prepared, spool: Spool) -> None:
        self._adjustments.store(attempt.attempt_id, prepared.adjusted, spool.changes)
        for swap, merge in prepared.swaps:
            swap.stage(merge)
        self._apply_log.advance(attempt, ApplyStage.SWAPPING)
        for swap, merge in prepared.swaps:
            try:
                swap.swap(merge.times)
            except ConflictError as failure:
                prepared.conflicts[swap.resource] = failure.conflicts
                raise
        attempt.receipt.apply_time.CopyFrom(clock.timestamp(clock.now()))
        if prepared.database or prepared.branches:
            self._apply_log.advance(attempt, ApplyStage.COMMITTING)
            for branch in prepared.branches:
                branch.create()
                fault_point("sandbox.apply.branch")
            if prepared.database:
                prepared.database.pending.commit()
        self._apply_log.advance(attempt, ApplyStage.APPLIED)


def _describe(receipt: Receipt, header: ApplyHeader, prepared: Prepared, spool: Spool) -> None:
    options = header.options
    receipt.checkpoint_id = header.checkpoint_id
    receipt.applied_by = options.applied_by
    receipt.deliveries.extend(prepared.deliveries)
    receipt.warnings.extend(each for each in prepared.warnings if each not in receipt.warnings)
    receipt.ignored_count = spool.ignored_count
    receipt.choices.CopyFrom(
        ApplyChoices(branch=options.branch, include_ignored=options.include_ignored, keep_commits=options.keep_commits)
    )
    if any(delivery.branch for delivery in prepared.deliveries):
        receipt.choices.commit_message = options.commit_message
    elif prepared.adjusted or spool.ignored_count:
        receipt.before_checkpoint_id = new_id()
        receipt.after_checkpoint_id = new_id()


def _check_repeat(receipt: Receipt, header: ApplyHeader) -> None:
    if receipt.checkpoint_id != header.checkpoint_id:
        raise InvalidArgumentError(
            Reason.REQUEST_ID_REUSED, "This request id applied another checkpoint. Send a new id."
        )
    first = receipt.choices
    again = header.options
    differs = any(
        getattr(first, name) != getattr(again, name) for name in ("branch", "include_ignored", "keep_commits")
    )
    if receipt.HasField("choices") and differs:
        raise InvalidArgumentError(
            Reason.REQUEST_ID_REUSED, "This request id applied with other options. Send a new id."
        )
