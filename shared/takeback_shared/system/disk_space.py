"""Tells whether a full disk is behind a failure that does not say so itself."""

from __future__ import annotations

import os

# A program that runs out of space takes back what it had half written, so a little is free again afterwards.
_FEW_BYTES = 1 << 20
_FEW_INODES = 32


def is_full(path: str | os.PathLike[str]) -> bool:
    try:
        status = os.statvfs(path)
    except OSError:
        return False  # The caller then reports its own failure.
    # A file system that has no limit of either kind reports a total of zero.
    no_blocks = status.f_blocks > 0 and status.f_bavail * status.f_frsize < _FEW_BYTES
    no_inodes = status.f_files > 0 and status.f_favail < _FEW_INODES
    return no_blocks or no_inodes
