"""What must hold before Apply writes: the plan is as it was reviewed, has no open conflict, and keeps its rules."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import groupby

from takeback.checkpoint.v1.checkpoint_pb2 import CHECKPOINT_TYPE_MANUAL, CHECKPOINT_TYPE_POST_EXECUTE, Checkpoint
from takeback.invariant.v1.invariant_pb2 import EffectiveInvariant
from takeback.invariant.v1.verdict_pb2 import CheckInvariantsRequest
from takeback.plan.v1.plan_pb2 import Failure, Plan, PlanDefinition
from takeback.sandbox.v1.resource_pb2 import RESOURCE_KIND_GIT_CHECKOUT, RESOURCE_KIND_GIT_URL
from takeback.sandbox.v1.transfer_pb2 import ApplyOptions
from takeback.sandbox.v1.workspace_pb2 import RunToolRequest
from takeback.type.v1.change_pb2 import Change, Conflict
from takeback.type.v1.step_pb2 import Shell, Step
from takeback.type.v1.workspace_pb2 import STRATEGY_REHEARSAL
from takeback_plan.clients import ServiceClients
from takeback_plan.decision.conflicts import conflicts_in_apply
from takeback_plan.decision.rules import check_whole_change
from takeback_plan.domain.applied_parts import moved_up
from takeback_plan.domain.intents import Apply
from takeback_plan.domain.position import MergeConflict
from takeback_plan.domain.steps import database_names
from takeback_plan.domain.transitions import head
from takeback_plan.domain.wording import conflicts_in_words, decision_label
from takeback_plan.history.blame import wrote
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.client import WorkspaceClient
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.contracts.statements import needs_phases
from takeback_shared.errors import AbortedError, FailedPreconditionError, InvalidArgumentError
from takeback_shared.ids import new_id, short_id, short_name
from takeback_shared.paths import full_path, paths_in_message
from takeback_shared.reasons import Reason
from takeback_shared.text import one_line

_MAX_MERGED_CHECKS = 3
_DRIFT = re.compile(r"\(a drift of [\d,]+%\)$")


class ApplyRefusedError(Exception):
    """Apply will not write. The failure's message is a phrase, and `remedy` the next step."""

    def __init__(
        self, failure: Failure, remedy: str, conflicts: Sequence[Conflict] = (), leftovers: Sequence[str] = ()
    ) -> None:
        super().__init__(failure.message)
        self.failure = failure
        self.remedy = remedy
        self.conflicts = conflicts
        self.leftovers = leftovers
        """What the undo of an earlier try left behind, in words."""


def check_reviewed_change(lease: PlanLease, workspace: PlanWorkspace, intent: Apply) -> None:
    tree_id = _require_reviewed_state(lease, workspace, intent)
    position = lease.plan.position
    include_ignored = ApplyOptions.FromString(intent.options).include_ignored
    require_resolved(conflicts_in_apply(lease.clients, position, include_ignored=include_ignored), intent)
    require_leave_for_phases(lease, intent, position.checkpoint_id)
    change = CheckInvariantsRequest(
        from_checkpoint_id=position.base.checkpoint_id,
        to_checkpoint_id=position.checkpoint_id,
        from_tree_id=position.base.tree_id,
        to_tree_id=tree_id,
    )
    require_rules(lease, workspace, lease.definition.invariants, change, "the reviewed change")


def check_merged_result(lease: PlanLease, workspace: PlanWorkspace, intent: Apply) -> dict[str, str]:
    """Runs the command rules on the plan merged with the resources as they are now, and returns those states."""
    if intent.merged_checks > _MAX_MERGED_CHECKS:
        message = "the resources changed each time that the checks ran"
        failure = Failure(reason=Reason.RESOURCE_KEEPS_MOVING, message=message)
        raise ApplyRefusedError(failure, "Apply again when they are quiet.")
    position = lease.plan.position
    lease.report("Merging the plan into a copy of the resources as they are now.")
    with workspace.scratch() as scratch:
        if lease.plan.executor.has_rehearsal:  # Apply itself finds out how the real database differs from the copy.
            scratch.restore_rehearsals(position.base.checkpoint_id)
        if ApplyOptions.FromString(intent.options).branch:
            _drop_uncommitted_work(lease, scratch)
        moved = scratch.snapshot(CHECKPOINT_TYPE_MANUAL, listed=False).checkpoint
        _merge_plan_into(lease, scratch, intent)
        merged = scratch.snapshot(CHECKPOINT_TYPE_MANUAL, listed=False).checkpoint
        if any(lease.clients.changes(lease.plan.checkpoint_to_apply, merged.checkpoint_id)):
            change = CheckInvariantsRequest(
                from_checkpoint_id=moved.checkpoint_id,
                to_checkpoint_id=merged.checkpoint_id,
                from_tree_id=moved.tree_id,
                to_tree_id=merged.tree_id,
            )
            require_rules(lease, scratch, command_rules(lease.definition), change, "the merged result")
    # A resource whose base has no state is not compared.
    return {name: state for name, state in scratch.source_states.items() if position.base.source_states[name]}


def command_rules(definition: PlanDefinition) -> list[EffectiveInvariant]:
    return [each for each in definition.invariants if each.invariant.HasField("command")]


def database_needing_phases(lease: PlanLease, checkpoint_id: str) -> str:
    """One whose rehearsed statements up to that checkpoint cannot all be in one transaction, if there is one."""
    rehearsals = lease.plan.rehearsals
    if not rehearsals:
        return ""
    changes = lease.clients.changes(lease.plan.position.base.checkpoint_id, checkpoint_id)
    for name, entries in groupby(changes, lambda change: change.resource):
        if name in rehearsals and needs_phases(lease.clients.statement(change.new_entry) for change in entries):
            return str(name)
    return ""


def require_leave_for_phases(lease: PlanLease, intent: Apply, checkpoint_id: str) -> None:
    """The sandbox service would refuse too, but only after the rules have run."""
    if ApplyOptions.FromString(intent.options).in_phases:
        return
    if name := database_needing_phases(lease, checkpoint_id):
        message = f"its statements on {name} cannot all be in one transaction"
        remedy = "Review its phases, and set `in_phases` to commit them one by one."
        raise ApplyRefusedError(Failure(reason=Reason.NEEDS_PHASES, message=message), remedy)


def is_same_state(clients: ServiceClients, plan: Plan, reviewed: str, present: Checkpoint) -> bool:
    """A rehearsal's server also logs what is no change to its database, such as a test run's own one."""
    if present.tree_id == clients.tree_of(reviewed):
        return True
    has_rehearsal = any(sandbox.strategy == STRATEGY_REHEARSAL for sandbox in plan.sandboxes)
    return has_rehearsal and not any(clients.changes(reviewed, present.checkpoint_id, hidden=True))


def differs_only_in_left_out(
    clients: ServiceClients, plan: Plan, options: ApplyOptions, reviewed: str, present: str
) -> bool:
    """A live plan's server may write its log and caches between the review and Apply, which then writes the same."""
    if not plan.live or options.include_ignored:
        return False
    if options.keep_commits and any(map(_may_move_head, clients.changes(reviewed, present, hidden=True))):
        return False
    since_review = {(change.resource, change.path) for change in clients.changes(reviewed, present)}
    return not any(
        since_review & clients.places(plan.base_checkpoint_id, state, ignored=False) for state in (reviewed, present)
    )


def reviewed_checkpoint(tx: PlanTransaction, given: str) -> str:
    """Its full id. A partial Apply leaves a review standing, and a rebase does not."""
    plan = tx.plan
    reviewed = tx.run_log.restore_point(plan.plan_id, given).position
    if moved_up(plan, reviewed.base).checkpoint_id != plan.public.base_checkpoint_id:
        raise plan_moved(plan.plan_id, reviewed.checkpoint_id)
    return reviewed.checkpoint_id


def not_reviewed() -> InvalidArgumentError:
    return InvalidArgumentError(
        Reason.NOT_REVIEWED, "Apply needs the checkpoint that was reviewed. Give its `checkpoint_id`, or set `head`."
    )


def check_drift(percent: float) -> None:
    if math.isnan(percent) or percent < 0:
        raise InvalidArgumentError(
            Reason.APPLY_REFUSED,
            f"`allow_drift_percent` is {percent:g}, which is not a percentage. Give zero or more.",
            field="allow_drift_percent",
        )


def under_way(plan_id: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        Reason.APPLY_UNDER_WAY,
        f"Another Apply of this plan has no outcome yet. See `takeback plan status {short_id(plan_id)}`.",
    )


def _may_move_head(change: Change) -> bool:
    return change.path in (b".git/HEAD", b".git/packed-refs") or change.path.startswith(b".git/refs/heads/")


def plan_moved(plan_id: str, checkpoint_id: str) -> AbortedError:
    return AbortedError(
        Reason.PLAN_MOVED,
        f"Cannot apply checkpoint {short_id(checkpoint_id)}: the plan has moved on. Nothing was written. "
        f"Review it again with `takeback plan diff {short_id(plan_id)}`.",
    )


def conflict_refusal(
    lease: PlanLease, intent: Apply, conflicts: Sequence[Conflict], leftovers: Sequence[str] = ()
) -> ApplyRefusedError:
    failure = Failure(reason=Reason.APPLY_CONFLICT, message=conflicts_in_words(conflicts))
    databases = database_names(lease.definition.resources)
    in_database = [conflict for conflict in conflicts if conflict.resource in databases]
    if not in_database:
        return ApplyRefusedError(failure, _remedy_for_files(lease, intent, conflicts), conflicts, leftovers)
    first = in_database[0]
    writers = [record for record in lease.line() if wrote(lease.clients, record, first.resource, first.path)]
    statement = "the statement"
    if writers:
        statement = decision_label(writers[-1].decision)
        failure.decision_id = writers[-1].decision_id
    if first.resource in lease.plan.rehearsals:
        return ApplyRefusedError(failure, _remedy_for_rehearsal(lease, first), conflicts, leftovers)
    remedy = (
        f"Fix the data, or run {statement} again on today's: correct it in mode `revert`, with the same step. "
        "That takes back the later steps too, which only a script runs again by itself."
    )
    return ApplyRefusedError(failure, remedy, conflicts, leftovers)


def _remedy_for_rehearsal(lease: PlanLease, conflict: Conflict) -> str:
    if conflict.reason.endswith(("the lock timeout", "which another connection holds")):
        return "Apply again once that has ended."
    remedy = f"Run the steps again on a new copy with `takeback plan rebase {short_id(lease.plan_id)}`"
    if lease.plan.in_place:
        remedy = "A plan that works in place cannot be rebased. Cancel it and start another"
    elif lease.plan.public.HasField("apply_phases"):
        remedy = (
            "Undo the steps that changed the database, take a new copy with "
            f"`takeback plan rebase {short_id(lease.plan_id)}`, put right any lock or record that a migration tool "
            "has left half done, and run what is still to do"
        )
    if "from an earlier answer" in conflict.reason:
        return f"{remedy}. If the plan made that value by chance, that cannot help: do the work in one SQL statement."
    if _DRIFT.search(conflict.reason):
        return f"{remedy}, or accept the difference with `allow_drift_percent`."
    return f"{remedy}, or fix the data."


def _remedy_for_files(lease: PlanLease, intent: Apply, conflicts: Sequence[Conflict]) -> str:
    rebase = f"`takeback plan rebase {short_id(lease.plan_id)}`"
    urls = {short_name(each.name) for each in lease.definition.resources if each.kind == RESOURCE_KIND_GIT_URL}
    branch_name_is_taken = not any(conflict.path for conflict in conflicts)
    if lease.plan.in_place or branch_name_is_taken:  # No rebase would help.
        return "Fix that, then apply again."
    if all(conflict.resource in urls for conflict in conflicts):
        return f"Fix that, then apply again. If newer commits are in the way, bring them in with {rebase}."
    if ApplyOptions.FromString(intent.options).branch:
        return f"A branch starts at HEAD: commit what the plan builds on, or bring newer commits in with {rebase}."
    return f"Fix the resource, or bring its changes in with {rebase}."


def take_present_state(lease: PlanLease, workspace: PlanWorkspace, intent: Apply) -> Checkpoint:
    """Makes what the workspace really holds the plan's head."""
    reviewed = intent.checkpoint_id or lease.plan.position.checkpoint_id
    present = workspace.snapshot(CHECKPOINT_TYPE_POST_EXECUTE).checkpoint
    is_as_reviewed = present.tree_id == lease.clients.tree_of(reviewed)
    with lease.transaction() as tx:
        head.record_checkpoint(tx.plan, present.checkpoint_id)
        if is_as_reviewed:  # The receipt is to name the checkpoint that the reviewer knows.
            head.update_position(tx.plan, checkpoint_id=reviewed)
    return present


def _require_reviewed_state(lease: PlanLease, workspace: PlanWorkspace, intent: Apply) -> str:
    """Returns the id of the tree that the workspace holds."""
    present = take_present_state(lease, workspace, intent)
    reviewed = intent.checkpoint_id
    if reviewed and not is_same_state(lease.clients, lease.plan.public, reviewed, present):
        options = ApplyOptions.FromString(intent.options)
        if not differs_only_in_left_out(lease.clients, lease.plan.public, options, reviewed, present.checkpoint_id):
            raise plan_moved(lease.plan_id, reviewed)
    return present.tree_id


def require_resolved(conflicts: Sequence[MergeConflict], intent: Apply) -> None:
    blocking = ("marked",) if intent.accept_unmarked_conflicts else ("marked", "unmarked")
    unresolved = [each.to_message() for each in conflicts if each.status in blocking]
    if not unresolved:
        return
    marked = [full_path(each.resource, each.path) for each in conflicts if each.status == "marked"]
    remedy = "Resolve each with a step."
    if any(each.lost_statements for each in conflicts):
        remedy += (
            " Statements that were left out stay a conflict, since only you can tell whether a step replaces them."
        )
    if marked:
        remedy += f" Conflict markers are still in {paths_in_message(marked)}."
    if len(marked) < len(unresolved):
        remedy += " Set `accept_unmarked_conflicts` to apply one without markers as the diff shows it."
    message = f"a merge left conflicts: {conflicts_in_words(unresolved)}"
    raise ApplyRefusedError(Failure(reason=Reason.UNRESOLVED_CONFLICTS, message=message), remedy, unresolved)


def require_rules(
    lease: PlanLease,
    workspace: WorkspaceClient,
    rules: Sequence[EffectiveInvariant],
    change: CheckInvariantsRequest,
    what: str,
    remedy: str = "Fix it with `takeback plan step`, `correct` or `rebase`, then apply again.",
) -> None:
    if not rules:
        return
    if failure := check_whole_change(lease, workspace, rules, change, what):
        failure.message = f"on {what}, {failure.message}"
        raise ApplyRefusedError(failure, remedy)


def _merge_plan_into(lease: PlanLease, scratch: WorkspaceClient, intent: Apply) -> None:
    base = lease.plan.position.base.checkpoint_id
    reviewed = lease.plan.checkpoint_to_apply
    conflicts = list(scratch.merge(base, reviewed, mark=True).conflicts)
    if conflicts and not ApplyOptions.FromString(intent.options).include_ignored:
        left_out = lease.clients.places(base, reviewed, ignored=True)
        conflicts = [each for each in conflicts if (each.resource, each.path) not in left_out]
    if conflicts:
        raise conflict_refusal(lease, intent, conflicts)


def _drop_uncommitted_work(lease: PlanLease, scratch: WorkspaceClient) -> None:
    """Takes a throwaway workspace's checkouts to HEAD. Ignored files stay, as checks need the tools among them."""
    for resource in lease.definition.resources:
        if resource.kind != RESOURCE_KIND_GIT_CHECKOUT:
            continue
        name = short_name(resource.name)
        step = Step(resource=name, shell=Shell(command="git reset --quiet --hard && git clean --quiet -fd"))
        ran = lease.call(scratch.sandbox.RunTool, RunToolRequest(request_id=new_id(), workspace=scratch.ref, step=step))
        if ran.exit_code:
            said = one_line(ran.output.decode(errors="replace"), 160)
            message = f"the rules cannot be run on HEAD of {name} ({said})"
            failure = Failure(reason=Reason.CHECK_FAILED, message=message)
            raise ApplyRefusedError(failure, "Fix the repository, or apply without a `branch`.")
