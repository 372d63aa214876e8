"""The steps by which a strategy makes a sandbox's folder, and finds it again after a restart.

That folder holds `files` (a copy, or where the overlay is), its saved `index` or the overlay's `upper` and
`work`, the `ignore-rules` of a git resource, the kit for its filters, and `uses-*` links that keep cached data alive.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from blake3 import blake3

from takeback.sandbox.v1.transfer_pb2 import IgnoreRules
from takeback_sandbox.entries import Owner, Scope
from takeback_sandbox.files.held_files import UnindexedLayers
from takeback_sandbox.files.index import Index
from takeback_sandbox.files.mount import Mount, ReadOnlyMount
from takeback_sandbox.files.overlay_scan import OverlayScanner
from takeback_sandbox.files.resource_cache import BASE_LINK, CACHE_LINK
from takeback_sandbox.files.sandbox import SandboxFolder
from takeback_sandbox.files.workers import FileWorkers
from takeback_sandbox.git.filter_kit import KIT_NAME, SYSTEM_CONFIG, KitPaths, make_kit
from takeback_sandbox.git.repository import Repository
from takeback_sandbox.host.capabilities import HostCapabilities
from takeback_sandbox.process.confinement import Confinement
from takeback_sandbox.process.interpreters import interpreters_of
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.strategies.common.real_files import LockedResource, RealFiles, ScannedResource
from takeback_sandbox.strategies.common.shared_base import IGNORE_RULES_NAME, share_base
from takeback_sandbox.strategies.protocol import SandboxPlace
from takeback_shared.errors import PermissionDeniedError

log = logging.getLogger(__name__)


class FolderMaker:
    def __init__(
        self,
        real_files: RealFiles,
        workers: FileWorkers,
        confinement: Confinement,
        capabilities: HostCapabilities,
    ) -> None:
        self._real_files = real_files
        self._workers = workers
        self._confinement = confinement
        self._capabilities = capabilities

    @property
    def step_user(self) -> Owner:
        return self._confinement.user

    @contextmanager
    def reading(self, resource: ResolvedResource, scope: Scope, folder: Path) -> Iterator[LockedResource]:
        """A sandbox is made inside this block."""
        with self._real_files.locked(resource, scope) as real:
            (folder / CACHE_LINK).symlink_to(real.cache.folder)
            yield real

    def start_like_another(self, resource: ResolvedResource, scope: Scope, place: SandboxPlace) -> bool:
        """Whether the sandbox now has the base of the one that it is to be like, and can be opened."""
        if place.like is None or self._confinement.unconfined:  # Unconfined, git's settings name the other's folder.
            return False
        with self._real_files.cached(resource, scope) as cache:
            return share_base(place.like, place.folder, cache)

    def copy_files(self, real: LockedResource, folder: Path) -> ScannedResource:
        """Without reflinks, a base to copy from would take as much room again."""
        make_copy = real.cache.clone_source if self._capabilities.has_reflinks else real.cache.copy_source
        source, copy = make_copy(real.top, folder / "files", self._confinement.user)
        copy.trust_new_copy()
        self.save_index(copy, folder)
        return real.scanned_as(source)

    def link_overlay_base(self, real: LockedResource, folder: Path) -> ScannedResource:
        base = real.cache.base(real.top, self._confinement.user)
        (folder / BASE_LINK).symlink_to(base.folder)
        return real.scanned_as(base.source)

    def save_index(self, index: Index, folder: Path) -> None:
        index.timed_state()  # So that it is saved too.
        index.save(folder / "index")

    def save_ignore_rules(self, repository: Repository, real: ScannedResource, folder: Path) -> None:
        (folder / IGNORE_RULES_NAME).write_bytes(_ignore_rules(repository, real).SerializeToString())

    def add_filter_kit(self, resource: ResolvedResource, real: ScannedResource, folder: Path) -> set[bytes]:
        """Returns the files that have a filter."""
        around = Repository(resource.repository, resource.path_in_repository) if resource.repository else None

        def copied_objects() -> Path:
            repository = around or Repository(real.top)
            repository.copy_objects(real.cache.folder / "objects", real.cache.is_shared())
            return real.cache.folder / "objects"

        return make_kit(folder / KIT_NAME, self.kit_seen_at(resource, folder), real.index, copied_objects, around)

    def seen_at(self, path: Path, confined_path: Path) -> Path:
        """Checkpoints hold such paths, so under confinement they are the same on every replica."""
        return path.resolve() if self._confinement.unconfined else confined_path

    def kit_seen_at(self, resource: ResolvedResource, folder: Path) -> KitPaths:
        return KitPaths(
            kit=self.seen_at(folder / KIT_NAME, Path("/run/takeback/filters", resource.name)),
            lfs_objects=self.seen_at(folder / CACHE_LINK / "lfs", Path("/run/takeback/lfs", resource.name)),
        )

    def mount(
        self, resource: ResolvedResource, folder: Path, files: Path, scope: Scope, more: Sequence[ReadOnlyMount] = ()
    ) -> Mount:
        """Shows `files` to commands, with the resource's read-only folders and `more`."""
        shown = [Path(path) for path in resource.definition.read_only]
        if resource.is_folder:
            seen_at = Path(resource.location)
            # `host` shows them copy-on-write, and they were not built for an image's libraries.
            if not (resource.has_host_environment or resource.has_image):
                shown += self._interpreters(resource)
        else:
            seen_at = Path("/workspace", resource.name)
        kit = folder / KIT_NAME
        kit_paths = self.kit_seen_at(resource, folder)
        for_filters = (
            ReadOnlyMount(kit, kit_paths.kit),
            ReadOnlyMount(folder / CACHE_LINK / "lfs", kit_paths.lfs_objects),
            ReadOnlyMount(kit / "system-config", SYSTEM_CONFIG.resolve()),
        )
        read_only = [ReadOnlyMount(path.resolve(), path) for path in shown]
        read_only += more
        read_only += [each for each in for_filters if each.path.exists()]
        return Mount(files, seen_at, tuple(read_only), scope, filter_kit=kit_paths.kit if kit.exists() else None)

    def open_folder(self, folder: Path, mount: Mount, index_scope: Scope, *, has_own_git: bool) -> SandboxFolder:
        """Raises FileNotFoundError if part of the sandbox is gone."""
        index = Index(mount.folder, index_scope, self._workers)
        rules = IgnoreRules.FromString((folder / IGNORE_RULES_NAME).read_bytes()) if has_own_git else None
        required = (mount.folder, *(shown.path for shown in mount.read_only if shown.path.is_relative_to(folder)))
        if (folder / BASE_LINK).is_symlink():
            return _open_overlay(self._capabilities, folder, index, mount, required, rules)

        def save_index() -> None:
            if folder.exists():
                index.save(folder / "index")

        index.load(folder / "index")
        return SandboxFolder(index, mount, index.scan, save_index, required, rules)

    def _interpreters(self, resource: ResolvedResource) -> Iterator[Path]:
        """A repository names them, so a server holds them to its roots like any read-only folder."""
        for folder in interpreters_of(Path(resource.location)):
            try:
                resource.access.allowed.check_read_only(folder)
            except PermissionDeniedError as refusal:
                log.warning("A virtual environment of %s will not find its Python. %s", resource.name, refusal)
            else:
                yield folder


def _open_overlay(
    capabilities: HostCapabilities,
    folder: Path,
    index: Index,
    mount: Mount,
    required: tuple[Path, ...],
    rules: IgnoreRules | None,
) -> SandboxFolder:
    base = folder / BASE_LINK
    upper = folder / "upper"
    if not index.load(base / "index") or (os.path.lexists(mount.folder) and not upper.exists()):
        raise FileNotFoundError(folder)
    if capabilities.overlay_unavailable_reason:  # The machine has changed since it was made, so it is made anew.
        raise FileNotFoundError(folder)
    capabilities.overlays.mount(base / "tree", folder)
    return SandboxFolder(
        index,
        mount,
        scan=OverlayScanner(index, base / "tree", upper).scan,
        release=lambda: capabilities.overlays.unmount(folder),
        required_paths=(*required, base / "index", upper),
        ignore_rules=rules,
        unindexed_layers=None if os.geteuid() == 0 else UnindexedLayers(base / "tree", upper),
        overlay_base=base / "tree",
    )


def _ignore_rules(repository: Repository, real: ScannedResource) -> IgnoreRules:
    """Matching each tracked file against the ignore rules is slow, so the answer is kept while its inputs last."""
    excludes = repository.excludes()
    inputs_hash = blake3(real.index.state().encode() + repository.index_hash() + excludes).digest()
    file = real.cache.folder / "ignore-rules"
    saved = file.read_bytes() if file.exists() else b""
    if saved.startswith(inputs_hash):
        return IgnoreRules.FromString(saved.removeprefix(inputs_hash))
    rules = IgnoreRules(excludes=excludes, tracked_paths=repository.tracked_but_ignored())
    draft = file.with_suffix(".new")
    draft.write_bytes(inputs_hash + rules.SerializeToString())
    draft.replace(file)
    return rules
