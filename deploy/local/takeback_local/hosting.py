"""What a process that hosts services needs: their modules, a tuned interpreter and a way to be stopped."""

from __future__ import annotations

import gc
import importlib
import os
import select
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason


def service_app(service: str) -> ModuleType:
    """The module with a service's `Settings`, `MIGRATIONS` and `start`."""
    return importlib.import_module(f"takeback_{service}.app")


class StopSignal:
    """Notes SIGTERM and SIGINT from now on.

    The kernel may give a signal to any thread, and a Python handler runs only when the main thread next wakes.
    The wake-up descriptor is written at once, by whichever thread has the signal.
    """

    def __init__(self) -> None:
        reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._signalled = select.poll()
        self._signalled.register(reading, select.POLLIN)
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: None)

    def wait(self, seconds: float | None = None) -> bool:
        """Whether a signal has come. Without `seconds`, it waits until one does."""
        milliseconds = None if seconds is None else seconds * 1000
        return bool(self._signalled.poll(milliseconds))


def tune_interpreter() -> None:
    """Call it once the services have started."""
    # A call passes through many threads, and each would wait up to 5 ms behind one that computes.
    sys.setswitchinterval(0.001)
    # What start-up made is never freed, so no collection need walk it again.
    gc.freeze()
    # At Python's 700, several collections would fall into each decision.
    gc.set_threshold(20_000)


@contextmanager
def explained_database_failures() -> Iterator[None]:
    """Outside a call, no servicer is there to turn a database's failure into one line."""
    # Imported late: `takeback --help` loads this module, and must stay fast.
    from sqlalchemy.exc import DBAPIError

    try:
        yield
    except DBAPIError as failure:
        cause = str(failure.orig).partition("\n")[0]
        raise FailedPreconditionError(
            Reason.DATABASE_UNUSABLE, f"The service's database cannot be used ({cause}). Check it, then try again."
        ) from None
