"""Carries an Apply through its journal, and settles the ones that a failure or a crash cut short.

The commit point is the database's COMMIT or the last branch's creation if there is one, and otherwise the
journal's `applied`. Before it, everything is undone; after it, only cleaning up is left.
"""

from __future__ import annotations

import logging
import threading
from contextlib import ExitStack
from pathlib import Path

from takeback.sandbox.v1.transfer_pb2 import ApplyHeader, ApplyResponse
from takeback.type.v1.workspace_pb2 import Receipt
from takeback_sandbox import databases
from takeback_sandbox.apply.branch import Branch
from takeback_sandbox.apply.journal import Attempt, Journal, State
from takeback_sandbox.apply.preparation import Preparation, Prepared
from takeback_sandbox.apply.swap import Swap
from takeback_sandbox.files.locking import lock_real_folder
from takeback_sandbox.machine import Machine
from takeback_sandbox.model import ConflictError
from takeback_sandbox.placement import Placement
from takeback_sandbox.resources import Resources
from takeback_sandbox.spool import Spool
from takeback_sandbox.transfer import conflict_messages
from takeback_sandbox.workspaces import Workspaces
from takeback_shared import clock
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError, TakebackError, UnavailableError
from takeback_shared.faults import fault_point
from takeback_shared.ids import is_id, new_id
from takeback_shared.requests import request_id_of

log = logging.getLogger(__name__)


class Applier:
    def __init__(
        self, machine: Machine, workspaces: Workspaces, resources: Resources, placement: Placement, journal: Journal
    ) -> None:
        self._machine = machine
        self._workspaces = workspaces
        self._resources = resources
        self._placement = placement
        self._journal = journal
        self._turn = threading.Condition()
        self._running: set[str] = set()

    def apply(self, header: ApplyHeader, spool: Spool) -> ApplyResponse:
        if not is_id(header.checkpoint_id):
            raise InvalidArgumentError(
                "INVALID_STREAM", "An Apply names the checkpoint that was reviewed. Give its id."
            )
        apply_id = request_id_of(header) or new_id()
        with self._turn:
            self._turn.wait_for(lambda: apply_id not in self._running)
            self._running.add(apply_id)
        try:
            earlier = self._recover(apply_id)
            if earlier is None or earlier.state is State.UNDONE:
                return self._attempt(apply_id, header, spool)
            if earlier.receipt.checkpoint_id != header.checkpoint_id:
                raise InvalidArgumentError(
                    "REQUEST_ID_REUSED", "This request id applied another checkpoint. Send a new id."
                )
            return ApplyResponse(receipt=earlier.receipt)
        finally:
            self._end_turn(apply_id)

    def recover_all(self) -> None:
        """One that cannot be settled yet, for want of its database or remote, stays in the journal for next time."""
        for apply_id in self._journal.unsettled():
            with self._turn:
                if apply_id in self._running:
                    continue
                self._running.add(apply_id)
            try:
                self._recover(apply_id)
            except (TakebackError, OSError) as failure:
                log.warning("Apply %s is not settled yet: %s", apply_id, failure)
            finally:
                self._end_turn(apply_id)

    def _end_turn(self, apply_id: str) -> None:
        with self._turn:
            self._running.remove(apply_id)
            self._turn.notify_all()

    def _attempt(self, apply_id: str, header: ApplyHeader, spool: Spool) -> ApplyResponse:
        with self._workspaces.hold(header.workspace) as sandboxes, ExitStack() as held:
            changed = [member.source for name, member in sandboxes.members.items() if name in spool.changes]
            self._placement.refuse_claimed(header.workspace.workspace_id, [s.path for s in changed if s.path])
            attempt_id = new_id()
            prepared = Preparation(self._machine, sandboxes, header, spool, held).prepare(attempt_id)
            if prepared.conflicts or prepared.moved:
                return ApplyResponse(conflicts=conflict_messages(prepared.conflicts), moved_resources=prepared.moved)
            self._refuse_unsettled(prepared)
            receipt = Receipt(
                apply_id=apply_id,
                checkpoint_id=header.checkpoint_id,
                applied_by=header.options.applied_by,
                deliveries=prepared.deliveries,
                ignored_count=spool.ignored_count,
            )
            attempt = Attempt(apply_id, attempt_id, State.STAGED, prepared.notes(), receipt)
            self._journal.begin(attempt, header.workspace.workspace_id)
            try:
                self._write(attempt, prepared)
            except Exception as failure:
                if prepared.database:
                    prepared.database[1].abort()
                # A failed write to the journal may have landed, so its word counts, and not this object's.
                attempt = self._journal.find(apply_id) or attempt
                if attempt.attempt_id != attempt_id:
                    raise
                self._settle(attempt)
                if isinstance(failure, ConflictError):
                    return ApplyResponse(conflicts=conflict_messages(prepared.conflicts))
                if attempt.state is not State.APPLIED:
                    raise
            else:
                self._settle(attempt)
            return ApplyResponse(receipt=attempt.receipt)

    def _refuse_unsettled(self, prepared: Prepared) -> None:
        """With the folders' locks held, an unsettled attempt on one of them is one that waits for its database."""
        tops = {str(swap.top) for swap, _, _ in prepared.swaps}
        for other in map(self._journal.find, self._journal.unsettled(anywhere=True) if tops else ()):
            if other is not None and tops.intersection(swap["top"] for swap in other.notes.get("swaps", ())):
                raise _in_doubt("an earlier Apply to the same folder is not settled")

    def _write(self, attempt: Attempt, prepared: Prepared) -> None:
        for swap, content, _ in prepared.swaps:
            swap.stage(content)
        self._journal.advance(attempt, State.SWAPPING)
        for swap, _, resource in prepared.swaps:
            try:
                swap.swap()
            except ConflictError as failure:
                prepared.conflicts[resource] = failure.conflicts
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

    def _recover(self, apply_id: str) -> Attempt | None:
        attempt = self._journal.find(apply_id)
        if attempt is not None and not attempt.is_settled:
            with ExitStack() as held:
                for top in filter(Path.is_dir, (Path(swap["top"]) for swap in attempt.notes["swaps"])):
                    try:
                        lock_real_folder(top, held)
                    except FailedPreconditionError:  # A caller would take that to mean that nothing was written.
                        raise _in_doubt(f"{str(top)!r} is locked") from None
                attempt = self._journal.find(apply_id) or attempt
                self._settle(attempt)
        return attempt

    def _settle(self, attempt: Attempt) -> None:
        """Takes an attempt, wherever it stopped, to `applied` or `undone`. It can be cut short and repeated."""
        if attempt.is_settled:  # Another replica was quicker.
            return
        swaps = [Swap.from_note(note) for note in attempt.notes["swaps"]]
        if attempt.state is State.COMMITTING and self._was_committed(attempt):
            self._journal.advance(attempt, State.APPLIED)
        if attempt.state not in (State.APPLIED, State.UNDONE):
            for swap in swaps if attempt.state is not State.STAGED else ():
                swap.undo()
            self._journal.advance(attempt, State.UNDONE)
        for swap in swaps:
            swap.clean_up(attempt.state is State.APPLIED)
        self._journal.settle(attempt)

    def _was_committed(self, attempt: Attempt) -> bool:
        """If only some of the branches were created, they are deleted again."""
        try:
            if attempt.notes["database"]:
                resource_id, ticket = attempt.notes["database"]
                return databases.was_committed(self._resources.source(resource_id).location, ticket)
            branches = [
                Branch(self._resources.source(resource_id), name, commit, Path(checkout))
                for resource_id, name, commit, checkout in attempt.notes["branches"]
            ]
            created = [branch for branch in branches if branch.tip() == branch.commit]
            for branch in created if created != branches else ():
                branch.retract()
        except TakebackError as failure:
            if failure.reason == "DISK_FULL":
                raise
            raise _in_doubt(failure.message.rstrip(".")) from None
        return created == branches


def _in_doubt(cause: str) -> UnavailableError:
    return UnavailableError(
        "APPLY_IN_DOUBT", f"An Apply may or may not have committed ({cause}). It is settled once that is mended."
    )
