"""Entries and conflicts as protobuf messages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from takeback.sandbox.v1.transfer_pb2 import PathEntry
from takeback.type.v1 import change_pb2
from takeback_sandbox.entries import FILE, Conflict, Entry, Listing

MOST_LISTED = 1000


def entry_message(entry: Entry | None) -> change_pb2.Entry | None:
    if entry is None:
        return None
    message = change_pb2.Entry()
    _fill(message, entry)
    return message


def path_entries(listing: Listing) -> Iterator[PathEntry]:
    for path, entry, modify_time in listing:
        message = PathEntry(path=path, modify_time_ns=modify_time)
        if entry is not None:
            _fill(message.entry, entry)
        yield message


def conflict_messages(conflicts: Mapping[str, list[Conflict]]) -> list[change_pb2.Conflict]:
    listed = [(resource, conflict) for resource, found in sorted(conflicts.items()) for conflict in found]
    return [
        change_pb2.Conflict(resource=resource, path=conflict.path, reason=conflict.reason)
        for resource, conflict in listed[:MOST_LISTED]
    ]


def _fill(message: change_pb2.Entry, entry: Entry) -> None:
    message.kind = change_pb2.EntryKind.ValueType(entry.kind)
    message.mode = entry.mode
    message.size = entry.size
    if entry.kind == FILE:
        message.content_id = entry.data
    else:
        message.link_target = entry.data
