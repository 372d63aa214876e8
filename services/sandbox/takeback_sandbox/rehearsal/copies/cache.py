"""The bases on this replica. A sandbox keeps its own from being deleted by a link to it."""

from __future__ import annotations

import os
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from takeback_sandbox.entries import FOLDER, Entry, Owner
from takeback_sandbox.files.cache_links import in_use
from takeback_sandbox.files.syncing import sync_file_system_of
from takeback_sandbox.host.data_folders import DataFolders
from takeback_sandbox.host.trash import Trash
from takeback_sandbox.rehearsal.copies.base import ABOUT, Base, hand_over, id_of, make_folder, write_manifest
from takeback_sandbox.sandbox import Content

LINK = "seed"
_KEEP_SECONDS = 86400
_WAIT_SECONDS = 0.5


class BaseCache:
    def __init__(self, folders: DataFolders, trash: Trash, owner: Owner) -> None:
        self._folders = folders
        self._trash = trash
        self._owner = owner
        self._changed = threading.Condition()
        self._being_seeded: set[str] = set()

    @contextmanager
    def turn_to_seed(self, key: str, waiting: Callable[[], None]) -> Iterator[None]:
        """Plans that start together make one copy between them."""
        with self._changed:
            while key in self._being_seeded:
                self._changed.wait(_WAIT_SECONDS)
                waiting()
            self._being_seeded.add(key)
        try:
            yield
        finally:
            with self._changed:
                self._being_seeded.remove(key)
                self._changed.notify_all()

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A path at which to put a base together."""
        folder = self._folders.scratch / secrets.token_hex(8)
        try:
            yield folder
        finally:
            self._trash.take(folder)

    def newest(self, key: str) -> Base | None:
        with self._changed:
            return self._newest_by_key().get(key)

    def link(self, base_folder: Path, sandbox: Path) -> Base | None:
        """None if that base has been deleted meanwhile."""
        with self._changed:
            if not base_folder.exists():
                return None
            base = Base.at(base_folder)
            (sandbox / LINK).unlink(missing_ok=True)
            (sandbox / LINK).symlink_to(base.folder)
            return base

    def add(self, draft: Path, entries: Mapping[bytes, Entry], sandbox: Path) -> Base:
        """Moves `draft/files` in, and links to it. It appears whole or not at all, even at a power cut."""
        whole = draft / "base"
        whole.mkdir()
        (draft / "files").rename(whole / "files")
        write_manifest(whole, entries)
        sync_file_system_of(whole)
        folder = self._folders.database_bases / id_of((whole / "files" / ABOUT).read_bytes())
        with self._changed:
            folder.parent.mkdir(exist_ok=True)
            if not folder.exists():
                whole.rename(folder)
            base = self.link(folder, sandbox)
        assert base is not None
        return base

    def restore(self, entries: Mapping[bytes, Entry], earlier: Base | None, content: Content, sandbox: Path) -> Base:
        """Links to the base with these entries. `content` has the files in which it differs from `earlier`."""
        with content.open(entries[ABOUT.encode()].data) as about:
            if cached := self.link(self._folders.database_bases / id_of(about.read()), sandbox):
                return cached
        with self.draft() as draft:
            make_folder(draft / "files", self._owner)
            for path, entry in sorted(entries.items()):
                target = draft / "files" / os.fsdecode(path)
                if entry.kind == FOLDER:
                    make_folder(target, self._owner)
                elif earlier is not None and earlier.entries.get(path) == entry:
                    target.hardlink_to(earlier.files / os.fsdecode(path))
                else:
                    with content.open(entry.data) as file, target.open("wb") as copy:
                        shutil.copyfileobj(file, copy, 1 << 20)
                    hand_over(target, self._owner)
            return self.add(draft, entries, sandbox)

    def sweep(self) -> None:
        """Drops the bases that no workspace uses: at once if there is a newer one, and otherwise after a day."""
        self._drop_unused(time.time() - _KEEP_SECONDS)

    def clear(self) -> None:
        self._drop_unused(float("inf"))

    def _drop_unused(self, last_used_before: float) -> None:
        with self._changed:
            used = set(in_use(self._folders.workspaces, f"sandboxes/*/{LINK}"))
            newest = {base.folder for base in self._newest_by_key().values()}
            for folder in list(self._folders.database_bases.glob("*")):
                if folder in used:
                    os.utime(folder)
                elif folder not in newest or folder.stat().st_mtime < last_used_before:
                    self._trash.take(folder)

    def _newest_by_key(self) -> dict[str, Base]:
        bases = sorted(map(Base.at, self._folders.database_bases.glob("*")), key=lambda base: base.about.seed_time)
        return {base.about.key: base for base in bases}
