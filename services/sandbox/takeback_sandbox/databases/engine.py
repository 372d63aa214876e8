"""What the sandbox needs from a kind of database, and the values that they exchange."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from takeback.type.v1.statement_pb2 import ColumnChange, RowDigest
from takeback_sandbox.databases.output import ReturnedRows
from takeback_sandbox.databases.schema import SchemaChange
from takeback_sandbox.databases.sql_lexer import Dialect, ParsedSql
from takeback_shared.contracts.statements import RowCounts
from takeback_shared.errors import ResourceExhaustedError
from takeback_shared.reasons import Reason

Values = tuple[str | None, ...]
EXAMPLE_LENGTH = 100
"""The most characters of a value that a `ColumnChange` shows."""
SAMPLE_ROWS = 5
"""How many rows of a kind stand for a table's changes, when those are too many to list."""
SAMPLE_LENGTH = 500
"""The most characters of a value that such a row shows."""


@dataclass(frozen=True)
class DatabaseLimits:
    rows: int = 10_000
    """The most rows that the journal lists for one statement. Beyond that it holds counts, samples and checksums."""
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


class Column(NamedTuple):
    name: str
    key: bool
    generated: bool
    """Whether its default differs from one run to the next."""
    derived: bool
    """Whether it is computed from the row's other columns."""
    references: str
    """The `table.column` that its foreign key names, if it has one."""


DigestChooser = Callable[[str, Sequence[Column]], RowDigest]
"""Given a table's name and columns, says which of them go into the checksums."""


def no_columns(table: str, columns: Sequence[Column]) -> RowDigest:
    """The `DigestChooser` for a statement of which the counts say enough."""
    return RowDigest()


class Summary(NamedTuple):
    """All of a table's changed rows, when they are too many to list."""

    counts: RowCounts
    digest: RowDigest
    keys: Mapping[str, range]
    """For a serial key, the span of the values in the inserted rows."""


@dataclass(frozen=True)
class TableRows:
    name: str
    columns: Sequence[Column]
    rows: Sequence[tuple[Values | None, Values | None]]
    """Each changed row, before and after. With a `summary`, only samples."""
    unlisted_count: int = 0
    unlisted_checksum: str = ""
    summary: Summary | None = None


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


class Code(NamedTuple):
    """The source of a function, trigger or view."""

    function: str
    """Its name, if it is a function."""
    source: str


class StatementCapabilities(NamedTuple):
    """What a statement can get at, whether or not it does on the present data."""

    side_effects: list[str]
    """The names of what no rollback undoes."""
    writes: bool
    names: frozenset[str] = frozenset()
    """Those in the statement and in its `code`."""
    code: frozenset[Code] = frozenset()
    volatile: frozenset[str] = frozenset()
    """The functions without a source that may give another result each time."""


class Waiting(NamedTuple):
    """The connections that wait for a transaction's locks. Names are in lower case, and without their schema."""

    wanted: list[frozenset[str]]
    """For each connection, the tables that it may be waiting for."""
    relations: frozenset[str]
    """All of the database's tables, views, indexes and sequences."""


class Watcher(Protocol):
    def should_let_go(self, waiting: Waiting) -> bool: ...

    def cannot_watch(self, cause: str) -> None: ...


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

    def execute(
        self, sql: ParsedSql, savepoint: str, timeout: float, once: bool, digest_for: DigestChooser
    ) -> Observation:
        """Runs a statement just after `savepoint`. Unless `once`, it may roll back to there and run it again."""

    def query(self, sql: ParsedSql, timeout: float) -> ReturnedRows:
        """Runs a statement without looking at what it changes."""

    def blocks_others(self) -> bool: ...

    def watch(self, watcher: Watcher | None) -> None:
        """Has it tell the watcher who waits while a statement runs. To let go, it ends with `RetryableError`."""

    def used_relations(self) -> frozenset[str]:
        """Those on which it has any lock, named as in `Waiting`."""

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
