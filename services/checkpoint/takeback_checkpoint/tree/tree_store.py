"""Reads stored trees, and makes new ones that share all that is unchanged."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from takeback_checkpoint.errors import bad_listing
from takeback_checkpoint.tree import entries, nodes
from takeback_checkpoint.tree.entries import ABSENT, FOLDER, PAGE, SECTION, Entry, kind_of
from takeback_checkpoint.tree.nodes import EMPTY, Node
from takeback_shared.paths import parent_of, path_in_message

_TOP = b""


class TreeEdits:
    """What paths now hold, in any order, grouped by their folder."""

    def __init__(self) -> None:
        self.by_folder: dict[bytes, dict[bytes, Entry]] = {_TOP: {}}

    def put(self, path: bytes, entry: Entry) -> None:
        parent, _, name = path.rpartition(b"/")
        if name in (b"", b".", b"..") or path.startswith(b"/") or b"\0" in path:
            raise bad_listing(f"the path '{path_in_message(path)}'")
        self._add_folder(path if kind_of(entry) == FOLDER else parent)
        self.by_folder[parent][name] = entry

    def _add_folder(self, folder: bytes) -> None:
        while folder not in self.by_folder:
            self.by_folder[folder] = {}
            folder = parent_of(folder)


class FolderPages(NamedTuple):
    starts: list[bytes]
    """The least name that each page may hold."""
    links: list[Entry]


class TreeStore:
    """One call's view of all trees: the stored ones, and those that it has made."""

    def __init__(self, load: Callable[[bytes], Node], prefetch: Callable[[Iterable[bytes]], None]) -> None:
        self._load = load
        self._prefetch = prefetch
        self.new_nodes: dict[bytes, Node] = {}
        """By id, the nodes that were made here and may not be stored yet."""
        self.new_node_bytes: dict[bytes, bytes] = {}
        """The same, encoded."""

    def node(self, node_id: bytes) -> Node:
        if node_id == EMPTY:
            return {}
        if node_id in self.new_nodes:
            return self.new_nodes[node_id]
        return self._load(node_id)

    def prefetch(self, trees: Iterable[bytes]) -> None:
        """Fetches the top nodes of these trees together, since they are about to be read."""
        self._prefetch(tree for tree in trees if tree != EMPTY and tree not in self.new_nodes)

    def pages(self, tree: bytes, unless_in: bytes = EMPTY) -> FolderPages:
        """Leaves out the sections that the tree `unless_in` has too."""
        node = self.node(tree)
        if _kind_inside(node) == PAGE:
            return FolderPages(list(node), list(node.values()))
        if _kind_inside(node) == SECTION:
            index: Node = {}
            shared = set(self.node(unless_in).values())
            for section in node.values():
                if section not in shared:
                    index |= self._linked_node(section)
            return FolderPages(list(index), list(index.values()))
        # A small folder is its own single page.
        return FolderPages([b""], [entries.link(PAGE, tree)])

    def child(self, tree: bytes, name: bytes) -> Entry:
        node = self.node(tree)
        while is_index(node):
            starts = list(node)
            node = self._linked_node(node[starts[page_number(starts, name)]])
        return node.get(name, ABSENT)

    def find(self, tree: bytes, path: bytes) -> Entry:
        entry = ABSENT
        for name in path.split(b"/"):
            entry = self.child(tree, name)
            tree = nodes.subtree(entry)
        return entry

    def build(self, base: bytes, edits: TreeEdits, without: Collection[bytes] = ()) -> bytes:
        """The tree that results from dropping the top-level names `without` from `base`, then editing it."""
        changed = edits.by_folder
        for name in without:
            changed[_TOP].setdefault(name, ABSENT)
        old_trees = self._old_trees(base, changed, without)
        # From the deepest folder up, since a folder's entry in its parent holds the id of its tree.
        for folder in reversed(old_trees):
            if folder != _TOP:
                parent, _, name = folder.rpartition(b"/")
                tree = self._edit_folder(old_trees[folder], changed[folder])
                changed[parent][name] = entries.folder(entries.mode(changed[parent][name]), tree)
        return self._edit_folder(base, changed[_TOP])

    def _old_trees(
        self, base: bytes, changed: dict[bytes, dict[bytes, Entry]], without: Collection[bytes]
    ) -> dict[bytes, bytes]:
        """The tree in `base` of each edited folder that is to remain, parents first.

        Each such folder also gets an entry among its parent's edits, if it has none.
        """
        old_trees = {_TOP: base}
        for folder in sorted(changed, key=len):
            if folder == _TOP:
                continue
            parent, _, name = folder.rpartition(b"/")
            if parent in old_trees:
                old = ABSENT if folder in without else self.child(old_trees[parent], name)
                new = changed[parent].setdefault(name, old)
                if kind_of(new) == FOLDER:
                    old_trees[folder] = nodes.subtree(old)
                    continue
            if any(entry != ABSENT for entry in changed[folder].values()):
                raise bad_listing(f"paths inside {path_in_message(folder)}, which is not a folder")
        return old_trees

    def _edit_folder(self, tree: bytes, changed: dict[bytes, Entry]) -> bytes:
        """Reads and rewrites only the pages that hold the changed names."""
        if not changed:
            return tree
        starts, links = self.pages(tree)
        index = dict(zip(starts, links, strict=True))
        stored = {tree}
        top = self.node(tree)
        if _kind_inside(top) == SECTION:
            stored.update(map(entries.object_id, top.values()))
        listing: dict[bytes, Entry] = {}
        for number in _touched_pages(starts, changed):
            page_id = entries.object_id(index.pop(starts[number]))
            stored.add(page_id)
            listing.update(self.node(page_id))
        for name, entry in changed.items():
            if entry == ABSENT:
                listing.pop(name, None)
            else:
                listing[name] = entry
        index |= self._cut(listing, PAGE, stored)
        if len(index) > 1:
            index = self._cut(index, SECTION, stored)
        if len(index) > 1:
            return self._make(index, stored)
        if not index:
            return EMPTY
        [only_link] = index.values()
        return entries.object_id(only_link)

    def _linked_node(self, link: Entry) -> Node:
        return self.node(entries.object_id(link))

    def _cut(self, listing: dict[bytes, Entry], kind: int, stored: Collection[bytes]) -> Node:
        """Makes the nodes that a listing is cut into, and returns their index."""
        index = {}
        for node in nodes.paginate(listing, kind):
            first_name = next(iter(node))
            index[first_name] = entries.link(kind, self._make(node, stored))
        return index

    def _make(self, node: Node, stored: Collection[bytes]) -> bytes:
        data = nodes.encode(node)
        node_id = nodes.node_id(data)
        if node_id not in stored:
            self.new_nodes[node_id] = node
            self.new_node_bytes[node_id] = data
        return node_id


def page_number(starts: list[bytes], name: bytes) -> int:
    """Which page holds a name, or would hold it."""
    return max(bisect_right(starts, name) - 1, 0)


def _touched_pages(starts: list[bytes], changed: dict[bytes, Entry]) -> set[int]:
    touched = set()
    for name, entry in changed.items():
        number = page_number(starts, name)
        touched.add(number)
        if number > 0 and entry == ABSENT and name == starts[number]:
            touched.add(number - 1)  # The rest of this page joins the one before.
    return touched


def is_index(node: Node) -> bool:
    """Whether it links to a large folder's pages or sections."""
    return _kind_inside(node) in (PAGE, SECTION)


def _kind_inside(node: Node) -> int:
    """The kind of a node's first entry. In an index, all are of one kind."""
    return kind_of(next(iter(node.values()), ABSENT))
