"""Runs the statements that every decision needs without SQLAlchemy's execution.

SQLAlchemy still writes the SQL and converts the values. Its work for each execution is small in a loop, but a service
runs each statement once between other work, with cold caches, and then that was a fifth of a decision.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import sqlalchemy as sa

if TYPE_CHECKING:
    from takeback_shared.db.pipeline import Pipeline

PIPELINE = "pipeline"
"""Where a connection to PostgreSQL has that in its `info`."""
Values = Mapping[str, Any]
_Statement = sa.Select[*tuple[Any, ...]] | sa.Insert | sa.Update | sa.TextClause
_Converter = Callable[[Any], Any] | None


class Prepared:
    """As with `Connection.execute`, an INSERT or UPDATE sets the columns that its values name. No value may expand."""

    def __init__(self, statement: _Statement) -> None:
        self._statement = statement
        self._compiled: dict[tuple[str, ...], _Compiled] = {}

    def all(self, connection: sa.Connection, values: Values) -> list[Any]:
        """Each row is a named tuple."""
        compiled = self._compile(connection, values)
        rows, _ = compiled.execute(connection, values, must_wait=True)
        return list(map(compiled.row, rows))

    def first(self, connection: sa.Connection, values: Values) -> Any:
        """None if there is no row."""
        return next(iter(self.all(connection, values)), None)

    def count(self, connection: sa.Connection, values: Values) -> int:
        """Returns how many rows it changed."""
        _, changed_rows = self._compile(connection, values).execute(connection, values, must_wait=True)
        return changed_rows

    def run(self, connection: sa.Connection, values: Values) -> None:
        """For use inside `Database.write`.

        On PostgreSQL it is sent with the next statement whose answer is needed, or with the commit. It fails there.
        """
        self._compile(connection, values).execute(connection, values, must_wait=False)

    def run_each(self, connection: sa.Connection, rows: Iterable[Values]) -> None:
        for values in rows:
            self.run(connection, values)

    def _compile(self, connection: sa.Connection, values: Values) -> _Compiled:
        key = (connection.dialect.name, *values)
        if key not in self._compiled:
            self._compiled[key] = _Compiled(self._statement, connection.dialect, list(values))
        return self._compiled[key]


def send_waiting(connection: sa.Connection) -> None:
    """Has PostgreSQL run what `Prepared.run` has held back."""
    pipeline: Pipeline = connection.info[PIPELINE]
    if pipeline.is_empty:
        return
    try:
        pipeline.send()
    except connection.dialect.loaded_dbapi.Error as failure:
        raise _as_from_sqlalchemy(connection, None, failure) from failure


class _Compiled:
    def __init__(self, statement: _Statement, dialect: sa.Dialect, names: list[str]) -> None:
        self._is_sqlite = dialect.name == "sqlite"
        writer = dialect if self._is_sqlite else cast(Any, type(dialect))(paramstyle="numeric_dollar")
        compiled = statement.compile(dialect=writer, column_keys=names)
        assert not compiled.post_compile_params, "a value expands"
        assert not compiled.prefetch, "a column has a default in Python"
        self._sql = str(compiled)
        binds = [(name, compiled.binds[name]) for name in compiled.positiontup or ()]
        self._constants = {name: bind.value for name, bind in binds if not bind.required}
        self._is_binary = [isinstance(bind.type, sa.LargeBinary) for _, bind in binds]
        self._to_driver: list[tuple[str, _Converter]] = [
            (name, bind.type.dialect_impl(dialect).bind_processor(dialect)) for name, bind in binds
        ]
        columns: Any = statement.selected_columns if isinstance(statement, sa.Select) else {}
        self._from_driver = [each.type.dialect_impl(dialect).result_processor(dialect, None) for each in columns]
        self._make_row = namedtuple("Row", columns.keys(), rename=True)._make  # type: ignore[attr-defined]

    def execute(
        self, connection: sa.Connection, values: Values, *, must_wait: bool
    ) -> tuple[Sequence[Sequence[Any]], int]:
        """Returns the rows, and how many were changed."""
        given = {**self._constants, **values}
        bound = [convert(given[name]) if convert else given[name] for name, convert in self._to_driver]
        try:
            if self._is_sqlite:
                cursor = cast(Any, connection.connection.driver_connection).execute(self._sql, bound)
                return cursor.fetchall(), cursor.rowcount
            pipeline: Pipeline = connection.info[PIPELINE]
            pipeline.add(self._sql, bound, self._is_binary)
            return pipeline.send() if must_wait else ((), 0)
        except connection.dialect.loaded_dbapi.Error as failure:
            raise _as_from_sqlalchemy(connection, self._sql, failure) from failure

    def row(self, found: Sequence[Any]) -> Any:
        pairs = zip(self._from_driver, found, strict=True)
        return self._make_row([convert(value) if convert else value for convert, value in pairs])


def _as_from_sqlalchemy(connection: sa.Connection, sql: str | None, failure: Any) -> Exception:
    dialect = connection.dialect
    is_lost = dialect.is_disconnect(failure, connection.connection, None)
    if is_lost:
        connection.invalidate(failure)
    error: Exception = sa.exc.DBAPIError.instance(
        sql, None, failure, dialect.loaded_dbapi.Error, connection_invalidated=is_lost, dialect=dialect
    )
    return error
