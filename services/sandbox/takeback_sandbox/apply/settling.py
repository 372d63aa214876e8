"""Takes an Apply that has stopped, for whatever reason, to its outcome: written, not written, or in doubt.

The commit point is the database's COMMIT or the last branch's creation if there is one, and otherwise the
journal's `applied`. Before it, everything is undone; after it, only cleaning up is left.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from takeback.sandbox.v1.transfer_pb2 import InDoubt, NotWritten, SettleApplyResponse
from takeback.type.v1.change_pb2 import Conflict
from takeback_sandbox import databases
from takeback_sandbox.apply.branch import Branch
from takeback_sandbox.apply.journal import Attempt, Journal, State
from takeback_sandbox.apply.notes import Notes
from takeback_sandbox.apply.swap import STAGING_PREFIX, Swap, UndoError, remove_staging
from takeback_sandbox.files.locking import lock_real_folder
from takeback_sandbox.locations import overlap
from takeback_sandbox.resources import Resources
from takeback_shared.errors import (
    AbortedError,
    FailedPreconditionError,
    ResourceExhaustedError,
    TakebackError,
    UnavailableError,
)
from takeback_shared.ids import is_id
from takeback_shared.paths import paths_in_message
from takeback_shared.reasons import Reason

_MOST_PATHS = 1000
_MOST_CAUSE_CHARACTERS = 400
log = logging.getLogger(__name__)


class InDoubtError(Exception):
    """An attempt can be neither finished nor undone yet. `paths` has those that may be written, by resource."""

    def __init__(self, cause: TakebackError, paths: Sequence[tuple[str, bytes]]) -> None:
        names = paths_in_message([resource.encode() + b"/" + path for resource, path in paths])
        what = f"it may have changed {names}" if paths else "it may or may not have committed"
        super().__init__(f"Apply is in doubt: {what}. {cause}")
        self._cause = cause
        self._paths = paths

    def as_status(self) -> TakebackError:
        """The plan service of release 0.1.0 takes most other codes to mean that nothing was written."""
        cause = self._cause.message[:_MOST_CAUSE_CHARACTERS]
        if self._cause.reason == Reason.DISK_FULL:
            return ResourceExhaustedError(Reason.DISK_FULL, str(self), cause=cause)
        if self._cause.reason in (
            Reason.PATH_UNWRITABLE,
            Reason.STAGING_DELETED,
        ):  # It takes a person, so no retry would help.
            return AbortedError(Reason.APPLY_IN_DOUBT, str(self), cause=cause)
        return UnavailableError(Reason.APPLY_IN_DOUBT, str(self), cause=cause)

    def as_outcome(self) -> InDoubt:
        paths = [
            Conflict(resource=resource, path=path, reason="may hold what Apply wrote")
            for resource, path in self._paths[:_MOST_PATHS]
        ]
        return InDoubt(message=str(self), paths=paths)


class Settler:
    def __init__(self, resources: Resources, journal: Journal) -> None:
        self._resources = resources
        self._journal = journal
        self._turns = threading.Condition()
        self._running: set[str] = set()

    @contextmanager
    def turn(self, apply_id: str, *, wait: bool = True) -> Iterator[bool]:
        """Keeps this replica's other threads off an Apply. Without `wait`, it says whether it got the turn."""
        with self._turns:
            if wait:
                self._turns.wait_for(lambda: apply_id not in self._running)
            is_ours = apply_id not in self._running
            self._running.add(apply_id)
        try:
            yield is_ours
        finally:
            if is_ours:
                with self._turns:
                    self._running.remove(apply_id)
                    self._turns.notify_all()

    def outcome(self, apply_id: str, workspace_id: str) -> SettleApplyResponse:
        with self.turn(apply_id):
            try:
                attempt = self.recover(apply_id)
            except InDoubtError as doubt:
                return SettleApplyResponse(in_doubt=doubt.as_outcome())
            if attempt is not None and attempt.state is State.APPLIED:
                return SettleApplyResponse(written=attempt.receipt)
            # The Apply's own request may still be on its way here, and would make the answer false.
            self._journal.withdraw(apply_id, workspace_id, attempt)
        return SettleApplyResponse(not_written=NotWritten(warnings=attempt.receipt.warnings if attempt else ()))

    def recover_all(self) -> None:
        """One that cannot be settled yet stays in the journal for next time."""
        for apply_id in self._journal.unsettled():
            self._try_to_recover(apply_id, wait=False)

    def recover_in(self, folders: Sequence[Path], *, wait: bool) -> None:
        """Settles what it can of earlier Applies to these folders. Whoever has a turn must not `wait` for another."""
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
                if is_id(attempt_id) and self._journal.was_applied_and_settled(attempt_id):
                    remove_staging(staging)

    def refuse_in_doubt(self, folders: Sequence[Path], *, locked: bool) -> None:
        """Nothing may build on a folder that is half written. `locked` says that the caller holds their locks."""
        for found in self._unsettled_in(folders):
            shares_lock = locked and any(Path(swap.top) in folders for swap in found.notes.swaps)
            with self.turn(found.apply_id, wait=not locked) as is_idle, ExitStack() as held:
                if not locked:
                    _lock_folders(found, held)  # Another replica may be in the middle of it.
                attempt = self._journal.find(found.apply_id) or found
            if attempt.state in (State.SWAPPING, State.COMMITTING) and (is_idle or shares_lock):
                plan_id = self._journal.plan_of(attempt)
                tops = ", ".join(repr(swap.top) for swap in attempt.notes.swaps)
                raise FailedPreconditionError(
                    Reason.APPLY_IN_DOUBT,
                    f"The Apply of plan {plan_id} to {tops} is in doubt, so part of it may be there. "
                    f"`takeback plan status {plan_id}` says how to settle it.",
                    plan=plan_id,
                )

    def recover(self, apply_id: str) -> Attempt | None:
        """Returns the latest attempt, `applied` or `undone`, or raises `InDoubtError`. The caller has its turn."""
        attempt = self._journal.find(apply_id)
        if attempt is None or attempt.is_settled:
            return attempt
        with ExitStack() as held:
            try:
                _lock_folders(attempt, held)
            except FailedPreconditionError as failure:
                raise InDoubtError(failure, _all_paths(attempt)) from None
            attempt = self._journal.find(apply_id) or attempt
            self.settle(attempt)
        return attempt

    def settle(self, attempt: Attempt) -> None:
        """The same, for a caller who holds the folders' locks. It can be cut short and repeated."""
        if attempt.is_settled:  # Another replica was quicker.
            return
        if attempt.state is State.COMMITTING and self._was_committed(attempt):
            self._journal.advance(attempt, State.APPLIED)
        if attempt.state not in (State.APPLIED, State.UNDONE):
            if attempt.state is not State.STAGED:
                _undo(attempt)
            self._journal.advance(attempt, State.UNDONE)
        try:
            for note in attempt.notes.swaps:
                Swap.from_note(note).clean_up(applied=attempt.state is State.APPLIED)
        except TakebackError as failure:
            # The outcome stands. The attempt stays unsettled, so that this is tried again.
            log.warning("Apply %s is not cleaned up yet: %s", attempt.apply_id, failure)
            attempt.clean_up_failure = failure
            return
        self._journal.settle(attempt)
        attempt.is_settled, attempt.notes = True, Notes(withdrawn=attempt.notes.withdrawn)

    def _try_to_recover(self, apply_id: str, *, wait: bool) -> None:
        with self.turn(apply_id, wait=wait) as is_ours:
            try:
                if is_ours:
                    self.recover(apply_id)
            except (InDoubtError, TakebackError, OSError) as failure:
                log.warning("Apply %s is not settled yet: %s", apply_id, failure)

    def _unsettled_in(self, folders: Sequence[Path]) -> Iterator[Attempt]:
        for apply_id in self._journal.unsettled(anywhere=True) if folders else ():
            attempt = self._journal.find(apply_id)
            if attempt and any(overlap(Path(swap.top), folder) for swap in attempt.notes.swaps for folder in folders):
                yield attempt

    def _was_committed(self, attempt: Attempt) -> bool:
        """If only some of the branches were created, they are deleted again."""
        try:
            if database := attempt.notes.database:
                return databases.was_committed(self._resources.source(database.resource_id).location, database.ticket)
            branches = [
                Branch(self._resources.source(note.resource_id), note.name, note.commit, Path(note.checkout))
                for note in attempt.notes.branches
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
    for swap in attempt.notes.swaps:
        if Path(swap.top).is_dir():
            lock_real_folder(Path(swap.top), held)


def _undo(attempt: Attempt) -> None:
    """Puts back all that it can, in every folder, before it gives up."""
    causes, paths = [], []
    for swap in map(Swap.from_note, attempt.notes.swaps):
        try:
            warnings = swap.undo()
        except UndoError as failure:
            causes.append(failure.cause)
            paths += [(swap.resource, path) for path in failure.paths]
        else:
            attempt.receipt.warnings.extend(warnings)
    if causes:
        raise InDoubtError(causes[0], paths)


def _all_paths(attempt: Attempt) -> list[tuple[str, bytes]]:
    return [(swap.resource, write.path) for swap in map(Swap.from_note, attempt.notes.swaps) for write in swap.writes]
