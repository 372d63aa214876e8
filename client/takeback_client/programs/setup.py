"""Collects the files and variables that a program starts with."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from takeback.type.v1.program_pb2 import ProgramFile, ProgramSetup
from takeback_client.programs import credentials
from takeback_client.programs.settings import Settings, read_json
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.text import and_more

HOOK = "/etc/takeback/hook"
POLICY_FOLDER = Path("/etc")
"""Where a company keeps its settings for each agent."""

# A setup may take 12 MiB, and the settings themselves need some of that.
_MOST_COPIED_BYTES = 10 << 20
_MOST_COPIED_FILES = 4000
_NEVER_COPIED = (".git", "node_modules", "__pycache__", ".venv")
_TERMINAL_VARIABLES = ("COLORTERM", "COLORFGBG", "NO_COLOR", "FORCE_COLOR", "TERM_PROGRAM", "TERM_PROGRAM_VERSION")
_MOST_NAMED = 8
_LARGEST_FOLLOWED_BYTES = 1 << 20
MOST_FOLLOWED_FILES = 200
"""For files that name further files, as a shell's do with `source`."""
_TOOLCHAINS = (".nvm", ".cargo", ".sdkman", ".asdf", ".pyenv", ".rbenv", ".volta")


class SetupBuilder:
    """A file's `target` is `~/` and a path in the private home, or a path in `/etc`."""

    def __init__(self) -> None:
        self.env: dict[str, str] = {}
        self.keys: dict[str, str] = {}
        self.deleted_files: list[str] = []
        self.left_out: set[str] = set()
        """The names of what seemed to be credentials."""
        self._warnings: list[str] = []
        self._files: dict[str, ProgramFile] = {}
        self._copied_bytes = 0
        self.pass_variables(os.environ, _TERMINAL_VARIABLES)

    def pass_variables(self, variables: Mapping[str, str], patterns: Iterable[str]) -> None:
        wanted = {name for pattern in patterns for name in variables if fnmatchcase(name, pattern)}
        self.env |= self.without_credentials({name: _as_utf8(variables[name]) for name in wanted})

    def without_credentials(self, settings: Settings) -> Settings:
        kept: Settings = credentials.without_credentials(settings, self.left_out.add)
        return kept

    def write(self, target: str, content: str | bytes, *, executable: bool = False) -> None:
        data = content if isinstance(content, bytes) else content.encode(errors="surrogateescape")
        self._files[target] = ProgramFile(path=target, content=data, executable=executable)

    def write_json(self, target: str, value: Any) -> None:
        self.write(target, json.dumps(value, indent=2, default=str) + "\n")

    def write_toml(self, target: str, settings: Settings) -> None:
        import tomli_w  # Imported late: one agent needs it.

        self.write(target, tomli_w.dumps(settings))

    def copy(self, folder: Path, target: str, patterns: Iterable[str]) -> None:
        """What matches at the top of the folder. Each match comes whole or, if it is too large, not at all."""
        for pattern in patterns:
            for match in sorted(folder.glob(pattern)):
                self._copy_whole(match, folder, target)

    def warn(self, message: str) -> None:
        self._warnings.append(message)

    def warnings(self) -> list[str]:
        if not self.left_out:
            return self._warnings
        names = sorted(self.left_out)
        listed = and_more(names[:_MOST_NAMED], len(names))
        return [*self._warnings, f"Left out of your settings, since they seem to be credentials: {listed}."]

    def build(self) -> ProgramSetup:
        return ProgramSetup(files=self._files.values(), deleted_files=self.deleted_files, env=self.env, keys=self.keys)

    def _copy_whole(self, top: Path, folder: Path, target: str) -> None:
        files = []
        size = self._copied_bytes
        for file in self._files_in(top, ()):
            files.append(file)
            size += file.stat().st_size
            if size > _MOST_COPIED_BYTES or len(self._files) + len(files) > _MOST_COPIED_FILES:
                self.warn(f"{top} is too large to carry over, so the program runs without it.")
                return
        self._copied_bytes = size
        for file in files:
            path = f"{target}/{file.relative_to(folder)}"
            self.write(path, self._content(file), executable=os.access(file, os.X_OK))

    def _files_in(self, path: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        """Symlinks are followed, since many people keep their settings in a repository."""
        if path.name in _NEVER_COPIED or path.name != _as_utf8(path.name) or not os.path.exists(path):
            return
        if not os.access(path, os.R_OK):
            self.warn(f"{path} cannot be read, so the program runs without it.")
        elif path.is_file() and credentials.is_credentials_file(path.name):
            self.left_out.add(path.name)
        elif path.is_file():
            yield path
        elif path.is_dir() and (real := path.resolve()) not in above:
            for child in sorted(path.iterdir()):
                yield from self._files_in(child, (*above, real))

    def _content(self, file: Path) -> str:
        text = file.read_bytes().decode(errors="surrogateescape")
        if "\0" in text:  # A program or an image, which any change would break.
            return text
        if file.suffix == ".json" and any(word in file.name for word in ("mcp", "settings", "extension")):
            try:
                return json.dumps(self.without_credentials(read_json(file)), indent=2)
            except InvalidArgumentError:  # The program itself says what is wrong with it, if it reads it.
                return credentials.without_known_shapes(text)
        if file.suffix == ".sh":
            return credentials.without_assignments(text, self.left_out.add)
        return credentials.without_known_shapes(text)


def can_be_followed(file: Path) -> bool:
    """Whether it can be read for the names of further files."""
    return os.path.isfile(file) and os.access(file, os.R_OK) and file.stat().st_size <= _LARGEST_FOLLOWED_BYTES


def is_shown_already(file: Path, project_folders: Iterable[str]) -> bool:
    """Whether the sandbox has this file of the home folder, in a place where no copy can be written."""
    folders = [*map(Path, project_folders), *(Path.home() / name for name in _TOOLCHAINS), *_installations()]
    return any(map(file.is_relative_to, folders))


def _installations() -> list[Path]:
    """The folders on PATH, and the installations around them, which the `host` environment shows."""
    folders = [Path(each) for each in os.get_exec_path()]
    around = [each.parent for each in folders if os.path.isdir(each.parent / "lib")]
    return [each for each in (*folders, *around) if Path.home() in each.parents]


def _as_utf8(text: str) -> str:
    return os.fsencode(text).decode(errors="replace")
