"""Gives what Apply writes the access that it would have if the edit had been made by hand, in the real folder."""

from __future__ import annotations

import os
import stat
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from takeback_sandbox.entries import FILE, FOLDER, Change, Entry, is_kind
from takeback_sandbox.errors import reading
from takeback_sandbox.files.attributes import (
    ACL_GROUP,
    ACL_MASK,
    ACL_OTHERS,
    ACL_OWNER,
    DEFAULT_ACL,
    acl_rules,
    read_attributes,
    remove_attribute,
    write_attributes,
)
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.writing import owner_for
from takeback_shared.paths import parent_of


class _Inherited(NamedTuple):
    """What a folder hands down to all that is made in it."""

    default_acl: bytes
    group: int | None
    """Set if the folder has the setgid bit."""


class _Inheritance:
    def __init__(self, real: Folder) -> None:
        self._real = real
        self._known: dict[bytes, _Inherited] = {}

    def of(self, folder: bytes) -> _Inherited:
        """A folder that is yet to be made hands down what it will inherit."""
        nearest = folder
        while nearest not in self._known:
            status = self._real.stat(nearest)
            if status is None or not stat.S_ISDIR(status.st_mode):
                nearest = parent_of(nearest)
                continue
            group = status.st_gid if status.st_mode & stat.S_ISGID else None
            self._known[nearest] = _Inherited(read_attributes(self._real, nearest).get(DEFAULT_ACL, b""), group)
        self._known[folder] = self._known[nearest]
        return self._known[folder]


def with_inherited_modes(writes: list[Change], real: Folder) -> list[Change]:
    """The same writes, with the modes that new paths get from a default ACL or a setgid folder."""
    origins = _origins(writes)
    inheritance = _Inheritance(real)
    hands_down_group: dict[bytes, bool] = {}
    adjusted = []
    for path, old, new in sorted(writes, key=lambda write: write.path):
        entry = new
        parent = parent_of(path)
        if new is not None and not is_kind(old, new.kind) and path not in origins:
            with reading(parent):
                inherited = inheritance.of(parent)
            mode = _under_default_acl(new, inherited.default_acl) if inherited.default_acl else new.mode
            if new.kind == FOLDER and hands_down_group.get(parent, inherited.group is not None):
                mode |= stat.S_ISGID
            entry = new._replace(mode=mode)
        if entry is not None and entry.kind == FOLDER:
            hands_down_group[path] = bool(entry.mode & stat.S_ISGID)
        adjusted.append(Change(path, old, entry))
    return adjusted


class Access:
    """Gives each path that is made in the staging folder the owner and ACL that it would have in its own."""

    def __init__(self, writes: list[Change], real: Folder, staging: Path) -> None:
        self._real = real
        self._staging = staging
        self._origins = _origins(writes)
        self._inheritance = _Inheritance(real)
        self._acl_of_staging: bytes | None = None

    def prepare(self, path: bytes) -> tuple[int, int] | None:
        """Has the staging folder hand down the ACL that the path's own folder would, and returns the owner to give."""
        inherited = self._inheritance.of(parent_of(path))
        acl = b"" if path in self._origins else inherited.default_acl
        if acl != self._acl_of_staging:
            if acl:
                os.setxattr(self._staging, DEFAULT_ACL, acl)
            else:
                remove_attribute(self._staging, DEFAULT_ACL)
            self._acl_of_staging = acl
        owner = owner_for(self._real, self._origins.get(path, path))
        if owner is None and self._inheritance.of(b"").group not in (None, inherited.group):
            return -1, os.getegid()  # The staging folder would hand down the top folder's group.
        return owner

    def finish(self, path: bytes, staged: tuple[int, bytes]) -> None:
        """Without its ACL, those it names would lose a file, and its group would gain all that the mask allows."""
        if path in self._origins and (attributes := read_attributes(self._real, self._origins[path])):
            write_attributes(*staged, attributes)


def _origins(writes: list[Change]) -> dict[bytes, bytes]:
    """For each file that is edited or only moved, where it is now. By hand, it would stay the same file."""
    removed: dict[Entry, list[bytes]] = defaultdict(list)
    for path, old, new in sorted(writes, key=lambda write: write.path, reverse=True):
        if old is not None and old.kind == FILE and old.size and not is_kind(new, FILE):
            removed[old].append(path)
    origins = {}
    for path, old, new in sorted(writes, key=lambda write: write.path):
        if is_kind(old, FILE) and is_kind(new, FILE):
            origins[path] = path
        elif new is not None and removed.get(new):
            origins[path] = removed[new].pop()
    return origins


def _under_default_acl(entry: Entry, acl: bytes) -> int:
    """A sandbox has no ACLs, so its umask chose these modes. In the real folder the default ACL takes that part."""
    rights = {rule.tag: rule.rights for rule in acl_rules(acl)}
    allowed = rights[ACL_OWNER] << 6 | rights.get(ACL_MASK, rights[ACL_GROUP]) << 3 | rights[ACL_OTHERS]
    if entry.kind == FOLDER and entry.mode & 0o777 == 0o755:
        return entry.mode & ~0o777 | allowed
    if entry.kind == FILE and entry.mode == 0o644:
        return allowed & 0o666
    if entry.kind == FILE and entry.mode == 0o755:
        return allowed & 0o666 | (allowed & 0o444) >> 2  # Whoever may read it may run it.
    return entry.mode
