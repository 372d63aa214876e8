"""The holder: a small process that mounts a plain user's overlays, in a user and a mount namespace of its own.

Only a process with one thread can enter a user namespace, so the service cannot do this itself. The service keeps
descriptors of the namespaces, so the mounts outlive this process, and end with the service however that ends.

It runs as a script with only the standard library.
"""

from __future__ import annotations

import ctypes
import errno
import marshal
import os
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)
_MESSAGE_BYTES = 1 << 16
_CLONE_NEWNS = 0x20000
_CLONE_NEWUSER = 0x10000000
_MS_NOSUID = 2
_MS_NODEV = 4
_MNT_DETACH = 2
# A plain user can have neither `redirect_dir` nor `index`. For `volatile`, see `overlayfs.py`.
_OPTIONS = "userxattr,index=off,volatile"


def make_namespaces(links: bytes) -> list[int]:
    """Returns descriptors of the user namespace, the mount namespace and its root folder."""
    uid = os.geteuid()
    gid = os.getegid()
    _checked(_libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))
    for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    _mount(b"tmpfs", links, "mode=700")
    return [os.open(path, os.O_RDONLY) for path in ("/proc/self/ns/user", "/proc/self/ns/mnt", "/")]


def join_namespaces(user: bytes, mounts: bytes) -> list[int]:
    """For a holder that replaces one that was killed."""
    for namespace in [os.open(user, os.O_RDONLY), os.open(mounts, os.O_RDONLY)]:
        _checked(_libc.setns(namespace, 0))
        os.close(namespace)
    return []


def mount(lower: bytes, upper: bytes, work: bytes, target: bytes) -> list[int]:
    """Returns a descriptor of the overlay's top folder."""
    options = _OPTIONS
    with ExitStack() as opened, ExitStack() as on_failure:
        # By descriptor, so that commas and colons in a path mean nothing.
        for name, path in (("lowerdir", lower), ("upperdir", upper), ("workdir", work)):
            descriptor = os.open(path, os.O_PATH | os.O_DIRECTORY)
            opened.callback(os.close, descriptor)
            options += f",{name}=/proc/self/fd/{descriptor}"
        os.mkdir(target)
        on_failure.callback(os.rmdir, target)
        _mount(b"overlay", target, options)
        on_failure.pop_all()
    return [os.open(target, os.O_PATH | os.O_DIRECTORY)]


def unmount(target: bytes) -> list[int]:
    _checked(_libc.umount2(target, _MNT_DETACH))
    os.rmdir(target)
    return []


def serve(control: socket.socket) -> None:
    """A request names one of the functions above, and its answer is an errno. Returns when the service has gone."""
    offered: tuple[Callable[..., list[int]], ...] = (make_namespaces, join_namespaces, mount, unmount)
    functions = {function.__name__: function for function in offered}
    while message := control.recv(_MESSAGE_BYTES):
        request: list[Any] = marshal.loads(message)
        name, *arguments = request
        number = 0
        descriptors = []
        try:
            descriptors = functions[name](*arguments)
        except OSError as failure:
            number = failure.errno or errno.EIO
        socket.send_fds(control, [bytes([number])], descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _mount(kind: bytes, target: bytes, options: str) -> None:
    _checked(_libc.mount(b"takeback", target, kind, ctypes.c_ulong(_MS_NOSUID | _MS_NODEV), options.encode()))


def _checked(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
