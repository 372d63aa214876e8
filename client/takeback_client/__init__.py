"""Takeback's Python client. Start with `Client`; results are the API's own messages, and `as_json` makes them plain.

What is public is in `__all__` here, in `steps` and in `files`. Every other module may change in any release.
"""

import takeback_shared  # noqa: F401  It sets gRPC's environment, which gRPC reads when it is first imported.
from takeback_client import steps
from takeback_client.actions import Actions
from takeback_client.checkpoints import Checkpoints, Diff
from takeback_client.client import Client
from takeback_client.commits import StepCommit, StepCommits
from takeback_client.decisions import Decisions, StepResult
from takeback_client.disk import Disk, DiskUsage
from takeback_client.hunks import ChangeStat, Hunk
from takeback_client.invariants import Invariants
from takeback_client.json_form import as_json
from takeback_client.plans import Plan
from takeback_client.profiles import Profiles
from takeback_client.projects import Projects
from takeback_client.resources import Resources
from takeback_client.reviews import Review
from takeback_client.running_step import RunningStep
from takeback_client.watch import EventStream
from takeback_client.workspaces import Workspace
from takeback_shared.auth.credentials import Credentials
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
    "Actions",
    "AlreadyExistsError",
    "CancelledError",
    "ChangeStat",
    "Checkpoints",
    "Client",
    "Credentials",
    "DataLossError",
    "DeadlineExceededError",
    "Decisions",
    "Diff",
    "Disk",
    "DiskUsage",
    "EventStream",
    "FailedPreconditionError",
    "Hunk",
    "InternalError",
    "InvalidArgumentError",
    "Invariants",
    "NotFoundError",
    "PermissionDeniedError",
    "Plan",
    "Profiles",
    "Projects",
    "ResourceExhaustedError",
    "Resources",
    "Review",
    "RunningStep",
    "StepCommit",
    "StepCommits",
    "StepResult",
    "TakebackError",
    "UnauthenticatedError",
    "UnavailableError",
    "Workspace",
    "as_json",
    "steps",
]
