"""The installed bubblewrap, and what it can do."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
from typing import NamedTuple

from takeback_sandbox.process.launcher import ProcessStartError

NOT_INSTALLED = "bubblewrap is not installed"


class Bubblewrap(NamedTuple):
    program: str
    version: str
    """Such as `bubblewrap 0.6.1`."""
    sizes_tmpfs: bool
    """Whether it has `--size`, which came in 0.7."""


def find_bubblewrap() -> Bubblewrap:
    """Raises `ProcessStartError` if there is none. One that is installed or upgraded meanwhile is noticed."""
    program = shutil.which("bwrap")
    if program is None:
        raise ProcessStartError(NOT_INSTALLED)
    try:
        return _describe(program, os.stat(program).st_ctime_ns)
    except OSError as failure:
        raise ProcessStartError(f"{program}: {failure.strerror}") from None


@functools.cache
def _describe(program: str, _changed: int) -> Bubblewrap:
    def ask(option: str) -> str:
        return subprocess.run([program, option], capture_output=True, errors="replace", check=False).stdout

    return Bubblewrap(program, ask("--version").strip(), "--size" in ask("--help").split())
