"""The links by which sandboxes keep cached data alive."""

from __future__ import annotations

import glob
from contextlib import suppress
from pathlib import Path


def in_use(workspaces: Path, link_name: str = "uses-*") -> list[Path]:
    """What they point to, once for each link. Those of a workspace that is being removed are passed over."""
    targets = []
    for link in glob.glob(f"*/sandboxes/*/{link_name}", root_dir=workspaces):  # `Path.glob` would raise.
        with suppress(FileNotFoundError):
            targets.append((workspaces / link).resolve())
    return targets
