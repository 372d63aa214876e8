"""Copies a repository's objects into the cache, from which sandboxes borrow them."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from takeback_sandbox.errors import path_failed
from takeback_sandbox.host.reflinks import clone

_TRIES = 4


def copy_objects(find_stores: Callable[[], Iterable[Path]], target: Path, is_shared: bool) -> None:
    """Adds the objects that `target` lacks. They are copies: a hard link would tie it to the user's files.

    Unless another sandbox reads `target`, what the user no longer has goes, or each repack would add a full copy.
    """
    for tries_left in reversed(range(_TRIES)):
        try:
            present = {name for store in find_stores() for name in _copy_missing(store, target)}
            break
        except OSError as failure:
            if failure.errno != errno.ENOENT or not tries_left:  # Otherwise the user's git repacked meanwhile.
                raise path_failed("read", b".git/objects", failure) from None
    if is_shared:
        return
    for file in list(target.glob("*/*")):
        if (file.parent.name, file.name) not in present:
            file.unlink()


def copy_lfs_objects(git_folder: Path, target: Path, is_shared: bool) -> None:
    """As `copy_objects`, for the content that Git LFS has downloaded."""
    store = git_folder / "lfs/objects"
    present = {file.relative_to(store) for file in store.glob("??/??/*") if is_lfs_object(git_folder, file)}
    copied = {file.relative_to(target) for file in target.glob("??/??/*")}
    for name in present - copied:
        for folder in reversed(name.parents):
            (target / folder).mkdir(exist_ok=True)
            (target / folder).chmod(0o755)
        copy_file(store / name, target / "draft")
        (target / "draft").chmod(0o644)
        (target / "draft").rename(target / name)
    if not is_shared:
        for name in copied - present:
            (target / name).unlink()


def _copy_missing(store: Path, target: Path) -> Iterator[tuple[str, str]]:
    """Yields the folder and name of each file in the store."""
    target.mkdir(exist_ok=True)
    target.chmod(0o755)
    for folder in sorted(store.iterdir()):
        if (folder.name != "pack" and len(folder.name) != 2) or folder.is_symlink():
            continue
        (target / folder.name).mkdir(exist_ok=True)
        (target / folder.name).chmod(0o755)
        names = set(os.listdir(folder))
        yield from ((folder.name, name) for name in names)
        # In reverse, so that a pack is there before the index that announces it.
        for name in sorted(names - set(os.listdir(target / folder.name)), reverse=True):
            wanted = folder.name != "pack" or (name.endswith((".pack", ".idx")) and not name.startswith("."))
            if wanted and not name.startswith("tmp_") and not (folder / name).is_symlink():
                draft = _copy_bytes(folder / name, target / "draft")
                draft.chmod(0o644)
                draft.rename(target / folder.name / name)


def is_lfs_object(git_folder: Path, file: Path) -> bool:
    """A symlink on the way could lead anywhere, and is not followed."""
    return file.is_file() and file.resolve() == git_folder.resolve() / file.relative_to(git_folder)


def copy_file(source: str | Path, target: str | Path) -> None:
    try:
        _copy_bytes(Path(source), Path(target))
        shutil.copystat(source, target)
    except OSError as failure:
        raise path_failed("read", os.fsencode(source), failure) from None


def _copy_bytes(source: Path, target: Path) -> Path:
    if source.is_file():  # Opening a FIFO would block, and `copyfile` refuses one.
        with source.open("rb") as original, target.open("wb") as copy:
            if clone(original.fileno(), copy.fileno()):
                return target
        target.unlink()  # ext4 writes a file out at once if it was emptied first.
    return shutil.copyfile(source, target)
