"""Runs bulk file work in other processes, since a busy thread would slow every call in this one.

`multiprocessing` does not fit: its workers import the whole service again, and outlive a killed parent.
"""

from __future__ import annotations

import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar, cast

from takeback_shared.errors import UnavailableError

Result = TypeVar("Result")
_BATCH = 500
# Below this many paths, handing the work over costs more than doing it.
_FEW_PATHS = 300


class Workers:
    def __init__(self) -> None:
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
        self._threads = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8), "file-worker")

    def call(self, paths: int, function: Callable[..., Result], *arguments: Any) -> Result:
        """Runs one call that will visit about this many paths."""
        if paths < _FEW_PATHS:
            return function(*arguments)
        return cast(Result, self._threads.submit(self._send, function, arguments).result())

    def map(self, function: Callable[..., list[Result]], *arguments: Any, over: Sequence[Any]) -> list[Result]:
        """Calls `function(*arguments, batch)` for batches of items, in parallel, and joins the results."""
        if len(over) < _FEW_PATHS:
            return function(*arguments, over) if over else []
        batches = [over[start : start + _BATCH] for start in range(0, len(over), _BATCH)]
        calls = [self._threads.submit(self._send, function, (*arguments, batch)) for batch in batches]
        try:
            return [result for call in calls for result in call.result()]
        finally:
            # Nothing may still be writing when the caller cleans up after a failure.
            wait([call for call in calls if not call.cancel()])

    def rest(self) -> None:
        """Ends the idle processes. New ones start on demand."""
        with suppress(queue.Empty):
            while True:
                self._idle.get_nowait().communicate()

    def close(self) -> None:
        self._threads.shutdown()
        self.rest()

    def _send(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        try:
            process = self._idle.get_nowait()
        except queue.Empty:
            command = [sys.executable, "-P", "-m", "takeback_sandbox.files.worker"]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/")
        assert process.stdin and process.stdout  # noqa: PT018
        try:
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            result, failure = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            process.kill()
            process.wait()
            raise UnavailableError("WORKER_DIED", "A process that reads files was killed. Try again.") from None
        self._idle.put(process)
        if failure is not None:
            raise failure
        return result
