"""What a strategy implements.

To add one, give it a value in the `Strategy` enum of `protos/takeback/type/v1/workspace.proto`, write a module beside
this, and list it in `choose.py`. For a private copy of a folder, `common/plain_copy.py` does most of the work.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, TypeAlias

from takeback.type.v1 import workspace_pb2
from takeback_sandbox.entries import Scope
from takeback_sandbox.files.sandbox import FileSandbox
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.sandbox import DatabaseSandbox

StrategyNumber: TypeAlias = workspace_pb2.Strategy.ValueType


class ApplyMethod(enum.Enum):
    """What Apply has to do with a sandbox's changes."""

    MERGE_FILES = enum.auto()
    """Merge them into the real folder, or into a commit on a new branch."""
    SYNC_FILES = enum.auto()
    """Only make them durable, since the real folder has them."""
    COMMIT_STATEMENTS = enum.auto()


@dataclass(frozen=True)
class Opening:
    """Why a sandbox is being made."""

    will_be_restored: bool
    reseed: bool
    """Whether a cached copy of a database must not be used."""
    report: Callable[[str], None]
    """Takes a line about long work, and raises if that is no longer wanted."""


@dataclass(frozen=True)
class SandboxPlace:
    """Where one sandbox keeps its data."""

    folder: Path
    """Empty at first. It is a cache, and may be discarded at any time."""
    records: Path
    """A folder that lasts until the workspace is closed. It may not exist yet, and all its sandboxes share it."""
    plan_id: str
    workspace_id: str
    like: Path | None = None
    """The `folder` of a sandbox that this one may start like, since a restore will follow. It may not exist."""


class NewSandbox(NamedTuple):
    sandbox: FileSandbox | DatabaseSandbox
    source_state: str
    """Names the real resource's state, if it has files: theirs, then for a private `.git` an `@` and its HEAD."""


class Strategy(Protocol):
    number: StrategyNumber
    """Its value in the API, whose name is what users type."""
    apply_method: ApplyMethod
    can_be_scratch: bool
    """Whether a throwaway workspace may use it. If not, that gets the resource's default."""
    needs_source_to_restore: bool
    """Whether a sandbox that a checkpoint is about to fill still needs the real resource."""

    def is_default_for(self, resource: ResolvedResource) -> bool:
        """Whether `auto` takes it, unless a strategy before it in the list is taken."""

    def unavailable_reason(self, resource: ResolvedResource) -> str:
        """Why it cannot be used for this resource on this machine. Empty if it can."""

    def scope(self, resource: ResolvedResource) -> Scope:
        """Which of the real resource's paths a sandbox takes."""

    def claimed_folders(self, resource: ResolvedResource) -> list[Path]:
        """The real folders that its steps change, and that no other plan may use meanwhile."""

    def make(self, resource: ResolvedResource, place: SandboxPlace, opening: Opening) -> NewSandbox: ...

    def reopen(self, resource: ResolvedResource, place: SandboxPlace) -> FileSandbox | DatabaseSandbox:
        """After a restart, or an idle time. Raises FileNotFoundError if part of the sandbox is gone."""
