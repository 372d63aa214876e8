"""What each resource may reach, which depends on its namespace and on who registered it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from takeback.sandbox.v1 import resource_pb2 as pb
from takeback_sandbox.resources.allowed_locations import AllowedHosts, AllowedLocations, AllowedRoots
from takeback_sandbox.resources.git_trust import GitTrust
from takeback_sandbox.resources.location import local_paths, overlap
from takeback_sandbox.resources.secrets import Secrets
from takeback_shared.errors import PermissionDeniedError
from takeback_shared.ids import namespace_of
from takeback_shared.reasons import Reason


class NamespaceLocations(BaseModel):
    """What one namespace has in place of the server's allowed roots and hosts."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    roots: AllowedRoots = []
    hosts: AllowedHosts = []


@dataclass(frozen=True)
class ResourceAccess:
    allowed: AllowedLocations
    secrets: Secrets
    is_isolated: bool
    """Whether it is kept from other namespaces' places, and from the secrets and logins of the server itself."""
    git_trust: GitTrust

    def without_servers_secrets(self) -> ResourceAccess:
        return replace(self, secrets=replace(self.secrets, includes_servers=False))


@dataclass(frozen=True)
class AccessPolicy:
    server: AllowedLocations
    namespaces: Mapping[str, NamespaceLocations]
    secrets_folder: Path | None
    git_trust: GitTrust

    def access_of(self, resource: pb.Resource, of_others: Callable[[], Iterable[pb.Resource]]) -> ResourceAccess:
        """`of_others` gives the resources of all other namespaces. It is asked only for an isolated one."""
        namespace = namespace_of(resource.name)
        own = self.namespaces.get(namespace)
        is_isolated = resource.isolated or own is not None
        allowed = self.server
        if is_isolated:
            others = list(of_others())
            folders = [path for other in others for path in local_paths(other)]
            if own is None:
                folders += [root.resolve() for listed in self.namespaces.values() for root in listed.roots]
            else:
                allowed = replace(allowed, roots=own.roots, hosts=own.hosts, namespace=namespace)
            databases = [other.location for other in others if other.kind == pb.RESOURCE_KIND_POSTGRESQL]
            allowed = replace(allowed, others_paths=folders, others_databases=databases)
        secrets = Secrets(self.secrets_folder, resource.name, includes_servers=not is_isolated)
        return ResourceAccess(allowed, secrets, is_isolated, self.git_trust)


def refuse_what_others_read(new: pb.Resource, of_others: Iterable[pb.Resource]) -> None:
    """Teams may share a read-only folder, so none may make it a resource and change the others' tools."""
    read = [Path(os.path.realpath(folder)) for other in of_others for folder in other.read_only]
    if any(overlap(path, folder) for path in local_paths(new) for folder in read):
        raise PermissionDeniedError(
            Reason.LOCATION_NOT_ALLOWED,
            f"This token may not add {new.location!r}: it overlaps a folder that another namespace's commands read. "
            "Choose another, or ask the server's operator to add it.",
        )
