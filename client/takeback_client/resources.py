"""`Client.resources`: the folders, repositories and databases that plans may change."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial

from takeback.sandbox.v1 import resource_pb2, resource_pb2_grpc
from takeback.type.v1.environment_pb2 import ENVIRONMENT_KIND_HOST, Image
from takeback.type.v1.workspace_pb2 import Strategy
from takeback_client.connection import ServiceConnection, or_new, paged
from takeback_client.environment import callers_environment
from takeback_client.locations import absolute_location
from takeback_client.values import enum_value, listed
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason
from takeback_shared.rpc.channels import LONG_TIMEOUT


def is_database(resource: resource_pb2.Resource) -> bool:
    return resource.kind in (resource_pb2.RESOURCE_KIND_POSTGRESQL, resource_pb2.RESOURCE_KIND_SQLITE)


class Resources:
    """Folders, repositories and databases that plans may change."""

    def __init__(self, connection: ServiceConnection) -> None:
        self._stub = partial(connection.stub, resource_pb2_grpc.ResourceServiceStub)

    def add(
        self,
        name: str,
        location: str | os.PathLike[str],
        *,
        strategy: str | None = None,
        exclude: Sequence[str] = (),
        read_only: Sequence[str] = (),
        environment: str | None = None,
        image: str | None = None,
        image_secret: str | None = None,
        allow_hosts: Sequence[str] = (),
        credential: str = "",
        seed_from: str = "",
        schema_only: bool = False,
        update: bool = False,
        request_id: str | None = None,
    ) -> resource_pb2.Resource:
        """With `environment="host"`, its commands get the toolchains that this process has now.

        With `image`, they run in that OCI image. `image_secret` names the secret that holds its registry's login.
        `credential` names the one that logs in to a git or PostgreSQL URL.
        A rehearsal copies `seed_from` in place of `location`, and with `schema_only` leaves out its rows.
        """
        resource = resource_pb2.Resource(
            name=name,
            location=absolute_location(location),
            strategy=enum_value(Strategy, strategy),
            exclude=listed(exclude),
            read_only=map(absolute_location, listed(read_only)),
            allow_hosts=listed(allow_hosts),
            credential=credential,
            seed_from=seed_from,
            schema_only=schema_only,
            environment=callers_environment(environment, location),
        )
        if image is not None or image_secret is not None:
            resource.environment.image.CopyFrom(Image(reference=image or "", secret=image_secret or ""))
        request = resource_pb2.CreateResourceRequest(request_id=or_new(request_id), resource=resource, update=update)
        stored: resource_pb2.Resource = self._stub().CreateResource(request, timeout=LONG_TIMEOUT).resource
        if resource.environment.kind == ENVIRONMENT_KIND_HOST and not stored.HasField("environment"):
            raise _too_old_for("the host environment", stored)
        if resource.environment.HasField("image") and not stored.environment.HasField("image"):
            raise _too_old_for("an image", stored)
        if credential and not stored.credential:
            raise _too_old_for("a credential", stored)
        if seed_from and not stored.seed_from:
            raise _too_old_for("`seed_from`", stored)
        if schema_only and not stored.schema_only:
            raise _too_old_for("`schema_only`", stored)
        return stored

    def get(self, name: str) -> resource_pb2.Resource:
        return self._stub().GetResource(resource_pb2.GetResourceRequest(name=name)).resource

    def list(self) -> Iterator[resource_pb2.Resource]:
        return paged(self._stub().ListResources, resource_pb2.ListResourcesRequest(), lambda page: page.resources)

    def refresh(self, name: str, *, request_id: str | None = None) -> None:
        """Has the next rehearsal of this database start from a new copy. Open plans keep theirs."""
        self._stub().RefreshResource(resource_pb2.RefreshResourceRequest(request_id=or_new(request_id), name=name))

    def remove(self, name: str, *, request_id: str | None = None) -> None:
        self._stub().DeleteResource(resource_pb2.DeleteResourceRequest(request_id=or_new(request_id), name=name))


def _too_old_for(feature: str, stored: resource_pb2.Resource) -> FailedPreconditionError:
    return FailedPreconditionError(
        Reason.ENVIRONMENT_UNAVAILABLE,
        f"The sandbox service is too old for {feature}, and registered {stored.name} without it. "
        "Upgrade it, or on one machine run `takeback daemon stop`. Then update the resource.",
    )
