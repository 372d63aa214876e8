"""What a process that hosts services needs: their modules, a tuned interpreter and a way to be stopped."""

from __future__ import annotations

import gc
import importlib
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from takeback_shared.errors import FailedPreconditionError


def service_app(service: str) -> ModuleType:
    """The module with a service's `Settings`, `MIGRATIONS` and `start`."""
    return importlib.import_module(f"takeback_{service}.app")


class _Signalled(threading.Event):
    """The kernel may give a signal to any thread, and its handler then runs only when the main thread next wakes."""

    def wait(self, timeout: float | None = None) -> bool:
        while timeout is None and not self.is_set():
            super().wait(0.2)
        return super().wait(timeout)


def stop_request() -> threading.Event:
    """Set by SIGTERM or SIGINT."""
    requested = _Signalled()
    for number in (signal.SIGTERM, signal.SIGINT):
        # A handler runs on the main thread, which may at that moment hold the event's own lock.
        signal.signal(number, lambda *_: threading.Thread(target=requested.set).start())
    return requested


def tune_interpreter() -> None:
    """Call it once the services have started."""
    # A call passes through many threads, and each would wait up to 5 ms behind one that computes.
    sys.setswitchinterval(0.001)
    # What start-up made lives for good, so no collection need walk it again.
    gc.freeze()


@contextmanager
def explained_database_failures() -> Iterator[None]:
    """Outside a call, no servicer is there to turn a database's failure into one line."""
    from sqlalchemy.exc import DBAPIError

    try:
        yield
    except DBAPIError as failure:
        cause = str(failure.orig).partition("\n")[0]
        raise FailedPreconditionError(
            "DATABASE_UNUSABLE", f"The service's database cannot be used ({cause}). Check it, then try again."
        ) from None
