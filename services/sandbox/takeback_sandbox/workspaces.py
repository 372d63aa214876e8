"""Opens, finds and closes this replica's workspaces."""

from __future__ import annotations

import itertools
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from takeback.sandbox.v1 import workspace_pb2 as pb
from takeback.type.v1.workspace_pb2 import STRATEGY_AUTO, STRATEGY_SNAPSHOT, WorkspaceRef
from takeback_sandbox.apply.settling import Settler
from takeback_sandbox.choice import choose_strategy
from takeback_sandbox.locations import overlap
from takeback_sandbox.machine import Machine
from takeback_sandbox.placement import Placement
from takeback_sandbox.resources import Resources
from takeback_sandbox.workspace import Member, Sandboxes, Workspace, lost
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.faults import fault_point
from takeback_shared.ids import is_id
from takeback_shared.reasons import Reason

_LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}")


class Workspaces:
    def __init__(self, machine: Machine, resources: Resources, placement: Placement, settler: Settler) -> None:
        self._machine = machine
        self._resources = resources
        self._placement = placement
        self._settler = settler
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
                Reason.INVALID_LABEL, "A plan label is up to 100 letters, digits, `-` and `_`. Use a ULID."
            )
        with self._held(ref) as workspace:
            if request.reset or not self._placement.is_here(ref.workspace_id):
                self._discard(workspace)
            sandboxes = self._load(workspace)
            if sandboxes is None:
                sandboxes = self._make(workspace, request)
            else:
                self._placement.keep(ref)
            return pb.OpenWorkspaceResponse(
                workspace=WorkspaceRef(
                    workspace_id=ref.workspace_id, epoch=ref.epoch, replica=self._machine.settings.replica
                ),
                sandboxes=sandboxes.describe(),
                restore_pending=sandboxes.restore_pending,
                unconfined=self._machine.confinement.unconfined,
            )

    def close(self, ref: WorkspaceRef) -> None:
        with self._held(ref) as workspace:
            self._close(workspace, ref)

    def tidy(self) -> None:
        """Unloads or frees idle workspaces, and brings the folders here and the record of them into line."""
        settings, held = self._machine.settings, self._placement.held()
        for workspace_id in {*held, *self._known, *(folder.name for folder in self._machine.workspaces.glob("*"))}:
            with self._using(workspace_id) as workspace:
                if workspace_id not in held:
                    workspace.fence(self._placement.epoch_of(workspace_id))  # Ends a command that was left behind.
                with _if_free(workspace) as free:
                    if not free:
                        continue
                    idle = time.time() - workspace.last_used
                    expired = held.get(workspace_id) and idle > settings.workspace_keep_seconds
                    if workspace_id not in held:
                        if not self._placement.is_here(workspace_id):  # It may have been opened since.
                            self._discard(workspace)
                    elif expired or not workspace.folder.exists():
                        self._free(workspace)
                    elif idle > settings.workspace_idle_seconds:
                        workspace.unload()

    def unload_all(self) -> None:
        for workspace in list(self._known.values()):
            with workspace.lock:
                workspace.unload()

    @contextmanager
    def _held(self, ref: WorkspaceRef) -> Iterator[Workspace]:
        if not is_id(ref.workspace_id) or ref.epoch >= 1 << 63:
            raise InvalidArgumentError(
                Reason.INVALID_WORKSPACE, "A workspace needs a ULID and an epoch below 2^63. Give both."
            )
        with self._using(ref.workspace_id) as workspace, workspace.hold(ref.epoch):
            yield workspace

    @contextmanager
    def _using(self, workspace_id: str) -> Iterator[Workspace]:
        """One object for each workspace that is loaded or in use, so that all its callers share one lock."""
        with self._lock:
            self._users[workspace_id] += 1
            workspace = self._known.get(workspace_id)
        try:
            if workspace is None:
                # Outside the lock, or a slow database would hold up every other workspace.
                found = Workspace(self._machine.workspaces / workspace_id, self._placement.epoch_of(workspace_id))
                with self._lock:
                    workspace = self._known.setdefault(workspace_id, found)
            yield workspace
        finally:
            with self._lock:
                self._users[workspace_id] -= 1
                if not self._users[workspace_id]:
                    del self._users[workspace_id]
                    if workspace_id in self._known and self._known[workspace_id].sandboxes is None:
                        del self._known[workspace_id]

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
        self._placement.refuse_second_writer(ref.workspace_id)
        # A scratch workspace serves one that has its room, and waiting for more could deadlock a full replica.
        if not request.scratch:
            if not ref.replica:
                self._placement.refer_to_roomier()
            self._make_room(ref.workspace_id)
        members = self._members(request)
        folders = [member for member in members if member.source.is_folder]
        in_place = [Path(member.source.location) for member in folders if member.strategy == STRATEGY_SNAPSHOT]
        # What a rebuild reads is replaced by a checkpoint, so it does not matter how the folders stand.
        built_on = [] if rebuild else [Path(member.source.location) for member in folders]
        self._settler.make_ready(built_on)
        plan_id = request.plan_id or ref.workspace_id
        self._discard(workspace)
        self._placement.place(
            ref,
            plan_id,
            in_place=in_place,
            copied=[] if rebuild or request.scratch else [Path(member.source.location) for member in folders],
            disposable=request.disposable and not in_place,
            beyond_capacity=request.scratch,
        )
        fault_point("sandbox.workspace.placed")
        try:
            workspace.sandboxes = Sandboxes.make(self._machine, workspace.folder, members, plan_id, rebuild)
            self._settler.refuse_in_doubt(built_on, locked=False)  # An Apply may have failed meanwhile.
            return workspace.sandboxes
        except BaseException:
            self._free(workspace) if rebuild else self._close(workspace, ref)
            raise

    def _make_room(self, workspace_id: str) -> None:
        """Room on another replica is better than freeing a workspace that may be wanted again."""
        held = self._placement.held()
        surplus = len(held.keys() - {workspace_id}) + 1 - self._machine.settings.max_workspaces
        if surplus <= 0:
            return
        if (refusal := self._placement.no_capacity()).metadata:
            raise refusal
        with ExitStack() as stack:
            others = [stack.enter_context(self._using(key)) for key in held if held[key] and key != workspace_id]
            for other in sorted(others, key=lambda other: other.last_used):
                with _if_free(other) as free:
                    if free and time.time() - other.last_used > self._machine.settings.workspace_yield_seconds:
                        self._free(other)
                        if not (surplus := surplus - 1):
                            return
        raise refusal

    def _members(self, request: pb.OpenWorkspaceRequest) -> list[Member]:
        sources = [self._resources.source(spec.resource_id) for spec in request.sandboxes]
        if not sources:
            raise InvalidArgumentError(Reason.INVALID_WORKSPACE, "A workspace needs a resource. Name at least one.")
        for one, other in itertools.combinations(sources, 2):
            same_place = overlap(one.path, other.path) if one.path and other.path else one.location == other.location
            nested_database = one.is_database != other.is_database
            if one.name == other.name or (same_place and not nested_database):
                raise InvalidArgumentError(
                    Reason.INVALID_WORKSPACE,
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

    def _free(self, workspace: Workspace) -> None:
        """Gives up its room. An unsettled Apply loses nothing by that: it is settled from its journal alone."""
        self._placement.vacate(workspace.folder.name, workspace.epoch)
        self._discard(workspace)

    def _close(self, workspace: Workspace, ref: WorkspaceRef) -> None:
        self._machine.trash.take(self._machine.originals / ref.workspace_id)
        self._placement.release(ref)
        fault_point("sandbox.workspace.released")
        self._discard(workspace)


@contextmanager
def _if_free(workspace: Workspace) -> Iterator[bool]:
    """Holds the workspace's lock if nobody else does, and says whether that was so."""
    free = workspace.lock.acquire(blocking=False)
    try:
        yield free
    finally:
        if free:
            workspace.lock.release()
