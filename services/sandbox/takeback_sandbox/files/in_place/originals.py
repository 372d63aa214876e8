"""Follows what the paths of a real folder have beyond what a checkpoint holds, and says what cannot be kept."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from pathlib import Path

from takeback.type.v1 import notice_pb2 as pb
from takeback_sandbox.entries import Change, join
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.in_place.acls import AclKeeper
from takeback_sandbox.files.in_place.details import PathDetails, read_details
from takeback_sandbox.files.in_place.hard_links import HardLinkKeeper
from takeback_sandbox.files.in_place.record import FolderRecord
from takeback_sandbox.files.index import Index
from takeback_sandbox.files.notices import PathsByNotice
from takeback_sandbox.files.writing import write_changes
from takeback_sandbox.sandbox import Content
from takeback_shared.paths import full_path, paths_in_message


class Originals:
    """Call `observe` whenever the index has been updated."""

    def __init__(self, resource: str, index: Index, file: Path) -> None:
        """The folder is recorded as it is now, unless `file` has its record already."""
        self._resource = resource
        self._index = index
        self._file = file
        self._has_seen_all = not file.exists()
        found = []
        if self._has_seen_all:
            found = list(read_details(index, index.paths()))
            _first_record(index, found).save(file)
        self._record = FolderRecord.decode(file.read_bytes(), f"The record of {resource}")
        self._acls = AclKeeper(index, self._record)
        self._acls.observe(found)
        self._links = HardLinkKeeper(index, self._record)
        self._linked_before_step: set[bytes] = set()
        self._special_before_step: set[bytes] = set()

    def observe(self, read: Iterable[bytes], *, by_step: bool) -> None:
        """`read` are the files that the index has read anew. Changing a file's attributes or links stamps it too."""
        paths = read if self._has_seen_all else self._index.paths()
        self._has_seen_all = False
        found = list(read_details(self._index, paths))
        if inheriting := self._acls.with_new_default_acl(found):
            # What is in them lacks that ACL, and would inherit it if it were restored.
            children = [join(folder, name) for folder in inheriting for name in self._index.folders.get(folder, {})]
            found += read_details(self._index, children)
        has_new_versions = self._acls.observe(found)
        has_new_links = self._links.observe(found, by_step)
        if has_new_versions or has_new_links:
            self._record.save(self._file)
        self._has_seen_all = True

    def distrust(self) -> None:
        """The index has read files that `observe` was not told of."""
        self._has_seen_all = False

    def begin_step(self) -> None:
        self._acls.begin_step()
        self._linked_before_step = self._links.linked_paths()
        self._special_before_step = set(self._index.skipped)

    def give_back_attributes(self) -> None:
        """After a command, with the index up to date."""
        if repaired := self._acls.give_back(self._index.last_read):
            self._index.update(repaired)
            self.observe(repaired, by_step=True)

    def end_step(self) -> PathsByNotice:
        """What the step did that no checkpoint holds."""
        made = self._index.skipped - self._special_before_step
        removed = self._special_before_step - self._index.skipped - self._record.special_files_made
        if made or removed:
            self._record.special_files_made |= made - self._record.special_files_removed
            self._record.special_files_removed |= removed
            self._record.save(self._file)
        return {
            pb.NOTICE_KIND_ATTRIBUTES_CHANGED: self._acls.changed_by_step(),
            pb.NOTICE_KIND_SPECIAL_FILE_REMOVED: removed,
            pb.NOTICE_KIND_HARD_LINK_BROKEN: self._linked_before_step - self._links.linked_paths(),
        }

    def write(self, folder: Folder, changes: list[Change], content: Content) -> None:
        """A write replaces a file by a new one, which alone would drop its ACL and cut it off from its other names."""
        kept = self._acls.to_keep(folder, changes)
        with self._links.keeping_links(folder, changes, content) as remaining:
            write_changes(folder, remaining, content, kept)

    def risks(self) -> list[str]:
        """What a restore may not be able to bring back, in words."""
        risks = []
        if linked := [original.path for original in self._record.originals if original.shared_inode]:
            risks.append(
                f"Hard links share these files with other names: {self._named(linked)}. A write to one shows under "
                "all, and a restore takes it back there too, unless a step has replaced or removed the file."
            )
        if marked := [original.path for original in self._record.originals if original.attributes]:
            risks.append(
                f"No checkpoint holds the ACLs or extended attributes of {self._named(marked)}. A restored file gets "
                "its own back, but a change to nothing else is not taken back."
            )
        return risks

    def losses(self) -> list[str]:
        """After a restore: what is as it first was for a checkpoint, and yet has not returned. In words."""
        is_first_state = self._index.state() == self._record.state
        losses = []
        if unlinked := self._links.not_restored(is_first_state):
            losses.append(
                f"The hard links of {self._named(unlinked)} could not return: each is a separate file now, and its "
                "other names keep whatever was written to them."
            )
        if differing := self._acls.not_restored(is_first_state):
            losses.append(
                f"The ACLs or extended attributes of {self._named(differing)} have changed since the plan "
                "began, and were not restored."
            )
        if removed := self._record.special_files_removed - self._index.skipped:
            losses.append(f"A socket, FIFO or device that a step removed could not return: {self._named(removed)}.")
        if is_first_state and (made := self._record.special_files_made & self._index.skipped):
            losses.append(f"A socket, FIFO or device that a step made is still there: {self._named(made)}.")
        return losses

    def _named(self, paths: Collection[bytes]) -> str:
        return paths_in_message([full_path(self._resource, path) for path in sorted(paths)])


def _first_record(index: Index, found: list[PathDetails]) -> FolderRecord:
    record = FolderRecord(state=index.state())
    for details in found:
        if not details.path:
            record.top_attributes = details.attributes
        elif details.shared_inode or not details.is_like_a_new_path:
            record.originals.append(details.to_record())
    return record
