"""The part of a sandbox of files that is the same wherever those files are."""

from __future__ import annotations

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from takeback.sandbox.v1.transfer_pb2 import IgnoreRules
from takeback.sandbox.v1.workspace_pb2 import RunToolResponse
from takeback.type.v1.notice_pb2 import Notice
from takeback.type.v1.process_pb2 import PathStatus
from takeback.type.v1.step_pb2 import Step
from takeback_sandbox.entries import FILE, Change, Entry, FileTime, Listing, is_kind
from takeback_sandbox.errors import path_failed, reading, workspace_changed
from takeback_sandbox.files.backdated import BackdatedFiles
from takeback_sandbox.files.change_watcher import ChangeWatcher
from takeback_sandbox.files.clock import file_clock, next_tick
from takeback_sandbox.files.folder import BLOCK_BYTES, Folder, is_absent
from takeback_sandbox.files.held_files import HeldFile, HeldFileFinder, UnindexedLayers
from takeback_sandbox.files.ignored import IgnoredPaths
from takeback_sandbox.files.index import Index
from takeback_sandbox.files.merge import FileMerge, OnConflict
from takeback_sandbox.files.mount import Mount
from takeback_sandbox.files.notices import NoticeFinder, PathsByNotice, as_notices
from takeback_sandbox.files.probe import probe_path
from takeback_sandbox.files.times import set_times
from takeback_sandbox.files.tools import MAX_OUTPUT_BYTES, plan_tool
from takeback_sandbox.sandbox import Capture, Content, Incoming, PreparedMerge
from takeback_shared.errors import FailedPreconditionError

_MOST_SKIPPED = 100
_MOST_WRITTEN = 5000
# What such a command has written takes less time to read again than a tick of the file clock takes to pass.
_SHORT_COMMAND_NANOSECONDS = 20_000_000


@dataclass(frozen=True)
class SandboxFolder:
    """A folder that a strategy has made."""

    index: Index
    mount: Mount
    scan: Callable[[], None]
    """Brings the index up to date without the watcher's help."""
    release: Callable[[], None]
    required_paths: tuple[Path, ...]
    """If one of these is gone, so is the sandbox."""
    ignore_rules: IgnoreRules | None
    """Set if the folder has a git repository of its own, whose `.git` is then hidden."""
    unindexed_layers: UnindexedLayers | None = None
    overlay_base: Path | None = None
    """The immutable files that the index started from, if the folder is an overlay."""


class FileSandbox(ABC):
    """A step is `begin_step` and a file tool, or `begin_step`, a command, `undo_forbidden_changes` and `end_command`.

    Either ends with `notices`.
    """

    def __init__(self, resource: str, folder: SandboxFolder) -> None:
        self.mount = folder.mount
        self._resource = resource
        self._folder = folder
        self._index = folder.index
        self._hidden = [b".git"] if folder.ignore_rules is not None else []
        self._watcher = ChangeWatcher(self._index.top)
        self._notice_finder = NoticeFinder(self._index, self.mount)
        self._backdated = BackdatedFiles(self._index, IgnoredPaths(self._index, folder.ignore_rules))
        self._fresh_state = ""
        self._top_mode = 0
        self._command_ran = False
        self._must_scan = True
        self._held_file_finder = HeldFileFinder(self._index, self.mount, folder.unindexed_layers)
        self._held_before: set[bytes] = set()

    def mark_as_just_made(self) -> str:
        """Returns the state that it holds. Until that changes, a capture names the state instead of listing it."""
        self._fresh_state = self._index.timed_state()
        return self._index.state()

    def is_intact(self) -> bool:
        return all(map(os.path.exists, self._folder.required_paths))

    def close(self) -> None:
        self._watcher.close()
        self._notice_finder.close()
        self._folder.release()

    @property
    def excluded_paths(self) -> set[bytes]:
        """The outermost ones. The user's own `.git` is out of scope too, but no step writes to it."""
        return self._index.excluded - {b".git"}

    def warnings_at_opening(self) -> list[str]:
        """What a restore may not be able to bring back."""
        return []

    def warnings_after_restore(self) -> list[str]:
        """What it has not brought back."""
        return []

    def refresh(self, *, thorough: bool = False, by_step: bool = False) -> None:
        """Brings the index up to date. The watcher only saves time, and in any doubt the folder is scanned."""
        touched, complete = self._watcher.take()
        # Only a command writes where nothing is watched.
        may_have_missed = self._index.has_unwatched and self._command_ran
        self._command_ran = False
        needs_scan = not complete or thorough or self._must_scan or may_have_missed
        self._must_scan = True  # Stays so if a path cannot be read, since the watcher has now forgotten it.
        self._index.distrust(touched)
        self._index.last_read.clear()
        if not needs_scan:
            needs_scan = self._index.update(touched)
        if needs_scan:
            self._folder.scan()
            self._watch()
        self._index_updated(self._index.last_read, by_step)
        self._must_scan = False

    def capture(self, since: str, thorough: bool) -> Capture:
        self.refresh(thorough=thorough)
        index = self._index
        skipped = sorted(index.skipped)[:_MOST_SKIPPED]
        changes = index.changes_since(since)
        if changes is not None:
            return Capture(index.token, changes, incremental=True, hidden=self._hidden, skipped=skipped)
        if self._fresh_state and all(map(self._is_hidden, index.touched)):
            source_state = self._fresh_state
            entries = [listed for name in self._hidden for listed in index.listing(name)]
        else:
            source_state = ""
            entries = index.listing()
        return Capture(
            index.token,
            entries,
            source_state=source_state,
            hidden=self._hidden,
            ignore_rules=self._folder.ignore_rules,
            skipped=skipped,
        )

    def entries(self, token: str, since: str) -> Listing:
        listing = self._index.changes_since(since) if since else self._index.listing()
        if token != self._index.token or listing is None:
            raise workspace_changed()
        return listing

    def read(self, paths: Iterable[bytes]) -> Generator[tuple[Entry, bytes | BinaryIO], None, None]:
        path = b""
        try:
            with Folder(self._index.top) as own, Folder(self._top_of_untouched()) as untouched:
                for path in paths:
                    entry = self._index.entry(path)
                    if entry is None or entry.kind != FILE:
                        raise workspace_changed()
                    folder = own if path in self._index.touched else untouched
                    yield entry, folder.open(path) if entry.size > BLOCK_BYTES else folder.read_start(path, entry.size)
        except OSError as failure:
            if is_absent(failure):
                raise workspace_changed() from None
            raise path_failed("read", path, failure) from None

    def prepare_restore(self, token: str, incoming: Incoming) -> Callable[[], str]:
        self._refresh_before_write()
        if token != self._index.token:
            raise workspace_changed()

        def restore() -> str:
            self._restore(incoming)
            restored = self._index.token
            self._mark_what_was_not_restored(incoming)
            return restored

        return restore

    def prepare_merge(self, incoming: Incoming, mark_conflicts: bool) -> PreparedMerge:
        self.refresh()
        with Folder(self._index.top) as folder:
            merge = FileMerge(incoming, folder, OnConflict.MARK if mark_conflicts else OnConflict.SPARE_IGNORED)
        paths = [write.path for write in merge.writes if not self._is_hidden(write.path)]
        return PreparedMerge(merge.conflicts, lambda: self._write_merge(merge), paths, merge.spared)

    def begin_step(self, *, is_command: bool) -> None:
        """What has changed before the step must not count as its doing."""
        touched, complete = self._watcher.peek()
        if self._must_scan or touched or not complete:
            self._refresh_if_readable(by_step=False)
        if is_command:
            self._command_ran = True
            self._top_mode = self._read_top_mode()
        self._backdated.begin_step()
        self._index.forget_previous()
        self._notice_finder.begin()

    def probe(self, given: bytes) -> PathStatus | None:
        """It needs no lock. None if only a command can tell."""
        with Folder(self._index.top) as folder:
            return probe_path(folder, self.mount, given)

    def run_file_tool(self, step: Step) -> RunToolResponse:
        with Folder(self._index.top) as folder:
            plan = plan_tool(step, folder, bytes(self.mount.seen_at), self._index.scope.without_git)
        if plan.changes:
            self._refresh_before_write()
            self._write(plan.changes, plan, {})
        return RunToolResponse(
            exit_code=1 if plan.failed else 0,
            output=plan.output[:MAX_OUTPUT_BYTES],
            output_truncated=len(plan.output) > MAX_OUTPUT_BYTES,
            touched_paths=plan.touched,
        )

    def drain(self) -> None:
        """Called often while a command runs."""
        self._watcher.drain()
        self._notice_finder.drain()

    @property
    def write_count(self) -> int | None:
        """Grows with each write that `drain` or an update learns of. None if they cannot tell."""
        return self._watcher.event_count if self._watcher.is_watching else None

    def expect_unreported(self, held: Collection[HeldFile], *, are_all: bool) -> None:
        """Has files read again that a process which lives on may have written through `mmap`."""
        paths = self._held_file_finder.paths_of(held)
        # The report that one was closed is lost if the kernel's queue has overflowed.
        self._watcher.add_unreported(paths | self._held_before, are_all=are_all)
        self._held_before = paths

    def undo_forbidden_changes(self, started: int) -> None:
        """No checkpoint holds the top folder's mode, so a rollback could not take a change to it back."""
        if self._read_top_mode() != self._top_mode:
            self.mount.folder.chmod(self._top_mode)

    def end_command(self, started: int, *, must_update: bool) -> None:
        """Updates the index if `notices` needs that. `written_since` always does, so it takes `must_update`."""
        if not must_update and self._was_ordinary_command(started):
            return
        if not self._watcher.is_watching or file_clock() - started > _SHORT_COMMAND_NANOSECONDS:
            next_tick()  # A file that is stamped in the present one would be read again by the next scan.
        self._refresh_if_readable(by_step=True)
        if not self._must_scan:
            self._repair_after_command(started)

    def notices(self) -> list[Notice]:
        """What the step did that cannot be kept. There are none while a path is unreadable: then none of it can."""
        if self._must_scan:
            return []
        return as_notices(self._resource, self._find_notices())

    def written_since(self, clock: int) -> list[bytes]:
        """The files that were written, even with the bytes that they had. If unknown or too many: the top folder."""
        if self._must_scan:
            return [b""]
        written = []
        with Folder(self._index.top) as folder:
            for path in self._index.last_read:
                status = folder.stat(path)
                if status is not None and status.st_ctime_ns >= clock:
                    written.append(path)
        return sorted(written) if len(written) <= _MOST_WRITTEN else [b""]

    @abstractmethod
    def _watch(self) -> None:
        """Has the watcher watch every folder, if it can be trusted here."""

    @abstractmethod
    def _index_updated(self, read: Iterable[bytes], by_step: bool) -> None:
        """The index is up to date, and has read these files anew."""

    @abstractmethod
    def _refresh_before_write(self) -> None: ...

    @abstractmethod
    def _restore(self, incoming: Incoming) -> None: ...

    @abstractmethod
    def _write_files(self, folder: Folder, changes: list[Change], content: Content, retimed: set[bytes]) -> None:
        """Also makes sure that the times of the `retimed` paths can be set."""

    @abstractmethod
    def _was_ordinary_command(self, started: int) -> bool:
        """Whether it is sure, without updating the index, to need no notice and no repair."""

    @abstractmethod
    def _find_notices(self) -> PathsByNotice: ...

    def _repair_after_command(self, started: int) -> None:
        if times := self._backdated.new_times(started, bool(self.excluded_paths)):
            with Folder(self._index.top) as folder:
                set_times(folder, times)
            self._index.update(times)
            self._index_updated(times, by_step=True)

    def _write_merge(self, merge: FileMerge) -> None:
        self._write(merge.writes, merge, merge.times)

    def _write(self, changes: list[Change], content: Content, times: Mapping[bytes, FileTime]) -> None:
        """The index is up to date, and these writes make no hard links, so the watcher's doubts can be dropped."""
        if not changes and not times:
            return
        self._must_scan = True
        written = {change.path for change in changes}
        with Folder(self._index.top) as folder:
            self._write_files(folder, changes, content, retimed=times.keys() - written)
            set_times(folder, times)
        _, all_watched = self._watcher.take()
        self._index.update(written | times.keys())
        self._index_updated(written | times.keys(), by_step=True)
        if not all_watched:
            self._watch()
        self._must_scan = False

    def _mark_what_was_not_restored(self, incoming: Incoming) -> None:
        """The next capture then reports a folder that excluded paths keep, or a time that the disk cannot hold."""
        for path, _, new in incoming.changes:
            if self._index.entry(path) != new or (is_kind(new, FILE) and path not in incoming.times):
                self._index.mark(path)
        for path, time in incoming.times.items():
            if self._index.listed(path).modify_time != time.nanoseconds:
                self._index.mark(path)

    def _refresh_if_readable(self, by_step: bool) -> None:
        with suppress(FailedPreconditionError):  # The next capture reports the path that cannot be read.
            self.refresh(by_step=by_step)

    def _top_of_untouched(self) -> bytes:
        """Where to read the files that are as the index started. Opening one through an overlay costs twice as much."""
        base = self._folder.overlay_base
        if base is None or self._must_scan or self._command_ran:
            return self._index.top
        touched, complete = self._watcher.peek()
        return bytes(base) if complete and not touched else self._index.top

    def _is_hidden(self, path: bytes) -> bool:
        return path.partition(b"/")[0] in self._hidden

    def _read_top_mode(self) -> int:
        with reading(b""):
            return stat.S_IMODE(self.mount.folder.stat().st_mode)
