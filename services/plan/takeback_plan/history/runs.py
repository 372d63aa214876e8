"""Opens and ends runs: each function writes the run log, and moves the plan to match."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from google.protobuf.json_format import MessageToDict

from takeback.plan.v1 import decision_pb2
from takeback.plan.v1.decision_pb2 import Decision, DecisionType, Reasoning, Run, RunStatus
from takeback.plan.v1.plan_pb2 import Failure
from takeback.type.v1.step_pb2 import Step
from takeback_plan.domain.records import PlanDraft, PlanRecord, RunRecord, needs_side_effects
from takeback_plan.domain.state import DecisionState, RunState
from takeback_plan.domain.steps import describe, has_own_hosts
from takeback_plan.domain.transitions import decisions, head, placement
from takeback_plan.domain.wording import decision_label
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared import clock
from takeback_shared.ids import new_id
from takeback_shared.text import one_line

MAX_NAME_CHARACTERS = 200


def new_decision(
    plan: PlanDraft,
    kind: DecisionType.ValueType,
    name: str,
    *,
    confidence: float = 1,
    created_by: str | None = None,
    **fields: Any,
) -> Decision:
    return _decision(plan, kind, name, confidence, plan.by if created_by is None else created_by, **fields)


def _decision(
    plan: PlanRecord, kind: DecisionType.ValueType, name: str, confidence: float, created_by: str, **fields: Any
) -> Decision:
    return Decision(
        decision_id=new_id(),
        plan_id=plan.plan_id,
        type=kind,
        name=name,
        create_time=clock.timestamp(clock.now()),
        confidence=confidence,
        created_by=created_by,
        **fields,
    )


def record_without_running(tx: PlanTransaction, decision: Decision, state: DecisionState | None = None) -> None:
    """For a decision that has nothing to run: a prompt, a rule, a strategy or guidance."""
    record = _new_run(tx.plan, decision, state or DecisionState())
    record.run.status = decision_pb2.RUN_STATUS_SUCCEEDED
    record.run.end_time.CopyFrom(record.run.start_time)
    tx.run_log.add([record], new_decisions=True)
    decisions.advance_head(tx.plan, record)
    if decision.type in (decision_pb2.DECISION_TYPE_PROMPT, decision_pb2.DECISION_TYPE_STRATEGY):
        is_strategy = decision.type == decision_pb2.DECISION_TYPE_STRATEGY
        head.update_position(tx.plan, parent_decision_id=decision.decision_id, has_strategy=is_strategy)


def new_run_without_step(plan: PlanRecord, kind: DecisionType.ValueType, name: str, created_by: str) -> RunRecord:
    """A run from the plan's position, for `insert_ended_run`. It is not stored yet."""
    record = _new_run(plan, _decision(plan, kind, name, 1, created_by), DecisionState())
    record.run.before_checkpoint_id = plan.position.checkpoint_id
    return record


def insert_ended_run(tx: PlanTransaction, record: RunRecord, status: RunStatus.ValueType) -> None:
    """Makes it the head. If a run is open, and so has not started, that now comes after it."""
    _set_status(record, status)
    record.run.end_time.FromMicroseconds(clock.now())
    tx.run_log.add([record], new_decisions=True)
    decisions.insert_before_open_run(tx.plan, record)
    if tx.plan.executor.open_run_id:
        waiting = tx.run_log.run(tx.plan.executor.open_run_id)
        waiting.run.parent_run_id = record.run.run_id
        waiting.run_state.before = tx.plan.position
        tx.run_log.move(waiting)


def open_step(tx: PlanTransaction, step: Step, reasoning: Reasoning, state: DecisionState, **fields: Any) -> Decision:
    """Makes a new decision of a tool call, and opens its first run."""
    ordinal = decisions.count_decision(tx.plan)
    default_confidence = 1 if state.scripted else 0
    decision = new_decision(
        tx.plan,
        decision_pb2.DECISION_TYPE_TOOL_INVOCATION,
        one_line(step.name, MAX_NAME_CHARACTERS) or describe(step),
        step=step,
        reasoning=reasoning,
        confidence=step.confidence if step.HasField("confidence") else default_confidence,
        **fields,
    )
    decision.reasoning.chosen_option = reasoning.chosen_option or describe(step)
    state = state.replace(has_own_hosts=has_own_hosts(step, tx.resources()) if step.allow_hosts else None)
    open_first_run(tx, decision, state.replace(ordinal=ordinal, effect_key=_effect_key(tx.plan, decision, state)))
    return decision


def open_first_run(tx: PlanTransaction, decision: Decision, state: DecisionState) -> None:
    _open(tx, _new_run(tx.plan, decision, state), new_decision=True)


def open_replay(tx: PlanTransaction, earlier: RunRecord) -> None:
    """Opens a run that keeps the effect of one that a correction took back, or runs it again."""
    position = tx.plan.position
    if would_pass_over_a_step(position.script_cursor, earlier):
        # A replacement that failed or was withdrawn is in no replay, and must not be passed over.
        skipped = tx.run_log.decision(position.replacements[position.script_cursor]).decision
        if not skipped.HasField("step"):  # An undo has taken it out of the script.
            head.update_position(tx.plan, script_cursor=position.script_cursor + 1)
            return
        state = DecisionState(scripted=True, script_index=position.script_cursor)
        open_step(tx, skipped.step, skipped.reasoning, state)
        return
    record = new_replay(tx.plan, earlier)
    # A decision has at most one run in the line. If a failed try stays there, this one goes on under a new id.
    was_tried = tx.run_log.decision(earlier.decision_id).live
    if was_tried:
        record.decision.decision_id = new_id()
        record.run.decision_id = record.decision.decision_id
    _open(tx, record, new_decision=was_tried)


def would_pass_over_a_step(script_cursor: int, earlier: RunRecord) -> bool:
    return script_cursor < earlier.run_state.before.script_cursor


def new_replay(plan: PlanRecord, earlier: RunRecord) -> RunRecord:
    """A run of the same decision from the plan's position. It is not stored yet."""
    record = _new_run(plan, earlier.decision, earlier.decision_state)
    record.run_state.replayed_run_id = earlier.run.run_id
    return record


def pass_through_run(plan: PlanDraft, record: RunRecord, status: RunStatus.ValueType) -> None:
    """Opens, starts and ends a new run whose outcome is known already. The caller adds it to the log."""
    decisions.open_run(plan, record)
    decisions.start_run(plan, record)
    _end(plan, record, status)


def open_retry(tx: PlanTransaction, failed: RunRecord, *, interruptions: int = 0) -> None:
    """Opens a run in the place of the head, which did not succeed."""
    before = failed.run_state.before
    tx.run_log.end_line_at(tx.plan.plan_id, before.run_id)
    head.update_position(tx.plan, run_id=before.run_id, depth=before.depth)
    record = _new_run(tx.plan, failed.decision, failed.decision_state)
    record.run.retry = failed.run.retry
    record.run_state.earlier_hosts = failed.contacted_hosts
    record.run_state.replayed_run_id = failed.run_state.replayed_run_id
    if failed.run.status == decision_pb2.RUN_STATUS_INTERRUPTED:
        record.run_state.interruptions = max(interruptions, 1)
        if not failed.had_side_effects:  # Its approval still holds.
            record.run.gate = failed.run.gate
            record.run.answered_by = failed.run.answered_by
    else:
        record.run_state.interruptions = interruptions
        if failed.started:
            record.run.retry += 1
    _open(tx, record, new_decision=False)


def end_run(tx: PlanTransaction, record: RunRecord, status: RunStatus.ValueType, output: bytes = b"") -> None:
    """Ends the open run, and makes it the head.

    A run with an error has left no effect, which the API calls `restored`. A command that only exited with a failing
    status has no error, and its effect stays.
    """
    tx.run_log.add_output(record, output)
    _end(tx.plan, record, status)
    tx.run_log.update(record)


def abandon_run(tx: PlanTransaction, record: RunRecord, reason: str, cause: str) -> None:
    """Ends an open run that cannot be finished. If its tool had started, the workspace is restored before any use."""
    if record.run.status == decision_pb2.RUN_STATUS_RUNNING:
        placement.mark_dirty(tx.plan)
        status = decision_pb2.RUN_STATUS_INTERRUPTED
        what = "was cut short"
    else:
        status = decision_pb2.RUN_STATUS_FAILED
        what = "did not run"
    record.run.error.CopyFrom(Failure(reason=reason, message=f"Step {decision_label(record.decision)} {what}: {cause}"))
    end_run(tx, record, status)


def withdraw_open_run(tx: PlanTransaction) -> None:
    """Ends the open run, if there is one, and leaves the head where it is."""
    if tx.plan.executor.open_run_id:
        record = tx.run_log.run(tx.plan.executor.open_run_id)
        record.run.status = decision_pb2.RUN_STATUS_WITHDRAWN
        _close(tx.plan, record)
        tx.run_log.update(record)
    decisions.forget_added_step(tx.plan)


def _set_status(record: RunRecord, status: RunStatus.ValueType) -> None:
    run = record.run
    run.status = status
    if run.HasField("error"):
        run.restored = True
        run.error.decision_id = run.decision_id


def _effect_key(plan: PlanDraft, decision: Decision, state: DecisionState) -> str:
    """An actor proposes a step anew after a rollback, and in a fork. To the outside world it is the same one."""
    if not needs_side_effects(decision.step, state):
        return ""
    if not state.scripted:
        return state.model_call or decision.decision_id
    # The digest is stored, and protobuf's bytes may differ between its releases. Its JSON mapping does not.
    step = json.dumps(MessageToDict(decision.step), sort_keys=True)
    return f"{plan.executor.lineage_id}:{state.script_index}:{hashlib.sha256(step.encode()).hexdigest()}"


def _new_run(plan: PlanRecord, decision: Decision, state: DecisionState) -> RunRecord:
    run = Run(
        run_id=new_id(),
        parent_run_id=plan.position.run_id,
        decision_id=decision.decision_id,
        attempt=plan.public.attempt,
        status=decision_pb2.RUN_STATUS_PENDING,
        token_count=state.tokens,
        start_time=clock.timestamp(clock.now()),
    )
    return RunRecord(run, decision, RunState(decision=state, before=plan.position), live=True)


def _open(tx: PlanTransaction, record: RunRecord, *, new_decision: bool) -> None:
    tx.run_log.add([record], new_decisions=new_decision)
    decisions.open_run(tx.plan, record)


def _end(plan: PlanDraft, record: RunRecord, status: RunStatus.ValueType) -> None:
    _set_status(record, status)
    record.run_state.before = plan.position
    _close(plan, record)
    decisions.advance_head(plan, record)


def _close(plan: PlanDraft, record: RunRecord) -> None:
    record.run.end_time.FromMicroseconds(clock.now())
    decisions.close_run(plan, record)
