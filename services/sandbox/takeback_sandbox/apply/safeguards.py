"""What Apply will not do to a real folder, whatever was reviewed."""

from __future__ import annotations

from pathlib import Path

from takeback_sandbox.files.folder import Folder, is_absent
from takeback_sandbox.model import FILE, Change, Conflict, is_kind
from takeback_sandbox.problems import path_failed

_SETID = 0o6000
_SQLITE_SIDE_FILES = (b"-wal", b"-shm", b"-journal")


def outside_existing_git(changes: list[Change], real: Folder) -> list[Change]:
    """Leaves out whatever is in a `.git` that the real folder has: a hook or a setting there would run as the user."""

    def is_inside(path: bytes) -> bool:
        names = path.split(b"/") if b".git" in path.lower() else []
        tops = (b"/".join(names[: depth + 1]) for depth, name in enumerate(names) if name.lower() == b".git")
        try:
            return any(real.stat(top) is not None for top in tops)
        except OSError as failure:
            raise path_failed("read", path, failure) from None

    return [change for change in changes if not is_inside(change.path)]


def without_new_setuid(change: Change) -> Change:
    """A file keeps a setuid or setgid bit only if it had that bit, with the same content."""
    _, old, new = change
    if new is None or new.kind != FILE or not new.mode & _SETID:
        return change
    allowed = old.mode if old is not None and old.data == new.data else 0
    return change._replace(new=new._replace(mode=new.mode & ~(_SETID & ~allowed)))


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
        if (main != path or is_kind(old, FILE)) and len(main.rpartition(b"/")[2]) < 245:
            has_log = real.stat(main + b"-wal") or ((journal := real.stat(main + b"-journal")) and journal.st_size)
            if has_log and _is_sqlite(real, main):
                conflicts.append(Conflict(path, "belongs to a SQLite database with a live log; close its programs"))
    return conflicts


def _is_sqlite(real: Folder, path: bytes) -> bool:
    try:
        with real.open(path) as file:
            return file.read(16) in (b"SQLite format 3\0", b"")
    except OSError as failure:
        if is_absent(failure):
            return False
        raise path_failed("read", path, failure) from None
