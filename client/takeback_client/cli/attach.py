"""Connects this process's input, output and terminal to a running step."""

from __future__ import annotations

import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TextIO

from takeback.type.v1.process_pb2 import Terminal
from takeback.type.v1.step_pb2 import Step
from takeback_client.cli.terminal_modes import TerminalModes
from takeback_client.output import Piece
from takeback_client.running_step import StepHandle
from takeback_shared.contracts.steps import reads_input
from takeback_shared.errors import TakebackError

_READ_BYTES = 256 << 10
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def own_terminal() -> Terminal:
    """One like this process's. The step never gets that terminal itself."""
    terminal = Terminal(type=os.environ.get("TERM", ""))
    for stream in (sys.stdout, sys.stdin):
        if stream.isatty():
            terminal.columns, terminal.rows = os.get_terminal_size(stream.fileno())
            break
    return terminal


def is_on_terminal() -> bool:
    return has_input() and all(os.isatty(stream.fileno()) for stream in (sys.stdin, sys.stdout, sys.stderr))


def has_input() -> bool:
    """A shell's background job has none, since reading its terminal would stop it."""
    stdin = sys.stdin.fileno()
    if not os.isatty(stdin):
        return not os.path.samestat(os.fstat(stdin), os.stat(os.devnull))
    try:
        return os.tcgetpgrp(stdin) == os.getpgrp()
    except OSError:  # It is not this process's controlling terminal, so there is no job control.
        return True


class OutputRelay:
    """Escape sequences pass through here, and nowhere else."""

    def __init__(self, *, has_terminal: bool) -> None:
        self.has_terminal = has_terminal
        self.modes = TerminalModes()
        self.has_tidied_up = False
        """Whether the step left the terminal in modes of its own, and so perhaps left it half drawn."""
        self.lock = threading.RLock()
        """Held while a piece is written."""

    def pass_all(self, running: StepHandle) -> None:
        try:
            for piece in running.pieces():
                self.write(piece)
        except BrokenPipeError:
            running.stop()  # Nobody reads any more, as after `| head`.
            raise
        finally:
            if reset := self.modes.reset_sequence():
                self.write(Piece(reset, is_error=False))
                self.has_tidied_up = True

    def write(self, piece: Piece) -> None:
        with self.lock:
            if self.has_terminal:
                self.modes.follow(piece.data)
                # Takeback's own notes have passed no terminal, which would have added the carriage returns.
                _write(sys.stdout, piece.data.replace(b"\n", b"\r\n") if piece.is_error else piece.data)
            else:
                _write(sys.stderr if piece.is_error else sys.stdout, piece.data)


@contextmanager
def attached(running: StepHandle, step: Step, on_hang_up: Callable[[], None] | None = None) -> Iterator[None]:
    """Meanwhile input and signals go to the step. Ctrl-C is a key if both have a terminal, and otherwise a signal.

    If this process's terminal closes, `on_hang_up` is called on another thread. Without it, the process ends.
    """

    def resize() -> None:
        terminal = own_terminal()
        running.resize(terminal.rows, terminal.columns)

    is_raw = step.HasField("terminal") and sys.stdin.isatty()
    with ExitStack() as stack:
        for number in _PASSED_ON:
            if signal.getsignal(number) == signal.SIG_IGN:
                continue
            if number == signal.SIGHUP and on_hang_up:
                stack.enter_context(_on_signal(number, on_hang_up))
            elif not (number == signal.SIGHUP and is_raw):
                stack.enter_context(_on_signal(number, partial(running.send_signal, number)))
        if step.HasField("terminal"):
            stack.enter_context(_on_signal(signal.SIGWINCH, resize))
        if is_raw:
            stack.enter_context(_raw_mode(sys.stdin.fileno()))
        if reads_input(step):
            # A terminal's input ends only with its window. A step whose input had ended would go on without a caller.
            at_end = (on_hang_up or _exit_as_hung_up) if is_raw else running.end_input
            _in_background(partial(_copy_input, running, sys.stdin.fileno(), at_end))
        yield


def _write(stream: TextIO, data: bytes) -> None:
    stream.flush()
    stream.buffer.write(data)
    stream.buffer.flush()


def _copy_input(step: StepHandle, stdin: int, at_end: Callable[[], None]) -> None:
    with suppress(OSError):  # A terminal that has been closed, which ends the input too.
        while data := os.read(stdin, _READ_BYTES):
            if not step.write(data):
                return
    at_end()


def _exit_as_hung_up() -> None:
    os._exit(128 + signal.SIGHUP)


def _in_background(send: Callable[[], None]) -> None:
    def run() -> None:
        try:
            send()
        except TakebackError as error:
            sys.stderr.write(f"\r\nInput did not reach the step: {error}\r\n")

    threading.Thread(target=run, daemon=True).start()


@contextmanager
def _on_signal(number: signal.Signals, send: Callable[[], None]) -> Iterator[None]:
    before = signal.signal(number, lambda *_: _in_background(send))
    try:
        yield
    finally:
        signal.signal(number, before)


@contextmanager
def _raw_mode(terminal: int) -> Iterator[None]:
    before = termios.tcgetattr(terminal)
    tty.setraw(terminal, termios.TCSANOW)  # Keys that were typed ahead are kept.
    try:
        yield
    finally:
        with suppress(termios.error):  # It has been closed.
            termios.tcsetattr(terminal, termios.TCSADRAIN, before)
