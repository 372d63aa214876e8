"""What is kept between plans about each real folder: its stat index, its immutable bases, and its git objects."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

from takeback_sandbox.entries import Owner, Scope
from takeback_sandbox.files.cache_links import in_use
from takeback_sandbox.files.copying import clone_base, copy_tree, scan_and_copy
from takeback_sandbox.files.index import Index
from takeback_sandbox.files.syncing import sync_file_system_of
from takeback_sandbox.files.workers import FileWorkers
from takeback_sandbox.host.locking import locked
from takeback_sandbox.host.trash import Trash
from takeback_shared.faults import fault_point

_KEEP_SECONDS = 7 * 86400

CACHE_LINK = "uses-shelf"
"""The name of the link by which a sandbox keeps its resource's cache alive."""
BASE_LINK = "uses-base"
"""The same for its overlay's base."""


class Copy(NamedTuple):
    """The indexes of a real folder and of its copy. They differ where it was edited during the copying."""

    source: Index
    copy: Index


class Base(NamedTuple):
    source: Index
    folder: Path
    """It has an immutable copy of the source in `tree`, and its `index`. It is named for its timed state."""


class ResourceCache:
    """One resource's part of the cache, while its lock is held."""

    def __init__(self, folder: Path, scope: Scope, workspaces: Path, workers: FileWorkers, trash: Trash) -> None:
        self.folder = folder
        self._source_index = folder / "source.index"
        self._workspaces = workspaces
        self._scope = scope
        self._workers = workers
        self._trash = trash

    def is_shared(self) -> bool:
        """Whether another sandbox uses it, besides the one that is being made."""
        return in_use(self._workspaces).count(self.folder) > 1

    def scan_source(self, source: Path) -> Index:
        """The source as it is now. Only files that changed since the last scan are read."""
        index = Index(source, self._scope, self._workers)
        index.load(self._source_index)
        index.scan()
        self._save_source_index(index)
        return index

    def copy_source(self, source: Path, target: Path, owner: Owner) -> Copy:
        """Scans the source, and copies it to a new folder."""
        if self._source_index.exists():
            index = self.scan_source(source)
            return Copy(index, copy_tree(index, target, owner, self._workers))
        index = Index(source, self._scope, self._workers)
        copy = scan_and_copy(index, target, owner, self._workers)
        self._save_source_index(index)
        return Copy(index, copy)

    def clone_source(self, source: Path, target: Path, owner: Owner) -> Copy:
        """The same, by reflinks to a base. That is on the target's file system, and its files need no hashing."""
        is_first_base = not (self.folder / "latest").exists()
        base = self.base(source, owner)
        if is_first_base and source.stat().st_dev != base.folder.stat().st_dev:
            sync_file_system_of(base.folder)  # It holds new bytes, and each reflink would wait for its own file's.
        index = Index(base.folder / "tree", self._scope, self._workers)
        if not index.load(base.folder / "index"):
            raise FileNotFoundError(base.folder)
        return Copy(base.source, clone_base(index, target, owner, self._workers))

    def base(self, source: Path, owner: Owner) -> Base:
        """Scans the source, and makes a base of it unless there is one."""
        if self._source_index.exists():
            index = self.scan_source(source)
            folder = self.folder / "bases" / index.timed_state()
            if not (folder / "index").exists():
                with self._draft() as draft:
                    copy = copy_tree(index, draft / "tree", owner, self._workers, self._latest_base())
                    folder = self._keep_as_base(draft, copy)
        else:
            with self._draft() as draft:
                index, copy = self.copy_source(source, draft / "tree", owner)
                folder = self._keep_as_base(draft, copy)
        latest = self.folder / "latest"
        latest.unlink(missing_ok=True)
        latest.symlink_to(folder)
        return Base(index, folder)

    def _save_source_index(self, index: Index) -> None:
        index.timed_state()  # So that it is saved too.
        index.save(self._source_index)

    def _latest_base(self) -> Index | None:
        index = Index(self.folder / "latest/tree", self._scope, self._workers)
        return index if index.load(self.folder / "latest/index") else None

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        draft = self.folder / "draft"
        self._trash.take(draft)
        draft.mkdir()
        try:
            yield draft
        finally:
            self._trash.take(draft)

    def _keep_as_base(self, draft: Path, copy: Index) -> Path:
        base = self.folder / "bases" / copy.timed_state()
        copy.save(draft / "index")
        fault_point("sandbox.base.drafted")
        base.parent.mkdir(exist_ok=True)
        if not (base / "index").exists():
            self._trash.take(base)
            draft.rename(base)
        return base


class ResourceCaches:
    def __init__(self, folder: Path, workspaces: Path, workers: FileWorkers, trash: Trash) -> None:
        self._folder = folder
        self._workspaces = workspaces
        self._workers = workers
        self._trash = trash

    @contextmanager
    def locked_for(self, location: str, scope: Scope) -> Iterator[ResourceCache]:
        """To keep something in it, a sandbox makes a symlink to it before leaving this block."""
        folder = self._folder / blake3(ascii((location, *scope)).encode()).hexdigest(16)
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            os.utime(folder)
            yield ResourceCache(folder, scope, self._workspaces, self._workers, self._trash)

    def sweep(self) -> None:
        """Drops bases that no sandbox uses, except each resource's latest, and resources unused for a week."""
        for folder in list(self._folder.glob("*")):
            with suppress(BlockingIOError), locked(folder, wait=False):  # One that is in use waits for the next sweep.
                used = set(in_use(self._workspaces))
                if folder not in used and folder.stat().st_mtime < time.time() - _KEEP_SECONDS:
                    self._empty(folder)
                for base in set(folder.glob("bases/*")) - used - {(folder / "latest").resolve()}:
                    self._trash.take(base)

    def clear(self) -> None:
        """Drops all that no sandbox uses. One that is being made has its resource's lock, or else its links already."""
        for folder in list(self._folder.glob("*")):
            with suppress(BlockingIOError), locked(folder, wait=False):
                used = set(in_use(self._workspaces))
                if folder not in used:
                    self._empty(folder)
                for base in set(folder.glob("bases/*")) - used:
                    self._trash.take(base)

    def _empty(self, folder: Path) -> None:
        for child in list(folder.iterdir()):
            if child.is_symlink() or child.is_file():
                child.unlink()
            else:
                self._trash.take(child)
