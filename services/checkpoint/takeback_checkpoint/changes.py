"""The difference between two whole states, resource by resource."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointPart, DiffSummary
from takeback.type.v1 import change_pb2
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.diff import diff
from takeback_checkpoint.tree.entries import Entry
from takeback_checkpoint.tree.forest import Forest
from takeback_checkpoint.tree.nodes import EMPTY
from takeback_shared.rpc import paging

MAX_LISTED_PATHS = 1000
Parts = Sequence[CheckpointPart]


class Change(NamedTuple):
    resource: str
    layout: change_pb2.Layout.ValueType
    path: bytes
    old: Entry
    new: Entry
    ignored: bool = False
    left_out: change_pb2.LeftOut.ValueType = change_pb2.LEFT_OUT_UNSPECIFIED
    left_out_mode: int = 0
    old_path: bytes = b""
    similarity: int = 0

    @property
    def full_path(self) -> bytes:
        return self.resource.encode() + b"/" + self.path

    def message(self) -> change_pb2.Change:
        return change_pb2.Change(
            resource=self.resource,
            path=self.path,
            old_entry=entries.to_message(self.old),
            new_entry=entries.to_message(self.new),
            ignored=self.ignored,
            layout=self.layout,
            left_out=self.left_out,
            left_out_mode=self.left_out_mode,
            old_path=self.old_path,
            similarity=self.similarity,
        )


def tree_of(part: CheckpointPart) -> bytes:
    return bytes.fromhex(part.tree_id) or EMPTY


def pairs(old: Parts, new: Parts) -> dict[str, tuple[CheckpointPart, CheckpointPart]]:
    """Each resource's two parts, by name. A side that lacks the resource has an empty part."""
    was, now = ({part.resource: part for part in side} for side in (old, new))
    nothing = CheckpointPart()
    return {name: (was.get(name, nothing), now.get(name, nothing)) for name in sorted(was | now)}


def between(
    forest: Forest, old: Parts, new: Parts, *, include_hidden: bool = False, after: bytes = b""
) -> Iterator[Change]:
    """The changes in order, beyond the full path `after`."""
    after_resource, _, after_path = after.partition(b"/")
    for resource, (was, now) in pairs(old, new).items():
        label = resource.encode()
        if label < after_resource:
            continue
        hidden = () if include_hidden else {*was.hidden_paths, *now.hidden_paths}
        start = after_path if label == after_resource else b""
        layout = now.layout or was.layout
        for path, old_entry, new_entry in diff(forest, tree_of(was), tree_of(now), label, start, hidden):
            yield Change(resource, layout, path, old_entry, new_entry)


def page(changes: Iterable[Change], size: int) -> tuple[list[change_pb2.Change], str]:
    return paging.page_of(((change.full_path, change.message()) for change in changes), size)


def summarize(changes: Iterable[Change], *, based: bool) -> tuple[DiffSummary, list[Change]]:
    """The summary of all the changes, and the first of them."""
    digest = hashlib.sha256()
    first = []
    count = 0
    for count, change in enumerate(changes, 1):
        path = change.full_path
        digest.update(len(path).to_bytes(4) + path + entries.own(change.old) + entries.own(change.new))
        if count <= MAX_LISTED_PATHS:
            first.append(change)
    paths = [change.full_path for change in first]
    return DiffSummary(diff_paths=paths, diff_based=based, diff_hash=digest.hexdigest(), diff_path_count=count), first
