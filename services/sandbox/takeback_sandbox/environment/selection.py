"""Chooses what the `host` environment shows of the machine. It mounts nothing."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from takeback_sandbox.environment.editable_installs import editable_sources
from takeback_sandbox.environment.paths import is_inside, links_on_the_way, names_in, real_path
from takeback_sandbox.environment.project import is_pnpm_store, needs_of
from takeback_sandbox.environment.toolchains import (
    CREDENTIAL_GLOBS,
    CREDENTIAL_NAMES,
    TOOLCHAINS,
    VERSION_FILES,
    Toolchain,
)
from takeback_sandbox.process.interpreters import interpreters_named_in
from takeback_sandbox.process.mounts import SYSTEM_FOLDERS
from takeback_sandbox.resources.allowed_locations import AllowedLocations
from takeback_shared.contracts.variables import DATA_VARIABLES, INSTALLATION_VARIABLES

KERNEL_FOLDERS = tuple(map(Path, ("/proc", "/dev", "/sys", "/run/takeback")))
_SYSTEM_PREFIXES = tuple(f"{folder}/" for folder in SYSTEM_FOLDERS)
_SPARE_HOME = Path("/home/takeback")
_NIX_STORE = Path("/nix/store")
_SHARED_FOLDERS = tuple(map(Path, ("/tmp", "/var/tmp", "/var/lib", "/usr/local", "/usr/lib", "/opt", "/mnt", "/srv")))
_SHARED_IN_HOME = (".local/share", ".local/state", ".config", ".cache")
_LIBRARY_NAMES = ("lib", "lib64", "libexec")
_LINKED_PARTS = ("*", "versions/*", "toolchains/*")


@dataclass
class Selection:
    """Its paths are real ones, and `links` lead to them from those that the user knows."""

    home: Path
    """What `HOME` is set to."""
    folders: dict[Path, set[Path]] = field(default_factory=dict)
    """Each with the paths inside it that are hidden."""
    files: set[Path] = field(default_factory=set)
    empty_folders: set[Path] = field(default_factory=set)
    """Those that start empty and can be written to, such as the home."""
    links: dict[Path, str] = field(default_factory=dict)
    pnpm_store: Path | None = None
    warnings: list[str] = field(default_factory=list)

    def shows(self, path: Path) -> bool:
        for folder, hidden in self.folders.items():
            if path.is_relative_to(folder) and not is_inside(path.relative_to(folder), hidden):
                return True
        return path in self.files


class Selector:
    """Gathers one selection. On a server, what is outside the allowed roots is treated as if it were not there."""

    def __init__(self, allowed: AllowedLocations, home: str, resources: Sequence[Path]) -> None:
        """`resources` are the folders that sandboxes cover."""
        self._allowed = allowed
        self._resources = resources
        self._users_home = Path(home)
        homes = [self._users_home, real_path(self._users_home), real_path(Path.home())]
        self._too_wide = [*SYSTEM_FOLDERS, *_SHARED_FOLDERS, Path("/run")]
        self._too_wide += [home / name for home in homes for name in _SHARED_IN_HOME]
        self._credentials = [home / name for home in homes for name in CREDENTIAL_NAMES]
        self._searched: set[Path] = set()
        self._selection = Selection(self._users_home)
        if not self._add_empty_folder(self._users_home):
            self._selection.home = _SPARE_HOME
            self._selection.empty_folders.add(_SPARE_HOME)

    def add_terminal(self, variables: Mapping[str, str]) -> None:
        for toolchain in TOOLCHAINS:
            self._add_toolchain(toolchain, toolchain.folder(variables, self._users_home))
        for entry in variables.get("PATH", "").split(":"):
            self._add_programs(Path(entry))
        for name in INSTALLATION_VARIABLES:
            self._add_programs(Path(variables.get(name, ""), "bin"))
        for name in DATA_VARIABLES:
            if name in variables:
                self._add_empty_folder(Path(variables[name].partition(":")[0]))

    def add_project(self, top: Path, reached_at: str) -> None:
        needs = needs_of(top)
        for path in [Path(reached_at or top), *needs.other_paths]:
            if real_path(path).is_relative_to(top):
                self._selection.links |= links_on_the_way(path)
        for folder in needs.virtual_environments:
            self._add_interpreters(folder)
        for store in needs.pnpm_stores:
            if self._allowed.may_show(store) and is_pnpm_store(store):
                self._add_folder(store)
                self._selection.pnpm_store = self._selection.pnpm_store or store.parent
        for file in (folder / name for folder in top.parents for name in VERSION_FILES):
            if real_path(file).name == file.name:
                self._add_file(file)

    def finish(self) -> Selection:
        """Leaves out what lies inside something else that is shown."""
        found = self._selection
        folders = found.folders
        files = found.files
        found.folders = {}
        found.files = set()
        for folder, hidden in sorted(folders.items()):
            if found.shows(folder):
                outer = next(parent for parent in folder.parents if parent in found.folders)
                inside = folder.relative_to(outer)
                found.folders[outer] |= {inside / path for path in hidden if os.path.lexists(folder / path)}
            else:
                found.folders[folder] = hidden
        found.files = {file for file in files if not found.shows(file)}
        found.empty_folders = {
            folder
            for folder in found.empty_folders
            if not found.shows(folder) and found.empty_folders.isdisjoint(folder.parents)
        }
        return found

    def installation_of(self, programs: Path) -> list[Path]:
        """The folders that the programs in this real one need: itself, or the prefix that it is the `bin` of."""
        if programs.is_relative_to(_NIX_STORE):
            return [_NIX_STORE]
        prefix = programs.parent
        if (prefix.name, programs.name) == ("node_modules", ".bin"):
            return [prefix]
        if programs.name not in ("bin", "sbin", "condabin") or not self._allowed.may_show(prefix):
            return [programs]
        libraries = [prefix / name for name in _LIBRARY_NAMES if os.path.isdir(prefix / name)]
        # The rest of a checkout, or of a folder such as ~/.local, is someone's work and secrets.
        if not libraries or self._is_too_wide(prefix) or os.path.lexists(prefix / ".git"):
            return [programs, *libraries]
        return [prefix]

    def may_show(self, real: Path) -> bool:
        if not self._allowed.may_show(real) or self._is_too_wide(real):
            return False
        return not is_inside(real, (*KERNEL_FOLDERS, *self._resources, *self._credentials))

    def _is_too_wide(self, real: Path) -> bool:
        return any(folder.is_relative_to(real) for folder in self._too_wide)

    def _add_toolchain(self, toolchain: Toolchain, folder: Path) -> None:
        if not self._add_folder(folder):
            return
        real = real_path(folder)
        hidden = self._selection.folders[real]
        if toolchain.only:
            hidden.update(Path(name) for name in names_in(real) if name not in toolchain.only)
        for part in _matching(real, _LINKED_PARTS):
            if os.path.islink(real / part) and not is_inside(part, hidden):
                self._add_outside_system(real / part)

    def _add_programs(self, folder: Path) -> None:
        """A folder in a resource is not searched: its links are a repository's word."""
        if not folder.is_absolute():
            return
        real = real_path(folder)
        if is_inside(real, self._resources):
            self._selection.links |= links_on_the_way(folder)
            return
        if not (self._allowed.may_show(real) and os.path.isdir(real)):
            return
        self._selection.links |= links_on_the_way(folder)
        if real in self._searched:
            return
        self._searched.add(real)
        self._add_installation(real)
        for name in names_in(real):
            if os.path.islink(f"{real}/{name}") and not _stays_in_system(f"{real}/{name}"):
                self._add_linked_program(real / name)

    def _add_linked_program(self, link: Path) -> None:
        program = real_path(link)
        if not (os.path.isfile(program) and os.access(program, os.X_OK) and self._allowed.may_show(program)):
            return
        self._selection.links |= links_on_the_way(link)
        if program.parent.name == "bin":
            self._add_installation(program.parent)
        self._add_file(program)

    def _add_installation(self, programs: Path) -> None:
        if is_inside(programs, (*SYSTEM_FOLDERS, *self._resources)):
            return
        for folder in self.installation_of(programs):
            self._add_outside_system(folder)
        self._add_interpreters(programs.parent)
        self._add_editable_sources(programs.parent)

    def _add_editable_sources(self, virtual_environment: Path) -> None:
        """One that holds a resource is left out, since commands would see the rest of it as if it could be changed."""
        if not self._allowed.may_show(virtual_environment):
            return
        for source in editable_sources(virtual_environment):
            if not any(resource.is_relative_to(real_path(source)) for resource in self._resources):
                self._add_outside_system(source)

    def _add_interpreters(self, virtual_environment: Path) -> None:
        config = virtual_environment / "pyvenv.cfg"
        if self._allowed.may_show(config):
            for prefix in interpreters_named_in(config):
                for folder in self.installation_of(prefix / "bin"):
                    self._add_outside_system(folder)

    def _add_outside_system(self, folder: Path) -> None:
        if not is_inside(real_path(folder), SYSTEM_FOLDERS):
            self._add_folder(folder)

    def _add_folder(self, folder: Path) -> bool:
        real = real_path(folder)
        if not (self.may_show(real) and os.path.isdir(real)):
            return False
        if any(private.is_relative_to(real) for private in self._allowed.private_folders):
            self._selection.warnings.append(f"Commands do not see {str(real)!r}, since Takeback's own data is in it.")
            return False
        self._selection.links |= links_on_the_way(folder)
        if real not in self._selection.folders:
            self._selection.folders[real] = {*map(Path, CREDENTIAL_NAMES), *_matching(real, CREDENTIAL_GLOBS)}
        return True

    def _add_file(self, file: Path) -> None:
        real = real_path(file)
        if self.may_show(real) and os.path.isfile(real) and not is_inside(real, SYSTEM_FOLDERS):
            self._selection.links |= links_on_the_way(file)
            self._selection.files.add(real)

    def _add_empty_folder(self, folder: Path) -> bool:
        if not folder.is_absolute():
            return False
        may_look = self._allowed.may_show(folder)
        place = real_path(folder) if may_look else Path("/", os.path.normpath(folder).lstrip("/"))
        taken = (*SYSTEM_FOLDERS, *KERNEL_FOLDERS, Path("/tmp"))
        if is_inside(place, (*SYSTEM_FOLDERS, *KERNEL_FOLDERS, *self._resources)):
            return False
        if any(other.is_relative_to(place) for other in taken):
            return False
        if may_look:
            self._selection.links |= links_on_the_way(folder)
        self._selection.empty_folders.add(place)
        return True


def _stays_in_system(link: str) -> bool:
    """On strings, since /usr/bin has hundreds of links."""
    return link.startswith(_SYSTEM_PREFIXES) and os.path.realpath(link).startswith(_SYSTEM_PREFIXES)


def _matching(folder: Path, globs: Iterable[str]) -> list[Path]:
    return [Path(found) for each in globs for found in glob.glob(each, root_dir=folder)]
