"""The `git_worktree` strategy: a repository's working files, with a private `.git` on a branch of the plan's own."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

from takeback.type.v1 import workspace_pb2
from takeback_sandbox.entries import Scope
from takeback_sandbox.files.mount import ReadOnlyMount
from takeback_sandbox.files.private_sandbox import PrivateSandbox
from takeback_sandbox.files.resource_cache import CACHE_LINK
from takeback_sandbox.git.repository import Repository
from takeback_sandbox.host.capabilities import HostCapabilities
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.strategies.common.folder_maker import FolderMaker
from takeback_sandbox.strategies.common.requirements import not_a_folder_reason, open_repository
from takeback_sandbox.strategies.protocol import ApplyMethod, NewSandbox, SandboxPlace


class GitWorktree:
    number = workspace_pb2.STRATEGY_GIT_WORKTREE
    apply_method = ApplyMethod.MERGE_FILES
    can_be_scratch = True

    def __init__(self, maker: FolderMaker, capabilities: HostCapabilities) -> None:
        self._maker = maker
        self._capabilities = capabilities

    def is_default_for(self, resource: ResolvedResource) -> bool:
        return resource.is_git

    def unavailable_reason(self, resource: ResolvedResource) -> str:
        if resource.is_url:
            return ""
        if resource.is_git:
            return open_repository(resource).unavailable_reason()
        return not_a_folder_reason(resource) or f"{resource.location!r} is not the top folder of a git repository"

    def scope(self, resource: ResolvedResource) -> Scope:
        return Scope(tuple(resource.definition.exclude), without_git=True)

    def claimed_folders(self, resource: ResolvedResource) -> list[Path]:
        return []

    def make(self, resource: ResolvedResource, place: SandboxPlace) -> NewSandbox:
        folder = place.folder
        with self._maker.reading(resource, self.scope(resource), folder) as real, ExitStack() as on_failure:
            if self._capabilities.overlay_unavailable_reason:
                self._maker.copy_files(real, folder)
            else:
                self._maker.link_overlay_base(real, folder)
            rules = self._maker.save_ignore_rules(real, folder)
            filtered = self._maker.add_filter_kit(resource, real, folder)
            repository = Repository(real.top)
            repository.copy_lfs_objects(real.cache.folder / "lfs", real.cache.is_shared())

            sandbox = self.reopen(resource, place)
            on_failure.callback(sandbox.close)
            files_state = sandbox.mark_as_just_made()
            head = repository.make_private(
                folder / "files/.git",
                branch=f"takeback/{place.plan_id}",
                objects_seen_at=self._objects(resource, folder).seen_at,
                included=self._maker.kit_seen_at(resource, folder).kit / "config",
                excludes=rules.excludes,
                owner=self._capabilities.step_user,
            )
            repository.restamp_private(folder / "files", filtered)
            repository.copy_objects(real.cache.folder / "objects", real.cache.is_shared())
            on_failure.pop_all()
            return NewSandbox(sandbox, f"{files_state}@{head}")

    def reopen(self, resource: ResolvedResource, place: SandboxPlace) -> PrivateSandbox:
        scope = self.scope(resource)
        objects = self._objects(resource, place.folder)
        mount = self._maker.mount(resource, place.folder, place.folder / "files", scope, [objects])
        exclude = scope.exclude
        if exclude:
            # A glob such as `logs` or `.*` must not keep a rollback out of the sandbox's own `.git`.
            exclude = (*exclude, "!/.git", "!/.git/**")
        folder = self._maker.open_folder(place.folder, mount, Scope(exclude), has_own_git=True)
        return PrivateSandbox(resource.name, folder, resource.path)

    def _objects(self, resource: ResolvedResource, folder: Path) -> ReadOnlyMount:
        """The cached copy of the repository's objects, from which the private `.git` borrows."""
        objects = folder / CACHE_LINK / "objects"
        return ReadOnlyMount(objects, self._maker.seen_at(objects, Path("/run/takeback/objects", resource.name)))
