"""Checkpoints that a plan has no record of, because a failure came between the snapshot and the plan's commit."""

from __future__ import annotations

from takeback.checkpoint.v1.checkpoint_pb2 import (
    CHECKPOINT_TYPE_AFTER_DECISION,
    CHECKPOINT_TYPE_PRE_EXECUTE,
    Checkpoint,
    GetCheckpointRequest,
)
from takeback_plan import recording
from takeback_plan.domain.state import Base, Position
from takeback_plan.downstream import Downstream
from takeback_plan.store.plans import PlanStore
from takeback_shared.errors import NotFoundError

# No resource is ever in this state, so Apply takes each as moved.
_UNKNOWN_STATE = "unknown"


def adopt(store: PlanStore, downstream: Downstream, plan_id: str, given: str) -> None:
    """If `given` names such a checkpoint, gives it a position. Any other id is left for the caller to look up."""
    plan = store.read(plan_id)
    plan_id = plan.view.plan_id
    # A worker may be about to record what it has just taken.
    if plan.busy or not plan.work.first_checkpoint_id or _position(store, plan_id, given):
        return
    orphan = ancestor = _listed(downstream, plan_id, given)
    if orphan is None:
        return
    position = None
    while ancestor and ancestor.parent_id and not (position := _position(store, plan_id, ancestor.parent_id)):
        ancestor = _listed(downstream, plan_id, ancestor.parent_id)
    with store.editing(plan_id) as edit:
        if edit.plan.epoch != plan.epoch:
            return
        position = position or edit.history.mark(plan_id, plan.work.first_checkpoint_id)[0]
        if orphan.type == CHECKPOINT_TYPE_AFTER_DECISION:
            record = edit.history.decision(orphan.decision_id)
            position = recording.with_discarded_effect(position, record, orphan.checkpoint_id)
        elif orphan.type == CHECKPOINT_TYPE_PRE_EXECUTE:
            states = {name: state and _UNKNOWN_STATE for name, state in position.base.source_states.items()}
            base = Base(checkpoint_id=orphan.checkpoint_id, tree_id=orphan.tree_id, source_states=states)
            position = position.but(base=base)
        edit.mark(position.but(checkpoint_id=orphan.checkpoint_id))


def _position(store: PlanStore, plan_id: str, given: str) -> Position | None:
    try:
        with store.history() as history:
            return history.mark(plan_id, given)[0]
    except NotFoundError:
        return None


def _listed(downstream: Downstream, plan_id: str, given: str) -> Checkpoint | None:
    request = GetCheckpointRequest(checkpoint_id=given, plan_id=plan_id)
    try:
        found: Checkpoint = downstream.checkpoints.GetCheckpoint(request).checkpoint
    except NotFoundError:
        return None
    return found
