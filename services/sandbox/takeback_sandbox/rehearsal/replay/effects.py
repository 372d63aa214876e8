"""Checks what no answer shows: the values that a recording loses, and what its cascades and triggers reach."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from takeback.sandbox.v1.recording_pb2 import RecordedLoss, RecordingHeader
from takeback_sandbox.databases.output import brief, count
from takeback_sandbox.databases.postgres.catalog import CatalogRow, list_schema
from takeback_sandbox.databases.postgres.connection import PostgresConnection, literal
from takeback_sandbox.rehearsal.recording.losses import count_loss
from takeback_sandbox.rehearsal.recording.schema import dropped_objects
from takeback_sandbox.rehearsal.replay.difference import DifferenceError, drift_problem

_COUNTERS = """
SELECT pg_catalog.json_object_agg(oid, ARRAY[updated, deleted]) FROM (
  SELECT oid, pg_catalog.pg_stat_get_xact_tuples_updated(oid) AS updated,
         pg_catalog.pg_stat_get_xact_tuples_deleted(oid) AS deleted
  FROM pg_catalog.pg_class WHERE relkind = 'r' AND relpersistence <> 't' AND oid >= 16384) tables
WHERE updated + deleted > 0
"""


class _Counters(NamedTuple):
    updated: int = 0
    deleted: int = 0


class EffectCheck:
    """For one recording."""

    def __init__(self, header: RecordingHeader, drift_percent: float) -> None:
        self._header = header
        self._drift_percent = drift_percent
        self._schema: Mapping[str, CatalogRow] = {}
        self._counters: dict[str, _Counters] | None = None

    def before(self, connection: PostgresConnection, *, is_resumed: bool) -> None:
        """If it `is_resumed`, part of the recording has run, and fewer values may be left to lose."""
        for loss in self._header.losses:
            if connection.value(f"SELECT pg_catalog.to_json(pg_catalog.to_regclass({literal(loss.table)}))"):
                # No row may slip in between the counting and the loss.
                connection.script(f"LOCK TABLE ONLY {loss.table} IN ACCESS EXCLUSIVE MODE")
                self._check_loss(connection, loss, is_resumed)
        if self._header.changes_schema:
            self._schema = list_schema(connection)
        if self._header.HasField("deleted_count") and not is_resumed:
            self._counters = _read_counters(connection)

    def note_commit(self) -> None:
        """The counters are those of one transaction."""
        self._counters = None

    def after(self, connection: PostgresConnection) -> None:
        if self._header.changes_schema:
            further = set(dropped_objects(self._schema, list_schema(connection))) - set(self._header.dropped)
            if further:
                raise DifferenceError(f"would now also drop {brief(min(further), 200)}")
        if self._counters is None:
            return
        updated = 0
        deleted = 0
        for table, now in _read_counters(connection).items():
            earlier = self._counters.get(table, _Counters())
            updated += max(now.updated - earlier.updated, 0)
            deleted += max(now.deleted - earlier.deleted, 0)
        self._check_total("update", self._header.updated_count, updated)
        self._check_total("delete", self._header.deleted_count, deleted)

    def _check_total(self, verb: str, rehearsed: int, found: int) -> None:
        if found > rehearsed and (drift := drift_problem(rehearsed, found, self._drift_percent)):
            raise DifferenceError(f"would now {verb} {count(found, 'row')} in all, {drift}")

    def _check_loss(self, connection: PostgresConnection, loss: RecordedLoss, is_resumed: bool) -> None:
        counted = count_loss(connection, loss) if loss.HasField("count") else None
        if counted is None:
            return
        place = brief(".".join(filter(None, [counted.table.name, loss.column])))
        verb = "change" if loss.new_type else "lose"
        noun = "value" if loss.column else "row"
        if counted.number is None:
            if is_resumed and loss.new_type:  # It has been converted.
                return
            raise DifferenceError(f"would now {verb} {noun}s of {place} that cannot be counted")
        if is_resumed and counted.number <= loss.count:
            return
        if drift := drift_problem(loss.count, counted.number, self._drift_percent):
            raise DifferenceError(f"would now {verb} {count(counted.number, noun)} of {place}, {drift}")
        if loss.checksum and loss.checksum != counted.checksum and not self._drift_percent:
            raise DifferenceError(f"would now {verb} other {noun}s of {place}")


def _read_counters(connection: PostgresConnection) -> dict[str, _Counters]:
    return {table: _Counters(*numbers) for table, numbers in (connection.value(_COUNTERS) or {}).items()}
