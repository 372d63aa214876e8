"""OutcomeService: says how an Apply ended, and what it wrote."""

from __future__ import annotations

from collections.abc import Iterator

from grpc import ServicerContext

from takeback.sandbox.v1 import transfer_pb2 as pb
from takeback.sandbox.v1.transfer_pb2_grpc import OutcomeServiceServicer
from takeback_sandbox.apply.adjustments import Adjustments
from takeback_sandbox.apply.crash_recovery import CrashRecovery
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.ids import is_id
from takeback_shared.reasons import Reason
from takeback_shared.rpc.servicer import servicer

_MAX_ID_CHARACTERS = 128


@servicer
class OutcomeService(OutcomeServiceServicer):
    def __init__(self, recovery: CrashRecovery, adjustments: Adjustments) -> None:
        self._recovery = recovery
        self._adjustments = adjustments

    def SettleApply(self, request: pb.SettleApplyRequest, context: ServicerContext) -> pb.SettleApplyResponse:
        if not is_id(request.workspace_id):
            raise InvalidArgumentError(
                Reason.INVALID_WORKSPACE, "The workspace's id is not a ULID. Give the Apply's own."
            )
        return self._recovery.outcome(_checked(request.apply_id), request.workspace_id)

    def ReadAdjustments(
        self, request: pb.ReadAdjustmentsRequest, context: ServicerContext
    ) -> Iterator[pb.ReadAdjustmentsResponse]:
        yield from self._adjustments.read(_checked(request.apply_id))


def _checked(apply_id: str) -> str:
    if not (0 < len(apply_id) <= _MAX_ID_CHARACTERS and apply_id.isprintable()):
        raise InvalidArgumentError(Reason.INVALID_REQUEST_ID, "That names no Apply. Give the request id that it had.")
    return apply_id
