"""ActionService, ProjectService and ProfileService."""

from __future__ import annotations

from grpc import ServicerContext

from takeback.plan.v1 import action_pb2, action_pb2_grpc, profile_pb2, profile_pb2_grpc, project_pb2, project_pb2_grpc
from takeback_plan.operations.define import DefinitionEditor
from takeback_plan.store.definitions import Definitions
from takeback_shared.call_context import allowed_namespaces
from takeback_shared.db.database import Database
from takeback_shared.rpc.servicer import servicer


class _DefinitionServicer:
    def __init__(self, database: Database, definitions: Definitions, editor: DefinitionEditor) -> None:
        self._database = database
        self._definitions = definitions
        self._editor = editor


@servicer
class ActionServicer(_DefinitionServicer, action_pb2_grpc.ActionServiceServicer):
    def CreateAction(
        self, request: action_pb2.CreateActionRequest, context: ServicerContext
    ) -> action_pb2.CreateActionResponse:
        return self._editor.create_action(request)

    def GetAction(self, request: action_pb2.GetActionRequest, context: ServicerContext) -> action_pb2.GetActionResponse:
        with self._database.read() as connection:
            return action_pb2.GetActionResponse(action=self._definitions.actions.get(connection, request.name))

    def ListActions(
        self, request: action_pb2.ListActionsRequest, context: ServicerContext
    ) -> action_pb2.ListActionsResponse:
        with self._database.read() as connection:
            actions, token = self._definitions.actions.page(
                connection, request.page_size, request.page_token, allowed_namespaces()
            )
        return action_pb2.ListActionsResponse(actions=actions, next_page_token=token)

    def DeleteAction(
        self, request: action_pb2.DeleteActionRequest, context: ServicerContext
    ) -> action_pb2.DeleteActionResponse:
        return self._editor.delete_action(request)


@servicer
class ProjectServicer(_DefinitionServicer, project_pb2_grpc.ProjectServiceServicer):
    def CreateProject(
        self, request: project_pb2.CreateProjectRequest, context: ServicerContext
    ) -> project_pb2.CreateProjectResponse:
        return self._editor.create_project(request)

    def GetProject(
        self, request: project_pb2.GetProjectRequest, context: ServicerContext
    ) -> project_pb2.GetProjectResponse:
        with self._database.read() as connection:
            return project_pb2.GetProjectResponse(project=self._definitions.projects.get(connection, request.name))

    def ListProjects(
        self, request: project_pb2.ListProjectsRequest, context: ServicerContext
    ) -> project_pb2.ListProjectsResponse:
        with self._database.read() as connection:
            projects, token = self._definitions.projects.page(
                connection, request.page_size, request.page_token, allowed_namespaces()
            )
        return project_pb2.ListProjectsResponse(projects=projects, next_page_token=token)

    def DeleteProject(
        self, request: project_pb2.DeleteProjectRequest, context: ServicerContext
    ) -> project_pb2.DeleteProjectResponse:
        return self._editor.delete_project(request)


@servicer
class ProfileServicer(_DefinitionServicer, profile_pb2_grpc.ProfileServiceServicer):
    def CreateProfile(
        self, request: profile_pb2.CreateProfileRequest, context: ServicerContext
    ) -> profile_pb2.CreateProfileResponse:
        return self._editor.create_profile(request)

    def GetProfile(
        self, request: profile_pb2.GetProfileRequest, context: ServicerContext
    ) -> profile_pb2.GetProfileResponse:
        with self._database.read() as connection:
            return profile_pb2.GetProfileResponse(profile=self._definitions.profiles.get(connection, request.name))

    def ListProfiles(
        self, request: profile_pb2.ListProfilesRequest, context: ServicerContext
    ) -> profile_pb2.ListProfilesResponse:
        with self._database.read() as connection:
            profiles, token = self._definitions.profiles.page(
                connection, request.page_size, request.page_token, allowed_namespaces()
            )
            default = self._definitions.default_profile(connection)
        return profile_pb2.ListProfilesResponse(profiles=profiles, next_page_token=token, default_profile=default)

    def DeleteProfile(
        self, request: profile_pb2.DeleteProfileRequest, context: ServicerContext
    ) -> profile_pb2.DeleteProfileResponse:
        return self._editor.delete_profile(request)

    def SetDefaultProfile(
        self, request: profile_pb2.SetDefaultProfileRequest, context: ServicerContext
    ) -> profile_pb2.SetDefaultProfileResponse:
        return self._editor.set_default_profile(request)
