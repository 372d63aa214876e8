"""Takes an Apply that has stopped, for whatever reason, to its outcome: written, not written, or in doubt.

The commit point is the database's COMMIT or the last branch's creation if there is one, and otherwise the
Apply log's `applied`. Before it, everything is undone; after it, only cleaning up is left.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from takeback.sandbox.v1.transfer_pb2 import NotWritten, SettleApplyResponse
from takeback_sandbox import databases
from takeback_sandbox.apply.apply_log import ApplyLog, ApplyStage, Attempt
from takeback_sandbox.apply.branch import PendingBranch
from takeback_sandbox.apply.in_doubt import InDoubtError
from takeback_sandbox.apply.recovery_record import RecoveryRecord
from takeback_sandbox.apply.swap import STAGING_PREFIX, Swap
from takeback_sandbox.apply.undo_swap import SwapUndo, UndoError, clean_up_staging, remove_staging
from takeback_sandbox.host.locking import lock_real_folder
from takeback_sandbox.rehearsal.generations import Generations
from takeback_sandbox.rehearsal.replay.phase_log import PhaseLog
from takeback_sandbox.resources.location import overlap
from takeback_sandbox.resources.registry import ResourceRegistry
from takeback_shared.errors import (
    FailedPreconditionError,
    TakebackError,
)
from takeback_shared.ids import is_id
from takeback_shared.reasons import Reason

log = logging.getLogger(__name__)


class CrashRecovery:
    def __init__(
        self, resources: ResourceRegistry, apply_log: ApplyLog, generations: Generations, phase_log: PhaseLog
    ) -> None:
        self._generations = generations
        self._phase_log = phase_log
        self._resources = resources
        self._apply_log = apply_log
        self._running_changed = threading.Condition()
        self._running: set[str] = set()

    @contextmanager
    def exclusively(self, apply_id: str, *, wait: bool = True) -> Iterator[bool]:
        """Keeps this replica's other threads off an Apply. Without `wait`, it says whether it got it."""
        with self._running_changed:
            if wait:
                self._running_changed.wait_for(lambda: apply_id not in self._running)
            is_ours = apply_id not in self._running
            self._running.add(apply_id)
        try:
            yield is_ours
        finally:
            if is_ours:
                with self._running_changed:
                    self._running.remove(apply_id)
                    self._running_changed.notify_all()

    def outcome(self, apply_id: str, workspace_id: str) -> SettleApplyResponse:
        with self.exclusively(apply_id):
            try:
                attempt = self.recover(apply_id)
            except InDoubtError as doubt:
                return SettleApplyResponse(in_doubt=doubt.as_outcome())
            if attempt is not None and attempt.stage is ApplyStage.APPLIED:
                return SettleApplyResponse(written=attempt.receipt)
            # The Apply's own request may still be on its way here, and would make the answer false.
            self._apply_log.withdraw(apply_id, workspace_id, attempt)
        warnings = attempt.receipt.warnings if attempt else ()
        return SettleApplyResponse(
            not_written=NotWritten(warnings=warnings, phases=self._phase_log.progress(workspace_id))
        )

    def recover_all(self) -> None:
        """One that cannot be settled yet stays in the log for next time."""
        for apply_id in self._apply_log.unsettled():
            self._try_to_recover(apply_id, wait=False)

    def recover_in(self, folders: Sequence[Path], *, wait: bool) -> None:
        """Settles what it can of earlier Applies to these folders. A caller that holds one must not `wait`."""
        for attempt in self._unsettled_in(folders):
            self._try_to_recover(attempt.apply_id, wait=wait)

    def make_ready(self, folders: Sequence[Path]) -> None:
        """Comes before a new workspace reads these folders, which must hold nothing of an unfinished Apply."""
        self.recover_in(folders, wait=True)
        self.refuse_in_doubt(folders, locked=False)
        # Release 0.1.0 did not sync the removal of a staging folder, so a power cut could bring one back.
        for folder in folders:
            for staging in folder.glob(f"{STAGING_PREFIX}*"):
                attempt_id = staging.name.removeprefix(STAGING_PREFIX)
                if is_id(attempt_id) and self._apply_log.was_applied_and_settled(attempt_id):
                    remove_staging(staging)

    def refuse_in_doubt(self, folders: Sequence[Path], *, locked: bool) -> None:
        """Nothing may build on a folder that is half written. `locked` says that the caller holds their locks."""
        for found in self._unsettled_in(folders):
            shares_lock = locked and any(Path(swap.top) in folders for swap in found.recovery.swaps)
            with self.exclusively(found.apply_id, wait=not locked) as is_idle, ExitStack() as held:
                if not locked:
                    _lock_folders(found, held)  # Another replica may be in the middle of it.
                attempt = self._apply_log.find(found.apply_id) or found
            if attempt.stage in (ApplyStage.SWAPPING, ApplyStage.COMMITTING) and (is_idle or shares_lock):
                plan_id = self._apply_log.plan_of(attempt)
                tops = ", ".join(repr(swap.top) for swap in attempt.recovery.swaps)
                raise FailedPreconditionError(
                    Reason.APPLY_IN_DOUBT,
                    f"The Apply of plan {plan_id} to {tops} is in doubt, so part of it may be there. "
                    f"`takeback plan status {plan_id}` says how to settle it.",
                    plan=plan_id,
                )

    def recover(self, apply_id: str) -> Attempt | None:
        """Returns the latest attempt, `applied` or `undone`, or raises `InDoubtError`. The caller holds it."""
        attempt = self._apply_log.find(apply_id)
        if attempt is None or attempt.is_settled:
            return attempt
        with ExitStack() as held:
            try:
                _lock_folders(attempt, held)
            except FailedPreconditionError as failure:
                raise InDoubtError(failure, _all_paths(attempt)) from None
            attempt = self._apply_log.find(apply_id) or attempt
            self.settle(attempt)
        return attempt

    def settle(self, attempt: Attempt) -> None:
        """Undoes an attempt that was not committed, or finishes one that was, and then cleans up.

        The caller holds the folders' locks. It can be cut short and repeated.
        """
        if attempt.is_settled:  # Another replica was quicker.
            return
        if attempt.stage is ApplyStage.COMMITTING and self._was_committed(attempt):
            self._apply_log.advance(attempt, ApplyStage.APPLIED)
        if attempt.stage not in (ApplyStage.APPLIED, ApplyStage.UNDONE):
            if attempt.stage is not ApplyStage.STAGED:
                _undo(attempt)
            self._apply_log.advance(attempt, ApplyStage.UNDONE)
        try:
            if attempt.stage is ApplyStage.APPLIED and attempt.recovery.database:
                self._generations.outdate(self._resources.location_of(attempt.recovery.database.resource_id))
            for record in attempt.recovery.swaps:
                if attempt.stage is ApplyStage.APPLIED:
                    clean_up_staging(Path(record.top, record.staging))
                else:
                    SwapUndo(Swap.from_record(record)).clean_up()
        except TakebackError as failure:
            # The outcome stands. The attempt stays unsettled, so that this is tried again.
            log.warning("Apply %s is not cleaned up yet: %s", attempt.apply_id, failure)
            attempt.clean_up_failure = failure
            return
        self._apply_log.mark_settled(attempt)
        attempt.is_settled = True
        attempt.recovery = RecoveryRecord(withdrawn=attempt.recovery.withdrawn)

    def _try_to_recover(self, apply_id: str, *, wait: bool) -> None:
        with self.exclusively(apply_id, wait=wait) as is_ours:
            try:
                if is_ours:
                    self.recover(apply_id)
            except (InDoubtError, TakebackError, OSError) as failure:
                log.warning("Apply %s is not settled yet: %s", apply_id, failure)

    def _unsettled_in(self, folders: Sequence[Path]) -> Iterator[Attempt]:
        if not folders:
            return
        for apply_id in self._apply_log.unsettled(anywhere=True):
            attempt = self._apply_log.find(apply_id)
            if attempt and any(
                overlap(Path(swap.top), folder) for swap in attempt.recovery.swaps for folder in folders
            ):
                yield attempt

    def _was_committed(self, attempt: Attempt) -> bool:
        """If only some of the branches were created, they are deleted again."""
        try:
            if database := attempt.recovery.database:
                return databases.was_committed(
                    self._resources.resolve(database.resource_id).location, database.commit_proof
                )
            branches = [
                PendingBranch(
                    self._resources.resolve(record.resource_id), record.name, record.commit, Path(record.checkout)
                )
                for record in attempt.recovery.branches
            ]
            created = [branch for branch in branches if branch.tip() == branch.commit]
            if created == branches:
                return True
            for branch in created:
                branch.retract()
        except TakebackError as failure:
            raise InDoubtError(failure, _all_paths(attempt)) from None
        return False


def _lock_folders(attempt: Attempt, held: ExitStack) -> None:
    for swap in attempt.recovery.swaps:
        if Path(swap.top).is_dir():
            lock_real_folder(Path(swap.top), held)


def _undo(attempt: Attempt) -> None:
    """Puts back all that it can, in every folder, before it gives up."""
    causes = []
    paths = []
    for swap in map(Swap.from_record, attempt.recovery.swaps):
        try:
            warnings = SwapUndo(swap).undo()
        except UndoError as failure:
            causes.append(failure.cause)
            paths += [(swap.resource, path) for path in failure.paths]
        else:
            attempt.receipt.warnings.extend(warnings)
    if causes:
        raise InDoubtError(causes[0], paths)


def _all_paths(attempt: Attempt) -> list[tuple[str, bytes]]:
    return [
        (swap.resource, write.path) for swap in map(Swap.from_record, attempt.recovery.swaps) for write in swap.writes
    ]
