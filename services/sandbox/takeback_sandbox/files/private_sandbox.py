"""A sandbox whose files are its own, so that only steps change them."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from takeback.type.v1 import notice_pb2
from takeback_sandbox.entries import Change
from takeback_sandbox.files import excluded_outputs
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.merge import FileMerge
from takeback_sandbox.files.notices import PathsByNotice
from takeback_sandbox.files.sandbox import FileSandbox, SandboxFolder
from takeback_sandbox.files.writing import clear_the_way, make_time_settable, write_changes
from takeback_sandbox.sandbox import Content, Incoming


class PrivateSandbox(FileSandbox):
    def __init__(self, resource: str, folder: SandboxFolder, real: Path | None) -> None:
        """`real` is the resource's own folder, if it has one."""
        super().__init__(resource, folder)
        self._real = real
        self._touched_by_command: set[bytes] = set()

    def watch_ahead(self) -> None:
        """Adds the watches that the first capture would. It may run in a thread while the sandbox is being made."""
        self._watch()

    def begin_step(self, *, is_command: bool) -> None:
        super().begin_step(is_command=is_command)
        self._touched_by_command = set()

    def end_command(self, started: int, *, must_update: bool) -> None:
        touched, _ = self._watcher.peek()
        self._touched_by_command = set(touched)
        super().end_command(started, must_update=must_update)
        self._touched_by_command.update(listed.path for listed in self._index.previous_listing())

    def _watch(self) -> None:
        self._watcher.watch(self._index.folders.keys())

    def _index_updated(self, read: Iterable[bytes], by_step: bool) -> None:
        """The index is all that is known of a private folder."""

    def _refresh_before_write(self) -> None:
        self.refresh()

    def _restore(self, incoming: Incoming) -> None:
        if self.mount.scope.exclude:  # Only steps have made the excluded paths here, so they may be deleted.
            clear_the_way(self.mount.folder, incoming.changes)
        self._write(incoming.changes, incoming.content, incoming.times)
        excluded_outputs.outdate(self._index, incoming.capture_time)

    def _write_merge(self, merge: FileMerge) -> None:
        super()._write_merge(merge)
        if old_times := [time.nanoseconds for time in merge.times.values() if time.exact]:
            excluded_outputs.outdate(self._index, min(old_times))

    def _write_files(self, folder: Folder, changes: list[Change], content: Content, retimed: set[bytes]) -> None:
        write_changes(folder, changes, content)
        for path in retimed:
            make_time_settable(folder, path, keep_links=False)

    def _was_ordinary_command(self, started: int) -> bool:
        touched, complete = self._watcher.peek()
        if not complete or not self._notice_finder.is_ordinary(touched, self._real):
            return False
        return not self._backdated.may_have_any(touched, started)

    def _find_notices(self) -> PathsByNotice:
        finder = self._notice_finder
        # A private copy starts with no links, whatever the link counts of an overlay's base say.
        found = finder.end(linked_before=set())
        if self._real is not None:
            found[notice_pb2.NOTICE_KIND_OTHER_NAME] = finder.with_other_real_names(self._real)
        found[notice_pb2.NOTICE_KIND_ATTRIBUTES_CHANGED] = finder.given_attributes(self._touched_by_command)
        return found
