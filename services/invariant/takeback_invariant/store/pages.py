"""Reads one page of stored messages."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import sqlalchemy as sa

from takeback_shared import paging
from takeback_shared.database import Database

# Below the 4 MiB that a gRPC client accepts by default.
_PAGE_BYTES = 3 << 20


def read_page(
    database: Database, query: sa.Select[Any], asked_size: int, key: Callable[[sa.Row[Any]], str | int]
) -> tuple[list[bytes], str]:
    """Returns the `message` of each row, and the next page's token. Large messages make a shorter page."""
    size = paging.page_size(asked_size)
    with database.read() as connection:
        rows = connection.execute(query.limit(size + 1)).all()
    fitting = bisect(list(accumulate(len(row.message) for row in rows)), _PAGE_BYTES)
    page, token = paging.cut_page(rows, max(1, min(size, fitting)), key)
    return [row.message for row in page], token
