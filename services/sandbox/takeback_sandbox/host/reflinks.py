"""Reflinks: copies that share their original's blocks until either is written. Worker processes import this."""

from __future__ import annotations

import fcntl

_FICLONE = 0x40049409


def clone(original: int, copy: int) -> bool:
    """Takes two descriptors. If it returns False, the caller copies the bytes, and a real fault shows again there."""
    try:
        fcntl.ioctl(copy, _FICLONE, original)
    except OSError:
        return False
    return True
