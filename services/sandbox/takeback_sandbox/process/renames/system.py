"""The system calls of the supervisor that Python has no function for."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os

_libc = ctypes.CDLL(None, use_errno=True)
_OVERLAY_MAGIC = 0x794C7630
_STATFS_WORDS = 32
_CAPABILITY_VERSION = 0x20080522
_PATH_MAX = 4096
_Span = ctypes.c_size_t * 2


def is_on_overlay(descriptor: int) -> bool:
    status = (ctypes.c_long * _STATFS_WORDS)()
    _checked(_libc.fstatfs(descriptor, status))
    return bool(status[0] == _OVERLAY_MAGIC)


def keep_only_capabilities(mask: int) -> None:
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    _checked(_libc.capset(header, (ctypes.c_uint32 * 6)(mask, mask)))


def ptrace(request: int, thread: int, address: int = 0, data: int = 0) -> None:
    _checked(_libc.ptrace(request, thread, ctypes.c_ulong(address), ctypes.c_ulong(data)))


def read_memory(thread: int, address: int, size: int) -> bytes:
    buffer = ctypes.create_string_buffer(size)
    _checked(_libc.process_vm_readv(thread, *_spans(buffer, address)))
    return buffer.raw


def write_memory(thread: int, address: int, data: bytes) -> None:
    buffer = ctypes.create_string_buffer(data, len(data))
    _checked(_libc.process_vm_writev(thread, *_spans(buffer, address)))


def read_path(thread: int, address: int) -> bytes:
    """A page at a time, since the next may not be mapped."""
    path = b""
    while len(path) < _PATH_MAX:
        start = address + len(path)
        part, end, _ = read_memory(thread, start, mmap.PAGESIZE - start % mmap.PAGESIZE).partition(b"\0")
        path += part
        if end:
            return path
    raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))


def _spans(buffer: ctypes.Array[ctypes.c_char], address: int) -> tuple[object, ...]:
    one = ctypes.c_ulong(1)
    return _Span(ctypes.addressof(buffer), len(buffer)), one, _Span(address, len(buffer)), one, ctypes.c_ulong(0)


def _checked(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
