"""What a workspace needs from each of its sandboxes.

A *sandbox* is where one resource's work happens. Its *state* is a set of paths and their entries; a database's
is its journal. A *token* names one state of one sandbox, and means nothing after a restart. The workspace holds
its lock around every call, so only `interrupt` can come at the same time as another.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO, Protocol

from takeback.sandbox.v1.transfer_pb2 import ApplyOptions, IgnoreRules
from takeback.sandbox.v1.workspace_pb2 import RunCheckResponse, RunToolResponse
from takeback_sandbox.entries import Change, Conflict, Entry, FileTime, Listing


class Content(Protocol):
    """The files that came with some changes, already checked against their hashes."""

    def open(self, content_id: bytes) -> BinaryIO: ...


@dataclass(frozen=True)
class Incoming:
    """What a restore or a merge brings to one resource."""

    changes: list[Change]
    content: Content
    times: Mapping[bytes, FileTime] = field(default_factory=dict)
    ignored: Collection[bytes] = ()
    """The changed paths that git ignores."""
    staying_folders: Sequence[Change] = ()
    """Removals that are left out of `changes`, as the folders hold ignored files. They may still be renames."""
    target_changes: list[Change] = field(default_factory=list)
    """How the target of a merge has moved on from the state that `changes` start at."""
    can_ask_for_target_changes: bool = False
    """Whether those are left out, and would be sent on request."""
    capture_time: int = 0
    """When the state that a restore brings back was captured, if that was in this workspace."""


@dataclass(frozen=True)
class Capture:
    token: str
    entries: Listing
    incremental: bool = False
    """Whether `entries` are the changes since the caller's token. Otherwise they are the whole state."""
    source_state: str = ""
    """If set, `entries` are only the hidden paths, and the rest is the state of this name."""
    hidden: Sequence[bytes] = ()
    ignore_rules: IgnoreRules | None = None
    skipped: Sequence[bytes] = ()


@dataclass(frozen=True)
class PreparedMerge:
    conflicts: list[Conflict]
    write: Callable[[], None]
    paths: Sequence[bytes] = ()
    """Those that it writes."""
    spared: Sequence[bytes] = ()
    """The ignored paths that conflict, and so stay as they are."""


class Sandbox(Protocol):
    def is_intact(self) -> bool:
        """Whether the sandbox's own files are still there. Asked before every call, so it is cheap."""

    def capture(self, since: str, thorough: bool) -> Capture:
        """The present state: as changes since the token `since` if that is known, otherwise whole."""

    def entries(self, token: str, since: str) -> Listing:
        """The changes from `since` to `token`, or without `since` the whole state.

        Raises WORKSPACE_CHANGED unless `token` names the present state.
        """

    def read(self, paths: Iterable[bytes]) -> Generator[tuple[Entry, bytes | BinaryIO], None, None]:
        """Captured files: a small one's bytes, and a large one open. Raises WORKSPACE_CHANGED if one is gone."""

    def prepare_restore(self, token: str, incoming: Incoming) -> Callable[[], str]:
        """Checks that `token` names the present state (or raises WORKSPACE_CHANGED), and writes nothing.

        The result overwrites the changed paths and returns the new state's token.
        """

    def prepare_merge(self, incoming: Incoming, mark_conflicts: bool) -> PreparedMerge:
        """Works out a three-way merge into the sandbox, and writes nothing."""

    def close(self) -> None:
        """Lets go of mounts, watches, threads and connections. The folder stays, and can be reopened."""


class PendingCommit(Protocol):
    """An open transaction on the real database, which has passed every check that COMMIT would make."""

    @property
    def commit_proof(self) -> str:
        """What `was_committed` needs after a crash. It is logged before `commit` is called."""

    def commit(self) -> None:
        """Commits. If it raises, the outcome is in doubt until `was_committed` tells it."""

    def abort(self) -> None:
        """Rolls back and lets go. Does nothing after `commit`."""


class DatabaseSandbox(Sandbox, Protocol):
    def run(self, statement: str, timeout: float, side_effects: bool) -> RunToolResponse:
        """The `sql` tool. Raises SQL_REFUSED or REPLAY_CONFLICT if nothing ran."""

    def check(self, statement: str, timeout: float) -> RunCheckResponse:
        """Runs a query on the present state, and discards what it writes."""

    def interrupt(self) -> None:
        """From another thread: cancels the running statement, if there is one."""

    def prepare_commit(self, changes: list[Change], content: Content, options: ApplyOptions) -> PendingCommit:
        """Replays these additions to the journal on the real database. Raises `ConflictError`."""
