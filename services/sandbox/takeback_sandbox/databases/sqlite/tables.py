"""Reads a SQLite database's schema and rows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import apsw

from takeback_sandbox.databases.engine import Code, Column, Values
from takeback_sandbox.databases.schema import SchemaObject
from takeback_sandbox.databases.sql_lexer import Dialect, ParsedSql, quote_name

_VOLATILE = re.compile(r"\b(current_(time|date|timestamp)|random|randomblob)\b|'now'|\(\s*('subsec\w*')?\s*\)", re.I)
_COLUMNS = 'SELECT name, type, "notnull", dflt_value, pk, hidden FROM pragma_table_xinfo(?, ?)'
_REFERENCES = """
SELECT k."from", t.name || '.' || c.name FROM pragma_foreign_key_list(:table, :schema) k
JOIN pragma_table_list(k."table") t ON t.schema = :schema
JOIN pragma_table_xinfo(k."table", :schema) c ON iif(k."to" IS NULL, c.pk = k.seq + 1, c.name = k."to" COLLATE NOCASE)
"""


# The mark of a virtual table's hidden column. A generated column has a higher one.
_HIDDEN = 1


class _DeclaredColumn(NamedTuple):
    name: str
    type: str
    not_null: int
    default: str | None
    key_position: int
    hidden: int


def text_of(value: object) -> str | None:
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    return None if value is None else str(value).replace("\0", "\\x00")


def display_name(schema: str, name: str) -> str:
    return name if schema == "main" else f"{schema}.{name}"


def _rows(connection: apsw.Connection, query: str, parameters: Any = None) -> list[Any]:
    return connection.execute(query, parameters).fetchall()


def _declared_columns(connection: apsw.Connection, schema: str, table: str) -> list[_DeclaredColumn]:
    return [_DeclaredColumn(*row) for row in _rows(connection, _COLUMNS, (table, schema))]


class SqliteTable(NamedTuple):
    schema: str
    name: str
    kind: str
    """`table`, or `shadow` for one in which a virtual table keeps its data."""
    columns: list[Column]
    rowid: str | None
    """A name for the rowid that no column hides, if the table has one."""
    select: str
    encoding: str

    def read(self, connection: apsw.Connection, rowid: int | None = None) -> Iterator[Values]:
        """One row, or all."""
        if rowid is None:
            rows = connection.execute(self.select)
        else:
            rows = connection.execute(f"{self.select} WHERE {self.rowid} = ?", (rowid,))
        for row in rows:
            yield tuple(
                text_of(value.decode(self.encoding, "backslashreplace") if is_text else value)
                for is_text, value in zip(row[::2], row[1::2], strict=True)
            )


def describe_table(connection: apsw.Connection, schema: str, name: str) -> SqliteTable | None:
    found = _rows(connection, "SELECT name, type, wr FROM pragma_table_list(?) WHERE schema = ?", (name, schema))
    if not found:
        return None
    name, kind, without_rowid = found[0]
    declared = [each for each in _declared_columns(connection, schema, name) if each.hidden != _HIDDEN]
    references = dict(_rows(connection, _REFERENCES, {"table": name, "schema": schema}))
    keys = [each.type.upper() for each in declared if each.key_position]
    is_serial = keys == ["INTEGER"] and not without_rowid
    columns = []
    for each in declared:
        is_key = each.key_position > 0
        is_own_serial = is_key and is_serial and each.name not in references
        column = Column(
            each.name,
            key=is_key,
            generated=is_own_serial or bool(_VOLATILE.search(each.default or "")),
            derived=each.hidden > _HIDDEN,
            references=display_name(schema, references[each.name]) if each.name in references else "",
        )
        columns.append(column)
    free = [alias for alias in ("rowid", "_rowid_", "oid") if alias not in {column.name.lower() for column in columns}]
    # Text is read as bytes, since SQLite lets it hold any.
    cells = ", ".join(
        f"typeof({quoted}) = 'text', iif(typeof({quoted}) = 'text', CAST({quoted} AS BLOB), {quoted})"
        for quoted in (quote_name(column.name) for column in columns)
    )
    select = f"SELECT {cells} FROM {schema}.{quote_name(name)}"
    rowid = free[0] if free and not without_rowid else None
    return SqliteTable(schema, display_name(schema, name), kind, columns, rowid, select, connection.pragma("encoding"))


def find_table(connection: apsw.Connection, parts: list[str]) -> SqliteTable | None:
    """The table that a statement means by a name, with or without its schema."""
    for schema in ("temp", "main"):
        may_be_here = parts and [part.lower() for part in parts[:-1]] in ([], [schema])
        if may_be_here and (table := describe_table(connection, schema, parts[-1])):
            return table
    return None


def reached_code(connection: apsw.Connection, sql: ParsedSql) -> frozenset[Code]:
    """The views that a statement names and the triggers of the tables that it names, and so on."""
    listing = "SELECT lower(tbl_name), sql FROM {}.sqlite_schema WHERE type IN ('trigger', 'view')"
    unreached = set(_rows(connection, f"{listing.format('main')} UNION ALL {listing.format('temp')}"))
    names = set(sql.names)
    code = set()
    while found := {(table, source) for table, source in unreached if table in names}:
        unreached -= found
        for _, source in found:
            code.add(Code("", source))
            names |= ParsedSql(source, Dialect.SQLITE).names
    return frozenset(code)


def list_schema(connection: apsw.Connection, by_position: bool) -> dict[str, SchemaObject]:
    """A rename keeps a column's position, and dropping one keeps the others' names: `by_position` says which."""
    objects = {}
    for schema in ("main", "temp"):
        rows = _rows(
            connection,
            f"SELECT rowid, type, name, tbl_name, sql FROM {schema}.sqlite_schema WHERE name NOT LIKE 'sqlite\\_%' "
            "ESCAPE '\\' ORDER BY rowid",
        )
        identities = {name: f"{schema}.{rowid}" for rowid, kind, name, *_ in rows if kind in ("table", "view")}
        for rowid, kind, name, table, sql in rows:
            identity = f"{schema}.{rowid}"
            shown = display_name(schema, name)
            if kind != "table" or sql.startswith("CREATE VIRTUAL"):
                parent = "" if table == name else identities.get(table, "")
                objects[identity] = SchemaObject(kind, shown, parent, "", f"({' '.join(sql.split())})")
                continue
            objects[identity] = SchemaObject(kind, shown, "", "", "")
            for index, column in enumerate(_declared_columns(connection, schema, name)):
                detail = _column_detail(column)
                key = f"{identity}.{index if by_position else column.name}"
                objects[key] = SchemaObject("column", f"{shown}.{column.name}", identity, detail, detail)
    return objects


def _column_detail(column: _DeclaredColumn) -> str:
    words = [column.type.lower()] if column.type else []
    if column.not_null:
        words.append("not null")
    if column.default:
        words.append(f"default {column.default}")
    if column.key_position:
        words.append("primary key")
    if column.hidden:
        words.append("generated")
    return " ".join(words)
