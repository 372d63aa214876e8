"""Tells a copied git index where its files now are, so that git need not clean each filtered one to find it unchanged.

Git has no command for this. The layout is that of gitformat-index(5).
"""

from __future__ import annotations

import hashlib
import os
import struct
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

from takeback_sandbox.files.folder import Folder

_HEADER = struct.Struct(">4sII")
_STAMP = struct.Struct(">10I")
_FLAG_BYTES = 2
_HAS_MORE_FLAGS = 0x40
_VERSIONS = (2, 3, 4)


class _Stamp(NamedTuple):
    """What git remembers of a file's status. Each field is cut to 32 bits."""

    change_seconds: int
    change_nanoseconds: int
    modify_seconds: int
    modify_nanoseconds: int
    device: int
    inode: int
    mode: int
    user: int
    group: int
    size: int


def restamp(index: Path, hash_name: str, paths: Container[bytes], real: Folder, copy: Folder, prefix: bytes) -> None:
    """Only for a file that git would take as unchanged in the real folder, and whose copy has its time and size.

    `copy` holds the files whose paths start with `prefix`.
    """
    status = index.stat()
    data = bytearray(index.read_bytes())
    hash_bytes = hashlib.new(hash_name).digest_size
    for start, path in _entries(data, hash_bytes):
        if path not in paths:
            continue
        recorded = _Stamp._make(_STAMP.unpack_from(data, start))
        original = real.stat(path)
        copied = copy.stat(path.removeprefix(prefix))
        if original is None or copied is None or _stamp_of(original, recorded) != recorded:
            continue
        if (copied.st_mtime_ns, copied.st_size) == (original.st_mtime_ns, original.st_size):
            _STAMP.pack_into(data, start, *_stamp_of(copied, recorded))
    data[-hash_bytes:] = hashlib.new(hash_name, data[:-hash_bytes]).digest()
    index.write_bytes(data)
    os.utime(index, ns=(status.st_atime_ns, status.st_mtime_ns))  # Git distrusts a file that is no older than this.


def _stamp_of(status: os.stat_result, recorded: _Stamp) -> _Stamp:
    """Git compares no device, and the mode is not the file's own."""
    times = (*divmod(status.st_ctime_ns, 10**9), *divmod(status.st_mtime_ns, 10**9))
    fields = (*times, recorded.device, status.st_ino, recorded.mode, status.st_uid, status.st_gid, status.st_size)
    return _Stamp._make(field % 2**32 for field in fields)


def _entries(data: bytearray, hash_bytes: int) -> Iterator[tuple[int, bytes]]:
    """Where each entry starts, and its path."""
    _, version, count = _HEADER.unpack_from(data)
    start = _HEADER.size
    path = b""
    if version not in _VERSIONS:
        return
    for _ in range(count):
        flags_at = start + _STAMP.size + hash_bytes
        name_at = flags_at + _FLAG_BYTES
        if data[flags_at] & _HAS_MORE_FLAGS:
            name_at += _FLAG_BYTES
        if version == 4:  # The path is the previous one, less some bytes at its end, plus the rest.
            dropped, name_at = _varint(data, name_at)
            end = data.index(0, name_at)
            path = path[: len(path) - dropped] + data[name_at:end]
            following = end + 1
        else:
            end = data.index(0, name_at)
            path = bytes(data[name_at:end])
            following = start + (end - start) // 8 * 8 + 8
        yield start, path
        start = following


def _varint(data: bytearray, at: int) -> tuple[int, int]:
    """The number, and where the next field starts."""
    value = data[at] & 0x7F
    while data[at] & 0x80:
        at += 1
        value = (value + 1) << 7 | data[at] & 0x7F
    return value, at + 1
