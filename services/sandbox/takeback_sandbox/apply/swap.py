"""Swaps changes into a real folder so that every step can be undone, also after a crash.

New paths are first written to a staging folder inside the real one, as `new.N`. A step moves what it displaces
to `old.N`, checks that it is what the merge saw, and moves `new.N` into place. Which of the two exist tells how
far each step got.
"""

from __future__ import annotations

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from takeback_sandbox import linux
from takeback_sandbox.files.folder import Folder, is_absent
from takeback_sandbox.files.syncing import sync_paths
from takeback_sandbox.files.writing import create, owner_for
from takeback_sandbox.model import FILE, FOLDER, Change, Conflict, ConflictError, Entry, is_kind, parent_of
from takeback_sandbox.problems import path_failed, unreachable
from takeback_sandbox.strategy import Content
from takeback_sandbox.trash import delete_tree
from takeback_shared.faults import fault_point
from takeback_shared.paths import path_in_message

log = logging.getLogger(__name__)
_ACL = "system.posix_acl_access"
_MOVED = "changed while it was being applied"


class Swap:
    def __init__(self, top: Path, staging: str, steps: list[Change]) -> None:
        self.top = top
        self._staging = top / staging
        self._steps = steps

    def note(self) -> dict[str, Any]:
        """All that `from_note` needs, as JSON."""
        steps = [(path.hex(), *(e and (*e[:3], e.data.hex()) for e in entries)) for path, *entries in self._steps]
        return {"top": str(self.top), "staging": self._staging.name, "steps": steps}

    @classmethod
    def from_note(cls, note: dict[str, Any]) -> Swap:
        def entry(saved: list[Any] | None) -> Entry | None:
            return Entry(saved[0], saved[1], saved[2], bytes.fromhex(saved[3])) if saved else None

        steps = [Change(bytes.fromhex(path), entry(old), entry(new)) for path, old, new in note["steps"]]
        return cls(Path(note["top"]), note["staging"], steps)

    def stage(self, content: Content) -> None:
        with _failing_at(b""):
            self._staging.mkdir(0o700)
            (self._staging / ".gitignore").write_text("*\n")  # Or `git clean` would delete what an undo needs.
        with Folder(self.top) as real, Folder(self._staging) as staging:
            staged = []
            for number, step in enumerate(self._steps):
                if step.new is not None and not _sets_mode(step):
                    fault_point("sandbox.apply.stage")
                    with _failing_at(step.path):
                        create(*staging.at(b"new.%d" % number), step.new, content, owner_for(real, step.path))
                        if is_kind(step.old, FILE) and step.new.kind == FILE:
                            _keep_acl(real, step.path, staging, b"new.%d" % number)
                    staged += [b"new.%d" % number] if step.new.kind == FILE else []
        sync_paths(self._staging, [*staged, b"", b".."])

    def swap(self) -> None:
        """Raises `ConflictError` if someone changed a path since the merge looked at it."""
        with Folder(self.top) as real, Folder(self._staging) as staging:
            for number, step in enumerate(self._steps):
                fault_point("sandbox.apply.swap")
                with _failing_at(step.path):
                    if not _swap_step(real, staging, number, step):
                        raise ConflictError([Conflict(step.path, _MOVED)])
        self._sync_folders()

    def undo(self) -> None:
        """Puts back each path that still holds what was written. It can be repeated."""
        if not self._staging.exists():
            if not (self.top.is_dir() and os.listdir(self.top)):  # Most likely a disk that is not mounted yet.
                raise unreachable(repr(str(self.top)), "it is missing or empty, and an Apply there must be undone")
            log.error("An Apply cannot be undone, because %s was deleted. Part of it may be in place.", self._staging)
            return
        with Folder(self.top) as real, Folder(self._staging) as staging:
            for number, step in reversed(list(enumerate(self._steps))):
                fault_point("sandbox.apply.undo")
                try:
                    _undo_step(real, staging, number, step)
                except OSError as failure:
                    if not is_absent(failure) and failure.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                        raise path_failed("write", step.path, failure) from None
        self._sync_folders()

    def clean_up(self, applied: bool) -> None:
        """Removes the staging folder, unless it holds the only copy of something that an undo could not put back."""
        left = [] if applied else self._staging.glob("old.*")
        kept = [path for path in left if path.is_symlink() or not path.is_dir() or os.listdir(path)]
        for path in kept:
            was_at = path_in_message(self._steps[int(path.suffix[1:])].path)
            log.warning("A path was changed while an Apply was undone. The earlier %s is kept as %s", was_at, path)
        if not kept:
            fault_point("sandbox.apply.clean_up")
            delete_tree(self._staging)
        elif os.geteuid() == 0:
            owner = self.top.stat()
            os.chown(self._staging, owner.st_uid, owner.st_gid, follow_symlinks=False)

    def _sync_folders(self) -> None:
        folders = {step.path if _sets_mode(step) else parent_of(step.path) for step in self._steps}
        sync_paths(self.top, [*folders, os.fsencode(self._staging.name)])


def _sets_mode(step: Change) -> bool:
    return is_kind(step.old, FOLDER) and is_kind(step.new, FOLDER)


def _keep_acl(real: Folder, path: bytes, staging: Folder, name: bytes) -> None:
    """Without it, those it names would lose the file, and the file's group would gain all that its mask allows."""
    try:
        with real.open(path) as file:
            acl = os.getxattr(file.fileno(), _ACL)
    except OSError as failure:
        if is_absent(failure) or failure.errno in (errno.ENODATA, errno.EOPNOTSUPP):
            return
        raise
    with staging.open(name) as file:
        mode = os.fstat(file.fileno()).st_mode
        os.setxattr(file.fileno(), _ACL, acl)
        os.fchmod(file.fileno(), mode)  # Setting an ACL also sets the mode.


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
    was_placed = new is not None and staging.stat(staged) is None
    if was_placed and real.entry(path) == new and not (is_kind(new, FOLDER) and real.names(path)):
        linux.rename_new(real.at(path), staging.at(staged))
    if staging.stat(displaced) is not None:
        linux.rename_new(staging.at(displaced), real.at(path))


@contextmanager
def _failing_at(path: bytes) -> Iterator[None]:
    try:
        yield
    except OSError as failure:
        raise path_failed("write", path, failure) from None
