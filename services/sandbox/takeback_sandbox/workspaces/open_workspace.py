"""A workspace whose sandboxes are open, and what its folder remembers of the work in it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cachetools import FIFOCache

from takeback.sandbox.v1 import workspace_pb2 as pb
from takeback.sandbox.v1.transfer_pb2 import MergeResponse
from takeback.type.v1.change_pb2 import LAYOUT_FILES, LAYOUT_STATEMENTS
from takeback.type.v1.environment_pb2 import ENVIRONMENT_KIND_HOST
from takeback_sandbox.entries import Scope
from takeback_sandbox.environment.workspace_environment import MountedResource, WorkspaceEnvironment
from takeback_sandbox.files.sandbox import FileSandbox
from takeback_sandbox.images.cache import CachedImage
from takeback_sandbox.rehearsal.sandbox import RehearsalSandbox
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.sandbox import DatabaseSandbox, Sandbox
from takeback_sandbox.strategies.protocol import Strategy
from takeback_sandbox.workspaces.commands import CommandMachinery, WorkspaceCommands
from takeback_shared import clock
from takeback_shared.contracts.programs import CONVERSATION
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason

MEMBERS_FILE = "members.json"
"""Without it, there is no workspace."""
RUNS_FILE = "runs"
LIVE_MARK = "live"
_REMEMBERED_RESULTS = 4
_NEW_HOME = "The workspace was made from a checkpoint, so its home has nothing that earlier steps wrote there."


@dataclass(frozen=True)
class WorkspaceResource:
    resource: ResolvedResource
    strategy: Strategy
    source_state: str = ""
    image_digest: str = ""
    """The one that was asked for."""
    image: CachedImage | None = None

    @property
    def scope(self) -> Scope:
        return self.strategy.scope(self.resource)

    @property
    def claimed_folders(self) -> list[Path]:
        return self.strategy.claimed_folders(self.resource)


class OpenSandbox(NamedTuple):
    member: WorkspaceResource
    sandbox: FileSandbox | DatabaseSandbox


class OpenWorkspace:
    """Only `WorkspaceRegistry.hold` hands this out."""

    def __init__(self, folder: Path, plan_id: str, machinery: CommandMachinery, opened: list[OpenSandbox]) -> None:
        """It closes the sandboxes when it is closed."""
        self.folder = folder
        self.plan_id = plan_id
        self.members = {each.member.resource.name: each.member for each in opened}
        self.files: dict[str, FileSandbox] = {}
        self.databases: dict[str, DatabaseSandbox] = {}
        database_files = []
        mounted = []
        for member, sandbox in opened:
            if isinstance(sandbox, FileSandbox):
                self.files[member.resource.name] = sandbox
                mounted.append(
                    MountedResource(member.resource, sandbox.mount, bool(member.claimed_folders), member.image)
                )
            else:
                self.databases[member.resource.name] = sandbox
                if member.resource.path is not None:
                    database_files.append(member.resource.path)
        self.rehearsals = {name: each for name, each in self.databases.items() if isinstance(each, RehearsalSandbox)}
        self.sandboxes: Mapping[str, Sandbox] = {**self.files, **self.databases}
        self.is_live = (folder / LIVE_MARK).exists()
        # These three are by request id.
        self.started = set((folder / RUNS_FILE).read_text().splitlines())
        self.tool_results: FIFOCache[str, pb.RunToolResponse] = FIFOCache(_REMEMBERED_RESULTS)
        self.merge_results: FIFOCache[str, MergeResponse] = FIFOCache(1)
        self._environment = WorkspaceEnvironment(machinery.capabilities, folder / "environment", mounted)
        self.commands = WorkspaceCommands(
            machinery, folder, self.files, self._environment, database_files, is_live=self.is_live
        )

    def describe(self) -> list[pb.Sandbox]:
        described = []
        for name, member in self.members.items():
            warnings = member.resource.warnings()
            if name in self.files:
                warnings += self.files[name].warnings_at_opening()
            sandbox = pb.Sandbox(
                resource=name,
                resource_id=member.resource.resource_id,
                strategy=member.strategy.number,
                layout=LAYOUT_FILES if name in self.files else LAYOUT_STATEMENTS,
                in_place=bool(member.claimed_folders),
                source_state=member.source_state,
                warnings=warnings,
            )
            if name in self.rehearsals and not self.restore_pending and (about := self.rehearsals[name].about):
                sandbox.seed_time.CopyFrom(clock.timestamp(about.seed_time))
            if member.image is not None:
                sandbox.image.CopyFrom(member.resource.definition.environment.image)
                sandbox.image.digest = member.image.record.digest
            if name in self.files and self._environment.is_host:
                sandbox.environment = ENVIRONMENT_KIND_HOST
                sandbox.shown.extend(self._environment.shown)
                sandbox.warnings.extend(self._environment.warnings)
                if self.restore_pending and self._environment.is_new and not self.started:
                    sandbox.warnings.append(_NEW_HOME)
            described.append(sandbox)
        return described

    def is_all_in_checkpoints(self) -> bool:
        """Whether one that is rebuilt would be the same: it has no processes, home or excluded paths of its own."""
        has_exclusions = any(member.resource.definition.exclude for member in self.members.values())
        return not (self.is_live or self._environment.is_host or has_exclusions)

    def sandbox_of(self, resource: str) -> Sandbox:
        if resource == CONVERSATION and self.commands.programs:
            return self.commands.programs.folders.conversation_sandbox
        if resource not in self.sandboxes:
            raise InvalidArgumentError(
                Reason.INVALID_RESOURCE,
                f"The workspace has no resource {resource!r}. Use one of: {', '.join(self.sandboxes)}.",
            )
        return self.sandboxes[resource]

    @property
    def restore_pending(self) -> bool:
        """Whether the files may match no checkpoint, so that nothing must build on them."""
        return (self.folder / "restore-pending").exists()

    @restore_pending.setter
    def restore_pending(self, pending: bool) -> None:
        marker = self.folder / "restore-pending"
        if pending:
            marker.touch()
        else:
            marker.unlink(missing_ok=True)

    def require_restored(self) -> None:
        if self.restore_pending:
            raise FailedPreconditionError(
                Reason.RESTORE_PENDING,
                "The workspace was rebuilt, or a write to it was cut short. Restore a checkpoint first.",
            )

    def note_start(self, request_id: str) -> None:
        with (self.folder / RUNS_FILE).open("a") as runs:
            runs.write(request_id + "\n")
        self.started.add(request_id)
        fault_point("sandbox.tool.started")

    def is_intact(self) -> bool:
        return (self.folder / MEMBERS_FILE).exists() and all(each.is_intact() for each in self.sandboxes.values())

    def close(self) -> None:
        with ExitStack() as closing:  # Each is closed, even if another fails to.
            for sandbox in self.sandboxes.values():
                closing.callback(sandbox.close)
            closing.callback(self._environment.close)
            closing.callback(self.commands.close)
