"""What a path holds. An entry stays in its stored form in memory too, so comparing and encoding cost nothing."""

from __future__ import annotations

import struct

from takeback.type.v1 import change_pb2
from takeback_checkpoint.errors import bad_listing

Entry = bytes
ID_BYTES = 32
ABSENT: Entry = b"-"
# An entry's first byte is its kind.
FILE = ord("f")
FOLDER = ord("d")
SYMLINK = ord("l")
# A large folder is cut into pages, and a large index of pages into sections.
PAGE = ord("p")
SECTION = ord("s")
# In a tree of times, what a file has.
TIME = ord("t")
_MAX_MODE = 0o7777
_FILE = struct.Struct(">BHQ32s")
# The kind, and then a folder's mode or the length of a symlink's target.
_HEAD = struct.Struct(">BH")
_TIME = struct.Struct(">Bq")
_LENGTHS = {
    FILE: _FILE.size,
    FOLDER: _HEAD.size + ID_BYTES,
    PAGE: 1 + ID_BYTES,
    SECTION: 1 + ID_BYTES,
    TIME: _TIME.size,
}


def file(mode: int, size: int, content_id: bytes) -> Entry:
    return _FILE.pack(FILE, mode, size, content_id)


def folder(mode: int, tree_id: bytes) -> Entry:
    return _HEAD.pack(FOLDER, mode) + tree_id


def symlink(target: bytes) -> Entry:
    return _HEAD.pack(SYMLINK, len(target)) + target


def link(kind: int, node_id: bytes) -> Entry:
    """What an index holds: a `PAGE` or a `SECTION`."""
    return bytes([kind]) + node_id


def time(nanoseconds: int) -> Entry:
    """What a tree of times holds for a file."""
    return _TIME.pack(TIME, nanoseconds)


def nanoseconds(entry: Entry) -> int:
    return int(_TIME.unpack(entry)[1])


def length_at(data: bytes, start: int) -> int:
    """The length of the entry that starts there."""
    kind = data[start]
    if kind in _LENGTHS:
        return _LENGTHS[kind]
    _, target_length = _HEAD.unpack_from(data, start)
    return _HEAD.size + int(target_length)


def kind_of(entry: Entry) -> int:
    return entry[0]


def mode(entry: Entry) -> int:
    return int.from_bytes(entry[1:3])


def size(entry: Entry) -> int:
    return int.from_bytes(entry[3:11])


def object_id(entry: Entry) -> bytes:
    """A file's content, a folder's tree or a linked node."""
    return entry[-ID_BYTES:]


def link_target(entry: Entry) -> bytes:
    return entry[_HEAD.size :]


def without_subtree(entry: Entry) -> Entry:
    """The entry less a folder's tree: what is compared to tell whether the path itself changed."""
    return entry[: _HEAD.size] if kind_of(entry) == FOLDER else entry


def from_message(message: change_pb2.Entry) -> Entry:
    """A folder comes without its tree."""
    kind = message.kind
    bits = message.mode
    content_id = message.content_id
    if kind == change_pb2.ENTRY_KIND_FILE and bits <= _MAX_MODE and len(content_id) == ID_BYTES:
        return file(bits, message.size, content_id)
    if kind == change_pb2.ENTRY_KIND_FOLDER and bits <= _MAX_MODE:
        return folder(bits, b"")
    if kind == change_pb2.ENTRY_KIND_SYMLINK:
        return symlink(message.link_target)
    raise bad_listing("a malformed entry")


def to_message(entry: Entry) -> change_pb2.Entry | None:
    if kind_of(entry) == FILE:
        _, bits, length, content_id = _FILE.unpack(entry)
        return change_pb2.Entry(kind=change_pb2.ENTRY_KIND_FILE, mode=bits, size=length, content_id=content_id)
    if kind_of(entry) == FOLDER:
        return change_pb2.Entry(kind=change_pb2.ENTRY_KIND_FOLDER, mode=mode(entry))
    if kind_of(entry) == SYMLINK:
        return change_pb2.Entry(kind=change_pb2.ENTRY_KIND_SYMLINK, link_target=link_target(entry))
    return None
