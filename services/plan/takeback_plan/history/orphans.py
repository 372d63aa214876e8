"""Checkpoints that a plan has no record of, because a failure came between the snapshot and the plan's commit."""

from __future__ import annotations

from takeback.checkpoint.v1.checkpoint_pb2 import (
    CHECKPOINT_TYPE_AFTER_DECISION,
    CHECKPOINT_TYPE_PRE_EXECUTE,
    Checkpoint,
    GetCheckpointRequest,
)
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.position import Base, Position
from takeback_plan.domain.transitions import decisions, head
from takeback_plan.store.plans import PlanStore
from takeback_shared.errors import NotFoundError
from takeback_shared.reasons import Reason


def adopt_orphan(store: PlanStore, clients: ServiceClients, plan_id: str, given: str) -> None:
    """If `given` names such a checkpoint, makes it a restore point. Any other id is left for the caller to look up."""
    plan = store.read(plan_id)
    # A worker may be about to record what it has just taken.
    if plan.busy or not plan.executor.first_checkpoint_id or _position(store, plan.plan_id, given):
        return
    orphan = _checkpoint(clients, plan.plan_id, given)
    if orphan is None:
        return
    position = _nearest_position(store, clients, orphan)
    with store.transaction(plan.plan_id) as tx:
        if tx.plan.epoch != plan.epoch:
            return
        if position is None:
            position = tx.run_log.restore_point(plan.plan_id, plan.executor.first_checkpoint_id).position
        if orphan.type == CHECKPOINT_TYPE_AFTER_DECISION:
            record = tx.run_log.decision(orphan.decision_id)
            position = decisions.position_with_discarded_effect(position, record, orphan.checkpoint_id)
        elif orphan.type == CHECKPOINT_TYPE_PRE_EXECUTE:
            position = position.replace(base=_as_base(orphan, position.base))
        head.add_restore_point(tx.plan, position.replace(checkpoint_id=orphan.checkpoint_id))


def _nearest_position(store: PlanStore, clients: ServiceClients, orphan: Checkpoint) -> Position | None:
    """That of its nearest ancestor that the plan knows."""
    checkpoint: Checkpoint | None = orphan
    holds_other_steps = False
    while checkpoint and checkpoint.parent_id:
        if position := _position(store, orphan.plan_id, checkpoint.parent_id):
            if position.replay_id and holds_other_steps:
                # From that position the replay would take those steps a second time.
                raise NotFoundError(
                    Reason.CHECKPOINT_NOT_FOUND,
                    f"The plan never reached checkpoint {orphan.checkpoint_id}, which was made for steps that were "
                    "to be kept together. Choose one that a decision names.",
                )
            return position
        checkpoint = _checkpoint(clients, orphan.plan_id, checkpoint.parent_id)
        if checkpoint and checkpoint.type == CHECKPOINT_TYPE_AFTER_DECISION:
            holds_other_steps = True
    return None


def _as_base(orphan: Checkpoint, earlier: Base) -> Base:
    states = earlier.with_unknown_states().source_states
    return Base(checkpoint_id=orphan.checkpoint_id, tree_id=orphan.tree_id, source_states=states)


def _position(store: PlanStore, plan_id: str, given: str) -> Position | None:
    try:
        with store.run_log() as run_log:
            return run_log.restore_point(plan_id, given).position
    except NotFoundError:
        return None


def _checkpoint(clients: ServiceClients, plan_id: str, given: str) -> Checkpoint | None:
    request = GetCheckpointRequest(checkpoint_id=given, plan_id=plan_id)
    try:
        found: Checkpoint = clients.checkpoints.GetCheckpoint(request).checkpoint
    except NotFoundError:
        return None
    return found
