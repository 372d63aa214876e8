"""Counts the values that a statement loses with a dropped column, or changes by converting one.

No snapshot shows them afterwards, so they are read while the statement is rolled back, before it runs again.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from takeback.type.v1.statement_pb2 import ColumnChange, ValueChange
from takeback_sandbox.databases.engine import EXAMPLE_LENGTH
from takeback_sandbox.databases.postgres.connection import PostgresConnection, ServerError, literal
from takeback_sandbox.databases.postgres.tables import PostgresTable
from takeback_sandbox.databases.sql_lexer import ParsedSql, Token, quote_name

_CANCELLED = "57014"

# It runs under the plan's own settings and role, as the conversion does.
_MEASURE = """
SELECT pg_catalog.json_build_array(
  pg_catalog.count(*),
  coalesce(pg_catalog.sum(('x' || pg_catalog.left(pg_catalog.md5(coalesce(was::text, '')), 15))::bit(60)::int8), 0),
  pg_catalog.min(ARRAY[pg_catalog.left(was::text, {length}), pg_catalog.left(becomes::text, {length})]))
FROM (SELECT {column} AS was, {becomes} AS becomes FROM {source} AS {alias} WHERE tableoid = '{oid}' OFFSET 0) pairs
WHERE {differs}
"""
_COLUMN_TYPE = """
SELECT pg_catalog.to_json(pg_catalog.format_type(atttypid, atttypmod)) FROM pg_catalog.pg_attribute
WHERE attrelid = '{oid}' AND attname = {name}
"""


class Conversion(NamedTuple):
    """One `ALTER COLUMN … TYPE` clause, with its parts as they were written."""

    table: str
    column: str
    new_type: str
    using: str


class Loss(NamedTuple):
    """A column of one table or partition, whose values the statement drops or converts."""

    oid: int
    column: str
    conversion: Conversion | None


class _Values(NamedTuple):
    total: int
    checksum: int
    example: list[str | None] | None


def conversions(sql: ParsedSql) -> Iterator[Conversion]:
    """Those of an `ALTER TABLE`, or of an `ALTER TYPE` on which tables are typed."""
    if sql.at(0) != "alter" or sql.at(1) not in ("table", "type"):
        return
    start = sql.skip(2, "if", "exists")
    start = sql.skip(start, "only")
    in_parentheses = sql.at(start) == "("
    parts, after = sql.dotted_name(sql.skip(start, "("))
    if in_parentheses or sql.at(after) == "*":
        after += 1
    for clause in _split_at_commas(sql.tokens[after:]):
        if conversion := _conversion(sql, parts[-1], clause):
            yield conversion


def _split_at_commas(tokens: Sequence[Token]) -> list[list[Token]]:
    clauses: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        if token.bare in ("(", "["):
            depth += 1
        elif token.bare in (")", "]"):
            depth -= 1
        if token.bare == "," and depth == 0:
            clauses.append([])
        else:
            clauses[-1].append(token)
    return clauses


def _conversion(sql: ParsedSql, table: str, clause: list[Token]) -> Conversion | None:
    words = [token.bare for token in clause]
    if words[:1] != ["alter"]:
        return None
    # ATTRIBUTE is not reserved, so it is a keyword only in ALTER TYPE.
    name_at = 2 if words[1] == "column" or sql.at(1) == "type" else 1
    if words[name_at + 1 : name_at + 2] == ["type"]:
        type_at = name_at + 2
    elif words[name_at + 1 : name_at + 4] == ["set", "data", "type"]:
        type_at = name_at + 4
    else:
        return None
    type_end = type_at + 1
    while type_end < len(words) and words[type_end] not in ("collate", "using", "cascade", "restrict"):
        type_end += 1
    column = clause[name_at].text
    using = quote_name(column)
    if "using" in words:
        using = sql.text[clause[words.index("using")].end : clause[-1].end]
    return Conversion(table, column, sql.text[clause[type_at].start : clause[type_end - 1].end], using)


def measure(
    connection: PostgresConnection, losses: Iterable[Loss], tables: Iterable[PostgresTable]
) -> list[ColumnChange]:
    """A change for each column, with the partitions of a table added up."""
    by_oid = {table.oid: table for table in tables}
    changes: dict[tuple[str, str], ColumnChange] = {}
    for loss in losses:
        table = by_oid[loss.oid]
        # A generated column holds nothing that the others do not.
        if not any(column.name == loss.column and not column.derived for column in table.columns):
            continue
        first = ColumnChange(table=table.name, column=loss.column, dropped=loss.conversion is None, checksum="0")
        change = changes.setdefault((table.name, loss.column), first)
        values = _read(connection, table, loss)
        if values is None or table.filtered:
            change.incomplete = True
        if values is None:
            continue
        change.value_count += values.total
        change.checksum = f"{int(change.checksum, 16) + values.checksum:x}"
        if values.example and not change.HasField("example"):
            old_text, new_text = values.example
            change.example.CopyFrom(ValueChange(old_text=old_text, new_text=new_text))
    return [changes[place] for place in sorted(changes)]


def _read(connection: PostgresConnection, table: PostgresTable, loss: Loss) -> _Values | None:
    """None if the role may not read the table."""
    if table.source is None:
        return None
    if loss.conversion is None:
        alias = "dropped"
        becomes = "NULL"
        tests = ["was::text IS NOT NULL"]
    else:
        old_type = connection.value(_COLUMN_TYPE.format(oid=table.oid, name=literal(loss.column)))
        new_type = loss.conversion.new_type
        alias = loss.conversion.table
        becomes = f"CAST(({loss.conversion.using}) AS {new_type})"
        other_text = "was::text IS DISTINCT FROM becomes::text"
        other_value = (
            f"CAST(becomes AS {old_type}) IS DISTINCT FROM was OR CAST(was AS {new_type}) IS DISTINCT FROM becomes"
        )
        # 10.00 is still 10 as an integer. Between types that cannot be cast both ways, only the text can tell.
        tests = [f"CASE WHEN {other_text} THEN {other_value} END", other_text]
    for differs in tests:
        query = _MEASURE.format(
            length=EXAMPLE_LENGTH,
            column=quote_name(loss.column),
            becomes=becomes,
            source=table.source,
            alias=quote_name(alias),
            oid=table.oid,
            differs=differs,
        )
        if values := _attempt(connection, query):
            return values
    return None


def _attempt(connection: PostgresConnection, query: str) -> _Values | None:
    """None if the server cannot evaluate the query. Rolling back also drops its lock, and what USING wrote."""
    connection.script("SAVEPOINT takeback_measure")
    try:
        values = _Values(*connection.value(query))
    except ServerError as failure:
        if failure.code == _CANCELLED:
            raise
        values = None
    connection.script("ROLLBACK TO SAVEPOINT takeback_measure; RELEASE SAVEPOINT takeback_measure")
    return values
