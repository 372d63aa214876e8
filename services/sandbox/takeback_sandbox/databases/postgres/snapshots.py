"""Queries on the state after a statement, and on the state before it, in the same transaction.

A cursor keeps the snapshot that it was declared under, and `query_to_xml` runs its query under the snapshot of
whatever calls it. So a cursor over that function, declared just before a statement, answers any later question as
of that moment. It locks no table, and nothing is installed.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from takeback_sandbox.databases.postgres.connection import PostgresConnection, literal

REMEMBER = """
DECLARE takeback_before NO SCROLL CURSOR FOR
WITH RECURSIVE forever AS (SELECT UNION ALL SELECT FROM forever)
SELECT pg_catalog.to_json(pg_catalog.query_to_xml(pg_catalog.current_setting('takeback.query'), true, true, ''))
FROM forever
"""
FORGET = "CLOSE takeback_before"

_CANONICAL = {
    "role": "none",
    "search_path": "pg_catalog, pg_temp",
    "timezone": "UTC",
    "datestyle": "ISO",
    "intervalstyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "quote_all_identifiers": "off",
    "enable_tidscan": "on",
    "jit": "off",
}


@contextmanager
def observing(connection: PostgresConnection) -> Iterator[None]:
    """Gives values one spelling whatever the plan has set, and afterwards drops the locks that looking took.

    After an error, rolling back to the statement's savepoint does that.
    """
    settings = "".join(f"; SET LOCAL {name} = {value}" for name, value in _CANONICAL.items())
    connection.script(f"SAVEPOINT takeback_observe{settings}")
    yield
    connection.script("ROLLBACK TO SAVEPOINT takeback_observe; RELEASE SAVEPOINT takeback_observe")


def now(connection: PostgresConnection, query: str) -> Any:
    """The one JSON value that a query returns."""
    return connection.value(query)


def before(connection: PostgresConnection, query: str) -> Any:
    """The same, as of `REMEMBER`."""
    encoded = f"SELECT encode(convert_to(({query})::text, 'UTF8'), 'hex') AS answer"
    xml = connection.value(f"SET LOCAL takeback.query = {literal(encoded)}; FETCH takeback_before")
    match = re.search(r"<answer>(\w*)</answer>", xml)
    return json.loads(bytes.fromhex(match[1])) if match else None
