"""Clean and smudge filters, such as Git LFS and git-crypt, as the user has set them up."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from takeback_sandbox.git.config import Setting, read_settings
from takeback_sandbox.host.git_command import Git

Drivers = Mapping[str, Mapping[str, str]]
"""For each filter's name, those of its `clean`, `smudge` and `process` commands that are set."""

COMMAND_KEYS = r"^filter\..+\.(clean|smudge|process)$"
_NO_FILTER = (b"unspecified", b"unset", b"set")
_LFS = re.compile(r"\bgit[- ]lfs\b")
_LFS_AT_A_FIXED_PATH = re.compile(r"""["']?(/.*/)?git[- ]lfs\b""")


def read_drivers(git: Git, *options: str) -> Drivers:
    drivers: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for key, command in read_settings(git, COMMAND_KEYS, *options):
        name, _, kind = key.removeprefix("filter.").rpartition(".")
        drivers[name][kind] = command
    return dict(drivers)


def is_lfs(commands: Mapping[str, str]) -> bool:
    return any(map(_LFS.search, commands.values()))


def filters_of(git: Git, paths: Iterable[bytes]) -> dict[bytes, str]:
    """The filter that the attributes name, for each of these paths that has one."""
    words = git("check-attr", "-z", "--stdin", "filter", stdin=b"".join(path + b"\0" for path in paths)).split(b"\0")
    found = zip(words[:-1:3], words[2::3], strict=True)
    return {path: name.decode(errors="surrogateescape") for path, name in found if name not in _NO_FILTER}


def switched_off(names: Iterable[str]) -> list[Setting]:
    """With these settings, git converts line ends and encodings, and runs none of the filters."""
    values = {"clean": "", "smudge": "", "process": "", "required": "false"}
    return [(f"filter.{name}.{key}", value) for name in names for key, value in values.items()]


def running_in(checkout: Path, drivers: Drivers) -> list[Setting]:
    """Settings for a work tree that holds a plan's files, where a command such as `./clean.sh` would be the plan's.

    Each filter runs in the user's checkout instead. Its failure is an error, since git would go on without it.
    """
    enter = f"unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE; cd {shlex.quote(str(checkout))} || exit; "
    settings = []
    for name, commands in drivers.items():
        if not any(commands.values()) or commands.get("process") == "":  # That is how a filter is switched off.
            continue
        settings.append((f"filter.{name}.required", "true"))
        if is_lfs(commands):
            # It stays in the work tree, as it reads no more of its input than the file at that path is long.
            if not all(map(_LFS_AT_A_FIXED_PATH.match, commands.values())):
                settings.append((f"filter.{name}.process", "git-lfs filter-process"))
        elif "process" in commands:
            settings.append((f"filter.{name}.process", enter + commands["process"]))
        else:
            for kind in ("clean", "smudge"):
                settings.append((f"filter.{name}.{kind}", enter.replace("%", "%%") + (commands.get(kind) or "cat")))
    return settings
