"""The `snapshot` strategy: steps work in place, in the real folder, and a checkpoint is what takes them back."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from takeback.type.v1 import notice_pb2, workspace_pb2
from takeback.type.v1.notice_pb2 import Notice
from takeback_sandbox.entries import Change, FileTime, Scope
from takeback_sandbox.errors import reading
from takeback_sandbox.files import excluded_outputs
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.in_place.originals import Originals
from takeback_sandbox.files.in_place.permissions import clear_new_setid_bits, make_readable_again
from takeback_sandbox.files.mount import ReadOnlyMount
from takeback_sandbox.files.notices import PathsByNotice, as_notices
from takeback_sandbox.files.sandbox import FileSandbox, SandboxFolder
from takeback_sandbox.files.syncing import sync_changes
from takeback_sandbox.files.writing import make_time_settable
from takeback_sandbox.host.capabilities import HostCapabilities
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.sandbox import Content, Incoming
from takeback_sandbox.strategies.common.folder_maker import FolderMaker
from takeback_sandbox.strategies.common.requirements import not_a_folder_reason
from takeback_sandbox.strategies.protocol import ApplyMethod, NewSandbox, Opening, SandboxPlace


class Snapshot:
    number = workspace_pb2.STRATEGY_SNAPSHOT
    apply_method = ApplyMethod.SYNC_FILES
    can_be_scratch = False
    needs_source_to_restore = True

    def __init__(self, maker: FolderMaker, capabilities: HostCapabilities) -> None:
        self._maker = maker
        self._capabilities = capabilities

    def is_default_for(self, resource: ResolvedResource) -> bool:
        return False

    def unavailable_reason(self, resource: ResolvedResource) -> str:
        return not_a_folder_reason(resource) or self._capabilities.idmap_unavailable_reason(Path(resource.location))

    def scope(self, resource: ResolvedResource) -> Scope:
        return Scope(tuple(resource.definition.exclude), without_git=resource.is_git)

    def claimed_folders(self, resource: ResolvedResource) -> list[Path]:
        return [Path(resource.location)]

    def make(self, resource: ResolvedResource, place: SandboxPlace, opening: Opening) -> NewSandbox:
        with self._maker.reading(resource, self.scope(resource), place.folder) as locked:
            real = locked.scanned_as(locked.cache.scan_source(locked.top))
            self._maker.save_index(real.index, place.folder)
            self._maker.add_filter_kit(resource, real, place.folder)
            sandbox = self.reopen(resource, place)
            return NewSandbox(sandbox, sandbox.mark_as_just_made())

    def reopen(self, resource: ResolvedResource, place: SandboxPlace) -> InPlaceSandbox:
        top = Path(resource.location)
        scope = self.scope(resource)
        real_git = [ReadOnlyMount((top / ".git").resolve(), top / ".git")] if resource.is_git else []
        mount = replace(
            self._maker.mount(resource, place.folder, top, scope, real_git),
            needs_idmap=self._capabilities.step_user is not None,
            may_be_replaced=True,
        )
        folder = self._maker.open_folder(place.folder, mount, scope, has_own_git=False)
        originals = Originals(resource.name, folder.index, place.records / f"{resource.name}.json")
        return InPlaceSandbox(resource.name, folder, originals)


class InPlaceSandbox(FileSandbox):
    """Its files are a person's, who may be changing them too, and they have more than a checkpoint holds."""

    def __init__(self, resource: str, folder: SandboxFolder, originals: Originals) -> None:
        super().__init__(resource, folder)
        self._originals = originals
        self._linked_before_step: set[bytes] = set()
        self._made_readable: list[bytes] = []

    def warnings_at_opening(self) -> list[str]:
        return self._originals.risks()

    def warnings_after_restore(self) -> list[str]:
        return self._originals.losses()

    def refresh(self, *, thorough: bool = False, by_step: bool = False) -> None:
        if self._must_scan:  # The last scan or write may have failed part way.
            self._originals.distrust()
        super().refresh(thorough=thorough, by_step=by_step)

    def begin_step(self, *, is_command: bool) -> None:
        super().begin_step(is_command=is_command)
        self._linked_before_step = set(self._index.linked())
        self._made_readable = []
        self._originals.begin_step()

    def undo_forbidden_changes(self, started: int) -> None:
        super().undo_forbidden_changes(started)
        if os.geteuid() == 0:
            clear_new_setid_bits(self._index.top, started)
        else:
            with Folder(self._index.top) as folder:
                self._made_readable = make_readable_again(folder, self.mount.scope, started)

    def notices(self) -> list[Notice]:
        made_readable = as_notices(self._resource, {notice_pb2.NOTICE_KIND_MADE_READABLE: self._made_readable})
        return made_readable + super().notices()

    def _watch(self) -> None:
        """Other programs write here, some in ways that inotify does not report, so each refresh is a scan."""

    def _index_updated(self, read: Iterable[bytes], by_step: bool) -> None:
        self._originals.observe(read, by_step=by_step)

    def _refresh_before_write(self) -> None:
        """It would be a second scan, right after that of the capture or of `begin_step`."""

    def _restore(self, incoming: Incoming) -> None:
        self._write(incoming.changes, incoming.content, self._times_to_restore(incoming))
        # Any other sandbox is a cache, but after a cancel nothing restores this one again.
        sync_changes(self.mount.folder, incoming.changes)

    def _times_to_restore(self, incoming: Incoming) -> Mapping[bytes, FileTime]:
        """Excluded files may be anyone's, and keep their times. If some are newer, restored sources get newer ones."""
        with Folder(self._index.top) as folder, reading(b""):
            if not any(excluded_outputs.written_since(folder, self.excluded_paths, incoming.capture_time)):
                return incoming.times
        written = {change.path for change in incoming.changes}
        times = {}
        for path, time in incoming.times.items():
            if path in written:
                times[path] = time._replace(exact=path in incoming.ignored)
            elif time.nanoseconds > self._index.listed(path).modify_time:  # No other file's time may go back.
                times[path] = time
        return times

    def _write_files(self, folder: Folder, changes: list[Change], content: Content, retimed: set[bytes]) -> None:
        self._originals.write(folder, changes, content)
        for path in retimed:
            make_time_settable(folder, path, keep_links=True)

    def _was_ordinary_command(self, started: int) -> bool:
        return False

    def _repair_after_command(self, started: int) -> None:
        self._originals.give_back_attributes()
        super()._repair_after_command(started)

    def _find_notices(self) -> PathsByNotice:
        return self._notice_finder.end(self._linked_before_step) | self._originals.end_step()
