"""What the sandbox needs from a kind of database, and the values that they exchange."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from takeback.type.v1.statement_pb2 import ColumnChange
from takeback_sandbox.databases.output import ReturnedRows
from takeback_sandbox.databases.schema import SchemaChange
from takeback_sandbox.databases.sql_lexer import Dialect, ParsedSql
from takeback_shared.errors import ResourceExhaustedError
from takeback_shared.reasons import Reason

Values = tuple[str | None, ...]
EXAMPLE_LENGTH = 100
"""The most characters of a value that a `ColumnChange` shows."""


@dataclass(frozen=True)
class DatabaseLimits:
    rows: int = 10_000
    """The most rows that one statement may change."""
    row_bytes: int = 16 << 20
    """The most text that those rows may hold."""
    savepoints: int = 32
    """How many savepoints may nest. Each holds a lock in PostgreSQL's shared memory."""
    lock_seconds: float = 5
    """How long a statement waits for another connection's lock."""
    idle_seconds: float = 30
    """How long a transaction on the real database stays open between steps."""
    replay_seconds: float = 1800
    """How long one statement may take when it runs again."""


class StatementError(Exception):
    """The statement failed. Rolling back to its savepoint removes whatever it did."""


class LockTimeoutError(StatementError):
    """The statement gave up waiting for another connection's lock."""


class TransactionLostError(StatementError):
    """The transaction is over, and nothing of it was kept."""


class RetryableError(TransactionLostError):
    """As its parent, for a cause that a new transaction may not meet."""


class DiskFullError(ResourceExhaustedError):
    """No fault of the statement, and no conflict. The transaction is of no further use."""

    def __init__(self, database: str) -> None:
        super().__init__(Reason.DISK_FULL, f"The disk of {database} is full. Free some space, then try again.")


def too_much_changed(limits: DatabaseLimits) -> StatementError:
    return StatementError(
        f"it changes more than {limits.rows:,} rows or {limits.row_bytes >> 20} MiB, which is the most that one "
        "statement can put up for review. Split it into several steps"
    )


class Column(NamedTuple):
    name: str
    key: bool
    generated: bool
    """Whether its default differs from one run to the next."""
    derived: bool
    """Whether it is computed from the row's other columns."""
    references: str
    """The `table.column` that its foreign key names, if it has one."""


@dataclass(frozen=True)
class TableRows:
    name: str
    columns: Sequence[Column]
    rows: Sequence[tuple[Values | None, Values | None]]
    """Each changed row, before and after."""
    unlisted_count: int = 0
    unlisted_checksum: str = ""


@dataclass
class Observation:
    """What one statement returned and did."""

    result: ReturnedRows
    tables: list[TableRows] = field(default_factory=list)
    schema: SchemaChange = field(default_factory=SchemaChange)
    columns: list[ColumnChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    locked_tables: list[str] = field(default_factory=list)
    clock: list[tuple[str, str]] = field(default_factory=list)
    """The first and last texts, to the second, that the database's clock can have given the statement."""
    contained: bool = False
    """Whether it called `setval`, and only on sequences that this transaction made."""

    @property
    def changed(self) -> bool:
        return bool(self.tables or self.schema.lines or self.columns or self.notes)


class StatementCapabilities(NamedTuple):
    """What a statement can get at, whether or not it does on the present data."""

    side_effects: list[str]
    """The names of what no rollback undoes."""
    writes: bool


class Committable(Protocol):
    """An open transaction. Every method but `close` can raise `StatementError`."""

    def commit_proof(self) -> str:
        """What `DatabaseEngine.was_committed` needs."""

    def commit(self) -> None: ...

    def close(self) -> None:
        """Rolls back, unless it has committed."""


class Transaction(Committable, Protocol):
    """One that tells what each statement did."""

    def control(self, command: str) -> None:
        """Makes, releases or rolls back to a savepoint."""

    def capabilities(self, sql: ParsedSql) -> StatementCapabilities:
        """Raises SQL_REFUSED if that includes the server's files."""

    def execute(self, sql: ParsedSql, savepoint: str, timeout: float, once: bool) -> Observation:
        """Runs a statement just after `savepoint`. Unless `once`, it may roll back to there and run it again."""

    def query(self, sql: ParsedSql, timeout: float) -> ReturnedRows:
        """Runs a statement without looking at what it changes."""

    def blocks_others(self) -> bool: ...

    def check_deferred(self, savepoint: str) -> Observation:
        """Makes the checks that COMMIT would make, and returns what they changed."""


class DatabaseEngine(Protocol):
    """Its methods raise RESOURCE_UNREACHABLE. A transaction ends its statement when `stop` is set."""

    dialect: Dialect
    uses_real_database: bool
    """Whether a sandbox's transaction is on the real database, where it must not linger."""

    def __init__(self, location: str, folder: Path, commit_proofs: Path, limits: DatabaseLimits) -> None:
        """Sets up in a sandbox's folder, or picks up what is there."""

    @staticmethod
    def check(location: str) -> None: ...

    @staticmethod
    def was_committed(location: str, proof: str) -> bool: ...

    def begin(self, stop: threading.Event) -> Transaction:
        """A sandbox's transaction, which is never committed."""

    def begin_apply(self, stop: threading.Event, locked_tables: Sequence[str]) -> Transaction:
        """A transaction on the real database."""

    def refresh(self) -> None:
        """Has the next `begin` see the real database's present state."""
