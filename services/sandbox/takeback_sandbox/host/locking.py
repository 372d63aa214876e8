"""Locks on real and cached folders."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

_LOCK_WAIT_SECONDS = 600.0


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Excludes other threads and processes. The lock is on the folder itself, so a crash leaves nothing stale."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def lock_real_folder(folder: Path, held: ExitStack) -> None:
    """Any program can lock a user's folder too, so this wait has an end."""
    give_up = time.monotonic() + _LOCK_WAIT_SECONDS
    while time.monotonic() < give_up:
        with suppress(BlockingIOError):
            return held.enter_context(locked(folder, wait=False))
        time.sleep(0.02)
    raise FailedPreconditionError(
        Reason.RESOURCE_BUSY, f"Another plan or program keeps {str(folder)!r} locked. Try again when it has finished."
    )
