"""Undoes a command's shutting its own user out of a real folder, which could then never be checkpointed or restored.

A private sandbox needs none of this: the step fails, and the sandbox is made anew.
"""

from __future__ import annotations

import os
import stat

from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.walk import Scope
from takeback_sandbox.model import join
from takeback_sandbox.problems import reading

_NEEDED_BITS = {stat.S_IFREG: stat.S_IRUSR, stat.S_IFDIR: stat.S_IRUSR | stat.S_IXUSR}


def reopen(folder: Folder, scope: Scope, clock: int) -> list[bytes]:
    """Lets this user read again their own paths that changed at `clock` or later, and returns those."""
    reopened = []
    waiting = [b""]
    while waiting:
        path = waiting.pop()
        with reading(path):
            status = folder.stat(path)
            if status is None or (path and scope.leaves_out(path, status.st_mode)):
                continue
            lacking = _NEEDED_BITS.get(stat.S_IFMT(status.st_mode), 0) & ~status.st_mode
            parent, name = folder.at(path)
            if lacking and status.st_uid == os.geteuid() and status.st_ctime_ns >= clock:
                os.chmod(name, stat.S_IMODE(status.st_mode) | lacking, dir_fd=parent)
                reopened.append(path)
            if stat.S_ISDIR(status.st_mode) and os.access(name, os.R_OK | os.X_OK, dir_fd=parent):
                waiting += [join(path, child) for child in folder.names(path)]
    return reopened
