"""Finds the Python installations that commands need in order to use a virtual environment."""

from __future__ import annotations

import glob
import os
from pathlib import Path

from takeback_sandbox.process.mounts import SYSTEM_FOLDERS


def interpreters_of(resource: Path) -> list[Path]:
    """The Python installations that the virtual environments at the top of a folder were made from."""
    # Unlike `Path.glob`, `glob.glob` passes over what cannot be read, such as a Python in another user's home.
    configs = map(resource.joinpath, glob.glob("*/pyvenv.cfg", root_dir=resource, include_hidden=True))
    found = {prefix for config in configs for prefix in interpreters_named_in(config)}
    return sorted(prefix for prefix in found if not prefix.is_relative_to(resource))


def interpreters_named_in(config: Path) -> list[Path]:
    """Those that a `pyvenv.cfg` names, less the system's own."""
    if not (os.path.isfile(config) and os.access(config, os.R_OK)):
        return []
    found = set()
    for line in os.fsdecode(config.read_bytes()).replace("\0", "").splitlines():
        key, _, value = line.partition("=")
        prefix = Path(os.path.normpath(value.strip())).parent
        # The file is the repository's word, so it opens up nothing but what really is an installation.
        if key.strip() == "home" and prefix.is_absolute() and glob.glob("lib/python3*/os.py", root_dir=prefix):
            found |= {prefix, prefix.resolve()}
    found -= {Path("/"), Path.home()}
    return sorted(prefix for prefix in found if not any(map(prefix.is_relative_to, SYSTEM_FOLDERS)))
