"""Follows one connection's transactions and settings, and hands the recorder each transaction that commits."""

from __future__ import annotations

import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Protocol

from takeback.sandbox.v1.recording_pb2 import RecordedRequest, RecordedTransaction, SequenceRange
from takeback.type.v1.statement_pb2 import COMMIT_NEED_AFTER, COMMIT_NEED_ALONE
from takeback_sandbox.databases.output import brief
from takeback_sandbox.rehearsal.proxy.buffer import RecordBuffer
from takeback_sandbox.rehearsal.proxy.recording_file import RecordingFile
from takeback_sandbox.rehearsal.proxy.run import Catalog, Prepared, Run
from takeback_sandbox.rehearsal.proxy.settings import SessionSettings
from takeback_sandbox.rehearsal.recording.shapes import Role, Shape, as_text, shape_of

LOCK_MODES = (
    "RowExclusiveLock",
    "ShareUpdateExclusiveLock",
    "ShareLock",
    "ShareRowExclusiveLock",
    "ExclusiveLock",
    "AccessExclusiveLock",
)
"""Weakest first."""
_FAILURES_OF_DATA = ("22", "23", "P0")
"""The classes of a bad value, a broken constraint and a function's own exception."""
_CONTROL = (Role.BEGIN, Role.COMMIT, Role.ROLLBACK, Role.SAVEPOINT)
_ROW_WRITES = ("insert", "update", "delete", "merge")


class Sink(Catalog, Protocol):
    """What a session needs of the recorder."""

    folder: Path
    file: RecordingFile

    def finished_writers(self) -> str:
        """A text that changes whenever a transaction that has written ends, in any of the server's databases."""

    def has_only_read(self, backend_pid: int) -> bool:
        """False too if its transaction has ended, since that is then not known."""

    def may_commit_inside(self, shape: Shape) -> bool: ...

    def release_snapshot(self) -> None: ...

    def add(self, transaction: RecordedTransaction, records: RecordBuffer, *, changes_schema: bool) -> None: ...

    def note_uncompared_reads(self) -> None: ...

    def moved_sequences(self) -> list[SequenceRange]:
        """Since the recording began."""

    def note_rollback(self) -> None: ...

    def note_left_out(self, what: str) -> None: ...

    def fail(self, cause: str) -> None:
        """The copy now holds something that the recording does not."""


class _Transaction:
    def __init__(self, header: RecordedTransaction, folder: Path) -> None:
        self.header = header
        self.records = RecordBuffer(folder)
        self.settings: list[RecordedRequest] = []
        """Those that outlast it."""
        self.savepoints: dict[str, int] = {}
        """By name, how many of those there were."""
        self.hides_setting = False
        self.is_plain = True
        """Whether it has had nothing but queries."""
        self.cursors: set[str] = set()
        """Those that it has declared."""
        self.has_unread_rows = False
        self.was_overtaken = False
        """Whether another connection has written since it read."""
        self.locks: dict[int, int] = {}
        self.writes = False
        self.has_telling_query = False
        self.changes_schema = False
        self.has_unknown_request = False
        self.has_failed = False


class Session:
    def __init__(self, sink: Sink, number: int, settings: Iterable[tuple[bytes, bytes]], *, is_script: bool) -> None:
        """If `is_script`, no statement can depend on an earlier one's answer."""
        self._sink = sink
        self._number = number
        self._is_script = is_script
        self._settings = SessionSettings(settings)
        self._has_hidden_setting = False
        self._prepared: dict[str, bytes] = {}
        self._open: _Transaction | None = None
        self._being_read: list[_Transaction] = []
        """Earlier parts of the open transaction that have their place, and whose rows the client may still read."""
        self._writers_before = ""
        """Empty until it runs something that may write without showing it."""
        self._last_answer = 0.0
        self.backend_pid = 0
        self.is_explicit = False
        """Whether it is in a transaction that only a statement can commit."""

    @property
    def is_in_transaction(self) -> bool:
        return self.is_explicit or self._open is not None or bool(self._being_read)

    @property
    def catalog(self) -> Catalog:
        return self._sink

    @property
    def has_open_reads(self) -> bool:
        return self._open is not None and self._open.is_plain and self._open.has_telling_query

    @property
    def has_uncompared_reads(self) -> bool:
        return bool(self._being_read) or (self._open is not None and self._open.was_overtaken)

    def hand_over_reads(self) -> None:
        """Those of the open transaction, which has not written. They saw the rows before another's commit."""
        transaction = self._take_transaction()
        assert transaction is not None
        self._writers_before = ""
        if transaction.cursors or transaction.has_unread_rows:
            transaction.header.only_reads = True
            self._sink.file.reserve(transaction.header, transaction.records)
            self._being_read.append(transaction)
            return
        with closing(transaction.records):
            self._add_reads(transaction)

    def note_others_write(self) -> None:
        if self._open is not None and self._open.has_telling_query:
            self._open.was_overtaken = True

    def before_request(self) -> None:
        """Comes before the server gets anything, if it has answered all so far."""
        if not self.is_in_transaction:
            self._writers_before = ""

    def before_run(self, run: Run) -> None:
        if run.shape.role not in _CONTROL and run.shape.start[0] not in _ROW_WRITES:
            self._watch_for_writes()
        run.started = time.monotonic()
        run.spill_folder = self._sink.folder
        run.compares_rows = run.shape.has_telling_rows and not self._is_script
        if run.shape.start[0] == "execute":
            run.request.prepare = self._prepared.get(_name_in(run.shape), b"")
            run.compares_rows &= not shape_of(run.request.prepare).reads_catalog
        elif run.shape.start[0] == "prepare":  # A script may go on to use it, before any answer has come.
            self._prepared[_name_in(run.shape)] = run.request.sql
        if run.shape.runs_alone:
            self._sink.release_snapshot()  # It would wait for that for ever.

    def note_unknown_request(self) -> None:
        self._watch_for_writes()
        self._transaction().has_unknown_request = True
        self._transaction().is_plain = False

    def note_definition(self, run: Run, held: list[tuple[int, int]]) -> None:
        """A command that changes the schema has ended. `held` has each locked table, with an index of `LOCK_MODES`."""
        transaction = self._transaction()
        transaction.changes_schema = True
        if run.shape.start[0] not in ("do", "call", "select"):
            run.ended = time.monotonic()
        for table, strength in held:
            if strength > transaction.locks.get(table, -1):
                transaction.locks[table] = strength
                run.request.locks[table] = LOCK_MODES[strength]

    def answered(self, run: Run, tag: str) -> None:
        """Without a tag, the client may go on to read more of its rows."""
        ended = max(run.ended or time.monotonic(), self._last_answer)
        run.request.microseconds += round((ended - max(run.started, self._last_answer)) * 1e6)
        self._last_answer = ended
        if tag:
            run.is_complete = True
            run.is_over = True
        reads_on = run.is_answered or run.shape.start[0] in ("fetch", "move")
        if self._being_read and reads_on and not self._sink.has_only_read(self.backend_pid):
            self._rejoin()  # A function in the cursor's query may have written.
        if not run.is_answered:  # The tag of a later answer counts only that one's rows.
            run.is_answered = True
            run.request.tag = tag
            self._act_on(run)

    def failed(self, run: Run | None, code: str) -> None:
        transaction = self._transaction()
        transaction.has_failed = True
        transaction.is_plain = False
        if run is not None and run.shape.role is Role.COMMIT:
            self.is_explicit = False
        if self.is_explicit:
            # The client may go on from a savepoint, and act on having met this.
            if run is not None and code.startswith(_FAILURES_OF_DATA) and _can_fail_again(run):
                run.request.error_code = code
                run.compares_rows = False
                run.is_over = True
                if self._declarer_of(run.shape):
                    self._rejoin()
                transaction.records.add(run)
            return
        if run is not None and self._needs_own_commits(run) and self._has_anyone_written():
            self._sink.fail(f"`{brief(as_text(run.request.sql))}` failed after it had committed part of its work")
        self._roll_back()

    def ready(self, *, is_in_transaction: bool) -> None:
        self.is_explicit = is_in_transaction
        if not is_in_transaction:
            self._commit()

    def end(self) -> None:
        self._roll_back()
        self.is_explicit = False

    def _act_on(self, run: Run) -> None:
        shape = run.shape
        match shape.role:
            case Role.BEGIN:
                self.is_explicit = True
            case Role.COMMIT | Role.ROLLBACK:
                if run.request.tag == "COMMIT":
                    self._commit()
                else:
                    self._roll_back()
                self.is_explicit = "chain" in shape.names and "no" not in shape.names
            case Role.UPKEEP:
                self._leave_out(shape)
            case Role.SETTING:
                self._note_setting(run)
            case Role.SAVEPOINT:
                self._note_savepoint(shape)
                self._note_statement(run)
            case Role.NONE:
                if not run.is_known:
                    self.note_unknown_request()
            case _:
                self._note_statement(run)

    def _leave_out(self, shape: Shape) -> None:
        if shape.start[1] != "database":  # Test runners make their own all the time.
            self._sink.note_left_out(shape.upkeep_name)

    def _note_setting(self, run: Run) -> None:
        transaction = self._transaction()
        transaction.is_plain = False
        if run.shape.start[:2] != ("discard", "all"):
            transaction.records.add(run)
        if not run.shape.lasts_for_session:
            return
        transaction.settings.append(run.request)
        if run.shape.start[0] in ("reset", "discard"):
            transaction.hides_setting = False
            self._has_hidden_setting = False
        for request in self._settings.restored_by(run.shape):
            self._note_setting(Run(Prepared(request.sql, shape_of(request.sql), []), request, formats=None))

    def _note_savepoint(self, shape: Shape) -> None:
        transaction = self._transaction()
        name = shape.text.rpartition(" ")[2]
        if shape.start[0] == "savepoint":
            transaction.savepoints[name] = len(transaction.settings)
        elif shape.start[0] != "release" and name in transaction.savepoints:
            del transaction.settings[transaction.savepoints[name] :]
        else:
            transaction.savepoints.pop(name, None)

    def _note_statement(self, run: Run) -> None:
        shape = run.shape
        request = run.request
        if self._being_read and " where current of " in shape.text:
            self._rejoin()
        if earlier := self._declarer_of(shape):
            earlier.records.add(run)
            return
        transaction = self._transaction()
        if shape.start[0] == "declare":
            transaction.cursors.add(shape.cursor_name)
        runs_alone = self._needs_own_commits(run)
        has_count = request.tag.startswith(("INSERT", "UPDATE", "DELETE", "MERGE"))
        transaction.writes |= shape.role is Role.WRITE or has_count
        # A query of the catalogs, also through CREATE TABLE AS, counts what only one of the servers has.
        request.compares_tag = has_count or (shape.role is Role.WRITE and not shape.reads_catalog) or run.compares_rows
        transaction.has_telling_query |= run.compares_rows or bool(shape.names & {"declare", "close", "move"})
        transaction.has_telling_query |= any("advisory" in name for name in shape.names)
        transaction.changes_schema |= shape.role is Role.WRITE and not shape.is_about_rows
        transaction.hides_setting |= shape.hides_setting
        transaction.is_plain &= shape.is_plain_query or shape.cursor_name in transaction.cursors
        transaction.has_unread_rows |= not run.is_complete
        transaction.records.add(run)
        if runs_alone:
            transaction.header.commit = COMMIT_NEED_ALONE
            if shape.runs_alone:
                transaction.header.sequences.extend(self._sink.moved_sequences())
            self._commit()
        elif shape.adds_enum_value:
            transaction.header.commit = COMMIT_NEED_AFTER

    def _declarer_of(self, shape: Shape) -> _Transaction | None:
        """The earlier part of the transaction whose cursor the statement uses."""
        name = shape.cursor_name
        if not name or shape.start[0] == "declare" or (self._open is not None and name in self._open.cursors):
            return None
        return next((each for each in reversed(self._being_read) if name in each.cursors), None)

    def _rejoin(self) -> None:
        """The earlier parts give up their places, since they can no longer run apart from the open transaction."""
        transaction = self._transaction()
        transaction.is_plain = False
        transaction.has_telling_query = True
        transaction.was_overtaken = True
        while self._being_read:
            earlier = self._being_read.pop()
            self._sink.file.release(earlier.records)
            transaction.records.put_first(earlier.records)
            transaction.cursors |= earlier.cursors

    def _end_reading(self) -> None:
        buffers = [each.records for each in self._being_read]
        self._being_read = []
        try:
            self._sink.file.fill(buffers)
        finally:
            for records in buffers:
                records.close()

    def _needs_own_commits(self, run: Run) -> bool:
        if self.is_explicit or run.is_in_script or not self._transaction().records.is_empty:
            return False
        return run.shape.runs_alone or self._sink.may_commit_inside(run.shape)

    def _transaction(self) -> _Transaction:
        if self._open is None:
            settings = self._settings.requests()
            self._open = _Transaction(RecordedTransaction(session=self._number, settings=settings), self._sink.folder)
        return self._open

    def _watch_for_writes(self) -> None:
        self._writers_before = self._writers_before or self._sink.finished_writers()

    def _has_anyone_written(self) -> bool:
        """Since the transaction's first query. Only that tells whether a query has written, through a function."""
        return bool(self._writers_before) and self._sink.finished_writers() != self._writers_before

    def _take_transaction(self) -> _Transaction | None:
        transaction = self._open
        self._open = None
        return transaction

    def _commit(self) -> None:
        self._end_reading()
        transaction = self._take_transaction()
        if transaction is None:
            return
        with closing(transaction.records):
            for request in transaction.settings:
                self._settings.remember(request)
            has_run = not transaction.records.is_empty or transaction.has_unknown_request
            has_written = transaction.writes or (has_run and self._has_anyone_written())
            if has_written and transaction.has_unknown_request:
                self._sink.fail(
                    "a client wrote by a fast-path call, as drivers do for large objects, or through an SQL PREPARE, "
                    "which cannot be recorded. Write large objects with SQL, such as lo_from_bytea"
                )
            elif transaction.writes and self._has_hidden_setting:
                self._sink.fail(
                    "a DO block or a query may have changed a setting for later transactions, which Apply cannot "
                    "repeat. Use SET LOCAL there, or a SET statement of its own"
                )
            elif has_written:
                if transaction.header.commit == COMMIT_NEED_AFTER:
                    transaction.header.sequences.extend(self._sink.moved_sequences())
                self._sink.add(transaction.header, transaction.records, changes_schema=transaction.changes_schema)
            elif transaction.has_telling_query:
                self._add_reads(transaction)
        self._has_hidden_setting |= transaction.hides_setting

    def _roll_back(self) -> None:
        self._end_reading()
        transaction = self._take_transaction()
        if transaction is None:
            return
        with closing(transaction.records):
            if transaction.writes or transaction.has_failed or self._has_anyone_written():
                self._sink.note_rollback()
                if transaction.was_overtaken:
                    self._sink.note_uncompared_reads()
            elif transaction.has_telling_query:  # Many clients end every transaction that only reads in this way.
                self._add_reads(transaction)

    def _add_reads(self, transaction: _Transaction) -> None:
        transaction.header.only_reads = True
        self._sink.add(transaction.header, transaction.records, changes_schema=False)


def _can_fail_again(run: Run) -> bool:
    return run.is_known and not (run.is_answered or run.shape.copies_in or run.shape.reads_catalog)


def _name_in(shape: Shape) -> str:
    return "".join(shape.text.split()[1:2])
