"""Python's bytecode cache, which takes a source for unchanged while its size and the second of its time are."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import BinaryIO

from takeback_sandbox.entries import join
from takeback_sandbox.files.folder import Folder, is_absent
from takeback_shared.paths import parent_of

_CACHE = b"__pycache__"
# The magic number and flags, then the source's time and size.
_HEADER = struct.Struct("<8xI4x")


def is_bytecode(path: bytes) -> bool:
    return path.endswith(b".pyc") and parent_of(path).rpartition(b"/")[2] == _CACHE


def source_of(path: bytes) -> bytes:
    cache, _, name = path.rpartition(b"/")
    return join(parent_of(cache), name.partition(b".")[0] + b".py")


def is_cached_for(second: int, folder: Folder, paths: Iterable[bytes]) -> bool:
    """Whether one of these files has bytecode that was made from a source of this second."""
    sources = {path for path in paths if path.endswith(b".py")}
    for package in sorted({parent_of(source) for source in sources}):
        cache = join(package, _CACHE)
        try:
            for path in (join(cache, name) for name in folder.names(cache)):
                if source_of(path) in sources and source_second(folder.open(path)) == second:
                    return True
        except PermissionError:
            return True  # Its owner can read it, so it may be.
        except OSError as failure:
            if not is_absent(failure):
                raise
    return False


def source_second(bytecode: BinaryIO) -> int:
    """The time of the source that it was made from. Closes the file."""
    with bytecode as file:
        header = file.read(_HEADER.size).ljust(_HEADER.size, b"\0")
    (second,) = _HEADER.unpack(header)
    return int(second)
