"""A plan's running server, with all that watches it. A cut turns what has happened on it into files."""

from __future__ import annotations

import os
import shutil
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

from takeback.sandbox.v1.recording_pb2 import Record
from takeback_sandbox.databases.engine import LockTimeoutError
from takeback_sandbox.databases.postgres.catalog import list_schema, list_schema_in_detail
from takeback_sandbox.databases.postgres.connection import PostgresConnection
from takeback_sandbox.databases.statement_log import encode, name_at
from takeback_sandbox.process.database_ports import Acceptor
from takeback_sandbox.rehearsal.additions import Additions
from takeback_sandbox.rehearsal.copies.log import read_segments
from takeback_sandbox.rehearsal.copies.running import CopyMachinery, RunningCopy
from takeback_sandbox.rehearsal.copies.seed import default_settings
from takeback_sandbox.rehearsal.copies.server import SOCKET_NAME, Watch, socket_url
from takeback_sandbox.rehearsal.proxy.recorder import Recorder
from takeback_sandbox.rehearsal.proxy.relay import Unobserved, relay
from takeback_sandbox.rehearsal.proxy.startup import Startup, serve_client
from takeback_sandbox.rehearsal.recording.file import write_record
from takeback_sandbox.rehearsal.recording.sequences import Position, all_positions
from takeback_sandbox.rehearsal.review import warnings
from takeback_sandbox.rehearsal.review.decoding import Decoder
from takeback_sandbox.rehearsal.review.entry import Committed, Past, make_entry
from takeback_sandbox.rehearsal.review.rows import EarlierRows
from takeback_sandbox.rehearsal.state import LOG, RECORDINGS, RehearsalFiles

_WAIT_SECONDS = 2
# Its commit has the server write out the log up to there.
_RESTORE_POINT = """
SELECT json_build_array(pg_logical_emit_message(true, 'takeback', '') - '0/0', pg_current_xact_id()::xid::text)
"""


class CommitUnderWayError(Exception):
    """A connection may be committing, so no moment can be named at which the log and the recording agree."""


def start_copy(machinery: CopyMachinery, files: RehearsalFiles, watch: Watch) -> RunningCopy:
    files.log_end()  # It raises if the log does not follow on from a base.
    assert files.state.base is not None
    return RunningCopy(machinery, files.state.base, files.log(), watch)


class RecordedCopy:
    def __init__(self, machinery: CopyMachinery, files: RehearsalFiles, watch: Watch) -> None:
        self._machinery = machinery
        self._files = files
        self._watch = watch
        self._connection_count = 0
        self._was_used = False
        self.last_used = time.monotonic()
        with ExitStack() as cleanup:
            self.copy = cleanup.enter_context(closing(start_copy(machinery, files, watch)))
            database = self.copy.about.database
            self._connection = cleanup.enter_context(closing(self.copy.server.administer(database)))
            self._encoding: str = self._connection.value("SELECT to_json(getdatabaseencoding())")
            self._decoder = Decoder(self._connection)
            _, self._last_cut_id = self._connection.value(_RESTORE_POINT)
            self._schema = list_schema(self._connection)
            self._earlier_rows = cleanup.enter_context(closing(EarlierRows(self.copy.server.administer(database))))
            self.recorder = Recorder(
                self._connection, self.copy.about.seed_time, self.copy.folder, self._earlier_rows.release
            )
            cleanup.enter_context(closing(self.recorder))
            self._writers_at_cut = self.recorder.finished_writers()
            self._cleanup = cleanup.pop_all()

    @property
    def is_idle(self) -> bool:
        """Whether it has no connection, and no commit that a cut has yet to take."""
        return not (self._connection_count or self.recorder.has_writes or self.recorder.failure)

    @property
    def may_have_changed(self) -> bool:
        return bool(self._connection_count) or self._was_used

    def serve(self, client: socket.socket, startup: Startup, *, is_script: bool = False) -> None:
        """Whatever user a client names, it is the role that Apply will use."""
        about = self.copy.about
        changes = {b"user": about.role.encode()}
        with self._connected() as server:
            if startup.is_cancel or startup.database != about.database.encode():
                server.sendall(startup.encode(changes))
                relay(client, server, Unobserved())
                return
            settings = [*self._own_defaults(), *startup.settings()]
            with self.recorder.observing(client, settings, is_script=is_script) as observer:
                server.sendall(startup.encode(changes | {b"takeback.highest_table": b"%d" % about.highest_table}))
                relay(client, server, observer)

    @contextmanager
    def own_url(self, *, is_script: bool) -> Iterator[str]:
        """Takeback's own way in, which is recorded like any other."""
        with ExitStack() as cleanup:
            path = self.copy.folder / "entrance"
            path.mkdir()
            cleanup.callback(shutil.rmtree, path)
            folder = os.open(path, os.O_PATH | os.O_DIRECTORY)
            cleanup.callback(os.close, folder)
            listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(f"/proc/self/fd/{folder}/{SOCKET_NAME}")
            listener.listen()

            def serve(client: socket.socket) -> None:
                serve_client(client, lambda startup: self.serve(client, startup, is_script=is_script))

            cleanup.enter_context(closing(Acceptor(listener, serve)))
            yield socket_url(folder, self.copy.about.role, self.copy.about.database)

    def cut(self, additions: Additions) -> None:
        """Adds the log since the last cut, and an entry if the database has changed. It may add nothing."""
        recorder = self.recorder
        with recorder.lock:
            if not recorder.wait_for_commits(_WAIT_SECONDS):
                raise CommitUnderWayError
            if recorder.has_writes or recorder.has_rolled_back or recorder.finished_writers() != self._writers_at_cut:
                self._cut(additions)
            else:
                recorder.take(additions.new_path())
            self._was_used = False

    def close(self) -> None:
        with self.recorder.lock:
            self.recorder.fail("its server was stopped")
            self._cleanup.close()

    def _own_defaults(self) -> list[tuple[bytes, bytes]]:
        """What a new connection has, and Apply's has not: what the plan has set for the database, and its encoding."""
        about = self.copy.about
        with self.recorder.lock:
            found = default_settings(self._connection, about.role)
        defaults = {name: value for name, value in found.items() if about.settings.get(name) != value}
        if self._encoding != "UTF8":
            defaults["client_encoding"] = found.get("client_encoding", self._encoding)
        return [(name.encode(), value.encode()) for name, value in defaults.items()]

    @contextmanager
    def _connected(self) -> Iterator[socket.socket]:
        with self.recorder.lock:
            if self.recorder.failure:
                raise ConnectionAbortedError(self.recorder.failure)
            server = self.copy.server.open_socket()
            self._connection_count += 1
        try:
            with server:
                yield server
        finally:
            with self.recorder.lock:
                self._connection_count -= 1
                self._was_used = True
                self.last_used = time.monotonic()

    def _cut(self, additions: Additions) -> None:
        recorder = self.recorder
        connection = self._connection
        try:
            sequences = self._settle_sequences()
            schema = self._schema
            if recorder.changes_schema:
                schema = list_schema_in_detail(connection, self._last_cut_id, self.copy.about.role)
        except LockTimeoutError:  # An open transaction has locked what the last one has changed.
            raise CommitUnderWayError from None
        end, cut_id = connection.value(_RESTORE_POINT)
        if not recorder.is_between_commits():
            raise CommitUnderWayError
        with ThreadPoolExecutor(1, "decoding") as thread:
            decoding = thread.submit(self._decoder.decode, end)
            self._add_log(additions, end)
        rows = decoding.result()
        if not recorder.is_running_anything:
            self._decoder.skip_to_present(end)
        has_writes = recorder.has_writes
        known_warnings = self._warnings()
        recording = additions.new_path()
        recorder.take(recording)
        if has_writes:
            committed = Committed(recording, rows, self._schema, schema, recorder.sequences, sequences)
            self._add_entry(additions, committed, known_warnings)
        elif rows:
            recorder.fail(f"rows of {rows[0].table} were changed by a way that is not recorded")
        recorder.sequences = sequences
        self._schema = schema
        self._last_cut_id = cut_id
        self._earlier_rows.renew()
        self._writers_at_cut = recorder.finished_writers()

    def _add_log(self, additions: Additions, end: int) -> None:
        log_end = self._files.log_end()
        for data in read_segments(self.copy.files, log_end.position, end):
            piece = additions.take_bytes(data)
            additions.edits[LOG + log_end.next_name.encode()] = piece
            log_end = log_end.after(piece)

    def _settle_sequences(self) -> dict[int, Position]:
        """The log has a sequence up to 32 values ahead, unless it is set. Work that left nothing gives its ids back."""
        recorder = self.recorder
        earlier = recorder.sequences
        found = all_positions(self._connection)
        moved = [now for oid, now in found.items() if now != earlier.get(oid)]
        if not recorder.has_writes:
            if not recorder.has_open_transaction:
                self._set([earlier[now.oid] for now in moved if now.oid in earlier])
            return earlier
        if not recorder.is_running_anything:
            self._set(moved)
        return earlier | found

    def _set(self, positions: list[Position]) -> None:
        if positions:
            self._connection.script(";".join(position.setting_command for position in positions))

    def _warnings(self) -> list[str]:
        """Those that the recording itself gives no sign of."""
        found = [warnings.WITHOUT_ROWS] if self.copy.about.schema_only else []
        if self.recorder.has_uncompared_reads:
            found.append(warnings.UNCOMPARED_READS)
        return found

    def _add_entry(self, additions: Additions, committed: Committed, known_warnings: list[str]) -> None:
        past = Past(self.copy.about.highest_table, self._earlier_rows, self._files.statements, self._connect_to_past)
        statement, header = make_entry(self._connection, committed, past)
        statement.rehearsal.warnings.extend(known_warnings)
        whole = additions.new_path()
        with whole.open("wb") as file, committed.recording.open("rb") as body:
            write_record(file, Record(header=header))
            shutil.copyfileobj(body, file, 1 << 20)
        recording = additions.take(whole)
        statement.rehearsal.recording = recording.data.hex()
        additions.edits[RECORDINGS + recording.data.hex().encode()] = recording
        entry = additions.take_bytes(encode(statement))._replace(mode=0o644)
        additions.edits[name_at(self._files.journal_length + 1)] = entry

    @contextmanager
    def _connect_to_past(self) -> Iterator[PostgresConnection]:
        with (
            closing(start_copy(self._machinery, self._files, self._watch)) as copy,
            closing(PostgresConnection(copy.url, threading.Event())) as connection,
        ):
            connection.timeout = self._connection.timeout
            connection.script("BEGIN")
            yield connection
