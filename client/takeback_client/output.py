"""Follows a decision's output across broken streams."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from takeback.plan.v1.process_pb2 import Follow, FollowOutputRequest
from takeback.plan.v1.process_pb2_grpc import StepProcessServiceStub
from takeback_client.resuming import resuming
from takeback_shared.rpc.channels import LONG_TIMEOUT


class Piece(NamedTuple):
    data: bytes
    is_error: bool


def follow_output(stub: StepProcessServiceStub, decision_id: str, follow: Follow.ValueType) -> Iterator[Piece]:
    """Yields each byte exactly once. If the step is cut short and run again, the new run's output comes next."""
    request = FollowOutputRequest(decision_id=decision_id, follow=follow)
    for response in resuming(lambda: stub.FollowOutput(request, timeout=LONG_TIMEOUT)):
        if request.run_id not in ("", response.run_id):
            yield Piece(b"\n[takeback: the step was cut short, and runs again]\n", is_error=True)
        request.run_id = response.run_id
        request.offset = response.next_offset
        yield Piece(response.data, response.is_error)
