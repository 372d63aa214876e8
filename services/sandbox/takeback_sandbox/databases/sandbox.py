"""A database's sandbox, seen by checkpoints as the files of its journal."""

from __future__ import annotations

import io
import secrets
from collections.abc import Callable, Generator, Iterable
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

from takeback.sandbox.v1.transfer_pb2 import ApplyOptions
from takeback.sandbox.v1.workspace_pb2 import RunCheckResponse, RunToolResponse
from takeback_sandbox.databases import commit
from takeback_sandbox.databases.engine import DatabaseEngine, DatabaseLimits
from takeback_sandbox.databases.runner import StatementRunner
from takeback_sandbox.databases.statement_log import StatementLog, decode, name_at, position_of
from takeback_sandbox.entries import Change, Conflict, ConflictError, Entry, Listed, Listing
from takeback_sandbox.errors import workspace_changed
from takeback_sandbox.files.folder import BLOCK_BYTES
from takeback_sandbox.sandbox import Capture, Content, Incoming, PendingCommit, PreparedMerge


class StatementLogSandbox:
    def __init__(self, database: DatabaseEngine, folder: Path, limits: DatabaseLimits) -> None:
        self._database = database
        self._limits = limits
        self._statement_log = StatementLog(folder / "journal")
        self._runner = StatementRunner(database, self._statement_log, limits)
        self._states: dict[str, list[Entry]] = {}
        """The journal's entries at each token that a caller may still present, oldest first."""

    def is_intact(self) -> bool:
        return (
            self._statement_log.path(len(self._statement_log)) if self._statement_log else self._statement_log.folder
        ).exists()

    def capture(self, since: str, thorough: bool) -> Capture:
        known = since in self._states
        if known:
            for older in list(takewhile(lambda token: token != since, self._states)):
                del self._states[older]
        token = self._token()
        return Capture(token, self.entries(token, since if known else ""), incremental=known)

    def entries(self, token: str, since: str) -> Listing:
        self._require_present(token)
        if since and since not in self._states:
            raise workspace_changed()
        old = self._states.get(since, [])
        new = self._statement_log.entries
        changed = [Listed(name_at(at + 1), entry) for at, entry in enumerate(new) if old[at : at + 1] != [entry]]
        return changed + [Listed(name_at(at + 1), None) for at in range(len(new), len(old))]

    def read(self, paths: Iterable[bytes]) -> Generator[tuple[Entry, bytes | BinaryIO], None, None]:
        for path in paths:
            position = int(path[:8]) if path[:8].isdigit() else 0
            if not 0 < position <= len(self._statement_log) or path != name_at(position):
                raise workspace_changed()
            data = self._statement_log.read(position)
            yield self._statement_log.entries[position - 1], io.BytesIO(data) if len(data) > BLOCK_BYTES else data

    def prepare_restore(self, token: str, incoming: Incoming) -> Callable[[], str]:
        self._require_present(token)
        write = self._prepare_rewrite(incoming.changes, incoming.content)
        if write is None:
            raise workspace_changed()

        def restore() -> str:
            write()
            return self._token()

        return restore

    def prepare_merge(self, incoming: Incoming, mark_conflicts: bool) -> PreparedMerge:
        """Statements depend on all before them, so only changes at the journal's end can merge."""
        needed = [change for change in incoming.changes if self._entry_at(change.path) != change.new]
        misfits = [change for change in needed if self._entry_at(change.path) != change.old]
        rewritten = [change for change in needed if change.old and change.new]
        write = None if misfits or rewritten else self._prepare_rewrite(needed, incoming.content)
        if write is None:
            reason = "is a statement that cannot be moved past others; correct its step instead"
            return PreparedMerge([Conflict(change.path, reason) for change in misfits or needed], lambda: None)
        return PreparedMerge([], write, [change.path for change in needed])

    def run(self, statement: str, timeout: float, side_effects: bool) -> RunToolResponse:
        return self._runner.run(statement, timeout, side_effects)

    def check(self, statement: str, timeout: float) -> RunCheckResponse:
        return self._runner.check(statement, timeout)

    def interrupt(self) -> None:
        self._runner.stop.set()

    def prepare_commit(self, changes: list[Change], content: Content, options: ApplyOptions) -> PendingCommit:
        entries = []
        for position, change in enumerate(sorted(changes), start=1):
            if change.old or not change.new or change.path != name_at(position):
                raise ConflictError(
                    [Conflict(change.path, "cannot be applied: a journal applies whole, from its start")]
                )
            entries.append(decode(change.path, _read(content, change.new)))
        self._runner.close_transaction()  # Otherwise the replay would wait for this sandbox's own locks.
        self._runner.stop.clear()
        try:
            pending = commit.prepare(self._database, entries, self._limits, self._runner.stop)
        except ConflictError as failure:
            # The statement has to run again, and on stale data it would only conflict again.
            if any(conflict.path for conflict in failure.conflicts):
                self._database.refresh()
            raise
        self._database.refresh()  # A plan that stays open after a partial Apply must see what that commits.
        return pending

    def close(self) -> None:
        self.interrupt()
        self._runner.close_transaction()

    def _token(self) -> str:
        latest = next(reversed(self._states), "")
        if self._states.get(latest) != self._statement_log.entries:
            latest = secrets.token_hex(16)
            self._states[latest] = list(self._statement_log.entries)
        return latest

    def _require_present(self, token: str) -> None:
        if self._states.get(token) != self._statement_log.entries:
            raise workspace_changed()

    def _entry_at(self, path: bytes) -> Entry | None:
        position = position_of(path)
        return self._statement_log.entries[position - 1] if 0 < position <= len(self._statement_log) else None

    def _prepare_rewrite(self, changes: list[Change], content: Content) -> Callable[[], None] | None:
        """What makes these changes to the journal, or None if they would leave a gap in it."""
        if not changes:
            return lambda: None
        changed = {position_of(change.path): change.new for change in changes}
        keep = min(min(changed) - 1, len(self._statement_log))
        added = {
            at: self._statement_log.read(at)
            for at in range(keep + 1, len(self._statement_log) + 1)
            if at not in changed
        }
        added |= {at: _read(content, entry) for at, entry in changed.items() if entry}
        if keep < 0 or sorted(added) != list(range(keep + 1, keep + 1 + len(added))):
            return None

        def write() -> None:
            # Nothing is replayed here, so that a rollback works whatever has become of the real database.
            self._runner.rewind(keep)
            self._statement_log.rewrite(keep, added)

        return write


def _read(content: Content, entry: Entry) -> bytes:
    with content.open(entry.data) as file:
        return file.read()
