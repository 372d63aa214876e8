"""Carries out rollbacks, corrections, undos, rebases, forks and reverts."""

from __future__ import annotations

from takeback.checkpoint.v1.checkpoint_pb2 import CHECKPOINT_TYPE_MANUAL, RestoreCheckpointResponse
from takeback.checkpoint.v1.retention_pb2 import PinCheckpointsRequest
from takeback.plan.v1 import decision_pb2, history_pb2, plan_pb2
from takeback.plan.v1.action_pb2 import ACTOR_TYPE_EXTERNAL, ACTOR_TYPE_SCRIPT
from takeback.plan.v1.decision_pb2 import Reasoning
from takeback.plan.v1.revision_pb2 import Correction, RollbackPlanResponse
from takeback.type.v1.step_pb2 import Step
from takeback_plan import recording, rewinding
from takeback_plan.domain.state import Correct, Fork, Merge, Position, Rebase, Revert, Rollback, RunRecord, Task, Undo
from takeback_plan.domain.wording import conflicts_in_words, named, short, some
from takeback_plan.effects import wrote
from takeback_plan.executor.session import Session
from takeback_plan.executor.workspace import Workspace
from takeback_plan.store.edit import Edit
from takeback_shared.errors import FailedPreconditionError, NotFoundError
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id
from takeback_shared.reasons import Reason

_PINS_PER_CALL = 1000


def roll_back(session: Session, workspace: Workspace, intent: Rollback) -> None:
    fault_point("plan.rollback.intended")
    workspace.ready()
    restored = workspace.go_to(intent.checkpoint_id)
    fault_point("plan.rollback.restored")
    with session.edit() as edit:
        left = _leave(edit, rewinding.destination(edit.history, edit.plan, intent.checkpoint_id), restored)
        edit.emit(
            history_pb2.EVENT_TYPE_ROLLED_BACK,
            f"Rolled back to {short(intent.checkpoint_id)}. The state before is {short(restored.saved_checkpoint_id)}.",
            actor=intent.by,
            checkpoint_id=intent.checkpoint_id,
        )
        edit.conclude(
            RollbackPlanResponse(
                checkpoint_id=restored.checkpoint_id,
                saved_checkpoint_id=restored.saved_checkpoint_id,
                changed_paths=restored.changed_paths,
                changed_path_count=restored.changed_path_count,
                superseded=[each.run.decision_id for each in left],
                side_effects=rewinding.side_effects(left),
            )
        )
        _wait_there(edit)
    fault_point("plan.rollback.recorded")


def correct(session: Session, workspace: Workspace, intent: Correct) -> None:
    fault_point("plan.correction.intended")
    with session.store.history() as history:
        target = history.run(intent.run_id)
        start = rewinding.start_of(history, session.plan, target)
        later = rewinding.later_work(history, session.plan, target)
    restored = _restore_for_correction(workspace, target, start)
    fault_point("plan.correction.restored")
    with session.edit() as edit:
        replay_id = f"{session.plan_id}-{intent.number}"
        edit.history.add_replay(replay_id, later)
        left = _leave(edit, start.but(replay_id=replay_id if later else ""), restored)
        step = Step.FromString(intent.step) if intent.step else None
        replayed = {each.run.decision_id for each in later}
        edit.conclude(
            Correction(
                new_decision_id=add_correction(edit, target, step, intent.guidance, intent.by, replacing=True),
                superseded=[each.run.decision_id for each in left if each.run.decision_id not in replayed],
                changed_paths=restored.changed_paths,
                changed_path_count=restored.changed_path_count,
                side_effects=rewinding.side_effects(left),
                saved_checkpoint_id=restored.saved_checkpoint_id,
            )
        )
    fault_point("plan.correction.recorded")


def add_correction(edit: Edit, target: RunRecord, step: Step | None, guidance: str, by: str, *, replacing: bool) -> str:
    """Adds a correction after the head, and returns its decision's id."""
    details = {"target_decision_id": target.run.decision_id, "guidance": guidance, "created_by": by}
    reasoning = Reasoning(question=f"How is {named(target.decision)} to be corrected?", rationale=guidance)
    edit.move(edit.work.position.but(guidance=guidance))
    new_strategy = replacing and target.decision.type == decision_pb2.DECISION_TYPE_STRATEGY
    if new_strategy or step is None:
        kind = decision_pb2.DECISION_TYPE_STRATEGY if new_strategy else decision_pb2.DECISION_TYPE_CORRECTION
        decision = recording.new_decision(edit, kind, "strategy" if new_strategy else "correction", **details)
        decision.reasoning.CopyFrom(reasoning)
        decision.reasoning.chosen_option = guidance
        recording.note(edit, decision)
        edit.align_phase()
    if step is not None:
        index = target.notes.task.script_index if replacing else None
        task = Task(scripted=edit.view.actor == ACTOR_TYPE_SCRIPT, script_index=index)
        decision = recording.propose(edit, step, reasoning, task, **details).decision
        if index is not None:
            position = edit.work.position
            edit.move(position.but(replacements={**position.replacements, index: decision.decision_id}))
    message = f"{named(target.decision)} is {'replaced' if replacing else 'followed'} by {named(decision)}."
    edit.emit(history_pb2.EVENT_TYPE_CORRECTED, message, actor=by, decision_id=target.run.decision_id)
    return decision.decision_id


def undo(session: Session, workspace: Workspace, intent: Undo) -> None:
    workspace.ready()
    target = session.run(intent.run_id)
    before, after = target.run.before_checkpoint_id, target.run.after_checkpoint_id
    later = [each for each in session.line(target.depth) if each.stands and each.run.before_checkpoint_id]
    trial = workspace.merge(after, before, dry_run=True)
    if conflicts := trial.conflicts:
        rivals = [
            named(each.decision)
            for each in later
            if any(wrote(session.downstream, each, conflict.resource, conflict.path) for conflict in conflicts[:20])
        ]
        raise FailedPreconditionError(
            Reason.UNDO_CONFLICT,
            f"Cannot undo {named(target.decision)}: {conflicts_in_words(conflicts)}, last by "
            f"{some(rivals[::-1]) or 'other work'}. Nothing was changed. Undo that first, or use "
            f"`takeback plan correct {short(target.run.decision_id)} --mode revert`.",
        )
    result = Correction(
        kept=[each.run.decision_id for each in later],
        changed_paths=trial.changed_paths,
        changed_path_count=trial.changed_path_count,
        side_effects=rewinding.side_effects([target]),
    )
    assert intent.fallback is not None
    with session.edit() as edit:
        if intent.dry_run:
            edit.conclude(result)
            edit.return_to(intent.fallback, "The dry run changed nothing.")
            return
        edit.view.attempt += 1
        name, target_id = f"undo {target.decision.name}", target.run.decision_id
        decision = recording.new_decision(
            edit, decision_pb2.DECISION_TYPE_UNDO, name, target_decision_id=target_id, created_by=intent.by
        )
        edit.emit(
            history_pb2.EVENT_TYPE_CORRECTED,
            f"Undoing {named(target.decision)}.",
            actor=intent.by,
            decision_id=target_id,
        )
        recording.begin(edit, decision, Task())
        result.new_decision_id, result.saved_checkpoint_id = decision.decision_id, edit.view.head_checkpoint_id
        edit.conclude(result)
        edit.view.phase, edit.work.interlude = plan_pb2.PHASE_EXECUTE, intent.fallback
    fault_point("plan.correction.undo_recorded")


def rebase(session: Session, workspace: Workspace, intent: Rebase) -> None:
    workspace.ready()
    session.report("Reading the resources' present state.")
    with workspace.scratch() as scratch:
        base = scratch.snapshot_as_base()
        fault_point("plan.rebase.base_taken")
    with session.edit() as edit:
        # Rolling back to the new base starts the plan's work over on it.
        first, _ = edit.history.mark(session.plan_id, edit.work.first_checkpoint_id)
        edit.mark(first.but(checkpoint_id=base.checkpoint_id, base=base))
        decision = recording.new_decision(edit, decision_pb2.DECISION_TYPE_REBASE, "rebase", created_by=intent.by)
        recording.begin(edit, decision, Task(merge=Merge(new_base=base)))
        edit.conclude(Correction(new_decision_id=decision.decision_id))
        edit.view.phase, edit.work.interlude = plan_pb2.PHASE_EXECUTE, intent.fallback
    fault_point("plan.rebase.recorded")


def fork(session: Session, workspace: Workspace, intent: Fork) -> None:
    with session.store.history() as history:
        inherited = [position.checkpoint_id for position, _ in history.marks(session.plan_id)]
    _pin(session, inherited)
    if not session.work.line_time:
        session.report("Making the workspace.")
    workspace.ready()
    start = workspace.snapshot(CHECKPOINT_TYPE_MANUAL).checkpoint
    fault_point("plan.fork.taken")
    with session.edit() as edit:
        edit.reach(start.checkpoint_id)
        edit.work.intent = None
        _wait_there(edit)
    fault_point("plan.fork.recorded")


def revert(session: Session, workspace: Workspace, intent: Revert) -> None:
    _pin(session, [intent.merge.from_checkpoint_id, intent.merge.to_checkpoint_id])
    workspace.ready()
    with session.edit() as edit:
        name = f"revert {short(edit.view.reverts_plan_id)}"
        decision = recording.new_decision(edit, decision_pb2.DECISION_TYPE_REVERT, name, created_by=intent.by)
        recording.begin(edit, decision, Task(scripted=True, merge=intent.merge))
        edit.work.intent = None
    fault_point("plan.revert.recorded")


def _restore_for_correction(workspace: Workspace, target: RunRecord, start: Position) -> RestoreCheckpointResponse:
    if not start.checkpoint_id:  # Only the strategy is recorded so far, and there is no workspace yet.
        return RestoreCheckpointResponse()
    workspace.ready()
    try:
        return workspace.go_to(start.checkpoint_id)
    except NotFoundError as error:
        if error.reason != Reason.CHECKPOINT_NOT_FOUND:
            raise
        raise FailedPreconditionError(
            Reason.CHECKPOINT_MISSING,
            f"Cannot correct {named(target.decision)}: its checkpoint {start.checkpoint_id} is missing. "
            "Nothing was changed. Use `--mode append` instead.",
        ) from None


def _leave(edit: Edit, position: Position, restored: RestoreCheckpointResponse) -> list[RunRecord]:
    """Moves the head, and returns the runs that it leaves behind."""
    if restored.saved_checkpoint_id:
        edit.mark(edit.work.position.but(checkpoint_id=restored.saved_checkpoint_id), saved=True)
        edit.work.dirty, edit.work.question = False, None
    edit.warn(restored.warnings)
    recording.withdraw(edit)
    left = rewinding.left_behind(edit.history, edit.view.plan_id, position.run_id)
    edit.history.switch_line(edit.view.plan_id, position.run_id)
    edit.move(position)
    edit.align_phase()
    edit.work.retry_head = False
    edit.view.attempt += 1
    return left


def _wait_there(edit: Edit) -> None:
    if edit.view.actor == ACTOR_TYPE_EXTERNAL:
        edit.wait_for_input()
    else:
        edit.wait(plan_pb2.WAIT_REASON_ROLLED_BACK, f"Go on with `takeback plan execute {short(edit.view.plan_id)}`.")


def _pin(session: Session, checkpoint_ids: list[str]) -> None:
    for start in range(0, len(checkpoint_ids), _PINS_PER_CALL):
        some_ids = checkpoint_ids[start : start + _PINS_PER_CALL]
        request = PinCheckpointsRequest(request_id=new_id(), plan_id=session.plan_id, checkpoint_ids=some_ids)
        session.call(session.downstream.retention.PinCheckpoints, request)
        fault_point("plan.pins.placed")
