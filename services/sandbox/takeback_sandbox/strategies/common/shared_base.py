"""Starts a sandbox on the overlay base of another, as a fork does. That needs no look at the real resource."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from takeback_sandbox.files.resource_cache import BASE_LINK, CACHE_LINK, ResourceCache
from takeback_sandbox.git.filter_kit import KIT_NAME
from takeback_sandbox.host.trash import delete_tree

IGNORE_RULES_NAME = "ignore-rules"


def share_base(other: Path, folder: Path, cache: ResourceCache) -> bool:
    """Fills the empty `folder` with all that it takes to open it. If `other` has no such base, it stays empty.

    While the cache is locked, no sandbox of the resource is being made and no base goes. `other` may still be closed.
    """
    try:
        before = (other / "upper").stat()  # It is made last.
        base = (other / BASE_LINK).readlink()
        if base.is_relative_to(cache.folder) and (base / "index").exists():
            _link_git_settings(other, folder)
            # A folder is moved away before anything in it is deleted.
            if os.path.samestat(before, (other / "upper").stat()):
                (folder / CACHE_LINK).symlink_to(cache.folder)
                (folder / BASE_LINK).symlink_to(base)
                return True
    except (FileNotFoundError, shutil.Error):
        pass  # It is on another replica, has no overlay, or has just been closed.
    for name in os.listdir(folder):
        delete_tree(folder / name)
    return False


def _link_git_settings(other: Path, folder: Path) -> None:
    """These were worked out for that base, and never change."""
    if (other / IGNORE_RULES_NAME).exists():
        os.link(other / IGNORE_RULES_NAME, folder / IGNORE_RULES_NAME)
    if (other / KIT_NAME).exists():
        shutil.copytree(other / KIT_NAME, folder / KIT_NAME, copy_function=os.link)
