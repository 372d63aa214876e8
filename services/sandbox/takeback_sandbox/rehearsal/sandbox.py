"""A database's sandbox that is a private server."""

from __future__ import annotations

import secrets
import shutil
import socket
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

from takeback.sandbox.v1.transfer_pb2 import ApplyOptions
from takeback.sandbox.v1.workspace_pb2 import RunCheckResponse, RunToolResponse
from takeback.type.v1.notice_pb2 import NOTICE_KIND_DATABASE_BUSY, NOTICE_KIND_STATEMENT_LEFT_OUT, Notice
from takeback.type.v1.statement_pb2 import Statement
from takeback_sandbox.databases.engine import StatementError
from takeback_sandbox.databases.output import brief, render
from takeback_sandbox.databases.postgres.connection import ServerError
from takeback_sandbox.databases.statement_log import decode, name_at
from takeback_sandbox.entries import Change, Conflict, ConflictError, Entry, Listing
from takeback_sandbox.errors import workspace_changed
from takeback_sandbox.files.folder import BLOCK_BYTES
from takeback_sandbox.process.database_ports import DatabaseEndpoint
from takeback_sandbox.rehearsal.additions import Additions
from takeback_sandbox.rehearsal.copies.base import About
from takeback_sandbox.rehearsal.copies.running import CopyMachinery
from takeback_sandbox.rehearsal.endpoints import ThrowawayCopy, endpoint_for
from takeback_sandbox.rehearsal.keeper import ServerKeeper
from takeback_sandbox.rehearsal.merge import plan_merge
from takeback_sandbox.rehearsal.proxy.startup import Startup
from takeback_sandbox.rehearsal.recorded_copy import CommitUnderWayError
from takeback_sandbox.rehearsal.replay import apply
from takeback_sandbox.rehearsal.replay.again import run_again
from takeback_sandbox.rehearsal.replay.difference import DifferenceError
from takeback_sandbox.rehearsal.replay.phase_log import PhaseLog
from takeback_sandbox.rehearsal.script import read_script, run_query, run_script
from takeback_sandbox.rehearsal.state import HIDDEN, RECORDINGS, Edits, RehearsalFiles, State
from takeback_sandbox.sandbox import Capture, Content, Incoming, PendingCommit, PreparedMerge
from takeback_shared.contracts.statements import needs_phases, phases_of
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

_READ_ONLY_TRANSACTION = "25006"


@dataclass(frozen=True)
class RealSide:
    """What Apply needs."""

    resource: str
    location: str
    workspace_id: str
    phase_log: PhaseLog
    outdate_copies: Callable[[], None]


class RehearsalSandbox:
    def __init__(self, machinery: CopyMachinery, files: RehearsalFiles, real: RealSide) -> None:
        self._files = files
        self._real = real
        self._keeper = ServerKeeper(machinery, files)
        self._states: dict[str, State] = {}
        """The state at each token that a caller may still present, oldest first."""

    @property
    def about(self) -> About | None:
        """None until a workspace that is being rebuilt has been restored."""
        return self._files.state.base.about if self._files.state.base else None

    def endpoint(self) -> DatabaseEndpoint:
        assert self.about is not None
        return endpoint_for(self._real.resource, self.about, self._serve)

    @contextmanager
    def throwaway_endpoint(self) -> Iterator[DatabaseEndpoint]:
        assert self.about is not None
        with closing(ThrowawayCopy(self._keeper.start_throwaway)) as copy:
            yield endpoint_for(self._real.resource, self.about, copy.serve)

    def end_step(self) -> list[Notice]:
        """Saves what a command has committed. If that fails, the next capture says so."""
        name = self._real.resource
        notices = []
        try:
            self._keeper.settle()
        except CommitUnderWayError:
            message = f"A statement is still running on {name}, so its changes will be part of a later checkpoint."
            notices.append(Notice(kind=NOTICE_KIND_DATABASE_BUSY, resource=name, message=message))
        if left_out := self._keeper.take_left_out():
            message = f"{' and '.join(left_out)} ran on the copy of {name} only. Apply leaves that out."
            notices.append(Notice(kind=NOTICE_KIND_STATEMENT_LEFT_OUT, resource=name, message=message))
        return notices

    def stop_if_idle(self, seconds: float) -> None:
        self._keeper.stop_if_idle(seconds)

    def is_intact(self) -> bool:
        return self._files.is_intact()

    def capture(self, since: str, thorough: bool) -> Capture:
        with suppress(CommitUnderWayError):  # The state stays as it was at the last cut.
            self._keeper.settle()
        self._keeper.require_sound()
        known = since in self._states
        if known:
            for older in list(takewhile(lambda token: token != since, self._states)):
                del self._states[older]
        token = self._token()
        return Capture(token, self.entries(token, since if known else ""), incremental=known, hidden=[HIDDEN])

    def entries(self, token: str, since: str) -> Listing:
        self._require_present(token)
        if since and since not in self._states:
            raise workspace_changed()
        return self._files.state.changes_from(self._states.get(since))

    def read(self, paths: Iterable[bytes]) -> Generator[tuple[Entry, bytes | BinaryIO], None, None]:
        for path in paths:
            entry = self._files.state.entry_at(path)
            if entry is None or not entry.data:
                raise workspace_changed()
            file = self._files.path_of(path)
            yield entry, file.open("rb") if entry.size > BLOCK_BYTES else file.read_bytes()

    def prepare_restore(self, token: str, incoming: Incoming) -> Callable[[], str]:
        self._require_present(token)

        def restore() -> str:
            earlier = self._files.state.base
            self._rewrite({change.path: change.new for change in incoming.changes}, incoming.content)
            if self._files.state.base != earlier and not self._files.journal_length:
                # A rebase: the new copy holds the phases that were committed.
                self._real.phase_log.conclude(self._real.workspace_id)
            return self._token()

        return restore

    def prepare_merge(self, incoming: Incoming, mark_conflicts: bool) -> PreparedMerge:
        content = incoming.content
        try:
            merge = plan_merge(self._files, incoming.changes)
            edits = merge.edits
            if merge.to_run_again:
                additions = self._run_again(merge.to_run_again, content)
                content = additions
                edits = additions.edits
        except ConflictError as failure:
            return PreparedMerge(failure.conflicts, lambda: None)
        visible = [path for path in edits if not path.startswith(HIDDEN)]
        return PreparedMerge([], lambda: self._rewrite(edits, content) if edits else None, visible)

    def run(self, statement: str, timeout: float, side_effects: bool) -> RunToolResponse:
        """Nothing that it does can reach beyond the copy, so it needs no leave for side effects."""
        script = read_script(statement)
        keeper = self._keeper
        keeper.interrupted.clear()
        with keeper.lock:
            had_uncut_work = keeper.has_uncut_work
            try:
                with keeper.running().own_url(is_script=True) as url:
                    result = run_script(url, script, timeout, keeper.interrupted)
            except StatementError as failure:
                self._discard_script(had_uncut_work)
                return RunToolResponse(exit_code=1, output=_explain(failure))
            length = self._files.journal_length
            notices = self.end_step()
        entry = self._files.last_statement() if self._files.journal_length > length else Statement()
        return RunToolResponse(output=render(result, entry, ()), output_truncated=result.truncated, notices=notices)

    def check(self, statement: str, timeout: float) -> RunCheckResponse:
        keeper = self._keeper
        keeper.interrupted.clear()
        try:
            try:
                with keeper.lock:
                    rows = run_query(keeper.running().copy.url, statement, timeout, keeper.interrupted, read_only=True)
            except ServerError as failure:
                if failure.code != _READ_ONLY_TRANSACTION:
                    raise
                with closing(keeper.start_throwaway()) as copy:
                    rows = run_query(copy.url, statement, timeout, keeper.interrupted, read_only=False)
        except StatementError as failure:
            return RunCheckResponse(exit_code=1, output=_explain(failure))
        return RunCheckResponse(rows=rows.to_proto())

    def interrupt(self) -> None:
        self._keeper.interrupted.set()

    def prepare_commit(self, changes: list[Change], content: Content, options: ApplyOptions) -> PendingCommit:
        entries = []
        for position, change in enumerate(sorted(changes), start=1):
            if change.old or not change.new or change.path != name_at(position):
                problem = "cannot be applied: a journal applies whole, from its start"
                raise ConflictError([Conflict(change.path, problem)])
            entries.append(_statement(change, content))
        if needs_phases(entries) and not options.in_phases:
            raise FailedPreconditionError(
                Reason.NEEDS_PHASES,
                f"The plan's statements on {self._real.resource} cannot all be in one transaction, so they cannot be "
                "applied wholly or not at all. Review its phases, and set `in_phases` to commit them one by one.",
            )
        names = [RECORDINGS + entry.rehearsal.recording.encode() for entry in entries]
        if not all(map(self._files.state.entry_at, names)):
            raise workspace_changed()
        self._keeper.interrupted.clear()
        return apply.prepare(
            apply.ApplyJob(
                location=self._real.location,
                recordings=[self._files.path_of(name) for name in names],
                drift_percent=options.allow_drift_percent,
                workspace_id=self._real.workspace_id,
                phase_count=len(phases_of(entries)),
                phase_log=self._real.phase_log,
                on_phase=self._real.outdate_copies,
                stop=self._keeper.interrupted,
            )
        )

    def close(self) -> None:
        self._keeper.close()

    def _serve(self, client: socket.socket, startup: Startup) -> None:
        self._keeper.running().serve(client, startup)

    def _rewrite(self, edits: Edits, content: Content) -> None:
        with self._keeper.lock:
            if edits or self._keeper.has_uncut_work:
                self._keeper.stop()
            self._files.write(edits, content)

    def _discard_script(self, had_uncut_work: bool) -> None:
        """Its earlier statements have been committed one by one, and only a new server is without them."""
        if not had_uncut_work:
            self._keeper.discard_uncut_work()
        self.end_step()

    def _run_again(self, entries: Sequence[Change], content: Content) -> Additions:
        """On a server beside the plan's own, so that a conflict changes nothing."""
        additions = Additions(self._files.folder / "merged")
        recordings = [_save(content, _statement(change, content), additions.new_path()) for change in sorted(entries)]
        with closing(self._keeper.start_recorded()) as copy:
            try:
                with copy.own_url(is_script=False) as url:
                    run_again(url, recordings, self._keeper.interrupted)
                copy.cut(additions)
            except (DifferenceError, StatementError) as failure:
                raise ConflictError([Conflict(entries[0].path, brief(str(failure), 600))]) from failure
        return additions

    def _token(self) -> str:
        latest = next(reversed(self._states), "")
        if self._states.get(latest) != self._files.state:
            latest = secrets.token_hex(16)
            self._states[latest] = self._files.state
        return latest

    def _require_present(self, token: str) -> None:
        if self._states.get(token) != self._files.state:
            raise workspace_changed()


def _statement(change: Change, content: Content) -> Statement:
    assert change.new is not None
    with content.open(change.new.data) as file:
        return decode(change.path, file.read())


def _save(content: Content, entry: Statement, path: Path) -> Path:
    with content.open(bytes.fromhex(entry.rehearsal.recording)) as source, path.open("wb") as target:
        shutil.copyfileobj(source, target)
    return path


def _explain(failure: StatementError) -> bytes:
    return f"The statement failed: {brief(str(failure), 2000).rstrip('.')}.\n".encode()
