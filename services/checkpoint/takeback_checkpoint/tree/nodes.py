"""The canonical bytes of tree nodes and whole states, and their ids. docs/internals/storage-format.md defines them."""

from __future__ import annotations

import zlib
from collections.abc import Iterable

from blake3 import blake3

from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.entries import Entry
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

# Names and their entries, in the order of the names. Nodes are shared between threads and never changed.
Node = dict[bytes, Entry]
VERSION = b"\x01"
_NAME_LENGTH_BYTES = 2
# How many of a folder's names a page and a section cover, on average.
_AVERAGE_NAMES = {entries.PAGE: 128, entries.SECTION: 4096}


def encode(node: Node) -> bytes:
    return VERSION + b"".join([len(name).to_bytes(_NAME_LENGTH_BYTES) + name + entry for name, entry in node.items()])


def decode(data: bytes) -> Node:
    if data[:1] != VERSION:
        raise FailedPreconditionError(
            Reason.FORMAT_UNKNOWN, "This checkpoint was stored by a newer Takeback. Upgrade Takeback to read it."
        )
    node = {}
    position = len(VERSION)
    while position < len(data):
        name_start = position + _NAME_LENGTH_BYTES
        entry_start = name_start + int.from_bytes(data[position:name_start])
        position = entry_start + entries.length_at(data, entry_start)
        node[data[name_start:entry_start]] = data[entry_start:position]
    return node


def node_id(data: bytes) -> bytes:
    # A hash of its own, so that no file can have the id of a node.
    return blake3(data, derive_key_context="takeback tree node").digest()


def state_id(parts: Iterable[tuple[str, int, bytes]]) -> bytes:
    """Hashes each part's resource name, layout and tree id."""
    data = VERSION
    for resource, layout, tree_id in sorted(parts):
        name = resource.encode()
        data += len(name).to_bytes(_NAME_LENGTH_BYTES) + name + bytes([layout]) + tree_id
    return blake3(data, derive_key_context="takeback workspace state").digest()


def paginate(listing: dict[bytes, Entry], kind: int) -> list[Node]:
    """Cuts a folder into pages, or its index into sections. Names' hashes choose where, so history plays no part."""
    pages: list[Node] = []
    page: Node = {}
    average = _AVERAGE_NAMES[kind]
    for name in sorted(listing):
        if not page or zlib.crc32(name) % average == 0:
            page = {}
            pages.append(page)
        page[name] = listing[name]
    return pages


EMPTY = node_id(encode({}))


def subtree(entry: Entry) -> bytes:
    """The tree of what is inside a path, which is empty unless it is a folder."""
    # This is `kind_of`, written out because a diff comes here four times for each path.
    return entries.object_id(entry) if entry[0] == entries.FOLDER else EMPTY
