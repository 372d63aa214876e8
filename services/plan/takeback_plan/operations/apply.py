"""Writes a plan's reviewed change to the real resources, once, and records the outcome.

`apply_checks.py` decides whether it may be written. The sandbox service does the writing, and recovers from a crash in
the middle of it (`takeback_sandbox/apply`). Once that may have begun, only that service says whether the Apply was
written, not written, or is in doubt. No error's code does.
"""

from __future__ import annotations

from takeback.checkpoint.v1.checkpoint_pb2 import ApplyCheckpointRequest
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import PHASE_APPLY, ApplyPlanRequest, Failure, Plan
from takeback.sandbox.v1.transfer_pb2 import ApplyOptions
from takeback.type.v1.workspace_pb2 import Receipt
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.free_text import check_size
from takeback_plan.domain.intents import Apply
from takeback_plan.domain.repeated_apply import check_join, check_repeat
from takeback_plan.domain.status import Command, PlanStatus, require
from takeback_plan.domain.transitions import apply_phases, applying, events, proposers
from takeback_plan.operations import apply_checks, apply_part, commits
from takeback_plan.operations.apply_checks import ApplyRefusedError, plan_moved
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import AbortedError, FailedPreconditionError, TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id
from takeback_shared.reasons import Reason
from takeback_shared.text import one_line

_MAX_SUBJECT_CHARACTERS = 72


def accept(dispatcher: CommandDispatcher, clients: ServiceClients, call: Call, request: ApplyPlanRequest) -> Plan:
    if not request.checkpoint_id and not request.head:
        raise apply_checks.not_reviewed()
    check_size("commit_message", len(request.commit_message.encode()))
    apply_checks.check_drift(request.allow_drift_percent)
    options = ApplyOptions(
        branch=request.branch,
        commit_message=request.commit_message,
        include_ignored=request.include_ignored,
        keep_commits=request.keep_commits,
        in_phases=request.in_phases,
        allow_drift_percent=request.allow_drift_percent,
    )
    intent = Apply(
        options=options.SerializeToString(),
        accept_unmarked_conflicts=request.accept_unmarked_conflicts,
        keep_commits=request.keep_commits,
    )

    def change(tx: PlanTransaction) -> Event | None:
        plan = tx.plan
        status = require(plan, Command.APPLY)
        proposers.require_someone_else(plan, "apply it")
        if request.checkpoint_id:
            intent.checkpoint_id = apply_checks.reviewed_checkpoint(tx, request.checkpoint_id)
        if request.keep_commits:
            commits.check_request(tx, dispatcher.store.definition(plan.plan_id, tx.connection), intent)
        if isinstance(plan.executor.intent, Apply):
            if plan.executor.intent.selection:
                raise apply_checks.under_way(plan.plan_id)
            check_join(plan.public, ApplyOptions.FromString(plan.executor.intent.options), options)
        if status is PlanStatus.IN_DOUBT:
            return applying.resume(plan)
        if plan.busy or status is PlanStatus.APPLIED:
            return None
        return applying.start(plan, intent)

    accepted = dispatcher.accept(call, request.plan_id, change)
    plan, _ = dispatcher.wait_for_result(call, accepted)
    # This call may have joined an Apply of something else.
    _require_same_tree(clients, plan, options, intent.checkpoint_id)
    if plan.HasField("receipt"):
        check_repeat(plan, options)
    if not accepted.changed_the_plan and plan.phase != PHASE_APPLY:
        raise AbortedError(Reason.APPLY_ABANDONED, "Another Apply was under way, and it did not go ahead. Apply again.")
    return plan


def carry_out(lease: PlanLease, workspace: PlanWorkspace, intent: Apply) -> None:
    """Takes an Apply one stage further. Each stage ends with a commit that says which comes next."""
    workspace.ensure_open()
    try:
        if intent.request_id:
            _write(lease, workspace, intent)
        elif intent.merged_checks:
            _begin_writing(lease, intent, apply_checks.check_merged_result(lease, workspace, intent))
        else:
            _check_reviewed(lease, workspace, intent)
    except ApplyRefusedError as refusal:
        refusal.failure.message = f"Cannot apply: {refusal}."
        with lease.transaction() as tx:
            applying.record_not_written(tx.plan, refusal.failure, refusal.remedy, refusal.conflicts, refusal.leftovers)


def settle_after_failure(lease: PlanLease, error: TakebackError) -> None:
    """Finds out what an Apply has come to, after the call that writes has failed."""
    if error.reason == Reason.SERVICE_UNAVAILABLE:  # Nothing speaks against the Apply, so it is kept for `execute`.
        _record_unanswered(lease, error)
        return
    try:
        outcome = lease.clients.settle_apply(lease.plan.apply_id, lease.plan_id, lease.plan.executor.replica)
    except TakebackError as unanswered:
        _record_unanswered(lease, unanswered)
        return
    fault_point("plan.apply.settled")
    with lease.transaction() as tx:
        match outcome.WhichOneof("outcome"):
            case "written":
                _record_written(tx, outcome.written)
            case "not_written":
                # An error that calls the Apply in doubt is out of date, and only its cause is still of use.
                failure = Failure(reason=error.reason, message=error.metadata.get("cause", error.message))
                apply_phases.record(tx.plan, outcome.not_written.phases)
                applying.record_not_written(tx.plan, failure, leftovers=outcome.not_written.warnings)
            case _:
                reason = Reason.DISK_FULL if error.reason == Reason.DISK_FULL else Reason.APPLY_IN_DOUBT
                applying.record_in_doubt(tx.plan, reason, outcome.in_doubt)


def _check_reviewed(lease: PlanLease, workspace: PlanWorkspace, intent: Apply) -> None:
    if intent.selection:
        intent = apply_part.check_selected(lease, workspace, intent)
    else:
        apply_checks.check_reviewed_change(lease, workspace, intent)
    if intent.keep_commits:
        commits.require_deliverable(lease, intent, workspace.ref.replica)
    if not apply_checks.command_rules(lease.definition):
        _begin_writing(lease, intent, expected_states={})
    elif ApplyOptions.FromString(intent.options).branch:
        # A branch starts at HEAD, which lacks people's uncommitted work even if nothing has moved.
        with lease.transaction() as tx:
            applying.require_merged_check(tx.plan, intent)
    else:
        # What commands have checked is what gets written only if the resources are still as the plan found them.
        _begin_writing(lease, intent, lease.plan.position.base.source_states)


def _begin_writing(lease: PlanLease, intent: Apply, expected_states: dict[str, str]) -> None:
    fault_point("plan.apply.checked")
    with lease.transaction() as tx:
        applying.begin_writing(tx.plan, intent, new_id(), expected_states)
    fault_point("plan.apply.intended")


def _write(lease: PlanLease, workspace: PlanWorkspace, intent: Apply) -> None:
    request = ApplyCheckpointRequest(
        request_id=intent.request_id,
        workspace=workspace.ref,
        base_checkpoint_id=lease.plan.public.base_checkpoint_id,
        checkpoint_id=lease.plan.checkpoint_to_apply,
        options=_full_options(lease.plan.public, intent),
        commits=commits.source_for_apply(lease, intent),
    )
    try:
        response = lease.call(lease.clients.checkpoints.ApplyCheckpoint, request)
    except FailedPreconditionError as error:
        if error.reason != Reason.APPLY_WITHDRAWN:
            raise
        # The sandbox service has called it not written, and whoever heard that died before recording it.
        _begin_writing(lease, intent, intent.expected_states)
        return
    fault_point("plan.apply.answered")
    if lease.plan.executor.has_rehearsal and not response.HasField("receipt"):
        with lease.transaction() as tx:
            apply_phases.record(tx.plan, response.phases)
    if response.conflicts:
        raise apply_checks.conflict_refusal(lease, intent, response.conflicts, leftovers=response.warnings)
    with lease.transaction() as tx:
        if response.HasField("receipt"):
            _record_written(tx, response.receipt)
        else:  # The resources were not in the expected states.
            events.warn(tx.plan, response.warnings)
            applying.require_merged_check(tx.plan, intent)
    fault_point("plan.apply.recorded")


def _record_written(tx: PlanTransaction, receipt: Receipt) -> None:
    intent = tx.plan.executor.intent
    if isinstance(intent, Apply) and intent.part:
        first = tx.run_log.restore_point(tx.plan.plan_id, tx.plan.executor.first_checkpoint_id).position
        applying.record_part_written(tx.plan, intent.part, receipt, first)
    else:
        applying.record_written(tx.plan, receipt)


def _full_options(plan: Plan, intent: Apply) -> ApplyOptions:
    options = ApplyOptions.FromString(intent.options)
    options.applied_by = intent.by
    options.expected_states.update(intent.expected_states)
    if not options.commit_message:
        subject = one_line(plan.prompt or plan.action, _MAX_SUBJECT_CHARACTERS)
        if intent.keep_commits:
            subject = f"Add what the plan left uncommitted\n\n{subject}".strip()
        options.commit_message = f"{subject or 'Apply a Takeback plan'}\n\nTakeback-Plan: {plan.plan_id}\n"
    return options


def _record_unanswered(lease: PlanLease, error: TakebackError) -> None:
    with lease.transaction() as tx:
        applying.record_unanswered(tx.plan, error.reason, error.message)


def _require_same_tree(clients: ServiceClients, plan: Plan, options: ApplyOptions, reviewed: str) -> None:
    applied = plan.receipt.checkpoint_id
    if (
        not reviewed
        or applied in ("", reviewed)
        or apply_checks.is_same_state(clients, plan, reviewed, clients.checkpoint(applied))
    ):
        return
    if not apply_checks.differs_only_in_left_out(clients, plan, options, reviewed, applied):
        raise plan_moved(plan.plan_id, reviewed)
