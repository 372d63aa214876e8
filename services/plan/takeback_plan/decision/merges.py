"""The decisions that merge instead of running a tool: an undo, a rebase and a revert."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from takeback.plan.v1.plan_pb2 import Failure
from takeback.sandbox.v1.resource_pb2 import RESOURCE_KIND_GIT_CHECKOUT, RESOURCE_KIND_GIT_URL
from takeback.type.v1.change_pb2 import Conflict
from takeback.type.v1.notice_pb2 import NOTICE_KIND_IGNORED_NOT_UNDONE, Notice
from takeback_plan.decision.handover import ActionResult
from takeback_plan.domain.applied_parts import require_base
from takeback_plan.domain.position import Merge, MergeConflict
from takeback_plan.domain.records import RunRecord
from takeback_plan.domain.wording import conflicts_in_words
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.client import WorkspaceClient
from takeback_shared.contracts.notices import notice
from takeback_shared.ids import short_name
from takeback_shared.reasons import Reason

_GIT_KINDS = (RESOURCE_KIND_GIT_CHECKOUT, RESOURCE_KIND_GIT_URL)


def merge_out(lease: PlanLease, workspace: WorkspaceClient, undo: RunRecord) -> ActionResult:
    """Removes the effect of an undo's target. A conflict changes nothing."""
    # After a correction the target has a newer run, and that run's effect is the one to remove.
    with lease.store.run_log() as run_log:
        target = run_log.decision(undo.decision.target_decision_id)
    if not (target.live and target.effect_stands):
        failure = Failure(reason=Reason.NOT_UNDOABLE, message="has nothing left to undo.")
        return ActionResult(acted=False, failure=failure)
    # Hidden paths stay: later commits may need the git objects that the step added.
    merged = workspace.merge(target.run.after_checkpoint_id, target.run.before_checkpoint_id)
    if merged.conflicts:
        return not_merged(merged.conflicts)
    undo.run.notices.extend(_not_undone(merged.kept_ignored_paths))
    return ActionResult()


def merge_in(lease: PlanLease, workspace: WorkspaceClient, merge: Merge) -> ActionResult:
    """Brings in a change, such as a rebase's or a revert's. Conflicts are marked, and left for a step to resolve."""
    conflicts: list[MergeConflict] = []
    warnings: list[str] = []
    for each in (merge, *merge.then):
        result = _merge_one_in(lease, workspace, each)
        if result.failure:
            return result
        conflicts += result.conflicts
        warnings += result.warnings
    return ActionResult(conflicts=conflicts, warnings=warnings)


def _merge_one_in(lease: PlanLease, workspace: WorkspaceClient, merge: Merge) -> ActionResult:
    if merge.new_base:
        before = lease.plan.position.base.checkpoint_id
        after = require_base(lease.plan, merge.new_base).checkpoint_id
    else:
        before = merge.from_checkpoint_id
        after = merge.to_checkpoint_id
    rehearsals = lease.plan.rehearsals
    merged = workspace.merge(before, after, mark=True, kept=rehearsals if merge.new_base else ())
    if merged.conflict_count > len(merged.conflicts):
        message = f"met {merged.conflict_count} conflicts, too many to follow. Start a new plan instead."
        return ActionResult(failure=Failure(reason=Reason.MERGE_CONFLICT, message=message))
    warnings = _git_is_behind(lease, before, after) if merge.new_base else []
    if not merged.conflicts:
        return ActionResult(warnings=warnings)
    ignored = lease.clients.places(before, after, ignored=True)
    conflicts = [
        _lost_statements(each)
        if each.resource in rehearsals
        else MergeConflict(
            resource=each.resource,
            path=each.path,
            reason=each.reason,
            ignored=(each.resource, each.path) in ignored,
        )
        for each in merged.conflicts
    ]
    return ActionResult(conflicts=conflicts, warnings=warnings)


def _lost_statements(conflict: Conflict) -> MergeConflict:
    return MergeConflict(
        resource=conflict.resource,
        path=conflict.path,
        reason=f"{conflict.reason}, so all statements of its step are left out",
        status="unmarked",
        lost_statements=True,
    )


def not_merged(conflicts: Sequence[Conflict]) -> ActionResult:
    message = f"could not be merged: {conflicts_in_words(conflicts)}."
    return ActionResult(acted=False, failure=Failure(reason=Reason.MERGE_CONFLICT, message=message))


def _git_is_behind(lease: PlanLease, old_base: str, new_base: str) -> list[str]:
    """A rebase merges files. A sandbox's HEAD and index stay, as its steps may have committed on top of them."""
    repositories = {short_name(each.name) for each in lease.definition.resources if each.kind in _GIT_KINDS}
    if not repositories:
        return []
    moved = {resource for resource, _ in lease.clients.places(old_base, new_base, ignored=False)}
    return [
        f"Git in the sandbox of {name} still has its HEAD from before the rebase, so it shows other people's changes "
        "as uncommitted. `git checkout`, `git reset` or `git stash` in a step would take those back."
        for name in sorted(repositories & moved)
    ]


def _not_undone(full_paths: Sequence[bytes]) -> list[Notice]:
    by_resource = defaultdict(list)
    for full_path in full_paths:
        resource, _, path = full_path.partition(b"/")
        by_resource[resource.decode()].append(path)
    return [notice(NOTICE_KIND_IGNORED_NOT_UNDONE, resource, paths) for resource, paths in by_resource.items()]
