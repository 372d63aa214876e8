"""Carries an Apply through its journal. Whatever stops it is left to the `Settler`."""

from __future__ import annotations

from contextlib import ExitStack

from takeback.sandbox.v1.transfer_pb2 import ApplyHeader, ApplyResponse
from takeback.type.v1.workspace_pb2 import ApplyChoices, Receipt
from takeback_sandbox.apply.adjustments import Adjustments
from takeback_sandbox.apply.journal import Attempt, Journal, State
from takeback_sandbox.apply.preparation import Preparation, Prepared
from takeback_sandbox.apply.settling import InDoubtError, Settler
from takeback_sandbox.machine import Machine
from takeback_sandbox.model import ConflictError
from takeback_sandbox.placement import Placement
from takeback_sandbox.spool import Spool
from takeback_sandbox.transfer import conflict_messages
from takeback_sandbox.workspaces import Workspaces
from takeback_shared import clock
from takeback_shared.db.idempotency import request_id_of
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.faults import fault_point
from takeback_shared.ids import is_id, new_id
from takeback_shared.reasons import Reason


class Applier:
    def __init__(
        self,
        machine: Machine,
        workspaces: Workspaces,
        placement: Placement,
        journal: Journal,
        settler: Settler,
        adjustments: Adjustments,
    ) -> None:
        self._machine = machine
        self._workspaces = workspaces
        self._placement = placement
        self._journal = journal
        self._settler = settler
        self._adjustments = adjustments

    def apply(self, header: ApplyHeader, spool: Spool) -> ApplyResponse:
        if not is_id(header.checkpoint_id):
            raise InvalidArgumentError(
                Reason.INVALID_STREAM, "An Apply names the checkpoint that was reviewed. Give its id."
            )
        apply_id = request_id_of(header) or new_id()
        with self._settler.turn(apply_id):
            try:
                return self._apply_once(apply_id, header, spool)
            except InDoubtError as doubt:
                raise doubt.as_status() from None

    def _apply_once(self, apply_id: str, header: ApplyHeader, spool: Spool) -> ApplyResponse:
        earlier = self._settler.recover(apply_id)
        if earlier is None:
            return self._attempt(Receipt(apply_id=apply_id), header, spool)
        if earlier.state is State.APPLIED:
            _check_repeat(earlier.receipt, header)
            return ApplyResponse(receipt=earlier.receipt)
        if earlier.notes.withdrawn:
            raise FailedPreconditionError(
                Reason.APPLY_WITHDRAWN, "This Apply was settled as not written. Apply again with a new request id."
            )
        if earlier.clean_up_failure:  # A new attempt would take its place in the journal.
            raise earlier.clean_up_failure
        return self._attempt(Receipt(apply_id=apply_id, warnings=earlier.receipt.warnings), header, spool)

    def _attempt(self, receipt: Receipt, header: ApplyHeader, spool: Spool) -> ApplyResponse:
        with self._workspaces.hold(header.workspace) as sandboxes, ExitStack() as held:
            changed = [member.source for name, member in sandboxes.members.items() if name in spool.changes]
            paths = [source.path for source in changed if source.path]
            self._placement.refuse_claimed(header.workspace.workspace_id, paths)
            self._settler.recover_in(paths, wait=False)
            attempt_id = new_id()
            prepared = Preparation(self._machine, sandboxes, header, spool, held).prepare(attempt_id)
            self._settler.refuse_in_doubt(paths, locked=True)
            if not prepared.can_be_written:
                return ApplyResponse(
                    conflicts=conflict_messages(prepared.conflicts),
                    moved_resources=prepared.moved,
                    needs_target_changes=prepared.needing_target_changes,
                    warnings=receipt.warnings,
                )
            _describe(receipt, header, prepared, spool)
            attempt = Attempt(receipt.apply_id, attempt_id, State.STAGED, prepared.notes(), receipt)
            self._journal.begin(attempt, header.workspace.workspace_id)
            try:
                self._write(attempt, prepared, spool)
            except Exception as failure:
                if prepared.database:
                    prepared.database[1].abort()
                # A failed write to the journal may have landed, so its word counts, and not this object's.
                attempt = self._journal.find(attempt.apply_id) or attempt
                if attempt.attempt_id != attempt_id:
                    raise
                self._settler.settle(attempt)
                if isinstance(failure, ConflictError):
                    conflicts = conflict_messages(prepared.conflicts)
                    return ApplyResponse(conflicts=conflicts, warnings=attempt.receipt.warnings)
                if attempt.state is not State.APPLIED:
                    raise
            else:
                self._settler.settle(attempt)
            return ApplyResponse(receipt=attempt.receipt)

    def _write(self, attempt: Attempt, prepared: Prepared, spool: Spool) -> None:
        self._adjustments.store(attempt.attempt_id, prepared.adjusted, spool.changes)
        for swap, content in prepared.swaps:
            swap.stage(content)
        self._journal.advance(attempt, State.SWAPPING)
        for swap, merge in prepared.swaps:
            try:
                swap.swap(merge.times)
            except ConflictError as failure:
                prepared.conflicts[swap.resource] = failure.conflicts
                raise
        attempt.receipt.apply_time.CopyFrom(clock.timestamp(clock.now()))
        if prepared.database or prepared.branches:
            self._journal.advance(attempt, State.COMMITTING)
            for branch in prepared.branches:
                branch.create()
                fault_point("sandbox.apply.branch")
            if prepared.database:
                prepared.database[1].commit()
        self._journal.advance(attempt, State.APPLIED)


def _describe(receipt: Receipt, header: ApplyHeader, prepared: Prepared, spool: Spool) -> None:
    options = header.options
    receipt.checkpoint_id = header.checkpoint_id
    receipt.applied_by = options.applied_by
    receipt.deliveries.extend(prepared.deliveries)
    receipt.ignored_count = spool.ignored_count
    receipt.choices.CopyFrom(ApplyChoices(branch=options.branch, include_ignored=options.include_ignored))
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
    first, again = receipt.choices, header.options
    if receipt.HasField("choices") and (first.branch, first.include_ignored) != (again.branch, again.include_ignored):
        raise InvalidArgumentError(
            Reason.REQUEST_ID_REUSED, "This request id applied with other options. Send a new id."
        )
