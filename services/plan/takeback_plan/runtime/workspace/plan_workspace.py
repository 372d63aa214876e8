"""Keeps a plan's own workspace at the plan's position, and lends throwaway ones beside it."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from takeback.checkpoint.v1.checkpoint_pb2 import RestoreCheckpointResponse
from takeback.sandbox.v1.workspace_pb2 import OpenWorkspaceResponse
from takeback_plan.clients import is_sandbox_away
from takeback_plan.domain.intents import Rebase
from takeback_plan.domain.state import ScratchWorkspace
from takeback_plan.domain.transitions import head, placement
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.client import WorkspaceClient
from takeback_plan.runtime.workspace.in_place import InPlaceRestorer
from takeback_plan.runtime.workspace.opening import commit_opening
from takeback_plan.runtime.workspace.private import PrivateRestorer
from takeback_shared.errors import TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id
from takeback_shared.reasons import WORKSPACE_NEEDS_RESTORE, Reason

log = logging.getLogger(__name__)


class Restorer(Protocol):
    """All that differs between a private workspace and one that includes a real folder."""

    def require_room(self) -> None:
        """Raises NO_CAPACITY if the plan has to queue before it opens the workspace."""

    def recover(self, opened: OpenWorkspaceResponse) -> None:
        """Deals with a reopened workspace that may not hold the plan's position."""

    def discard_changes(self) -> None: ...

    def restore_as_asked(self, checkpoint_id: str, request_id: str) -> RestoreCheckpointResponse: ...

    def may_have_half_restored_a_real_folder(self) -> bool: ...


class PlanWorkspace(WorkspaceClient):
    """It has the plan's id."""

    def __init__(self, lease: PlanLease) -> None:
        replica = lease.plan.executor.replica
        super().__init__(lease, lease.plan_id, replica)
        # Whoever had it before may have rebuilt it, and died before recording that.
        self._suspect = lease.resumed and bool(replica)
        self._has_failed_rehearsal = False

    @property
    def _restorer(self) -> Restorer:
        """Chosen at each use, because the sandbox service says only on opening whether it works in place."""
        if self._lease.plan.in_place:
            return InPlaceRestorer(self._lease, self)
        return PrivateRestorer(self._lease, self)

    def ensure_open(self) -> None:
        """Makes sure that it exists, and holds the plan's position. Normally there is nothing to do.

        Raises `WaitingError` if that would take restoring a real folder.
        """
        executor = self._lease.plan.executor
        if not executor.first_checkpoint_id:
            self._make()
        elif self._suspect or executor.dirty:
            self._reopen()
        self._suspect = False
        self._has_failed_rehearsal = False

    def mark_suspect(self) -> None:
        """Has the next `ensure_open` ask the sandbox service whether the workspace is whole."""
        self._suspect = True

    def may_recover_from(self, error: TakebackError) -> bool:
        """Notes a failure, and says whether starting over on a reopened workspace could get past it."""
        executor = self._lease.plan.executor
        is_seeding = not executor.first_checkpoint_id or isinstance(executor.intent, Rebase)
        if error.reason == Reason.REHEARSAL_FAILED and not is_seeding:
            self._has_failed_rehearsal = True
            self.mark_suspect()
            return True
        unreachable = is_sandbox_away(error)
        if error.reason not in WORKSPACE_NEEDS_RESTORE and not (unreachable and self.ref.replica):
            return False
        if unreachable or error.reason == Reason.WORKSPACE_LOST:
            self.ref.replica = ""
        self.mark_suspect()
        return True

    def discard_changes(self) -> None:
        """Restores the plan's latest checkpoint. While a run is open, that is the one from just before it."""
        self._restorer.discard_changes()

    def restore_for_intent(self, checkpoint_id: str) -> RestoreCheckpointResponse:
        """The restore that a person asked for. A successor repeats it under the same id, and learns what was saved."""
        executor = self._lease.plan.executor
        assert executor.intent is not None
        request_id = f"{self._lease.plan_id}-{executor.intent.number}-{executor.generation}"
        return self._restorer.restore_as_asked(checkpoint_id, request_id)

    def may_have_half_restored_a_real_folder(self) -> bool:
        """To be asked after `restore_for_intent` has failed."""
        return self._restorer.may_have_half_restored_a_real_folder()

    @contextmanager
    def scratch(self, *, reseed: bool = False) -> Iterator[WorkspaceClient]:
        """A throwaway workspace on the resources as they are now. It is on record until it is closed.

        Without `reseed`, its rehearsals have to be restored before they are used.
        """
        self.close_scratch()
        scratch = WorkspaceClient(self._lease, new_id(), self.ref.replica)
        self._record_scratch(scratch)
        try:
            scratch.open(scratch=True, reseed=reseed)
            self._record_scratch(scratch)  # It may have been referred to another replica.
            yield scratch
        finally:
            try:
                scratch.close()
            except TakebackError as error:
                log.warning("Plan %s will close its scratch workspace later: %s", self._lease.plan_id, error)
            else:
                with self._lease.transaction() as tx:
                    placement.record_scratch(tx.plan, None)

    def close_scratch(self) -> None:
        if left := self._lease.plan.executor.scratch:
            WorkspaceClient(self._lease, left.workspace_id, left.replica).close()

    def _record_scratch(self, scratch: WorkspaceClient) -> None:
        recorded = ScratchWorkspace(workspace_id=scratch.ref.workspace_id, replica=scratch.ref.replica)
        with self._lease.transaction() as tx:
            placement.record_scratch(tx.plan, recorded)

    def _make(self) -> None:
        self._restorer.require_room()
        if not self._lease.plan.executor.queued_since:
            self._lease.report("Making the workspace.")
        commit_opening(self._lease, self, self.open(), placement.record_opened)
        base = self.snapshot_as_base()
        fault_point("plan.checkpoint.base_taken")
        with self._lease.transaction() as tx:
            head.record_first_checkpoint(tx.plan, base)
        fault_point("plan.checkpoint.base_recorded")

    def _reopen(self) -> None:
        self._restorer.require_room()
        executor = self._lease.plan.executor
        opened = self.open(rebuild=True)
        fault_point("plan.workspace.reopened")
        # Another replica may hold an old copy from before the workspace moved.
        has_moved = self.ref.replica != executor.replica
        if executor.dirty or opened.restore_pending or has_moved or self._has_failed_rehearsal:
            self._restorer.recover(opened)
