"""Keeps checkpoints that a plan has inherited from being pruned while it lasts."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.checkpoint.v1.retention_pb2 import PinCheckpointsRequest
from takeback_plan.runtime.lease import PlanLease
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id

_PINS_PER_CALL = 1000


def pin_checkpoints(lease: PlanLease, checkpoint_ids: Sequence[str]) -> None:
    for start in range(0, len(checkpoint_ids), _PINS_PER_CALL):
        batch = checkpoint_ids[start : start + _PINS_PER_CALL]
        request = PinCheckpointsRequest(request_id=new_id(), plan_id=lease.plan_id, checkpoint_ids=batch)
        lease.call(lease.clients.retention.PinCheckpoints, request)
        fault_point("plan.pins.placed")
