"""What a command can see of the machine, as bubblewrap's arguments."""

from __future__ import annotations

import glob
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from takeback_sandbox.files.walk import Scope
from takeback_sandbox.problems import unreachable

_SYSTEM = tuple(map(Path, ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")))
_SCRATCH = ("/tmp", "/dev/shm")
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Mount:
    """One sandbox's folder, and what comes with it."""

    folder: Path
    seen_at: Path
    """The resource's own path, so that virtual environments and other absolute paths work."""
    in_place: bool
    read_only: tuple[tuple[Path, Path], ...]
    """Further folders, each with where it is seen."""
    scope: Scope
    filter_kit: Path | None = None
    """Where commands see the folder that makes git's filters work, if there is one."""

    def has_inner_mounts(self) -> bool:
        return any(seen_at.is_relative_to(self.seen_at) for _, seen_at in self.read_only)

    def has_place_for(self, seen_at: Path) -> bool:
        """Bubblewrap makes a missing mount point, which in a sandbox would be a change that no step made."""
        names = seen_at.relative_to(self.seen_at).parts if seen_at.is_relative_to(self.seen_at) else ()
        for depth in range(1, len(names) + 1):
            inside = Path(*names[:depth])
            path = self.folder / inside
            if not os.path.lexists(path):
                return self.scope.leaves_out(bytes(inside), stat.S_IFDIR)
            if depth < len(names) and (path.is_symlink() or not path.is_dir()):
                return False
        return True


def mount_arguments(mounts: Sequence[Mount], secret: Sequence[Path], scratch_bytes: int | None) -> list[str]:
    """`secret` paths are covered where they would show through a system or read-only folder."""
    arguments = ["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]
    size = [] if scratch_bytes is None else ["--size", str(scratch_bytes)]
    for scratch in _SCRATCH:
        arguments += ["--perms", "1777", *size, "--tmpfs", scratch]
    binds = [(path, "--ro-bind", path) for path in _SYSTEM if path.is_dir() and not path.is_symlink()]
    for path in _SYSTEM:
        if path.is_symlink():
            arguments += ["--symlink", os.readlink(path), str(path)]
    # With the network, names are looked up through this file, which is often a link out of /etc.
    if (resolver := Path("/etc/resolv.conf").resolve()).parent != Path("/etc") and resolver.is_file():
        binds.append((resolver, "--ro-bind", resolver))
    for source, seen_at in (shown for mount in mounts for shown in mount.read_only):
        if not os.path.exists(source):
            raise unreachable(f"the read-only folder {str(seen_at)!r}", "it is not there")
        if all(mount.has_place_for(seen_at) for mount in mounts):
            binds.append((seen_at, "--ro-bind", source))
    covers = list(_covers(binds, secret))
    binds += [(mount.seen_at, "--bind", mount.folder) for mount in mounts]
    layers = [(seen_at, [flag, str(source), str(seen_at)]) for seen_at, flag, source in binds] + covers
    for path, layer in sorted(layers, key=lambda layer: len(layer[0].parts)):
        arguments += ["--dir", str(path.parent), *layer]  # Folders made on the way would be for their owner alone.
    for path in [*(path for path, layer in covers if layer[0] == "--tmpfs"), Path("/dev"), Path("/")]:
        arguments += ["--remount-ro", str(path)]
    return arguments


def scratch_folders(mounts: Sequence[Mount]) -> list[str]:
    """The temporary folders, less any that a resource's own folder hides."""
    shown = [mount.seen_at for mount in mounts] + [seen_at for mount in mounts for _, seen_at in mount.read_only]
    return [folder for folder in _SCRATCH if not any(map(Path(folder).is_relative_to, shown))]


def _covers(binds: list[tuple[Path, str, Path]], secret: Sequence[Path]) -> Iterator[tuple[Path, list[str]]]:
    outermost = {path for path in secret if not any(other in path.parents for other in secret)}
    for path in filter(Path.exists, outermost):
        for shown in {
            seen_at / path.relative_to(source) for seen_at, _, source in binds if path.is_relative_to(source)
        }:
            yield shown, ["--tmpfs", str(shown)] if path.is_dir() else ["--ro-bind", "/dev/null", str(shown)]


def interpreters_of(resource: Path) -> list[Path]:
    """The Python installations that the virtual environments at the top of a folder were made from."""
    found = set()
    # Unlike `Path.glob`, `glob.glob` passes over what cannot be read, such as a Python in another user's home.
    for config in map(resource.joinpath, glob.glob("*/pyvenv.cfg", root_dir=resource, include_hidden=True)):
        if not (os.path.isfile(config) and os.access(config, os.R_OK)):
            continue
        for line in os.fsdecode(config.read_bytes()).replace("\0", "").splitlines():
            key, _, value = line.partition("=")
            prefix = Path(os.path.normpath(value.strip())).parent
            # The file is the repository's word, so it opens up nothing but what really is an installation.
            if key.strip() == "home" and prefix.is_absolute() and glob.glob("lib/python3*/os.py", root_dir=prefix):
                found |= {prefix, prefix.resolve()}
    covered = [*_SYSTEM, resource]
    return sorted(p for p in found if p not in (Path("/"), Path.home()) and not any(map(p.is_relative_to, covered)))
