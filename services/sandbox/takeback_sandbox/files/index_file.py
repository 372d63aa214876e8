"""Reads and writes saved indexes. The last few stay in memory, where the workspaces on one base share its records."""

from __future__ import annotations

import marshal
import os
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3
from cachetools import LRUCache

# An entry's four fields, a file's time, the signature that vouches for them (or nothing), and whether it has other
# hard links. Plain tuples, because there can be millions and they are saved with `marshal`.
Record = tuple[int, int, int, bytes, int, bytes, bool]
_FORMAT = (2, *sys.version_info[:2])
_KEY_BYTES = 32
# Each takes about 350 bytes. A folder, its base and its copy count separately.
_CACHED_RECORDS = 300_000


class SavedIndex(NamedTuple):
    folders: dict[bytes, dict[bytes, Record]]
    digests: dict[bytes, bytes]
    state: str
    timed_state: str

    def copy(self) -> SavedIndex:
        """Records never change, so only the dictionaries are copied."""
        folders = {path: records.copy() for path, records in self.folders.items()}
        return self._replace(folders=folders, digests=self.digests.copy())

    def size(self) -> int:
        """A folder's dictionary takes about as much memory as one record."""
        return len(self.folders) + sum(map(len, self.folders.values()))


# By the hash of the file's bytes, so it is never stale.
_cache: LRUCache[bytes, SavedIndex] = LRUCache(_CACHED_RECORDS, getsizeof=SavedIndex.size)
_cache_lock = threading.Lock()


def read_index(file: Path) -> SavedIndex | None:
    """None if the file is missing, damaged or of another format. The caller may change what it gets."""
    try:
        opened = file.open("rb", buffering=0)
    except FileNotFoundError:
        return None
    with opened:
        size = os.fstat(opened.fileno()).st_size
        key = os.pread(opened.fileno(), _KEY_BYTES, max(size - _KEY_BYTES, 0))
        with _cache_lock:
            cached = _cache.get(key)
        if cached is not None:
            return cached.copy()
        data = opened.read()
    saved = _decode(data)
    if saved is not None and blake3(memoryview(data)[:-_KEY_BYTES]).digest() == key:
        _remember(key, saved)
    return saved


def write_index(file: Path, saved: SavedIndex) -> None:
    """The file ends in the hash of the rest, so that a reader need not read what is in memory."""
    data = marshal.dumps((_FORMAT, saved.folders, saved.digests, (saved.state, saved.timed_state)))
    key = blake3(data).digest()
    draft = file.with_suffix(".new")
    with draft.open("wb") as opened:
        opened.writelines([data, key])
    draft.replace(file)
    _remember(key, saved)


def _decode(data: bytes) -> SavedIndex | None:
    try:
        form, folders, digests, states = marshal.loads(data)
    except (EOFError, ValueError, TypeError):
        return None
    return SavedIndex(folders, digests, *states) if form == _FORMAT else None


def _remember(key: bytes, saved: SavedIndex) -> None:
    if saved.size() <= _cache.maxsize:
        kept = saved.copy()
        with _cache_lock:
            _cache[key] = kept
