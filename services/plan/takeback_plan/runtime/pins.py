"""Keeps checkpoints that a plan has inherited from being pruned while it lasts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from takeback.checkpoint.v1.retention_pb2 import PinCheckpointsRequest
from takeback_plan.clients import ServiceClients
from takeback_plan.runtime.lease import PlanLease
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id

_PINS_PER_CALL = 1000


def pin_checkpoints(lease: PlanLease, checkpoint_ids: Sequence[str]) -> None:
    for request in _pin_requests(lease.plan_id, checkpoint_ids):
        lease.call(lease.clients.retention.PinCheckpoints, request)
        fault_point("plan.pins.placed")


def pin_for_new_plan(clients: ServiceClients, checkpoint_ids: Sequence[str]) -> str:
    """Returns the id to store a plan under. `takeback clean` could otherwise come before the plan's first work."""
    plan_id = new_id()
    for request in _pin_requests(plan_id, checkpoint_ids):
        request.provisional = True
        clients.retention.PinCheckpoints(request)
    return plan_id


def _pin_requests(plan_id: str, checkpoint_ids: Sequence[str]) -> Iterator[PinCheckpointsRequest]:
    for start in range(0, len(checkpoint_ids), _PINS_PER_CALL):
        batch = checkpoint_ids[start : start + _PINS_PER_CALL]
        yield PinCheckpointsRequest(request_id=new_id(), plan_id=plan_id, checkpoint_ids=batch)
