"""Deletes folders: at once as far as anyone can see, and from the disk a little later."""

from __future__ import annotations

import logging
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

log = logging.getLogger(__name__)


def delete_tree(path: Path) -> None:
    """Follows no symlink, enters no other mount, and copes with any depth and with read-only folders."""
    remove = ["rm", "-rf", "--one-file-system", "--", str(path)]
    if subprocess.run(remove, capture_output=True, check=False).returncode != 0:
        unlock = ["find", str(path), "-xdev", "-type", "d", "!", "-perm", "-700", "-exec", "chmod", "u+rwx", "{}", ";"]
        subprocess.run(unlock, capture_output=True, check=False)
        done = subprocess.run(remove, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode != 0:
            log.warning("A folder could not be deleted: %s", done.stderr.partition("\n")[0])


class Trash:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._thread = ThreadPoolExecutor(1, "trash")
        folder.mkdir(exist_ok=True)
        for left_over in folder.iterdir():
            self._thread.submit(delete_tree, left_over)

    def take(self, path: Path) -> None:
        """`path` is a folder in the service's data folder, with nothing mounted in it."""
        if path.exists():
            self._folder.mkdir(exist_ok=True)
            self._thread.submit(delete_tree, path.rename(self._folder / secrets.token_hex(8)))

    def empty(self) -> None:
        """Returns once all that it holds now is off the disk."""
        for deletion in [self._thread.submit(delete_tree, path) for path in self._folder.glob("*")]:
            deletion.result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
