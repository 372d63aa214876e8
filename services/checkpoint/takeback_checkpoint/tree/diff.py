"""The paths that differ between two trees. It reads only the pages that differ, from any starting point."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator

from takeback_checkpoint.damage import DamagedError
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.entries import ABSENT, Entry
from takeback_checkpoint.tree.forest import Forest, page_of
from takeback_checkpoint.tree.nodes import Node, subtree

Difference = tuple[bytes, Entry, Entry]


def diff(
    forest: Forest, old: bytes, new: bytes, label: bytes, after: bytes = b"", hidden: Collection[bytes] = ()
) -> Iterator[Difference]:
    """Yields each path beyond `after` in byte order, with its two entries. `label` names the trees in errors."""
    stack = [(b"", after, _level(forest, old, new, after))] if old != new else []
    while stack:
        prefix, after, level = stack[-1]
        try:
            step = next(level, None)
        except DamagedError as damage:
            raise damage.at(label + b"/" + prefix) from None
        if step is None:
            stack.pop()
            continue
        key, was, now = step
        if not prefix and key.removesuffix(b"/") in hidden:
            continue
        if key.endswith(b"/"):
            rest = after[len(key) :] if after.startswith(key) else b""
            stack.append((prefix + key, rest, _level(forest, subtree(was), subtree(now), rest)))
        else:
            yield prefix + key, was, now


def _level(forest: Forest, old: bytes, new: bytes, after: bytes) -> Iterator[Difference]:
    """One folder's changed names, and `name/` for each one whose contents changed, in byte order.

    The two are not neighbours: `a`, `a.txt`, `a/`.
    """
    start = after.partition(b"/")[0]
    earlier = [start[:end] for end in range(1, len(start)) if start[end] < ord("/")]
    straddling = [(name, forest.child(old, name), forest.child(new, name)) for name in earlier]
    waiting: list[Difference] = []
    for name, was, now in itertools.chain(straddling, _differing(forest, old, new, start)):
        while waiting and waiting[-1][0] < name:
            yield waiting.pop()
        if name > after and entries.own(was) != entries.own(now):
            yield name, was, now
        inside = name + b"/"
        if subtree(was) != subtree(now) and (inside > after or after.startswith(inside)):
            waiting.append((inside, was, now))
    yield from reversed(waiting)


def _differing(forest: Forest, old: bytes, new: bytes, start: bytes) -> Iterator[Difference]:
    """The names from `start` on whose entries differ, in order, with about one page of each side in hand."""
    sides = forest.pages(old), forest.pages(new)
    shared = set(sides[0][1]).intersection(sides[1][1])
    queue = sorted(
        (starts[number], side, pages[number])
        for side, (starts, pages) in enumerate(sides)
        for number in range(page_of(starts, start), len(starts))
        if pages[number] not in shared
    )
    held: list[Node] = [{}, {}]
    for position, (first, side, page) in enumerate(queue):
        held[side] = forest.node(entries.object_id(page))
        end = queue[position + 1][0] if position + 1 < len(queue) else None
        if end == first:
            continue
        # No other page holds a name before `end`, so all is known about those.
        was, now = held
        least = max(first, start)
        names = {name for name, _ in was.items() ^ now.items() if name >= least and (end is None or name < end)}
        forest.expect(subtree(side.get(name, ABSENT)) for name in names for side in held)
        for name in sorted(names):
            yield name, was.get(name, ABSENT), now.get(name, ABSENT)
