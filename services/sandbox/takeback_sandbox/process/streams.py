"""A command's standard input and output: pipes, or a terminal of the sandbox's own."""

from __future__ import annotations

import errno
import fcntl
import os
import select
import struct
import termios
import threading
import time
from pathlib import Path
from typing import NamedTuple, Self

from takeback.type.v1.process_pb2 import Terminal
from takeback_sandbox.entries import Owner

_READ_BYTES = 1 << 20
_WRITE_SECONDS = 1.0
_CTRL_D = b"\x04"
_TIOCSPTLCK = 0x40045431
_TIOCGPTPEER = 0x5441
_TERMINAL_FLAGS = os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC
_IUTF8 = 0o40000


class CommandEnds(NamedTuple):
    """The descriptors that the command gets."""

    stdin: int
    output: int
    errors: int
    is_terminal: bool

    @property
    def descriptors(self) -> list[int]:
        return [self.stdin, self.output, self.errors]

    def close(self) -> None:
        for descriptor in set(self.descriptors):
            os.close(descriptor)


class Streams:
    """The service's ends. One thread reads, and any may write."""

    def __init__(self, stdin: int | None, output: int, errors: int | None, is_terminal: bool) -> None:
        self._stdin = stdin
        self.errors = errors
        """Standard error, if that has a pipe of its own."""
        self.outputs = [output] if errors is None else [output, errors]
        self._is_terminal = is_terminal
        self._lock = threading.Lock()
        self.received = 0
        """How many bytes of input have been passed on."""
        for descriptor in self.outputs:
            os.set_blocking(descriptor, False)
        if stdin is not None:
            os.set_blocking(stdin, False)

    @classmethod
    def pipes(cls, user: Owner, *, with_input: bool, separate_errors: bool = False) -> tuple[Self, CommandEnds]:
        output, their_output = os.pipe()
        stdin = None
        if with_input:
            their_stdin, stdin = os.pipe()
            _give_to(user, their_stdin)
        else:
            their_stdin = os.open(os.devnull, os.O_RDONLY)
        _give_to(user, their_output)
        errors = None
        their_errors = their_output
        if separate_errors:
            errors, their_errors = os.pipe()
            _give_to(user, their_errors)
        theirs = CommandEnds(their_stdin, their_output, their_errors, is_terminal=False)
        return cls(stdin, output, errors, is_terminal=False), theirs

    @classmethod
    def terminal(cls, root: Path, user: Owner, size: Terminal) -> tuple[Self, CommandEnds]:
        master = os.open(root / "dev/ptmx", _TERMINAL_FLAGS)
        fcntl.ioctl(master, _TIOCSPTLCK, struct.pack("i", 0))
        theirs = fcntl.ioctl(master, _TIOCGPTPEER, _TERMINAL_FLAGS)
        _give_to(user, theirs)
        input_modes, *other_settings = termios.tcgetattr(theirs)
        termios.tcsetattr(theirs, termios.TCSANOW, [input_modes | _IUTF8, *other_settings])
        streams = cls(os.dup(master), master, errors=None, is_terminal=True)
        streams.resize(size)
        return streams, CommandEnds(theirs, theirs, theirs, is_terminal=True)

    @property
    def takes_input(self) -> bool:
        return self._stdin is not None

    def read(self, output: int) -> bytes | None:
        """None if there is nothing just now, and empty once no process can print any more."""
        try:
            return os.read(output, _READ_BYTES)
        except BlockingIOError:
            return None
        except OSError as failure:
            if failure.errno == errno.EIO:  # That is how a terminal says so.
                return b""
            raise

    def write(self, offset: int, data: bytes, *, end: bool) -> None:
        """Passes on what the command takes within a second, of the part of `data` that it has not had."""
        give_up = time.monotonic() + _WRITE_SECONDS
        with self._lock:
            if self._stdin is None or offset > self.received:
                return
            waiting = memoryview(data)[self.received - offset :]
            try:
                while waiting and self._wait_for_room(self._stdin, give_up):
                    written = os.write(self._stdin, waiting)
                    self.received += written
                    waiting = waiting[written:]
                if end and not waiting and self._pass_on_end(self._stdin, give_up):
                    self._close_input()
            except BlockingIOError:
                return
            except OSError as failure:
                if failure.errno not in (errno.EPIPE, errno.EIO):
                    raise
                self._close_input()

    def resize(self, size: Terminal) -> None:
        with self._lock:
            if self._is_terminal and self._stdin is not None:
                termios.tcsetwinsize(self._stdin, (min(size.rows, 0xFFFF) or 24, min(size.columns, 0xFFFF) or 80))

    def close(self) -> None:
        with self._lock:
            self._close_input()
        for descriptor in self.outputs:
            os.close(descriptor)

    def _pass_on_end(self, stdin: int, give_up: float) -> bool:
        if not self._is_terminal:
            return True
        # The first only hands over a line that has no end, if there is one.
        return self._wait_for_room(stdin, give_up) and bool(os.write(stdin, _CTRL_D * 2))

    def _wait_for_room(self, stdin: int, give_up: float) -> bool:
        events = select.poll()
        events.register(stdin, select.POLLOUT)
        return bool(events.poll(max(give_up - time.monotonic(), 0) * 1000))

    def _close_input(self) -> None:
        if self._stdin is not None:
            os.close(self._stdin)
            self._stdin = None


def _give_to(user: Owner, descriptor: int) -> None:
    """Otherwise the command may not open it again, as `> /dev/stderr` does."""
    if user is not None:
        os.fchown(descriptor, *user)
