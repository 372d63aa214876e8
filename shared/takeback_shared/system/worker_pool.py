"""Runs functions in worker processes, which are sent pickled calls on their standard input.

`multiprocessing` does not fit: its workers import the whole service again, and outlive a killed parent.
"""

from __future__ import annotations

import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

_Returned = TypeVar("_Returned")


class WorkerDiedError(Exception):
    """A worker ended before it answered. `status` is its exit status, or minus the number of the signal."""

    def __init__(self, status: int) -> None:
        super().__init__(f"a worker ended with status {status}")
        self.status = status


class WorkerPool:
    """Starts a worker whenever none is idle, so the caller limits how many calls run at once."""

    def __init__(self, module: str, *, own_session: bool = False) -> None:
        """`module` runs `serve_calls` as its main program. Ctrl-C does not reach a worker in its `own_session`."""
        self._command = [sys.executable, "-P", "-m", module]
        self._own_session = own_session
        self._lock = threading.Lock()
        self._idle: list[subprocess.Popen[bytes]] = []

    def call(self, function: Callable[..., _Returned], *arguments: object) -> _Returned:
        """Returns what the function returns in a worker, and raises what it raises there, or `WorkerDiedError`."""
        worker = self._take_idle() or self._start()
        assert worker.stdin is not None
        assert worker.stdout is not None
        try:
            pickle.dump((function, arguments), worker.stdin)
            worker.stdin.flush()
            returned, raised = pickle.load(worker.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise WorkerDiedError(_stop(worker)) from None
        with self._lock:
            self._idle.append(worker)
        if raised is not None:
            raise raised
        return cast(_Returned, returned)

    def stop_idle(self) -> None:
        """New workers start on demand."""
        while worker := self._take_idle():
            _stop(worker)

    def _take_idle(self) -> subprocess.Popen[bytes] | None:
        with self._lock:
            while self._idle:
                worker = self._idle.pop()
                if worker.poll() is None:
                    return worker
                _stop(worker)
        return None

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/", start_new_session=self._own_session
        )


def serve_calls(expected: type[Exception]) -> None:
    """A worker's main loop, which ends when its input closes. An exception that is not `expected` ends it too."""
    while True:
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            return
        try:
            answer = pickle.dumps((function(*arguments), None))
        except expected as raised:
            answer = pickle.dumps((None, raised))
        sys.stdout.buffer.write(answer)
        sys.stdout.buffer.flush()


def _stop(worker: subprocess.Popen[bytes]) -> int:
    """Closes a worker's pipes, which ends it, and returns its exit status."""
    # Closing flushes what a dead worker left unread, which fails.
    with suppress(BrokenPipeError), worker:
        pass
    return worker.returncode
