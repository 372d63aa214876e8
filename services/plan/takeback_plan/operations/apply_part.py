"""Accepts an Apply of some of a plan's changes, and makes and checks that part. `apply.py` then writes it as usual."""

from __future__ import annotations

from takeback.checkpoint.v1.checkpoint_pb2 import DeriveCheckpointRequest, DeriveCheckpointResponse
from takeback.invariant.v1.verdict_pb2 import CheckInvariantsRequest
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import ApplyPlanPartRequest, ApplyPlanPartResponse
from takeback.sandbox.v1.transfer_pb2 import ApplyOptions
from takeback.type.v1.selection_pb2 import Selection
from takeback.type.v1.workspace_pb2 import Receipt
from takeback_plan.decision.conflicts import conflicts_in_part
from takeback_plan.domain.applied_parts import MAX_PARTS
from takeback_plan.domain.intents import Apply, Part
from takeback_plan.domain.records import PlanRecord
from takeback_plan.domain.review import apply_preview
from takeback_plan.domain.status import Command, PlanStatus, require
from takeback_plan.domain.transitions import applying, proposers
from takeback_plan.operations import apply_checks
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.contracts.selections import check_selection, require_divisible
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id, short_id
from takeback_shared.paths import full_path
from takeback_shared.reasons import Reason

_CHOOSE_AGAIN = "Choose a part that keeps the rules by itself, or apply the whole plan."


def accept(dispatcher: CommandDispatcher, call: Call, request: ApplyPlanPartRequest) -> ApplyPlanPartResponse:
    if not request.checkpoint_id and not request.head:
        raise apply_checks.not_reviewed()
    apply_checks.check_drift(request.allow_drift_percent)
    plan_id = dispatcher.store.read(request.plan_id).plan_id
    resources = dispatcher.store.definition(plan_id).resources
    options = ApplyOptions(
        include_ignored=request.include_ignored,
        in_phases=request.in_phases,
        allow_drift_percent=request.allow_drift_percent,
    )
    intent = Apply(
        options=options.SerializeToString(),
        accept_unmarked_conflicts=request.accept_unmarked_conflicts,
        selection=request.selection.SerializeToString(),
    )

    def change(tx: PlanTransaction) -> Event:
        plan = tx.plan
        status = require(plan, Command.APPLY)
        proposers.require_someone_else(plan, "apply it")
        if status is PlanStatus.APPLIED:
            raise FailedPreconditionError(
                Reason.ALREADY_APPLIED, "The plan is applied already, and has no part left. Start a new plan."
            )
        if isinstance(plan.executor.intent, Apply):
            _require_same_request(plan, plan.executor.intent, intent)
            return applying.resume(plan)
        check_selection(request.selection)
        require_divisible(apply_preview(plan.public, resources, branch=False))
        _require_room(plan)
        if request.checkpoint_id:
            intent.checkpoint_id = apply_checks.reviewed_checkpoint(tx, request.checkpoint_id)
        return applying.start(plan, intent)

    plan, result = dispatcher.wait_for_result(call, dispatcher.accept(call, plan_id, change))
    return ApplyPlanPartResponse(plan=plan, receipt=Receipt.FromString(result) if result else None)


def check_selected(lease: PlanLease, workspace: PlanWorkspace, intent: Apply) -> Apply:
    """Returns the intent with its part. It has none if the selection leaves nothing behind: that is a whole Apply."""
    present = apply_checks.take_present_state(lease, workspace, intent)
    reviewed = intent.checkpoint_id or present.checkpoint_id
    is_as_reviewed = apply_checks.is_same_state(lease.clients, lease.plan.public, reviewed, present)
    if not is_as_reviewed and not lease.plan.public.live:
        raise apply_checks.plan_moved(lease.plan_id, reviewed)
    derived = _derive(lease, intent, reviewed)
    fault_point("plan.apply.derived")
    if not derived.HasField("checkpoint"):
        apply_checks.check_reviewed_change(lease, workspace, intent)
        return intent

    base = lease.plan.position.base.checkpoint_id
    part = derived.checkpoint
    written = {(change.resource, change.path) for change in lease.clients.changes(base, part.checkpoint_id)}
    if not is_as_reviewed:
        # A live plan's processes may go on writing elsewhere. What they wrote stays in the plan.
        since = lease.clients.changes(reviewed, present.checkpoint_id)
        if derived.HasField("rest") or any((change.resource, change.path) in written for change in since):
            raise apply_checks.plan_moved(lease.plan_id, reviewed)
    conflicts = conflicts_in_part(lease.clients, lease.plan.position, part.checkpoint_id, written)
    apply_checks.require_resolved(conflicts, intent)
    apply_checks.require_leave_for_phases(lease, intent, part.checkpoint_id)
    _check_rules(lease, workspace, derived)
    next_base = derived.next_base if derived.HasField("next_base") else part
    return intent.replace(
        part=Part(
            checkpoint_id=part.checkpoint_id,
            next_base_checkpoint_id=next_base.checkpoint_id,
            next_base_tree_id=next_base.tree_id,
            rest_checkpoint_id=derived.rest.checkpoint_id,
            accepted_conflicts=[full_path(each.resource, each.path) for each in conflicts if each.status == "unmarked"],
        )
    )


def _derive(lease: PlanLease, intent: Apply, reviewed: str) -> DeriveCheckpointResponse:
    request = DeriveCheckpointRequest(
        request_id=new_id(),
        from_checkpoint_id=lease.plan.position.base.checkpoint_id,
        to_checkpoint_id=reviewed,
        selection=Selection.FromString(intent.selection),
        include_ignored=ApplyOptions.FromString(intent.options).include_ignored,
        plan_id=lease.plan_id,
    )
    return lease.call(lease.clients.checkpoints.DeriveCheckpoint, request)


def _check_rules(lease: PlanLease, workspace: PlanWorkspace, derived: DeriveCheckpointResponse) -> None:
    base = lease.plan.position.base
    part = derived.checkpoint
    change = CheckInvariantsRequest(
        from_checkpoint_id=base.checkpoint_id,
        to_checkpoint_id=part.checkpoint_id,
        from_tree_id=base.tree_id,
        to_tree_id=part.tree_id,
    )
    rules = lease.definition.invariants
    if not any(each.invariant.WhichOneof("check") in ("command", "sql") for each in rules):
        apply_checks.require_rules(lease, workspace, rules, change, "the chosen part", _CHOOSE_AGAIN)
        return
    lease.report("Making a copy of the resources with only the chosen part.")
    with workspace.scratch() as scratch:
        scratch.restore(part.checkpoint_id, listed=False)
        apply_checks.require_rules(lease, scratch, rules, change, "the chosen part", _CHOOSE_AGAIN)


def _require_same_request(plan: PlanRecord, begun: Apply, asked: Apply) -> None:
    """Only an Apply that is in doubt is taken up again."""
    if plan.busy or (begun.selection, begun.options) != (asked.selection, asked.options):
        raise apply_checks.under_way(plan.plan_id)


def _require_room(plan: PlanRecord) -> None:
    if len(plan.executor.applied_parts) >= MAX_PARTS:
        raise InvalidArgumentError(
            Reason.INVALID_SELECTION,
            f"Plan {short_id(plan.plan_id)} has had {MAX_PARTS:,} partial Applies, which is the limit. Apply the rest.",
        )
