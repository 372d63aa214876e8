"""Swaps changes into a real folder so that every step can be undone, also after a crash.

New paths are first written to a staging folder inside the real one, as `new.N`. A step moves what it displaces
to `old.N`, checks that it is what the merge saw, and moves `new.N` into place. Which of the two exist tells how
far each step got.
"""

from __future__ import annotations

import errno
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from takeback_sandbox import linux
from takeback_sandbox.apply.access import Access
from takeback_sandbox.apply.notes import StepNote, SwapNote
from takeback_sandbox.files.folder import Folder, is_absent
from takeback_sandbox.files.syncing import sync_paths
from takeback_sandbox.files.times import set_times
from takeback_sandbox.files.writing import create
from takeback_sandbox.model import FILE, FOLDER, Change, Conflict, ConflictError, Entry, FileTime, is_kind, parent_of
from takeback_sandbox.problems import path_failed, unreachable
from takeback_sandbox.strategy import Content
from takeback_sandbox.trash import delete_tree
from takeback_shared.errors import FailedPreconditionError, TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.paths import path_in_message, paths_in_message
from takeback_shared.reasons import Reason

STAGING_PREFIX = ".takeback-apply-"
_MOVED = "changed while it was being applied"
log = logging.getLogger(__name__)


class UndoError(Exception):
    """These paths are not, or not durably, as they were before the swap."""

    def __init__(self, cause: TakebackError, paths: Iterable[bytes]) -> None:
        super().__init__(cause)
        self.cause = cause
        self.paths = sorted(set(paths))


class Swap:
    def __init__(self, resource: str, top: Path, staging: str, steps: list[Change]) -> None:
        self.resource = resource
        self.top = top
        self._staging = top / staging
        self._steps = steps

    def note(self) -> SwapNote:
        steps = [StepNote.of(step) for step in self._steps]
        return SwapNote(top=str(self.top), staging=self._staging.name, steps=steps, hint_resource=self.resource)

    @classmethod
    def from_note(cls, note: SwapNote) -> Swap:
        top = Path(note.top)
        return cls(note.hint_resource or top.name, top, note.staging, [each.step() for each in note.steps])

    @property
    def writes(self) -> list[Change]:
        """What the steps come to, with one change for each path."""
        by_path: dict[bytes, Change] = {}
        for step in self._steps:
            by_path[step.path] = by_path.get(step.path, step)._replace(new=step.new)
        return [write for _, write in sorted(by_path.items()) if write.old != write.new]

    def stage(self, content: Content) -> None:
        with _failing_at(b""):
            self._staging.mkdir(0o700)
            (self._staging / ".gitignore").write_text("*\n")  # Or `git clean` would delete what an undo needs.
        with Folder(self.top) as real, Folder(self._staging) as staging:
            access, staged = Access(self.writes, real, self._staging), []
            for number, step in enumerate(self._steps):
                if step.new is not None and not _sets_mode(step):
                    fault_point("sandbox.apply.stage")
                    name = b"new.%d" % number
                    with _failing_at(step.path):
                        owner = access.prepare(step.path)
                        create(*staging.at(name), step.new, content, owner)
                        access.finish(step.path, staging.at(name))
                    if step.new.kind == FILE:
                        staged.append(name)
        sync_paths(self._staging, [*staged, b"", b".."])

    def swap(self, times: Mapping[bytes, FileTime]) -> None:
        """Raises `ConflictError` if someone changed a path since the merge looked at it."""
        with Folder(self.top) as real, Folder(self._staging) as staging:
            for number, step in enumerate(self._steps):
                fault_point("sandbox.apply.swap")
                with _failing_at(step.path):
                    if not _swap_step(real, staging, number, step):
                        raise ConflictError([Conflict(step.path, _MOVED)])
            # Only now, so that they are later than what a build has made from the old files in the meantime.
            set_times(real, times)
        self._sync_folders(*times)

    def undo(self) -> list[str]:
        """Puts back each path that still holds what was written, or raises `UndoError`. It can be repeated.

        A path that someone has changed since stays. Those are returned, in words.
        """
        try:
            with _failing_at(b""):
                built_on = self._undo_steps() if self._staging.exists() else self._check_without_staging()
            self._sync_folders()
        except TakebackError as failure:
            raise UndoError(failure, (write.path for write in self.writes)) from None
        if not built_on:
            return []
        names = paths_in_message([self.resource.encode() + b"/" + path for path in built_on])
        kept = f" What Apply had replaced is kept in {str(self._staging)!r}." if self._kept() else ""
        return [f"Someone changed {names} after an Apply had written there, so undoing it left that as it is.{kept}"]

    def clean_up(self, *, applied: bool) -> None:
        """Removes the staging folder, unless it holds the only copy of something that an undo could not put back."""
        with _failing_at(os.fsencode(self._staging.name)):
            kept = [] if applied else self._kept()
            for path in kept:
                was_at = path_in_message(self._steps[int(path.suffix[1:])].path)
                log.warning("A path was changed while an Apply was undone. The earlier %s is kept as %s", was_at, path)
            if not kept:
                fault_point("sandbox.apply.clean_up")
                remove_staging(self._staging)
            elif os.geteuid() == 0:
                owner = self.top.stat()
                os.chown(self._staging, owner.st_uid, owner.st_gid, follow_symlinks=False)

    def _undo_steps(self) -> list[bytes]:
        """Returns the paths that someone has built on."""
        causes: list[TakebackError] = []
        failed = []
        with Folder(self.top) as real, Folder(self._staging) as staging:
            for number, step in reversed(list(enumerate(self._steps))):
                fault_point("sandbox.apply.undo")
                if causes and _sets_mode(step):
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

    def _check_without_staging(self) -> list[bytes]:
        if not (self.top.is_dir() and os.listdir(self.top)):  # Most likely a disk that is not mounted yet.
            raise unreachable(repr(str(self.top)), "it is missing or empty, and an Apply there must be undone")
        with Folder(self.top) as real:
            found = [(write, real.entry(write.path)) for write in self.writes]
        if written := [write.path for write, now in found if now != write.old and now in (write.new, None)]:
            raise UndoError(self._staging_deleted(), written)
        return []

    def _staging_deleted(self) -> TakebackError:
        return FailedPreconditionError(
            Reason.STAGING_DELETED,
            f"What it replaced was deleted from {str(self._staging)!r}. Put those paths back by hand: "
            "`takeback checkpoint export` gives the plan's first checkpoint.",
        )

    def _kept(self) -> list[Path]:
        displaced = self._staging.glob("old.*")
        return [path for path in displaced if path.is_symlink() or not path.is_dir() or os.listdir(path)]

    def _sync_folders(self, *files: bytes) -> None:
        folders = {step.path if _sets_mode(step) else parent_of(step.path) for step in self._steps}
        sync_paths(self.top, [*files, *folders, os.fsencode(self._staging.name)])


def remove_staging(staging: Path) -> None:
    """Durably, or a power cut would bring it back with the files that the Apply deleted."""
    delete_tree(staging)
    if os.path.lexists(staging):
        with _failing_at(os.fsencode(staging.name)):
            staging.rmdir()  # For the cause.
    if staging.parent.is_dir():
        sync_paths(staging.parent, [b""])


class _DisplacedGoneError(Exception):
    """Someone has deleted from the staging folder what a step displaced."""


def _sets_mode(step: Change) -> bool:
    return is_kind(step.old, FOLDER) and is_kind(step.new, FOLDER)


def _swap_step(real: Folder, staging: Folder, number: int, step: Change) -> bool:
    path, old, new = step
    try:
        if new is not None and _sets_mode(step):
            real.chmod(path, new.mode)
            return True
        if old is not None:
            displaced = b"old.%d" % number
            linux.rename_new(real.at(path), staging.at(displaced))
            fault_point("sandbox.apply.displaced")
            if staging.entry(displaced) != old or (old.kind == FOLDER and staging.names(displaced)):
                return False
        if new is not None:
            linux.rename_new(staging.at(b"new.%d" % number), real.at(path))
    except OSError as failure:
        if is_absent(failure) or failure.errno == errno.EEXIST:
            return False
        raise
    return True


def _undo_step(real: Folder, staging: Folder, number: int, step: Change) -> None:
    path, old, new = step
    if old is not None and _sets_mode(step):
        if real.entry(path) == new:
            real.chmod(path, old.mode)
        return
    staged, displaced = b"new.%d" % number, b"old.%d" % number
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
    if _sets_mode(step):
        return False
    if staging.stat(b"old.%d" % number) is not None:
        return True
    was_added = step.old is None and staging.stat(b"new.%d" % number) is None
    return was_added and real.stat(step.path) is not None


@contextmanager
def _failing_at(path: bytes) -> Iterator[None]:
    try:
        yield
    except OSError as failure:
        raise path_failed("write", path, failure) from None
