"""Moves of the head to an earlier point, and what they leave behind. Dry runs and the real thing both ask here."""

from __future__ import annotations

from collections.abc import Iterable

from takeback.checkpoint.v1.checkpoint_pb2 import RestoreCheckpointResponse
from takeback.plan.v1.decision_pb2 import RUN_STATUS_INTERRUPTED
from takeback.plan.v1.revision_pb2 import SideEffect
from takeback_plan.domain.position import Position
from takeback_plan.domain.records import PlanRecord, RunRecord
from takeback_plan.domain.steps import describe
from takeback_plan.domain.transitions import head
from takeback_plan.history import runs
from takeback_plan.store.run_log import RunLog
from takeback_plan.store.transaction import PlanTransaction


def position_at(run_log: RunLog, plan: PlanRecord, checkpoint_id: str) -> Position:
    """Where a rollback to this checkpoint, or a fork from it, puts a plan.

    Going back along the present line keeps the script as it has been corrected. Going to another line, or to a
    state that a restore saved, brings back the script of that time.
    """
    point = run_log.restore_point(plan.plan_id, checkpoint_id)
    position = point.position
    if point.saved or not run_log.run(position.run_id).live:
        return position
    return position.replace(replacements=position.replacements | plan.position.replacements).without_replay()


def left_behind(run_log: RunLog, plan_id: str, run_id: str) -> list[RunRecord]:
    """The runs whose decisions are superseded once this run is the head."""
    branch = run_log.branch_to(run_id)
    returning = set(branch.decision_by_run.values())
    return [record for record in run_log.line(plan_id, branch.depth) if record.decision_id not in returning]


def move_head(tx: PlanTransaction, position: Position, restored: RestoreCheckpointResponse) -> list[RunRecord]:
    """Follows a restore of the workspace to this position. Returns the runs that are left behind."""
    head.record_restore(tx.plan, restored)
    runs.withdraw_open_run(tx)
    left = left_behind(tx.run_log, tx.plan.plan_id, position.run_id)
    tx.run_log.end_line_at(tx.plan.plan_id, position.run_id)
    head.begin_attempt_at(tx.plan, position)
    return left


def side_effects(records: Iterable[RunRecord]) -> list[SideEffect]:
    """What these runs did that no move of the head takes back."""
    effects = []
    for record in records:
        step = record.decision.step
        hosts = record.contacted_hosts
        if hosts or _may_have_unrecorded_effects(record):
            name = record.decision.name
            effects.append(
                SideEffect(decision_id=record.decision_id, name=name, description=describe(step), hosts=hosts)
            )
    return effects


def _may_have_unrecorded_effects(record: RunRecord) -> bool:
    """A run also stands for the earlier tries whose place it has taken."""
    was_cut_short = bool(record.run_state.interruptions) or record.run.status == RUN_STATUS_INTERRUPTED
    if record.decision.step.network:
        return record.started or bool(record.run.retry) or was_cut_short
    return record.asks_for_side_effects and was_cut_short
