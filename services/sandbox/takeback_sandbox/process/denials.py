"""Why a machine does not let bubblewrap run, and what to change.

Bubblewrap reports only the call that failed, and its own guess at the cause is often wrong.
"""

from __future__ import annotations

import errno
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from takeback_sandbox.process.bubblewrap import NOT_INSTALLED
from takeback_sandbox.process.namespaces import NO_PROCESS_HANDLES
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason
from takeback_shared.system import versions

_CAP_SYS_ADMIN = 1 << 21
_DENIED = re.compile(r"Permission denied|Operation not permitted|No permissions")
_APPARMOR_SWITCH = "kernel.apparmor_restrict_unprivileged_userns"


class Denial(NamedTuple):
    cause: str
    remedy: str

    def as_error(self) -> FailedPreconditionError:
        return FailedPreconditionError(
            Reason.CONFINEMENT_UNAVAILABLE, f"Commands cannot be confined here ({self.cause}). {self.remedy}"
        )


@dataclass(frozen=True)
class Restrictions:
    """What holds this process back. The defaults are those of a plain user on a machine that restricts nothing."""

    is_root: bool = False
    has_sys_admin: bool = False
    has_seccomp_filter: bool = False
    apparmor_profile: str = ""
    """The one that is enforced on this process, as in a container."""
    apparmor_restricts_namespaces: bool = False
    kernel_restricts_namespaces: bool = False
    """Debian's switch, which other distributions have taken over."""

    @classmethod
    def read(cls) -> Restrictions:
        status = dict(re.findall(r"^(\w+):\s*(.*)", kernel_value("self/status"), re.MULTILINE))
        label = kernel_value("self/attr/current")
        return cls(
            is_root=os.geteuid() == 0,
            has_sys_admin=bool(int(status.get("CapEff", "0"), 16) & _CAP_SYS_ADMIN),
            has_seccomp_filter=status.get("Seccomp") == "2",
            apparmor_profile=label.removesuffix(" (enforce)") if label.endswith(" (enforce)") else "",
            apparmor_restricts_namespaces=kernel_value(f"sys/{_APPARMOR_SWITCH.replace('.', '/')}") == "1",
            kernel_restricts_namespaces=kernel_value("sys/kernel/unprivileged_userns_clone") == "0",
        )


def kernel_value(name: str) -> str:
    """A file of /proc. Empty if this kernel lacks the feature that it belongs to."""
    try:
        return Path("/proc", name).read_text(errors="replace").strip("\0\n")
    except OSError:
        return ""


def explain(said: str, program: str, here: Restrictions) -> Denial:
    """`said` is why a confined process did not start, and `program` is bubblewrap's path."""
    if said == NOT_INSTALLED:
        return Denial(said, "Install the package `bubblewrap`, as with `sudo apt install bubblewrap`.")
    if "Unknown option" in said:
        return Denial(f"bubblewrap is too old: {said}", f"Install {versions.BUBBLEWRAP}.")
    if said == f"{NO_PROCESS_HANDLES}: {os.strerror(errno.ENOSYS)}":
        return Denial(f"the kernel is too old: {said}", f"Run on {versions.LINUX}.")
    if "namespace" in said and ("ENOSPC" in said or os.strerror(errno.ENOSPC) in said):
        return Denial(
            "the limits user.max_*_namespaces allow no further namespace",
            "Raise the one that `sysctl user` shows at 0, as with `sudo sysctl user.max_user_namespaces=16384`, "
            "and keep it in /etc/sysctl.d.",
        )
    if _DENIED.search(said) and (denial := _explain_denial(said, program, here)):
        return denial
    return Denial(
        said,
        f"Allow {versions.BUBBLEWRAP} to make user namespaces, "
        "or set TAKEBACK_ALLOW_UNCONFINED=1 for the sandbox service to run commands unconfined.",
    )


def _explain_denial(said: str, program: str, here: Restrictions) -> Denial | None:
    """Several restrictions may be in force, so the step at which bubblewrap stopped decides between them."""
    at_first_step = "new namespace" in said
    if at_first_step and here.is_root and not here.has_sys_admin:
        return Denial(
            "the service is root, but lacks CAP_SYS_ADMIN",
            "Run it as a plain user (Docker: `--user`; Kubernetes: `runAsUser`), or give it that capability.",
        )
    if at_first_step and here.kernel_restricts_namespaces and not here.is_root:
        return Denial(
            "the kernel allows user namespaces only to root",
            "Run `sudo sysctl kernel.unprivileged_userns_clone=1`, and keep that in /etc/sysctl.d.",
        )
    if "mount proc" in said:
        return Denial(
            "the container masks parts of /proc, so the kernel allows no new one",
            "Give a pod `procMount: Unmasked` and `hostUsers: false`, "
            "or Docker `--security-opt systempaths=unconfined`.",
        )
    seccomp = Denial(
        "a seccomp filter, such as a container's default one, denies the system calls that bubblewrap needs",
        "Give a pod `seccompProfile: {type: Unconfined}` (the chart's `sandbox.seccompProfile`), "
        "Docker `--security-opt seccomp=unconfined`, or a systemd unit `RestrictNamespaces=no`.",
    )
    if here.has_seccomp_filter and (at_first_step or said.startswith(NO_PROCESS_HANDLES) or "setns" in said):
        return seccomp
    if here.apparmor_profile:
        return Denial(
            f"the AppArmor profile {here.apparmor_profile} denies what bubblewrap needs",
            "Give a pod `appArmorProfile: {type: Unconfined}` (the chart's `sandbox.appArmorProfile`), "
            "or Docker `--security-opt apparmor=unconfined`.",
        )
    if here.apparmor_restricts_namespaces and not here.has_sys_admin:
        profile = f'abi <abi/4.0>, profile bwrap "{program}" flags=(unconfined) {{ userns, }}'
        return Denial(
            f"AppArmor denies user namespaces to {program}, since {_APPARMOR_SWITCH} is 1",
            f"Allow them to that program alone: `echo '{profile}' | sudo tee /etc/apparmor.d/bwrap && "
            f"sudo apparmor_parser -r /etc/apparmor.d/bwrap`. For a container, set {_APPARMOR_SWITCH}=0 on its host.",
        )
    return seccomp if here.has_seccomp_filter else None
