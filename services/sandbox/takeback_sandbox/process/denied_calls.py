"""The system calls that no confined command may make.

Namespaces, mounts, `ptrace` and `personality` stay allowed, for nested sandboxes, debuggers and sanitizers.
"""

from __future__ import annotations

import errno
import functools
import os
import socket

from takeback_sandbox.process.seccomp import ABIS, Condition, Rule, compile_filter, fail_with

_ADMINISTRATION = (
    *("acct", "quotactl", "quotactl_fd", "swapoff", "swapon", "syslog", "open_by_handle_at"),
    *("clock_settime", "clock_settime64", "settimeofday"),
    *("delete_module", "finit_module", "init_module", "uselib"),
    *("ioperm", "iopl", "kexec_file_load", "kexec_load", "reboot"),
)
_COMMON_IN_EXPLOITS = ("bpf", "perf_event_open", "userfaultfd")
# No namespace hides the keys of the service's session.
_KEYRINGS = ("add_key", "keyctl", "request_key")
# What it does passes no filter, and goes on while its process is paused.
_IO_URING = ("io_uring_enter", "io_uring_register", "io_uring_setup")
_TIOCSTI = 0x5412
_TIOCLINUX = 0x541C
# Some of the others, such as AF_VSOCK, lead out of a network namespace.
_OTHER_FAMILIES = Condition(0, (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK), is_negated=True)
_SOCKETCALL_SOCKET = 1

RULES = (
    *(Rule(call, fail_with(errno.EPERM)) for call in (*_ADMINISTRATION, *_COMMON_IN_EXPLOITS)),
    # Programs that can do without these expect a kernel that lacks them.
    *(Rule(call, fail_with(errno.ENOSYS)) for call in (*_KEYRINGS, *_IO_URING)),
    Rule("ioctl", fail_with(errno.EPERM), Condition(1, (_TIOCSTI, _TIOCLINUX))),
    Rule("socket", fail_with(errno.EAFNOSUPPORT), _OTHER_FAMILIES),
    Rule("socketpair", fail_with(errno.EAFNOSUPPORT), _OTHER_FAMILIES),
    # It has the family in memory, which a filter cannot read.
    Rule("socketcall", fail_with(errno.ENOSYS), Condition(0, (_SOCKETCALL_SOCKET,))),
)


@functools.cache
def deny_filter() -> bytes | None:
    """None on a processor whose system calls Takeback does not know, which `doctor` reports."""
    processor = os.uname().machine
    return compile_filter(RULES, processor) if processor in ABIS else None
