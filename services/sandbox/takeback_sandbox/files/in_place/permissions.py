"""Takes back the changes of mode that a command may not leave in a real folder."""

from __future__ import annotations

import os
import stat
import subprocess

from takeback_sandbox.entries import Scope, join
from takeback_sandbox.errors import reading
from takeback_sandbox.files.folder import Folder

_NEEDED_BITS = {stat.S_IFREG: stat.S_IRUSR, stat.S_IFDIR: stat.S_IRUSR | stat.S_IXUSR}


def make_readable_again(folder: Folder, scope: Scope, clock: int) -> list[bytes]:
    """Lets this user read again their own paths that changed at `clock` or later, and returns those.

    Otherwise the folder could never be checkpointed or restored. A private sandbox is simply made anew.
    """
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


def clear_new_setid_bits(top: bytes, clock: int) -> None:
    """In a folder that root has id-mapped for a command, a setuid file that it leaves would run as the owner."""
    seconds, nanoseconds = divmod(clock - 1, 10**9)
    written = ("-type", "f", "-perm", "/6000", "-newerct", f"@{seconds}.{nanoseconds:09}")
    subprocess.run(
        ["find", top, "-ignore_readdir_race", *written, "-execdir", "chmod", "ug-s", "{}", "+"],
        env={"PATH": "/usr/bin:/bin"},
        check=True,
    )
