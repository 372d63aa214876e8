"""What a path holds. An entry stays in its stored form in memory too, so comparing and encoding cost nothing."""

from __future__ import annotations

import struct

from takeback.type.v1 import change_pb2
from takeback_shared.errors import InternalError
from takeback_shared.reasons import Reason

Entry = bytes
ID_BYTES = 32
ABSENT: Entry = b"-"
FILE, FOLDER, SYMLINK, PAGE, SECTION, TIME = b"fdlpst"
_FILE = struct.Struct(">BHQ32s")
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
    return _LENGTHS.get(data[start]) or _HEAD.size + _HEAD.unpack_from(data, start)[1]


def mode(entry: Entry) -> int:
    return int.from_bytes(entry[1:3])


def size(entry: Entry) -> int:
    return int.from_bytes(entry[3:11])


def object_id(entry: Entry) -> bytes:
    """A file's content, a folder's tree or a linked node."""
    return entry[-ID_BYTES:]


def link_target(entry: Entry) -> bytes:
    return entry[_HEAD.size :]


def own(entry: Entry) -> Entry:
    """The entry less a folder's tree: what is compared to tell whether the path itself changed."""
    return entry[: _HEAD.size] if entry[0] == FOLDER else entry


def from_message(message: change_pb2.Entry) -> Entry:
    """A folder comes without its tree."""
    kind, bits = message.kind, message.mode
    if kind == change_pb2.ENTRY_KIND_FILE and bits <= 0o7777 and len(content_id := message.content_id) == ID_BYTES:
        return file(bits, message.size, content_id)
    if kind == change_pb2.ENTRY_KIND_FOLDER and bits <= 0o7777:
        return folder(bits, b"")
    if kind == change_pb2.ENTRY_KIND_SYMLINK:
        return symlink(message.link_target)
    raise bad_listing("a malformed entry")


def to_message(entry: Entry) -> change_pb2.Entry | None:
    if entry[0] == FILE:
        _, bits, length, content_id = _FILE.unpack(entry)
        return change_pb2.Entry(kind=change_pb2.ENTRY_KIND_FILE, mode=bits, size=length, content_id=content_id)
    if entry[0] == FOLDER:
        return change_pb2.Entry(kind=change_pb2.ENTRY_KIND_FOLDER, mode=mode(entry))
    if entry[0] == SYMLINK:
        return change_pb2.Entry(kind=change_pb2.ENTRY_KIND_SYMLINK, link_target=link_target(entry))
    return None


def bad_listing(what: str) -> InternalError:
    return InternalError(
        Reason.BAD_LISTING,
        f"The sandbox service sent {what}, so no checkpoint was made. Check that its version matches.",
    )
