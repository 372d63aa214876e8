"""VerdictService: checks rules against a change, and lists the verdicts."""

from __future__ import annotations

from grpc import ServicerContext

from takeback.invariant.v1 import verdict_pb2, verdict_pb2_grpc
from takeback_invariant.checker import RuleChecker
from takeback_invariant.store.verdicts import VerdictTable
from takeback_shared.call_context import allowed_namespaces
from takeback_shared.rpc.servicer import servicer


@servicer
class VerdictServicer(verdict_pb2_grpc.VerdictServiceServicer):
    def __init__(self, checker: RuleChecker, verdicts: VerdictTable) -> None:
        self._checker = checker
        self._verdicts = verdicts

    def CheckInvariants(
        self, request: verdict_pb2.CheckInvariantsRequest, context: ServicerContext
    ) -> verdict_pb2.CheckInvariantsResponse:
        return self._checker.check(request)

    def CheckDecisions(
        self, request: verdict_pb2.CheckDecisionsRequest, context: ServicerContext
    ) -> verdict_pb2.CheckDecisionsResponse:
        return self._checker.check_decisions(request)

    def ListVerdicts(
        self, request: verdict_pb2.ListVerdictsRequest, context: ServicerContext
    ) -> verdict_pb2.ListVerdictsResponse:
        page, token = self._verdicts.page(
            request.plan_id, request.decision_id, request.page_size, request.page_token, allowed_namespaces()
        )
        return verdict_pb2.ListVerdictsResponse(verdicts=page, next_page_token=token)
