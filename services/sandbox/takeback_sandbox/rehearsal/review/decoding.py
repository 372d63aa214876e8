"""Counts the rows that were committed, triggers' and cascades' too, by logical decoding. Only the review uses this."""

from __future__ import annotations

import itertools
import re
from contextlib import suppress
from typing import NamedTuple

from takeback_sandbox.databases.engine import LockTimeoutError
from takeback_sandbox.databases.postgres.connection import PostgresConnection

SAMPLE_ROWS = 5
_LONGEST_LINE = 20_000
_REREAD_BYTES = 4 << 20
# The server does the counting, so that no number of rows is too many. A line starts like `table public.a: INSERT: `.
# Bytes are searched far quicker than text.
_SUMMARY = f"""
SELECT json_agg(json_build_array(convert_from(head, getdatabaseencoding()), number, ARRAY(
  SELECT left(convert_from(sample, getdatabaseencoding()), {_LONGEST_LINE})
  FROM unnest(coalesce(samples[:{SAMPLE_ROWS}], any_sample)) sample)) ORDER BY head)
FROM (
  SELECT head, count(*) AS number, min(ARRAY[data]) AS any_sample,
         array_agg(data) FILTER (WHERE line <= 200 OR line % 10000 = 0) AS samples
  FROM pg_logical_slot_get_binary_changes('{{slot}}', '0/0'::pg_lsn + {{end}}, NULL, 'skip-empty-xacts', 'on')
       WITH ORDINALITY AS changes (lsn, xid, data, line),
  LATERAL (SELECT position(': ' IN data)) marks (colon),
  LATERAL (SELECT CASE
    WHEN substr(data, 1, 6) <> 'table ' THEN NULL
    WHEN substr(data, colon + 2, 7) IN ('UPDATE:', 'INSERT:', 'DELETE:') THEN substr(data, 1, colon + 7)
    ELSE convert_to(substring(convert_from(data, getdatabaseencoding()) FROM '^.*?: (?:INSERT|UPDATE|DELETE|TRUNCATE)'),
                    getdatabaseencoding()) END) heads (head)
  GROUP BY head
) counted WHERE head IS NOT NULL
"""
_NEW_SLOT = "SELECT to_json(lsn - '0/0') FROM pg_create_logical_replication_slot('{}', 'test_decoding', true)"
_IS_ANYONE_WRITING = "SELECT to_json(EXISTS (SELECT FROM pg_stat_activity WHERE backend_xid IS NOT NULL))"
_NAME = r'(?:"(?:[^"]|"")*"|[^ ".,\[]+)'
_TABLE = re.compile(rf"{_NAME}\.{_NAME}")
_VALUE = re.compile(rf" (?P<side>old-key:|new-tuple:)| (?P<column>{_NAME})\[.*?\]:(?P<value>B?'(?:[^']|'')*+'|[^ ']+)")

Values = dict[str, str | None]
"""By column. One that the log does not have is missing."""


class Sample(NamedTuple):
    old_key: Values
    """Of an update that changed it."""
    values: Values
    """The new row, or a deleted one's key."""


class RowChanges(NamedTuple):
    table: str
    """With its schema, quoted as in SQL."""
    command: str
    number: int
    samples: list[Sample]


class Decoder:
    """While it exists, the server also keeps the log that it has yet to decode."""

    def __init__(self, connection: PostgresConnection) -> None:
        self._connection = connection
        self._names = (f"takeback_{number}" for number in itertools.count())
        self._slot = next(self._names)
        self._start: int = connection.value(_NEW_SLOT.format(self._slot))

    def decode(self, end: int) -> list[RowChanges]:
        """What was committed since the last call, up to a position in the log."""
        found = []
        for head, number, lines in self._connection.value(_SUMMARY.format(slot=self._slot, end=end)) or ():
            tables, _, command = head.removeprefix("table ").rpartition(": ")
            samples = [] if command == "TRUNCATE" else [_sample(line[len(head) + 1 :]) for line in lines]
            found += [RowChanges(table, command, number, samples) for table in _TABLE.findall(tables)]
        return found

    def skip_to_present(self, end: int) -> None:
        """Nothing may have been committed since `end`. An old slot reads much of its log again at each call."""
        if end - self._start < _REREAD_BYTES or self._connection.value(_IS_ANYONE_WRITING):
            return
        slot = next(self._names)
        with suppress(LockTimeoutError):  # A transaction has begun just now, in another database.
            self._start = self._connection.value(_NEW_SLOT.format(slot))
            self._connection.script(f"SELECT pg_drop_replication_slot('{self._slot}')")
            self._slot = slot


def unquoted(name: str) -> str:
    return re.sub(r'"((?:[^"]|"")*)"', lambda quoted: quoted[1].replace('""', '"'), name)


def _sample(line: str) -> Sample:
    sample = Sample({}, {})
    values = sample.values
    position = 0
    while match := _VALUE.match(line, position):
        position = match.end()
        if match["side"]:
            values = sample.old_key if match["side"] == "old-key:" else sample.values
        elif match["value"] == "null":
            values[unquoted(match["column"])] = None
        elif match["value"].endswith("'"):
            values[unquoted(match["column"])] = match["value"].removeprefix("B")[1:-1].replace("''", "'")
        elif match["value"] != "unchanged-toast-datum":
            values[unquoted(match["column"])] = match["value"]
    return sample
