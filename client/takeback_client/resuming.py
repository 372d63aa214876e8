"""Opens a stream again when it breaks."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from takeback_shared.errors import CancelledError, DeadlineExceededError, UnavailableError

Response = TypeVar("Response")
BROKEN_CONNECTION = (UnavailableError, DeadlineExceededError, CancelledError)

# It gives up after this many failures in a row.
_MAX_FAILURES = 10
# A stream that lasted this long starts the count again.
_HEALTHY_SECONDS = 10
_PAUSE_SECONDS = 0.2


def resuming(open_stream: Callable[[], Iterable[Response]]) -> Iterator[Response]:
    """`open_stream` must start after the last response that the caller has taken."""
    failures = 0
    while True:
        opened = time.monotonic()
        try:
            for response in open_stream():
                failures = 0
                yield response
            return
        except BROKEN_CONNECTION:
            if time.monotonic() - opened > _HEALTHY_SECONDS:
                failures = 0
            failures += 1
            if failures == _MAX_FAILURES:
                raise
            time.sleep(_PAUSE_SECONDS)
