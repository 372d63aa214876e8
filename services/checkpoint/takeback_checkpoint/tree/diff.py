"""The paths that differ between two trees. It reads only the pages that differ, from any starting point."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

from takeback_checkpoint.errors import DamagedError
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.entries import ABSENT, FOLDER, Entry, kind_of
from takeback_checkpoint.tree.nodes import Node, subtree
from takeback_checkpoint.tree.tree_store import FolderPages, TreeStore, is_index, page_number


class Difference(NamedTuple):
    path: bytes
    old: Entry
    new: Entry


class _OpenFolder(NamedTuple):
    """A folder that the walk is inside."""

    prefix: bytes
    """Its path and a slash. Empty for the top folder."""
    differences: Iterator[Difference]


class _UnsharedPage(NamedTuple):
    start: bytes
    is_new: bool
    link: Entry


def diff(
    trees: TreeStore, old: bytes, new: bytes, label: bytes, after: bytes = b"", hidden: Collection[bytes] = ()
) -> Iterator[Difference]:
    """Yields each path beyond `after` in byte order, with its two entries.

    `label` names the trees in errors, and `hidden` has top-level names to pass over.
    """
    if old == new:
        return
    # A stack instead of recursion, because a tree may be deeper than Python's limit.
    stack = [_OpenFolder(b"", _folder_differences(trees, b"", old, new, after))]
    while stack:
        folder = stack[-1]
        try:
            difference = next(folder.differences, None)
        except DamagedError as damage:
            raise damage.at(label + b"/" + folder.prefix) from None
        if difference is None:
            stack.pop()
            continue
        path = difference.path
        if not folder.prefix and path.removesuffix(b"/") in hidden:
            continue
        if path.endswith(b"/"):
            after_inside = after.removeprefix(path) if after.startswith(path) else b""
            inside = _folder_differences(trees, path, subtree(difference.old), subtree(difference.new), after_inside)
            stack.append(_OpenFolder(path, inside))
        else:
            yield difference


def _folder_differences(trees: TreeStore, prefix: bytes, old: bytes, new: bytes, after: bytes) -> Iterator[Difference]:
    """One folder's changed paths, and `path/` for each one whose contents changed, in byte order.

    The two are not always neighbours: `a`, `a.txt`, `a/`. `after` is relative to the folder.
    """
    start = after.partition(b"/")[0]
    # Names that come before `start` while their contents come after it, as `a` does for `a.txt`.
    earlier_names = [start[:end] for end in range(1, len(start)) if start[end] < ord("/")]
    earlier = [(name, trees.child(old, name), trees.child(new, name)) for name in earlier_names]
    waiting: list[Difference] = []
    for name, was, now in itertools.chain(earlier, _differing_names(trees, old, new, start)):
        path = prefix + name
        while waiting and waiting[-1].path < path:
            yield waiting.pop()
        if name > after and entries.without_subtree(was) != entries.without_subtree(now):
            yield Difference(path, was, now)
        inside = name + b"/"
        if subtree(was) != subtree(now) and (inside > after or after.startswith(inside)):
            waiting.append(Difference(prefix + inside, was, now))
    yield from reversed(waiting)


def _differing_names(trees: TreeStore, old: bytes, new: bytes, start: bytes) -> Iterator[tuple[bytes, Entry, Entry]]:
    """The names from `start` on whose entries differ, in order, with one page of each side in memory."""
    old_page = trees.node(old)
    new_page = trees.node(new)
    if not is_index(old_page) and not is_index(new_page):
        names = {name for name, _ in old_page.items() ^ new_page.items() if name >= start}
        yield from _entries_of(trees, names, old_page, new_page)
        return
    pages = _unshared_pages(trees, old, new, start)
    old_page = {}
    new_page = {}
    for page, next_page in itertools.zip_longest(pages, pages[1:]):
        if page.is_new:
            new_page = trees.node(entries.object_id(page.link))
        else:
            old_page = trees.node(entries.object_id(page.link))
        if next_page and next_page.start == page.start:
            continue
        # No other page holds a name before the next one's start, so all is known about those.
        least = max(page.start, start)
        names = {name for name, _ in old_page.items() ^ new_page.items() if name >= least}
        if next_page:
            names = {name for name in names if name < next_page.start}
        yield from _entries_of(trees, names, old_page, new_page)


def _entries_of(
    trees: TreeStore, names: set[bytes], old_page: Node, new_page: Node
) -> list[tuple[bytes, Entry, Entry]]:
    """Also fetches the folders among them, which are read next."""
    found = [(name, old_page.get(name, ABSENT), new_page.get(name, ABSENT)) for name in sorted(names)]
    folders = [entries.object_id(entry) for _, *sides in found for entry in sides if kind_of(entry) == FOLDER]
    if folders:
        trees.prefetch(folders)
    return found


def _unshared_pages(trees: TreeStore, old: bytes, new: bytes, start: bytes) -> list[_UnsharedPage]:
    """The pages that only one side has, from those that hold `start` on, in the order of their first names."""
    old_pages = trees.pages(old, unless_in=new)
    new_pages = trees.pages(new, unless_in=old)
    shared = set(old_pages.links).intersection(new_pages.links)

    def unshared(pages: FolderPages, *, is_new: bool) -> Iterator[_UnsharedPage]:
        for number in range(page_number(pages.starts, start), len(pages.starts)):
            if pages.links[number] not in shared:
                yield _UnsharedPage(pages.starts[number], is_new, pages.links[number])

    return sorted([*unshared(old_pages, is_new=False), *unshared(new_pages, is_new=True)])
