"""Sets files' modification times, by which build tools tell what is current."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterable, Mapping

from takeback_sandbox.entries import FileTime
from takeback_sandbox.errors import writing
from takeback_sandbox.files import bytecode
from takeback_sandbox.files.clock import wait_until
from takeback_sandbox.files.folder import Folder
from takeback_shared.contracts.file_times import GAP

_SECOND = 10**9


def set_times(folder: Folder, times: Mapping[bytes, FileTime]) -> None:
    """New times are later than that of any earlier write, and earlier than that of any write after this call."""
    ordered = {path: each.nanoseconds for path, each in times.items() if not each.exact}
    wait_out_bytecode(folder, ordered)
    new_times = new_times_for(ordered.values())
    for path, each in sorted(times.items()):
        with writing(path):
            _set_time(folder, path, each.nanoseconds if each.exact else new_times[each.nanoseconds])
    wait_until(max(new_times.values(), default=0))


def may_set_time(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and os.geteuid() in (0, status.st_uid)


def wait_out_bytecode(folder: Folder, paths: Iterable[bytes]) -> None:
    """Waits for the next second, if with a time in this one any of these files would match its old bytecode."""
    second = time.time_ns() // _SECOND
    if bytecode.is_cached_for(second, folder, paths):
        wait_until((second + 1) * _SECOND)


def new_times_for(recorded: Iterable[int]) -> dict[int, int]:
    """Gives each recorded time a new one, in the same order."""
    start = time.time_ns()
    return {earlier: start + GAP * place for place, earlier in enumerate(sorted(set(recorded)), 1)}


def _set_time(folder: Folder, path: bytes, nanoseconds: int) -> None:
    status = folder.stat(path)
    if status is not None and may_set_time(status):  # In a real folder, someone else may just have replaced it.
        parent, name = folder.at(path)
        os.utime(name, ns=(status.st_atime_ns, nanoseconds), dir_fd=parent, follow_symlinks=False)
