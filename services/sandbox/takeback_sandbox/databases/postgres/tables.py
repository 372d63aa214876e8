"""What the catalog says about a table whose rows have changed."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from takeback_sandbox.databases.engine import Column
from takeback_sandbox.databases.postgres.connection import PostgresConnection, array
from takeback_sandbox.databases.sql_lexer import quote_name

RELATIONS = """
(SELECT c.*, c.xmin, c.xmax, s.name AS schema, s.name || '.' || c.relname AS name,
        quote_ident(s.name) || '.' || quote_ident(c.relname) AS quoted
 FROM pg_class c
 JOIN (SELECT oid, regexp_replace(nspname, '^pg_temp_[0-9]+$', 'pg_temp') AS name FROM pg_namespace) s
   ON s.oid = c.relnamespace)
"""
"""`pg_class` with names that are the same in every session, and that a snapshot of the past can give."""

_TABLES = f"""
SELECT json_agg(json_build_array(
  leaf.oid::int8, root.name,
  CASE WHEN has_table_privilege(leaf.oid, 'SELECT') THEN 'ONLY ' || leaf.quoted
       WHEN has_table_privilege(root.oid, 'SELECT') THEN root.quoted END,
  row_security_active(leaf.oid) OR row_security_active(root.oid),
  pg_relation_size(leaf.oid) / current_setting('block_size')::int,
  (SELECT json_agg(json_build_array(
      a.attname,
      EXISTS (SELECT FROM pg_constraint WHERE conrelid = root.oid AND contype = 'p' AND a.attnum = ANY (conkey)),
      a.attidentity <> '' OR a.attgenerated = '' AND (tree ~ 'SQLVALUEFUNCTION' OR EXISTS (
        SELECT FROM regexp_matches(tree, ':(?:op)?funcid ([0-9]+)', 'g') called
        JOIN pg_proc p ON p.oid = called[1]::oid WHERE p.provolatile <> 'i')),
      a.attgenerated <> '',
      coalesce((
        SELECT target.name || '.' || t.attname FROM pg_constraint k
        JOIN {RELATIONS} target ON target.oid = k.confrelid
        JOIN pg_attribute t ON (t.attrelid, t.attnum) = (k.confrelid, k.confkey[array_position(k.conkey, a.attnum)])
        WHERE k.conrelid = root.oid AND k.contype = 'f' ORDER BY k.conparentid, k.conname LIMIT 1), ''),
      CASE WHEN y.typnamespace <> 'pg_catalog'::regnamespace OR y.typarray = 0 THEN NULL
           WHEN y.typname IN ('int2', 'int4') THEN 'int8' ELSE y.typname END) ORDER BY a.attnum)
   FROM pg_attribute a
   JOIN pg_type y ON y.oid = a.atttypid
   LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum),
   coalesce(d.adbin::text, y.typdefaultbin::text, '') tree
   WHERE a.attrelid = root.oid AND a.attnum > 0 AND NOT a.attisdropped)) ORDER BY leaf.oid)
FROM {RELATIONS} leaf JOIN {RELATIONS} root ON root.oid = coalesce(pg_partition_root(leaf.oid), leaf.oid)
"""


class PostgresTable(NamedTuple):
    oid: int
    name: str
    """For a partition, the name of the partitioned table, since Apply may route a row to another."""
    source: str | None
    """What to select from. None if the role may not."""
    filtered: bool
    """Whether row-level security may hide rows."""
    pages: int
    columns: list[Column]
    searchable: dict[str, str]
    """The columns of a built-in type, each with the type of a list of values to compare it with.

    For an integer that is the widest, since a foreign key may be narrower than the key that it refers to.
    """

    @property
    def cells(self) -> str:
        """An expression for a row's values."""
        return "ARRAY[" + ", ".join(f"{quote_name(column.name)}::text" for column in self.columns) + "]::text[]"

    def among(self, column: str, values: Iterable[str]) -> str:
        """A test that an index on a searchable column can serve."""
        return f"{quote_name(column)} = ANY ({array(sorted(values))}::{quote_name(self.searchable[column])}[])"

    @property
    def rows(self) -> str:
        return f"{self.source} WHERE tableoid = '{self.oid}'"


def describe_tables(connection: PostgresConnection, oids: Collection[int]) -> list[PostgresTable]:
    if not oids:
        return []
    tables = []
    listed = ",".join(map(str, oids))
    for oid, name, source, filtered, pages, rows in connection.value(
        f"{_TABLES} WHERE leaf.oid = ANY ('{{{listed}}}')"
    ):
        columns = []
        searchable = {}
        for *fields, search_type in rows or ():
            column = Column(*fields)
            columns.append(column)
            if search_type:
                searchable[column.name] = search_type
        tables.append(PostgresTable(oid, name, source, filtered, pages, columns, searchable))
    return tables
