"""Rebases a plan that has a rehearsal. Nothing can be merged into a copy, so it gets a new one and its steps run again.

The plan goes back to before its steps. There, one decision brings in the new copy and people's changes to files. The
steps then follow as a replay, as they do after a correction.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from takeback.checkpoint.v1.checkpoint_pb2 import CHECKPOINT_TYPE_AFTER_DECISION
from takeback.plan.v1 import decision_pb2
from takeback.plan.v1.action_pb2 import ACTOR_TYPE_LLM
from takeback.plan.v1.history_pb2 import EVENT_TYPE_PROGRESS
from takeback.plan.v1.plan_pb2 import WAIT_REASON_ROLLED_BACK, Plan
from takeback.plan.v1.revision_pb2 import Correction
from takeback_plan.decision.conflicts import conflicts_after_run
from takeback_plan.decision.handover import PATHS_KEPT
from takeback_plan.decision.merges import merge_in
from takeback_plan.domain.applied_parts import holds_every_part, last_apply_id
from takeback_plan.domain.correction_checks import undos_in_force
from takeback_plan.domain.intents import Rebase
from takeback_plan.domain.position import Base, Merge, Position
from takeback_plan.domain.records import PlanRecord, RunRecord
from takeback_plan.domain.state import DecisionState
from takeback_plan.domain.transitions import apply_phases, commands, decisions, events, head, lifecycle, placement
from takeback_plan.domain.wording import decision_label, join_first
from takeback_plan.history import navigation, runs
from takeback_plan.operations import replay
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.runtime.workspace.processes import rewind_processes
from takeback_plan.store import turns
from takeback_plan.store.run_log import RunLog
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id, short_id
from takeback_shared.paths import full_path, paths_in_message
from takeback_shared.reasons import Reason


def check(plan: PlanRecord) -> None:
    if plan.public.actor == ACTOR_TYPE_LLM and not plan.position.summary:
        raise FailedPreconditionError(
            Reason.NOT_REBASABLE,
            "A rebase would run this plan's steps again, and its model is in the middle of them. "
            f"Let it finish with `takeback plan execute {short_id(plan.plan_id)}`, then rebase.",
        )


def carry_out(lease: PlanLease, workspace: PlanWorkspace, intent: Rebase) -> None:
    """One commit records it all. Until then the workspace is marked dirty, so a failure leaves the plan as it was."""
    workspace.ensure_open()
    with lease.store.run_log() as run_log:
        start, later = _start_and_later_steps(run_log, lease.plan)
    _require_nothing_committed(lease, later)
    base = _take_new_base(lease, workspace)
    warnings = list(_warnings(lease, later, base))
    with lease.transaction() as tx:
        placement.mark_dirty(tx.plan)

    restored = workspace.restore_for_intent(start.checkpoint_id)
    workspace.restore_rehearsals(base.checkpoint_id)
    merged = merge_in(lease, workspace, Merge(new_base=base))
    if merged.failure:
        raise FailedPreconditionError(merged.failure.reason, f"The rebase {merged.failure.message}")
    record = _capture(lease, workspace, start, base, intent.by)
    conflicts = conflicts_after_run(lease.clients, start.conflicts, record, merged.conflicts)
    fault_point("plan.rebase.written")
    process_notes = rewind_processes(lease, workspace, start, restored.changed_paths)

    with lease.transaction() as tx:
        # Rolling back to the new base starts the plan's work over on it.
        first = tx.run_log.restore_point(lease.plan_id, tx.plan.executor.first_checkpoint_id).position
        head.add_restore_point(tx.plan, first.replace(checkpoint_id=base.checkpoint_id, base=base))
        left = navigation.move_head(tx, start, restored)
        record.run.attempt = tx.plan.public.attempt
        _follow_with_replay(tx, intent, later)
        runs.insert_ended_run(tx, record, decision_pb2.RUN_STATUS_SUCCEEDED)
        decisions.record_conflicts(tx.plan, conflicts)
        apply_phases.start_over(tx.plan)
        events.warn(tx.plan, [*merged.warnings, *warnings])
        message = f"The steps run again on the new copy. The state before is {short_id(restored.saved_checkpoint_id)}."
        events.emit(tx.plan, EVENT_TYPE_PROGRESS, message, checkpoint_id=restored.saved_checkpoint_id)
        replayed = {each.decision_id for each in later}
        correction = Correction(
            new_decision_id=record.decision_id,
            superseded=[each.decision_id for each in left if each.decision_id not in replayed],
            side_effects=navigation.side_effects(left),
            saved_checkpoint_id=restored.saved_checkpoint_id,
            process_notes=process_notes,
        )
        commands.finish_intent(tx.plan, correction)
    fault_point("plan.rebase.recorded")


def end_replay(tx: PlanTransaction) -> None:
    """For any replay of a plan with a rehearsal, once its last step has had its turn."""
    position = tx.plan.position
    outcomes = dict(tx.run_log.replay_outcomes(position.replay_id))
    failing = [
        decision_label(earlier.decision)
        for earlier in tx.run_log.replay(position.replay_id)
        if earlier.ran_on_another_copy(position)
        and earlier.run.status == decision_pb2.RUN_STATUS_SUCCEEDED
        and outcomes[earlier.decision_id].status != decision_pb2.RUN_STATUS_SUCCEEDED
    ]
    if failing:
        warning = f"{events.REBASE_WARNING}, {join_first(failing)} did not succeed again. See `takeback plan explain`."
        events.warn(tx.plan, [warning])
    if position.pause_after_replay:
        lifecycle.wait_after_move(tx.plan)


def _require_nothing_committed(lease: PlanLease, later: Sequence[RunRecord]) -> None:
    if not lease.plan.public.HasField("apply_phases"):
        return
    writers = [
        decision_label(each.decision)
        for each in reversed(later)
        if any(lease.clients.changes_resource(each.run, name) for name in lease.plan.rehearsals)
    ]
    if writers:
        raise FailedPreconditionError(
            Reason.NOT_REBASABLE,
            "An Apply in phases has committed some of this plan's statements, and a rebase would run them a second "
            f"time. Fix the data and apply again. Or undo {join_first(writers)}, in that order, then rebase, and run "
            "what is still to do.",
        )


def _take_new_base(lease: PlanLease, workspace: PlanWorkspace) -> Base:
    if exceeded := lease.quotas.storage_refusal(lease.namespace):  # Each step of the replay would be refused.
        lease.quotas.count(exceeded)
        raise exceeded
    lease.report("Reading the resources' present state.")
    with workspace.scratch(reseed=True) as scratch:
        base = scratch.snapshot_as_base().replace(last_apply_id=last_apply_id(lease.plan))
        fault_point("plan.rebase.base_taken")
    return base


def _start_and_later_steps(run_log: RunLog, plan: PlanRecord) -> tuple[Position, list[RunRecord]]:
    position = plan.position
    taken_back: list[RunRecord] = []
    for record in run_log.line(plan.plan_id):
        before = record.run_state.before
        # Statements that a partial Apply has committed are in the new copy already.
        if record.decision.type == decision_pb2.DECISION_TYPE_REBASE or not holds_every_part(plan, before.base):
            taken_back.clear()
        elif record.started and before.has_strategy:
            taken_back.append(record)
    steps = [each for each in taken_back if each.effect_stands or each.run.run_id == position.revived_run_id]
    steps += run_log.replay(position.replay_id, position.replay_cursor)

    undos = undos_in_force(steps)
    replacements = dict(position.replacements)
    later = []
    seen: set[str] = set()
    for record in steps:
        is_undo = record.decision.type == decision_pb2.DECISION_TYPE_UNDO
        if is_undo and record.decision.target_decision_id not in seen:  # What it undoes lies before the start.
            later.append(record)
            continue
        seen.add(record.decision_id)
        index = record.decision_state.script_index
        if record.decision_id in undos and index is not None:
            replacements[index] = undos[record.decision_id].decision_id
        if record.decision_id not in undos and not is_undo:
            later.append(record)

    start = taken_back[0].run_state.before if taken_back else position
    start = start.without_replay().replace(
        replacements=replacements,
        conflicts=position.conflicts,
        guidance=position.guidance,
        turn_id=position.turn_id,
        summary=position.summary,
    )
    return start, later


def _capture(lease: PlanLease, workspace: PlanWorkspace, start: Position, base: Base, by: str) -> RunRecord:
    """The rebase's own run, which leads from `start` to what the workspace holds."""
    record = runs.new_run_without_step(lease.plan, decision_pb2.DECISION_TYPE_REBASE, "rebase", created_by=by)
    record.run_state.decision = DecisionState(merge=Merge(new_base=base))
    run = record.run
    run.parent_run_id = start.run_id
    run.before_checkpoint_id = start.checkpoint_id
    run.after_checkpoint_id = workspace.snapshot(
        CHECKPOINT_TYPE_AFTER_DECISION, run.decision_id
    ).checkpoint.checkpoint_id
    record.run_state.before = start
    paths, run.changed_path_count = lease.clients.changed_paths(run.before_checkpoint_id, run.after_checkpoint_id)
    run.changed_paths.extend(paths[:PATHS_KEPT])
    return record


def _follow_with_replay(tx: PlanTransaction, intent: Rebase, later: Sequence[RunRecord]) -> None:
    plan = tx.plan
    replay_id = replay.replay_id(plan.plan_id, intent.number)
    tx.run_log.add_replay(replay_id, later)
    was_paused = Plan.FromString(intent.status_on_failure or b"").waiting_for.reason == WAIT_REASON_ROLLED_BACK
    head.update_position(plan, replay_id=replay_id, pause_after_replay=was_paused)
    if plan.position.turn_id:
        # A model hears of what lies beyond its last turn in the line, and the line now ends before that.
        turn = turns.read_turn(tx.connection, plan.position.turn_id).replace(
            turn_id=new_id(), depth=plan.position.depth
        )
        turns.add_turn(tx.connection, plan.plan_id, turn)
        head.update_position(plan, turn_id=turn.turn_id)


def _warnings(lease: PlanLease, later: Sequence[RunRecord], base: Base) -> Iterator[str]:
    clients = lease.clients
    commands_to_run = [each for each in later if each.decision.step.HasField("shell") and not each.run.had_input]
    if theirs := clients.places(lease.plan.position.base.checkpoint_id, base.checkpoint_id, ignored=False):
        ours: set[tuple[str, bytes]] = set()
        for run in (each.run for each in commands_to_run if each.run.changed_path_count):
            ours |= clients.places(run.before_checkpoint_id, run.after_checkpoint_id, ignored=False)
        if shared := sorted(full_path(*place) for place in theirs & ours):
            yield (
                f"{events.REBASE_WARNING}, commands that write {paths_in_message(shared)} have run on other people's "
                "changes there. Check in the diff that those are not overwritten."
            )
    outside = [each for each in later if each.decision.type == decision_pb2.DECISION_TYPE_OUTSIDE_CHANGE]
    if any(each.run_state.before.running and not each.decision_state.merge for each in outside):
        yield (
            f"{events.REBASE_WARNING}, what processes had written between steps is merged in, and they are started "
            "again. Check in the diff that they have not written it twice."
        )
