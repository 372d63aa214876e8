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

from takeback.type.v1.process_pb2 import Terminal
from takeback_client.cli.terminal_modes import TerminalModes
from takeback_client.running_step import RunningStep
from takeback_shared.errors import TakebackError

_READ_BYTES = 256 << 10


def own_terminal() -> Terminal:
    """One like this process's. The step never gets that terminal itself."""
    terminal = Terminal(type=os.environ.get("TERM", ""))
    for stream in (sys.stdout, sys.stdin):
        if stream.isatty():
            terminal.columns, terminal.rows = os.get_terminal_size(stream.fileno())
            break
    return terminal


def show_on_terminal(step: RunningStep) -> None:
    """Escape sequences pass through here, and nowhere else."""
    modes = TerminalModes()
    try:
        for piece in step.output():
            modes.follow(piece)
            sys.stdout.buffer.write(piece)
            sys.stdout.buffer.flush()
    finally:
        sys.stdout.buffer.write(modes.reset_sequence())
        sys.stdout.buffer.flush()


@contextmanager
def sending_input(step: RunningStep, *, has_terminal: bool) -> Iterator[None]:
    """Meanwhile Ctrl-C goes to the step: as a key if both have a terminal, and otherwise as a signal."""

    def resize() -> None:
        terminal = own_terminal()
        step.resize(terminal.rows, terminal.columns)

    with ExitStack() as stack:
        stack.enter_context(_on_signal(signal.SIGINT, lambda: step.send_signal(signal.SIGINT)))
        is_raw = has_terminal and sys.stdin.isatty()
        if has_terminal:
            stack.enter_context(_on_signal(signal.SIGWINCH, resize))
        if is_raw:
            stack.enter_context(_raw_mode(sys.stdin.fileno()))
        _in_background(lambda: _copy_input(step, sys.stdin.fileno(), is_raw))
        yield


def _copy_input(step: RunningStep, stdin: int, is_raw: bool) -> None:
    with suppress(OSError):  # A terminal that has been closed, which ends the input too.
        while data := os.read(stdin, _READ_BYTES):
            if not step.write(data):
                return
    if is_raw:
        # Its input ends only with its window. A step whose input had ended would not be stopped for want of a caller.
        os._exit(128 + signal.SIGHUP)
    step.end_input()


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
