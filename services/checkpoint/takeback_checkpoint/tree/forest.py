"""Reads stored trees, and makes new ones that share all that is unchanged."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable

from takeback_checkpoint.tree import entries, nodes
from takeback_checkpoint.tree.entries import ABSENT, FOLDER, PAGE, SECTION, Entry
from takeback_checkpoint.tree.nodes import EMPTY, Node
from takeback_shared.paths import path_in_message


class Edits:
    """What paths now hold, in any order, grouped by their folder."""

    def __init__(self) -> None:
        self.by_folder: dict[bytes, dict[bytes, Entry]] = {b"": {}}

    def put(self, path: bytes, entry: Entry) -> None:
        parent, _, name = path.rpartition(b"/")
        if name in (b"", b".", b"..") or path[0] == ord("/") or 0 in path:
            raise entries.bad_listing(f"the path '{path_in_message(path)}'")
        self._open(path if entry[0] == FOLDER else parent)
        self.by_folder[parent][name] = entry

    def _open(self, folder: bytes) -> None:
        while folder not in self.by_folder:
            self.by_folder[folder] = {}
            folder = folder.rpartition(b"/")[0]


class Forest:
    """One call's view of all trees: the stored ones, and those that it has made."""

    def __init__(self, load: Callable[[bytes], Node], read_ahead: Callable[[Iterable[bytes]], None]) -> None:
        self._load = load
        self._read_ahead = read_ahead
        self.made: dict[bytes, tuple[Node, bytes]] = {}

    def node(self, node_id: bytes) -> Node:
        if node_id == EMPTY:
            return {}
        made = self.made.get(node_id)
        return made[0] if made else self._load(node_id)

    def expect(self, trees: Iterable[bytes]) -> None:
        """Fetches the top nodes of these trees together, since they are about to be read."""
        self._read_ahead(tree for tree in trees if tree != EMPTY and tree not in self.made)

    def pages(self, tree: bytes) -> tuple[list[bytes], list[Entry]]:
        """The least name that each of a folder's pages may hold, and those pages."""
        node = self.node(tree)
        if _holds(node) not in (PAGE, SECTION):
            return [b""], [entries.link(PAGE, tree)]
        if _holds(node) == SECTION:
            node = {name: page for section in node.values() for name, page in self._below(section).items()}
        return list(node), list(node.values())

    def child(self, tree: bytes, name: bytes) -> Entry:
        node = self.node(tree)
        while _holds(node) in (PAGE, SECTION):
            starts = list(node)
            node = self._below(node[starts[page_of(starts, name)]])
        return node.get(name, ABSENT)

    def find(self, tree: bytes, path: bytes) -> Entry:
        entry = ABSENT
        for name in path.split(b"/"):
            entry = self.child(tree, name)
            tree = nodes.subtree(entry)
        return entry

    def build(self, base: bytes, edits: Edits, without: Collection[bytes] = ()) -> bytes:
        """The tree that results from dropping the top-level names `without` from `base`, then editing it."""
        changed = edits.by_folder
        for name in without:
            changed[b""].setdefault(name, ABSENT)
        bases = {b"": base}
        for path in sorted(changed, key=len)[1:]:
            parent, _, name = path.rpartition(b"/")
            old = self.child(bases[parent], name) if parent in bases and path not in without else ABSENT
            if parent in bases and changed[parent].setdefault(name, old)[0] == FOLDER:
                bases[path] = nodes.subtree(old)
            elif any(entry != ABSENT for entry in changed[path].values()):
                raise entries.bad_listing(f"paths inside {path_in_message(path)}, which is not a folder")
        for path in reversed(list(bases)[1:]):
            parent, _, name = path.rpartition(b"/")
            tree = self._edit(bases[path], changed[path])
            changed[parent][name] = entries.folder(entries.mode(changed[parent][name]), tree)
        return self._edit(base, changed[b""])

    def _edit(self, tree: bytes, changed: dict[bytes, Entry]) -> bytes:
        if not changed:
            return tree
        starts, pages = self.pages(tree)
        touched = set()
        for name, entry in changed.items():
            number = page_of(starts, name)
            touched.add(number)
            if number and entry == ABSENT and name == starts[number]:
                touched.add(number - 1)  # The rest of this page joins the one before.
        index = dict(zip(starts, pages, strict=True))
        top = self.node(tree)
        stored = {tree, *map(entries.object_id, top.values() if _holds(top) == SECTION else ())}
        listing: dict[bytes, Entry] = {}
        for number in touched:
            page_id = entries.object_id(index.pop(starts[number]))
            stored.add(page_id)
            listing.update(self.node(page_id))
        listing.update(changed)
        for name, entry in changed.items():
            if entry == ABSENT:
                del listing[name]
        index |= self._cut(listing, PAGE, stored)
        if len(index) > 1:
            index = self._cut(index, SECTION, stored)
        if len(index) > 1:
            return self._make(index, stored)
        return entries.object_id(index.popitem()[1]) if index else EMPTY

    def _below(self, link: Entry) -> Node:
        return self.node(entries.object_id(link))

    def _cut(self, listing: dict[bytes, Entry], kind: int, stored: Collection[bytes]) -> Node:
        """Makes the nodes that a listing is cut into, and returns their index."""
        parts = nodes.paginate(listing, kind)
        return {next(iter(part)): entries.link(kind, self._make(part, stored)) for part in parts}

    def _make(self, node: Node, stored: Collection[bytes]) -> bytes:
        data = nodes.encode(node)
        node_id = nodes.node_id(data)
        if node_id not in stored:
            self.made[node_id] = node, data
        return node_id


def page_of(starts: list[bytes], name: bytes) -> int:
    return max(bisect_right(starts, name) - 1, 0)


def _holds(node: Node) -> int:
    """The kind of a node's first entry. In an index, all are of one kind."""
    return next(iter(node.values()), ABSENT)[0]
