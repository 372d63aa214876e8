"""Reads the owners, attributes and hard links of a real folder's paths."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from takeback_sandbox.entries import FOLDER, Entry
from takeback_sandbox.errors import reading
from takeback_sandbox.files.attributes import DEFAULT_ACL, users_attributes
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.in_place.record import PathRecord
from takeback_sandbox.files.index import Index
from takeback_sandbox.host import linux
from takeback_shared.paths import parent_of


class FileIdentity(NamedTuple):
    """A file system soon gives a freed inode number to a new file, so the number alone does not tell them apart."""

    inode: int
    birth_time: int


class PathDetails(NamedTuple):
    path: bytes
    entry: Entry
    status: os.stat_result
    attributes: dict[bytes, bytes]
    is_like_a_new_path: bool
    """Whether it has no attributes, and just what its folder would give a path that is made in it."""

    @property
    def shared_inode(self) -> int:
        has_other_names = stat.S_ISREG(self.status.st_mode) and self.status.st_nlink > 1
        return self.status.st_ino if has_other_names else 0

    def to_record(self) -> PathRecord:
        return PathRecord(
            path=self.path,
            entry=self.entry,
            owner=_owner(self.status),
            attributes=self.attributes,
            shared_inode=self.shared_inode,
        )


def read_details(index: Index, paths: Iterable[bytes]) -> Iterator[PathDetails]:
    """Of these files, and of every folder with the top one, since the index cannot tell which folders have changed."""
    folder_owners = {}
    with_default_acl = set()
    with Folder(index.top) as folder:
        for path in sorted({*paths, *index.folders}):
            entry = index.entry(path) if path else Entry(FOLDER, 0, 0, b"")
            with reading(path):
                status = folder.stat(path)
            if entry is None or status is None or stat.S_ISLNK(status.st_mode):
                continue
            attributes = users_attributes(folder, index.top, path)
            if stat.S_ISDIR(status.st_mode):
                folder_owners[path] = _owner(status)
            if DEFAULT_ACL in attributes:
                with_default_acl.add(path)
            parent = parent_of(path)
            has_its_folders_access = _owner(status) == folder_owners.get(parent) and parent not in with_default_acl
            yield PathDetails(path, entry, status, attributes, has_its_folders_access and not attributes)


def identity_of(folder: Folder, path: bytes) -> FileIdentity | None:
    """None unless the path is a regular file."""
    status = folder.stat(path)
    if status is None or not stat.S_ISREG(status.st_mode):
        return None
    return FileIdentity(status.st_ino, linux.birth_time(*folder.at(path)))


def _owner(status: os.stat_result) -> tuple[int, int]:
    return status.st_uid, status.st_gid
