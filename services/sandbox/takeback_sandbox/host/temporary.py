"""Folders in the system's temporary folder, for work that other users' programs must reach.

Each is locked while it is in use, so those that a crash left behind can be told from another service's.
"""

from __future__ import annotations

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from takeback_sandbox.host.locking import locked
from takeback_sandbox.host.trash import delete_tree

_PREFIX = ".takeback-temporary-"


@contextmanager
def temporary_folder() -> Iterator[Path]:
    with ExitStack() as held:
        while True:  # A service that starts between its making and its locking takes it for abandoned.
            folder = Path(tempfile.gettempdir(), _PREFIX + secrets.token_hex(8))
            folder.mkdir(0o700)
            with suppress(FileNotFoundError):
                held.enter_context(locked(folder))
            if folder.exists():
                break
        held.callback(delete_tree, folder)
        yield folder


def delete_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(_PREFIX + "[0-9a-f]" * 16):
        with suppress(OSError), locked(folder, wait=False):  # In use, gone by now, or another user's.
            delete_tree(folder)
