"""One workspace: its sandboxes, and the lock and epoch that every use of them goes through."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from takeback.sandbox.v1 import workspace_pb2 as pb
from takeback.sandbox.v1.transfer_pb2 import MergeResponse
from takeback.type.v1.change_pb2 import LAYOUT_FILES, LAYOUT_STATEMENTS
from takeback.type.v1.workspace_pb2 import STRATEGY_SNAPSHOT
from takeback_sandbox import databases, linux
from takeback_sandbox.commands.runner import Runner
from takeback_sandbox.files.in_place.originals import Originals
from takeback_sandbox.files.sandbox import FileSandbox
from takeback_sandbox.files.sites import SiteMaker
from takeback_sandbox.machine import Machine
from takeback_sandbox.source import Source, StrategyName
from takeback_sandbox.strategy import DatabaseSandbox, Strategy
from takeback_shared.errors import AbortedError, InvalidArgumentError, NotFoundError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason


def lost() -> NotFoundError:
    return NotFoundError(
        Reason.WORKSPACE_LOST,
        "The workspace is not on this replica. Open it with `rebuild`, and restore its last checkpoint.",
    )


def stale_epoch() -> AbortedError:
    return AbortedError(Reason.STALE_EPOCH, "Another worker has taken over this workspace. Leave the work to it.")


@dataclass(frozen=True)
class Member:
    """A resource in a workspace."""

    source: Source
    strategy: StrategyName
    source_state: str = ""

    def describe(self) -> pb.Sandbox:
        return pb.Sandbox(
            resource=self.source.name,
            resource_id=self.source.resource.resource_id,
            strategy=self.strategy,
            layout=LAYOUT_STATEMENTS if self.source.is_database else LAYOUT_FILES,
            in_place=self.strategy == STRATEGY_SNAPSHOT,
            source_state=self.source_state,
            warnings=self.source.warnings(),
        )


class Sandboxes:
    """A workspace's open sandboxes. Only `Workspace.hold` hands this out."""

    def __init__(self, machine: Machine, folder: Path, members: list[Member], plan_id: str, make: bool) -> None:
        self.folder = folder
        self.plan_id = plan_id
        self.members: dict[str, Member] = {}
        self.files: dict[str, FileSandbox] = {}
        self.databases: dict[str, DatabaseSandbox] = {}
        self.results: dict[str, pb.RunToolResponse] = {}
        self.last_merge: dict[str, MergeResponse] = {}
        """Its result, by its request id."""
        with ExitStack() as cleanup:
            for member in members:
                name, place = member.source.name, folder / "sandboxes" / member.source.name
                if make:
                    place.mkdir(parents=True)
                elif not place.exists():
                    raise FileNotFoundError(place)
                self.members[name] = member
                if member.source.is_database:
                    self.databases[name] = databases.open_database_sandbox(
                        member.source.location, place, tickets=machine.tickets
                    )
                    cleanup.callback(self.databases[name].close)
                    continue
                maker = SiteMaker(machine, member.source, member.strategy, place)
                cleanup.callback(linux.unmount, place / "files")
                site, state = maker.make(f"takeback/{plan_id}") if make else (maker.open(), member.source_state)
                survey = machine.originals / folder.name / f"{name}.json"
                originals = Originals(name, site.index, survey) if site.mount.in_place else None
                self.files[name] = FileSandbox(site, originals)
                cleanup.callback(self.files[name].close)
                self.members[name] = Member(member.source, member.strategy, state)
            secret = [path for member in members if member.source.is_database and (path := member.source.path)]
            self.runner = Runner(machine, [sandbox.mount for sandbox in self.files.values()], secret, machine.scratch)
            cleanup.callback(self.runner.close)
            self.all: Mapping[str, Strategy] = {**self.files, **self.databases}
            self.started = set() if make else set((folder / "runs").read_text().splitlines())
            self._cleanup = cleanup.pop_all()

    @classmethod
    def make(cls, machine: Machine, folder: Path, members: list[Member], plan_id: str, pending: bool) -> Sandboxes:
        sandboxes = cls(machine, folder, members, plan_id, make=True)
        rows = [(m.source.resource.resource_id, m.strategy, m.source_state) for m in sandboxes.members.values()]
        try:
            sandboxes.restore_pending = pending
            (folder / "runs").touch()
            (folder / "members.new").write_text(json.dumps({"plan_id": plan_id, "members": rows}))
            fault_point("sandbox.workspace.filled")
            (folder / "members.new").rename(folder / "members.json")  # Last: without it, there is no workspace.
        except BaseException:
            sandboxes.close()
            raise
        return sandboxes

    @classmethod
    def reopen(cls, machine: Machine, folder: Path, find: Callable[[str], Source]) -> Sandboxes:
        saved = json.loads((folder / "members.json").read_text())
        members = [Member(find(resource_id), strategy, state) for resource_id, strategy, state in saved["members"]]
        return cls(machine, folder, members, saved["plan_id"], make=False)

    def describe(self) -> list[pb.Sandbox]:
        described = [member.describe() for member in self.members.values()]
        for each in described:
            if each.in_place and (originals := self.files[each.resource].originals):
                each.warnings.extend(originals.risks())
        return described

    def named(self, resource: str) -> Strategy:
        if resource not in self.all:
            raise InvalidArgumentError(
                Reason.INVALID_RESOURCE,
                f"The workspace has no resource {resource!r}. Use one of: {', '.join(self.all)}.",
            )
        return self.all[resource]

    @property
    def restore_pending(self) -> bool:
        """Whether the files may match no checkpoint, so that nothing must build on them."""
        return (self.folder / "restore-pending").exists()

    @restore_pending.setter
    def restore_pending(self, pending: bool) -> None:
        marker = self.folder / "restore-pending"
        marker.touch() if pending else marker.unlink(missing_ok=True)

    def note_start(self, request_id: str) -> None:
        with (self.folder / "runs").open("a") as runs:
            runs.write(request_id + "\n")
        self.started.add(request_id)
        fault_point("sandbox.tool.started")

    def is_intact(self) -> bool:
        return (self.folder / "members.json").exists() and all(sandbox.is_intact() for sandbox in self.all.values())

    def close(self) -> None:
        self._cleanup.close()


class Workspace:
    def __init__(self, folder: Path, epoch: int) -> None:
        self.folder = folder
        self.sandboxes: Sandboxes | None = None
        # An unloaded workspace has only its folder to remember this by, which each new epoch touches.
        self.last_used = folder.stat().st_mtime if folder.exists() else time.time()
        self.lock = threading.Lock()
        self._fence = threading.Lock()
        marks = [int(mark.suffix[1:]) for mark in folder.glob("epoch.*")]
        self.epoch = max([epoch, *marks])

    def check(self, epoch: int) -> None:
        if epoch < self.epoch:
            raise stale_epoch()

    @contextmanager
    def hold(self, epoch: int) -> Iterator[None]:
        """Waits for the workspace. A higher epoch first ends whatever a lower one is running."""
        self.fence(epoch)
        self.check(epoch)
        with self.lock:
            self.check(epoch)
            try:
                yield
            finally:
                self.last_used = time.time()

    def fence(self, epoch: int) -> None:
        with self._fence:
            if epoch > self.epoch:
                self._raise_epoch(epoch)

    def unload(self) -> None:
        sandboxes, self.sandboxes = self.sandboxes, None
        if sandboxes is not None:
            sandboxes.close()

    def _raise_epoch(self, epoch: int) -> None:
        # Every decision raises it, so it is kept in a file's name and not synced. The folder does not outlive a
        # restart of the machine either, and opening it again records the epoch in the database.
        earlier, self.epoch = self.folder / f"epoch.{self.epoch}", epoch
        try:
            earlier.rename(earlier.with_suffix(f".{epoch}"))
        except FileNotFoundError:
            if self.folder.exists():
                earlier.with_suffix(f".{epoch}").touch()
        sandboxes = self.sandboxes
        for database in sandboxes.databases.values() if sandboxes and self.lock.locked() else ():
            database.interrupt()
