"""`Client.projects`: named sets of resources."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from takeback.plan.v1 import project_pb2, project_pb2_grpc
from takeback_client.connection import ServiceConnection, or_new, paged
from takeback_client.values import listed


class Projects:
    """Named sets of resources."""

    def __init__(self, connection: ServiceConnection) -> None:
        self._stub = partial(connection.stub, project_pb2_grpc.ProjectServiceStub)

    def create(
        self,
        name: str,
        resources: Sequence[str],
        *,
        automation_profile: str = "",
        allowed_profiles: Sequence[str] = (),
        description: str = "",
        independent_approval: bool | None = None,
        update: bool = False,
        request_id: str | None = None,
    ) -> project_pb2.Project:
        """An `update` replaces every setting, except that `independent_approval` stays unless it is given."""
        project = project_pb2.Project(
            name=name,
            resources=listed(resources),
            automation_profile=automation_profile,
            allowed_profiles=listed(allowed_profiles),
            description=description,
            independent_approval=independent_approval,
        )
        request = project_pb2.CreateProjectRequest(request_id=or_new(request_id), project=project, update=update)
        return self._stub().CreateProject(request).project

    def get(self, name: str) -> project_pb2.Project:
        return self._stub().GetProject(project_pb2.GetProjectRequest(name=name)).project

    def list(self) -> Iterator[project_pb2.Project]:
        return paged(self._stub().ListProjects, project_pb2.ListProjectsRequest(), lambda page: page.projects)

    def remove(self, name: str, *, request_id: str | None = None) -> None:
        self._stub().DeleteProject(project_pb2.DeleteProjectRequest(request_id=or_new(request_id), name=name))
