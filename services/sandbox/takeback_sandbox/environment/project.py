"""What a project's own files say of the machine. A repository wrote them, so each is checked before it is believed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from takeback_sandbox.environment.paths import real_path, text_of

_MOST_DEPTH = 5
_ACTIVATED_PATH = re.compile(r"""\bVIRTUAL_ENV=["']?(/[^"'\n]+)""")
_PNPM_STORE = re.compile(r"""^\s*"?storeDir"?: *["']?(/[^"'\n]+)""", re.MULTILINE)


@dataclass
class ProjectNeeds:
    virtual_environments: list[Path] = field(default_factory=list)
    other_paths: list[Path] = field(default_factory=list)
    """Those that its virtual environments were made at, where they lead into it through symlinks."""
    pnpm_stores: list[Path] = field(default_factory=list)


def needs_of(top: Path) -> ProjectNeeds:
    needs = ProjectNeeds()
    for folder in _installed_folders(top, _MOST_DEPTH):
        if folder.name == "node_modules":
            needs.pnpm_stores += map(Path, _PNPM_STORE.findall(_text_inside(top, folder / ".modules.yaml")))
            continue
        needs.virtual_environments.append(folder)
        named = map(Path, _ACTIVATED_PATH.findall(_text_inside(top, folder / "bin/activate")))
        needs.other_paths += [path for path in named if real_path(path) == folder]
    return needs


def is_pnpm_store(folder: Path) -> bool:
    return re.fullmatch(r"v\d+", folder.name) is not None and os.path.isdir(folder / "files")


def _text_inside(top: Path, file: Path) -> str:
    return text_of(file) if real_path(file).is_relative_to(top) else ""


def _installed_folders(folder: Path, depth: int) -> Iterator[Path]:
    """Each virtual environment and `node_modules`."""
    if folder.name == "node_modules" or os.path.isfile(folder / "pyvenv.cfg"):
        yield folder
        return
    if not depth:
        return
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False) and entry.name != ".git"]
    except OSError:
        return  # It is excluded, or making the sandbox reports it.
    for name in sorted(names):
        yield from _installed_folders(folder / name, depth - 1)
