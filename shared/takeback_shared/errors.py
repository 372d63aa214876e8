"""Errors, classed by what the caller should do next, and the one mapping between them and gRPC statuses."""

from __future__ import annotations

import re
from typing import Any, ClassVar

import grpc

from takeback_shared.excerpts import head, tail
from takeback_shared.reasons import Reason

DOMAIN = "takeback.dev"
# The trailer with which a server tells any gRPC client not to send a call again.
NO_RETRY: Any = ("grpc-retry-pushback-ms", "-1")
_DETAILS_KEY = "grpc-status-details-bin"
# The message travels twice in trailers, which gRPC limits to 8 KiB, and one copy is percent-encoded.
_MAX_MESSAGE_BYTES = 1500
_NEXT_STEP_BYTES = 400


class TakebackError(Exception):
    """A failure with a stable `reason` for programs, and one line with the cause and the next step for people."""

    code: ClassVar[grpc.StatusCode] = grpc.StatusCode.UNKNOWN

    def __init__(self, reason: str, message: str, /, **metadata: str) -> None:
        super().__init__(str(reason), message)
        self.reason = str(reason)
        self.message = message
        self.metadata = metadata
        self._no_retry = False

    def __str__(self) -> str:
        return self.message


class InvalidArgumentError(TakebackError):
    """The request is wrong whatever the state. Change it."""

    code = grpc.StatusCode.INVALID_ARGUMENT


class NotFoundError(TakebackError):
    """A name or id matches nothing."""

    code = grpc.StatusCode.NOT_FOUND


class AlreadyExistsError(TakebackError):
    """A name is taken."""

    code = grpc.StatusCode.ALREADY_EXISTS


class FailedPreconditionError(TakebackError):
    """The state does not allow it. Fix that, then try again."""

    code = grpc.StatusCode.FAILED_PRECONDITION


class AbortedError(TakebackError):
    """Something else got there first. Read the state again, and start over."""

    code = grpc.StatusCode.ABORTED


class UnauthenticatedError(TakebackError):
    """The caller's token is missing or wrong."""

    code = grpc.StatusCode.UNAUTHENTICATED


class PermissionDeniedError(TakebackError):
    """The caller may not do this."""

    code = grpc.StatusCode.PERMISSION_DENIED


class ResourceExhaustedError(TakebackError):
    """A limit was reached, or a disk is full."""

    code = grpc.StatusCode.RESOURCE_EXHAUSTED


class UnavailableError(TakebackError):
    """A service or its database cannot be reached. The same request can be sent again."""

    code = grpc.StatusCode.UNAVAILABLE


class DeadlineExceededError(TakebackError):
    """No answer came in time. The work may still have happened."""

    code = grpc.StatusCode.DEADLINE_EXCEEDED


class CancelledError(TakebackError):
    """The call was cancelled. The work may still have happened."""

    code = grpc.StatusCode.CANCELLED


class DataLossError(TakebackError):
    """Stored data is missing or damaged."""

    code = grpc.StatusCode.DATA_LOSS


class InternalError(TakebackError):
    """A fault in Takeback itself."""

    code = grpc.StatusCode.INTERNAL


class SettingsError(InvalidArgumentError):
    """A `TAKEBACK_` variable is wrong."""

    def __init__(self, setting: str, problem: str) -> None:
        super().__init__(
            Reason.INVALID_SETTING, f"TAKEBACK_{setting.upper()} is wrong: {problem}. Set it and start again."
        )


_BY_CODE = {kind.code: kind for kind in TakebackError.__subclasses__()}


def error_for(code: grpc.StatusCode, reason: str, message: str, /, **metadata: str) -> TakebackError:
    """Builds the exception that stands for a status code."""
    return _BY_CODE.get(code, TakebackError)(reason, message, **metadata)


def abort(context: grpc.ServicerContext, error: TakebackError) -> None:
    """Ends a call with the error's status code and an `ErrorInfo`."""
    # Imported late, here and below: most commands meet no error, and start-up time counts.
    from google.rpc import error_details_pb2, status_pb2

    encoded = error.message.encode(errors="backslashreplace")
    if len(encoded) > _MAX_MESSAGE_BYTES:
        # The next step comes last, so the middle is what goes.
        encoded = head(encoded, _MAX_MESSAGE_BYTES - _NEXT_STEP_BYTES) + b" ... " + tail(encoded, _NEXT_STEP_BYTES)
    message = encoded.decode()
    status = status_pb2.Status(code=error.code.value[0], message=message)
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=error.reason, domain=DOMAIN, metadata=error.metadata))
    trailers: tuple[tuple[str, str | bytes], ...] = ((_DETAILS_KEY, status.SerializeToString()),)
    if error._no_retry:
        # This service has already retried its own call; retrying at every level would multiply the attempts.
        trailers += (NO_RETRY,)
    context.set_trailing_metadata(trailers)
    context.abort(error.code, message)


def from_rpc_error(
    failure: grpc.RpcError, service: str, *, caller_may_retry: bool = False, cut_off: bool = False
) -> TakebackError:
    """Turns a failed call to `service` back into the exception that the server raised.

    `cut_off` says that the server went away during the call, whatever status gRPC gave for that.
    """
    error = _error_of(failure, service, cut_off)
    error._no_retry = not caller_may_retry
    return error


def _error_of(failure: grpc.RpcError, service: str, cut_off: bool) -> TakebackError:
    from google.rpc import error_details_pb2
    from grpc_status import rpc_status

    status = rpc_status.from_call(failure)
    if status:
        for detail in status.details:
            info = error_details_pb2.ErrorInfo()
            if detail.Unpack(info):
                return error_for(failure.code(), info.reason, status.message, **info.metadata)
    details = failure.details() or ""
    if cut_off or failure.code() is grpc.StatusCode.UNAVAILABLE:
        # A server that wants a client certificate, or wants TLS at all, just hangs up.
        may_be_tls = re.search(r"handshake|ssl|certificate|verification|socket closed", details, re.IGNORECASE)
        is_tcp = re.search("ipv[46]:", details)
        advice = " and that the TAKEBACK_TLS_ settings fit it" if may_be_tls and is_tcp else ""
        return UnavailableError(
            Reason.SERVICE_UNAVAILABLE,
            f"The {service} service cannot be reached ({details}). Check that it runs{advice}, then try again.",
            service=service,
        )
    if failure.code() is grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
        return ResourceExhaustedError(
            Reason.MESSAGE_TOO_LARGE,
            f"A message is too large for the {service} service ({details}). Send less at once.",
        )
    message = f"A call to the {service} service failed: {details}."
    if failure.code() is grpc.StatusCode.UNIMPLEMENTED:
        message = (
            f"The server does not have this call of the {service} service ({details}). Check that TAKEBACK_ADDRESS or "
            f"TAKEBACK_{service.upper()}_ADDRESS is not another service's, and that the server is not older."
        )
    return error_for(failure.code(), failure.code().name, message)
