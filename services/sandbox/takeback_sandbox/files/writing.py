"""Turns changes into single file-system steps, and carries them out by replacing files, never by writing into one."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from takeback_sandbox.entries import FILE, FOLDER, Change, Entry, is_kind, join, not_folder
from takeback_sandbox.errors import path_failed, writing
from takeback_sandbox.files.attributes import Attributes, read_attributes, write_attributes
from takeback_sandbox.files.folder import BLOCK_BYTES, Folder
from takeback_sandbox.files.sparse import write_sparsely
from takeback_sandbox.files.times import may_set_time
from takeback_sandbox.host.trash import delete_tree
from takeback_sandbox.sandbox import Content
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.faults import fault_point
from takeback_shared.paths import new_draft_name, parent_of, path_in_message
from takeback_shared.reasons import Reason


@dataclass(frozen=True)
class Keep:
    """What a written path must have beyond its entry."""

    attributes: Attributes
    owner: tuple[int, int] | None


def steps_for(changes: list[Change], folder: Folder) -> list[Change]:
    """Orders changes so that each step removes, adds or replaces one path, or sets one folder's mode.

    Folders that their owner cannot write to are opened up first, and get their modes last.
    """
    by_path = {change.path: change for change in changes}
    opening = []
    closing = []
    for path in sorted({parent_of(change.path) for change in changes} | by_path.keys()):
        if path in by_path:
            _, old, new = by_path[path]
        else:
            status = folder.stat(path)
            old = None if status is None else Entry(FOLDER, stat.S_IMODE(status.st_mode), 0, b"")
            new = old
        if old is not None and old.kind == FOLDER and old != _writable(old):
            opening.append(Change(path, old, _writable(old)))
        if new is not None and new.kind == FOLDER:
            now = _writable(old if old is not None and old.kind == FOLDER else new)
            if now != new:
                closing.append(Change(path, now, new))
    removing = []
    adding = []
    for path, old, new in sorted(changes, key=lambda change: change.path):
        was_folder = is_kind(old, FOLDER)
        is_folder = is_kind(new, FOLDER)
        if old is not None and (new is None or was_folder != is_folder):
            removing.append(Change(path, _writable(old), None))
        if new is not None and not (was_folder and is_folder):
            adding.append(Change(path, None if was_folder or is_folder else old, _writable(new)))
    return opening + removing[::-1] + adding + closing[::-1]


def _writable(entry: Entry) -> Entry:
    return entry._replace(mode=entry.mode | 0o700) if entry.kind == FOLDER else entry


def owner_for(folder: Folder, path: bytes) -> tuple[int, int] | None:
    """Root gives what it writes to the owner of the path that it replaces, or else of the nearest folder above.

    Another user can only keep the group, if they are in it: that of the path, or of a folder that hands its own down.
    """
    nearest = path
    while (status := folder.stat(nearest)) is None:
        nearest = parent_of(nearest)
    if os.geteuid() == 0:
        return status.st_uid, status.st_gid
    keeps_group = nearest == path or status.st_mode & stat.S_ISGID
    if keeps_group and _is_in_group(status.st_gid):
        return -1, status.st_gid
    return None


def _is_in_group(group: int) -> bool:
    return group in (os.getegid(), *os.getgroups())


def create(parent: int, name: bytes, entry: Entry, content: Content, owner: tuple[int, int] | None) -> None:
    """Makes a new file, symlink or folder."""
    if entry.kind == FILE:
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
        with open(descriptor, "wb") as file, content.open(entry.data) as source:
            while block := source.read(BLOCK_BYTES):
                write_sparsely(file, block)
            file.flush()
            _own(descriptor, entry, owner)
    elif entry.kind == FOLDER:
        os.mkdir(name, entry.mode & 0o777 | 0o700, dir_fd=parent)
        descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        try:
            _own(descriptor, entry, owner)
        finally:
            os.close(descriptor)
    else:
        os.symlink(entry.data, name, dir_fd=parent)
        if owner:
            os.chown(name, *owner, dir_fd=parent, follow_symlinks=False)


def _own(descriptor: int, entry: Entry, owner: tuple[int, int] | None) -> None:
    if owner:
        os.fchown(descriptor, *owner)
    # After the owner, since changing that clears the setuid bit. And only if need be: for someone who is not in a
    # folder's group, it clears the setgid bit that the folder has inherited.
    if entry.kind == FILE or stat.S_IMODE(os.fstat(descriptor).st_mode) != entry.mode:
        os.fchmod(descriptor, entry.mode)


def write_changes(
    folder: Folder, changes: list[Change], content: Content, kept: Mapping[bytes, Keep] | None = None
) -> None:
    """Writes changes into a sandbox. A folder that still holds excluded paths stays."""
    for step in steps_for(changes, folder):
        fault_point("sandbox.write.path")
        try:
            _write_step(folder, step, content, kept.get(step.path) if kept else None)
        except IsADirectoryError:
            raise FailedPreconditionError(
                Reason.PATH_UNWRITABLE,
                f"Cannot write {path_in_message(step.path)}: a folder with excluded paths is in its place. "
                "Move that folder away, then try again.",
            ) from None
        except OSError as failure:
            raise path_failed("write", step.path, failure) from None


def make_time_settable(folder: Folder, path: bytes, keep_links: bool) -> None:
    """Replaces a file by a copy if it is another user's, or if its other names would get its time too."""
    with writing(path):
        status = folder.stat(path)
        if status is None or not stat.S_ISREG(status.st_mode):
            return
        if may_set_time(status) and (keep_links or status.st_nlink == 1):
            return
        entry = Entry(FILE, stat.S_IMODE(status.st_mode), status.st_size, b"")
        keep = Keep(read_attributes(folder, path), None) if keep_links else None
        _write_step(folder, Change(path, entry, entry), _Opened(folder.open(path)), keep)


@dataclass(frozen=True)
class _Opened:
    file: BinaryIO

    def open(self, content_id: bytes) -> BinaryIO:
        return self.file


def clear_the_way(top: Path, changes: list[Change]) -> None:
    """Deletes the excluded paths that would keep a folder standing where a file or symlink must go."""
    listed = {change.path: change.old for change in changes if change.old is not None}
    with Folder(top) as folder:
        waiting = []
        for path, _, new in changes:
            status = folder.stat(path) if not_folder(new) else None
            if status is not None and stat.S_ISDIR(status.st_mode):
                waiting.append(path)
        while waiting:
            path = waiting.pop()
            if path not in listed:
                delete_tree(top / os.fsdecode(path))
            elif listed[path].kind == FOLDER:
                waiting += [join(path, name) for name in folder.names(path)]


def _write_step(folder: Folder, step: Change, content: Content, keep: Keep | None) -> None:
    path, old, new = step
    if new is None:
        _remove(folder, path, is_kind(old, FOLDER))
    elif new.kind == FOLDER and old is not None:
        folder.chmod(path, new.mode)
    elif new.kind == FOLDER:
        _remove_special(folder, path)
        owner = _owner_to_give(folder, path, keep)
        create(*folder.at(path), new, content, owner)
        if keep:
            write_attributes(*folder.at(path), keep.attributes)
    else:
        owner = _owner_to_give(folder, path, keep)
        parent, name = folder.at(path)
        draft = new_draft_name()
        try:
            create(parent, draft, new, content, owner)
            if keep:
                write_attributes(parent, draft, keep.attributes)
            fault_point("sandbox.write.drafted")
            os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
        except OSError:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=parent)
            raise


def _owner_to_give(folder: Folder, path: bytes, keep: Keep | None) -> tuple[int, int] | None:
    if keep and keep.owner:
        user, group = keep.owner
        if os.geteuid() == 0:
            return user, group
        if _is_in_group(group):
            return -1, group
    return owner_for(folder, path)


def _remove(folder: Folder, path: bytes, is_folder: bool) -> None:
    if is_folder:
        for child in folder.names(path):
            _remove_special(folder, path + b"/" + child)
    parent, name = folder.at(path)
    try:
        if is_folder:
            os.rmdir(name, dir_fd=parent)
        else:
            os.unlink(name, dir_fd=parent)
    except OSError as failure:
        if failure.errno not in (errno.ENOENT, errno.ENOTEMPTY):
            raise


def _remove_special(folder: Folder, path: bytes) -> None:
    """Sockets and FIFOs are in no checkpoint, and go only when they are in the way."""
    status = folder.stat(path)
    if status is not None and (stat.S_ISSOCK(status.st_mode) or stat.S_ISFIFO(status.st_mode)):
        parent, name = folder.at(path)
        os.unlink(name, dir_fd=parent)
