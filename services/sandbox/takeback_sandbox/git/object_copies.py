"""Copies a repository's objects into the cache, from which sandboxes borrow them."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path


def copy_missing_objects(store: Path, target: Path) -> Iterator[tuple[str, str]]:
    """Yields the folder and name of each file in the store."""
    target.mkdir(exist_ok=True)
    target.chmod(0o755)
    for folder in sorted(store.iterdir()):
        if (folder.name != "pack" and len(folder.name) != 2) or folder.is_symlink():
            continue
        (target / folder.name).mkdir(exist_ok=True)
        (target / folder.name).chmod(0o755)
        names = set(os.listdir(folder))
        yield from ((folder.name, name) for name in names)
        # In reverse, so that a pack is there before the index that announces it.
        for name in sorted(names - set(os.listdir(target / folder.name)), reverse=True):
            wanted = folder.name != "pack" or (name.endswith((".pack", ".idx")) and not name.startswith("."))
            if wanted and not name.startswith("tmp_") and not (folder / name).is_symlink():
                draft = shutil.copyfile(folder / name, target / "draft")
                draft.chmod(0o644)
                draft.rename(target / folder.name / name)
