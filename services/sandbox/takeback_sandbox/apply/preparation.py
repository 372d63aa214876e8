"""Merges reviewed changes with each real resource, under its lock, and writes nothing that anyone can see."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from takeback.sandbox.v1.transfer_pb2 import TARGET_CHANGES_NEEDED, TARGET_CHANGES_ON_REQUEST, ApplyHeader
from takeback.type.v1.workspace_pb2 import STRATEGY_SNAPSHOT, Delivery
from takeback_sandbox.apply import safeguards
from takeback_sandbox.apply.access import with_inherited_modes
from takeback_sandbox.apply.adjustments import Adjusted, adjustments_of
from takeback_sandbox.apply.branch import Branch, as_git_sees_them, check_branch_name, make_commit
from takeback_sandbox.apply.notes import BranchNote, DatabaseNote, Notes
from takeback_sandbox.apply.swap import STAGING_PREFIX, Swap
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.locking import lock_real_folder
from takeback_sandbox.files.merge import Merge, TargetChangesNeededError
from takeback_sandbox.files.syncing import sync_changes
from takeback_sandbox.files.writing import steps_for
from takeback_sandbox.git.command import Git
from takeback_sandbox.git.remote import Remote
from takeback_sandbox.locations import check_folder
from takeback_sandbox.machine import Machine
from takeback_sandbox.model import Conflict, ConflictError
from takeback_sandbox.spool import Spool
from takeback_sandbox.strategy import Incoming, PendingCommit
from takeback_sandbox.workspace import Member, Sandboxes
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason


@dataclass
class Prepared:
    swaps: list[tuple[Swap, Merge]] = field(default_factory=list)
    """Each with its content."""
    adjusted: list[Adjusted] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    database: tuple[Member, PendingCommit] | None = None
    deliveries: list[Delivery] = field(default_factory=list)
    conflicts: dict[str, list[Conflict]] = field(default_factory=dict)
    moved: list[str] = field(default_factory=list)
    needing_target_changes: list[str] = field(default_factory=list)

    @property
    def can_be_written(self) -> bool:
        return not (self.conflicts or self.moved or self.needing_target_changes)

    def notes(self) -> Notes:
        notes = Notes(swaps=[swap.note() for swap, _ in self.swaps])
        for branch in self.branches:
            resource_id = branch.source.resource.resource_id
            notes.branches.append(BranchNote(resource_id, branch.name, branch.commit, str(branch.checkout)))
        if self.database:
            member, pending = self.database
            notes.database = DatabaseNote(member.source.resource.resource_id, pending.ticket)
        return notes


class Preparation:
    """Locks and transactions go on `held`, and last until the Apply has ended."""

    def __init__(
        self, machine: Machine, sandboxes: Sandboxes, header: ApplyHeader, spool: Spool, held: ExitStack
    ) -> None:
        self._machine = machine
        self._sandboxes = sandboxes
        self._header = header
        self._spool = spool
        self._held = held
        self._prepared = Prepared()

    def prepare(self, attempt_id: str) -> Prepared:
        prepared, members = self._prepared, self._sandboxes.members
        self._check_combination()
        # One order for all Applies, so that none waits for another in a circle. The database comes last.
        ordered = sorted(members.values(), key=lambda member: (member.source.is_database, member.source.location))
        self._lock_folders(ordered)
        folders = {member.source.name: self._real_files(member) for member in ordered if not member.source.is_database}
        for member in ordered:
            name = member.source.name
            if prepared.moved or (member.source.is_database and not prepared.can_be_written):
                break  # A replay takes locks, and can repeat an effect that no rollback undoes.
            if changes := self._spool.changes.get(name):
                delivery = Delivery(resource=name, change_count=len(changes))
                try:
                    if member.source.is_database:
                        pending = self._sandboxes.databases[name].prepare_commit(changes, self._spool)
                        self._held.callback(pending.abort)
                        prepared.database = (member, pending)
                    elif branch := self._branch_name(member):
                        self._prepare_branch(member, folders[name], branch, self._written(delivery), delivery)
                    elif member.strategy == STRATEGY_SNAPSHOT:
                        sync_changes(folders[name], changes)
                    else:
                        self._prepare_swap(folders[name], attempt_id, self._written(delivery), delivery)
                except ConflictError as failure:
                    prepared.conflicts[name] = failure.conflicts
                except TargetChangesNeededError:
                    prepared.needing_target_changes.append(name)
                prepared.deliveries.append(delivery)
        return prepared

    def _written(self, delivery: Delivery) -> Incoming:
        delivery.left_out_count = self._spool.inside_git_counts[delivery.resource]
        if self._header.target_changes == TARGET_CHANGES_NEEDED:
            raise TargetChangesNeededError
        can_ask = self._header.target_changes == TARGET_CHANGES_ON_REQUEST
        return replace(self._spool.incoming(delivery.resource), can_ask_for_target_changes=can_ask)

    def _branch_name(self, member: Member) -> str:
        default = f"takeback/{self._sandboxes.plan_id}" if member.source.is_url else ""
        return (self._header.options.branch or default) if member.source.is_git else ""

    def _check_combination(self) -> None:
        members = self._sandboxes.members
        for name in self._spool.changes:
            self._sandboxes.named(name)
        changed = [members[name] for name in self._spool.changes]
        databases = sum(member.source.is_database for member in changed)
        problem = ""
        if databases > 1:
            problem = "it changes more than one database, and they cannot commit together. Use a plan for each"
        elif databases and any(map(self._branch_name, changed)):
            problem = (
                "a branch and a database cannot commit together. Apply to a checkout without --branch, or use two plans"
            )
        elif self._header.options.branch:
            check_branch_name(self._header.options.branch)
            files = [member for member in changed or members.values() if not member.source.is_database]
            if not files or any(not m.source.is_git or m.strategy == STRATEGY_SNAPSHOT for m in files):
                problem = "only a git repository that is not worked on in place can take a branch. Leave out --branch"
        if problem:
            raise FailedPreconditionError(Reason.APPLY_REFUSED, f"Cannot apply: {problem}.")

    def _changed_sqlite_files(self) -> list[Path]:
        sources = (self._sandboxes.members[name].source for name in self._spool.changes)
        return [source.path for source in sources if source.is_database and source.path]

    def _lock_folders(self, ordered: list[Member]) -> None:
        folders = [Path(member.source.location) for member in ordered if member.source.is_folder]
        self._held.enter_context(self._machine.sqlite_guard.using(folders, self._changed_sqlite_files()))
        for folder in folders:
            check_folder(folder)
            lock_real_folder(folder, self._held)

    def _expected_state(self, member: Member) -> str:
        in_place = member.strategy == STRATEGY_SNAPSHOT
        return "" if in_place else self._header.options.expected_states.get(member.source.name, "")

    def _real_files(self, member: Member) -> Path:
        """Returns where a resource's files are, and notes whether they have moved on."""
        source, expected = member.source, self._expected_state(member).partition("@")[0]
        real = Path(source.location)
        if source.is_url or expected:
            shelf = self._held.enter_context(self._machine.cache.shelf(source.location, source.scope(member.strategy)))
            if source.is_url:
                real = Remote(source.location).update(shelf.folder / "checkout", self._machine)
            if expected and shelf.survey(real).state() != expected:
                self._prepared.moved.append(source.name)
        return real

    def _prepare_swap(self, top: Path, attempt_id: str, incoming: Incoming, delivery: Delivery) -> None:
        with Folder(top) as real:
            if conflicts := safeguards.inside_existing_git(incoming.changes, real):
                raise ConflictError(conflicts)
            merge = Merge(incoming, real)
            writes = [write for write in map(safeguards.without_new_setuid, merge.writes) if write.old != write.new]
            member = self._sandboxes.members[delivery.resource]
            if conflicts := safeguards.excluded_paths(writes, member.source.scope(member.strategy)):
                raise ConflictError(conflicts)
            twice = safeguards.also_changed_by_sql(writes, top, self._changed_sqlite_files())
            if conflicts := merge.conflicts + (twice or safeguards.live_sqlite_files(writes, real)):
                raise ConflictError(conflicts)
            safeguards.refuse_other_mounts(writes, top)
            writes = with_inherited_modes(writes, real)
            steps = steps_for(writes, real)
        delivery.change_count = len(writes)
        if steps:
            self._prepared.swaps.append((Swap(delivery.resource, top, STAGING_PREFIX + attempt_id, steps), merge))
        if adjustments := adjustments_of(self._spool.changes.get(delivery.resource, []), writes):
            self._prepared.adjusted.append(Adjusted(delivery.resource, top, adjustments, merge))

    def _prepare_branch(
        self, member: Member, checkout: Path, name: str, incoming: Incoming, delivery: Delivery
    ) -> None:
        head = Git(checkout).commit_at("HEAD")
        _, has_head, expected_head = self._expected_state(member).partition("@")
        if has_head and head != expected_head:  # A commit need not change a working file.
            self._prepared.moved.append(member.source.name)
            return
        header, to_push = self._header, member.source.is_url
        message = header.options.commit_message or f"Apply plan {self._sandboxes.plan_id}"
        commit = make_commit(checkout, head, incoming, message, header.checkpoint_id, to_push)
        branch = Branch(member.source, name, commit, checkout)
        if (tip := branch.tip()) not in ("", commit):
            raise ConflictError([Conflict(b"", f"already has a branch {name}; name another with --branch")])
        if not tip:
            self._prepared.branches.append(branch)
        delivery.branch, delivery.commit = name, commit
        delivery.change_count = len(as_git_sees_them(incoming.changes))
