"""The links by which workspaces keep cached data alive."""

from __future__ import annotations

import glob
from contextlib import suppress
from pathlib import Path


def in_use(workspaces: Path, links: str = "sandboxes/*/uses-*") -> list[Path]:
    """What the `links` of each workspace point to, once for each. A workspace that is being removed is passed over."""
    targets = []
    for link in glob.glob(f"*/{links}", root_dir=workspaces):  # `Path.glob` would raise.
        with suppress(FileNotFoundError):
            targets.append((workspaces / link).resolve())
    return targets
