"""How runs begin and end in a plan's history, and what each ending means for the plan."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from google.protobuf.json_format import MessageToDict

from takeback.plan.v1 import decision_pb2, history_pb2, plan_pb2
from takeback.plan.v1.action_pb2 import ACTOR_TYPE_EXTERNAL
from takeback.plan.v1.decision_pb2 import Decision, DecisionType, Reasoning, Run, RunStatus
from takeback.plan.v1.plan_pb2 import Failure, Plan
from takeback.type.v1.step_pb2 import Step
from takeback_plan.domain.state import Notes, Position, RunRecord, Task
from takeback_plan.domain.steps import describe
from takeback_plan.domain.wording import named, one_line, short
from takeback_plan.store.edit import Edit
from takeback_shared import clock
from takeback_shared.ids import new_id


def new_decision(edit: Edit, kind: DecisionType.ValueType, name: str, **details: Any) -> Decision:
    return Decision(
        decision_id=new_id(),
        plan_id=edit.view.plan_id,
        type=kind,
        name=name,
        create_time=clock.timestamp(clock.now()),
        **{"confidence": 1, "created_by": edit.by, **details},
    )


def note(edit: Edit, decision: Decision, task: Task | None = None) -> None:
    """Records a decision that has nothing to run."""
    record = _new_run(edit, decision, task or Task())
    record.run.status = decision_pb2.RUN_STATUS_SUCCEEDED
    record.run.end_time.CopyFrom(record.run.start_time)
    edit.history.add([record], new_decisions=True)
    _advance(edit, record)
    if decision.type in (decision_pb2.DECISION_TYPE_PROMPT, decision_pb2.DECISION_TYPE_STRATEGY):
        is_strategy = decision.type == decision_pb2.DECISION_TYPE_STRATEGY
        edit.move(edit.work.position.but(parent_decision_id=decision.decision_id, has_strategy=is_strategy))


def propose(edit: Edit, step: Step, reasoning: Reasoning, task: Task, **details: Any) -> RunRecord:
    """Begins a new tool call."""
    edit.view.decision_count += 1
    decision = new_decision(
        edit,
        decision_pb2.DECISION_TYPE_TOOL_INVOCATION,
        one_line(step.name, 200) or describe(step),
        step=step,
        reasoning=reasoning,
        confidence=step.confidence if step.HasField("confidence") else float(task.scripted),
        **details,
    )
    decision.reasoning.chosen_option = reasoning.chosen_option or describe(step)
    effect_key = ""
    if step.network:
        # An actor proposes a step anew after a rollback, and in a fork. To the outside world it is the same one.
        # The digest is stored, and protobuf's bytes may differ between its releases. Its JSON mapping does not.
        digest = hashlib.sha256(json.dumps(MessageToDict(step), sort_keys=True).encode()).hexdigest()
        in_script = f"{edit.work.lineage_id}:{task.script_index}:{digest}"
        effect_key = in_script if task.scripted else task.call or decision.decision_id
    return begin(edit, decision, task.but(ordinal=edit.view.decision_count, effect_key=effect_key))


def begin(edit: Edit, decision: Decision, task: Task) -> RunRecord:
    """Opens the first run of a new decision."""
    return _open(edit, _new_run(edit, decision, task), new_decision=True)


def repeat(edit: Edit, earlier: RunRecord) -> None:
    """Opens a run that keeps the effect of one that a correction took back, or runs it again."""
    position = edit.work.position
    if position.cursor < earlier.notes.before.cursor:
        # A replacement that failed or was withdrawn is in no replay, and must not be passed over.
        owed = edit.history.decision(position.replacements[position.cursor]).decision
        propose(edit, owed.step, owed.reasoning, Task(scripted=True, script_index=position.cursor))
        return
    record = _new_run(edit, earlier.decision, earlier.notes.task)
    record.notes.repeats = earlier.run.run_id
    # A decision has at most one run in the line. If a failed try stays there, this one goes on under a new id.
    tried = edit.history.decision(earlier.decision.decision_id).live
    if tried:
        record.decision.decision_id = record.run.decision_id = new_id()
    _open(edit, record, new_decision=tried)


def retry(edit: Edit, failed: RunRecord, *, interruptions: int = 0) -> None:
    """Opens a run in the place of the head, which did not succeed."""
    before = failed.notes.before
    edit.history.switch_line(edit.view.plan_id, before.run_id)
    edit.move(edit.work.position.but(run_id=before.run_id, depth=before.depth))
    record = _new_run(edit, failed.decision, failed.notes.task)
    cut_short = failed.run.status == decision_pb2.RUN_STATUS_INTERRUPTED
    record.run.retry = failed.run.retry + (bool(failed.run.before_checkpoint_id) and not cut_short)
    record.notes.repeats, record.notes.interruptions = failed.notes.repeats, interruptions or int(cut_short)
    if cut_short and not failed.had_side_effects:
        record.run.gate, record.run.answered_by = failed.run.gate, failed.run.answered_by
    _open(edit, record, new_decision=False)


def finish(edit: Edit, record: RunRecord, status: RunStatus.ValueType, output: bytes = b"") -> None:
    """Ends the open run, and makes it the head. A run with an error has left no effect."""
    run = record.run
    run.status, run.restored = status, run.HasField("error")
    if run.restored:
        run.error.decision_id = run.decision_id
    record.notes.before = edit.work.position
    _close(edit, record, output)
    _advance(edit, record)


def withdraw(edit: Edit) -> None:
    """Ends the open run, if there is one, and leaves the head where it is."""
    if edit.work.open_run_id:
        record = edit.history.run(edit.work.open_run_id)
        record.run.status = decision_pb2.RUN_STATUS_WITHDRAWN
        _close(edit, record)
    edit.work.interlude = None


def go_on(edit: Edit, record: RunRecord) -> None:
    """Settles the plan after a finished run, unless its actor is to be asked for more."""
    if not record.stands and (record.notes.task.scripted or record.notes.repeats):
        stop(edit, record)
        return
    interlude, edit.work.interlude = edit.work.interlude, None
    if edit.view.actor == ACTOR_TYPE_EXTERNAL:
        edit.wait_for_input()
    elif interlude is not None:
        halted = Plan.FromString(interlude).state in (plan_pb2.PLAN_STATE_ERRORED, plan_pb2.PLAN_STATE_WAITING)
        if halted or not record.stands:
            edit.return_to(interlude, "The plan stands as it did before.")


def stop(edit: Edit, record: RunRecord) -> None:
    """Leaves the plan errored at this run, which `execute` then retries."""
    edit.work.retry_head = True
    error, plan = record.run.error, short(edit.view.plan_id)
    retry_it = "" if record.run.status == decision_pb2.RUN_STATUS_REFUSED else f"`takeback plan execute {plan}` or "
    onward = f"Go on with {retry_it}`takeback plan correct {short(record.run.decision_id)}`."
    edit.fail(Failure(reason=error.reason, message=f"{error.message} {onward}", decision_id=error.decision_id))


def with_discarded_effect(position: Position, record: RunRecord, checkpoint_id: str) -> Position:
    """Where a plan is that returns to an effect which was not kept: past that step, which would otherwise run twice."""
    index = record.notes.task.script_index
    owed = {} if index is None else {index: record.run.decision_id}
    past = _past(position, record, checkpoint_id)
    return past.but(replacements={**position.replacements, **owed}, revived_run_id=record.run.run_id)


def _new_run(edit: Edit, decision: Decision, task: Task) -> RunRecord:
    run = Run(
        run_id=new_id(),
        parent_run_id=edit.work.position.run_id,
        decision_id=decision.decision_id,
        attempt=edit.view.attempt,
        status=decision_pb2.RUN_STATUS_PENDING,
        token_count=task.tokens,
        start_time=clock.timestamp(clock.now()),
    )
    return RunRecord(run, decision, Notes(task=task, before=edit.work.position), live=True)


def _open(edit: Edit, record: RunRecord, *, new_decision: bool) -> RunRecord:
    edit.history.add([record], new_decisions=new_decision)
    edit.work.open_run_id, edit.work.retry_head = record.run.run_id, False
    return record


def _close(edit: Edit, record: RunRecord, output: bytes = b"") -> None:
    run = record.run
    run.end_time.FromMicroseconds(clock.now())
    edit.history.update(record, output)
    edit.work.open_run_id = ""
    outcome = "was kept" if run.kept_from else RunStatus.Name(run.status).removeprefix("RUN_STATUS_").lower()
    message = run.error.message or f"{named(record.decision)}: {outcome}."
    edit.emit(history_pb2.EVENT_TYPE_RUN_FINISHED, message, decision_id=run.decision_id, run=run)


def _advance(edit: Edit, record: RunRecord) -> None:
    position = edit.work.position.but(run_id=record.run.run_id, depth=record.depth)
    after = record.run.after_checkpoint_id
    if record.stands:
        position = _past(position, record, after or position.checkpoint_id)
    edit.move(position)
    if after:
        edit.mark(position if record.stands else with_discarded_effect(position, record, after))


def _past(position: Position, record: RunRecord, checkpoint_id: str) -> Position:
    task = record.notes.task
    return position.but(
        checkpoint_id=checkpoint_id,
        confidence=min(position.confidence, record.decision.confidence),
        cursor=position.cursor if task.script_index is None else task.script_index + 1,
        replay_cursor=position.replay_cursor + bool(record.notes.repeats),
        base=task.merge.new_base if task.merge and task.merge.new_base else position.base,
    )
