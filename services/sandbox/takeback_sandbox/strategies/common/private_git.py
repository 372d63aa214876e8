"""Gives a sandbox a `.git` of its own, which checkpoints hold and Apply does not see.

For a subfolder of a repository it is also in the sandbox's top folder, and names the repository's top as its work tree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from takeback_sandbox.entries import Scope
from takeback_sandbox.files.mount import ReadOnlyMount
from takeback_sandbox.files.private_sandbox import PrivateSandbox
from takeback_sandbox.files.resource_cache import CACHE_LINK
from takeback_sandbox.git.repository import Repository
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.strategies.common.folder_maker import FolderMaker
from takeback_sandbox.strategies.common.real_files import LockedResource, ScannedResource
from takeback_sandbox.strategies.protocol import NewSandbox, SandboxPlace


def scope_without_git(resource: ResolvedResource) -> Scope:
    return Scope(tuple(resource.definition.exclude), without_git=True)


@contextmanager
def copying_objects_ahead(resource: ResolvedResource, real: LockedResource) -> Iterator[None]:
    """Makes the first copy of a repository's objects while the block reads its files. It is completed later."""
    objects = real.cache.folder / "objects"
    if objects.exists():
        yield
        return
    repository = Repository(resource.repository or real.top, resource.path_in_repository)
    with _meanwhile(lambda: repository.copy_objects(objects, real.cache.is_shared())):
        yield


def add_private_git(
    maker: FolderMaker, resource: ResolvedResource, real: ScannedResource, place: SandboxPlace
) -> NewSandbox:
    """Completes a sandbox that has its working files."""
    folder = place.folder
    repository = Repository(resource.repository or real.top, resource.path_in_repository)
    maker.save_ignore_rules(repository, real, folder)
    filtered = maker.add_filter_kit(resource, real, folder)
    repository.copy_lfs_objects(real.cache.folder / "lfs", real.cache.is_shared())

    with ExitStack() as on_failure:
        sandbox = reopen_with_private_git(maker, resource, place)
        on_failure.callback(sandbox.close)
        files_state = sandbox.mark_as_just_made()
        with _meanwhile(sandbox.watch_ahead):
            head = repository.make_private(
                folder / "files/.git",
                branch=f"takeback/{place.plan_id}",
                objects_seen_at=_objects(maker, resource, folder).seen_at,
                included=maker.kit_seen_at(resource, folder).kit / "config",
                owner=maker.step_user,
            )
            repository.restamp_private(folder / "files", filtered)
            repository.copy_objects(real.cache.folder / "objects", real.cache.is_shared())
        on_failure.pop_all()
    return NewSandbox(sandbox, f"{files_state}@{head}")


def reopen_with_private_git(maker: FolderMaker, resource: ResolvedResource, place: SandboxPlace) -> PrivateSandbox:
    scope = scope_without_git(resource)
    objects = _objects(maker, resource, place.folder)
    mount = maker.mount(resource, place.folder, place.folder / "files", scope, [objects])
    exclude = scope.exclude
    if exclude:
        # A glob such as `logs` or `.*` must not keep a rollback out of the sandbox's own `.git`.
        exclude = (*exclude, "!/.git", "!/.git/**")
    folder = maker.open_folder(place.folder, mount, Scope(exclude), has_own_git=True)
    return PrivateSandbox(resource.name, folder, resource.path)


def _objects(maker: FolderMaker, resource: ResolvedResource, folder: Path) -> ReadOnlyMount:
    """The cached copy of the repository's objects, from which the private `.git` borrows."""
    objects = folder / CACHE_LINK / "objects"
    return ReadOnlyMount(objects, maker.seen_at(objects, Path("/run/takeback/objects", resource.name)))


@contextmanager
def _meanwhile(work: Callable[[], None]) -> Iterator[None]:
    """Runs `work` beside the block, and waits for it even if the block fails."""
    with ThreadPoolExecutor(1, "opening") as thread:
        running = thread.submit(work)
        yield
        running.result()
