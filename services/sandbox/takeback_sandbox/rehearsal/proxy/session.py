"""Follows one connection's transactions and settings, and hands the recorder each transaction that commits."""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Iterable
from contextlib import closing
from pathlib import Path
from typing import Protocol

from takeback.sandbox.v1.recording_pb2 import RecordedRequest, RecordedTransaction, RecordedValue
from takeback.type.v1.statement_pb2 import COMMIT_NEED_AFTER, COMMIT_NEED_ALONE
from takeback_sandbox.databases.output import brief
from takeback_sandbox.rehearsal.proxy.buffer import RecordBuffer
from takeback_sandbox.rehearsal.proxy.run import Run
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
_BROKEN_CONSTRAINT = "23"
_SETTING_NAME = re.compile(r"(?:re)?set (?:session (?!authorization))?(\w+(?: \. \w+)*)")


class Sink(Protocol):
    """What a session needs of the recorder."""

    folder: Path

    def finished_writers(self) -> str:
        """A text that changes whenever a transaction that has written ends, in any of the server's databases."""

    def random_columns(self, table: int) -> Collection[int]: ...

    def may_commit_inside(self, shape: Shape) -> bool: ...

    def release_snapshot(self) -> None: ...

    def add(self, transaction: RecordedTransaction, records: RecordBuffer, *, changes_schema: bool) -> None: ...

    def note_rollback(self) -> None: ...

    def note_left_out(self, what: str) -> None: ...

    def fail(self, cause: str) -> None:
        """The copy now holds something that the recording does not."""


class _Transaction:
    def __init__(self, header: RecordedTransaction, folder: Path) -> None:
        self.header = header
        self.records = RecordBuffer(folder)
        self.settings: list[Run] = []
        """Those that outlast it."""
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
        self._first_settings = [_setting(name, value) for name, value in settings]
        self._settings: dict[object, RecordedRequest] = {}
        self._prepared: dict[str, bytes] = {}
        self._open: _Transaction | None = None
        self._writers_before = ""
        self._last_answer = 0.0
        self.is_explicit = False
        """Whether it is in a transaction that only a statement can commit."""

    @property
    def is_in_transaction(self) -> bool:
        return self.is_explicit or self._open is not None

    def random_columns(self, table: int) -> Collection[int]:
        return self._sink.random_columns(table)

    def before_request(self) -> None:
        """Comes before the server gets anything, if it has answered all so far."""
        if not self.is_in_transaction:
            self._writers_before = self._sink.finished_writers()

    def before_run(self, run: Run) -> None:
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
        self._transaction().has_unknown_request = True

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
        if not run.is_answered:  # The tag of a later answer counts only that one's rows.
            run.is_answered = True
            run.request.tag = tag
            self._act_on(run)

    def failed(self, run: Run | None, code: str) -> None:
        transaction = self._transaction()
        transaction.has_failed = True
        if run is not None and run.shape.role is Role.COMMIT:
            self.is_explicit = False
        if self.is_explicit:
            # The client may go on from a savepoint, and act on having met this.
            if run is not None and code.startswith(_BROKEN_CONSTRAINT) and not run.shape.copies_in:
                run.request.error_code = code
                run.compares_rows = False
                run.is_over = True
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
            case Role.NONE:
                if not run.is_known:
                    self.note_unknown_request()
            case _:
                self._note_statement(run)

    def _leave_out(self, shape: Shape) -> None:
        if shape.start[1] != "database":  # Test runners make their own all the time.
            self._sink.note_left_out("VACUUM" if shape.start[0] == "vacuum" else " ".join(shape.start[:2]).upper())
        self._writers_before = self._sink.finished_writers()

    def _note_setting(self, run: Run) -> None:
        if run.shape.lasts_for_session:
            self._transaction().settings.append(run)
        if run.shape.start[:2] != ("discard", "all"):
            self._transaction().records.add(run)

    def _note_statement(self, run: Run) -> None:
        shape = run.shape
        request = run.request
        transaction = self._transaction()
        runs_alone = self._needs_own_commits(run)
        has_count = request.tag.startswith(("INSERT", "UPDATE", "DELETE", "MERGE"))
        transaction.writes |= shape.role is Role.WRITE or has_count
        # A query of the catalogs, also through CREATE TABLE AS, counts what only one of the servers has.
        request.compares_tag = has_count or (shape.role is Role.WRITE and not shape.reads_catalog) or run.compares_rows
        transaction.has_telling_query |= run.compares_rows or bool(shape.names & {"declare", "close", "move"})
        transaction.has_telling_query |= any("advisory" in name for name in shape.names)
        transaction.changes_schema |= shape.role is Role.WRITE and not shape.is_about_rows
        transaction.records.add(run)
        if runs_alone:
            transaction.header.commit = COMMIT_NEED_ALONE
            self._commit()
        elif shape.adds_enum_value:
            transaction.header.commit = COMMIT_NEED_AFTER

    def _needs_own_commits(self, run: Run) -> bool:
        if self.is_explicit or not self._transaction().records.is_empty:
            return False
        return run.shape.runs_alone or self._sink.may_commit_inside(run.shape)

    def _transaction(self) -> _Transaction:
        if self._open is None:
            settings = [*self._first_settings, *self._settings.values()]
            self._open = _Transaction(RecordedTransaction(session=self._number, settings=settings), self._sink.folder)
        return self._open

    def _has_anyone_written(self) -> bool:
        """Since this session's transaction began. Only that tells whether a query has written, through a function."""
        return self._sink.finished_writers() != self._writers_before

    def _take_transaction(self) -> _Transaction | None:
        transaction = self._open
        self._open = None
        return transaction

    def _commit(self) -> None:
        transaction = self._take_transaction()
        if transaction is None:
            return
        with closing(transaction.records):
            for run in transaction.settings:
                self._remember_setting(run)
            has_run = not transaction.records.is_empty or transaction.has_unknown_request
            has_written = transaction.writes or (has_run and self._has_anyone_written())
            if has_written and transaction.has_unknown_request:
                self._sink.fail(
                    "a client wrote by a fast-path call or through an SQL PREPARE, which cannot be recorded"
                )
            elif has_written or transaction.has_telling_query:
                transaction.header.only_reads = not has_written
                self._sink.add(transaction.header, transaction.records, changes_schema=transaction.changes_schema)

    def _roll_back(self) -> None:
        transaction = self._take_transaction()
        if transaction is None:
            return
        with closing(transaction.records):
            if transaction.writes or transaction.has_failed or self._has_anyone_written():
                self._sink.note_rollback()
            elif transaction.has_telling_query:  # Many clients end every transaction that only reads in this way.
                transaction.header.only_reads = True
                self._sink.add(transaction.header, transaction.records, changes_schema=False)

    def _remember_setting(self, run: Run) -> None:
        if run.shape.start[0] == "discard":
            if run.shape.start[1] == "all":
                self._settings.clear()
            return
        named = _SETTING_NAME.match(run.shape.text)
        key = named[1] if named else (run.request.sql, *(each.data for each in run.request.parameters[:1]))
        self._settings.pop(key, None)
        self._settings[key] = RecordedRequest(sql=run.request.sql, parameters=run.request.parameters)


def _name_in(shape: Shape) -> str:
    return "".join(shape.text.split()[1:2])


def _setting(name: bytes, value: bytes) -> RecordedRequest:
    parameters = [RecordedValue(data=name), RecordedValue(data=value)]
    return RecordedRequest(sql=b"SELECT pg_catalog.set_config($1, $2, false)", parameters=parameters)
