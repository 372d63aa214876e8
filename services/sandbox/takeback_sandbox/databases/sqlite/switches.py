"""The pragmas of SQLite's recipe for rebuilding a table. They belong to the connection, so no rollback undoes them."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import apsw

from takeback_sandbox.databases.engine import StatementError
from takeback_sandbox.databases.sql_lexer import quote_name
from takeback_sandbox.databases.sqlite.connection import has_deferred_violations
from takeback_sandbox.databases.sqlite.tables import describe_table

# Within a transaction SQLite ignores `PRAGMA foreign_keys`, but not the same setting by its C interface.
SWITCHES = {
    "foreign_keys": apsw.SQLITE_DBCONFIG_ENABLE_FKEY,
    "legacy_alter_table": apsw.SQLITE_DBCONFIG_LEGACY_ALTER_TABLE,
}


def is_on(value: str) -> bool:
    """A pragma's value, as SQLite reads it."""
    return value.lower() in ("on", "true", "yes") or (value.isdecimal() and int(value) != 0)


class _Violation(NamedTuple):
    """A broken reference, without the rowid, which a rebuild may change."""

    problem: str
    key: tuple[str | None, ...]


class _Saved(NamedTuple):
    positions: dict[str, bool]
    tolerated: Counter[_Violation] | None


class Switches:
    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self._tolerated: Counter[_Violation] | None = None
        """The references that were already broken when foreign keys first went off. None if they never did."""
        self._saved: dict[str, _Saved] = {}

    def positions(self) -> dict[str, bool]:
        return {name: bool(self._connection.config(option, -1)) for name, option in SWITCHES.items()}

    def set(self, name: str, on: bool) -> None:
        if name == "foreign_keys" and not on:
            # SQLite counts deferred violations, and would not see them being fixed.
            if has_deferred_violations(self._connection):
                raise StatementError("a deferred foreign key is violated. Fix that first, or switch them off earlier")
            if self._tolerated is None:
                self._tolerated = _violations(self._connection)
        self._connection.config(SWITCHES[name], int(on))

    def save(self, savepoint: str) -> None:
        self._saved[savepoint] = _Saved(self.positions(), self._tolerated)

    def restore(self, savepoint: str) -> None:
        positions, self._tolerated = self._saved[savepoint]
        for name, on in positions.items():
            self._connection.config(SWITCHES[name], int(on))

    def check_foreign_keys(self) -> None:
        """Raises `StatementError` if a reference broke while nothing enforced it."""
        if self._tolerated is None:
            return
        if broken := _violations(self._connection) - self._tolerated:
            more = f", and {broken.total() - 1:,} more" if broken.total() > 1 else ""
            raise StatementError(
                f"foreign keys were off, and {next(iter(broken)).problem}{more}. `PRAGMA foreign_key_check` lists them"
            )


def _violations(connection: apsw.Connection) -> Counter[_Violation]:
    found = Counter[_Violation]()
    names = connection.execute("SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table'")
    for (name,) in names.fetchall():
        try:
            found.update(_violations_in(connection, str(name)))
        except apsw.SQLError as mismatch:  # A key that refers to columns which are missing, or not unique.
            found[_Violation(f"there is a {mismatch}", ())] += 1
    return found


def _violations_in(connection: apsw.Connection, name: str) -> list[_Violation]:
    broken = connection.execute(f"PRAGMA main.foreign_key_check({quote_name(name)})").fetchall()
    if not broken:
        return []
    table = describe_table(connection, "main", name)
    assert table
    referring = set(connection.execute("SELECT id, \"from\" FROM pragma_foreign_key_list(?, 'main')", [name]))
    violations = []
    for _, rowid, parent, constraint in broken:
        key: tuple[str | None, ...] = ()
        if table.rowid and isinstance(rowid, int):
            (values,) = table.read(connection, rowid)
            cells = zip(table.columns, values, strict=True)
            key = tuple(value for column, value in cells if (constraint, column.name) in referring)
        violations.append(_Violation(f"a row of {name} refers to none in {parent!s}", key))
    return violations
