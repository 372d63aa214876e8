"""Dry runs of rollbacks and corrections. They read checkpoints, and run nothing."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from takeback.plan.v1.decision_pb2 import Decision
from takeback.plan.v1.plan_pb2 import Plan
from takeback.plan.v1.revision_pb2 import (
    CORRECTION_MODE_APPEND,
    CorrectDecisionRequest,
    Correction,
    RollbackPlanRequest,
    RollbackPlanResponse,
)
from takeback.type.v1.change_pb2 import ENTRY_KIND_FOLDER, LAYOUT_FILES, Change
from takeback_plan import rewinding
from takeback_plan.domain.corrections import check_correction
from takeback_plan.domain.drift import Drift
from takeback_plan.domain.state import RunRecord
from takeback_plan.domain.steps import is_checkpointable, path_of, resource_for
from takeback_plan.domain.transitions import Command, require
from takeback_plan.downstream import Downstream
from takeback_plan.effects import footprint_of
from takeback_plan.store.plans import PlanStore


def preview_rollback(store: PlanStore, downstream: Downstream, request: RollbackPlanRequest) -> RollbackPlanResponse:
    plan = store.read(request.plan_id)
    require(plan, Command.ROLLBACK)
    with store.history() as history:
        position = rewinding.destination(history, plan, request.checkpoint_id)
        left = rewinding.left_behind(history, plan.view.plan_id, position.run_id)
    paths, count = downstream.changed_paths(plan.view.head_checkpoint_id, position.checkpoint_id)
    return RollbackPlanResponse(
        checkpoint_id=position.checkpoint_id,
        changed_paths=paths,
        changed_path_count=count,
        superseded=[each.run.decision_id for each in left],
        side_effects=rewinding.side_effects(left),
        plan=plan.view,
    )


def preview_correction(
    store: PlanStore, downstream: Downstream, decision: Decision, request: CorrectDecisionRequest
) -> tuple[Correction, Plan]:
    plan = store.read(decision.plan_id)
    with store.history() as history:
        target = history.decision(decision.decision_id)
        check_correction(plan, target, request)
        if request.mode == CORRECTION_MODE_APPEND:
            return Correction(), plan.view
        start = rewinding.start_of(history, plan, target)
        later = rewinding.later_work(history, plan, target)
        left = rewinding.left_behind(history, decision.plan_id, start.run_id)

    expected = _expected_changes(downstream, target)
    if request.HasField("step") and is_checkpointable(request.step) and (path := path_of(request.step)):
        resource = resource_for(request.step, store.definition(decision.plan_id).resources)
        expected.append(Change(resource=resource, path=posixpath.normpath(path), layout=LAYOUT_FILES))
    kept = _kept(downstream, later, Drift(expected))
    replayed = dict.fromkeys(each.run.decision_id for each in later)
    paths, count = (
        downstream.changed_paths(plan.view.head_checkpoint_id, start.checkpoint_id) if start.checkpoint_id else ([], 0)
    )
    correction = Correction(
        kept=[each for each in replayed if each in kept],
        rerun=[each for each in replayed if each not in kept],
        superseded=[each.run.decision_id for each in left if each.run.decision_id not in replayed],
        changed_paths=paths,
        changed_path_count=count,
        side_effects=rewinding.side_effects(each for each in left if each.run.decision_id not in kept),
    )
    return correction, plan.view


def _kept(downstream: Downstream, later: Sequence[RunRecord], drift: Drift) -> set[str]:
    kept = set()
    for record in later:
        if record.decision.HasField("step") and not footprint_of(downstream, record).affected_by(drift):
            kept.add(record.run.decision_id)
        else:
            drift.add(_expected_changes(downstream, record))
    return kept


def _expected_changes(downstream: Downstream, record: RunRecord) -> list[Change]:
    """What may differ once this run is replaced. A folder that it made is expected to be made again."""
    run = record.run
    changes = downstream.changes(run.before_checkpoint_id, run.after_checkpoint_id, hidden=True)
    made_folder = (0, ENTRY_KIND_FOLDER)
    return (
        [c for c in changes if (c.old_entry.kind, c.new_entry.kind) != made_folder] if run.after_checkpoint_id else []
    )
