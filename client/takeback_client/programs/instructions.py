"""Carries over the files that a user's own instructions import with `@PATH`."""

from __future__ import annotations

import glob
import os
import re
from pathlib import Path

from takeback_client.programs import credentials
from takeback_client.programs.profile import Launch
from takeback_client.programs.setup import MOST_FOLLOWED_FILES, can_be_followed, is_shown_already

_IMPORT = re.compile(r"(?<!\S)@([~\w./+-]*\w)")


def copy_imports(launch: Launch) -> None:
    """A repository's instructions are not followed, since whoever can commit could then name any file of the user's."""
    files = [launch.users_folder / launch.profile.instructions]
    for file in files:  # The list grows meanwhile.
        for imported in _imports_of(file):
            if imported not in files and len(files) < MOST_FOLLOWED_FILES and _copy(launch, imported):
                files.append(imported)


def _imports_of(file: Path) -> list[Path]:
    if not can_be_followed(file):
        return []
    named = _IMPORT.findall(file.read_text(errors="replace"))
    paths = [Path(os.path.normpath(file.parent / os.path.expanduser(name))) for name in named]
    return list(filter(os.path.isfile, paths))


def _copy(launch: Launch, file: Path) -> bool:
    setup = launch.setup
    if file.is_relative_to(launch.users_folder):
        folder = launch.users_folder
        target = f"~/{launch.profile.folder}"
    elif is_shown_already(file, launch.project_folders):
        return False
    elif file.is_relative_to(Path.home()):
        folder = Path.home()
        target = "~"
    else:
        setup.warn(f"Your instructions import {file}, which is outside your home folder, and is not carried over.")
        return False
    inside = file.relative_to(folder)
    if any(map(credentials.is_credentials_file, inside.parts)):
        setup.left_out.add(f"{target}/{inside}")
        return False
    setup.copy(folder, target, [glob.escape(str(inside))])
    return True
