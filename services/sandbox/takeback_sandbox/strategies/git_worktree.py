"""The `git_worktree` strategy: a repository's working files, with a private `.git` on a branch of the plan's own."""

from __future__ import annotations

from pathlib import Path

from takeback.type.v1 import workspace_pb2
from takeback_sandbox.entries import Scope
from takeback_sandbox.files.private_sandbox import PrivateSandbox
from takeback_sandbox.host.capabilities import HostCapabilities
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.strategies.common.folder_maker import FolderMaker
from takeback_sandbox.strategies.common.private_git import (
    add_private_git,
    copying_objects_ahead,
    reopen_with_private_git,
    scope_without_git,
)
from takeback_sandbox.strategies.common.requirements import not_a_folder_reason, open_repository
from takeback_sandbox.strategies.protocol import ApplyMethod, NewSandbox, Opening, SandboxPlace


class GitWorktree:
    number = workspace_pb2.STRATEGY_GIT_WORKTREE
    apply_method = ApplyMethod.MERGE_FILES
    can_be_scratch = True
    needs_source_to_restore = True

    def __init__(self, maker: FolderMaker, capabilities: HostCapabilities) -> None:
        self._maker = maker
        self._capabilities = capabilities

    def is_default_for(self, resource: ResolvedResource) -> bool:
        return resource.is_git

    def unavailable_reason(self, resource: ResolvedResource) -> str:
        if resource.is_url:
            return ""
        if resource.is_git or resource.repository:
            return open_repository(resource).unavailable_reason()
        return not_a_folder_reason(resource) or f"{resource.location!r} is not the top folder of a git repository"

    def scope(self, resource: ResolvedResource) -> Scope:
        return scope_without_git(resource)

    def claimed_folders(self, resource: ResolvedResource) -> list[Path]:
        return []

    def make(self, resource: ResolvedResource, place: SandboxPlace, opening: Opening) -> NewSandbox:
        if self._maker.start_like_another(resource, self.scope(resource), place):
            sandbox = self.reopen(resource, place)  # The restore brings its `.git`.
            return NewSandbox(sandbox, sandbox.mark_as_just_made())
        folder = place.folder
        with self._maker.reading(resource, self.scope(resource), folder) as locked:
            with copying_objects_ahead(resource, locked):
                if self._capabilities.overlay_unavailable_reason:
                    real = self._maker.copy_files(locked, folder)
                else:
                    real = self._maker.link_overlay_base(locked, folder)
            return add_private_git(self._maker, resource, real, place)

    def reopen(self, resource: ResolvedResource, place: SandboxPlace) -> PrivateSandbox:
        return reopen_with_private_git(self._maker, resource, place)
