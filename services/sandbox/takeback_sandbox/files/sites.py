"""Makes the folder for each file strategy, and finds it again after a restart.

A sandbox's own folder holds `files` (a copy, or the overlay's mount point), its saved `index` or the overlay's
`upper` and `work`, the `ignore-rules` of a git resource, the kit for its filters, and `uses-*` links that keep
cached data alive.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from blake3 import blake3

from takeback.sandbox.v1.transfer_pb2 import IgnoreRules
from takeback.type.v1 import workspace_pb2 as types
from takeback_sandbox import linux
from takeback_sandbox.boundary import check_read_only
from takeback_sandbox.commands.view import Mount, interpreters_of
from takeback_sandbox.files import overlay
from takeback_sandbox.files.cache import Shelf, uses
from takeback_sandbox.files.copying import copy_tree
from takeback_sandbox.files.index import Index
from takeback_sandbox.files.locking import lock_real_folder
from takeback_sandbox.files.sandbox import Site
from takeback_sandbox.git.filter_kit import KIT_NAME, SYSTEM_CONFIG, KitPaths, make_kit
from takeback_sandbox.git.remote import Remote
from takeback_sandbox.git.repository import Repository
from takeback_sandbox.machine import Machine
from takeback_sandbox.source import Source, StrategyName
from takeback_shared.errors import PermissionDeniedError

log = logging.getLogger(__name__)


class SiteMaker:
    def __init__(self, machine: Machine, source: Source, strategy: StrategyName, folder: Path) -> None:
        self._machine = machine
        self._source = source
        self._strategy = strategy
        self._folder = folder
        self._in_place = strategy == types.STRATEGY_SNAPSHOT
        self._files = Path(source.location) if self._in_place else folder / "files"

    def make(self, branch: str) -> tuple[Site, str]:
        """Also names the real resource's state: that of its files, then for a private `.git` an `@` and its HEAD."""
        source, folder, owner = self._source, self._folder, self._machine.confinement.user
        with ExitStack() as stack:
            if source.is_folder:
                stack.enter_context(self._machine.sqlite_guard.using([Path(source.location)]))
                lock_real_folder(Path(source.location), stack)  # No Apply is halfway while the folder is read.
            shelf = stack.enter_context(self._machine.cache.shelf(source.location, source.scope(self._strategy)))
            (folder / "uses-shelf").symlink_to(shelf.folder)
            real = Path(source.location)
            if source.is_url:
                real = Remote(source.location).update(shelf.folder / "checkout", self._machine)
            found = shelf.survey(real)
            if self._uses_overlay():
                (folder / "uses-base").symlink_to(shelf.base(found, owner))
            else:
                copy = found if self._in_place else copy_tree(found, self._files, owner, self._machine.workers)
                copy.timed_state()
                copy.save(folder / "index")
            rules = _ignore_rules(real, found.state(), shelf) if source.is_git and not self._in_place else None
            if rules is not None:
                (folder / "ignore-rules").write_bytes(rules.SerializeToString())
            filtered = self._add_filters(real, found, shelf)
            site = self.open()
            site = replace(site, fresh_state=site.index.timed_state())
            state = site.index.state()
            if rules is not None and self._strategy == types.STRATEGY_GIT_WORKTREE:
                state += f"@{self._add_git(Repository(real), shelf, branch, rules, filtered)}"
            return site, state

    def open(self) -> Site:
        """Raises FileNotFoundError if part of the sandbox is gone."""
        folder, scope = self._folder, self._source.scope(self._strategy)
        if scope.exclude and self._strategy == types.STRATEGY_GIT_WORKTREE:
            # A glob such as `logs` or `.*` must not keep a rollback out of the sandbox's own `.git`.
            scope = scope._replace(exclude=(*scope.exclude, "!/.git", "!/.git/**"))
        index = Index(
            self._files, scope._replace(without_git=scope.without_git and self._in_place), self._machine.workers
        )
        has_rules = self._source.is_git and not self._in_place
        rules = IgnoreRules.FromString((folder / "ignore-rules").read_bytes()) if has_rules else None
        mount = self._mount()
        anchors = (self._files, *(path for path, _ in mount.read_only if path.is_relative_to(folder)))
        if not (folder / "uses-base").is_symlink():
            index.load(folder / "index")
            return Site(index, mount, index.scan, lambda: self._save(index), anchors, rules)
        base, upper = folder / "uses-base", folder / "upper"
        if not index.load(base / "index") or ((folder / "files").exists() and not upper.exists()):
            raise FileNotFoundError(folder)
        overlay.mount(base / "tree", folder)
        anchors += (base / "index", upper)
        return Site(
            index, mount, lambda: overlay.scan(index, upper), lambda: linux.unmount(self._files), anchors, rules
        )

    def _uses_overlay(self) -> bool:
        if self._strategy == types.STRATEGY_GIT_WORKTREE:
            return not self._machine.overlay_obstacle
        return self._strategy == types.STRATEGY_OVERLAY

    def _save(self, index: Index) -> None:
        if self._folder.exists():
            index.save(self._folder / "index")

    def _objects_seen_at(self) -> Path:
        """Checkpoints hold this path, so under confinement it is the same on every replica."""
        if self._machine.confinement.unconfined:
            return (self._folder / "uses-shelf/objects").resolve()
        return Path("/run/takeback/objects", self._source.name)

    def _kit_seen_at(self) -> KitPaths:
        if self._machine.confinement.unconfined:
            return KitPaths(self._folder / KIT_NAME, (self._folder / "uses-shelf/lfs").resolve())
        return KitPaths(Path("/run/takeback/filters", self._source.name), Path("/run/takeback/lfs", self._source.name))

    def _is_shared(self, shelf: Shelf) -> bool:
        return uses(self._machine.workspaces).count(shelf.folder) > 1

    def _add_filters(self, real: Path, found: Index, shelf: Shelf) -> set[bytes]:
        """Returns the files that have a filter."""

        def copied_objects() -> Path:
            Repository(real).copy_objects(shelf.folder / "objects", self._is_shared(shelf))
            return shelf.folder / "objects"

        filtered = make_kit(self._folder / KIT_NAME, self._kit_seen_at(), found, copied_objects)
        if self._strategy == types.STRATEGY_GIT_WORKTREE:  # Any other sandbox has the user's own.
            Repository(real).copy_lfs_objects(shelf.folder / "lfs", self._is_shared(shelf))
        return filtered

    def _add_git(
        self, repository: Repository, shelf: Shelf, branch: str, rules: IgnoreRules, filtered: set[bytes]
    ) -> str:
        owner, filters = self._machine.confinement.user, self._kit_seen_at().kit / "config"
        target = self._files / ".git"
        head = repository.make_private(target, branch, self._objects_seen_at(), filters, rules.excludes, owner)
        repository.restamp_private(self._files, filtered)
        repository.copy_objects(shelf.folder / "objects", self._is_shared(shelf))
        return head

    def _interpreters(self, resource: Path) -> Iterator[Path]:
        """A repository names them, so a server holds them to its roots like any read-only folder."""
        for folder in interpreters_of(resource):
            try:
                check_read_only(folder, self._machine)
            except PermissionDeniedError as refusal:
                log.warning("A virtual environment of %s will not find its Python. %s", self._source.name, refusal)
            else:
                yield folder

    def _mount(self) -> Mount:
        source = self._source
        seen_at = Path(source.location) if source.is_folder else Path("/workspace", source.name)
        shown = [*map(Path, source.resource.read_only), *(self._interpreters(seen_at) if source.is_folder else ())]
        if self._in_place and source.is_git:
            shown.append(seen_at / ".git")
        read_only = [(path.resolve(), path) for path in shown]
        if self._strategy == types.STRATEGY_GIT_WORKTREE:
            read_only.append((self._folder / "uses-shelf/objects", self._objects_seen_at()))
        kit, seen = self._folder / KIT_NAME, self._kit_seen_at()
        for_filters = (
            (kit, seen.kit),
            (self._folder / "uses-shelf/lfs", seen.lfs_objects),
            (kit / "system-config", SYSTEM_CONFIG.resolve()),
        )
        read_only += [(path, shown_at) for path, shown_at in for_filters if path.exists()]
        scope, filter_kit = source.scope(self._strategy), seen.kit if kit.exists() else None
        return Mount(self._files, seen_at, self._in_place, tuple(read_only), scope, filter_kit)


def _ignore_rules(checkout: Path, state: str, shelf: Shelf) -> IgnoreRules:
    """Matching each tracked file against the ignore rules is slow, so the answer is kept while its inputs last."""
    repository = Repository(checkout)
    excludes = repository.excludes()
    inputs = blake3(state.encode() + repository.index_hash() + excludes).digest()
    saved = shelf.folder / "ignore-rules"
    if not (saved.exists() and (data := saved.read_bytes()).startswith(inputs)):
        data = (
            inputs + IgnoreRules(excludes=excludes, tracked_paths=repository.tracked_but_ignored()).SerializeToString()
        )
        saved.with_suffix(".new").write_bytes(data)
        saved.with_suffix(".new").replace(saved)
    return IgnoreRules.FromString(data.removeprefix(inputs))
