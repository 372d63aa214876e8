"""Keeps the ACLs, other attributes and owners of a real folder's paths through steps and restores.

A file that loses its ACL keeps its mode, whose group bits were the ACL's mask. Its group then gains those rights.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from takeback_sandbox.entries import FILE, SYMLINK, Change, Entry, is_kind
from takeback_sandbox.errors import reading, writing
from takeback_sandbox.files.attributes import (
    ACCESS_ACL,
    DEFAULT_ACL,
    Attributes,
    apart_from_mode,
    read_attributes,
    write_attributes,
)
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.in_place.details import FileIdentity, PathDetails, identity_of
from takeback_sandbox.files.in_place.record import FolderRecord, PathRecord
from takeback_sandbox.files.index import Index
from takeback_sandbox.files.writing import Keep
from takeback_shared.paths import parent_of


class AclKeeper:
    def __init__(self, index: Index, record: FolderRecord) -> None:
        self._index = index
        self._record = record
        self._versions: dict[bytes, list[PathRecord]] = defaultdict(list)
        for version in [*record.originals, *record.later_versions]:
            self._versions[version.path].append(version)
        # These three have only the paths with attributes.
        self._now: dict[bytes, PathDetails] = {}
        self._before_step: dict[bytes, PathDetails] = {}
        self._identities: dict[bytes, FileIdentity | None] = {}

    def observe(self, found: Iterable[PathDetails]) -> bool:
        """Takes in the paths that may have changed. Returns whether the record has."""
        self._now = {path: details for path, details in self._now.items() if self._index.entry(path)}
        recorded_count = len(self._record.later_versions)
        for details in found:
            if details.attributes:
                self._now[details.path] = details
            else:
                self._now.pop(details.path, None)
            if details.path and self._is_new_version(details):
                version = details.to_record()
                self._versions[details.path].append(version)
                self._record.later_versions.append(version)
        return len(self._record.later_versions) > recorded_count

    def with_new_default_acl(self, found: Iterable[PathDetails]) -> list[bytes]:
        folders = [details.path for details in found if DEFAULT_ACL in details.attributes]
        return [folder for folder in folders if DEFAULT_ACL not in _attributes_in(self._now, folder)]

    def begin_step(self) -> None:
        with Folder(self._index.top) as folder:
            for path, details in self._now.items():
                if self._before_step.get(path) is not details:
                    with reading(path):
                        self._identities[path] = identity_of(folder, path)
        self._before_step = dict(self._now)

    def give_back(self, written: Iterable[bytes]) -> list[bytes]:
        """After a command: does for the files that it wrote what `sed -i` or `cp -p` could not. Returns those.

        The users that an ACL names do not exist in a command's user namespace, so no command can copy an ACL.
        """
        repaired = []
        with Folder(self._index.top) as folder:
            for path, attributes in self._lost_attributes(folder, written):
                with writing(path):
                    write_attributes(*folder.at(path), attributes)
                repaired.append(path)
        return repaired

    def changed_by_step(self) -> list[bytes]:
        """The paths that were there before the step, and now have other attributes."""
        changed = []
        for path in self._before_step.keys() | self._now.keys():
            if path and not (self._index.entry(path) and self._index.previous(path).entry):
                continue
            before = _attributes_in(self._before_step, path)
            if apart_from_mode(before) != apart_from_mode(_attributes_in(self._now, path)):
                changed.append(path)
        return changed

    def to_keep(self, folder: Folder, changes: list[Change]) -> dict[bytes, Keep]:
        """What each written path must get back from the time that it last held the same, or else keep."""
        kept = {}
        for path, old, new in changes:
            if new is None or new.kind == SYMLINK:
                continue
            version = self._version_with(path, new)
            if version is None and not is_kind(old, new.kind):
                version = self._latest_of_kind(path, new.kind)
            if version is not None:
                kept[path] = Keep(version.attributes, version.owner)
            elif is_kind(old, FILE) and new.kind == FILE:
                with reading(path):
                    kept[path] = Keep(read_attributes(folder, path), None)
        return kept

    def not_restored(self, is_first_state: bool) -> set[bytes]:
        """The paths that hold what they held when the plan opened, but have other attributes."""
        originals = {original.path: original for original in self._record.originals}
        differing = set()
        for path, original in originals.items():
            if self._index.entry(path) == original.entry and _attributes_in(self._now, path) != original.attributes:
                differing.add(path)
        if is_first_state:
            differing |= self._now.keys() - originals.keys() - {b""}
            if _attributes_in(self._now, b"") != self._record.top_attributes:
                differing.add(b"")
        return differing

    def _is_new_version(self, details: PathDetails) -> bool:
        if details.path not in self._versions:
            return not details.is_like_a_new_path
        known = self._version_with(details.path, details.entry)
        if known is None:
            return True
        return known.attributes != details.attributes or known.owner != (details.status.st_uid, details.status.st_gid)

    def _version_with(self, path: bytes, entry: Entry) -> PathRecord | None:
        return next((version for version in reversed(self._versions.get(path, [])) if version.entry == entry), None)

    def _latest_of_kind(self, path: bytes, kind: int) -> PathRecord | None:
        return next((version for version in reversed(self._versions.get(path, [])) if version.entry.kind == kind), None)

    def _lost_attributes(self, folder: Folder, written: Iterable[bytes]) -> Iterator[tuple[bytes, Attributes]]:
        files = {path: details for path, details in self._before_step.items() if details.entry.kind == FILE}
        if not files:
            return
        known_identities = {self._identities[path] for path in files}
        by_entry_and_time = {(details.entry, details.status.st_mtime_ns): details for details in files.values()}
        for path in sorted(written):
            listed = self._index.listed(path)
            # A file with other names would get the ACL under those too.
            if listed.entry is None or listed.entry.kind != FILE or self._index.is_linked(path):
                continue
            # A copy with the same time was made by `cp -p`, which by hand copies the ACL too.
            origin = by_entry_and_time.get((listed.entry, listed.modify_time)) or files.get(path)
            with reading(path):
                if origin is None or identity_of(folder, path) in known_identities:
                    continue
            present = _attributes_in(self._now, path)
            wanted = {**origin.attributes, **present}
            has_inherited_acl = DEFAULT_ACL in _attributes_in(self._now, parent_of(path))
            if has_inherited_acl and ACCESS_ACL in origin.attributes:
                wanted[ACCESS_ACL] = origin.attributes[ACCESS_ACL]
            if wanted != present:
                yield path, wanted


def _attributes_in(paths: dict[bytes, PathDetails], path: bytes) -> Attributes:
    return paths[path].attributes if path in paths else {}
