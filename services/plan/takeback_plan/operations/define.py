"""Creates and deletes the definitions that plans are made from: actions, projects and profiles."""

from __future__ import annotations

import sqlalchemy as sa

from takeback.invariant.v1 import invariant_pb2
from takeback.plan.v1 import action_pb2, profile_pb2, project_pb2
from takeback.sandbox.v1.resource_pb2 import GetResourceRequest
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.actions import checked_action
from takeback_plan.domain.profiles import checked_profile
from takeback_plan.domain.projects import checked_project
from takeback_plan.runtime.own_secrets import hold_to_own_secrets
from takeback_plan.store.definitions import Definitions
from takeback_shared import clock
from takeback_shared.db.idempotency import RequestLog
from takeback_shared.errors import AlreadyExistsError, FailedPreconditionError
from takeback_shared.ids import full_name, new_id
from takeback_shared.reasons import Reason


class DefinitionEditor:
    def __init__(self, requests: RequestLog, definitions: Definitions, clients: ServiceClients) -> None:
        self._requests = requests
        self._definitions = definitions
        self._clients = clients

    def create_action(self, request: action_pb2.CreateActionRequest) -> action_pb2.CreateActionResponse:
        action = checked_action(request.action)
        hold_to_own_secrets(action.steps)
        action.update_time.FromMicroseconds(clock.now())
        if action.invariants:
            rules = invariant_pb2.ValidateInvariantsRequest(
                invariants=action.invariants, scope=invariant_pb2.SCOPE_ACTION
            )
            action.ClearField("invariants")
            action.invariants.extend(self._clients.invariants.ValidateInvariants(rules).invariants)

        def work(connection: sa.Connection) -> action_pb2.CreateActionResponse:
            if action.automation_profile:
                self._definitions.profiles.get(connection, action.automation_profile, field="automation_profile")
            self._definitions.actions.put(connection, action, update=request.update)
            return action_pb2.CreateActionResponse(action=action)

        return self._requests.once(request, action_pb2.CreateActionResponse, work)

    def delete_action(self, request: action_pb2.DeleteActionRequest) -> action_pb2.DeleteActionResponse:
        def work(connection: sa.Connection) -> action_pb2.DeleteActionResponse:
            self._definitions.actions.delete(connection, request.name)
            return action_pb2.DeleteActionResponse()

        return self._requests.once(request, action_pb2.DeleteActionResponse, work)

    def create_project(self, request: project_pb2.CreateProjectRequest) -> project_pb2.CreateProjectResponse:
        if earlier := self._requests.earlier(request, project_pb2.CreateProjectResponse):
            return earlier
        project = checked_project(request.project)
        project.update_time.FromMicroseconds(clock.now())
        for name in project.resources:
            self._clients.resources.GetResource(GetResourceRequest(name=name))

        def work(connection: sa.Connection) -> project_pb2.CreateProjectResponse:
            for name in sorted({project.automation_profile, *project.allowed_profiles} - {""}):
                self._definitions.profiles.get(connection, name)
            projects = self._definitions.projects
            try:
                projects.put(connection, project, update=False)
            except AlreadyExistsError:
                if not request.update:
                    raise
                if not request.project.HasField("independent_approval"):
                    replaced = projects.get(connection, project.name, lock=True)
                    project.independent_approval = replaced.independent_approval
                projects.put(connection, project, update=True)
            return project_pb2.CreateProjectResponse(project=project)

        return self._requests.once(request, project_pb2.CreateProjectResponse, work)

    def delete_project(self, request: project_pb2.DeleteProjectRequest) -> project_pb2.DeleteProjectResponse:
        """Its rules, which the invariant service has, go last, so that no plan can be made on it without them."""

        def work(connection: sa.Connection) -> project_pb2.DeleteProjectResponse:
            self._definitions.projects.delete(connection, request.name)
            return project_pb2.DeleteProjectResponse()

        name = full_name(request.name, "project")
        invariants = self._clients.invariants
        listing = invariant_pb2.ListInvariantsRequest(project=name)
        rules = invariants.ListInvariants(listing).invariants
        response = self._requests.once(request, project_pb2.DeleteProjectResponse, work)
        # A late repeat of this request must not take the rules of a new project of that name.
        while rules and not self._definitions.projects.exists(name):
            for rule in rules:
                invariants.DeleteInvariant(
                    invariant_pb2.DeleteInvariantRequest(request_id=new_id(), name=rule.name, project=name)
                )
            rules = invariants.ListInvariants(listing).invariants
        return response

    def create_profile(self, request: profile_pb2.CreateProfileRequest) -> profile_pb2.CreateProfileResponse:
        profile = checked_profile(request.profile)

        def work(connection: sa.Connection) -> profile_pb2.CreateProfileResponse:
            self._definitions.profiles.put(connection, profile, update=request.update)
            return profile_pb2.CreateProfileResponse(profile=profile)

        return self._requests.once(request, profile_pb2.CreateProfileResponse, work)

    def delete_profile(self, request: profile_pb2.DeleteProfileRequest) -> profile_pb2.DeleteProfileResponse:
        profiles = self._definitions.profiles

        def work(connection: sa.Connection) -> profile_pb2.DeleteProfileResponse:
            name = profiles.get(connection, request.name, lock=True).name
            if name in profiles.built_in:
                raise FailedPreconditionError(
                    Reason.PROFILE_BUILT_IN, f"{name} is built in, and stays. Remove only your own."
                )
            if name == self._definitions.default_profile(connection):
                raise FailedPreconditionError(
                    Reason.PROFILE_IS_DEFAULT,
                    f"{name} is the default. Choose another with `takeback profile default` first.",
                )
            profiles.delete(connection, name)
            return profile_pb2.DeleteProfileResponse()

        return self._requests.once(request, profile_pb2.DeleteProfileResponse, work)

    def set_default_profile(
        self, request: profile_pb2.SetDefaultProfileRequest
    ) -> profile_pb2.SetDefaultProfileResponse:
        def work(connection: sa.Connection) -> profile_pb2.SetDefaultProfileResponse:
            name = ""
            if request.name:
                name = self._definitions.profiles.get(connection, request.name, lock=True).name
            self._definitions.set_default_profile(connection, name)
            return profile_pb2.SetDefaultProfileResponse(name=name)

        return self._requests.once(request, profile_pb2.SetDefaultProfileResponse, work)
