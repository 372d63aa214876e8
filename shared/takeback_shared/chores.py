"""Work that a service does now and then, on a thread of its own."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from opentelemetry.metrics import Meter

from takeback_shared.rpc.servicer import classify

log = logging.getLogger(__name__)


@contextmanager
def repeating(name: str, chore: Callable[[threading.Event], object], pause_seconds: float) -> Iterator[None]:
    """Does it at once, and again after each pause. It is given the event that tells it to stop early."""
    stopping = threading.Event()

    def loop() -> None:
        while not stopping.is_set():
            try:
                chore(stopping)
            except Exception as failure:  # noqa: BLE001
                log.warning("The %s failed, and will be tried again: %s", name, classify(failure))
            stopping.wait(pause_seconds)

    thread = threading.Thread(target=loop, name=name)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def pruning(
    prune: Callable[[threading.Event], str | None], pause_seconds: float, meter: Meter
) -> AbstractContextManager[None]:
    """`prune` says what it has deleted, or returns None if it was not this replica's turn or it was stopped."""
    prunes = meter.create_counter("takeback.prunes", "{prune}", "Scheduled prunes that have ended")
    for outcome in ("done", "failed"):  # So that an alert sees the first of each as a rise.
        prunes.add(0, {"outcome": outcome})

    def counted(stopping: threading.Event) -> None:
        try:
            deleted = prune(stopping)
        except Exception:
            prunes.add(1, {"outcome": "failed"})
            raise
        if deleted is not None:
            prunes.add(1, {"outcome": "done"})
            log.info("The scheduled prune deleted %s.", deleted)

    return repeating("scheduled prune", counted, pause_seconds)
