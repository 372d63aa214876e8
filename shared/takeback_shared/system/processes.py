"""A handle on a process, which stays with that process even if its id is given out again.

These are Python's `os.pidfd_open` and `signal.pidfd_send_signal`, which conda-forge's and uv's builds leave out.
"""

from __future__ import annotations

import ctypes
import os
import select

_libc = ctypes.CDLL(None, use_errno=True)
# These numbers are the same on every architecture.
_PIDFD_SEND_SIGNAL = 424
_PIDFD_OPEN = 434


class ProcessHandle:
    """Raises `ProcessLookupError` for a process that is gone, and another `OSError` before Linux 5.3."""

    def __init__(self, pid: int) -> None:
        self._descriptor = _syscall(_PIDFD_OPEN, pid, 0)

    def fileno(self) -> int:
        """Readable once the process has ended."""
        return self._descriptor

    def send_signal(self, number: int) -> None:
        send_signal(self._descriptor, number)

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the process has ended."""
        ended = select.poll()
        ended.register(self._descriptor, select.POLLIN)
        return bool(ended.poll(None if seconds is None else seconds * 1000))

    def close(self) -> None:
        os.close(self._descriptor)


def send_signal(descriptor: int, number: int) -> None:
    """`descriptor` is a handle's, or that of the process's folder in any /proc."""
    _syscall(_PIDFD_SEND_SIGNAL, descriptor, number, 0, 0)


def _syscall(*arguments: int) -> int:
    result: int = _libc.syscall(*map(ctypes.c_long, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
