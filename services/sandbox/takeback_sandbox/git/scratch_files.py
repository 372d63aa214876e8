"""The service's own reads and writes in a temporary folder that git works in as another user."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from takeback_sandbox.entries import Owner
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.host.temporary import temporary_folder


class ScratchFiles:
    """That user could put a symlink anywhere in it, so none is followed."""

    def __init__(self, path: Path, folder: Folder) -> None:
        self.path = path
        self._folder = folder

    def create(self, path: str) -> BinaryIO:
        """Takes the place of any file there. Only the folder that holds it may be missing."""
        if holder := os.path.dirname(path).encode():
            parent, name = self._folder.at(holder)
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=parent)
                self._folder.chmod(holder, 0o755)
        parent, name = self._folder.at(path.encode())
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=parent)
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=parent)
        os.fchmod(descriptor, 0o644)
        return open(descriptor, "wb")

    def open(self, path: str) -> BinaryIO:
        return self._folder.open(path.encode())


@contextmanager
def scratch_files(owner: Owner) -> Iterator[ScratchFiles]:
    with temporary_folder() as path, Folder(path) as folder:
        if owner is not None:
            os.chown(path, *owner)
        yield ScratchFiles(path, folder)
