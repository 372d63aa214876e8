"""What the files of a folder had, beyond what a checkpoint holds, when a plan began to work in it in place.

A write replaces a file by a new one. In a real folder that would drop its ACL, and cut it off from its other names.
"""

from __future__ import annotations

import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pydantic import Field

from takeback_sandbox.files.attributes import DEFAULT_ACL, read_attributes
from takeback_sandbox.files.folder import BLOCK_BYTES, Folder
from takeback_sandbox.files.index import Index
from takeback_sandbox.files.syncing import sync_paths
from takeback_sandbox.files.writing import Keep
from takeback_sandbox.model import FILE, SYMLINK, Change, Entry, is_kind, join, parent_of
from takeback_sandbox.problems import path_failed, reading
from takeback_sandbox.strategy import Content
from takeback_shared.db.stored import Stored
from takeback_shared.paths import new_draft_name, paths_in_message

# Under SELinux every file has one, and the policy gives it to a new file too.
_LABEL = "security.selinux"


class Original(Stored):
    path: bytes
    entry: Entry
    owner: tuple[int, int]
    attributes: dict[bytes, bytes]
    shared_inode: int
    """For a file that had other names. Otherwise 0."""


class Survey(Stored):
    state: str
    """The folder's, as its index names it."""
    originals: list[Original] = Field(default_factory=list)
    """Only of the paths that have attributes, other names, or not what their folder would give a new one."""


class Originals:
    def __init__(self, resource: str, index: Index, file: Path) -> None:
        """The folder is surveyed unless `file` is there. That outlasts the workspace's own folder, which is a cache."""
        self._resource = resource
        self._index = index
        if not file.exists():
            _save(Survey(state=index.state(), originals=list(_survey(index))), file)
        survey = Survey.decode(file.read_bytes(), f"The record of {resource}")
        self._first_state = survey.state
        self._by_path = {original.path: original for original in survey.originals}
        self._names: dict[int, list[bytes]] = defaultdict(list)
        for original in survey.originals:
            if original.shared_inode:
                self._names[original.shared_inode].append(original.path)

    def risks(self) -> list[str]:
        """What a restore may not be able to bring back, in words."""
        risks = []
        if linked := [path for path, original in self._by_path.items() if original.shared_inode]:
            risks.append(
                f"Hard links share these files with other names: {self._named(linked)}. A write to one shows under "
                "all, and a restore takes it back there too, unless a step has replaced or removed the file."
            )
        if marked := [path for path, original in self._by_path.items() if original.attributes]:
            risks.append(
                f"No checkpoint holds the ACLs or extended attributes of {self._named(marked)}. A restored file gets "
                "its own back, but a change to nothing else is not taken back."
            )
        return risks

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

    def losses(self) -> list[str]:
        """After a restore: what is as it first was for a checkpoint, and yet has not returned. In words."""
        unlinked, differing = [], set()
        with Folder(self._index.top) as folder:
            for path, original in self._by_path.items():
                if self._index.entry(path) != original.entry:
                    continue
                with reading(path):
                    if original.shared_inode and _inode(folder, path) != original.shared_inode:
                        unlinked.append(path)
                    if _attributes_of(folder, self._index.top, path) != original.attributes:
                        differing.add(path)
            if self._index.state() == self._first_state:
                for path in _all_paths(self._index):
                    if path not in self._by_path and _attributes_of(folder, self._index.top, path):
                        differing.add(path)
        losses = []
        if unlinked:
            losses.append(
                f"The hard links of {self._named(unlinked)} could not return: each is a separate file now, and its "
                "other names keep whatever was written to them."
            )
        if differing:
            losses.append(
                f"The ACLs or extended attributes of {self._named(list(differing))} have changed since the plan "
                "began, and were not restored."
            )
        return losses

    def to_keep(self, folder: Folder, changes: list[Change]) -> dict[bytes, Keep]:
        """What each written path must keep of the one that it replaces, or get back from the one that it first was."""
        kept = {}
        for path, old, new in changes:
            if new is None or new.kind == SYMLINK:
                continue
            original = self._by_path.get(path)
            if original and original.entry.kind != new.kind:
                original = None
            if original and (original.entry == new or not is_kind(old, new.kind)):
                kept[path] = Keep(original.attributes, original.owner)
            elif is_kind(old, FILE) and new.kind == FILE:
                with reading(path):
                    kept[path] = Keep(read_attributes(folder, path), None)
        return kept

    @contextmanager
    def keeping_links(self, folder: Folder, changes: list[Change], content: Content) -> Iterator[None]:
        """Around a write: a file that had other names is written through, and takes its place again afterwards.

        Where that is not possible the file is just replaced, and `losses` tells.
        """
        with ExitStack() as held:
            relinked: list[tuple[bytes, str]] = []
            for inode, descriptor in self._open_shared(folder, changes, held).items():
                target = f"/proc/self/fd/{descriptor}"
                paths, entry = self._to_link(folder, changes, inode)
                if entry is not None and self._may_write_through(descriptor, entry):
                    with suppress(PermissionError):
                        _write_through(target, entry, content)
                        relinked += [(path, target) for path in paths]
            yield
            for path, target in relinked:
                with suppress(PermissionError, FileNotFoundError):
                    _relink(folder, path, target)

    def _may_write_through(self, descriptor: int, entry: Entry) -> bool:
        """As for a command: never to another owner's file, and to a read-only one only to restore it."""
        status = os.fstat(descriptor)
        if os.geteuid() == 0 and status.st_uid != os.stat(self._index.top).st_uid:
            return False
        first = self._by_path[self._names[status.st_ino][0]].entry
        return bool(status.st_mode & stat.S_IWUSR) or entry == first

    def _open_shared(self, folder: Folder, changes: list[Change], held: ExitStack) -> dict[int, int]:
        """By inode, the shared files that this write concerns and that still have a name here, even a new one."""
        wanted = {self._by_path[path].shared_inode for path, _, _ in changes if path in self._by_path} - {0}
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
        paths, wanted = [], set()
        written = {change.path: change.new for change in changes if change.path in self._by_path}
        for path in self._names[inode]:
            is_linked = _inode(folder, path) == inode
            if path not in written:
                if is_linked:
                    wanted.add(self._index.entry(path))
            elif is_kind(written[path], FILE) and (is_linked or written[path] == self._by_path[path].entry):
                paths.append(path)
                wanted.add(written[path])
        return paths, wanted.pop() if paths and len(wanted) == 1 else None

    def _named(self, paths: list[bytes]) -> str:
        return paths_in_message([self._resource.encode() + b"/" + path for path in sorted(paths)])


def _survey(index: Index) -> Iterator[Original]:
    with Folder(index.top) as folder:
        top = os.stat(index.top)
        owners = {b"": (top.st_uid, top.st_gid)}
        with_default_acl = {b""} if DEFAULT_ACL in read_attributes(folder, b"") else set()
        for path in _all_paths(index):
            try:
                status = folder.stat(path)
            except OSError as failure:
                raise path_failed("read", path, failure) from None
            if status is None or stat.S_ISLNK(status.st_mode):
                continue
            attributes = _attributes_of(folder, index.top, path)
            owner = (status.st_uid, status.st_gid)
            if stat.S_ISDIR(status.st_mode):
                owners[path] = owner
            if DEFAULT_ACL in attributes:
                with_default_acl.add(path)
            inode = status.st_ino if stat.S_ISREG(status.st_mode) and status.st_nlink > 1 else 0
            parent = parent_of(path)
            if attributes or inode or owner != owners.get(parent) or parent in with_default_acl:
                entry = index.entry(path)
                assert entry is not None
                yield Original(path=path, entry=entry, owner=owner, attributes=attributes, shared_inode=inode)


def _all_paths(index: Index) -> Iterator[bytes]:
    """Each folder comes before what is in it."""
    for folder in sorted(index.folders):
        for name in index.folders[folder]:
            yield join(folder, name)


def _attributes_of(folder: Folder, top: bytes, path: bytes) -> dict[bytes, bytes]:
    """Few files have any, so a quick look by name comes first. If that fails, the careful one tells why."""
    with suppress(OSError):
        if os.listxattr(top + b"/" + path, follow_symlinks=False) in ([], [_LABEL]):
            return {}
    with reading(path):
        return {key: value for key, value in read_attributes(folder, path).items() if key != _LABEL.encode()}


def _save(survey: Survey, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f"{file.name}.new")
    draft.write_bytes(survey.encode())
    sync_paths(file.parent, [os.fsencode(draft.name)])
    draft.replace(file)
    sync_paths(file.parent, [b"", b".."])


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
