"""Writes a checkpoint's files into an empty folder."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from takeback.checkpoint.v1.content_pb2 import ExportedPath
from takeback.type.v1.change_pb2 import ENTRY_KIND_FOLDER, ENTRY_KIND_SYMLINK, Entry
from takeback_shared.errors import DataLossError, FailedPreconditionError
from takeback_shared.paths import path_in_message
from takeback_shared.reasons import Reason


class _Written(NamedTuple):
    folder_modes: dict[bytes, int]
    """They are set last, because a mode may forbid writing."""
    path_count: int


def write_export(paths: Iterable[ExportedPath], folder: Path) -> int:
    """Returns how many paths were written. After a failure the folder is as it was."""
    try:
        with ExitStack() as undo:
            if _make_or_check(folder):
                undo.callback(folder.rmdir)
            # Everything is made in a private folder first, where nobody else can swap a path for a symlink.
            staging = os.fsencode(tempfile.mkdtemp(prefix=".takeback-", dir=folder))
            undo.callback(shutil.rmtree, staging)
            written = _write_all(paths, staging)
            top_modes = {path: mode for path, mode in written.folder_modes.items() if b"/" not in path}
            for path, mode in reversed(written.folder_modes.items()):
                if path not in top_modes:
                    os.chmod(os.path.join(staging, path), mode)
            for path, mode in top_modes.items():
                _publish(os.path.join(staging, path), os.path.join(os.fsencode(folder), path), mode)
            os.rmdir(staging)
            undo.pop_all()
            return written.path_count
    except OSError as failure:
        raise FailedPreconditionError(
            Reason.EXPORT_FAILED, f"Cannot export to {folder}: {failure.strerror}. Fix that, or choose another folder."
        ) from None


def _make_or_check(folder: Path) -> bool:
    """Whether the folder had to be made."""
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        return True
    if folder.is_symlink() or not folder.is_dir() or any(folder.iterdir()):
        what = "a symlink" if folder.is_symlink() else "not an empty folder"
        raise FailedPreconditionError(
            Reason.EXPORT_TARGET_IN_USE, f"Cannot export to {folder}: it is {what}. Name a new or empty folder."
        )
    return False


def _write_all(paths: Iterable[ExportedPath], root: bytes) -> _Written:
    folders: dict[bytes, int] = {}
    count = 0
    file: BinaryIO | None = None
    with ExitStack() as open_file:
        for item in paths:
            if item.path:
                open_file.close()
                _check_place(item, folders)
                file = _create(os.path.join(root, item.path), item.entry, open_file)
                if item.entry.kind == ENTRY_KIND_FOLDER:
                    folders[item.path] = item.entry.mode
                count += 1
            if item.data and file:
                file.write(item.data)
    return _Written(folders, count)


def _check_place(item: ExportedPath, folders: dict[bytes, int]) -> None:
    """A path's parent must be a folder that this export made, so no path can lead through a symlink."""
    parent, slash, name = item.path.rpartition(b"/")
    has_parent = parent in folders if slash else item.entry.kind == ENTRY_KIND_FOLDER
    if not has_parent or name in (b"", b".", b"..") or b"\0" in name:
        raise DataLossError(
            Reason.EXPORT_PATH_UNSAFE,
            f"The checkpoint names {path_in_message(item.path)}, which is not inside one of its folders. "
            "Nothing was exported.",
        )


def _create(path: bytes, entry: Entry, open_file: ExitStack) -> BinaryIO | None:
    if entry.kind == ENTRY_KIND_FOLDER:
        os.mkdir(path, 0o700)
        return None
    if entry.kind == ENTRY_KIND_SYMLINK:
        os.symlink(entry.link_target, path)
        return None
    file = open_file.enter_context(open(path, "xb"))  # noqa: SIM115
    # A file that an agent wrote never runs with the rights of whoever exports it.
    os.fchmod(file.fileno(), entry.mode & ~0o6000)
    return file


def _publish(staged: bytes, final: bytes, mode: int) -> None:
    descriptor = os.open(staged, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.rename(staged, final)
        os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)
