"""What a move of the head means for a plan's history. Dry runs and the real thing both ask here."""

from __future__ import annotations

from collections.abc import Iterable

from takeback.plan.v1.action_pb2 import ACTOR_TYPE_SCRIPT
from takeback.plan.v1.decision_pb2 import DECISION_TYPE_STRATEGY, DECISION_TYPE_UNDO
from takeback.plan.v1.revision_pb2 import SideEffect
from takeback_plan.domain.state import PlanRecord, Position, RunRecord
from takeback_plan.domain.steps import describe
from takeback_plan.store.runs import History


def destination(history: History, plan: PlanRecord, checkpoint_id: str) -> Position:
    """Where a rollback to this checkpoint puts the plan.

    Going back along the present line keeps the script as it has been corrected. Going to another line, or to a
    state that a restore saved, brings back the script of that time.
    """
    position, saved = history.mark(plan.view.plan_id, checkpoint_id)
    if saved or not history.run(position.run_id).live:
        return position
    replacements = {**position.replacements, **plan.work.position.replacements}
    return position.but(replacements=replacements, replay_id="", replay_cursor=0)


def left_behind(history: History, plan_id: str, run_id: str) -> list[RunRecord]:
    """The runs whose decisions are superseded once this run is the head."""
    depth, branch = history.branch(run_id)
    returning = set(branch.values())
    return [record for record in history.line(plan_id, depth) if record.run.decision_id not in returning]


def start_of(history: History, plan: PlanRecord, target: RunRecord) -> Position:
    """Where the replacement of a decision starts."""
    before = target.notes.before
    from_the_start = target.decision.type == DECISION_TYPE_STRATEGY or not before.checkpoint_id
    if from_the_start and plan.work.first_checkpoint_id:
        first, _ = history.mark(plan.view.plan_id, plan.work.first_checkpoint_id)
        before = before.but(checkpoint_id=first.checkpoint_id, base=first.base)
    return before.but(replacements=plan.work.position.replacements, replay_id="", replay_cursor=0)


def later_work(history: History, plan: PlanRecord, target: RunRecord) -> list[RunRecord]:
    """What a scripted plan keeps or runs again after the replacement of a decision, in order."""
    if plan.view.actor != ACTOR_TYPE_SCRIPT:
        return []
    position = plan.work.position
    done = [record for record in history.line(plan.view.plan_id, target.depth) if record.stands]
    index, replaced = target.notes.task.script_index, {target.run.decision_id}
    if target.notes.repeats:  # A second try in a replay has a decision id of its own.
        replaced.add(history.run(target.notes.repeats).run.decision_id)
    later = []
    for record in [*done, *history.replay(position.replay_id, position.replay_cursor)]:
        decision = record.decision
        same_step = decision.decision_id in replaced or (index is not None and record.notes.task.script_index == index)
        if same_step or (decision.type == DECISION_TYPE_UNDO and decision.target_decision_id in replaced):
            replaced.add(decision.decision_id)
        elif record.run.before_checkpoint_id:
            later.append(record)
    return later


def side_effects(records: Iterable[RunRecord]) -> list[SideEffect]:
    return [
        SideEffect(decision_id=each.run.decision_id, name=each.decision.name, description=describe(each.decision.step))
        for each in records
        if each.had_side_effects
    ]
