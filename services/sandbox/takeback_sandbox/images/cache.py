"""The unpacked images of this replica. They outlast a reboot, since a pinned one may have left its registry."""

from __future__ import annotations

import hashlib
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from takeback_sandbox.files.cache_links import in_use
from takeback_sandbox.files.syncing import sync_file_system_of
from takeback_sandbox.host.data_folders import DataFolders
from takeback_sandbox.host.trash import Trash
from takeback_sandbox.images.tools import Watch
from takeback_sandbox.images.unpacking import ROOT
from takeback_sandbox.resources.image_reference import ImageReference
from takeback_shared.db.stored import Stored

LINKS = "images"
"""The folder of a workspace whose links keep its resources' images in the cache."""
_RECORD = "image.json"
_KEEP_SECONDS = 7 * 86400
_WATCH_SECONDS = 0.5


class ImageRecord(Stored):
    digest: str
    variables: dict[str, str]


@dataclass(frozen=True)
class CachedImage:
    root: Path
    record: ImageRecord

    @classmethod
    def at(cls, entry: Path) -> CachedImage:
        """Raises FileNotFoundError if it is not there."""
        return cls(entry.resolve() / ROOT, ImageRecord.decode((entry / _RECORD).read_bytes(), "A cached image"))


class ImageCache:
    def __init__(self, folders: DataFolders, trash: Trash) -> None:
        self._folder = folders.images
        self._workspaces = folders.workspaces
        self._trash = trash
        self._changed = threading.Condition()
        self._being_filled: set[Path] = set()

    def entry_for(self, pinned: ImageReference) -> Path:
        """The repository is part of the name, so that knowing a digest opens no other repository's image."""
        return self._folder / hashlib.sha256(f"{pinned.repository}@{pinned.digest}".encode()).hexdigest()

    @contextmanager
    def reserving(self, entry: Path, link: Path, watch: Watch) -> Iterator[None]:
        """From now on `link` keeps the entry. Inside the block, nobody else fills it."""
        link.parent.mkdir(parents=True, exist_ok=True)
        with self._changed:
            link.symlink_to(entry)
            while entry in self._being_filled:
                self._changed.wait(_WATCH_SECONDS)
                watch()
            self._being_filled.add(entry)
        try:
            yield
            os.utime(entry)
        finally:
            with self._changed:
                self._being_filled.remove(entry)
                self._changed.notify_all()

    def add(self, entry: Path, root: Path, record: ImageRecord) -> None:
        """Moves an unpacked image in. It appears whole or not at all, even at a power cut."""
        draft = root.with_name("entry")
        draft.mkdir()
        root.rename(draft / ROOT)
        (draft / _RECORD).write_bytes(record.encode())
        sync_file_system_of(draft)
        self._folder.mkdir(exist_ok=True)
        draft.rename(entry)

    def sweep(self) -> None:
        """Drops the images that no workspace has used for a week."""
        self._drop_unused(time.time() - _KEEP_SECONDS)

    def clear(self) -> None:
        self._drop_unused(float("inf"))

    def _drop_unused(self, last_used_before: float) -> None:
        with self._changed:
            used = set(in_use(self._workspaces, f"{LINKS}/*"))
            for entry in list(self._folder.glob("*")):
                if entry in used:
                    os.utime(entry)
                elif entry.stat().st_mtime < last_used_before:
                    self._trash.take(entry)
