"""`Client.invariants`: stored rules, and those that would bind a plan."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from takeback.invariant.v1 import invariant_pb2, invariant_pb2_grpc
from takeback.type.v1.change_pb2 import LAYOUT_FILES, LAYOUT_STATEMENTS
from takeback_client.connection import ServiceConnection, or_new, paged
from takeback_client.projects import Projects
from takeback_client.resources import Resources, is_database


class Invariants:
    """Rules for every plan, or for one project's."""

    def __init__(self, connection: ServiceConnection, projects: Projects) -> None:
        self._stub = partial(connection.stub, invariant_pb2_grpc.InvariantServiceStub)
        self._projects = projects
        self._resources = Resources(connection)

    def create(
        self,
        invariant: invariant_pb2.Invariant,
        *,
        project: str | None = None,
        update: bool = False,
        request_id: str | None = None,
    ) -> invariant_pb2.Invariant:
        request = invariant_pb2.CreateInvariantRequest(
            request_id=or_new(request_id), invariant=invariant, update=update
        )
        if project is None and invariant.project:
            project = invariant.project
        request.invariant.project = self._checked_project(project)
        return self._stub().CreateInvariant(request).invariant

    def get(self, name: str, *, project: str | None = None) -> invariant_pb2.Invariant:
        request = invariant_pb2.GetInvariantRequest(name=name, project=self._checked_project(project))
        return self._stub().GetInvariant(request).invariant

    def list(self, *, project: str | None = None) -> Iterator[invariant_pb2.Invariant]:
        request = invariant_pb2.ListInvariantsRequest(project=self._checked_project(project))
        return paged(self._stub().ListInvariants, request, lambda page: page.invariants)

    def remove(self, name: str, *, project: str | None = None, request_id: str | None = None) -> None:
        self._stub().DeleteInvariant(
            invariant_pb2.DeleteInvariantRequest(
                request_id=or_new(request_id), name=name, project=self._checked_project(project)
            )
        )

    def validate(self, *rules: invariant_pb2.Invariant) -> Sequence[invariant_pb2.Invariant]:
        """Checks the rules that a plan would be given, and fills in their defaults. Nothing is stored."""
        request = invariant_pb2.ValidateInvariantsRequest(invariants=rules, scope=invariant_pb2.SCOPE_PLAN)
        return self._stub().ValidateInvariants(request).invariants

    def resolve(
        self,
        *projects: str,
        action_invariants: Sequence[invariant_pb2.Invariant] = (),
        invariants: Sequence[invariant_pb2.Invariant] = (),
    ) -> Sequence[invariant_pb2.EffectiveInvariant]:
        """The rules that would bind a plan made now on these projects, with these rules of its action and its own."""
        request = invariant_pb2.ResolveInvariantsRequest(
            action_invariants=action_invariants, plan_invariants=invariants
        )
        for project in map(self._projects.get, projects):
            described = request.projects.add(name=project.name)
            for resource in map(self._resources.get, project.resources):
                layout = LAYOUT_STATEMENTS if is_database(resource) else LAYOUT_FILES
                described.resources.add(name=resource.name, layout=layout)
        return self._stub().ResolveInvariants(request).invariants

    def _checked_project(self, project: str | None) -> str:
        """The invariant service takes any project's name, so a misspelt one would make a rule that binds nothing."""
        if project is None:
            return ""
        return self._projects.get(project).name
