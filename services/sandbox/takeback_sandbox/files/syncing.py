"""Makes writes to a real folder durable."""

from __future__ import annotations

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from takeback_sandbox.entries import FILE, FOLDER, Change, is_kind
from takeback_sandbox.errors import writing
from takeback_sandbox.files.folder import is_absent
from takeback_sandbox.host import linux
from takeback_shared.paths import parent_of

_MOST_TO_SYNC_SINGLY = 64


def sync_changes(top: Path, changes: list[Change]) -> None:
    written = {change.path for change in changes if is_kind(change.new, FILE) or is_kind(change.new, FOLDER)}
    sync_paths(top, list(written | {parent_of(change.path) for change in changes}))


def sync_paths(top: Path, paths: list[bytes]) -> None:
    with writing(b""):
        _sync(top, paths)


def sync_file_system_of(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        linux.sync_file_system(descriptor)
    finally:
        os.close(descriptor)


def _sync(top: Path, paths: list[bytes]) -> None:
    with ExitStack() as stack:
        descriptor = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, descriptor)
        if len(paths) <= _MOST_TO_SYNC_SINGLY:
            with suppress(PermissionError):  # If a mode keeps even its owner out, the whole file system is synced.
                for path in paths:
                    _sync_one(descriptor, path)
                return
        linux.sync_file_system(descriptor)


def _sync_one(top: int, path: bytes) -> None:
    try:
        descriptor = os.open(path or b".", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=top)
    except OSError as failure:
        if is_absent(failure):
            return
        raise
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
