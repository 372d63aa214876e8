"""Lists the changes between two checkpoints, resource by resource, and sums them up."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from takeback.checkpoint.v1.checkpoint_pb2 import DiffSummary
from takeback.type.v1 import change_pb2
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.diff import diff
from takeback_checkpoint.tree.entries import Entry
from takeback_checkpoint.tree.parts import Parts, pair_up, tree_of
from takeback_checkpoint.tree.tree_store import TreeStore
from takeback_shared.paths import full_path
from takeback_shared.rpc import paging

MAX_LISTED_PATHS = 1000


class PathChange(NamedTuple):
    """A `Change` message, with its entries in their stored form."""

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
        return full_path(self.resource, self.path)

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


def changes_between(
    trees: TreeStore,
    old: Parts,
    new: Parts,
    *,
    include_hidden: bool = False,
    include_copies: bool = False,
    after: bytes = b"",
) -> Iterator[PathChange]:
    """The changes in order, beyond the full path `after`.

    A rehearsal's hidden files are its copy of the database. They come only with `include_copies`.
    """
    after_resource, _, after_path = after.partition(b"/")
    for resource, (was, now) in pair_up(old, new).items():
        label = resource.encode()
        if label < after_resource:
            continue
        start = after_path if label == after_resource else b""
        layout = now.layout or was.layout
        shows_all = include_copies if layout == change_pb2.LAYOUT_STATEMENTS else include_hidden
        hidden = () if shows_all else {*was.hidden_paths, *now.hidden_paths}
        for path, old_entry, new_entry in diff(trees, tree_of(was), tree_of(now), label, start, hidden):
            yield PathChange(resource, layout, path, old_entry, new_entry)


def page(changes: Iterable[PathChange], size: int) -> tuple[list[change_pb2.Change], str]:
    return paging.page_of(((change.full_path, change.message()) for change in changes), size)


def summarize(changes: Iterable[PathChange], *, based: bool) -> tuple[DiffSummary, list[PathChange]]:
    """The summary of all the changes, and the first thousand of them. `based` says whether there is a parent."""
    digest = hashlib.sha256()
    first = []
    count = 0
    for change in changes:
        count += 1
        path = change.full_path
        digest.update(len(path).to_bytes(4) + path)
        digest.update(entries.without_subtree(change.old) + entries.without_subtree(change.new))
        if count <= MAX_LISTED_PATHS:
            first.append(change)
    paths = [change.full_path for change in first]
    summary = DiffSummary(diff_paths=paths, diff_based=based, diff_hash=digest.hexdigest(), diff_path_count=count)
    return summary, first
