"""Puts the transactions of all connections to one copy into one file, in the order of their commits."""

from __future__ import annotations

import itertools
import select
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from takeback.sandbox.v1.recording_pb2 import RecordedTransaction, SequenceRange
from takeback_sandbox.databases.engine import StatementError
from takeback_sandbox.databases.postgres.connection import PostgresConnection, array
from takeback_sandbox.rehearsal.proxy.buffer import RecordBuffer
from takeback_sandbox.rehearsal.proxy.exchange import Exchange
from takeback_sandbox.rehearsal.proxy.recording_file import RecordingFile
from takeback_sandbox.rehearsal.proxy.run import UserType
from takeback_sandbox.rehearsal.proxy.session import Session
from takeback_sandbox.rehearsal.proxy.wire import FIRST_USER_TYPE, ProtocolError
from takeback_sandbox.rehearsal.recording.sequences import all_positions
from takeback_sandbox.rehearsal.recording.shapes import CLOCK_FUNCTIONS, Role, Shape
from takeback_shared.errors import TakebackError

_T = TypeVar("_T")
# How long the server may take to give up the work of a client that has gone.
_ENDING_SECONDS = 60
_RANDOM_COLUMNS = """
SELECT to_json(ARRAY(
  SELECT adnum FROM pg_attrdef, regexp_matches(adbin::text, ':funcid ([0-9]+)', 'g') called
  JOIN pg_proc p ON p.oid = called[1]::oid WHERE adrelid = {table} AND provolatile <> 'i'))
"""
_PLAIN_COLUMNS = """
SELECT to_json(ARRAY(
  SELECT attnum FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
  WHERE c.oid = {table} AND relkind IN ('r', 'p') AND NOT atthasdef AND atttypid < {first_user_id}
  AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal)
  AND lower(attname) <> ALL (ARRAY(
    SELECT unnest(words) FROM pg_proc p, regexp_split_to_array(lower(prosrc), '\\W+') words
    WHERE p.oid >= {first_user_id} AND words && {clock}::text[]))))
"""
_COMMITTING_PROCEDURES = """
SELECT to_json(EXISTS (
  SELECT FROM pg_proc WHERE prokind = 'p' AND lower(proname) = ANY ({names})
  AND prosrc ~* '\\m(commit|rollback|call)\\M'))
"""
_IN_THEIR_TRANSACTIONS = """
SELECT to_json(count(*)) FROM pg_stat_activity
WHERE pid = ANY ({pids}) AND coalesce(backend_xid, backend_xmin) IS NOT NULL
"""
_TYPE = """
SELECT (SELECT json_build_array(typtype = 'e' OR typname = 'citext', typcategory IN ('A', 'C'))
        FROM pg_type WHERE oid = {type_id})
"""
_HAS_ONLY_READ = """
SELECT to_json(EXISTS (SELECT FROM pg_stat_get_activity({pid}) WHERE backend_xid IS NULL AND xact_start IS NOT NULL))
"""


class RecordedConnection:
    """The relay's observer. All of its work is done under the recorder's lock."""

    def __init__(self, recorder: Recorder, session: Session, client: socket.socket) -> None:
        self.session = session
        self.exchange = Exchange(session)
        self._recorder = recorder
        self._client = client

    def from_client(self, data: bytes) -> bytes:
        with self._recorder.lock:
            return self.exchange.from_client(data)

    def from_server(self, data: bytes) -> bytes:
        return self._recorder.guarded(lambda: self.exchange.from_server(data))

    def abandon(self) -> bool:
        """The server would finish the statement and commit it, with nobody to hear of that."""
        self._recorder.guarded(lambda: self._recorder.cancel(self.session.backend_pid))
        return True

    @property
    def has_lost_its_client(self) -> bool:
        hung_up = select.poll()
        hung_up.register(self._client, select.POLLRDHUP)
        return bool(hung_up.poll(0))

    @property
    def may_be_committing(self) -> bool:
        if self.exchange.is_idle:
            return False
        running = self.exchange.running
        return not self.session.is_explicit or any(run.shape.role is Role.COMMIT for run in running)

    @property
    def commits_only_at_its_end(self) -> bool:
        running = self.exchange.running
        return len(running) == 1 and running[0].shape.is_about_rows


class Recorder:
    """Whoever holds `lock` may use `connection`, and no byte passes on a recorded connection meanwhile."""

    def __init__(
        self, connection: PostgresConnection, seed_time: int, folder: Path, release_snapshot: Callable[[], None]
    ) -> None:
        self.lock = threading.Condition()
        self.connection = connection
        self.folder = folder
        self.seed_time = seed_time
        self.release_snapshot = release_snapshot
        self.failure = ""
        """Why the copy holds something that the recording does not, if it does."""
        self.left_out: set[str] = set()
        self.sequences = all_positions(connection)
        """As they stood when the recording began."""
        self.file = RecordingFile(folder / "recording")
        self._connections: set[RecordedConnection] = set()
        self._session_numbers = itertools.count(1)
        self._random_columns: dict[int, Collection[int]] = {}
        self._plain_columns: dict[int, Collection[int]] = {}
        self._user_types: dict[int, UserType] = {}
        self._has_dropped_reads = False
        self.changes_schema = False
        self.has_rolled_back = False

    @property
    def has_writes(self) -> bool:
        return self.file.has_writes

    @property
    def has_uncompared_reads(self) -> bool:
        """Whether a write may rest on rows that the recording does not have, such as an open cursor's next ones."""
        return self._has_dropped_reads or any(each.session.has_uncompared_reads for each in self._connections)

    @property
    def is_running_anything(self) -> bool:
        return any(not each.exchange.is_idle for each in self._connections)

    @property
    def has_open_transaction(self) -> bool:
        return self.is_running_anything or any(each.session.is_in_transaction for each in self._connections)

    @contextmanager
    def observing(
        self, client: socket.socket, settings: Iterable[tuple[bytes, bytes]], *, is_script: bool
    ) -> Iterator[RecordedConnection]:
        with self.lock:
            session = Session(self, next(self._session_numbers), settings, is_script=is_script)
            connection = RecordedConnection(self, session, client)
            self._connections.add(connection)
        try:
            yield connection
        except Exception as failure:
            with self.lock:
                if connection.may_be_committing:
                    self.fail(str(failure))
            raise
        finally:
            with self.lock:
                self._connections.remove(connection)
                self.guarded(connection.exchange.end)

    def guarded(self, work: Callable[[], _T]) -> _T:
        """Does part of the following of the server's answers. If that fails, a commit may have been missed."""
        with self.lock:
            try:
                return work()
            except (ProtocolError, StatementError, TakebackError, OSError, ValueError) as failure:
                self.fail(str(failure))
                raise ProtocolError(f"the connection cannot be recorded: {failure}") from failure
            finally:
                self.lock.notify_all()

    def wait_for_commits(self, seconds: float) -> bool:
        """Waits until no commit can be under way unseen, except at the end of a statement that is still running."""
        deadline = time.monotonic() + seconds
        while True:
            # What a client that has gone has left running belongs before the cut.
            is_ending = any(each.has_lost_its_client for each in self._connections)
            if not is_ending and self.is_between_commits():
                return True
            if time.monotonic() > deadline + (_ENDING_SECONDS if is_ending else 0):
                return False
            self.lock.wait(0.02)

    def is_between_commits(self) -> bool:
        busy = [each for each in self._connections if each.may_be_committing]
        if not busy:
            return True
        if not all(each.commits_only_at_its_end for each in busy):
            return False
        pids = array([str(each.session.backend_pid) for each in busy])
        return bool(self.connection.value(_IN_THEIR_TRANSACTIONS.format(pids=pids)) == len(busy))

    def take(self, target: Path) -> None:
        self.file.take(target)
        self._has_dropped_reads = False
        self.changes_schema = False
        self.has_rolled_back = False

    def cancel(self, backend_pid: int) -> None:
        self.connection.script(f"SELECT pg_cancel_backend({backend_pid})")

    def close(self) -> None:
        with self.lock:
            self.connection.close()
            self.file.close()

    def finished_writers(self) -> str:
        return str(self.connection.value("SELECT to_json(pg_current_snapshot()::text)"))

    def has_only_read(self, backend_pid: int) -> bool:
        return bool(self.connection.value(_HAS_ONLY_READ.format(pid=backend_pid)))

    def random_columns(self, table: int) -> Collection[int]:
        if table not in self._random_columns:
            self._random_columns[table] = self.connection.value(_RANDOM_COLUMNS.format(table=table))
        return self._random_columns[table]

    def plain_columns(self, table: int) -> Collection[int]:
        if table not in self._plain_columns:
            query = _PLAIN_COLUMNS.format(table=table, first_user_id=FIRST_USER_TYPE, clock=array([*CLOCK_FUNCTIONS]))
            self._plain_columns[table] = self.connection.value(query)
        return self._plain_columns[table]

    def user_type(self, type_id: int) -> UserType:
        if type_id not in self._user_types:
            found = self.connection.value(_TYPE.format(type_id=type_id))
            if found is None:  # It has yet to be committed.
                return UserType(is_like_text=False, has_members=True)
            self._user_types[type_id] = UserType(*found)
        return self._user_types[type_id]

    def may_commit_inside(self, shape: Shape) -> bool:
        if shape.start[0] not in ("do", "call"):
            return False
        if shape.names & {"commit", "rollback"}:
            return True
        return bool(self.connection.value(_COMMITTING_PROCEDURES.format(names=array(sorted(shape.names)))))

    def add(self, transaction: RecordedTransaction, records: RecordBuffer, *, changes_schema: bool) -> None:
        if not transaction.only_reads:
            self._add_open_reads()
        self.file.add(transaction, records)
        if changes_schema:
            self.changes_schema = True
            self._random_columns.clear()
            self._plain_columns.clear()

    def note_rollback(self) -> None:
        self.has_rolled_back = True
        self.file.wasted = self.moved_sequences()

    def note_uncompared_reads(self) -> None:
        self._has_dropped_reads = True

    def moved_sequences(self) -> list[SequenceRange]:
        moved = []
        for oid, now in all_positions(self.connection).items():
            earlier = self.sequences.get(oid)
            if earlier is None:
                moved.append(SequenceRange(name=now.name, after=now.value, is_new=True))
            elif earlier.value != now.value:
                moved.append(SequenceRange(name=now.name, before=earlier.value, after=now.value))
        return moved

    def note_left_out(self, what: str) -> None:
        self.left_out.add(what)

    def fail(self, cause: str) -> None:
        self.failure = self.failure or cause

    def _add_open_reads(self) -> None:
        for each in self._connections:
            may_have_only_read = each.session.has_open_reads and each.exchange.is_idle
            if may_have_only_read and self.has_only_read(each.session.backend_pid):
                each.session.hand_over_reads()
            else:
                each.session.note_others_write()
