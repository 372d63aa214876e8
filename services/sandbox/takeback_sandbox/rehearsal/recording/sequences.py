"""Where a database's sequences stand."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from takeback_sandbox.databases.postgres.connection import PostgresConnection, array

# Only the sequence itself tells where one stands that has given no value yet.
_POSITIONS = """
SELECT pg_catalog.json_agg(pg_catalog.json_build_array(oid::int8, name, increment, last IS NOT NULL, coalesce(last, CASE
  WHEN pg_catalog.has_sequence_privilege(oid, 'SELECT') THEN substring(
    pg_catalog.query_to_xml('SELECT last_value FROM ' || name, true, true, '')::text FROM '>(-?[0-9]+)<')::int8
  ELSE start END - increment)))
FROM (
  SELECT *, pg_catalog.pg_sequence_last_value(oid) AS last FROM (
    SELECT c.oid, pg_catalog.format('%I.%I', nspname, relname) AS name, seqincrement AS increment, seqstart AS start
    FROM pg_catalog.pg_sequence JOIN pg_catalog.pg_class c ON c.oid = seqrelid
    JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
    WHERE relpersistence <> 't' AND pg_catalog.has_schema_privilege(n.oid, 'USAGE')
      AND pg_catalog.has_sequence_privilege(seqrelid, 'SELECT, USAGE')
    OFFSET 0) readable
  WHERE {condition} OFFSET 0) sequences
"""
_NOT_BEING_ALTERED = """
oid NOT IN (SELECT relation FROM pg_catalog.pg_locks
            WHERE relation IS NOT NULL AND mode NOT IN ('AccessShareLock', 'RowExclusiveLock'))
"""


class Position(NamedTuple):
    oid: int
    name: str
    increment: int
    is_called: bool
    value: int
    """Its last value. If it has given none, the one before its first."""

    @property
    def setting_command(self) -> str:
        """Puts the sequence here."""
        value = self.value if self.is_called else self.value + self.increment
        return f"SELECT pg_catalog.setval({self.oid}, {value}, {self.is_called})"


def all_positions(connection: PostgresConnection) -> dict[int, Position]:
    """By id. One that an open transaction has altered is left out, since reading it would wait."""
    return {position.oid: position for position in _read(connection, _NOT_BEING_ALTERED)}


def positions_of(connection: PostgresConnection, names: Collection[str]) -> dict[str, Position]:
    """By name. One that the role may not read is left out."""
    if not names:
        return {}
    return {position.name: position for position in _read(connection, f"name = ANY ({array(sorted(names))})")}


def _read(connection: PostgresConnection, condition: str) -> list[Position]:
    return [Position(*row) for row in connection.value(_POSITIONS.format(condition=condition)) or ()]
