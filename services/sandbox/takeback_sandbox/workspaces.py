"""Opens, finds and closes this replica's workspaces."""

from __future__ import annotations

import itertools
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from takeback.sandbox.v1 import workspace_pb2 as pb
from takeback.type.v1.workspace_pb2 import STRATEGY_AUTO, STRATEGY_SNAPSHOT, WorkspaceRef
from takeback_sandbox.choice import choose_strategy
from takeback_sandbox.locations import overlap
from takeback_sandbox.machine import Machine
from takeback_sandbox.placement import Placement
from takeback_sandbox.resources import Resources
from takeback_sandbox.workspace import Member, Sandboxes, Workspace, lost
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.ids import is_id

_LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}")


class Workspaces:
    def __init__(self, machine: Machine, resources: Resources, placement: Placement) -> None:
        self._machine = machine
        self._resources = resources
        self._placement = placement
        self._lock = threading.Lock()
        self._known: dict[str, Workspace] = {}
        self._users: Counter[str] = Counter()

    @contextmanager
    def hold(self, ref: WorkspaceRef) -> Iterator[Sandboxes]:
        """The only way to a workspace's sandboxes: under its lock, with an epoch that is still the highest."""
        with self._held(ref) as workspace:
            sandboxes = self._load(workspace)
            if sandboxes is None:
                raise lost()
            yield sandboxes

    def check_epoch(self, ref: WorkspaceRef) -> None:
        """For a holder with long work, which must stop when a higher epoch comes."""
        self._known[ref.workspace_id].check(ref.epoch)

    def open(self, request: pb.OpenWorkspaceRequest) -> pb.OpenWorkspaceResponse:
        ref = request.workspace
        if request.plan_id and not _LABEL.fullmatch(request.plan_id):
            raise InvalidArgumentError(
                "INVALID_LABEL", "A plan label is up to 100 letters, digits, `-` and `_`. Use a ULID."
            )
        with self._held(ref) as workspace:
            if request.reset or not self._placement.is_here(ref.workspace_id):
                self._discard(workspace)
            sandboxes = self._load(workspace)
            if sandboxes is None:
                sandboxes = workspace.sandboxes = self._make(workspace, request)
            else:
                self._placement.place(ref, sandboxes.plan_id, [])
            return pb.OpenWorkspaceResponse(
                workspace=WorkspaceRef(
                    workspace_id=ref.workspace_id, epoch=ref.epoch, replica=self._machine.settings.replica
                ),
                sandboxes=[member.describe() for member in sandboxes.members.values()],
                restore_pending=sandboxes.restore_pending,
                unconfined=self._machine.confinement.unconfined,
            )

    def close(self, ref: WorkspaceRef) -> None:
        with self._held(ref) as workspace:
            self._placement.release(ref)
            self._discard(workspace)

    def tidy(self) -> None:
        """Unloads idle workspaces, and deletes the folders of those that are no longer this replica's."""
        idle_since = time.monotonic() - self._machine.settings.workspace_idle_seconds
        for workspace_id in {*self._known, *(folder.name for folder in self._machine.workspaces.glob("*"))}:
            with self._using(workspace_id) as workspace:
                if workspace.lock.acquire(blocking=False):
                    try:
                        if not self._placement.is_here(workspace_id):
                            self._discard(workspace)
                        elif workspace.last_used < idle_since:
                            workspace.unload()
                    finally:
                        workspace.lock.release()

    def unload_all(self) -> None:
        for workspace in list(self._known.values()):
            with workspace.lock:
                workspace.unload()

    @contextmanager
    def _held(self, ref: WorkspaceRef) -> Iterator[Workspace]:
        if not is_id(ref.workspace_id) or ref.epoch >= 1 << 63:
            raise InvalidArgumentError(
                "INVALID_WORKSPACE", "A workspace needs a ULID and an epoch below 2^63. Give both."
            )
        with self._using(ref.workspace_id) as workspace, workspace.hold(ref.epoch):
            yield workspace

    @contextmanager
    def _using(self, workspace_id: str) -> Iterator[Workspace]:
        """One object for each workspace that is loaded or in use, so that all its callers share one lock."""
        with self._lock:
            if workspace_id not in self._known:
                epoch = self._placement.epoch_of(workspace_id)
                self._known[workspace_id] = Workspace(self._machine.workspaces / workspace_id, epoch)
            workspace = self._known[workspace_id]
            self._users[workspace_id] += 1
        try:
            yield workspace
        finally:
            with self._lock:
                self._users[workspace_id] -= 1
                if not self._users[workspace_id] and workspace.sandboxes is None:
                    del self._known[workspace_id], self._users[workspace_id]

    def _load(self, workspace: Workspace) -> Sandboxes | None:
        """None if the workspace is not here, or not whole."""
        if workspace.sandboxes is None:
            if not self._placement.is_here(workspace.folder.name):
                return None
            try:
                workspace.sandboxes = Sandboxes.reopen(self._machine, workspace.folder, self._resources.source)
            except FileNotFoundError:
                return None
        if not workspace.sandboxes.is_intact():
            self._discard(workspace)
        return workspace.sandboxes

    def _make(self, workspace: Workspace, request: pb.OpenWorkspaceRequest) -> Sandboxes:
        ref, rebuild = request.workspace, request.rebuild or request.reset
        members = self._members(request)
        if not (rebuild or request.scratch):
            self._placement.refuse_claimed(
                ref.workspace_id, [Path(m.source.location) for m in members if m.source.is_folder]
            )
        plan_id = request.plan_id or ref.workspace_id
        self._discard(workspace)
        self._placement.place(
            ref, plan_id, [Path(m.source.location) for m in members if m.strategy == STRATEGY_SNAPSHOT]
        )
        try:
            return Sandboxes.make(self._machine, workspace.folder, members, plan_id, rebuild)
        except BaseException:
            self._discard(workspace)
            if not rebuild:
                self._placement.release(ref)
            raise

    def _members(self, request: pb.OpenWorkspaceRequest) -> list[Member]:
        sources = [self._resources.source(spec.resource_id) for spec in request.sandboxes]
        if not sources:
            raise InvalidArgumentError("INVALID_WORKSPACE", "A workspace needs a resource. Name at least one.")
        for one, other in itertools.combinations(sources, 2):
            same_place = overlap(one.path, other.path) if one.path and other.path else one.location == other.location
            nested_database = one.is_database != other.is_database
            if one.name == other.name or (same_place and not nested_database):
                raise InvalidArgumentError(
                    "INVALID_WORKSPACE",
                    f"{one.resource.name} and {other.resource.name} have the same "
                    f"{'short name' if one.name == other.name else 'files or rows'}. Use only one of them in a plan.",
                )
        members = []
        for source, spec in zip(sources, request.sandboxes, strict=True):
            asked = spec.strategy or source.resource.strategy
            asked = STRATEGY_AUTO if request.scratch and asked == STRATEGY_SNAPSHOT else asked
            members.append(Member(source, choose_strategy(source, asked, self._machine)))
        return members

    def _discard(self, workspace: Workspace) -> None:
        workspace.unload()
        self._machine.trash.take(workspace.folder)
