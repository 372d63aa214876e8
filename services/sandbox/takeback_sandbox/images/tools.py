"""Runs skopeo and umoci, which may take minutes, so that they can be ended early."""

from __future__ import annotations

import errno
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason
from takeback_shared.system.disk_usage import OTHER, bytes_by_part

TOOLS = ("skopeo", "umoci")
_WATCH_SECONDS = 0.5
_LONGEST_CAUSE = 400

Watch = Callable[[], None]
"""Is called now and then while a tool runs, and raises to end it."""


class ToolError(Exception):
    """Carries what the tool said, on one line."""


def find_tool(name: str) -> str:
    program = shutil.which(name)
    if program is None:
        raise FailedPreconditionError(
            Reason.IMAGE_TOOL_MISSING,
            f"Images need {name}, which is not installed where the sandbox service runs. "
            f"Install {' and '.join(TOOLS)} there.",
        )
    return program


def run_tool(
    command: Sequence[str], folder: Path, variables: Mapping[str, str], watch: Watch, passed: Sequence[int] = ()
) -> bytes:
    """Returns what it printed."""
    with subprocess.Popen(
        command,
        cwd=folder,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        pass_fds=passed,
    ) as process:
        try:
            output, errors = _wait(process, watch)
        finally:
            process.kill()
    if process.returncode == 0:
        return output
    cause = _cause(errors) or f"it ended with the status {process.returncode}"
    if os.strerror(errno.ENOSPC).lower() in cause.lower():
        raise OSError(errno.ENOSPC, cause)
    raise ToolError(cause)


def bytes_in(folder: Path) -> int:
    return bytes_by_part(folder, {})[OTHER]


def _wait(process: subprocess.Popen[bytes], watch: Watch) -> tuple[bytes, bytes]:
    while True:
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=_WATCH_SECONDS)
        watch()


def _cause(errors: bytes) -> str:
    """Both tools start their last line with a log level, and end it with the innermost cause."""
    line = errors.decode(errors="replace").strip().rpartition("\n")[2]
    if logged := re.search(r' msg="(.*)"', line):
        line = logged[1].replace('\\"', '"').replace("\\n", " ")
    # Skopeo says so of any failure to reach an image, however good its name.
    line = re.sub(r'^\W+|^Error parsing image name "[^"]*": ', "", "".join(filter(str.isprintable, line))).rstrip(". ")
    return line if len(line) <= _LONGEST_CAUSE else f"…{line[-_LONGEST_CAUSE:]}"
