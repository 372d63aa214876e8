"""Fetches the nodes that many small diffs are about to read, with one query for each level instead of for each node."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from takeback_checkpoint.errors import DamagedError
from takeback_checkpoint.tree.entries import ABSENT, FOLDER, PAGE, SECTION, Entry, kind_of, object_id
from takeback_checkpoint.tree.nodes import EMPTY
from takeback_checkpoint.tree.tree_store import TreeStore

TreePair = tuple[bytes, bytes]
# A wide diff fetches its own nodes together, and they might push the others out of the cache.
_MOST_NAMES = 4


def prefetch_differences(trees: TreeStore, pairs: Iterable[TreePair]) -> None:
    level = {(old, new) for old, new in pairs if old != new}
    most_pairs = len(level) * _MOST_NAMES
    while 0 < len(level) <= most_pairs:
        trees.prefetch(tree for pair in level for tree in pair)
        level = {pair for old, new in level for pair in _pairs_below(trees, old, new)}


def _pairs_below(trees: TreeStore, old: bytes, new: bytes) -> Iterator[TreePair]:
    try:
        old_node = trees.node(old)
        new_node = trees.node(new)
    except DamagedError:  # The diff reports it, with its path.
        return
    names = {name for name, _ in old_node.items() ^ new_node.items()}
    if len(names) > _MOST_NAMES:
        return
    for name in names:
        was = _node_behind(old_node.get(name, ABSENT))
        now = _node_behind(new_node.get(name, ABSENT))
        if was != now:
            yield was, now


def _node_behind(entry: Entry) -> bytes:
    return object_id(entry) if kind_of(entry) in (FOLDER, PAGE, SECTION) else EMPTY
