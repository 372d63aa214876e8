"""Writes files with holes where they hold only zeros, so that a sparse file takes no more room as a copy."""

from __future__ import annotations

import io
from typing import BinaryIO

_PAGE_BYTES = 4096
_EMPTY_PAGE = bytes(_PAGE_BYTES)


def has_empty_page(data: bytes) -> bool:
    return 0 in data and _EMPTY_PAGE in data  # The first search is several times faster, and settles it for text.


def write_sparsely(file: BinaryIO, data: bytes) -> None:
    """Appends to a file that is positioned at its end."""
    if not has_empty_page(data):
        file.write(data)
        return
    start = 0
    while start < len(data):
        end = min(start + _PAGE_BYTES - file.tell() % _PAGE_BYTES, len(data))
        if _EMPTY_PAGE.startswith(data[start:end]):
            file.seek(end - start, io.SEEK_CUR)
        else:
            file.write(data[start:end])
        start = end
    file.truncate()  # Seeking alone does not make a file longer.
