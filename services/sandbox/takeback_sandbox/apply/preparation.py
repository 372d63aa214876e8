"""Merges reviewed changes with each real resource, under its lock, and writes nothing that anyone can see."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from takeback.sandbox.v1.transfer_pb2 import TARGET_CHANGES_NEEDED, TARGET_CHANGES_ON_REQUEST, ApplyHeader
from takeback.type.v1.workspace_pb2 import Delivery
from takeback_sandbox.apply import safeguards
from takeback_sandbox.apply.access import with_inherited_modes
from takeback_sandbox.apply.adjustments import Adjusted, adjustments_of
from takeback_sandbox.apply.branch import PendingBranch, check_branch_name
from takeback_sandbox.apply.branch_history import BranchHistory
from takeback_sandbox.apply.branch_tree import as_git_sees_them, make_tree
from takeback_sandbox.apply.recovery_record import BranchRecord, DatabaseRecord, RecoveryRecord
from takeback_sandbox.apply.swap import STAGING_PREFIX, Swap
from takeback_sandbox.entries import Conflict, ConflictError
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.merge import FileMerge, TargetChangesNeededError
from takeback_sandbox.files.syncing import sync_changes
from takeback_sandbox.files.writing import steps_for
from takeback_sandbox.git.quarantine import SandboxGit
from takeback_sandbox.host.git_command import Git
from takeback_sandbox.sandbox import Incoming, PendingCommit
from takeback_sandbox.strategies.common.real_files import RealFiles
from takeback_sandbox.strategies.protocol import ApplyMethod
from takeback_sandbox.workspaces.open_workspace import OpenWorkspace, WorkspaceResource
from takeback_sandbox.workspaces.spool import Spool
from takeback_shared.contracts.branches import branch_is_taken
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason


class PreparedSwap(NamedTuple):
    swap: Swap
    merge: FileMerge
    """It has the content and the times of what is swapped in."""


class PreparedCommit(NamedTuple):
    resource_id: str
    pending: PendingCommit


@dataclass
class Prepared:
    swaps: list[PreparedSwap] = field(default_factory=list)
    adjusted: list[Adjusted] = field(default_factory=list)
    branches: list[PendingBranch] = field(default_factory=list)
    database: PreparedCommit | None = None
    deliveries: list[Delivery] = field(default_factory=list)
    conflicts: dict[str, list[Conflict]] = field(default_factory=dict)
    moved: list[str] = field(default_factory=list)
    needing_target_changes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def can_be_written(self) -> bool:
        return not (self.conflicts or self.moved or self.needing_target_changes)

    def recovery_record(self) -> RecoveryRecord:
        record = RecoveryRecord(swaps=[each.swap.to_record() for each in self.swaps])
        for branch in self.branches:
            record.branches.append(
                BranchRecord(branch.resource.resource_id, branch.name, branch.commit, str(branch.checkout))
            )
        if self.database:
            record.database = DatabaseRecord(self.database.resource_id, self.database.pending.commit_proof)
        return record


class Preparation:
    """Locks and transactions go on `held`, and last until the Apply has ended."""

    def __init__(
        self, real_files: RealFiles, workspace: OpenWorkspace, header: ApplyHeader, spool: Spool, held: ExitStack
    ) -> None:
        self._real_files = real_files
        self._workspace = workspace
        self._header = header
        self._spool = spool
        self._held = held
        self._prepared = Prepared()
        self._tops: dict[str, Path] = {}
        self._histories = {history.resource: history for history in header.histories}

    def prepare(self, attempt_id: str) -> Prepared:
        prepared = self._prepared
        self._check_combination()
        # One order for all Applies, so that none waits for another in a circle. The database comes last.
        members = sorted(
            self._workspace.members.values(), key=lambda member: (member.resource.is_database, member.resource.location)
        )
        folders = [Path(member.resource.location) for member in members if member.resource.is_folder]
        self._real_files.lock_for_apply(folders, self._changed_sqlite_files(), self._held)
        for member in members:
            if not member.resource.is_database:
                self._find_real_files(member)
        for member in members:
            name = member.resource.name
            if prepared.moved or (member.resource.is_database and not prepared.can_be_written):
                break  # A replay takes locks, and can repeat an effect that no rollback undoes.
            if name not in self._changed_resources():
                continue
            delivery = Delivery(resource=name, change_count=len(self._spool.changes.get(name, ())))
            try:
                self._prepare_resource(member, attempt_id, delivery)
            except ConflictError as failure:
                prepared.conflicts[name] = failure.conflicts
            except TargetChangesNeededError:
                prepared.needing_target_changes.append(name)
            if delivery.branch or self._spool.changes.get(name):
                prepared.deliveries.append(delivery)
        return prepared

    def _changed_resources(self) -> list[str]:
        """Commits are worth delivering even if they leave every file as it was."""
        with_commits = self._histories if self._header.options.keep_commits else {}
        return sorted({*with_commits, *(name for name, changes in self._spool.changes.items() if changes)})

    def _prepare_resource(self, member: WorkspaceResource, attempt_id: str, delivery: Delivery) -> None:
        name = member.resource.name
        match member.strategy.apply_method:
            case ApplyMethod.COMMIT_STATEMENTS:
                database = self._workspace.databases[name]
                pending = database.prepare_commit(self._spool.changes[name], self._spool, self._header.options)
                self._held.callback(pending.abort)
                self._prepared.database = PreparedCommit(member.resource.resource_id, pending)
            case ApplyMethod.SYNC_FILES:
                sync_changes(self._tops[name], self._spool.changes[name])
            case ApplyMethod.MERGE_FILES:
                if branch := self._branch_name(member):
                    self._prepare_branch(member, self._tops[name], branch, self._incoming(delivery), delivery)
                else:
                    self._prepare_swap(self._tops[name], attempt_id, self._incoming(delivery), delivery)

    def _incoming(self, delivery: Delivery) -> Incoming:
        delivery.left_out_count = self._spool.inside_git_counts[delivery.resource]
        if self._header.target_changes == TARGET_CHANGES_NEEDED:
            raise TargetChangesNeededError
        can_ask = self._header.target_changes == TARGET_CHANGES_ON_REQUEST
        return replace(self._spool.incoming(delivery.resource), can_ask_for_target_changes=can_ask)

    def _branch_name(self, member: WorkspaceResource) -> str:
        """Empty unless the resource gets a branch."""
        if member.resource.is_url:
            return self._header.options.branch or f"takeback/{self._workspace.plan_id}"
        return self._header.options.branch if member.resource.is_git else ""

    def _check_combination(self) -> None:
        members = self._workspace.members
        for name in self._changed_resources():
            self._workspace.sandbox_of(name)
        changed = [members[name] for name in self._changed_resources()]
        if not self._header.options.allow_drift_percent >= 0:
            raise _refused("`allow_drift_percent` is not a percentage. Give zero or more")
        if self._header.options.keep_commits and not self._header.has_histories:
            raise _refused("`keep_commits` came without the commits. Upgrade the checkpoint service")
        if not all(self._branch_name(members[name]) for name in self._histories if name in members):
            raise _refused("only a branch can hold commits. Give a `branch`")
        databases = [member for member in changed if member.resource.is_database]
        if len(databases) > 1:
            raise _refused("it changes more than one database, and they cannot commit together. Use a plan for each")
        if databases and any(map(self._branch_name, changed)):
            raise _refused(
                "a branch and a database cannot commit together. "
                "Apply to a checkout without a `branch`, or use two plans"
            )
        if self._header.options.branch:
            check_branch_name(self._header.options.branch)
            with_files = [member for member in changed or members.values() if not member.resource.is_database]
            if not with_files or not all(map(_can_take_a_branch, with_files)):
                raise _refused(
                    "only a git repository that is not worked on in place can take a branch. Leave out `branch`"
                )

    def _changed_sqlite_files(self) -> list[Path]:
        resources = [self._workspace.members[name].resource for name in self._spool.changes]
        return [resource.path for resource in resources if resource.is_database and resource.path]

    def _expected_state(self, member: WorkspaceResource) -> str:
        """Empty if the caller expects none, or if Apply merges with nothing that could have moved on."""
        if member.strategy.apply_method is not ApplyMethod.MERGE_FILES:
            return ""
        return self._header.options.expected_states.get(member.resource.name, "")

    def _find_real_files(self, member: WorkspaceResource) -> None:
        """Notes where a resource's files are, and whether they have moved on."""
        resource = member.resource
        expected_files, _, _ = self._expected_state(member).partition("@")
        top = Path(resource.location)
        if resource.is_url or expected_files:
            top, cache = self._held.enter_context(self._real_files.fetched(resource, member.scope))
            if expected_files and cache.scan_source(top).state() != expected_files:
                self._prepared.moved.append(resource.name)
        self._tops[resource.name] = top

    def _prepare_swap(self, top: Path, attempt_id: str, incoming: Incoming, delivery: Delivery) -> None:
        with Folder(top) as real:
            if conflicts := safeguards.inside_existing_git(incoming.changes, real):
                raise ConflictError(conflicts)
            merge = FileMerge(incoming, real)
            writes = [write for write in map(safeguards.without_new_setuid, merge.writes) if write.old != write.new]
            member = self._workspace.members[delivery.resource]
            if conflicts := safeguards.excluded_paths(writes, member.scope):
                raise ConflictError(conflicts)
            in_databases = safeguards.also_changed_by_sql(writes, top, self._changed_sqlite_files())
            if not in_databases:
                in_databases = safeguards.live_sqlite_files(writes, real)
            if conflicts := merge.conflicts + in_databases:
                raise ConflictError(conflicts)
            safeguards.refuse_other_mounts(writes, top)
            writes = with_inherited_modes(writes, real)
            steps = steps_for(writes, real)
        delivery.change_count = len(writes)
        if steps:
            swap = Swap(delivery.resource, top, STAGING_PREFIX + attempt_id, steps)
            self._prepared.swaps.append(PreparedSwap(swap, merge))
        if adjustments := adjustments_of(self._spool.changes.get(delivery.resource, []), writes):
            self._prepared.adjusted.append(Adjusted(delivery.resource, top, adjustments, merge))

    def _prepare_branch(
        self, member: WorkspaceResource, checkout: Path, name: str, incoming: Incoming, delivery: Delivery
    ) -> None:
        head = Git(checkout).commit_at("HEAD")
        _, has_head, expected_head = self._expected_state(member).partition("@")
        if has_head and head != expected_head:  # A commit need not change a working file.
            self._prepared.moved.append(member.resource.name)
            return
        options = self._header.options
        resource = member.resource
        tree = make_tree(checkout, head, incoming, to_push=resource.is_url)
        history = BranchHistory(checkout, head, self._header, delivery, self._prepared.warnings)
        if resource.name in self._histories:
            sandbox = SandboxGit(self._histories[resource.name], self._spool.git_files[resource.name], self._spool)
            if options.keep_commits:
                history.keep(sandbox, tree, to_push=resource.is_url)
            else:
                history.count_squashed(sandbox)
        if not (history.has_kept_commits or self._spool.changes.get(resource.name)):
            return
        history.complete(tree, options.commit_message or f"Apply plan {self._workspace.plan_id}")
        branch = PendingBranch(resource, name, "", checkout)
        tip = branch.tip()
        if not tip:
            tip = history.final_tip()
            self._prepared.branches.append(replace(branch, commit=tip))
        elif not history.is_at(tip):
            raise ConflictError([Conflict(b"", branch_is_taken(name))])
        delivery.branch = name
        delivery.commit = tip
        delivery.change_count = len(as_git_sees_them(incoming.changes))


def _can_take_a_branch(member: WorkspaceResource) -> bool:
    return member.resource.is_git and member.strategy.apply_method is ApplyMethod.MERGE_FILES


def _refused(problem: str) -> FailedPreconditionError:
    return FailedPreconditionError(Reason.APPLY_REFUSED, f"Cannot apply: {problem}.")
