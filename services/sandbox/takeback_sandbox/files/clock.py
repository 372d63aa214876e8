"""The coarse clock by which the kernel stamps files."""

from __future__ import annotations

import os
import time

_CLOCK_REALTIME_COARSE = 5


def file_clock() -> int:
    """The clock that the kernel stamps files with."""
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def next_tick() -> int:
    """Waits until that clock has moved on from every stamp so far, and returns it."""
    wait_until(time.time_ns())  # A stamp can be finer than that clock, and so ahead of it.
    return file_clock()


def stamp_error(stamp: int) -> int:
    """How much later a file may have been stamped. Whole seconds suggest a file system that keeps nothing finer."""
    return 0 if stamp % 10**9 else 2 * 10**9


def wait_for_tick(found: os.stat_result) -> None:
    """Waits until a write would get a later stamp than any so far, on the file system where this was `found`."""
    wait_until(time.time_ns() + stamp_error(found.st_ctime_ns))


def wait_until(nanoseconds: int) -> None:
    """Waits until the kernel stamps files with a later time than this."""
    while file_clock() <= nanoseconds:
        time.sleep(0.001)
