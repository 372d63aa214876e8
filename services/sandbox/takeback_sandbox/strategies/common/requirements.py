"""What strategies need of a resource."""

from __future__ import annotations

from pathlib import Path

from takeback_sandbox.errors import unreachable
from takeback_sandbox.git.repository import Repository
from takeback_sandbox.host.git_command import GitError
from takeback_sandbox.resources.resolved import ResolvedResource


def not_a_folder_reason(resource: ResolvedResource) -> str:
    """Empty if it is a folder."""
    if resource.is_database:
        return f"{resource.name} is a database"
    if resource.is_url:
        return f"{resource.name} is a git URL, not a folder"
    return ""


def open_repository(resource: ResolvedResource) -> Repository:
    """Raises RESOURCE_UNREACHABLE if git refuses the checkout."""
    try:
        return Repository(resource.repository or Path(resource.location), resource.path_in_repository)
    except GitError as failure:
        raise unreachable(f"the git repository {resource.location!r}", failure.cause) from None
