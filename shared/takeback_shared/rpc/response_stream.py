"""The caller's end of a server's stream of responses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import grpc

from takeback_shared.call_metadata import OnEnd
from takeback_shared.errors import TakebackError
from takeback_shared.rpc.retries import Attempts


class ResponseStream:
    """Is started again after a failure only until its first response has come. Dropping it cancels it."""

    def __init__(
        self,
        start: Callable[[], Any],
        attempts: Attempts,
        explain: Callable[[grpc.RpcError], TakebackError],
        on_end: OnEnd | None,
    ) -> None:
        self._start = start
        self._attempts = attempts
        self._explain = explain
        self._on_end = on_end
        self._answered = False
        self._cancelled = False
        self._call = start()

    def __iter__(self) -> ResponseStream:
        return self

    def __next__(self) -> Any:
        while True:
            try:
                response = next(self._call)
            except StopIteration:
                self._end(None)
                raise
            except grpc.RpcError as failure:
                if self._answered or not self._attempts.pause_after(failure):
                    error = self._explain(failure)
                    self._end(error)
                    raise error from None
                self._call = self._start()
                if self._cancelled:  # Another thread cancelled between two attempts.
                    self._call.cancel()
            else:
                self._answered = True
                return response

    def __del__(self) -> None:
        self._end(None)

    def cancel(self) -> None:
        self._cancelled = True
        self._call.cancel()

    def _end(self, error: TakebackError | None) -> None:
        on_end = self._on_end
        self._on_end = None
        if on_end:
            on_end(error)
