"""Keeps a team from writing the settings or hooks of a repository that it registers.

Git runs a real repository's filters and hooks outside any sandbox. A team that could apply those files through one
resource, and have them used through another, would run commands as the service.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from takeback.sandbox.v1 import resource_pb2 as pb
from takeback_sandbox.resources.location import local_paths, overlap
from takeback_sandbox.resources.reachable_hosts import git_folders
from takeback_shared.errors import PermissionDeniedError
from takeback_shared.reasons import Reason


def refuse_writable_settings(new: pb.Resource, earlier: Iterable[pb.Resource]) -> None:
    """`earlier` includes removed resources, since what was applied through them is still there."""
    for other in earlier:
        if _can_write_settings(new, other) or _can_write_settings(other, new):
            raise PermissionDeniedError(
                Reason.LOCATION_NOT_ALLOWED,
                f"This token may not add {new.location!r}: together with a present or earlier resource, it would let "
                "plans write a repository's settings or hooks. Choose another, or ask the server's operator to add it.",
            )


def _can_write_settings(writer: pb.Resource, reader: pb.Resource) -> bool:
    if writer.kind == pb.RESOURCE_KIND_GIT_URL:  # A push writes only objects and a branch.
        return False
    if writer.kind == pb.RESOURCE_KIND_GIT_CHECKOUT and writer.location == _checkout_of(reader):
        return False  # Apply never writes a checkout's own `.git`.
    return any(overlap(path, folder) for path in local_paths(writer) for folder in _settings_folders(reader))


def _checkout_of(resource: pb.Resource) -> str:
    if resource.kind == pb.RESOURCE_KIND_GIT_CHECKOUT:
        return resource.location
    return resource.environment.repository


def _settings_folders(resource: pb.Resource) -> set[Path]:
    if resource.kind == pb.RESOURCE_KIND_GIT_URL:
        return {folder for path in local_paths(resource) for folder in _real_git_folders(path)}
    if checkout := _checkout_of(resource):
        return _real_git_folders(Path(checkout)) - {Path(checkout)}
    return set()


def _real_git_folders(repository: Path) -> set[Path]:
    try:
        folders = git_folders(repository)
    except (OSError, ValueError):  # A new resource was checked before, so this is an earlier one that is unusable.
        folders = [repository, repository / ".git"]
    return {Path(os.path.realpath(folder)) for folder in folders}
