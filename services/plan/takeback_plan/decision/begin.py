"""The first half of a decision: its gates, its checkpoint, and the record that it is running."""

from __future__ import annotations

from takeback.checkpoint.v1.checkpoint_pb2 import CHECKPOINT_TYPE_BEFORE_DECISION, Checkpoint
from takeback.plan.v1 import decision_pb2
from takeback.plan.v1.plan_pb2 import Failure
from takeback.plan.v1.profile_pb2 import GATE_SIDE_EFFECTS, Gate
from takeback_plan.decision.handover import BegunDecision
from takeback_plan.decision.outside_change import record_outside_change
from takeback_plan.decision.reuse import ReuseCheck, must_be_merged
from takeback_plan.domain.profiles import asking_gate, refusal
from takeback_plan.domain.records import RunRecord
from takeback_plan.domain.steps import is_wrapped
from takeback_plan.domain.transitions import decisions, head
from takeback_plan.domain.wording import decision_label
from takeback_plan.history import runs
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.contracts.steps import reads_input
from takeback_shared.errors import AbortedError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason

_MAX_INTERRUPTIONS = 3


def begin(lease: PlanLease, workspace: PlanWorkspace, record: RunRecord, reuse: ReuseCheck) -> BegunDecision | None:
    """None if the open run may not start now: it is refused, waits at a gate, or was found cut short."""
    if record.run.status == decision_pb2.RUN_STATUS_RUNNING:
        _start_over(lease, record)
        return None
    workspace.ensure_open()
    before = None
    if lease.plan.may_change_between_steps:
        before = record_outside_change(lease, workspace, next_decision_id=record.decision_id)
        record = lease.run(record.run.run_id)
    if record.run_state.interruptions > _MAX_INTERRUPTIONS:
        raise AbortedError(Reason.STEP_INTERRUPTED, "It was cut short each time that it ran. See the services' logs.")

    kept = None
    has_step = record.decision.HasField("step")
    if has_step and record.run_state.replayed_run_id and not record.run.retry:
        # After a correction, a later step may be kept. One that is retried has failed, so it has to run.
        # Keeping a step runs nothing, so it needs no gate. Whether it can be kept depends on the checkpoint.
        before = before or _checkpoint(workspace, record)
        earlier = lease.run(record.run_state.replayed_run_id)
        if must_be_merged(earlier, lease.plan.position) or reuse.can_keep(earlier, before.checkpoint_id):
            kept = earlier
    if has_step and kept is None and not _pass_gates(lease, record, before):
        return None
    if before is None:
        before = _checkpoint(workspace, record)
    fault_point("plan.decision.checkpointed")

    record.run.status = decision_pb2.RUN_STATUS_RUNNING
    record.run.before_checkpoint_id = before.checkpoint_id
    record.run.kept_from = kept.run.run_id if kept else ""
    with lease.transaction() as tx:
        tx.run_log.update(record)
        decisions.start_run(tx.plan, record)
    fault_point("plan.decision.started")
    return BegunDecision(record, before, kept)


def _checkpoint(workspace: PlanWorkspace, record: RunRecord) -> Checkpoint:
    return workspace.snapshot(CHECKPOINT_TYPE_BEFORE_DECISION, record.decision_id).checkpoint


def _start_over(lease: PlanLease, record: RunRecord) -> None:
    with lease.transaction() as tx:
        runs.abandon_run(tx, record, Reason.STEP_INTERRUPTED, "its worker or its workspace went away.")
        step = record.decision.step
        if (reads_input(step) or is_wrapped(step)) and not record.run_state.replayed_run_id:
            # What it was given is on no record, so it cannot run again.
            decisions.settle_after_run(tx.plan, record)
        else:
            runs.open_retry(tx, record, interruptions=record.run_state.interruptions + 1)


def _pass_gates(lease: PlanLease, record: RunRecord, before: Checkpoint | None) -> bool:
    """Whether the profile and the quota let the tool run now. If not, the run is refused or waits."""
    refused = refusal(lease.plan.profile, record) or _storage_refusal(lease)
    gate = _gate_that_asks(lease, record)
    if refused is None and gate is None:
        return True
    with lease.transaction() as tx:
        if before:
            head.record_checkpoint(tx.plan, before.checkpoint_id)
        if refused:
            _refuse(tx, record, refused)
        elif gate:
            record.run.status = decision_pb2.RUN_STATUS_WAITING
            record.run.gate = gate
            tx.run_log.update(record)
            decisions.wait_for_approval(tx.plan, record)
    return False


def _storage_refusal(lease: PlanLease) -> Failure | None:
    exceeded = lease.quotas.storage_refusal(lease.namespace)
    if exceeded is None:
        return None
    lease.quotas.count(exceeded)
    return Failure(reason=exceeded.reason, message=exceeded.message.removesuffix("."))


def _gate_that_asks(lease: PlanLease, record: RunRecord) -> Gate.ValueType | None:
    if record.run.answered_by:
        return None
    if effect_key := record.decision_state.effect_key:
        # Whatever the profile says, nobody's side effects happen a second time unasked.
        with lease.store.run_log() as run_log:
            if run_log.effect_has_run(effect_key):
                return GATE_SIDE_EFFECTS
    return asking_gate(lease.plan.profile, record)


def _refuse(tx: PlanTransaction, record: RunRecord, refused: Failure) -> None:
    message = f"Step {decision_label(record.decision)} was refused: {refused.message}."
    record.run.error.CopyFrom(Failure(reason=refused.reason, message=message))
    runs.end_run(tx, record, decision_pb2.RUN_STATUS_REFUSED)
    decisions.settle_after_run(tx.plan, record)
