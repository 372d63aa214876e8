"""What it means for a plan when a run opens, waits at a gate, or ends."""

from __future__ import annotations

from takeback.plan.v1 import decision_pb2, history_pb2, plan_pb2
from takeback.plan.v1.action_pb2 import ACTOR_TYPE_EXTERNAL
from takeback.plan.v1.decision_pb2 import RunStatus
from takeback.plan.v1.plan_pb2 import Failure, Plan
from takeback_plan.domain.position import MergeConflict, Position
from takeback_plan.domain.profiles import gate_name
from takeback_plan.domain.records import PlanDraft, RunRecord
from takeback_plan.domain.transitions import claims, events, head, lifecycle
from takeback_plan.domain.wording import decision_label
from takeback_shared.enums import enum_word
from takeback_shared.ids import short_id


def count_decision(plan: PlanDraft) -> int:
    """Returns which of the plan's tool calls the new one is."""
    plan.public.decision_count += 1
    return plan.public.decision_count


def expect_added_step(plan: PlanDraft) -> None:
    """Before a person's step is opened. The plan may have to stand as it does now once that has ended."""
    plan.executor.status_before_step = lifecycle.saved_status(plan)
    plan.public.phase = plan_pb2.PHASE_EXECUTE


def forget_added_step(plan: PlanDraft) -> None:
    plan.executor.status_before_step = None


def open_run(plan: PlanDraft, record: RunRecord) -> None:
    plan.executor.open_run_id = record.run.run_id
    plan.executor.retry_head = False


def wait_for_approval(plan: PlanDraft, record: RunRecord) -> None:
    gate = record.run.gate
    if record.run_state.interruptions and record.asks_for_side_effects:
        reason = plan_pb2.WAIT_REASON_OUTCOME_UNKNOWN
        why = "was cut short, and may have had side effects"
    else:
        reason = plan_pb2.WAIT_REASON_APPROVAL
        why = f"is at the {gate_name(gate)} gate"
    question = f"Step {decision_label(record.decision)} {why}."
    events.emit(plan, history_pb2.EVENT_TYPE_APPROVAL_REQUESTED, question, decision_id=record.decision_id, gate=gate)
    message = f"Waiting for `takeback plan approve {short_id(record.decision_id)}` or `reject`."
    lifecycle.wait(plan, reason, message, decision_id=record.decision_id, gate=gate)


def start_run(plan: PlanDraft, record: RunRecord) -> None:
    checkpoint_id = record.run.before_checkpoint_id
    head.record_checkpoint(plan, checkpoint_id)
    verb = "Keeping" if record.run.kept_from else "Running"
    events.emit(
        plan,
        history_pb2.EVENT_TYPE_RUN_STARTED,
        f"{verb} {decision_label(record.decision)}.",
        decision_id=record.decision_id,
        checkpoint_id=checkpoint_id,
    )


def note_stopped(plan: PlanDraft, record: RunRecord, by: str) -> None:
    message = f"Step {decision_label(record.decision)} was stopped by {by}."
    events.emit(plan, history_pb2.EVENT_TYPE_PROGRESS, message, actor=by, decision_id=record.decision_id)
    claims.leave_unclaimed(plan)


def close_run(plan: PlanDraft, record: RunRecord) -> None:
    plan.executor.open_run_id = ""
    _announce_end(plan, record)


def insert_before_open_run(plan: PlanDraft, record: RunRecord) -> None:
    """For a run that had ended by the time that it was noticed."""
    plan.executor.retry_head = False  # The actor proposes a step that has failed anew.
    _announce_end(plan, record)
    advance_head(plan, record)


def _announce_end(plan: PlanDraft, record: RunRecord) -> None:
    run = record.run
    outcome = "was kept" if run.kept_from else enum_word(RunStatus, run.status)
    message = run.error.message or f"{decision_label(record.decision)}: {outcome}."
    events.emit(plan, history_pb2.EVENT_TYPE_RUN_FINISHED, message, decision_id=run.decision_id, run=run)


def advance_head(plan: PlanDraft, record: RunRecord) -> None:
    """Makes a run that has ended the head. Its effect becomes a restore point, even if it was discarded."""
    after = record.run.after_checkpoint_id
    reached = plan.position.replace(run_id=record.run.run_id, depth=record.depth)
    position = reached
    if record.effect_stands:
        position = _position_after(position, record, after or position.checkpoint_id)
    elif _replay_goes_past(plan, record):
        position = position.replace(replay_cursor=position.replay_cursor + 1)
    head.set_position(plan, position)
    if after and record.effect_stands:
        head.add_restore_point(plan, position)
    elif after:
        head.add_restore_point(plan, position_with_discarded_effect(reached, record, after))


def record_conflicts(plan: PlanDraft, conflicts: list[MergeConflict]) -> None:
    if conflicts != plan.position.conflicts:
        head.update_position(plan, conflicts=conflicts)
        head.add_restore_point(plan, plan.position)


def settle_after_run(plan: PlanDraft, record: RunRecord) -> None:
    """Brings the plan to rest after a run that has ended, unless its actor is to be asked for more."""
    is_replayed = bool(record.run_state.replayed_run_id)
    must_succeed = record.decision_state.scripted or (is_replayed and not _replay_goes_past(plan, record))
    if must_succeed and not record.effect_stands:
        fail_at_run(plan, record)
        return
    status = plan.executor.status_before_step
    forget_added_step(plan)
    if plan.public.actor == ACTOR_TYPE_EXTERNAL:
        if not (plan.position.replay_id and (is_replayed or _is_replacement(record))):
            # A replay that was broken off does not start again behind a new step.
            head.set_position(plan, plan.position.without_replay())
            lifecycle.wait_for_input(plan)
    elif status is not None:
        was_halted = Plan.FromString(status).state in (plan_pb2.PLAN_STATE_ERRORED, plan_pb2.PLAN_STATE_WAITING)
        if was_halted or not record.effect_stands:
            lifecycle.return_to(plan, status, "The plan stands as it did before.")


def _is_replacement(record: RunRecord) -> bool:
    return record.decision.HasField("step") and bool(record.decision.target_decision_id)


def _replay_goes_past(plan: PlanDraft, record: RunRecord) -> bool:
    """A submitted step that is reverted, refused or rejected stops no later one, in a replay as little as at first."""
    is_judged = record.run.status != decision_pb2.RUN_STATUS_INTERRUPTED
    return plan.public.actor == ACTOR_TYPE_EXTERNAL and bool(record.run_state.replayed_run_id) and is_judged


def fail_at_run(plan: PlanDraft, record: RunRecord) -> None:
    """Leaves the plan errored at this run, which `execute` then retries."""
    plan.executor.retry_head = True
    commands = f"`takeback plan correct {short_id(record.decision_id)}`"
    if record.run.status != decision_pb2.RUN_STATUS_REFUSED:
        commands = f"`takeback plan execute {short_id(plan.plan_id)}` or {commands}"
    error = record.run.error
    message = f"{error.message} Go on with {commands}."
    lifecycle.fail(plan, Failure(reason=error.reason, message=message, decision_id=error.decision_id))


def position_with_discarded_effect(position: Position, record: RunRecord, checkpoint_id: str) -> Position:
    """Where a plan is that returns to an effect which was not kept: past that step, which would otherwise run twice."""
    replacements = dict(position.replacements)
    if record.decision_state.script_index is not None:
        replacements[record.decision_state.script_index] = record.decision_id
    after = _position_after(position, record, checkpoint_id)
    return after.replace(replacements=replacements, revived_run_id=record.run.run_id)


def _position_after(position: Position, record: RunRecord, checkpoint_id: str) -> Position:
    state = record.decision_state
    after = position.replace(
        checkpoint_id=checkpoint_id, confidence=min(position.confidence, record.decision.confidence)
    )
    if state.script_index is not None:
        after = after.replace(script_cursor=state.script_index + 1)
    if record.run_state.replayed_run_id:
        after = after.replace(replay_cursor=position.replay_cursor + 1)
    if record.run.left_running:
        after = after.replace(running=(*position.running, record.run.run_id))
    if state.merge and state.merge.new_base:
        after = after.replace(base=state.merge.new_base)
    return after
