"""Tries each thing that the service needs from its machine, for `takeback doctor`."""

from __future__ import annotations

import shutil
from pathlib import Path

from takeback.sandbox.v1.workspace_pb2 import Finding
from takeback_sandbox.commands.confinement import REMEDY
from takeback_sandbox.git.command import Git, GitError
from takeback_sandbox.machine import Machine

_LEAST_FREE_BYTES = 1 << 30
_LEAST_WATCHES = 65536


def diagnose(machine: Machine) -> list[Finding]:
    data, confinement = machine.workspaces.parent, machine.confinement
    free = shutil.disk_usage(data).free
    watches = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
    try:
        git_version, git_problem = Git(data).line("--version"), ""
    except GitError as failure:
        git_version, git_problem = "", failure.cause
    as_user = f" as user {confinement.user[0]}" if confinement.user else ""
    return [
        _finding(
            "confinement",
            confinement.obstacle(),
            f"commands run under bubblewrap{as_user}",
            REMEDY,
            required=not confinement.unconfined,
        ),
        _finding("git", git_problem, git_version, "Install git 2.38 or later.", required=True),
        _finding(
            "overlay",
            machine.overlay_obstacle,
            "overlayfs mounts with redirect_dir and index",
            "Folders are copied instead. For overlays, run as root with the data on ext4, XFS or Btrfs.",
        ),
        _finding(
            "snapshot",
            machine.lending_obstacle(data),
            "commands can work in place",
            "Use another strategy, or run as the folder's owner.",
        ),
        _finding(
            "change journal",
            f"only {watches} folders can be watched" if watches < _LEAST_WATCHES else "",
            f"up to {watches} folders can be watched",
            "Beyond that, checkpoints scan. Raise it with `sysctl fs.inotify.max_user_watches=1048576`.",
        ),
        _finding(
            "disk",
            f"only {free >> 20} MiB free" if free < _LEAST_FREE_BYTES else "",
            f"{free >> 30} GiB free",
            "Free some space, or run `takeback checkpoint prune`.",
        ),
    ]


def _finding(name: str, problem: str, success: str, remedy: str, required: bool = False) -> Finding:
    return Finding(
        name=name, works=not problem, required=required, detail=problem or success, remedy=problem and remedy
    )
