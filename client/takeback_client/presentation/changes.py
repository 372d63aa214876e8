"""One changed path: its full name, and what kind of change it is."""

from __future__ import annotations

from takeback.type.v1.change_pb2 import ENTRY_KIND_FOLDER, ENTRY_KIND_UNSPECIFIED, Change
from takeback_shared.paths import full_path


def change_path(change: Change) -> bytes:
    return full_path(change.resource, change.path)


def change_kind(change: Change) -> str:
    if change.old_path:
        return "renamed"
    if not change.HasField("old_entry"):
        return "added"
    if not change.HasField("new_entry"):
        return "deleted"
    return "modified"


def is_folder(change: Change) -> bool:
    """Whether it is a folder on each side that has it."""
    kinds = {change.old_entry.kind, change.new_entry.kind} - {ENTRY_KIND_UNSPECIFIED}
    return kinds == {ENTRY_KIND_FOLDER}
