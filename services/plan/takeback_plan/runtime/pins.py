"""Keeps checkpoints that a plan has inherited from being pruned while it lasts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from takeback.checkpoint.v1.retention_pb2 import PinCheckpointsRequest, ReleasePlanRequest
from takeback_plan.clients import ServiceClients
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.store.plans import PlanStore
from takeback_shared.errors import NotFoundError
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id

_PINS_PER_CALL = 1000


def pin_checkpoints(lease: PlanLease, checkpoint_ids: Sequence[str]) -> None:
    for request in _pin_requests(lease.plan_id, checkpoint_ids):
        lease.call(lease.clients.retention.PinCheckpoints, request)
        fault_point("plan.pins.placed")


@contextmanager
def pinned_for_new_plan(store: PlanStore, clients: ServiceClients, checkpoint_ids: Sequence[str]) -> Iterator[str]:
    """Gives an id to store a plan under. A prune could otherwise come between that and the plan's first work."""
    plan_id = new_id()
    try:
        for request in _pin_requests(plan_id, checkpoint_ids):
            clients.retention.PinCheckpoints(request)
        yield plan_id
    finally:
        try:
            store.read(plan_id)
        except NotFoundError:  # The request was refused, or was a repeat.
            clients.retention.ReleasePlan(ReleasePlanRequest(request_id=new_id(), plan_id=plan_id))


def _pin_requests(plan_id: str, checkpoint_ids: Sequence[str]) -> Iterator[PinCheckpointsRequest]:
    for start in range(0, len(checkpoint_ids), _PINS_PER_CALL):
        batch = checkpoint_ids[start : start + _PINS_PER_CALL]
        yield PinCheckpointsRequest(request_id=new_id(), plan_id=plan_id, checkpoint_ids=batch)
