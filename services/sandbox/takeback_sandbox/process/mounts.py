"""What a command can see of the machine, as bubblewrap's arguments."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from takeback_sandbox.errors import unreachable
from takeback_sandbox.files.mount import ImageRoot, Mount, MountRole, ReadOnlyMount
from takeback_sandbox.git.filter_kit import SYSTEM_CONFIG
from takeback_sandbox.process import mount_places
from takeback_sandbox.process.image_view import ImageView

SYSTEM_FOLDERS = tuple(map(Path, ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")))
NEXT_ROOT = Path("/image")
_SCRATCH = ("/tmp", "/dev/shm")
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class _Option(NamedTuple):
    """One of bubblewrap's, whose last argument is a path as commands see it."""

    words: tuple[str, ...]
    place: Path


class _Layer(NamedTuple):
    """One mount. Without a `source` it is an empty folder."""

    seen_at: Path
    source: Path | None
    is_writable: bool = False
    is_private: bool = False
    """Whether commands can write to it and no checkpoint holds it, so that mount points may be made in it."""

    def is_folder(self) -> bool:
        return self.source is None or self.source.is_dir()

    def option(self) -> _Option:
        if self.source is None:
            return _Option(("--tmpfs",), self.seen_at)
        return _Option(("--bind" if self.is_writable else "--ro-bind", str(self.source)), self.seen_at)


def mount_arguments(
    mounts: Sequence[Mount], hidden_paths: Sequence[Path], scratch_bytes: int | None, image: ImageRoot | None = None
) -> list[str]:
    """`hidden_paths` are covered where they would show through a system or read-only folder.

    The view of an image is made at `NEXT_ROOT`. The first process starts beside it, in the machine's own shell,
    because it is neither paused nor limited, and under a root service is root.
    """
    options = _view(mounts, hidden_paths, scratch_bytes, image)
    if image is not None:
        inside = [option._replace(place=NEXT_ROOT / option.place.relative_to("/")) for option in options]
        options = [_Option(("--tmpfs",), NEXT_ROOT), *inside, *_view([], hidden_paths, scratch_bytes, None)]
    return [word for option in options for word in (*option.words, str(option.place))]


def _view(
    mounts: Sequence[Mount], hidden_paths: Sequence[Path], scratch_bytes: int | None, image: ImageRoot | None
) -> list[_Option]:
    # A nested sandbox writes its `uid_map` in /proc. Commands are never root, so the machine's settings stay shut.
    options = [_Option(("--proc",), Path("/proc")), _Option(("--dev",), Path("/dev"))]
    size = () if scratch_bytes is None else ("--size", str(scratch_bytes))
    options += [_Option(("--perms", "1777", *size, "--tmpfs"), Path(scratch)) for scratch in _SCRATCH]
    layers = _layers(mounts, hidden_paths, image)
    if image is None:
        links = {path: os.readlink(path) for path in SYSTEM_FOLDERS if path.is_symlink()}
    else:
        mount_points = {option.place: True for option in options}
        mount_points |= {layer.seen_at: layer.is_folder() for layer in layers}
        view = ImageView(image.folder, mount_points)
        layers += [_Layer(shown.seen_at, shown.path) for shown in view.shown]
        links = view.links
    for path, target in links.items():
        options += _link(path, target)
    on_top = {layer.seen_at: layer for layer in layers}
    for layer in sorted(on_top.values(), key=lambda layer: len(layer.seen_at.parts)):
        _make_mount_point(layer, on_top)
        options += [_folder_above(layer.seen_at), layer.option()]
    options += _link_options(mounts, on_top)
    empty_folders = [layer.seen_at for layer in on_top.values() if layer.source is None]
    return options + [_Option(("--remount-ro",), path) for path in (*empty_folders, Path("/dev"), Path("/"))]


def _layers(mounts: Sequence[Mount], hidden_paths: Sequence[Path], image: ImageRoot | None) -> list[_Layer]:
    """Of two at the same path, the later is on top."""
    resources_own = list(_read_only_mounts(mounts))
    if image is None:
        read_only = [*_system_mounts(), *resources_own]
    else:
        machines_config = SYSTEM_CONFIG.resolve()
        read_only = [*image.files, *(shown for shown in resources_own if shown.seen_at != machines_config)]
    real = [shown for mount in mounts for shown in mount.shown_if_there if _is_still_real(shown.path)]
    mirrored = [shown.seen_at for shown in real] + [mount.seen_at for mount in mounts if mount.role is MountRole.COPY]
    layers = [_Layer(path, None) for mount in mounts for path in mount.sealed_folders]
    layers += [_Layer(shown.seen_at, shown.path) for shown in [*real, *read_only]]
    for mount in sorted(mounts, key=lambda mount: mount.role is MountRole.SANDBOX):
        is_private = mount.role is not MountRole.SANDBOX
        layers.append(_Layer(mount.seen_at, mount.folder, is_writable=True, is_private=is_private))
    layers += _covers([*read_only, *(ReadOnlyMount(path, path) for path in mirrored)], hidden_paths)
    return layers


def _folder_above(path: Path) -> _Option:
    """Folders that bubblewrap made on the way would be for their owner alone."""
    return _Option(("--dir",), path.parent)


def _link(path: Path, target: str) -> list[_Option]:
    return [_folder_above(path), _Option(("--symlink", target), path)]


def _is_still_real(path: Path) -> bool:
    """It may have been removed, or replaced by a link to a place that must not be shown."""
    return os.path.exists(path) and os.path.realpath(path) == str(path)


def _holder_of(path: Path, layers: Mapping[Path, _Layer]) -> _Layer | None:
    return next((layers[parent] for parent in path.parents if parent in layers), None)


def _make_mount_point(layer: _Layer, layers: Mapping[Path, _Layer]) -> None:
    holder = _holder_of(layer.seen_at, layers)
    if holder is None or holder.source is None or not holder.is_private:
        return
    inside = layer.seen_at.relative_to(holder.seen_at)
    if layer.is_folder():
        mount_places.make_folder(holder.source, inside)
    else:
        mount_places.make_file(holder.source, inside)


def _link_options(mounts: Sequence[Mount], layers: Mapping[Path, _Layer]) -> Iterator[_Option]:
    """A real folder or a sandbox has its own links already, and none may take the place of a folder."""
    links = {path: target for mount in reversed(mounts) for path, target in mount.links.items()}
    taken = {folder for path in layers for folder in (path, *path.parents)} if links else set()
    for path, target in links.items():
        if path in taken or any(map(path.is_relative_to, (*SYSTEM_FOLDERS, Path("/proc"), Path("/dev")))):
            continue
        holder = _holder_of(path, layers)
        if holder is None or holder.source is None:
            yield from _link(path, target)
        elif holder.is_private:
            mount_places.make_link(holder.source, path.relative_to(holder.seen_at), target)


def _system_mounts() -> Iterator[ReadOnlyMount]:
    for path in SYSTEM_FOLDERS:
        if path.is_dir() and not path.is_symlink():
            yield ReadOnlyMount(path, path)
    # With the network, names are looked up through this file, which is often a link out of /etc.
    resolver = Path("/etc/resolv.conf").resolve()
    if resolver.parent != Path("/etc") and resolver.is_file():
        yield ReadOnlyMount(resolver, resolver)


def _read_only_mounts(mounts: Sequence[Mount]) -> Iterator[ReadOnlyMount]:
    for mount in mounts:
        for shown in mount.read_only:
            if not os.path.exists(shown.path):
                raise unreachable(f"the read-only folder {str(shown.seen_at)!r}", "it is not there")
            if all(each.has_place_for(shown.seen_at) for each in mounts if each.role is MountRole.SANDBOX):
                yield shown


def scratch_folders(mounts: Sequence[Mount]) -> list[str]:
    """The temporary folders, less any that a resource's own folder hides."""
    shown = [mount.seen_at for mount in mounts] + [seen_at for mount in mounts for _, seen_at in mount.read_only]
    return [folder for folder in _SCRATCH if not any(map(Path(folder).is_relative_to, shown))]


def _covers(read_only: list[ReadOnlyMount], hidden_paths: Sequence[Path]) -> Iterator[_Layer]:
    present = set(filter(os.path.exists, hidden_paths))
    for path in (path for path in present if present.isdisjoint(path.parents)):
        showing = [shown for shown in read_only if path.is_relative_to(shown.path)]
        for seen_at in {shown.seen_at / path.relative_to(shown.path) for shown in showing}:
            yield _Layer(seen_at, None if path.is_dir() else Path("/dev/null"))
