"""Writes a program's setup where its sandbox can read it, with a script that takes the rest from there.

The home folder belongs to whatever has run in the sandbox, so the service does not write to it. The script does.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path, PurePosixPath

from takeback.type.v1.program_pb2 import ProgramFile, ProgramSetup
from takeback_shared.contracts.programs import is_plain_relative
from takeback_shared.contracts.steps import is_variable_name
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason

OWN_FOLDER = "etc/takeback"
_MOST_SETUP_BYTES = 12 << 20
_HOME = "~/"
_ETC = "/etc/"


class Replacements:
    """Fills in the placeholders, and puts a stand-in in place of each key."""

    def __init__(self, by_text: Mapping[bytes, bytes]) -> None:
        self._by_text = by_text
        self._pattern = re.compile(b"|".join(map(re.escape, sorted(by_text, key=len, reverse=True))))

    def applied_to(self, text: bytes) -> bytes:
        return self._pattern.sub(lambda found: self._by_text[found[0]], text)


def check_setup(setup: ProgramSetup) -> None:
    if setup.ByteSize() > _MOST_SETUP_BYTES:
        raise _invalid(f"is larger than {_MOST_SETUP_BYTES >> 20} MiB. Leave out some files")
    for file in setup.files:
        is_in_place = file.path.startswith((_HOME, _ETC)) and is_plain_relative(file.path.removeprefix("/"))
        if not is_in_place or PurePosixPath(file.path).is_relative_to(f"/{OWN_FOLDER}"):
            raise _invalid(f"has the file {file.path[:200]!r}. Give a plain path that starts with `~/` or `/etc/`")
    if not all(map(is_plain_relative, setup.deleted_files)):
        raise _invalid("has wrong `deleted_files`. Give paths inside the home folder")
    for name, value in setup.env.items():
        if not is_variable_name(name) or "\0" in value:
            raise _invalid(f"has the variable {name[:200]!r}, which no process can be given. Leave it out")


def paths_in_home(setup: ProgramSetup) -> list[str]:
    written = [file.path.removeprefix(_HOME) for file in setup.files if file.path.startswith(_HOME)]
    return [*written, *setup.deleted_files]


def stage(folder: Path, setup: ProgramSetup, replacements: Replacements, script: str) -> None:
    """Afterwards `folder` has `home` and `etc`."""
    own = [
        ProgramFile(path=f"/{OWN_FOLDER}/prepare", content=script.encode()),
        ProgramFile(path=f"/{OWN_FOLDER}/hook", content=(files(__package__) / "hook.sh").read_bytes(), executable=True),
    ]
    _make_folders(folder, folder / "home")
    for file in setup.files:
        try:
            _write(folder, file, replacements.applied_to(file.content))
        except (FileExistsError, IsADirectoryError, NotADirectoryError):
            raise _invalid(f"has a file and a folder of one name, at {file.path[:200]!r}. Keep one") from None
    for file in own:
        _write(folder, file, file.content)


def preparing_script(
    staged: PurePosixPath, deleted: Iterable[str], conversation: PurePosixPath, conversation_folders: Iterable[str]
) -> str:
    """The paths are as the sandbox sees them. A folder that is in the way of a link is kept beside it."""
    lines = ["set -e", "PATH=/usr/bin:/bin", 'cd "$HOME"']
    lines += [shlex.join(["rm", "-f", "--", path]) for path in deleted]
    for path in conversation_folders:
        link = shlex.quote(f"./{path}")
        target = shlex.quote(str(conversation / path))
        lines += [
            f"mkdir -p {shlex.quote(f'./{PurePosixPath(path).parent}')} {target}",
            f"if [ -L {link} ]; then rm {link}; elif [ -e {link} ]; then mv {link} {link}.before.$$; fi",
            f"ln -s {target} {link}",
        ]
    lines.append(shlex.join(["cp", "-Rf", f"{staged}/home/.", "."]))
    return "\n".join(lines) + "\n"


def _write(folder: Path, file: ProgramFile, content: bytes) -> None:
    path = folder / (file.path.replace(_HOME, "home/", 1) if file.path.startswith(_HOME) else file.path[1:])
    _make_folders(folder, path.parent)
    path.write_bytes(content)
    path.chmod(0o755 if file.executable else 0o644)


def _make_folders(top: Path, folder: Path) -> None:
    """Under root, commands run as another user, whom the service's umask must not shut out."""
    folder.mkdir(parents=True, exist_ok=True)
    for each in (folder, *folder.parents):
        if each.is_relative_to(top):
            each.chmod(0o755)


def _invalid(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(Reason.INVALID_STEP, f"The program's setup {problem}.")
