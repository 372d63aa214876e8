"""The `Strategy` for files. The four file strategies differ only in how its folder is made and scanned."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from takeback.sandbox.v1.transfer_pb2 import IgnoreRules
from takeback.sandbox.v1.workspace_pb2 import RunToolResponse
from takeback.type.v1.notice_pb2 import NOTICE_KIND_ATTRIBUTES_CHANGED, Notice
from takeback.type.v1.step_pb2 import Step
from takeback_sandbox.commands.view import Mount
from takeback_sandbox.files import excluded
from takeback_sandbox.files.backdated import BackdatedFiles
from takeback_sandbox.files.folder import Folder, is_absent
from takeback_sandbox.files.ignored import IgnoredPaths
from takeback_sandbox.files.in_place.originals import Originals
from takeback_sandbox.files.index import Index
from takeback_sandbox.files.journal import Journal
from takeback_sandbox.files.merge import Merge, OnConflict
from takeback_sandbox.files.times import set_times
from takeback_sandbox.files.tools import MAX_OUTPUT_BYTES, plan_tool
from takeback_sandbox.files.unkept import Unkept, as_notices
from takeback_sandbox.files.walk import next_tick
from takeback_sandbox.files.writing import make_time_settable, write_changes
from takeback_sandbox.model import FILE, Change, Entry, FileTime, Listing, is_kind
from takeback_sandbox.problems import path_failed, reading, workspace_changed
from takeback_sandbox.strategy import Capture, Content, Incoming, PreparedMerge
from takeback_shared.errors import FailedPreconditionError

_MOST_SKIPPED = 100
_MOST_WRITTEN = 5000
_ENV = {"PATH": "/usr/bin:/bin"}


@dataclass(frozen=True)
class Site:
    """A folder that a strategy has made."""

    index: Index
    mount: Mount
    scan: Callable[[], None]
    """Brings the index up to date without the journal's help."""
    release: Callable[[], None]
    anchors: tuple[Path, ...]
    """If one of these is gone, so is the sandbox."""
    ignore_rules: IgnoreRules | None
    """Set for a git repository that is not worked on in place. Its `.git` is then hidden."""
    fresh_state: str = ""
    """For a sandbox that was just made: the state that it holds, and that its index lists."""


class FileSandbox:
    def __init__(self, site: Site, originals: Originals | None) -> None:
        """Only a real folder has `originals`."""
        self.originals = originals
        self.mount = site.mount
        self._site = site
        self._index = site.index
        self._hidden = [b".git"] if site.ignore_rules is not None else []
        self._journal = Journal(self._index.top)
        self._unkept = Unkept(self._index, self.mount)
        self._backdated = BackdatedFiles(self._index, IgnoredPaths(self._index, site.ignore_rules))
        self._touched_by_command: set[bytes] = set()
        self._command_ran = False
        self._must_scan = True

    def is_intact(self) -> bool:
        return all(map(os.path.exists, self._site.anchors))

    def drain(self) -> None:
        self._journal.drain()
        self._unkept.drain()

    def refresh(self, thorough: bool = False, by_step: bool = False) -> None:
        """Brings the index up to date. The journal is an accelerator, and in any doubt the scan is the truth."""
        touched, complete = self._journal.take()
        # Only a command writes where nothing is watched.
        may_have_missed = self._index.has_unwatched and self._command_ran
        self._command_ran = False
        sure = complete and not (thorough or self._must_scan or may_have_missed)
        if self.originals and self._must_scan:
            self.originals.distrust()
        self._must_scan = True  # Stays so if a path cannot be read, since the journal has now forgotten it.
        self._index.distrust(touched)
        self._index.last_read.clear()
        if not sure or self._index.update(touched):
            self._site.scan()
            self._watch()
        if self.originals:
            self.originals.observe(self._index.last_read, by_step=by_step)
        self._must_scan = False

    def capture(self, since: str, thorough: bool) -> Capture:
        self.refresh(thorough)
        index, skipped = self._index, sorted(self._index.skipped)[:_MOST_SKIPPED]
        changes = index.changes_since(since)
        if changes is not None:
            return Capture(index.token, changes, incremental=True, hidden=self._hidden, skipped=skipped)
        fresh = self._site.fresh_state and all(path.partition(b"/")[0] in self._hidden for path in index.touched)
        return Capture(
            index.token,
            [item for name in self._hidden for item in index.listing(name)] if fresh else index.listing(),
            source_state=self._site.fresh_state if fresh else "",
            hidden=self._hidden,
            ignore_rules=self._site.ignore_rules,
            skipped=skipped,
        )

    def entries(self, token: str, since: str) -> Listing:
        listing = self._index.changes_since(since) if since else self._index.listing()
        if token != self._index.token or listing is None:
            raise workspace_changed()
        return listing

    def read(self, path: bytes) -> tuple[Entry, BinaryIO]:
        entry = self._index.entry(path)
        if entry is None or entry.kind != FILE:
            raise workspace_changed()
        try:
            with Folder(self._index.top) as folder:
                return entry, folder.open(path)
        except OSError as failure:
            raise (workspace_changed() if is_absent(failure) else path_failed("read", path, failure)) from None

    def prepare_restore(self, token: str, incoming: Incoming) -> Callable[[], str]:
        if not self.mount.in_place:  # There it would be a second scan, right after the capture's.
            self.refresh()
        if token != self._index.token:
            raise workspace_changed()

        def restore() -> str:
            times = self._times_in_place(incoming) if self.mount.in_place else incoming.times
            self._write(incoming.changes, incoming.content, times)
            self._outdate_excluded(incoming.capture_time)
            restored = self._index.token
            # The next capture learns where it fell short: at a folder that excluded paths keep alive, or at a time
            # that the file system cannot hold.
            for path, _, new in incoming.changes:
                if self._index.entry(path) != new or (is_kind(new, FILE) and path not in incoming.times):
                    self._index.mark(path)
            for path, time in incoming.times.items():
                if self._index.listed(path).modify_time != time.nanoseconds:
                    self._index.mark(path)
            return restored

        return restore

    def prepare_merge(self, incoming: Incoming, mark_conflicts: bool) -> PreparedMerge:
        self.refresh()
        with Folder(self._index.top) as folder:
            merge = Merge(incoming, folder, OnConflict.MARK if mark_conflicts else OnConflict.SPARE_IGNORED)

        def write() -> None:
            self._write(merge.writes, merge, merge.times)
            if old_times := [time.nanoseconds for time in merge.times.values() if time.exact]:
                self._outdate_excluded(min(old_times))

        paths = [path for path, _, _ in merge.writes if path.partition(b"/")[0] not in self._hidden]
        return PreparedMerge(merge.conflicts, write, paths, merge.spared)

    @property
    def excluded_paths(self) -> set[bytes]:
        """The outermost ones. The user's own `.git` is out of scope too, but no step writes to it."""
        return self._index.excluded - {b".git"}

    def _outdate_excluded(self, clock: int) -> None:
        """In place, they may be anyone's, and nothing would bring their times back."""
        if not self.mount.in_place:
            excluded.outdate(self._index, clock)

    def _times_in_place(self, incoming: Incoming) -> Mapping[bytes, FileTime]:
        """Excluded files keep their times here. If some may be newer outputs, restored sources must be newer still."""
        with Folder(self._index.top) as folder, reading(b""):
            if not any(excluded.written_since(folder, self.excluded_paths, incoming.capture_time)):
                return incoming.times
        written = {change.path for change in incoming.changes}
        times = {}
        for path, time in incoming.times.items():
            if path in written:
                times[path] = time._replace(exact=path in incoming.ignored)
            elif time.nanoseconds > self._index.listed(path).modify_time:  # No other file's time may go back.
                times[path] = time
        return times

    def run_file_tool(self, step: Step) -> RunToolResponse:
        with Folder(self._index.top) as folder:
            plan = plan_tool(step, folder, bytes(self.mount.seen_at), self._index.scope.without_git)
        if plan.changes:
            if not self.mount.in_place:
                self.refresh()
            self._write(plan.changes, plan, {})
        return RunToolResponse(
            exit_code=int(plan.failed),
            output=plan.output[:MAX_OUTPUT_BYTES],
            output_truncated=len(plan.output) > MAX_OUTPUT_BYTES,
            touched_paths=plan.touched,
        )

    def begin_step(self, *, is_command: bool) -> None:
        """What has changed before the step must not count as its doing."""
        touched, complete = self._journal.peek()
        if self._must_scan or touched or not complete:
            self._refresh_if_readable(by_step=False)
        self._command_ran |= is_command
        self._touched_by_command = set()
        self._backdated.begin_step()
        self._index.forget_previous()
        self._unkept.begin()
        if self.originals:
            self.originals.begin_step()

    def end_command(self, real: Path | None, started: int, *, must_update: bool) -> None:
        """Updates the index if `notices` needs that. `written_since` always does, so it takes `must_update`."""
        touched, complete = self._journal.peek()
        self._touched_by_command = set(touched)
        is_ordinary = complete and self._unkept.is_ordinary(touched, real)
        if is_ordinary and not must_update and not self._backdated.may_have_any(touched, started):
            return
        next_tick()  # A file that is stamped in the present one would be read again by the next scan.
        self._refresh_if_readable(by_step=True)
        if self._must_scan:
            return
        self._touched_by_command.update(listed.path for listed in self._index.previous_listing())
        if self.originals:
            self.originals.give_back_attributes()
        if times := self._backdated.new_times(started, bool(self.excluded_paths)):
            with Folder(self._index.top) as folder:
                set_times(folder, times)
            self._index.update(times)

    def notices(self, resource: str, real: Path | None) -> list[Notice]:
        """What the step did that cannot be kept. There are none while a path is unreadable: then none of it can."""
        if self._must_scan:
            return []
        found = self._unkept.end(real)
        if self.originals:
            found |= self.originals.end_step()
        else:
            found[NOTICE_KIND_ATTRIBUTES_CHANGED] = self._unkept.given_attributes(self._touched_by_command)
        return as_notices(resource, found)

    def written_since(self, clock: int) -> list[bytes]:
        """The files that were written, even with the bytes that they had. If unknown or too many: the top folder."""
        if self._must_scan:
            return [b""]
        with Folder(self._index.top) as folder:
            written = [p for p in self._index.last_read if (found := folder.stat(p)) and found.st_ctime_ns >= clock]
        return sorted(written) if len(written) <= _MOST_WRITTEN else [b""]

    def drop_new_privileges(self, clock: int) -> None:
        """In a folder that root lends to a command, a setuid file that it leaves would run as the folder's owner."""
        if self.mount.in_place and os.geteuid() == 0:
            written = ("-type", "f", "-perm", "/6000", "-newerct", f"@{(clock - 1) // 10**9}.{(clock - 1) % 10**9:09}")
            subprocess.run(
                ["find", self._index.top, "-ignore_readdir_race", *written, "-execdir", "chmod", "ug-s", "{}", "+"],
                env=_ENV,
                check=True,
            )

    def close(self) -> None:
        self._journal.close()
        self._unkept.close()
        self._site.release()

    def _refresh_if_readable(self, by_step: bool) -> None:
        with suppress(FailedPreconditionError):  # The next capture reports the path that cannot be read.
            self.refresh(by_step=by_step)

    def _write(self, changes: list[Change], content: Content, times: Mapping[bytes, FileTime]) -> None:
        """The index is up to date, and these writes make no hard links, so the journal's doubts can be dropped."""
        if not changes and not times:
            return
        self._must_scan = True
        written = {change.path for change in changes}
        with Folder(self._index.top) as folder:
            if self.originals is None:
                write_changes(folder, changes, content)
            else:
                self.originals.write(folder, changes, content)
            for path in times.keys() - written:
                make_time_settable(folder, path, keep_links=self.mount.in_place)
            set_times(folder, times)
        _, all_watched = self._journal.take()
        self._index.update(written | times.keys())
        if self.originals:
            self.originals.observe(written | times.keys(), by_step=True)
        if not all_watched:
            self._watch()
        self._must_scan = False

    def _watch(self) -> None:
        if not self.mount.in_place:  # Other programs write there, some in ways that inotify does not report.
            self._journal.watch(self._index.folders.keys())
