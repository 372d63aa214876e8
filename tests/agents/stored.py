"""Searches Takeback's data folder, without the product's help."""

import os
import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import zstandard

_FRAME_START = re.compile(re.escape(zstandard.FRAME_HEADER))


def files_holding(text, folder):
    """The files that have it as it is, and those that have it in a compressed frame."""
    plain, compressed = [], []
    for path, content in [*_files(folder), *_blobs(folder)]:
        if text.encode() in content:
            plain.append(path)
        if any(text.encode() in frame for frame in _frames(content)):
            compressed.append(path)
    return plain, compressed


def _files(folder):
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            # A running daemon may remove a file at any time.
            with suppress(FileNotFoundError):
                if path.is_file() and not path.is_symlink():
                    yield path, path.read_bytes()


def _blobs(folder):
    """Those in the services' databases, whose files have a long value in pieces."""
    for path in [*folder.glob("*.db"), *folder.glob("databases/*.db")]:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            for [table] in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                for row in database.execute(f'SELECT * FROM "{table}"'):
                    yield from ((path, value) for value in row if isinstance(value, bytes))


def _frames(content):
    for start in _FRAME_START.finditer(content):
        # The four bytes also occur by chance.
        with suppress(zstandard.ZstdError):
            yield zstandard.ZstdDecompressor().decompressobj().decompress(memoryview(content)[start.start() :])
