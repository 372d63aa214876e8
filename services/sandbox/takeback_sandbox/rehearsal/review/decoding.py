"""Counts the rows that were committed, triggers' and cascades' too, by logical decoding. Only the review uses this."""

from __future__ import annotations

import re
from typing import NamedTuple

from takeback_sandbox.databases.postgres.connection import PostgresConnection

SAMPLE_ROWS = 5
_SLOT = "takeback"
# The server does the counting, so that no number of rows is too many. A line starts like `table public.a: INSERT: `.
_SUMMARY = f"""
SELECT json_agg(json_build_array(head, number, coalesce(samples[:{SAMPLE_ROWS}], ARRAY[any_sample])) ORDER BY head)
FROM (
  SELECT head, count(*) AS number, min(left(data, 20000) COLLATE "C") AS any_sample,
         array_agg(left(data, 20000)) FILTER (WHERE line <= 5000 OR line % 10000 = 0) AS samples
  FROM pg_logical_slot_get_changes('{_SLOT}', '0/0'::pg_lsn + {{end}}, NULL, 'skip-empty-xacts', 'on')
       WITH ORDINALITY AS changes (lsn, xid, data, line),
  LATERAL (SELECT CASE WHEN starts_with(data, 'table ') THEN
             CASE WHEN substr(data, strpos(data, ': ') + 2, 6) IN ('INSERT', 'UPDATE', 'DELETE')
             THEN left(data, strpos(data, ': ') + 7)
             ELSE substring(data FROM '^.*?: (?:INSERT|UPDATE|DELETE|TRUNCATE)') END END COLLATE "C") heads (head)
  GROUP BY head
) counted WHERE head IS NOT NULL
"""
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


def start_decoding(connection: PostgresConnection) -> None:
    """From now on, the server also keeps the log that has not been decoded."""
    connection.script(f"SELECT pg_create_logical_replication_slot('{_SLOT}', 'test_decoding', temporary => true)")


def decode(connection: PostgresConnection, end: int) -> list[RowChanges]:
    """What was committed since the last call, up to a position in the log."""
    found = []
    for head, number, lines in connection.value(_SUMMARY.format(end=end)) or ():
        tables, _, command = head.removeprefix("table ").rpartition(": ")
        samples = [] if command == "TRUNCATE" else [_sample(line[len(head) + 1 :]) for line in lines]
        found += [RowChanges(table, command, number, samples) for table in _TABLE.findall(tables)]
    return found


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
