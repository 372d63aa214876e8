"""Git's settings, as a file's text and as variables."""

from __future__ import annotations

import os
from collections.abc import Iterable

from takeback_sandbox.host.git_command import Git

Setting = tuple[str, str]
_QUOTING = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


def read_settings(git: Git, pattern: str, *options: str) -> list[Setting]:
    """Those whose keys match, in order. Of two with the same key, the later counts."""
    settings = []
    for item in git.line("config", *options, "-z", "--get-regexp", pattern).split("\0")[:-1]:
        key, has_value, value = item.partition("\n")
        settings.append((key, value if has_value else "true"))
    return settings


def as_file(settings: Iterable[Setting]) -> bytes:
    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, has_subsection, name = rest.rpartition(".")
        heading = f'{section} "{subsection.translate(_QUOTING)}"' if has_subsection else section
        lines.append(f'[{heading}]\n\t{name} = "{value.translate(_QUOTING)}"\n')
    return os.fsencode("".join(lines))


def as_variables(settings: Iterable[Setting]) -> dict[str, str]:
    """They override every file, and show in no process list."""
    variables = {}
    for number, (key, value) in enumerate(settings):
        variables[f"GIT_CONFIG_KEY_{number}"] = key
        variables[f"GIT_CONFIG_VALUE_{number}"] = value
        variables["GIT_CONFIG_COUNT"] = str(number + 1)
    return variables
