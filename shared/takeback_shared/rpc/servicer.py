"""What every servicer needs: errors turned into statuses, and the caller's name."""

from __future__ import annotations

import errno
import functools
import inspect
import logging
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import grpc
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from takeback_shared.call_context import served
from takeback_shared.call_metadata import USER_KEY
from takeback_shared.db.database import database_error
from takeback_shared.errors import (
    CancelledError,
    InternalError,
    ResourceExhaustedError,
    TakebackError,
    abort,
)
from takeback_shared.paths import path_in_message
from takeback_shared.reasons import Reason

Servicer = TypeVar("Servicer", bound=type)
log = logging.getLogger(__name__)


def servicer(cls: Servicer) -> Servicer:
    """Class decorator: each RPC method may simply raise, and its caller gets the matching status."""
    for name, method in list(vars(cls).items()):
        if name[0].isupper() and inspect.isfunction(method):
            wrap = _streaming if inspect.isgeneratorfunction(method) else _unary
            setattr(cls, name, wrap(method))
    return cls


def caller(context: grpc.ServicerContext) -> str:
    """Who makes this call, for the record: its token's subject, or the name that it sends if there are no tokens."""
    call = served.get()
    if call and call.principal:
        return call.principal.subject
    for key, value in context.invocation_metadata():
        if key == USER_KEY and isinstance(value, bytes):
            return value.decode(errors="replace").replace("\0", "")[:200]
    return "unnamed"


def classify(failure: Exception) -> TakebackError:
    """The error to report for any exception. One that nobody expected is logged with its traceback."""
    if isinstance(failure, TakebackError):
        return failure
    if isinstance(failure, DBAPIError | PoolTimeoutError):
        known = database_error(failure)
        if known:
            return known
    if isinstance(failure, OSError) and failure.errno in (errno.ENOSPC, errno.EDQUOT):
        where = ""
        if isinstance(failure.filename, str | bytes):
            where = f" at {path_in_message(os.fsencode(failure.filename))}"
        return ResourceExhaustedError(Reason.DISK_FULL, f"The disk is full{where}. Free some space, then try again.")
    if isinstance(failure, grpc.RpcError):
        return CancelledError(Reason.CANCELLED, "The caller went away before its request was complete. Send it again.")
    log.error("Unexpected failure", exc_info=failure)
    return InternalError(
        Reason.INTERNAL, f"Takeback failed unexpectedly ({type(failure).__name__}). The service's log has the details."
    )


def fail(context: grpc.ServicerContext, failure: Exception) -> None:
    """Ends a call with the status for an exception."""
    error = classify(failure)
    if call := served.get():
        call.reason = error.reason
    abort(context, error)


def _unary(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def handle(self: object, request: object, context: grpc.ServicerContext) -> Any:
        try:
            return method(self, request, context)
        except Exception as failure:  # noqa: BLE001
            fail(context, failure)

    return handle


def _streaming(method: Callable[..., Iterator[Any]]) -> Callable[..., Iterator[Any]]:
    @functools.wraps(method)
    def handle(self: object, request: object, context: grpc.ServicerContext) -> Iterator[Any]:
        try:
            yield from method(self, request, context)
        except Exception as failure:  # noqa: BLE001
            fail(context, failure)

    return handle
