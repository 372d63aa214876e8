"""The system calls that Python has no function for."""

from __future__ import annotations

import ctypes
import errno
import os
import struct
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

_Returned = TypeVar("_Returned")

_libc = ctypes.CDLL(None, use_errno=True)
_MS_NOSUID = 2
_MS_NODEV = 4
_MS_REC = 0x4000
_MS_PRIVATE = 0x40000
_MNT_DETACH = 2
_CLONE_NEWNS = 0x20000
_RENAME_NOREPLACE = 1
_FALLOC_PUNCH_HOLE_KEEP_SIZE = 3
_AT_FDCWD = -100
_AT_EMPTY_PATH = 0x1000
_AT_RECURSIVE = 0x8000
# These three calls have the same numbers on every architecture.
_OPEN_TREE = 428
_MOVE_MOUNT = 429
_MOUNT_SETATTR = 442
_OPEN_TREE_CLONE = 1
_MOVE_MOUNT_F_EMPTY_PATH = 4
_MOUNT_ATTR_IDMAP = 0x100000
_AT_SYMLINK_NOFOLLOW = 0x100
_STATX_BTIME = 0x800
_STATX_BYTES = 256
_STATX_MASK_AND_BIRTH = struct.Struct("=I76xqI")


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _syscall(*arguments: int | bytes) -> int:
    return _checked(_libc.syscall(*(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)))


def mount_overlay(lower: Path, folder: Path, options: str) -> None:
    """Mounts `folder/files` over `lower`, with `folder/upper` and `folder/work`."""
    with ExitStack() as stack:
        # By descriptor, so that commas and colons in a path mean nothing.
        for name, path in (("lowerdir", lower), ("upperdir", folder / "upper"), ("workdir", folder / "work")):
            descriptor = os.open(path, os.O_PATH | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            options += f",{name}=/proc/self/fd/{descriptor}"
        flags = ctypes.c_ulong(_MS_NOSUID | _MS_NODEV)
        _checked(_libc.mount(b"takeback", bytes(folder / "files"), b"overlay", flags, options.encode()))


def unmount(path: Path) -> None:
    if os.path.ismount(path):
        _checked(_libc.umount2(bytes(path), _MNT_DETACH))


def with_private_mounts(work: Callable[[], _Returned]) -> _Returned:
    """Calls `work` in a thread whose mounts vanish when it and its children have ended, even in a crash."""

    def in_thread() -> _Returned:
        _checked(_libc.unshare(_CLONE_NEWNS))
        _checked(_libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_PRIVATE), None))
        return work()

    with ThreadPoolExecutor(1, "private-mounts") as thread:
        return thread.submit(in_thread).result()


def idmap_mount(path: Path, uid: int, gid: int) -> None:
    """Mounts a folder over itself so that its owner's files appear as this user's, and the other way round."""
    status = path.stat()
    holder = ["unshare", "--user", "/bin/sh", "-c", "echo; read _"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process, ExitStack() as stack:
        if not (process.stdout and process.stdout.readline()):
            raise OSError(errno.EPERM, "user namespaces are not allowed")
        Path(f"/proc/{process.pid}/uid_map").write_text(f"{status.st_uid} {uid} 1")
        Path(f"/proc/{process.pid}/gid_map").write_text(f"{status.st_gid} {gid} 1")
        namespace = os.open(f"/proc/{process.pid}/ns/user", os.O_RDONLY)
        stack.callback(os.close, namespace)
        tree = _syscall(_OPEN_TREE, _AT_FDCWD, bytes(path), _OPEN_TREE_CLONE | os.O_CLOEXEC | _AT_RECURSIVE)
        stack.callback(os.close, tree)
        attributes = struct.pack("QQQQ", _MOUNT_ATTR_IDMAP, 0, 0, namespace)
        _syscall(_MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH | _AT_RECURSIVE, attributes, len(attributes))
        _syscall(_MOVE_MOUNT, tree, b"", _AT_FDCWD, bytes(path), _MOVE_MOUNT_F_EMPTY_PATH)


def mount_over_idmapped(path: Path, user: tuple[int, int], mount: Callable[[], None], target: Path) -> None:
    """Has `mount` make a mount at `target` while the files of `path` seem to be this user's. Only that mount stays."""

    def make() -> int:
        idmap_mount(path, *user)
        mount()
        return _syscall(_OPEN_TREE, _AT_FDCWD, bytes(target), _OPEN_TREE_CLONE | os.O_CLOEXEC)

    tree = with_private_mounts(make)
    try:
        _syscall(_MOVE_MOUNT, tree, b"", _AT_FDCWD, bytes(target), _MOVE_MOUNT_F_EMPTY_PATH)
    finally:
        os.close(tree)


def rename_new(source: tuple[int, bytes], target: tuple[int, bytes]) -> None:
    """Renames, unless the target exists. Each is a folder's descriptor and a name."""
    source_folder, source_name = source
    target_folder, target_name = target
    try:
        _checked(_libc.renameat2(source_folder, source_name, target_folder, target_name, _RENAME_NOREPLACE))
    except OSError as failure:
        if failure.errno != errno.EINVAL:
            raise
        # Network file systems lack the flag. There, a file made between these two calls would be replaced.
        if os.access(target_name, os.F_OK, dir_fd=target_folder, follow_symlinks=False):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
        os.rename(source_name, target_name, src_dir_fd=source_folder, dst_dir_fd=target_folder)


def birth_time(parent: int, name: bytes) -> int:
    """When a file was made, in nanoseconds. 0 on a file system that does not record it."""
    status = ctypes.create_string_buffer(_STATX_BYTES)
    _checked(_libc.statx(parent, name, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, status))
    fields_filled, seconds, nanoseconds = _STATX_MASK_AND_BIRTH.unpack_from(status)
    return int(seconds * 10**9 + nanoseconds) if fields_filled & _STATX_BTIME else 0


def sync_file_system(descriptor: int) -> None:
    _checked(_libc.syncfs(descriptor))


def free_start(descriptor: int, size: int) -> None:
    """Gives back the space of a file's first bytes, which then read as zeros."""
    _checked(_libc.fallocate(descriptor, _FALLOC_PUNCH_HOLE_KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(size)))
