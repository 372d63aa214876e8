"""Keeps the names of a hard link together on an overlay that has no index.

Such an overlay goes on showing a copied-up file with the base's inode number, and shows a new name of it with another.
Programs would take them for two files.
"""

from __future__ import annotations

import os

from takeback_sandbox.process.renames.copy_up import draft_name, keeping_times


def prepare_for_linking(parent: int, name: bytes) -> None:
    """Afterwards the name has the number that any new one will have."""
    draft = draft_name()
    with keeping_times(parent):
        os.link(name, draft, src_dir_fd=parent, dst_dir_fd=parent, follow_symlinks=False)
        try:
            is_ready = os.path.samestat(os.lstat(name, dir_fd=parent), os.lstat(draft, dir_fd=parent))
            os.unlink(draft if is_ready else name, dir_fd=parent)
        except OSError:
            os.unlink(draft, dir_fd=parent)
            raise
        if not is_ready:  # The kernel refuses to rename one of these names over the other.
            os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
