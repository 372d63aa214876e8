"""Replaces a decision (mode `revert`), or follows it with another (mode `append`).

A replacement restores the state before the decision. What becomes of the later steps is in `replay.py`. An undo with
`replay` is a replacement by nothing.
"""

from __future__ import annotations

import posixpath
from typing import Any

from takeback.checkpoint.v1.checkpoint_pb2 import RestoreCheckpointResponse
from takeback.plan.v1.action_pb2 import ACTOR_TYPE_SCRIPT
from takeback.plan.v1.decision_pb2 import (
    DECISION_TYPE_CORRECTION,
    DECISION_TYPE_STRATEGY,
    Decision,
    Reasoning,
)
from takeback.plan.v1.history_pb2 import EVENT_TYPE_CORRECTED, Event
from takeback.plan.v1.revision_pb2 import (
    CORRECTION_MODE_APPEND,
    CorrectDecisionRequest,
    CorrectDecisionResponse,
    Correction,
)
from takeback.type.v1.change_pb2 import LAYOUT_FILES, Change
from takeback.type.v1.step_pb2 import Step
from takeback_plan.clients import ServiceClients
from takeback_plan.decision.earlier_runs import EarlierRun
from takeback_plan.decision.reuse import steps_share_state
from takeback_plan.domain.correction_checks import check_correction
from takeback_plan.domain.drift import Drift
from takeback_plan.domain.free_text import check_size
from takeback_plan.domain.intents import Correct
from takeback_plan.domain.position import Position
from takeback_plan.domain.records import PlanRecord, RunRecord
from takeback_plan.domain.state import DecisionState
from takeback_plan.domain.steps import check_background, check_step, is_checkpointable, path_of, resource_for
from takeback_plan.domain.transitions import commands, events, gates, head, lifecycle, proposers
from takeback_plan.domain.wording import decision_label
from takeback_plan.history import navigation, runs
from takeback_plan.history.late_contacts import add_latest_contacts
from takeback_plan.operations import replay
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.own_secrets import hold_to_own_secrets
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.runtime.workspace.processes import notes_on_dry_run, rewind_processes
from takeback_plan.store.plans import PlanStore
from takeback_plan.store.run_log import RunLog
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import FailedPreconditionError, NotFoundError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason


def accept(
    dispatcher: CommandDispatcher, clients: ServiceClients, call: Call, request: CorrectDecisionRequest
) -> CorrectDecisionResponse:
    check_size("guidance", len(request.guidance.encode()))
    store = dispatcher.store
    decision = store.decision(request.decision_id)
    step = request.step if request.HasField("step") else None
    if step is not None:
        check_step(step)
        hold_to_own_secrets([step])
        check_background(step, store.definition(decision.plan_id).action.live)
        resource_for(step, store.definition(decision.plan_id).resources)
    if request.dry_run:
        return _dry_run(store, clients, decision, request)

    def change(tx: PlanTransaction) -> Event:
        target = tx.run_log.decision(decision.decision_id)
        check_correction(tx.plan, target, request)
        proposers.add(tx.plan, [call.by])
        if request.mode == CORRECTION_MODE_APPEND:
            return _append(tx, target, step, request.guidance)
        intent = Correct(
            run_id=target.run.run_id,
            step=request.step.SerializeToString(),
            guidance=request.guidance,
            replay=request.replay,
        )
        return commands.start_intent(tx.plan, intent, f"Correcting {decision_label(decision)}.")

    accepted = dispatcher.accept(call, decision.plan_id, change)
    plan, result = dispatcher.wait_for_result(call, accepted)
    correction = Correction.FromString(result)
    replay.report(store, accepted, correction)
    if request.replay:
        replay.report_net_change(clients, plan, correction)
    return CorrectDecisionResponse(correction=correction, plan=plan)


def preview(
    store: PlanStore,
    clients: ServiceClients,
    plan: PlanRecord,
    target: RunRecord,
    step: Step | None,
    *,
    with_replay: bool,
) -> Correction:
    """Reads checkpoints, and runs nothing. So it takes the replacement to write what the replaced step wrote."""
    with store.run_log() as run_log:
        start = _start_of_replacement(run_log, plan, target)
        later = replay.later_steps(run_log, plan, target, is_asked_for=with_replay)
        left = navigation.left_behind(run_log, plan.plan_id, start.run_id)
        process_notes = notes_on_dry_run(run_log, plan.position, start)

    add_latest_contacts(clients, plan, [each.run for each in left])
    expected = replay.expected_changes(clients, EarlierRun(target))
    if step is not None and is_checkpointable(step) and (path := path_of(step)):
        resource = resource_for(step, store.definition(plan.plan_id).resources)
        expected.append(Change(resource=resource, path=posixpath.normpath(path), layout=LAYOUT_FILES))
    shares_state = steps_share_state(plan, store.definition(plan.plan_id).resources)
    kept = replay.expected_to_be_kept(clients, later, Drift(expected), shares_state)
    replayed = dict.fromkeys(each.decision_id for each in later)
    correction = Correction(
        kept=[each for each in replayed if each in kept],
        rerun=[each for each in replayed if each not in kept],
        superseded=[each.decision_id for each in left if each.decision_id not in replayed],
        side_effects=navigation.side_effects(each for each in left if each.decision_id not in kept),
        process_notes=process_notes,
    )
    if start.checkpoint_id:
        paths, count = clients.changed_paths(plan.public.head_checkpoint_id, start.checkpoint_id)
        correction.changed_paths.extend(paths)
        correction.changed_path_count = count
    return correction


def carry_out(lease: PlanLease, workspace: PlanWorkspace, intent: Correct) -> None:
    fault_point("plan.correction.intended")
    with lease.store.run_log() as run_log:
        target = run_log.run(intent.run_id)
        start = _start_of_replacement(run_log, lease.plan, target)
        later = replay.later_steps(run_log, lease.plan, target, is_asked_for=intent.replay)
    restored = _restore(workspace, target, start)
    fault_point("plan.correction.restored")
    process_notes = rewind_processes(lease, workspace, start, restored.changed_paths) if start.checkpoint_id else []
    with lease.transaction() as tx:
        if later:
            start = start.replace(replay_id=replay.replay_id(lease.plan_id, intent.number))
            tx.run_log.add_replay(start.replay_id, later)
        left = navigation.move_head(tx, start, restored)
        step = Step.FromString(intent.step) if intent.step else None
        if step is None and not intent.guidance:
            decision = _add_removal(tx, target, intent.by)
        else:
            decision = _add_correction(tx, target, step, intent.guidance, intent.by, replacing=True)
        replayed = {each.decision_id for each in later}
        correction = Correction(
            new_decision_id=decision.decision_id,
            superseded=[each.decision_id for each in left if each.decision_id not in replayed],
            changed_paths=restored.changed_paths,
            changed_path_count=restored.changed_path_count,
            side_effects=navigation.side_effects(left),
            saved_checkpoint_id=restored.saved_checkpoint_id,
            process_notes=process_notes,
        )
        commands.finish_intent(tx.plan, correction)
    fault_point("plan.correction.recorded")


def _dry_run(
    store: PlanStore, clients: ServiceClients, decision: Decision, request: CorrectDecisionRequest
) -> CorrectDecisionResponse:
    plan = store.read(decision.plan_id)
    with store.run_log() as run_log:
        target = run_log.decision(decision.decision_id)
    check_correction(plan, target, request)
    if request.mode == CORRECTION_MODE_APPEND:
        return CorrectDecisionResponse(correction=Correction(), plan=plan.public)
    step = request.step if request.HasField("step") else None
    foreseen = preview(store, clients, plan, target, step, with_replay=request.replay)
    return CorrectDecisionResponse(correction=foreseen, plan=plan.public)


def _append(tx: PlanTransaction, target: RunRecord, step: Step | None, guidance: str) -> Event:
    """It restores nothing, so it needs no intent."""
    runs.withdraw_open_run(tx)
    tx.run_log.end_line_at(tx.plan.plan_id, tx.plan.position.run_id)
    head.begin_attempt_at_head(tx.plan)
    event = lifecycle.queue(tx.plan, f"Adding a correction of {decision_label(target.decision)}.")
    decision = _add_correction(tx, target, step, guidance, tx.plan.by, replacing=False)
    commands.keep_result(tx.plan, event.number, Correction(new_decision_id=decision.decision_id))
    return event


def _add_correction(
    tx: PlanTransaction, target: RunRecord, step: Step | None, guidance: str, by: str, *, replacing: bool
) -> Decision:
    """Adds the new strategy, guidance or step after the head, and returns the last decision that this makes."""
    plan = tx.plan
    fields: dict[str, Any] = {"target_decision_id": target.decision_id, "guidance": guidance, "created_by": by}
    question = f"How is {decision_label(target.decision)} to be corrected?"
    head.update_position(plan, guidance=guidance)
    replaces_strategy = replacing and target.decision.type == DECISION_TYPE_STRATEGY
    if replaces_strategy or step is None:
        reasoning = Reasoning(question=question, chosen_option=guidance, rationale=guidance)
        if replaces_strategy:
            decision = runs.new_decision(plan, DECISION_TYPE_STRATEGY, "strategy", reasoning=reasoning, **fields)
        else:
            decision = runs.new_decision(plan, DECISION_TYPE_CORRECTION, "correction", reasoning=reasoning, **fields)
        runs.record_without_running(tx, decision)
        gates.align_phase(plan)
    if step is not None:
        index = target.decision_state.script_index if replacing else None
        state = DecisionState(scripted=plan.public.actor == ACTOR_TYPE_SCRIPT, script_index=index)
        decision = runs.open_step(tx, step, Reasoning(question=question, rationale=guidance), state, **fields)
        if index is not None:
            head.update_position(plan, replacements=plan.position.replacements | {index: decision.decision_id})
    verb = "replaced" if replacing else "followed"
    message = f"{decision_label(target.decision)} is {verb} by {decision_label(decision)}."
    events.emit(plan, EVENT_TYPE_CORRECTED, message, actor=by, decision_id=target.decision_id)
    return decision


def _add_removal(tx: PlanTransaction, target: RunRecord, by: str) -> Decision:
    """Records that the target is taken out. In a script, this decision takes the step's place."""
    plan = tx.plan
    name = f"undo {target.decision.name}"
    decision = runs.new_decision(
        plan, DECISION_TYPE_CORRECTION, name, target_decision_id=target.decision_id, created_by=by
    )
    runs.record_without_running(tx, decision)
    index = target.decision_state.script_index
    if index is not None:
        head.update_position(plan, replacements=plan.position.replacements | {index: decision.decision_id})
    message = f"{decision_label(target.decision)} is taken out."
    events.emit(plan, EVENT_TYPE_CORRECTED, message, actor=by, decision_id=target.decision_id)
    return decision


def _start_of_replacement(run_log: RunLog, plan: PlanRecord, target: RunRecord) -> Position:
    before = target.run_state.before
    from_the_start = target.decision.type == DECISION_TYPE_STRATEGY or not before.checkpoint_id
    if from_the_start and plan.executor.first_checkpoint_id:
        first = run_log.restore_point(plan.plan_id, plan.executor.first_checkpoint_id).position
        before = before.replace(checkpoint_id=first.checkpoint_id, base=first.base)
    return before.replace(replacements=plan.position.replacements).without_replay()


def _restore(workspace: PlanWorkspace, target: RunRecord, start: Position) -> RestoreCheckpointResponse:
    if not start.checkpoint_id:  # Only the strategy is recorded so far, and there is no workspace yet.
        return RestoreCheckpointResponse()
    workspace.ensure_open()
    try:
        return workspace.restore_for_intent(start.checkpoint_id)
    except NotFoundError as error:
        if error.reason != Reason.CHECKPOINT_NOT_FOUND:
            raise
        raise FailedPreconditionError(
            Reason.CHECKPOINT_MISSING,
            f"Cannot correct {decision_label(target.decision)}: its checkpoint {start.checkpoint_id} is missing. "
            "Nothing was changed. Use mode `append` instead.",
        ) from None
