"""Runs the statements that every decision needs on the driver's own cursor.

SQLAlchemy still writes the SQL and converts the values. Its work for each execution is small in a loop, but a service
runs each statement once between other work, with cold caches, and then that was a fifth of a decision.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any, TypeVar

import sqlalchemy as sa

Values = Mapping[str, Any]
_Result = TypeVar("_Result")
_Converter = Callable[[Any], Any] | None


class Prepared:
    """As with `Connection.execute`, an INSERT or UPDATE sets the columns that its values name. No value may expand."""

    def __init__(self, statement: sa.Select[*tuple[Any, ...]] | sa.Insert | sa.Update) -> None:
        self._statement = statement
        self._compiled: dict[tuple[str, ...], _Compiled] = {}

    def all(self, connection: sa.Connection, values: Values) -> list[Any]:
        """Each row is a named tuple."""
        compiled = self._compile(connection, values)
        rows = compiled.with_cursor(connection, lambda cursor: cursor.execute(*compiled.bind(values)).fetchall())
        return list(map(compiled.row, rows))

    def first(self, connection: sa.Connection, values: Values) -> Any:
        """None if there is no row."""
        return next(iter(self.all(connection, values)), None)

    def run(self, connection: sa.Connection, values: Values) -> int:
        """Returns how many rows it changed."""
        compiled = self._compile(connection, values)
        return int(compiled.with_cursor(connection, lambda cursor: cursor.execute(*compiled.bind(values)).rowcount))

    def run_each(self, connection: sa.Connection, rows: Sequence[Values]) -> None:
        is_worth_a_batch = len(rows) > (32 if connection.dialect.name == "sqlite" else 2)
        if is_worth_a_batch:
            connection.execute(self._statement, rows)
            return
        for values in rows:
            self.run(connection, values)

    def _compile(self, connection: sa.Connection, values: Values) -> _Compiled:
        key = (connection.dialect.name, *values)
        if key not in self._compiled:
            self._compiled[key] = _Compiled(self._statement, connection.dialect, list(values))
        return self._compiled[key]


class _Compiled:
    def __init__(
        self, statement: sa.Select[*tuple[Any, ...]] | sa.Insert | sa.Update, dialect: sa.Dialect, names: list[str]
    ) -> None:
        compiled = statement.compile(dialect=dialect, column_keys=names)
        assert not compiled.post_compile_params, "a value expands"
        assert not compiled.prefetch, "a column has a default in Python"
        self._sql = str(compiled)
        self._order = compiled.positiontup
        self._constants = {name: bind.value for bind, name in compiled.bind_names.items() if not bind.required}
        self._to_driver: dict[str, _Converter] = {
            name: bind.type.dialect_impl(dialect).bind_processor(dialect) for bind, name in compiled.bind_names.items()
        }
        columns: Any = statement.selected_columns if isinstance(statement, sa.Select) else {}
        self._from_driver = [each.type.dialect_impl(dialect).result_processor(dialect, None) for each in columns]
        self._make_row = namedtuple("Row", columns.keys())._make  # type: ignore[attr-defined]

    def bind(self, values: Values) -> tuple[str, Sequence[Any] | Values]:
        given = {**self._constants, **values}
        bound = {name: convert(given[name]) if convert else given[name] for name, convert in self._to_driver.items()}
        return self._sql, bound if self._order is None else [bound[name] for name in self._order]

    def row(self, found: Sequence[Any]) -> Any:
        pairs = zip(self._from_driver, found, strict=True)
        return self._make_row([convert(value) if convert else value for convert, value in pairs])

    def with_cursor(self, connection: sa.Connection, work: Callable[[Any], _Result]) -> _Result:
        """A failure is raised as SQLAlchemy would raise it."""
        dialect = connection.dialect
        pooled = connection.connection
        try:
            with closing(pooled.cursor()) as cursor:
                return work(cursor)
        except dialect.loaded_dbapi.Error as failure:
            is_lost = dialect.is_disconnect(failure, pooled, None)
            if is_lost:
                connection.invalidate(failure)
            raise sa.exc.DBAPIError.instance(
                self._sql, None, failure, dialect.loaded_dbapi.Error, connection_invalidated=is_lost, dialect=dialect
            ) from failure
