"""Keeps a real folder's files joined to their other names, which a write that replaces a file would cut off.

A link that a step made is not kept: a restore must part its names again.
"""

from __future__ import annotations

import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from takeback_sandbox.entries import FILE, Change, Entry, is_kind
from takeback_sandbox.errors import reading
from takeback_sandbox.files.folder import BLOCK_BYTES, Folder
from takeback_sandbox.files.in_place.details import PathDetails
from takeback_sandbox.files.in_place.record import FolderRecord, PathRecord
from takeback_sandbox.files.index import Index
from takeback_sandbox.sandbox import Content
from takeback_shared.paths import new_draft_name


class HardLinkKeeper:
    def __init__(self, index: Index, record: FolderRecord) -> None:
        self._index = index
        self._record = record
        self._by_path: dict[bytes, PathRecord] = {}
        self._names: dict[int, list[bytes]] = defaultdict(list)
        for link in [*record.originals, *record.later_links]:
            if link.shared_inode:
                self._add(link)

    def observe(self, found: Iterable[PathDetails], by_step: bool) -> bool:
        """Takes in the paths that may have changed. Returns whether the record has."""
        linked_by_steps = self._record.linked_by_steps
        has_changed = False
        for details in found:
            path = details.path
            if not details.shared_inode:
                if path in linked_by_steps:
                    del linked_by_steps[path]
                    has_changed = True
                continue
            is_kept = path in self._by_path and self._by_path[path].shared_inode == details.shared_inode
            if is_kept or details.status.st_nlink == linked_by_steps.get(path):
                continue
            has_changed = True
            if by_step or details.status.st_nlink < linked_by_steps.get(path, 0):
                linked_by_steps[path] = details.status.st_nlink
            else:
                link = details.to_record()
                self._record.later_links.append(link)
                self._add(link)
        return has_changed

    def linked_paths(self) -> set[bytes]:
        """The paths that are still the very file that they shared with other names."""
        linked: set[bytes] = set()
        if not self._names:
            return linked
        with Folder(self._index.top) as folder:
            for inode, paths in self._names.items():
                for path in paths:
                    with suppress(PermissionError):  # The next capture reports a folder that cannot be read.
                        if _inode(folder, path) == inode:
                            linked.add(path)
        return linked

    @contextmanager
    def keeping_links(self, folder: Folder, changes: list[Change], content: Content) -> Iterator[list[Change]]:
        """Around a write: a file that had other names is written through, and gets back those that it has lost.

        Yields the changes that are left to write. Where that is not possible the file is among them, and
        `not_restored` tells.
        """
        with ExitStack() as held:
            written_through = set()
            to_relink = {}
            for inode, descriptor in self._open_shared(folder, changes, held).items():
                target = f"/proc/self/fd/{descriptor}"
                paths, entry = self._to_link(folder, changes, inode)
                if entry is None or not self._may_write_through(descriptor, entry):
                    continue
                with suppress(PermissionError):
                    _write_through(target, entry, content)
                    for path in paths:
                        if _inode(folder, path) == inode:
                            written_through.add(path)
                        else:
                            to_relink[path] = target
            yield [change for change in changes if change.path not in written_through]
            for path, target in to_relink.items():
                with suppress(PermissionError, FileNotFoundError):
                    _relink(folder, path, target)

    def not_restored(self, is_first_state: bool) -> list[bytes]:
        """The files that have been restored, but are no longer what they shared with other names."""
        unlinked = []
        with Folder(self._index.top) as folder:
            for path, link in self._by_path.items():
                entry = self._index.entry(path)
                if entry == link.entry or (is_first_state and is_kind(entry, FILE)):
                    with reading(path):
                        if _inode(folder, path) != link.shared_inode:
                            unlinked.append(path)
        return unlinked

    def _add(self, link: PathRecord) -> None:
        if earlier := self._by_path.get(link.path):
            self._names[earlier.shared_inode].remove(link.path)
        self._by_path[link.path] = link
        self._names[link.shared_inode].append(link.path)

    def _may_write_through(self, descriptor: int, entry: Entry) -> bool:
        """As for a command: never to another owner's file, and to a read-only one only to restore it."""
        status = os.fstat(descriptor)
        if os.geteuid() == 0 and status.st_uid != os.stat(self._index.top).st_uid:
            return False
        first = self._by_path[self._names[status.st_ino][0]].entry
        return bool(status.st_mode & stat.S_IWUSR) or entry == first

    def _open_shared(self, folder: Folder, changes: list[Change], held: ExitStack) -> dict[int, int]:
        """By inode, the shared files that this write concerns and that still have a name here, even a new one."""
        wanted = {self._by_path[path].shared_inode for path, _, _ in changes if path in self._by_path}
        if not wanted:
            return {}
        found = {}
        candidates = [path for inode in wanted for path in self._names[inode]]
        for path in candidates + [change.path for change in changes if is_kind(change.old, FILE)]:
            with reading(path):
                inode = _inode(folder, path)
                if inode in wanted and inode not in found:
                    parent, name = folder.at(path)
                    found[inode] = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
                    held.callback(os.close, found[inode])
        return found

    def _to_link(self, folder: Folder, changes: list[Change], inode: int) -> tuple[list[bytes], Entry | None]:
        """The written paths that are to be this file, and what it is to hold. None if its names disagree."""
        paths = []
        wanted = set()
        written = {change.path: change.new for change in changes if change.path in self._by_path}
        for path in self._names[inode]:
            is_linked = _inode(folder, path) == inode
            if path not in written:
                if is_linked:
                    wanted.add(self._index.entry(path))
            elif is_kind(written[path], FILE) and (is_linked or written[path] == self._by_path[path].entry):
                paths.append(path)
                wanted.add(written[path])
        if paths and len(wanted) == 1:
            return paths, wanted.pop()
        return paths, None


def _inode(folder: Folder, path: bytes) -> int:
    status = folder.stat(path)
    return status.st_ino if status is not None and stat.S_ISREG(status.st_mode) else 0


def _write_through(target: str, entry: Entry, content: Content) -> None:
    mode = stat.S_IMODE(os.stat(target).st_mode)
    if not os.access(target, os.W_OK):
        os.chmod(target, mode | stat.S_IWUSR)
    with open(target, "r+b") as file, content.open(entry.data) as source:
        shutil.copyfileobj(source, file, BLOCK_BYTES)
        file.truncate()
    if stat.S_IMODE(os.stat(target).st_mode) != entry.mode:
        os.chmod(target, entry.mode)


def _relink(folder: Folder, path: bytes, target: str) -> None:
    parent, name = folder.at(path)
    draft = new_draft_name()
    os.link(target, draft, dst_dir_fd=parent, follow_symlinks=True)
    os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
