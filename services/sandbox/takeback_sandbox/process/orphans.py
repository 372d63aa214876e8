"""Ends the confined processes that a killed service has left half started.

Bubblewrap's inner process waits for a word from the outer one before it arranges to die with its parent. If the service
is killed just then, the outer one dies and the inner one waits for ever. It runs nothing, but holds its mounts.
"""

from __future__ import annotations

import os
import signal
from contextlib import suppress
from pathlib import Path


def end_orphaned_processes(data_folder: Path) -> None:
    """For a service that is starting. It is the folder's only one, so any such process on it is its predecessor's."""
    prefix = os.fsencode(data_folder) + b"/"
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):  # It has ended, or is another user's.
            words = (process / "cmdline").read_bytes().split(b"\0")
            is_confined = os.path.basename(words[0]) == b"bwrap" and b"--block-fd" in words
            if is_confined and any(word.startswith(prefix) for word in words):
                os.kill(int(process.name), signal.SIGKILL)
