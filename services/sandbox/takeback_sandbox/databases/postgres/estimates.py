"""Keeps a plan's uncommitted rows out of the real tables' row estimates.

ANALYZE and index builds overwrite a table's estimate in `pg_class` in place, which no rollback undoes.
"""

from __future__ import annotations

from takeback_sandbox.databases.postgres.connection import PostgresConnection, ServerError, array
from takeback_sandbox.databases.sql_lexer import Dialect, ParsedSql, TokenKind, quote_name, tokenize

ANALYZE = ("analyze", "analyse")
_MAY_BUILD_AN_INDEX = {"index", "reindex", "alter"}
_HAS_PENDING_TRIGGERS = "55006"

# Only CREATE TABLE writes the catalog rows of a table's system columns.
_ARE_NEW = """
SELECT pg_catalog.to_json(pg_catalog.bool_and(EXISTS (
  SELECT FROM pg_catalog.pg_class c JOIN pg_catalog.pg_attribute a ON (a.attrelid, a.attnum) = (c.oid, -1)
  WHERE c.oid = pg_catalog.to_regclass(name) AND NOT c.relhassubclass AND pg_catalog.age(a.xmin) <= 0)))
FROM pg_catalog.unnest({names}::text[]) name
"""
# The named tables, or partitions or indexed tables of what is named, in which the transaction added or removed rows.
_EXPOSED = """
SELECT pg_catalog.json_agg(c.oid::pg_catalog.regclass::text) FROM pg_catalog.pg_class c
WHERE c.relkind = 'r' AND c.oid >= 16384 AND pg_catalog.age(c.xmin) > 0 AND pg_catalog.pg_has_role(c.relowner, 'USAGE')
AND pg_catalog.pg_stat_get_xact_tuples_inserted(c.oid) + pg_catalog.pg_stat_get_xact_tuples_deleted(c.oid) > 0
AND EXISTS (
  SELECT FROM pg_catalog.pg_class named LEFT JOIN pg_catalog.pg_index i ON i.indexrelid = named.oid
  WHERE named.relname = ANY ({names}) AND (
    coalesce(i.indrelid, named.oid) = c.oid
    OR coalesce(i.indrelid, named.oid) IN (SELECT relid FROM pg_catalog.pg_partition_ancestors(c.oid))))
"""
_HAS_EVENT_TRIGGERS = """
SELECT pg_catalog.to_json(EXISTS (SELECT FROM pg_catalog.pg_event_trigger WHERE evtenabled <> 'D'))
"""


def analyzes_only_new_tables(connection: PostgresConnection, sql: ParsedSql) -> bool:
    """Whether it is an ANALYZE of tables that this transaction made, which nobody else can see."""
    if sql.at(0) not in ANALYZE:
        return False
    names = []
    depth = 0
    index = 1
    while index < len(sql.tokens):
        word = sql.at(index)
        if depth == 0 and word not in ("(", ",", "verbose", "only", "*"):
            parts, index = sql.dotted_name(index)
            names.append(".".join(map(quote_name, parts[-2:])))
            continue
        depth += sql.tokens[index].depth_change
        index += 1
    return bool(connection.value(_ARE_NEW.format(names=array(names))))


def shield_estimates(connection: PostgresConnection, sql: ParsedSql, applying: bool) -> None:
    """Before an index is built on changed rows, gives the transaction its own version of the table's catalog row.

    The build then overwrites that version, which a rollback discards. Resetting an option that does not exist
    makes one, and changes nothing else.
    """
    tokens = list(sql.tokens)
    if sql.at(0) == "do":
        bodies = [token.text for token in sql.tokens if token.kind is TokenKind.STRING]
        tokens = list(tokenize(" ".join(bodies), Dialect.POSTGRESQL))
    if _MAY_BUILD_AN_INDEX.isdisjoint(token.bare for token in tokens):
        return
    names = sorted({token.text for token in tokens if token.kind in (TokenKind.WORD, TokenKind.QUOTED)})
    tables = connection.value(_EXPOSED.format(names=array(names))) or ()
    # Apply must not commit what an event trigger writes in answer to a command that nobody reviewed.
    if tables and applying and connection.value(_HAS_EVENT_TRIGGERS):
        return
    for table in tables:
        connection.script("SAVEPOINT takeback_shield")
        try:
            connection.script(f"ALTER TABLE ONLY {table} RESET (takeback_shield)")
        except ServerError as failure:
            # The server builds no index on such a table either, so the statement only mentions it.
            if failure.code != _HAS_PENDING_TRIGGERS:
                raise
            connection.script("ROLLBACK TO SAVEPOINT takeback_shield")
        connection.script("RELEASE SAVEPOINT takeback_shield")
