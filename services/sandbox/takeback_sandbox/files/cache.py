"""What is kept between plans about each real folder: its stat index, its immutable bases, and its git objects."""

from __future__ import annotations

import glob
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from blake3 import blake3

from takeback_sandbox.files.copying import copy_tree
from takeback_sandbox.files.index import Index
from takeback_sandbox.files.locking import locked
from takeback_sandbox.files.walk import Owner, Scope
from takeback_sandbox.files.workers import Workers
from takeback_sandbox.trash import Trash
from takeback_shared.faults import fault_point

_KEEP_SECONDS = 7 * 86400


def uses(workspaces: Path) -> list[Path]:
    """The shelves and bases that sandboxes keep alive, once for each sandbox."""
    # Unlike `Path.glob`, this passes over a workspace that is being removed.
    return [(workspaces / link).resolve() for link in glob.glob("*/sandboxes/*/uses-*", root_dir=workspaces)]


class Shelf:
    """One source's part of the cache, while its lock is held."""

    def __init__(self, folder: Path, scope: Scope, workers: Workers, trash: Trash) -> None:
        self.folder = folder
        self._scope = scope
        self._workers = workers
        self._trash = trash

    def survey(self, source: Path) -> Index:
        """The source as it is now. Only files that changed since the last survey are read."""
        index = Index(source, self._scope, self._workers)
        index.load(self.folder / "source.index")
        index.scan()
        index.timed_state()
        index.save(self.folder / "source.index")
        return index

    def base(self, source: Index, owner: Owner) -> Path:
        """A folder with an immutable copy of the source in `tree`, and its `index`. It is named for its timed state."""
        bases, latest = self.folder / "bases", self.folder / "latest"
        base = bases / source.timed_state()
        if not (base / "index").exists():
            draft = self.folder / "draft"
            self._trash.take(draft)
            draft.mkdir()
            twin = Index(latest / "tree", self._scope, self._workers)
            try:
                has_twin = twin.load(latest / "index")
                copy = copy_tree(source, draft / "tree", owner, self._workers, twin if has_twin else None)
                base = bases / copy.timed_state()
                copy.save(draft / "index")
                fault_point("sandbox.base.drafted")
                bases.mkdir(exist_ok=True)
                if not (base / "index").exists():
                    self._trash.take(base)
                    draft.rename(base)
            finally:
                self._trash.take(draft)
        latest.unlink(missing_ok=True)
        latest.symlink_to(base)
        return base


class Cache:
    def __init__(self, folder: Path, workers: Workers, trash: Trash) -> None:
        self._folder = folder
        self._workers = workers
        self._trash = trash

    @contextmanager
    def shelf(self, location: str, scope: Scope) -> Iterator[Shelf]:
        """To keep something on it, a sandbox makes a symlink to it before leaving this block."""
        folder = self._folder / blake3(ascii((location, *scope)).encode()).hexdigest(16)
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            os.utime(folder)
            yield Shelf(folder, scope, self._workers, self._trash)

    def sweep(self, workspaces: Path) -> None:
        """Drops bases that no sandbox uses, except each source's latest, and sources unused for a week."""
        for folder in list(self._folder.glob("*")):
            try:
                with locked(folder, wait=False):
                    used = set(uses(workspaces))
                    if folder not in used and folder.stat().st_mtime < time.time() - _KEEP_SECONDS:
                        for child in list(folder.iterdir()):
                            child.unlink() if child.is_symlink() or child.is_file() else self._trash.take(child)
                    for base in set(folder.glob("bases/*")) - used - {(folder / "latest").resolve()}:
                        self._trash.take(base)
            except BlockingIOError:
                continue
