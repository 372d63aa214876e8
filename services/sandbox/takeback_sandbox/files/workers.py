"""Runs bulk file work in other processes, since a busy thread would slow every call in this one.

`multiprocessing` does not fit: its workers import the whole service again, and outlive a killed parent.
"""

from __future__ import annotations

import os
import pickle
import queue
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

from takeback_shared.errors import UnavailableError
from takeback_shared.reasons import Reason

Result = TypeVar("Result")
_BATCH = 500
# Below this many paths, handing the work over costs more than doing it.
_FEW_PATHS = 300


class Workers:
    def __init__(self) -> None:
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
        self._count = min(len(os.sched_getaffinity(0)), 8)
        self._threads = ThreadPoolExecutor(self._count, "file-worker")

    def call(self, paths: int, function: Callable[..., Result], calls: Sequence[tuple[Any, ...]]) -> list[Result]:
        """Calls a function with each tuple of arguments, in parallel. Together they visit about this many paths."""
        if paths < _FEW_PATHS:
            return [function(*arguments) for arguments in calls]
        sent = [self._threads.submit(self._send, function, arguments) for arguments in calls]
        try:
            return [call.result() for call in sent]
        finally:
            # Nothing may still be writing when the caller cleans up after a failure.
            wait([call for call in sent if not call.cancel()])

    def map(self, function: Callable[..., list[Result]], *arguments: Any, over: Sequence[Any]) -> list[Result]:
        """Calls `function(*arguments, batch)` for batches of items, and joins the results."""
        calls = [(*arguments, over[start : start + _BATCH]) for start in range(0, len(over), _BATCH)]
        return [result for results in self.call(len(over), function, calls) for result in results]

    def share_out(self, sizes: Counter[bytes]) -> list[list[bytes]]:
        """Divides jobs of these sizes about evenly among the workers."""
        shares: list[list[bytes]] = [[] for _ in range(min(self._count, len(sizes)))]
        loads = [0] * len(shares)
        for job, size in sizes.most_common():
            lightest = loads.index(min(loads))
            shares[lightest].append(job)
            loads[lightest] += size
        return shares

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
            raise UnavailableError(Reason.WORKER_DIED, "A process that reads files was killed. Try again.") from None
        self._idle.put(process)
        if failure is not None:
            raise failure
        return result
