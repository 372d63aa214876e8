"""The service's end of the holder, which `overlay_holder_main.py` describes."""

from __future__ import annotations

import errno
import marshal
import os
import shutil
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from takeback_sandbox.host import overlay_holder_main
from takeback_sandbox.host.helper_process import HelperProcess

_Function = Callable[..., list[int]]


class _Namespaces(NamedTuple):
    """Each is a descriptor."""

    user: int
    mounts: int
    root: int


class OverlayHolder:
    """Its process is started at the first request, and again if it has been killed."""

    def __init__(self, links: Path) -> None:
        """In the holder's namespace, an empty file system for the mount points covers `links`."""
        self._links = links
        self._lock = threading.Lock()
        self._process = HelperProcess(overlay_holder_main.__file__)
        self._namespaces: _Namespaces | None = None

    def mount(self, lower: Path, upper: Path, work: Path, target: Path) -> int:
        """Returns a descriptor of the overlay's top folder."""
        (top,) = self._call(overlay_holder_main.mount, lower, upper, work, target)
        return top

    def unmount(self, target: Path) -> None:
        self._call(overlay_holder_main.unmount, target)

    def sees(self, path: Path) -> bool:
        """Unless the machine's mounts are shared, the holder's namespace lacks those made after it."""
        try:
            return os.path.samefile(path, path_of_descriptor(self._made().root) / path.resolve().relative_to("/"))
        except FileNotFoundError:
            return False

    def entry_command(self) -> list[str]:
        """Runs the program that follows it in the holder's namespaces, with no more rights than it has outside."""
        program = shutil.which("nsenter")
        if program is None:
            raise FileNotFoundError(errno.ENOENT, "nsenter, of util-linux, is not installed")
        user, mounts, _ = map(path_of_descriptor, self._made())
        return [program, f"--user={user}", f"--mount={mounts}", "--preserve-credentials", "--"]

    def close(self) -> None:
        with self._lock:
            self._process.stop()
            for descriptor in self._namespaces or ():
                os.close(descriptor)
            self._namespaces = None

    def _made(self) -> _Namespaces:
        with self._lock:
            return self._namespaces or self._start()

    def _call(self, function: _Function, *paths: Path) -> list[int]:
        with self._lock:
            if not self._process.is_running():
                self._start()
            return self._ask(function, *paths)

    def _start(self) -> _Namespaces:
        try:
            if self._namespaces is None:
                self._namespaces = _Namespaces(*self._ask(overlay_holder_main.make_namespaces, self._links))
            else:
                user, mounts, _ = map(path_of_descriptor, self._namespaces)
                self._ask(overlay_holder_main.join_namespaces, user, mounts)
        except OSError as failure:
            self._process.stop()
            # The kernel says ENOSPC if it allows no more namespaces, which would be taken for a full disk.
            cause = "no more are allowed" if failure.errno == errno.ENOSPC else failure.strerror
            raise OSError(errno.ENOTSUP, f"no user namespace with the right to mount: {cause}") from None
        return self._namespaces

    def _ask(self, function: _Function, *paths: Path) -> list[int]:
        answer = b""
        control = self._process.control()
        with suppress(ConnectionError):  # Reported below.
            control.send(marshal.dumps([function.__name__, *map(bytes, paths)]))
            answer, descriptors, _, _ = socket.recv_fds(control, 1, len(_Namespaces._fields))
        if not answer:
            raise OSError(errno.ESRCH, "the process that mounts overlays ended without an answer")
        if answer[0]:
            raise OSError(answer[0], os.strerror(answer[0]))
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        return descriptors


def path_of_descriptor(descriptor: int) -> Path:
    """Unlike one through /proc/self, it also works in the user's other processes."""
    return Path("/proc", os.readlink("/proc/self"), "fd", str(descriptor))
