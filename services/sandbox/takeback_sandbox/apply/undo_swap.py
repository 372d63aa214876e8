"""Takes a real folder back to what it was when Apply died or failed while swapping, and removes the staging folder.

No record says how far the swap got. Whether `old.N` and `new.N` are in the staging folder tells that for each step.
"""

from __future__ import annotations

import errno
import logging
import os
from collections.abc import Iterable
from pathlib import Path

from takeback_sandbox.apply.swap import Swap, displaced_name, sets_only_a_mode, staged_name
from takeback_sandbox.entries import FOLDER, Change, Entry, is_kind
from takeback_sandbox.errors import path_failed, unreachable, writing
from takeback_sandbox.files.folder import Folder, is_absent
from takeback_sandbox.files.syncing import sync_paths
from takeback_sandbox.host import linux
from takeback_sandbox.host.trash import delete_tree
from takeback_shared.errors import FailedPreconditionError, TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.paths import full_path, path_in_message, paths_in_message
from takeback_shared.reasons import Reason

log = logging.getLogger(__name__)


class UndoError(Exception):
    """These paths are not, or not durably, as they were before the swap."""

    def __init__(self, cause: TakebackError, paths: Iterable[bytes]) -> None:
        super().__init__(cause)
        self.cause = cause
        self.paths = sorted(set(paths))


class _DisplacedGoneError(Exception):
    """Someone has deleted from the staging folder what a step displaced."""


class SwapUndo:
    def __init__(self, swap: Swap) -> None:
        self._swap = swap
        self._top = swap.top
        self._staging = swap.staging
        self._steps = swap.steps

    def undo(self) -> list[str]:
        """Puts back each path that still holds what was written, or raises `UndoError`. It can be repeated.

        A path that someone has changed since stays. Those are returned, in words.
        """
        try:
            with writing(b""):
                if self._staging.exists():
                    changed_since = self._undo_steps()
                else:
                    self._check_without_staging()
                    changed_since = []
            self._swap.sync_folders()
        except TakebackError as failure:
            raise UndoError(failure, (write.path for write in self._swap.writes)) from None
        if not changed_since:
            return []
        names = paths_in_message([full_path(self._swap.resource, path) for path in changed_since])
        kept = f" What Apply had replaced is kept in {str(self._staging)!r}." if self._kept() else ""
        return [f"Someone changed {names} after an Apply had written there, so undoing it left that as it is.{kept}"]

    def clean_up(self) -> None:
        """Removes the staging folder, unless it holds the only copy of something that the undo could not put back."""
        with writing(os.fsencode(self._staging.name)):
            kept = self._kept()
            for path in kept:
                was_at = path_in_message(self._steps[int(path.suffix[1:])].path)
                log.warning("A path was changed while an Apply was undone. The earlier %s is kept as %s", was_at, path)
            if not kept:
                clean_up_staging(self._staging)
            elif os.geteuid() == 0:
                owner = self._top.stat()
                os.chown(self._staging, owner.st_uid, owner.st_gid, follow_symlinks=False)

    def _undo_steps(self) -> list[bytes]:
        """Returns the paths that someone has changed since they were written."""
        causes: list[TakebackError] = []
        failed = []
        with Folder(self._top) as real, Folder(self._staging) as staging:
            for number, step in reversed(list(enumerate(self._steps))):
                fault_point("sandbox.apply.undo")
                if causes and sets_only_a_mode(step):
                    continue  # The folder stays open for the next try.
                try:
                    _undo_step(real, staging, number, step)
                except _DisplacedGoneError:
                    causes.append(self._staging_deleted())
                    failed.append(step.path)
                except OSError as failure:
                    if not is_absent(failure) and failure.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                        causes.append(path_failed("write", step.path, failure))
                        failed.append(step.path)
            left = [step.path for number, step in enumerate(self._steps) if _is_left(real, staging, number, step)]
        if causes:
            raise UndoError(causes[0], failed + left)
        return sorted(set(left))

    def _check_without_staging(self) -> None:
        """Nothing can be put back, so this raises unless nothing has to be."""
        if not (self._top.is_dir() and os.listdir(self._top)):  # Most likely a disk that is not mounted yet.
            raise unreachable(repr(str(self._top)), "it is missing or empty, and an Apply there must be undone")
        with Folder(self._top) as real:
            found = [(write, real.entry(write.path)) for write in self._swap.writes]
        if written := [write.path for write, now in found if now != write.old and now in (write.new, None)]:
            raise UndoError(self._staging_deleted(), written)

    def _staging_deleted(self) -> TakebackError:
        return FailedPreconditionError(
            Reason.STAGING_DELETED,
            f"What it replaced was deleted from {str(self._staging)!r}. Put those paths back by hand: "
            "`takeback checkpoint export` gives the plan's first checkpoint.",
        )

    def _kept(self) -> list[Path]:
        displaced = self._staging.glob("old.*")
        return [path for path in displaced if path.is_symlink() or not path.is_dir() or os.listdir(path)]


def clean_up_staging(staging: Path) -> None:
    with writing(os.fsencode(staging.name)):
        fault_point("sandbox.apply.clean_up")
        remove_staging(staging)


def remove_staging(staging: Path) -> None:
    """Durably, or a power cut would bring it back with the files that the Apply deleted."""
    delete_tree(staging)
    if os.path.lexists(staging):
        with writing(os.fsencode(staging.name)):
            staging.rmdir()  # It fails, and so tells why the folder is still there.
    if staging.parent.is_dir():
        sync_paths(staging.parent, [b""])


def _undo_step(real: Folder, staging: Folder, number: int, step: Change) -> None:
    path, old, new = step
    if old is not None and sets_only_a_mode(step):
        if real.entry(path) == new:
            real.chmod(path, old.mode)
        return
    staged = staged_name(number)
    displaced = displaced_name(number)
    has_displaced = staging.stat(displaced) is not None
    if new is not None and staging.stat(staged) is None and _holds_only(real, path, new):
        if old is not None and not has_displaced:
            raise _DisplacedGoneError
        linux.rename_new(real.at(path), staging.at(staged))
    if has_displaced:
        linux.rename_new(staging.at(displaced), real.at(path))


def _holds_only(real: Folder, path: bytes, written: Entry) -> bool:
    now = real.entry(path)
    if written.kind == FOLDER:
        return is_kind(now, FOLDER) and not real.names(path)
    return now == written


def _is_left(real: Folder, staging: Folder, number: int, step: Change) -> bool:
    """Whether something of a step remains after its undo."""
    if sets_only_a_mode(step):
        return False
    if staging.stat(displaced_name(number)) is not None:
        return True
    was_added = step.old is None and staging.stat(staged_name(number)) is None
    return was_added and real.stat(step.path) is not None
