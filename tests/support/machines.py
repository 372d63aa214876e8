"""Makes this machine look like others that users have."""

import ctypes
import errno
import os
import platform
import shutil
import struct
import sys
from pathlib import Path

_SYSCALLS = {
    "x86_64": {"clone": 56, "unshare": 272, "pidfd_open": 434},
    "aarch64": {"clone": 220, "unshare": 97, "pidfd_open": 434},
}
_LOAD = 0x20
_IF_EQUAL = 0x15
_IF_ANY_BIT = 0x45
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_FAIL_WITH = 0x50000
_NEW_MOUNT_OR_USER_NAMESPACE = 0x20000 | 0x10000000


def path_with(folder, program, script):
    """A PATH on which this shell script comes before the real program."""
    folder.mkdir(exist_ok=True)
    (folder / program).write_text(f"#!/bin/sh\n{script}\n")
    (folder / program).chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def path_with_bubblewrap_0_6(folder):
    """Neither Debian nor conda-forge still has it, so the installed one is made to lack the options that it lacks."""
    real = shutil.which("bwrap")
    script = f"""
        for argument; do
          case $argument in
            --) break ;;
            --version) echo bubblewrap 0.6.1; exit ;;
            --help) {real} --help | grep -v -e --size; exit ;;
            --size | --argv0 | --*-userns | --*overlay* | --*bind-fd | --level-prefix)
              echo "bwrap: Unknown option $argument" >&2; exit 1 ;;
          esac
        done
        exec {real} "$@"
    """
    return path_with(folder, "bwrap", script)


def deny_namespaces():
    """Puts the calling process under a seccomp filter that refuses new namespaces, as containers' default one does."""
    numbers = _SYSCALLS[platform.machine()]
    _filter(
        (_LOAD, 0, 0, 0),
        (_IF_EQUAL, 3, 0, numbers["unshare"]),
        (_IF_EQUAL, 0, 3, numbers["clone"]),
        (_LOAD, 0, 0, 16),
        (_IF_ANY_BIT, 0, 1, _NEW_MOUNT_OR_USER_NAMESPACE),
        (_RETURN, 0, 0, _FAIL_WITH | errno.EPERM),
        (_RETURN, 0, 0, _ALLOW),
    )


def lack_pidfd_open():
    """The calling process finds that system call missing, as it is before Linux 5.3."""
    _filter(
        (_LOAD, 0, 0, 0),
        (_IF_EQUAL, 0, 1, _SYSCALLS[platform.machine()]["pidfd_open"]),
        (_RETURN, 0, 0, _FAIL_WITH | errno.ENOSYS),
        (_RETURN, 0, 0, _ALLOW),
    )


def _filter(*instructions):
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    prctl = ctypes.CDLL(None).prctl
    no_new_privileges = 38
    seccomp = 22
    assert prctl(no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert prctl(seccomp, ctypes.c_ulong(2), program) == 0


if __name__ == "__main__":
    path_with_bubblewrap_0_6(Path(sys.argv[1]))
