"""Tries each thing that the service needs from its machine, for `takeback doctor`."""

from __future__ import annotations

import os
import platform
import shutil
from pathlib import Path

from takeback.sandbox.v1.workspace_pb2 import Finding
from takeback_sandbox.host.capabilities import HostCapabilities
from takeback_sandbox.host.git_command import Git, GitError
from takeback_sandbox.process.bubblewrap import find_bubblewrap
from takeback_sandbox.process.confinement import Confinement
from takeback_sandbox.process.denials import kernel_value
from takeback_sandbox.process.denied_calls import deny_filter
from takeback_sandbox.process.launcher import ProcessStartError
from takeback_shared.system import versions
from takeback_shared.system.processes import ProcessHandle

_LEAST_FREE_BYTES = 1 << 30
_LEAST_WATCHES = 65536


def diagnose(data: Path, confinement: Confinement, capabilities: HostCapabilities) -> list[Finding]:
    free = shutil.disk_usage(data).free
    watches = int(kernel_value("sys/fs/inotify/max_user_watches") or 0)
    return [
        _confinement(confinement),
        _bubblewrap(required=not confinement.unconfined),
        _git(data),
        _kernel(),
        _version("python", f"Python {platform.python_version()}", versions.PYTHON),
        _seccomp(confinement),
        _cgroup(confinement),
        _overlay(capabilities),
        _finding(
            "snapshot",
            capabilities.idmap_unavailable_reason(data),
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


def _confinement(confinement: Confinement) -> Finding:
    cause, remedy = confinement.denial() or ("", "")
    success = "commands run under bubblewrap"
    if confinement.user is not None:
        uid, _ = confinement.user
        success += f" as user {uid}"
    return _finding("confinement", cause, success, remedy, required=not confinement.unconfined)


def _seccomp(confinement: Confinement) -> Finding:
    problem = ""
    if confinement.unconfined:
        problem = "unconfined commands have no filter"
    elif deny_filter() is None:
        problem = f"commands have no filter on {platform.machine()}"
    remedy = "For a filter on system calls, run commands under bubblewrap on x86-64 or arm64."
    return _finding("seccomp", problem, "commands are denied the system calls that no build needs", remedy)


def _overlay(capabilities: HostCapabilities) -> Finding:
    if os.geteuid() == 0:
        success = "overlayfs mounts with redirect_dir and index"
        needed = "run with the right to mount"
    else:
        success = "overlayfs mounts in a user namespace, with folder renames supervised"
        needed = "run on Linux 5.11 or later with user namespaces, bubblewrap and nsenter"
    remedy = f"Folders are copied instead. For overlays, {needed}, and keep the data on ext4, XFS or Btrfs."
    return _finding("overlay", capabilities.overlay_unavailable_reason, success, remedy)


def _cgroup(confinement: Confinement) -> Finding:
    """Most machines delegate none, and all works without."""
    cgroup, problem = confinement.delegation
    if cgroup is None or confinement.unconfined:
        cause = problem or "commands run unconfined"
        return Finding(name="cgroup", works=True, detail=f"{cause}, so pauses use signals and memory is sampled")
    limits = " and ".join(cgroup.controllers()) or "nothing, for want of controllers"
    return Finding(name="cgroup", works=True, detail=f"{cgroup.path} freezes live plans, and limits {limits}")


def _bubblewrap(required: bool) -> Finding:
    try:
        found = find_bubblewrap()
    except ProcessStartError as failure:
        return _finding("bubblewrap", str(failure), "", f"Install {versions.BUBBLEWRAP}.", required)
    finding = _version("bubblewrap", found.version or f"{found.program} of no version", versions.BUBBLEWRAP, required)
    if finding.works and not found.sizes_tmpfs:
        finding.detail += ", which cannot size /tmp and /dev/shm, so a step that overfills them is ended"
    return finding


def _git(folder: Path) -> Finding:
    try:
        return _version("git", Git(folder).line("--version"), versions.GIT)
    except GitError as failure:
        return _finding("git", failure.cause, "", f"Install {versions.GIT}.", required=True)


def _kernel() -> Finding:
    """By trying, since distributions add features to old kernels without changing their number."""
    found = f"Linux {platform.release()}"
    problem = ""
    try:
        ProcessHandle(os.getpid()).close()
    except OSError as failure:
        problem = f"{found} refuses pidfd_open ({failure.strerror})"
    remedy = f"Run on {versions.LINUX}, and under no seccomp filter that denies this call."
    return _finding("kernel", problem, found, remedy, required=True)


def _version(name: str, found: str, oldest: versions.Requirement, required: bool = True) -> Finding:
    problem = "" if oldest.is_met_by(found) else f"{found} is too old"
    return _finding(name, problem, found, f"Install {oldest}.", required)


def _finding(name: str, problem: str, success: str, remedy: str, required: bool = False) -> Finding:
    if problem:
        return Finding(name=name, works=False, required=required, detail=problem, remedy=remedy)
    return Finding(name=name, works=True, required=required, detail=success)
