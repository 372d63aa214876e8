"""Finds the machine's PostgreSQL server programs of one major version."""

from __future__ import annotations

import functools
import glob
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

_NEEDED = ("postgres", "initdb", "pg_dump", "pg_restore")
# Where Debian, the makers' RPMs, SUSE and Alpine keep one version beside another.
_USUAL_FOLDERS = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/usr/lib/postgresql?*/bin",
    "/usr/libexec/postgresql*",
)
_EXTENSION_FOLDERS = (
    "{prefix}/share/extension",
    "{prefix}/share/postgresql/extension",
    "{prefix}/share/pgsql/extension",
    "/usr/share/postgresql/{major}/extension",
    "/usr/share/postgresql{major}/extension",
)
_LIBRARY_FOLDERS = ("lib", "lib64", "lib/postgresql", "lib64/pgsql", "../lib/postgresql{major}")


class ProgramsMissingError(Exception):
    """Carries the cause and the remedy, as sentences without the last full stop."""


@dataclass(frozen=True)
class ServerPrograms:
    folder: Path
    major: int

    @property
    def prefix(self) -> Path:
        return self.folder.parent

    def extensions(self) -> set[str]:
        folders = (Path(each.format(prefix=self.prefix, major=self.major)) for each in _EXTENSION_FOLDERS)
        own = next((folder for folder in folders if (folder / "plpgsql.control").exists()), None)
        return set() if own is None else {file.stem for file in own.glob("*.control")}

    def has_library(self, name: str) -> bool:
        return any((self.prefix / each.format(major=self.major) / f"{name}.so").exists() for each in _LIBRARY_FOLDERS)


def find_programs(major: int, first_folders: Sequence[Path]) -> ServerPrograms:
    installed = list(installed_programs(first_folders))
    for programs in installed:
        if programs.major == major:
            return programs
    others = ", ".join(map(str, sorted({programs.major for programs in installed})))
    found = f"only those of version {others}" if others else "none"
    raise ProgramsMissingError(
        f"it needs the server programs of PostgreSQL {major}, and this machine has {found}. Install them (the package "
        f"postgresql-{major} on Debian, or postgresql={major} from conda-forge). If they are neither on the PATH nor "
        "in a usual place, set TAKEBACK_POSTGRESQL_DIRS='[\"BIN_FOLDER\"]' and restart the services, on one machine "
        "with `takeback daemon stop`"
    )


def installed_programs(first_folders: Sequence[Path]) -> Iterator[ServerPrograms]:
    usual = [Path(folder) for pattern in _USUAL_FOLDERS for folder in sorted(glob.glob(pattern))]
    candidates = [*first_folders, *map(Path, os.get_exec_path()), *usual]
    for folder in dict.fromkeys((candidate / "postgres").resolve().parent for candidate in candidates):
        if all(os.access(folder / name, os.X_OK) for name in _NEEDED):
            server = folder / "postgres"
            if major := _major_of(server, server.stat().st_ctime_ns):
                yield ServerPrograms(folder, major)


@functools.cache
def _major_of(server: Path, _changed: int) -> int:
    """Zero if it does not say."""
    said = subprocess.run([server, "--version"], capture_output=True, errors="replace", check=False).stdout
    version = re.search(r"\(PostgreSQL\) (\d+)", said)
    return int(version[1]) if version else 0
