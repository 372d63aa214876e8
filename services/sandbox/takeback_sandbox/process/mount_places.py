"""Makes mount points and links inside a private home, which earlier commands may have rearranged."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_FOLDER = os.O_RDONLY | os.O_DIRECTORY


def make_folder(top: Path, inside: Path) -> None:
    with _entered(top, inside):
        pass


def make_file(top: Path, inside: Path, content: bytes = b"") -> None:
    """A file that is already there stays as it is."""
    with _entered(top, inside.parent) as parent:
        if _make_way(parent, inside.name, stat.S_IFREG):
            descriptor = os.open(inside.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent)
            with open(descriptor, "wb") as file:
                file.write(content)
            _hand_over(parent, inside.name)


def make_link(top: Path, inside: Path, target: str) -> None:
    with _entered(top, inside.parent) as parent, suppress(FileExistsError):
        os.symlink(target, inside.name, dir_fd=parent)
        _hand_over(parent, inside.name)


@contextmanager
def _entered(top: Path, inside: Path) -> Iterator[int]:
    """Bubblewrap would follow a symlink here, with the service's rights, so one that is in the way is replaced."""
    if _is_closed(top.stat().st_mode):
        top.chmod(stat.S_IRWXU)
    parent = os.open(top, _FOLDER)
    try:
        for name in inside.parts:
            if _make_way(parent, name, stat.S_IFDIR):
                os.mkdir(name, 0o755, dir_fd=parent)
                _hand_over(parent, name)
            child = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=parent)
            os.close(parent)
            parent = child
        yield parent
    finally:
        os.close(parent)


def _make_way(parent: int, name: str, kind: int) -> bool:
    """Returns whether the name is free. If not, it is of this kind."""
    try:
        mode = os.lstat(name, dir_fd=parent).st_mode
    except FileNotFoundError:
        return True
    if stat.S_IFMT(mode) != kind:
        os.rename(name, f"moved-{os.urandom(4).hex()}", src_dir_fd=parent, dst_dir_fd=parent)
        return True
    if kind == stat.S_IFDIR and _is_closed(mode):
        os.chmod(name, mode | stat.S_IRWXU, dir_fd=parent)
    return False


def _is_closed(mode: int) -> bool:
    return mode & stat.S_IRWXU != stat.S_IRWXU


def _hand_over(parent: int, name: str) -> None:
    """Under root, commands run as the user who owns the folders."""
    if os.geteuid() == 0:
        owner = os.fstat(parent)
        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=parent, follow_symlinks=False)
