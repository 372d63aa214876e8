"""Connects this process's input, output and terminal to a running step."""

from __future__ import annotations

import os
import signal
import sys
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TextIO

from takeback.plan.v1.decision_pb2 import RUN_STATUS_PENDING, Decision
from takeback.type.v1.process_pb2 import Terminal
from takeback.type.v1.step_pb2 import Step
from takeback_client.cli.terminal_modes import TerminalModes
from takeback_client.client import Client
from takeback_client.running_step import RunningStep
from takeback_shared.contracts.steps import reads_input
from takeback_shared.errors import TakebackError

_READ_BYTES = 256 << 10
_POLL_SECONDS = 0.01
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


def wait_for_gates(client: Client, decision_id: str) -> Decision:
    """Returns once the step has started, is refused, or waits for an answer."""
    while (decision := client.decisions.explain(decision_id).decision).status == RUN_STATUS_PENDING:
        time.sleep(_POLL_SECONDS)
    return decision


def pass_output(running: RunningStep, *, has_terminal: bool) -> None:
    """Escape sequences pass through here, and nowhere else."""
    modes = TerminalModes()
    try:
        for piece in running.pieces():
            if has_terminal:
                modes.follow(piece.data)
            _write(sys.stderr if piece.is_error and not has_terminal else sys.stdout, piece.data)
    except BrokenPipeError:
        running.stop()  # Nobody reads any more, as after `| head`.
        raise
    finally:
        if reset := modes.reset_sequence():
            _write(sys.stdout, reset)


@contextmanager
def attached(running: RunningStep, step: Step) -> Iterator[None]:
    """Meanwhile input and signals go to the step. Ctrl-C is a key if both have a terminal, and otherwise a signal."""

    def resize() -> None:
        terminal = own_terminal()
        running.resize(terminal.rows, terminal.columns)

    is_raw = step.HasField("terminal") and sys.stdin.isatty()
    with ExitStack() as stack:
        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN and not (is_raw and number == signal.SIGHUP):
                stack.enter_context(_on_signal(number, partial(running.send_signal, number)))
        if step.HasField("terminal"):
            stack.enter_context(_on_signal(signal.SIGWINCH, resize))
        if is_raw:
            stack.enter_context(_raw_mode(sys.stdin.fileno()))
        if reads_input(step):
            _in_background(partial(_copy_input, running, sys.stdin.fileno(), is_raw))
        yield


def _write(stream: TextIO, data: bytes) -> None:
    stream.flush()
    stream.buffer.write(data)
    stream.buffer.flush()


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
