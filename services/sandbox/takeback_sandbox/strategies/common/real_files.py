"""Reads a resource's real files: a folder's own, or those of the service's checkout of a URL."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from takeback_sandbox.entries import Listing, Scope
from takeback_sandbox.files.index import Index
from takeback_sandbox.files.resource_cache import ResourceCache, ResourceCaches
from takeback_sandbox.files.sqlite_guard import SqliteGuard
from takeback_sandbox.git.remote import Remote
from takeback_sandbox.host.locking import lock_real_folder
from takeback_sandbox.resources.location import check_folder
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_shared.ids import namespace_of


@dataclass(frozen=True)
class LockedResource:
    """It is good while its cache is locked."""

    top: Path
    cache: ResourceCache

    def scanned_as(self, index: Index) -> ScannedResource:
        return ScannedResource(self.top, self.cache, index)


@dataclass(frozen=True)
class ScannedResource(LockedResource):
    index: Index


class RealFiles:
    def __init__(self, caches: ResourceCaches) -> None:
        self._caches = caches
        self._sqlite_guard = SqliteGuard()

    def cached(self, resource: ResolvedResource, scope: Scope) -> AbstractContextManager[ResourceCache]:
        """Teams may share a URL, but not what one has fetched from it with its own login."""
        name = resource.location
        if resource.is_url and resource.access.is_isolated:
            name = f"{namespace_of(resource.definition.name)} {name}"
        return self._caches.locked_for(name, scope)

    @contextmanager
    def fetched(self, resource: ResolvedResource, scope: Scope) -> Iterator[tuple[Path, ResourceCache]]:
        """Where the files are, once a URL's checkout is up to date, and the resource's locked cache."""
        with self.cached(resource, scope) as cache:
            top = Path(resource.location)
            if resource.is_url:
                top = Remote.of(resource).update(cache.folder / "checkout", resource.access.allowed)
            yield top, cache

    @contextmanager
    def locked(self, resource: ResolvedResource, scope: Scope) -> Iterator[LockedResource]:
        """No Apply is halfway in the folder for as long as this lasts."""
        with ExitStack() as held:
            if resource.is_folder:
                held.enter_context(self._sqlite_guard.using([Path(resource.location)]))
                lock_real_folder(Path(resource.location), held)
            top, cache = held.enter_context(self.fetched(resource, scope))
            yield LockedResource(top, cache)

    def listing(self, resource: ResolvedResource, scope: Scope) -> Listing:
        """What the resource holds now. Only the files that changed since it was last looked at are read."""
        with ExitStack() as held:
            if resource.is_folder:
                check_folder(Path(resource.location))
                held.enter_context(self._sqlite_guard.using([Path(resource.location)]))
            top, cache = held.enter_context(self.fetched(resource, scope))
            return cache.scan_source(top).listing()

    def lock_for_apply(self, folders: Sequence[Path], written_sqlite_files: Sequence[Path], held: ExitStack) -> None:
        held.enter_context(self._sqlite_guard.using(folders, written_sqlite_files))
        for folder in folders:
            check_folder(folder)
            lock_real_folder(folder, held)
