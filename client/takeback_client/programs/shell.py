"""Prepares bash or zsh, so that each command line is a decision."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from takeback.type.v1.program_pb2 import Wrapping
from takeback_client.programs import credentials
from takeback_client.programs.agent import check_installed
from takeback_client.programs.setup import MOST_FOLLOWED_FILES, SetupBuilder, can_be_followed, is_shown_already
from takeback_client.running_program import Program
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason

_FOLDER = "/etc/takeback-shell"
_STARTUP_FILES = {"bash": (".bashrc", ".inputrc"), "zsh": (".zshenv", ".zshrc", ".config/zsh/.zshrc")}
_PROMPT_FILES = (".dircolors", ".config/starship.toml")
_SOURCED = re.compile(r"""(?:^|[\s;&|({])(?:source|\\?\.)\s+["']?(?:~|\$HOME|\$\{HOME\})["']?/([\w.+@/-]+)""")


def shell(
    command: str = "", *, project_folders: Sequence[str] = (), has_terminal: bool = True, remote: bool = False
) -> Program:
    """The user's own shell, unless `command` names bash or zsh. Without a terminal, it reads lines from its input."""
    setup = SetupBuilder()
    if not command:
        command = _users_shell(setup, remote)
    name = os.path.basename(command)
    if name not in _STARTUP_FILES:
        raise InvalidArgumentError(Reason.INVALID_CHOICE, f"Takeback has no hooks for {name!r}. Use bash or zsh.")
    if not remote:
        check_installed(command)
    _copy_startup_files(setup, [*_STARTUP_FILES[name], *_PROMPT_FILES], project_folders)
    setup.pass_variables(os.environ, ("LS_COLORS", "PAGER", "LESS"))
    scripts = files("takeback_client.programs") / "scripts"
    if name == "bash":
        setup.write(f"{_FOLDER}/bashrc", (scripts / "bashrc").read_bytes())
        argv = [command, "--rcfile", f"{_FOLDER}/bashrc", *([] if has_terminal else ["--noediting"]), "-i"]
    else:
        for script in ("zshenv", "zshrc"):
            setup.write(f"{_FOLDER}/.{script}", (scripts / script).read_bytes())
        setup.env["ZDOTDIR"] = _FOLDER
        argv = [command, *([] if has_terminal else ["+o", "zle", "+o", "prompt_cr", "-s"]), "-i"]
    return Program(argv, Wrapping(name=name, has_hooks=True), setup.build(), warnings=setup.warnings())


def _users_shell(setup: SetupBuilder, remote: bool) -> str:
    path = os.environ.get("SHELL") or "bash"
    name = os.path.basename(path)
    if name not in _STARTUP_FILES:
        setup.warn(f"Takeback has no hooks for {name}, so this is bash.")
        return "bash"
    return name if remote else path


def _copy_startup_files(setup: SetupBuilder, names: list[str], project_folders: Sequence[str]) -> None:
    """With the files of the home folder that they plainly source. A file of secrets arrives empty."""
    for name in names:  # The list grows meanwhile.
        file = Path.home() / name
        if is_shown_already(file, project_folders):
            continue
        if not can_be_followed(file):
            continue
        text = file.read_bytes().decode(errors="surrogateescape")
        if any(map(credentials.is_credentials_file, Path(name).parts)):
            setup.left_out.add(f"~/{name}")
            text = ""
        setup.write(f"~/{name}", credentials.without_assignments(text, setup.left_out.add))
        for sourced in map(os.path.normpath, _SOURCED.findall(re.sub(r"(?m)^\s*#.*", "", text))):
            if sourced not in names and not sourced.startswith(("..", "/")) and len(names) < MOST_FOLLOWED_FILES:
                names.append(sourced)
