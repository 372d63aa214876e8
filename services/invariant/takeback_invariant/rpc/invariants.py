"""InvariantService: stores rules, validates them, and resolves which ones bind a plan."""

from __future__ import annotations

import sqlalchemy as sa
from grpc import ServicerContext

from takeback.invariant.v1 import invariant_pb2 as pb
from takeback.invariant.v1 import invariant_pb2_grpc
from takeback_invariant.resolver import resolve, resources_by_project
from takeback_invariant.store.rules import RuleTable
from takeback_invariant.validator import RuleValidator, project_name, rule_name
from takeback_shared.call_context import allowed_namespaces, require_namespace
from takeback_shared.db.idempotency import RequestLog
from takeback_shared.ids import namespace_of
from takeback_shared.rpc.servicer import servicer


@servicer
class InvariantServicer(invariant_pb2_grpc.InvariantServiceServicer):
    def __init__(self, validator: RuleValidator, rules: RuleTable, requests: RequestLog) -> None:
        self._validator = validator
        self._rules = rules
        self._requests = requests

    def CreateInvariant(
        self, request: pb.CreateInvariantRequest, context: ServicerContext
    ) -> pb.CreateInvariantResponse:
        _require_may_change(request.invariant.project)
        rule = self._validator.validate_stored(request.invariant)

        def create(connection: sa.Connection) -> pb.CreateInvariantResponse:
            return pb.CreateInvariantResponse(invariant=self._rules.put(connection, rule, replace=request.update))

        return self._requests.once(request, pb.CreateInvariantResponse, create)

    def GetInvariant(self, request: pb.GetInvariantRequest, context: ServicerContext) -> pb.GetInvariantResponse:
        rule = self._rules.get(project_name(request.project), rule_name(request.name))
        return pb.GetInvariantResponse(invariant=rule)

    def ListInvariants(self, request: pb.ListInvariantsRequest, context: ServicerContext) -> pb.ListInvariantsResponse:
        rules, token = self._rules.page(
            project_name(request.project), request.page_size, request.page_token, allowed_namespaces()
        )
        return pb.ListInvariantsResponse(invariants=rules, next_page_token=token)

    def DeleteInvariant(
        self, request: pb.DeleteInvariantRequest, context: ServicerContext
    ) -> pb.DeleteInvariantResponse:
        _require_may_change(request.project)

        def delete(connection: sa.Connection) -> pb.DeleteInvariantResponse:
            self._rules.delete(connection, project_name(request.project), rule_name(request.name))
            return pb.DeleteInvariantResponse()

        return self._requests.once(request, pb.DeleteInvariantResponse, delete)

    def ValidateInvariants(
        self, request: pb.ValidateInvariantsRequest, context: ServicerContext
    ) -> pb.ValidateInvariantsResponse:
        return pb.ValidateInvariantsResponse(
            invariants=self._validator.validate_inline(request.invariants, request.scope)
        )

    def ResolveInvariants(
        self, request: pb.ResolveInvariantsRequest, context: ServicerContext
    ) -> pb.ResolveInvariantsResponse:
        projects = resources_by_project(request.projects)
        for project in projects:
            require_namespace(namespace_of(project), f"the project {project}")
        rules = [
            *self._rules.for_projects(projects),
            *self._validator.validate_inline(request.action_invariants, pb.SCOPE_ACTION),
            *self._validator.validate_inline(request.plan_invariants, pb.SCOPE_PLAN),
        ]
        return pb.ResolveInvariantsResponse(invariants=resolve(projects, rules))


def _require_may_change(project: str) -> None:
    """A project has been found to be the caller's. A rule with none binds every namespace."""
    if not project:
        require_namespace("", "global rules")
