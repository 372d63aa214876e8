"""Opens, finds and closes this replica's workspaces."""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

from takeback.sandbox.v1 import workspace_pb2 as pb
from takeback.type.v1.workspace_pb2 import WorkspaceRef
from takeback_sandbox.errors import workspace_lost
from takeback_sandbox.host.data_folders import DataFolders
from takeback_sandbox.host.trash import Trash
from takeback_sandbox.programs.program import Activity
from takeback_sandbox.settings import Settings
from takeback_sandbox.strategies.protocol import Opening
from takeback_sandbox.workspaces.commands import WorkspaceCommands
from takeback_sandbox.workspaces.handle import WorkspaceHandle
from takeback_sandbox.workspaces.open_workspace import OpenWorkspace
from takeback_sandbox.workspaces.opener import WorkspaceOpener
from takeback_sandbox.workspaces.placement import Placement
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.faults import fault_point
from takeback_shared.ids import is_id
from takeback_shared.reasons import Reason

_LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}")
# After this long without a call, whoever had a live workspace's processes paused is taken to have gone.
_LONGEST_PAUSE_SECONDS = 60


class UnfinishedApplies(Protocol):
    """A new workspace must not be made from a folder that an Apply has half written."""

    def make_ready(self, folders: Sequence[Path]) -> None:
        """Finishes or undoes those in these folders, and raises if one is still in doubt."""

    def refuse_in_doubt(self, folders: Sequence[Path], *, locked: bool) -> None: ...


class WorkspaceRegistry:
    def __init__(
        self,
        settings: Settings,
        folders: DataFolders,
        trash: Trash,
        opener: WorkspaceOpener,
        placement: Placement,
        unfinished_applies: UnfinishedApplies,
    ) -> None:
        self._settings = settings
        self._folders = folders
        self._trash = trash
        self._opener = opener
        self._placement = placement
        self._unfinished_applies = unfinished_applies
        self._lock = threading.Lock()
        self._known: dict[str, WorkspaceHandle] = {}
        self._users: Counter[str] = Counter()

    @contextmanager
    def hold(self, ref: WorkspaceRef) -> Iterator[OpenWorkspace]:
        """The only way to a workspace's sandboxes: under its lock, with the highest epoch, and with nothing running."""
        with self._held(ref) as handle:
            workspace = self._load(handle)
            if workspace is None:
                raise workspace_lost()
            workspace.commands.pause()
            yield workspace

    def resume(self, ref: WorkspaceRef) -> None:
        """Lets a live workspace's processes go on. One that is not loaded has none."""
        with self._held(ref) as handle:
            _resume(handle)

    def loaded(self, ref: WorkspaceRef) -> OpenWorkspace | None:
        """None if the workspace is not loaded. It takes no lock."""
        handle = self._known.get(ref.workspace_id)
        return None if handle is None else handle.loaded

    def commands_of(self, ref: WorkspaceRef) -> WorkspaceCommands | None:
        loaded = self.loaded(ref)
        return None if loaded is None else loaded.commands

    def activity_of(self, ref: WorkspaceRef) -> Activity | None:
        """None if the workspace is in use, or its processes are not running. It does not wait."""
        handle = self._known.get(ref.workspace_id)
        if handle is None:
            return None
        with handle.hold_if_free() as is_free:
            return handle.loaded.commands.activity() if is_free and handle.loaded else None

    def folder_of(self, ref: WorkspaceRef) -> Path:
        _check_ref(ref)
        return self._folders.workspaces / ref.workspace_id

    def check_epoch(self, ref: WorkspaceRef) -> None:
        """For a holder with long work, which must stop when a higher epoch comes."""
        self._known[ref.workspace_id].check(ref.epoch)

    def open(self, request: pb.OpenWorkspaceRequest, report: Callable[[str], None]) -> pb.OpenWorkspaceResponse:
        """`report` is given a line now and then while a database is copied, and raises to end that."""
        ref = request.workspace
        if request.plan_id and not _LABEL.fullmatch(request.plan_id):
            raise InvalidArgumentError(
                Reason.INVALID_LABEL, "A plan label is up to 100 letters, digits, `-` and `_`. Use a ULID."
            )
        with self._held(ref) as handle:
            if request.reset or not self._placement.is_here(ref.workspace_id):
                self._discard(handle)
            workspace = self._load(handle)
            if workspace is None:
                workspace = self._make(handle, request, report)
            else:
                self._placement.keep(ref)
            return pb.OpenWorkspaceResponse(
                workspace=WorkspaceRef(workspace_id=ref.workspace_id, epoch=ref.epoch, replica=self._settings.replica),
                sandboxes=workspace.describe(),
                restore_pending=workspace.restore_pending,
                live=workspace.is_live,
            )

    def close(self, ref: WorkspaceRef) -> None:
        with self._held(ref) as handle:
            self._close(handle, ref)

    def tidy(self) -> None:
        """Unloads or frees idle workspaces, and brings the folders here and the record of them into line."""
        held = self._placement.held()
        with_folders = [folder.name for folder in self._folders.workspaces.glob("*")]
        for workspace_id in {*held, *self._known, *with_folders}:
            with self._using(workspace_id) as handle:
                if workspace_id in held:
                    self._tidy_held(handle, is_disposable=held[workspace_id])
                else:
                    self._tidy_stray(handle)

    def give_up(self, workspace: OpenWorkspace) -> bool:
        """Frees one that the caller holds, if it may be freed."""
        handle = self._known[workspace.folder.name]
        is_disposable = self._placement.held().get(handle.workspace_id, False)
        if is_disposable:
            self._free(handle)
        return is_disposable

    def any_used_within(self, seconds: float) -> bool:
        return any(handle.lock.locked() or handle.idle_seconds < seconds for handle in list(self._known.values()))

    def unload_all(self) -> None:
        for handle in list(self._known.values()):
            with handle.lock:
                handle.unload()

    @contextmanager
    def _held(self, ref: WorkspaceRef) -> Iterator[WorkspaceHandle]:
        _check_ref(ref)
        with self._using(ref.workspace_id) as handle, handle.hold(ref.epoch):
            yield handle

    @contextmanager
    def _using(self, workspace_id: str) -> Iterator[WorkspaceHandle]:
        """One object for each workspace that is loaded or in use, so that all its callers share one lock."""
        with self._lock:
            self._users[workspace_id] += 1
            handle = self._known.get(workspace_id)
        try:
            if handle is None:
                # Outside the lock, or a slow database would hold up every other workspace.
                found = WorkspaceHandle(self._folders.workspaces / workspace_id, self._placement.epoch_of(workspace_id))
                with self._lock:
                    handle = self._known.setdefault(workspace_id, found)
            yield handle
        finally:
            with self._lock:
                self._users[workspace_id] -= 1
                if not self._users[workspace_id]:
                    del self._users[workspace_id]
                    if workspace_id in self._known and self._known[workspace_id].loaded is None:
                        del self._known[workspace_id]

    def _load(self, handle: WorkspaceHandle) -> OpenWorkspace | None:
        """None if the workspace is not here, or not whole."""
        if handle.loaded is None:
            if not self._placement.is_here(handle.workspace_id):
                return None
            try:
                handle.loaded = self._opener.reopen(handle.folder)
            except FileNotFoundError:
                return None
        if not handle.loaded.is_intact():
            self._discard(handle)
        return handle.loaded

    def _make(
        self, handle: WorkspaceHandle, request: pb.OpenWorkspaceRequest, report: Callable[[str], None]
    ) -> OpenWorkspace:
        ref = request.workspace
        is_rebuild = request.rebuild or request.reset
        like = self.folder_of(request.like) if request.HasField("like") else None
        self._placement.refuse_second_writer(ref.workspace_id)
        # A scratch workspace serves one that has its room, and waiting for more could deadlock a full replica.
        if not request.scratch:
            if not ref.replica:
                self._placement.refer_to_roomier()
            self._make_room(ref.workspace_id)
        members = self._opener.choose_members(request)
        claimed = [folder for member in members for folder in member.claimed_folders]
        # What a rebuild reads is replaced by a checkpoint, so it does not matter how the folders stand.
        built_on = []
        if not is_rebuild:
            built_on = [Path(member.resource.location) for member in members if member.resource.is_folder]
        self._unfinished_applies.make_ready(built_on)
        plan_id = request.plan_id or ref.workspace_id
        self._discard(handle)
        self._placement.place(
            ref,
            plan_id,
            claimed=claimed,
            copied=[] if request.scratch else built_on,
            disposable=request.disposable and not claimed,
            beyond_capacity=request.scratch,
        )
        fault_point("sandbox.workspace.placed")

        def report_while_wanted(line: str) -> None:
            handle.check(ref.epoch)
            report(line)

        try:
            handle.loaded = self._opener.make(
                handle.folder,
                members,
                plan_id,
                partial(handle.check, ref.epoch),
                Opening(will_be_restored=is_rebuild, reseed=request.reseed, report=report_while_wanted),
                live=request.live,
                like=like,
            )
            self._unfinished_applies.refuse_in_doubt(built_on, locked=False)  # An Apply may have failed meanwhile.
            return handle.loaded
        except BaseException:
            if is_rebuild:
                self._free(handle)
            else:
                self._close(handle, ref)
            raise

    def _make_room(self, workspace_id: str) -> None:
        """Room on another replica is better than freeing a workspace that may be wanted again."""
        others = self._placement.held()
        others.pop(workspace_id, None)
        surplus = len(others) + 1 - self._settings.max_workspaces
        if surplus <= 0:
            return
        refusal = self._placement.no_capacity()
        names_another_replica = bool(refusal.metadata)
        if names_another_replica:
            raise refusal
        with ExitStack() as stack:
            handles = [
                stack.enter_context(self._using(other)) for other, is_disposable in others.items() if is_disposable
            ]
            for handle in sorted(handles, key=lambda handle: handle.last_used):
                with handle.hold_if_free() as is_free:
                    is_idle = handle.idle_seconds > self._settings.workspace_yield_seconds
                    if is_free and is_idle and not (handle.loaded and handle.loaded.commands.has_running()):
                        self._free(handle)
                        surplus -= 1
                if surplus == 0:
                    return
        raise refusal

    def _tidy_held(self, handle: WorkspaceHandle, is_disposable: bool) -> None:
        with handle.hold_if_free() as is_free:
            if not is_free:
                return
            has_expired = is_disposable and handle.idle_seconds > self._settings.workspace_keep_seconds
            if has_expired or not handle.folder.exists():
                self._free(handle)
            elif handle.loaded is not None and handle.loaded.is_live:  # Unloading would take its processes and /tmp.
                if handle.idle_seconds > _LONGEST_PAUSE_SECONDS:
                    _resume(handle)
            elif handle.idle_seconds > self._settings.workspace_idle_seconds:
                handle.unload()

    def _tidy_stray(self, handle: WorkspaceHandle) -> None:
        """It has been closed, or rebuilt on another replica."""
        handle.fence(self._placement.epoch_of(handle.workspace_id))  # Ends a command that was left behind.
        with handle.hold_if_free() as is_free:
            if is_free and not self._placement.is_here(handle.workspace_id):  # It may have been opened since.
                self._discard(handle)

    def _discard(self, handle: WorkspaceHandle) -> None:
        handle.unload()
        self._trash.take(handle.folder)

    def _free(self, handle: WorkspaceHandle) -> None:
        """Gives up its room. An unsettled Apply loses nothing by that: it is settled from its log alone."""
        self._placement.vacate(handle.workspace_id, handle.epoch)
        self._discard(handle)

    def _close(self, handle: WorkspaceHandle, ref: WorkspaceRef) -> None:
        self._trash.take(self._folders.workspace_records / ref.workspace_id)
        self._placement.release(ref)
        fault_point("sandbox.workspace.released")
        self._discard(handle)


def _check_ref(ref: WorkspaceRef) -> None:
    if not is_id(ref.workspace_id) or ref.epoch >= 1 << 63:
        raise InvalidArgumentError(
            Reason.INVALID_WORKSPACE, "A workspace needs a ULID and an epoch below 2^63. Give both."
        )


def _resume(handle: WorkspaceHandle) -> None:
    # Processes must not build on files that a restore has half written.
    if handle.loaded is not None and not handle.loaded.restore_pending:
        handle.loaded.commands.resume()
