"""Servicers for actions, projects and profiles."""

from __future__ import annotations

import grpc
import sqlalchemy as sa

from takeback.invariant.v1 import invariant_pb2
from takeback.plan.v1 import action_pb2, action_pb2_grpc, profile_pb2, profile_pb2_grpc, project_pb2, project_pb2_grpc
from takeback.sandbox.v1.resource_pb2 import GetResourceRequest
from takeback_plan.domain.actions import checked_action
from takeback_plan.domain.profiles import checked_profile
from takeback_plan.domain.projects import checked_project
from takeback_plan.downstream import Downstream
from takeback_plan.store.catalog import Catalog
from takeback_shared import clock
from takeback_shared.db.database import Database
from takeback_shared.db.idempotency import Requests
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.ids import full_name, new_id
from takeback_shared.reasons import Reason
from takeback_shared.rpc.servicer import servicer

Context = grpc.ServicerContext


class _CatalogServicer:
    def __init__(self, database: Database, requests: Requests, catalog: Catalog, downstream: Downstream) -> None:
        self._database = database
        self._requests = requests
        self._catalog = catalog
        self._downstream = downstream


@servicer
class Actions(_CatalogServicer, action_pb2_grpc.ActionServiceServicer):
    def CreateAction(
        self, request: action_pb2.CreateActionRequest, context: Context
    ) -> action_pb2.CreateActionResponse:
        action = checked_action(request.action)
        action.update_time.FromMicroseconds(clock.now())
        if action.invariants:
            rules = invariant_pb2.ValidateInvariantsRequest(
                invariants=action.invariants, scope=invariant_pb2.SCOPE_ACTION
            )
            action.ClearField("invariants")
            action.invariants.extend(self._downstream.invariants.ValidateInvariants(rules).invariants)

        def work(connection: sa.Connection) -> action_pb2.CreateActionResponse:
            if action.automation_profile:
                self._catalog.profiles.get(connection, action.automation_profile, field="automation_profile")
            self._catalog.actions.put(connection, action, update=request.update)
            return action_pb2.CreateActionResponse(action=action)

        return self._requests.once(request, action_pb2.CreateActionResponse, work)

    def GetAction(self, request: action_pb2.GetActionRequest, context: Context) -> action_pb2.GetActionResponse:
        with self._database.read() as connection:
            return action_pb2.GetActionResponse(action=self._catalog.actions.get(connection, request.name))

    def ListActions(self, request: action_pb2.ListActionsRequest, context: Context) -> action_pb2.ListActionsResponse:
        with self._database.read() as connection:
            actions, token = self._catalog.actions.page(connection, request.page_size, request.page_token)
        return action_pb2.ListActionsResponse(actions=actions, next_page_token=token)

    def DeleteAction(
        self, request: action_pb2.DeleteActionRequest, context: Context
    ) -> action_pb2.DeleteActionResponse:
        def work(connection: sa.Connection) -> action_pb2.DeleteActionResponse:
            self._catalog.actions.delete(connection, request.name)
            return action_pb2.DeleteActionResponse()

        return self._requests.once(request, action_pb2.DeleteActionResponse, work)


@servicer
class Projects(_CatalogServicer, project_pb2_grpc.ProjectServiceServicer):
    def CreateProject(
        self, request: project_pb2.CreateProjectRequest, context: Context
    ) -> project_pb2.CreateProjectResponse:
        if earlier := self._requests.earlier(request, project_pb2.CreateProjectResponse):
            return earlier
        project = checked_project(request.project)
        project.update_time.FromMicroseconds(clock.now())
        for name in project.resources:
            self._downstream.resources.GetResource(GetResourceRequest(name=name))

        def work(connection: sa.Connection) -> project_pb2.CreateProjectResponse:
            for name in sorted({project.automation_profile, *project.allowed_profiles} - {""}):
                self._catalog.profiles.get(connection, name)
            self._catalog.projects.put(connection, project, update=request.update)
            return project_pb2.CreateProjectResponse(project=project)

        return self._requests.once(request, project_pb2.CreateProjectResponse, work)

    def GetProject(self, request: project_pb2.GetProjectRequest, context: Context) -> project_pb2.GetProjectResponse:
        with self._database.read() as connection:
            return project_pb2.GetProjectResponse(project=self._catalog.projects.get(connection, request.name))

    def ListProjects(
        self, request: project_pb2.ListProjectsRequest, context: Context
    ) -> project_pb2.ListProjectsResponse:
        with self._database.read() as connection:
            projects, token = self._catalog.projects.page(connection, request.page_size, request.page_token)
        return project_pb2.ListProjectsResponse(projects=projects, next_page_token=token)

    def DeleteProject(
        self, request: project_pb2.DeleteProjectRequest, context: Context
    ) -> project_pb2.DeleteProjectResponse:
        def work(connection: sa.Connection) -> project_pb2.DeleteProjectResponse:
            self._catalog.projects.delete(connection, request.name)
            return project_pb2.DeleteProjectResponse()

        # The rules go last, so that no plan can be made on the project without them.
        name, invariants = full_name(request.name, "project"), self._downstream.invariants
        listing = invariant_pb2.ListInvariantsRequest(project=name)
        rules = invariants.ListInvariants(listing).invariants
        response = self._requests.once(request, project_pb2.DeleteProjectResponse, work)
        while rules and not self._exists(name):
            for rule in rules:
                invariants.DeleteInvariant(
                    invariant_pb2.DeleteInvariantRequest(request_id=new_id(), name=rule.name, project=name)
                )
            rules = invariants.ListInvariants(listing).invariants
        return response

    def _exists(self, name: str) -> bool:
        """A late repeat of a deletion must not take the rules of a new project of that name."""
        with self._database.read() as connection:
            return self._catalog.projects.has(connection, name)


@servicer
class Profiles(_CatalogServicer, profile_pb2_grpc.ProfileServiceServicer):
    def CreateProfile(
        self, request: profile_pb2.CreateProfileRequest, context: Context
    ) -> profile_pb2.CreateProfileResponse:
        profile = checked_profile(request.profile)

        def work(connection: sa.Connection) -> profile_pb2.CreateProfileResponse:
            self._catalog.profiles.put(connection, profile, update=request.update)
            return profile_pb2.CreateProfileResponse(profile=profile)

        return self._requests.once(request, profile_pb2.CreateProfileResponse, work)

    def GetProfile(self, request: profile_pb2.GetProfileRequest, context: Context) -> profile_pb2.GetProfileResponse:
        with self._database.read() as connection:
            return profile_pb2.GetProfileResponse(profile=self._catalog.profiles.get(connection, request.name))

    def ListProfiles(
        self, request: profile_pb2.ListProfilesRequest, context: Context
    ) -> profile_pb2.ListProfilesResponse:
        with self._database.read() as connection:
            profiles, token = self._catalog.profiles.page(connection, request.page_size, request.page_token)
            default = self._catalog.default_profile(connection)
        return profile_pb2.ListProfilesResponse(profiles=profiles, next_page_token=token, default_profile=default)

    def DeleteProfile(
        self, request: profile_pb2.DeleteProfileRequest, context: Context
    ) -> profile_pb2.DeleteProfileResponse:
        def work(connection: sa.Connection) -> profile_pb2.DeleteProfileResponse:
            name = self._catalog.profiles.get(connection, request.name, lock=True).name
            if name in self._catalog.profiles.built_in:
                raise FailedPreconditionError(
                    Reason.PROFILE_BUILT_IN, f"{name} is built in, and stays. Remove only your own."
                )
            if name == self._catalog.default_profile(connection):
                raise FailedPreconditionError(
                    Reason.PROFILE_IS_DEFAULT,
                    f"{name} is the default. Choose another with `takeback profile default` first.",
                )
            self._catalog.profiles.delete(connection, name)
            return profile_pb2.DeleteProfileResponse()

        return self._requests.once(request, profile_pb2.DeleteProfileResponse, work)

    def SetDefaultProfile(
        self, request: profile_pb2.SetDefaultProfileRequest, context: Context
    ) -> profile_pb2.SetDefaultProfileResponse:
        def work(connection: sa.Connection) -> profile_pb2.SetDefaultProfileResponse:
            name = request.name and self._catalog.profiles.get(connection, request.name, lock=True).name
            self._catalog.set_default_profile(connection, name)
            return profile_pb2.SetDefaultProfileResponse(name=name)

        return self._requests.once(request, profile_pb2.SetDefaultProfileResponse, work)
