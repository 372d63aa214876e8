"""What Apply will not do to a real folder, whatever was reviewed."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from takeback_sandbox.entries import FILE, FOLDER, Change, Conflict, Scope, is_kind
from takeback_sandbox.errors import OTHER_MOUNT_REMEDY, path_failed, reading
from takeback_sandbox.files.folder import Folder, is_absent
from takeback_sandbox.host.mount_points import mount_points_in
from takeback_shared.contracts.writable import git_folders_of, setid_bits_left_out
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.paths import path_in_message
from takeback_shared.reasons import Reason

_TOO_LONG_FOR_A_LOG = 245
_SQLITE_SIDE_FILES = (b"-wal", b"-shm", b"-journal")


def inside_existing_git(changes: list[Change], real: Folder) -> list[Conflict]:
    """A hook or a setting there would run as the user. The preview leaves out each `.git` that the plan's base has."""
    conflicts = []
    for folder in sorted({folder for change in changes for folder in git_folders_of(change.path)}):
        with reading(folder):
            exists = real.stat(folder) is not None
        if exists:
            conflicts.append(Conflict(folder, "belongs to a repository that was made since the plan began"))
    return conflicts


def excluded_paths(writes: list[Change], scope: Scope) -> list[Conflict]:
    """A checkpoint of release 0.1.0 can hold a path that its globs missed, which later ones then seem to delete."""
    if not scope.exclude:
        return []
    return [
        Conflict(path, "is excluded from the resource, so Apply does not write it")
        for path, old, new in writes
        if scope.leaves_out(path, stat.S_IFDIR if is_kind(old or new, FOLDER) else stat.S_IFREG)
    ]


def without_new_setuid(change: Change) -> Change:
    """The preview has taken the plan's own bits out, but a merge can put new content under a bit of the real file."""
    _, old, new = change
    if new is None or new.kind != FILE:
        return change
    same_content = old is not None and old.data == new.data
    bits = setid_bits_left_out(new.mode, old.mode if old else 0, same_content=same_content)
    return change._replace(new=new._replace(mode=new.mode & ~bits)) if bits else change


def refuse_other_mounts(writes: list[Change], top: Path) -> None:
    """Each path is swapped in by a rename from the top folder, which is what lets an Apply be undone."""
    for point in mount_points_in(top):
        for path, old, new in writes:
            only_its_mode = path == point and is_kind(old, FOLDER) and is_kind(new, FOLDER)
            if (path + b"/").startswith(point + b"/") and not only_its_mode:
                if path == point:
                    where = "it is a mount point"
                    remedy = "Unmount it, or take that change out of the plan."
                else:
                    where = f"{path_in_message(point)} is a mount point"
                    remedy = OTHER_MOUNT_REMEDY
                raise FailedPreconditionError(
                    Reason.PATH_UNWRITABLE,
                    f"Cannot write {path_in_message(path)}: {where}, and one Apply cannot write across mounts. "
                    f"{remedy}",
                )


def also_changed_by_sql(writes: list[Change], top: Path, databases: list[Path]) -> list[Conflict]:
    """The statements would commit to the file that the swap has displaced, and be lost with it."""
    inside = [bytes(file.relative_to(top)) for file in databases if file.is_relative_to(top)]
    files = {path + end for path in inside for end in (b"", *_SQLITE_SIDE_FILES)}
    reason = "is changed both as a file and by SQL; keep one of the two changes"
    return [Conflict(write.path, reason) for write in writes if write.path in files]


def live_sqlite_files(writes: list[Change], real: Folder) -> list[Conflict]:
    """Replacing a SQLite file, or its log, while a program has it open corrupts the database."""
    conflicts = []
    for path, old, _ in writes:
        main = next((path.removesuffix(end) for end in _SQLITE_SIDE_FILES if path.endswith(end)), path)
        may_be_in_use = main != path or is_kind(old, FILE)
        if may_be_in_use and _has_live_log(real, main) and _is_sqlite(real, main):
            conflicts.append(Conflict(path, "belongs to a SQLite database with a live log; close its programs"))
    return conflicts


def _has_live_log(real: Folder, database: bytes) -> bool:
    if len(os.path.basename(database)) >= _TOO_LONG_FOR_A_LOG:
        return False
    if real.stat(database + b"-wal") is not None:
        return True
    journal = real.stat(database + b"-journal")
    return journal is not None and journal.st_size > 0


def _is_sqlite(real: Folder, path: bytes) -> bool:
    try:
        with real.open(path) as file:
            return file.read(16) in (b"SQLite format 3\0", b"")
    except OSError as failure:
        if is_absent(failure):
            return False
        raise path_failed("read", path, failure) from None
