"""The environment variables that a command starts with."""

from __future__ import annotations

import os
from collections.abc import Sequence

from takeback_sandbox.files.mount import Mount
from takeback_sandbox.git.filter_kit import variables_for
from takeback_sandbox.process.mounts import SYSTEM_PATH


def default_variables(mounts: Sequence[Mount], current: Mount, home: str, *, unconfined: bool) -> dict[str, bytes]:
    """`current` is the mount that the command runs in. A step's own variables come on top of these."""
    tools = [seen_at / "bin" for mount in mounts for _, seen_at in mount.read_only if (seen_at / "bin").is_dir()]
    kits = {
        mount.folder if unconfined else mount.seen_at: mount.filter_kit
        for mount in (current, *mounts)
        if mount.filter_kit is not None
    }
    users = current.variables
    images = current.image.variables if current.image else {}
    search_path = [*map(str, tools), *([users["PATH"]] if users else []), images.get("PATH", SYSTEM_PATH)]
    variables = {
        "LANG": "C.UTF-8",
        **images,
        "HOME": home,
        "TMPDIR": home,
        "TERM": "dumb",
        **users,
        "PATH": ":".join(search_path),
        **variables_for(kits, unconfined),
    }
    return {name: os.fsencode(value) for name, value in variables.items()}
