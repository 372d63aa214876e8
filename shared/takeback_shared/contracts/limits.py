"""The limits that more than one part enforces. docs/reference/limits.md lists them all."""

from __future__ import annotations

MAX_STEPS = 20_000
# Hashing a file cannot be interrupted, and a step can make a sparse one of any size in an instant.
MAX_FILE_BYTES = 64 << 30
# The kernel takes paths of 4,095 bytes, which must also hold the folder that a sandbox or an export is in.
MAX_PATH_BYTES = 3000
MAX_PATH_DEPTH = 256
PATH_LIMIT = f"A path may have {MAX_PATH_DEPTH} levels and {MAX_PATH_BYTES:,} bytes, and a name 255 bytes"


def is_too_long(path: bytes) -> bool:
    """`path` is relative to its resource's top folder."""
    return len(path) > MAX_PATH_BYTES or path.count(b"/") >= MAX_PATH_DEPTH
