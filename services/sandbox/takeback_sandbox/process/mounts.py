"""What a command can see of the machine, as bubblewrap's arguments."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from takeback_sandbox.errors import unreachable
from takeback_sandbox.files.mount import Mount, ReadOnlyMount

SYSTEM_FOLDERS = tuple(map(Path, ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")))
_SCRATCH = ("/tmp", "/dev/shm")
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class _Layer(NamedTuple):
    """One mount. Without a `source` it is an empty folder."""

    seen_at: Path
    source: Path | None
    is_writable: bool = False

    def arguments(self) -> list[str]:
        if self.source is None:
            return ["--tmpfs", str(self.seen_at)]
        return ["--bind" if self.is_writable else "--ro-bind", str(self.source), str(self.seen_at)]


def mount_arguments(mounts: Sequence[Mount], hidden_paths: Sequence[Path], scratch_bytes: int | None) -> list[str]:
    """`hidden_paths` are covered where they would show through a system or read-only folder."""
    # A nested sandbox writes its `uid_map` in /proc. Commands are never root, so the machine's settings stay shut.
    arguments = ["--proc", "/proc", "--dev", "/dev"]
    size = [] if scratch_bytes is None else ["--size", str(scratch_bytes)]
    for scratch in _SCRATCH:
        arguments += ["--perms", "1777", *size, "--tmpfs", scratch]
    for path in SYSTEM_FOLDERS:
        if path.is_symlink():
            arguments += ["--symlink", os.readlink(path), str(path)]
    read_only = list(_read_only_mounts(mounts))
    covers = list(_covers(read_only, hidden_paths))
    layers = [_Layer(shown.seen_at, shown.path) for shown in read_only]
    layers += [_Layer(mount.seen_at, mount.folder, is_writable=True) for mount in mounts]
    for layer in sorted(layers + covers, key=lambda layer: len(layer.seen_at.parts)):
        # Folders that bubblewrap made on the way would be for their owner alone.
        arguments += ["--dir", str(layer.seen_at.parent), *layer.arguments()]
    empty_folders = [cover.seen_at for cover in covers if cover.source is None]
    for path in [*empty_folders, Path("/dev"), Path("/")]:
        arguments += ["--remount-ro", str(path)]
    return arguments


def _read_only_mounts(mounts: Sequence[Mount]) -> Iterator[ReadOnlyMount]:
    for path in SYSTEM_FOLDERS:
        if path.is_dir() and not path.is_symlink():
            yield ReadOnlyMount(path, path)
    # With the network, names are looked up through this file, which is often a link out of /etc.
    resolver = Path("/etc/resolv.conf").resolve()
    if resolver.parent != Path("/etc") and resolver.is_file():
        yield ReadOnlyMount(resolver, resolver)
    for mount in mounts:
        for shown in mount.read_only:
            if not os.path.exists(shown.path):
                raise unreachable(f"the read-only folder {str(shown.seen_at)!r}", "it is not there")
            if all(each.has_place_for(shown.seen_at) for each in mounts):
                yield shown


def scratch_folders(mounts: Sequence[Mount]) -> list[str]:
    """The temporary folders, less any that a resource's own folder hides."""
    shown = [mount.seen_at for mount in mounts] + [seen_at for mount in mounts for _, seen_at in mount.read_only]
    return [folder for folder in _SCRATCH if not any(map(Path(folder).is_relative_to, shown))]


def _covers(read_only: list[ReadOnlyMount], hidden_paths: Sequence[Path]) -> Iterator[_Layer]:
    outermost = {path for path in hidden_paths if not any(other in path.parents for other in hidden_paths)}
    for path in filter(Path.exists, outermost):
        showing = [shown for shown in read_only if path.is_relative_to(shown.path)]
        for seen_at in {shown.seen_at / path.relative_to(shown.path) for shown in showing}:
            yield _Layer(seen_at, None if path.is_dir() else Path("/dev/null"))
