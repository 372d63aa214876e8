"""A SQLite file as a resource."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import apsw

from takeback_sandbox.databases.engine import DatabaseLimits, Transaction
from takeback_sandbox.databases.sql_lexer import Dialect
from takeback_sandbox.databases.sqlite import commit_proof
from takeback_sandbox.databases.sqlite.connection import connect, reaching
from takeback_sandbox.databases.sqlite.transaction import SqliteTransaction
from takeback_sandbox.errors import path_failed, unreachable
from takeback_sandbox.resources.location import sqlite_file
from takeback_shared.faults import fault_point


class SqliteDatabase:
    dialect = Dialect.SQLITE
    uses_real_database = False

    def __init__(self, location: str, folder: Path, commit_proofs: Path, limits: DatabaseLimits) -> None:
        self._file = sqlite_file(location)
        self._commit_proofs = commit_proofs
        self._limits = limits
        self._copy = folder / "copy.db"
        if not any(folder.iterdir()):
            self._make_copy()

    @staticmethod
    def check(location: str) -> None:
        file = sqlite_file(location)
        with reaching(file), closing(connect(file, DatabaseLimits())) as connection:
            connection.execute("SELECT count(*) FROM sqlite_schema").fetchall()
            if connection.readonly("main"):
                raise unreachable(f"the SQLite database {file}", "it is read-only")

    @staticmethod
    def was_committed(location: str, proof: str) -> bool:
        file = sqlite_file(location)
        with reaching(file), closing(connect(file, DatabaseLimits())) as connection:
            return commit_proof.settle(connection, Path(proof))

    def begin(self, stop: threading.Event) -> Transaction:
        if not self._copy.exists():
            self._make_copy()
        with reaching(self._copy):
            return SqliteTransaction(connect(self._copy, self._limits), self._commit_proofs, self._limits, stop)

    def begin_apply(self, stop: threading.Event, locked_tables: Sequence[str]) -> Transaction:
        with reaching(self._file):
            return SqliteTransaction(connect(self._file, self._limits), self._commit_proofs, self._limits, stop)

    def refresh(self) -> None:
        # A hot journal that a crash left would be played into the next copy.
        for suffix in ("", "-journal", "-wal", "-shm"):
            Path(f"{self._copy}{suffix}").unlink(missing_ok=True)

    def _make_copy(self) -> None:
        partial = self._copy.with_suffix(".partial")
        self.refresh()
        try:
            partial.unlink(missing_ok=True)
            with (
                reaching(self._file),
                closing(connect(self._file, self._limits)) as source,
                closing(apsw.Connection(str(partial))) as copy,
            ):
                copy.pragma("journal_mode", "off")
                copy.pragma("synchronous", "off")  # A workspace does not outlive the machine's restart.
                with copy.backup("main", source, "main") as backup:
                    backup.step()
            fault_point("sandbox.sqlite.copied")
            partial.replace(self._copy)
        except OSError as failure:
            raise path_failed("write", b"the database's copy", failure) from failure
        finally:
            partial.unlink(missing_ok=True)
