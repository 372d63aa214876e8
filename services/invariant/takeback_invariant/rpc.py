"""Protobuf in and out."""

from __future__ import annotations

import grpc
import sqlalchemy as sa

from takeback.invariant.v1 import invariant_pb2 as pb
from takeback.invariant.v1 import invariant_pb2_grpc, verdict_pb2, verdict_pb2_grpc
from takeback_invariant.checker import Checker
from takeback_invariant.definitions import Definitions, project_name, rule_name
from takeback_invariant.resolver import resolve, resources_by_project
from takeback_invariant.store.catalog import Catalog
from takeback_invariant.store.verdicts import Verdicts
from takeback_shared.db.idempotency import Requests
from takeback_shared.rpc.servicer import servicer

Context = grpc.ServicerContext


@servicer
class InvariantService(invariant_pb2_grpc.InvariantServiceServicer):
    def __init__(self, definitions: Definitions, catalog: Catalog, requests: Requests) -> None:
        self._definitions = definitions
        self._catalog = catalog
        self._requests = requests

    def CreateInvariant(self, request: pb.CreateInvariantRequest, context: Context) -> pb.CreateInvariantResponse:
        rule = self._definitions.stored(request.invariant)

        def create(connection: sa.Connection) -> pb.CreateInvariantResponse:
            return pb.CreateInvariantResponse(invariant=self._catalog.put(connection, rule, replace=request.update))

        return self._requests.once(request, pb.CreateInvariantResponse, create)

    def GetInvariant(self, request: pb.GetInvariantRequest, context: Context) -> pb.GetInvariantResponse:
        return pb.GetInvariantResponse(
            invariant=self._catalog.get(project_name(request.project), rule_name(request.name))
        )

    def ListInvariants(self, request: pb.ListInvariantsRequest, context: Context) -> pb.ListInvariantsResponse:
        rules, token = self._catalog.page(project_name(request.project), request.page_size, request.page_token)
        return pb.ListInvariantsResponse(invariants=rules, next_page_token=token)

    def DeleteInvariant(self, request: pb.DeleteInvariantRequest, context: Context) -> pb.DeleteInvariantResponse:
        def delete(connection: sa.Connection) -> pb.DeleteInvariantResponse:
            self._catalog.delete(connection, project_name(request.project), rule_name(request.name))
            return pb.DeleteInvariantResponse()

        return self._requests.once(request, pb.DeleteInvariantResponse, delete)

    def ValidateInvariants(
        self, request: pb.ValidateInvariantsRequest, context: Context
    ) -> pb.ValidateInvariantsResponse:
        return pb.ValidateInvariantsResponse(invariants=self._definitions.inline(request.invariants, request.scope))

    def ResolveInvariants(self, request: pb.ResolveInvariantsRequest, context: Context) -> pb.ResolveInvariantsResponse:
        projects = resources_by_project(request.projects)
        rules = [
            *self._catalog.binding(projects),
            *self._definitions.inline(request.action_invariants, pb.SCOPE_ACTION),
            *self._definitions.inline(request.plan_invariants, pb.SCOPE_PLAN),
        ]
        return pb.ResolveInvariantsResponse(invariants=resolve(projects, rules))


@servicer
class VerdictService(verdict_pb2_grpc.VerdictServiceServicer):
    def __init__(self, checker: Checker, verdicts: Verdicts) -> None:
        self._checker = checker
        self._verdicts = verdicts

    def CheckInvariants(
        self, request: verdict_pb2.CheckInvariantsRequest, context: Context
    ) -> verdict_pb2.CheckInvariantsResponse:
        return self._checker.check(request)

    def ListVerdicts(
        self, request: verdict_pb2.ListVerdictsRequest, context: Context
    ) -> verdict_pb2.ListVerdictsResponse:
        page, token = self._verdicts.page(request.plan_id, request.decision_id, request.page_size, request.page_token)
        return verdict_pb2.ListVerdictsResponse(verdicts=page, next_page_token=token)
