"""Takeback's Python client. Start with `Client`; results are the API's own messages, and `as_json` makes them plain."""

import takeback_shared  # noqa: F401  It sets gRPC's environment, which gRPC reads when it is first imported.
from takeback_client import steps
from takeback_client.checkpoints import Diff
from takeback_client.client import Client
from takeback_client.decisions import StepResult
from takeback_client.plans import Plan
from takeback_client.values import as_json
from takeback_client.workspaces import Workspace
from takeback_shared.errors import (
    AbortedError,
    AlreadyExistsError,
    CancelledError,
    DataLossError,
    DeadlineExceededError,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    TakebackError,
    UnauthenticatedError,
    UnavailableError,
)

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "CancelledError",
    "Client",
    "DataLossError",
    "DeadlineExceededError",
    "Diff",
    "FailedPreconditionError",
    "InternalError",
    "InvalidArgumentError",
    "NotFoundError",
    "PermissionDeniedError",
    "Plan",
    "ResourceExhaustedError",
    "StepResult",
    "TakebackError",
    "UnauthenticatedError",
    "UnavailableError",
    "Workspace",
    "as_json",
    "steps",
]
