"""The filter that holds renames and links, and the descriptor that tells of each. See seccomp_unotify(2)."""

from __future__ import annotations

import ctypes
import fcntl
import os
import select
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from takeback_sandbox.process.seccomp import ABIS, NUMBERS, Rule, compile_filter

WORKING_FOLDER = -100
"""AT_FDCWD."""

_CALLS = ("rename", "renameat", "renameat2", "link", "linkat")
_NOTIFY = 0x7FC00000
_NOTIFICATION = struct.Struct("=QI4xiI8x6Q")
_RESPONSE = struct.Struct("=QqiI")
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_IS_VALID = 0x40082102
_SET_FLAGS = 0x40082104
_WAKE_ON_THE_SAME_CPU = 1
_CONTINUE = 1
_ERESTARTNOINTR = 513
_RENAME_EXCHANGE = 2


def rename_filter() -> bytes:
    return compile_filter([Rule(call, _NOTIFY) for call in _CALLS], os.uname().machine)


class PathArgument(NamedTuple):
    folder: int
    """The caller's descriptor at which a relative path starts."""
    address: int


class Call(NamedTuple):
    """A call that is waiting for its answer."""

    id: int
    thread: int
    source: PathArgument
    target: PathArgument
    is_exchange: bool
    is_link: bool


class Listener:
    """An answer to a call that a signal has ended meanwhile is dropped."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._names = {
            (abi.audit_architecture, getattr(NUMBERS[call], abi.name)): call
            for abi in ABIS[os.uname().machine]
            for call in _CALLS
        }
        with suppress(OSError):  # It only saves time, and came in Linux 6.6.
            fcntl.ioctl(descriptor, _SET_FLAGS, _WAKE_ON_THE_SAME_CPU)

    def calls(self) -> Iterator[Call]:
        """Ends when no process has the filter any more."""
        poll = select.poll()
        poll.register(self._descriptor, select.POLLIN)
        while not any(events & select.POLLHUP for _, events in poll.poll()):
            notification = bytearray(_NOTIFICATION.size)
            try:
                fcntl.ioctl(self._descriptor, _RECEIVE, notification)
            except (FileNotFoundError, InterruptedError):
                continue
            yield self._parse(notification)

    def is_waiting(self, call: Call) -> bool:
        try:
            fcntl.ioctl(self._descriptor, _IS_VALID, struct.pack("=Q", call.id))
        except FileNotFoundError:
            return False
        return True

    def let_go_on(self, call: Call) -> None:
        """The kernel then carries it out, with the caller's own rights."""
        self._answer(call, 0, _CONTINUE)

    def restart(self, call: Call) -> None:
        """Only for a thread that a tracer has interrupted. It stops, and afterwards makes the call anew."""
        self._answer(call, -_ERESTARTNOINTR, 0)

    def _answer(self, call: Call, error: int, flags: int) -> None:
        with suppress(FileNotFoundError):
            fcntl.ioctl(self._descriptor, _SEND, _RESPONSE.pack(call.id, 0, error, flags))

    def _parse(self, notification: bytearray) -> Call:
        call_id, thread, number, architecture, *arguments = _NOTIFICATION.unpack(notification)
        name = self._names[architecture, number]
        if name in ("rename", "link"):
            source = PathArgument(WORKING_FOLDER, arguments[0])
            target = PathArgument(WORKING_FOLDER, arguments[1])
        else:
            source = PathArgument(ctypes.c_int(arguments[0]).value, arguments[1])
            target = PathArgument(ctypes.c_int(arguments[2]).value, arguments[3])
        is_exchange = name == "renameat2" and bool(arguments[4] & _RENAME_EXCHANGE)
        return Call(call_id, thread, source, target, is_exchange, is_link=name.startswith("link"))
