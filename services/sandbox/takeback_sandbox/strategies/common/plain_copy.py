"""The base of the strategies whose sandbox has all of a folder's files as its own, with any `.git` among them.

A subfolder of a repository has no `.git` among them, and gets a private one.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path

from takeback_sandbox.entries import Scope
from takeback_sandbox.files.private_sandbox import PrivateSandbox
from takeback_sandbox.git.repository import Repository
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.strategies.common.folder_maker import FolderMaker
from takeback_sandbox.strategies.common.private_git import add_private_git, reopen_with_private_git, scope_without_git
from takeback_sandbox.strategies.common.real_files import LockedResource, ScannedResource
from takeback_sandbox.strategies.common.requirements import not_a_folder_reason, open_repository
from takeback_sandbox.strategies.protocol import ApplyMethod, NewSandbox, Opening, SandboxPlace


class PlainCopyStrategy(ABC):
    apply_method = ApplyMethod.MERGE_FILES
    can_be_scratch = True
    needs_source_to_restore = True

    def __init__(self, maker: FolderMaker) -> None:
        self._maker = maker

    @abstractmethod
    def fill(self, real: LockedResource, folder: Path) -> ScannedResource:
        """Scans the real files, and gives the sandbox the same."""

    def unavailable_reason(self, resource: ResolvedResource) -> str:
        if resource.repository:
            return open_repository(resource).unavailable_reason()
        if resource.is_folder and resource.is_git:
            open_repository(resource)  # Git has to tell which files are ignored.
        return not_a_folder_reason(resource)

    def scope(self, resource: ResolvedResource) -> Scope:
        if resource.repository:
            return scope_without_git(resource)
        return Scope(tuple(resource.definition.exclude))

    def claimed_folders(self, resource: ResolvedResource) -> list[Path]:
        return []

    def make(self, resource: ResolvedResource, place: SandboxPlace, opening: Opening) -> NewSandbox:
        if self._maker.start_like_another(resource, self.scope(resource), place):
            sandbox = self.reopen(resource, place)
            return NewSandbox(sandbox, sandbox.mark_as_just_made())
        with self._maker.reading(resource, self.scope(resource), place.folder) as locked:
            real = self.fill(locked, place.folder)
            if resource.repository:
                return add_private_git(self._maker, resource, real, place)
            if resource.is_git:
                self._maker.save_ignore_rules(Repository(real.top), real, place.folder)
            self._maker.add_filter_kit(resource, real, place.folder)
            sandbox = self.reopen(resource, place)
            return NewSandbox(sandbox, sandbox.mark_as_just_made())

    def reopen(self, resource: ResolvedResource, place: SandboxPlace) -> PrivateSandbox:
        if resource.repository:
            return reopen_with_private_git(self._maker, resource, place)
        scope = self.scope(resource)
        mount = self._maker.mount(resource, place.folder, place.folder / "files", scope)
        folder = self._maker.open_folder(place.folder, mount, scope, has_own_git=resource.is_git)
        return PrivateSandbox(resource.name, folder, resource.path)
