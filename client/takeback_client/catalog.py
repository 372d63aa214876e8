"""The named things that plans are made from: resources, projects, actions, profiles and invariants."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial

from takeback.invariant.v1 import invariant_pb2, invariant_pb2_grpc
from takeback.plan.v1 import action_pb2, action_pb2_grpc, profile_pb2, profile_pb2_grpc, project_pb2, project_pb2_grpc
from takeback.sandbox.v1 import resource_pb2, resource_pb2_grpc
from takeback.type.v1.change_pb2 import LAYOUT_FILES, LAYOUT_STATEMENTS
from takeback.type.v1.workspace_pb2 import Strategy
from takeback_client.connection import Connection, or_new, paged
from takeback_client.locations import absolute_location
from takeback_client.steps import listed
from takeback_client.values import enum_value
from takeback_shared.rpc.channels import LONG_TIMEOUT


def is_database(resource: resource_pb2.Resource) -> bool:
    return resource.kind in (resource_pb2.RESOURCE_KIND_POSTGRESQL, resource_pb2.RESOURCE_KIND_SQLITE)


class Resources:
    """Folders, repositories and databases that plans may change."""

    def __init__(self, connection: Connection) -> None:
        self._stub = partial(connection.stub, resource_pb2_grpc.ResourceServiceStub)

    def add(
        self,
        name: str,
        location: str | os.PathLike[str],
        *,
        strategy: str | None = None,
        exclude: Sequence[str] = (),
        read_only: Sequence[str] = (),
        update: bool = False,
        request_id: str | None = None,
    ) -> resource_pb2.Resource:
        resource = resource_pb2.Resource(
            name=name,
            location=absolute_location(location),
            strategy=enum_value(Strategy, strategy),
            exclude=listed(exclude),
            read_only=map(absolute_location, listed(read_only)),
        )
        request = resource_pb2.CreateResourceRequest(request_id=or_new(request_id), resource=resource, update=update)
        return self._stub().CreateResource(request, timeout=LONG_TIMEOUT).resource

    def get(self, name: str) -> resource_pb2.Resource:
        return self._stub().GetResource(resource_pb2.GetResourceRequest(name=name)).resource

    def list(self) -> Iterator[resource_pb2.Resource]:
        return paged(self._stub().ListResources, resource_pb2.ListResourcesRequest(), lambda page: page.resources)

    def remove(self, name: str, *, request_id: str | None = None) -> None:
        self._stub().DeleteResource(resource_pb2.DeleteResourceRequest(request_id=or_new(request_id), name=name))


class Projects:
    """Named sets of resources."""

    def __init__(self, connection: Connection) -> None:
        self._stub = partial(connection.stub, project_pb2_grpc.ProjectServiceStub)

    def create(
        self,
        name: str,
        resources: Sequence[str],
        *,
        automation_profile: str = "",
        allowed_profiles: Sequence[str] = (),
        description: str = "",
        update: bool = False,
        request_id: str | None = None,
    ) -> project_pb2.Project:
        project = project_pb2.Project(
            name=name,
            resources=listed(resources),
            automation_profile=automation_profile,
            allowed_profiles=listed(allowed_profiles),
            description=description,
        )
        request = project_pb2.CreateProjectRequest(request_id=or_new(request_id), project=project, update=update)
        return self._stub().CreateProject(request).project

    def get(self, name: str) -> project_pb2.Project:
        return self._stub().GetProject(project_pb2.GetProjectRequest(name=name)).project

    def list(self) -> Iterator[project_pb2.Project]:
        return paged(self._stub().ListProjects, project_pb2.ListProjectsRequest(), lambda page: page.projects)

    def remove(self, name: str, *, request_id: str | None = None) -> None:
        self._stub().DeleteProject(project_pb2.DeleteProjectRequest(request_id=or_new(request_id), name=name))


class Actions:
    """Templates for plans. `takeback_client.files.read_action` reads one from a file."""

    def __init__(self, connection: Connection) -> None:
        self._stub = partial(connection.stub, action_pb2_grpc.ActionServiceStub)

    def create(
        self, action: action_pb2.Action, *, update: bool = False, request_id: str | None = None
    ) -> action_pb2.Action:
        request = action_pb2.CreateActionRequest(request_id=or_new(request_id), action=action, update=update)
        return self._stub().CreateAction(request).action

    def get(self, name: str) -> action_pb2.Action:
        return self._stub().GetAction(action_pb2.GetActionRequest(name=name)).action

    def list(self) -> Iterator[action_pb2.Action]:
        return paged(self._stub().ListActions, action_pb2.ListActionsRequest(), lambda page: page.actions)

    def remove(self, name: str, *, request_id: str | None = None) -> None:
        self._stub().DeleteAction(action_pb2.DeleteActionRequest(request_id=or_new(request_id), name=name))


class Profiles:
    """Automation profiles, which say when a plan asks a person."""

    def __init__(self, connection: Connection) -> None:
        self._stub = partial(connection.stub, profile_pb2_grpc.ProfileServiceStub)

    def create(
        self, profile: profile_pb2.Profile, *, update: bool = False, request_id: str | None = None
    ) -> profile_pb2.Profile:
        request = profile_pb2.CreateProfileRequest(request_id=or_new(request_id), profile=profile, update=update)
        return self._stub().CreateProfile(request).profile

    def get(self, name: str) -> profile_pb2.Profile:
        return self._stub().GetProfile(profile_pb2.GetProfileRequest(name=name)).profile

    def list(self) -> Iterator[profile_pb2.Profile]:
        return paged(self._stub().ListProfiles, profile_pb2.ListProfilesRequest(), lambda page: page.profiles)

    def remove(self, name: str, *, request_id: str | None = None) -> None:
        self._stub().DeleteProfile(profile_pb2.DeleteProfileRequest(request_id=or_new(request_id), name=name))

    def default(self) -> str | None:
        return self._stub().ListProfiles(profile_pb2.ListProfilesRequest(page_size=1)).default_profile or None

    def set_default(self, name: str | None, *, request_id: str | None = None) -> str | None:
        """With None there is no default, and a plan that has no other profile asks at every gate."""
        request = profile_pb2.SetDefaultProfileRequest(request_id=or_new(request_id), name=name or "")
        return self._stub().SetDefaultProfile(request).name or None


class Invariants:
    """Rules for every plan, or for one project's."""

    def __init__(self, connection: Connection, projects: Projects) -> None:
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
        request.invariant.project = self._existing(invariant.project or None if project is None else project)
        return self._stub().CreateInvariant(request).invariant

    def get(self, name: str, *, project: str | None = None) -> invariant_pb2.Invariant:
        request = invariant_pb2.GetInvariantRequest(name=name, project=self._existing(project))
        return self._stub().GetInvariant(request).invariant

    def list(self, *, project: str | None = None) -> Iterator[invariant_pb2.Invariant]:
        request = invariant_pb2.ListInvariantsRequest(project=self._existing(project))
        return paged(self._stub().ListInvariants, request, lambda page: page.invariants)

    def remove(self, name: str, *, project: str | None = None, request_id: str | None = None) -> None:
        self._stub().DeleteInvariant(
            invariant_pb2.DeleteInvariantRequest(
                request_id=or_new(request_id), name=name, project=self._existing(project)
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
                described.resources.add(
                    name=resource.name, layout=LAYOUT_STATEMENTS if is_database(resource) else LAYOUT_FILES
                )
        return self._stub().ResolveInvariants(request).invariants

    def _existing(self, project: str | None) -> str:
        """The invariant service takes any project's name, so a misspelt one would make a rule that binds nothing."""
        return "" if project is None else self._projects.get(project).name
