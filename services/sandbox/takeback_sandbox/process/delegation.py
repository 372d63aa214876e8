"""Finds the cgroup that was delegated to this service, and makes the one below it in which commands run.

Being able to write to a cgroup does not make it the service's: root can write to all, and a user to those of their
desktop. It takes a setting, or systemd's mark.
"""

from __future__ import annotations

import errno
import os
import re
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

from takeback_sandbox.process.cgroup import Cgroup
from takeback_sandbox.settings import Settings
from takeback_shared.errors import SettingsError

_MOUNT_POINTS = (Path("/sys/fs/cgroup"), Path("/sys/fs/cgroup/unified"))
_MARKS = ("user.delegate", "trusted.delegate")


class Delegation(NamedTuple):
    commands: Cgroup | None
    problem: str = ""
    """Why there is no cgroup for commands."""

    def close(self) -> None:
        if self.commands is not None:
            self.commands.remove()


def take_delegated_cgroup(settings: Settings) -> Delegation:
    """One that the setting names has to work."""
    own = _own_cgroup()
    delegated = settings.cgroup or (own if own and is_marked(own) else None)
    if delegated is None:
        return Delegation(None, "none is delegated to the service")
    try:
        return Delegation(_prepare(Cgroup(delegated), settings.data_dir, holds_service=delegated.resolve() == own))
    except OSError as failure:
        problem = f"{delegated} cannot be used ({failure.strerror})"
        if settings.cgroup:
            raise SettingsError("cgroup", problem) from None
        return Delegation(None, problem)


def is_marked(folder: Path) -> bool:
    for mark in _MARKS:
        with suppress(OSError):  # It has no such attribute.
            if os.getxattr(folder, mark) == b"1":
                return folder.stat().st_uid == os.geteuid()
    return False


def _own_cgroup() -> Path | None:
    with suppress(FileNotFoundError):  # The kernel has no cgroups.
        found = re.search(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(errors="surrogateescape"), re.MULTILINE)
        for mount_point in _MOUNT_POINTS:
            if found and (mount_point / "cgroup.controllers").exists():
                return mount_point / found[1]
    return None


def _prepare(delegated: Cgroup, data_folder: Path, *, holds_service: bool) -> Cgroup:
    if not (delegated.path / "cgroup.kill").exists():
        raise OSError(errno.ENOTSUP, "it is not a cgroup v2 below the root one, on Linux 5.14 or later")
    if holds_service and delegated.controllers():
        service = Cgroup(delegated.path / "service")
        service.path.mkdir(exist_ok=True)
        service.add(os.getpid())
    delegated.pass_controllers_down()
    # One service at a time has the data folder, so a cgroup of this name was left by one that was killed.
    name = f"takeback-{blake3(bytes(data_folder.resolve())).hexdigest(8)}"
    if (delegated.path / name).exists():
        Cgroup(delegated.path / name).remove()
    with ExitStack() as on_failure:
        commands = delegated.make_child(name)
        on_failure.callback(commands.remove)
        commands.pass_controllers_down()
        _try_entering(commands.make_child("trial"))
        on_failure.pop_all()
    return commands


def _try_entering(trial: Cgroup) -> None:
    """A plain user can move a process only within a delegated cgroup, so the service has to run in there itself."""
    with subprocess.Popen(["/bin/sh", "-c", "read _"], stdin=subprocess.PIPE) as process:
        trial.add(process.pid)
    trial.remove()
