"""The `Strategy` for files. The four file strategies differ only in how its folder is made and scanned."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from takeback.sandbox.v1.transfer_pb2 import IgnoreRules
from takeback.sandbox.v1.workspace_pb2 import RunToolResponse
from takeback.type.v1.step_pb2 import Step
from takeback_sandbox.commands.view import Mount
from takeback_sandbox.files.folder import Folder, is_absent
from takeback_sandbox.files.index import Index
from takeback_sandbox.files.journal import Journal
from takeback_sandbox.files.merge import Merge
from takeback_sandbox.files.tools import MAX_OUTPUT_BYTES, plan_tool
from takeback_sandbox.files.writing import write_changes
from takeback_sandbox.model import FILE, Change, Entry, Listing
from takeback_sandbox.problems import path_failed, workspace_changed
from takeback_sandbox.strategy import Capture, Content, PreparedMerge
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
    def __init__(self, site: Site) -> None:
        self.mount = site.mount
        self._site = site
        self._index = site.index
        self._hidden = [b".git"] if site.ignore_rules is not None else []
        self._journal = Journal(self._index.top)
        self._must_scan = True

    def is_intact(self) -> bool:
        return all(map(os.path.exists, self._site.anchors))

    def drain(self) -> None:
        self._journal.drain()

    def refresh(self, thorough: bool = False) -> None:
        """Brings the index up to date. The journal is an accelerator, and in any doubt the scan is the truth."""
        touched, complete = self._journal.take()
        sure = complete and not (thorough or self._must_scan or self._index.has_unwatched)
        self._must_scan = True  # Stays so if a path cannot be read, since the journal has now forgotten it.
        self._index.distrust(touched)
        self._index.last_read.clear()
        if not sure or self._index.update(touched):
            self._site.scan()
            self._watch()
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

    def prepare_restore(self, token: str, changes: list[Change], content: Content) -> Callable[[], str]:
        if not self.mount.in_place:  # There it would be a second scan, right after the capture's.
            self.refresh()
        if token != self._index.token:
            raise workspace_changed()

        def restore() -> str:
            self._write(changes, content)
            restored = self._index.token
            for change in changes:
                if self._index.entry(change.path) != change.new:  # A folder that excluded paths keep alive.
                    self._index.mark(change.path)
            return restored

        return restore

    def prepare_merge(self, changes: list[Change], content: Content, mark_conflicts: bool) -> PreparedMerge:
        self.refresh()
        with Folder(self._index.top) as folder:
            merge = Merge(changes, content, folder, mark_conflicts)
        return PreparedMerge(merge.conflicts, lambda: self._write(merge.writes, merge))

    def run_file_tool(self, step: Step) -> RunToolResponse:
        with Folder(self._index.top) as folder:
            plan = plan_tool(step, folder, bytes(self.mount.seen_at), self._index.scope.without_git)
        if plan.changes:
            if not self.mount.in_place:
                self.refresh()
            self._write(plan.changes, plan)
        return RunToolResponse(
            exit_code=int(plan.failed),
            output=plan.output[:MAX_OUTPUT_BYTES],
            output_truncated=len(plan.output) > MAX_OUTPUT_BYTES,
            touched_paths=plan.touched,
        )

    def written_since(self, clock: int) -> list[bytes]:
        """The files that were written, even with the bytes that they had. If there are too many: the top folder."""
        try:
            self.refresh()
        except FailedPreconditionError:
            return [b""]  # The next capture reports the path that cannot be read.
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
        self._site.release()

    def _write(self, changes: list[Change], content: Content) -> None:
        """The index is up to date, and these writes make no hard links, so the journal's doubts can be dropped."""
        if not changes:
            return
        self._must_scan = True
        with Folder(self._index.top) as folder:
            write_changes(folder, changes, content)
        _, all_watched = self._journal.take()
        self._index.update(change.path for change in changes)
        if not all_watched:
            self._watch()
        self._must_scan = False

    def _watch(self) -> None:
        if not self.mount.in_place:  # Other programs write there, some in ways that inotify does not report.
            self._journal.watch(self._index.folders.keys())
