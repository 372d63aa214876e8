"""The tree format, and edits and diffs compared with plain dictionaries."""

import hashlib
import random
import re
import zlib
from pathlib import Path

import pytest
from blake3 import blake3
from hypothesis import given, settings
from hypothesis import strategies as st

from takeback.type.v1 import change_pb2
from takeback_checkpoint.changes import compare
from takeback_checkpoint.changes.ignore_rules import decode_rules, encode_rules
from takeback_checkpoint.tree import entries, nodes
from takeback_checkpoint.tree.diff import diff
from takeback_checkpoint.tree.entries import ABSENT
from takeback_checkpoint.tree.tree_store import TreeEdits, TreeStore
from takeback_shared.errors import FailedPreconditionError, InternalError

FOLDER = entries.folder(0o755, b"")
FORMAT_PAGE = Path(__file__).parents[2] / "docs/internals/storage-format.md"


def file(data, mode=0o644):
    return entries.file(mode, len(data), blake3(data).digest())


class NodeDictionary:
    """Keeps nodes as bytes, and notes the pages of files that are read."""

    def __init__(self):
        self.stored = {}
        self.pages_read = []

    def load(self, node_id):
        node = nodes.decode(self.stored[node_id])
        if any(entry[0] == entries.FILE for entry in node.values()):
            self.pages_read.append(node_id)
        return node

    def trees(self):
        return TreeStore(self.load, list)

    def build(self, listing, base=nodes.EMPTY, without=()):
        trees = self.trees()
        edits = TreeEdits()
        for path, entry in listing.items():
            edits.put(path, entry)
        tree = trees.build(base, edits, without)
        self.stored |= trees.new_node_bytes
        return tree

    def diff(self, old, new, **options):
        for path, was, now in diff(self.trees(), old, new, b"r", **options):
            yield path, entries.without_subtree(was), entries.without_subtree(now)


def differences(old, new):
    both = ((path, old.get(path, ABSENT), new.get(path, ABSENT)) for path in sorted(old | new))
    return [(path, was, now) for path, was, now in both if was != now]


def test_the_golden_vectors_on_the_format_page_hold():
    store = NodeDictionary()
    listing = {b"a.txt": file(b"hello\n"), b"empty": FOLDER, b"link": entries.symlink(b"a.txt")}
    tree = store.build(listing)
    large = store.build({b"%d" % number: file(b"") for number in range(1000)})
    added = [compare.PathChange("app", change_pb2.LAYOUT_FILES, *one) for one in store.diff(nodes.EMPTY, tree)]
    computed = {
        "content of a.txt": blake3(b"hello\n").hexdigest(),
        "empty tree": nodes.EMPTY.hex(),
        "example tree": tree.hex(),
        "paged tree": large.hex(),
        "state": nodes.state_id([("app", change_pb2.LAYOUT_FILES, tree)]).hex(),
        "diff hash": compare.summarize(added, based=True)[0].diff_hash,
        "ignore rules": blake3(encode_rules(b"*.log\n", [b"b.log", b"a.log"])).hexdigest(),
    }
    page = FORMAT_PAGE.read_text()
    assert computed == dict(re.findall(r"(?m)^\| ([^|]+) \| `([0-9a-f]{64})` \|$", page))

    dump = page.partition("```hex\n")[2].partition("```")[0]
    node = bytes.fromhex(re.sub(r"#.*", "", dump))
    assert store.stored[tree] == node
    assert tree == blake3(node, derive_key_context="takeback tree node").digest()
    records = [(b"app/" + path, entry) for path, entry in listing.items()]
    hashed = b"".join(len(path).to_bytes(4) + path + b"-" + entry for path, entry in records)
    assert computed["diff hash"] == hashlib.sha256(hashed).hexdigest()


def test_the_golden_vector_of_a_tree_in_sections_holds():
    store = NodeDictionary()
    tree = store.build({b"%d" % number: file(b"") for number in range(10_000)})
    assert tree.hex() == "ab0de437210eb79b49764f70b7839fcb61553dcf81418034868daafff929d7ea"
    assert {name: entry[:1] for name, entry in store.load(tree).items()} == {b"0": b"s", b"1741": b"s", b"8162": b"s"}


def test_ignore_rules_survive_their_encoding():
    assert decode_rules(encode_rules(b"a\0\n", [b"y\n", b"x\xff"])) == (b"a\0\n", [b"x\xff", b"y\n"])


# Names that sort on both sides of `a/`, and names that start a page or a section.
PAGE_STARTS = [name for name in (b"a%d" % n for n in range(900)) if zlib.crc32(name) % 128 == 0][:4]
PAGE_STARTS += [name for name in (b"a%d" % n for n in range(20_000)) if zlib.crc32(name) % 4096 == 0][:2]
NAMES = st.sampled_from([b"a", b"a.b", b"a.b-", b"a-", b"a0", b"a5", b"b", b"\xff", *PAGE_STARTS])
LEAVES = st.sampled_from([file(b"1"), file(b"2"), file(b"1", 0o755), entries.symlink(b"x"), {}])


def flattened(nested, prefix=b""):
    flat = {}
    for name, value in nested.items():
        if isinstance(value, dict):
            flat[prefix + name] = entries.folder(0o755 if len(value) % 3 else 0o700, b"")
            flat |= flattened(value, prefix + name + b"/")
        else:
            flat[prefix + name] = value
    return flat


STATES = st.dictionaries(
    NAMES, st.recursive(LEAVES, lambda inner: st.dictionaries(NAMES, inner), max_leaves=6), max_size=9
).map(flattened)


@pytest.mark.slow
@settings(max_examples=120)
@given(STATES, STATES)
def test_edits_and_diffs_agree_with_dictionaries(old, new):
    store = NodeDictionary()
    expected = differences(old, new)
    before = store.build(old)
    after = store.build({path: now for path, _, now in reversed(expected)}, before)

    assert after == NodeDictionary().build(new)
    assert list(store.diff(before, after)) == expected
    for cursor in old | new:
        assert list(store.diff(before, after, after=cursor)) == [one for one in expected if one[0] > cursor]
        assert entries.without_subtree(store.trees().find(after, cursor)) == new.get(cursor, ABSENT)


def test_a_paged_folder_has_the_same_id_however_it_came_to_be():
    chance = random.Random(1)
    store = NodeDictionary()
    state = {}
    tree = nodes.EMPTY
    for share_removed in (0, 0.1, 0.5, 0.9, 0.1, 1):
        names = [b"%d" % n for n in chance.sample(range(3000), 3000 if share_removed == 1 else 1500)]
        edits = {name: ABSENT if chance.random() < share_removed else file(chance.randbytes(1)) for name in names}
        following = {name: entry for name, entry in (state | edits).items() if entry != ABSENT}
        edited = store.build(edits, tree)
        assert edited == NodeDictionary().build(following)
        assert list(store.diff(tree, edited)) == differences(state, following)
        state = following
        tree = edited
    assert tree == nodes.EMPTY


def test_work_in_a_folder_of_50000_files_follows_the_change():
    store = NodeDictionary()
    tree = store.build({b"file-%05d" % number: file(b"") for number in range(50_000)})

    store.pages_read.clear()
    earlier = set(store.stored)
    edited = store.build({b"file-31000": file(b"new")}, tree)
    assert [path for path, _, _ in store.diff(tree, edited)] == [b"file-31000"]
    written = [nodes.decode(store.stored[node_id]) for node_id in store.stored.keys() - earlier]
    indexes = [node for node in written if b"file-31000" not in node]
    assert len(written) == 3
    assert len(indexes) == 2
    assert len(store.pages_read) == 3
    assert sum(map(len, indexes)) < 100, "one index of all its pages would have 390 entries"

    store.pages_read.clear()
    assert next(store.diff(nodes.EMPTY, tree, after=b"file-40000"))[0] == b"file-40001"
    assert len(store.pages_read) <= 2


def test_a_tree_deeper_than_the_recursion_limit():
    store = NodeDictionary()
    folders = {b"/".join([b"d"] * depth): FOLDER for depth in range(1, 2001)}
    bottom = b"d/" * 2000 + b"f"
    tree = store.build(folders)
    assert list(store.diff(tree, store.build({bottom: file(b"")}, tree))) == [(bottom, ABSENT, file(b""))]


def test_dropped_names_keep_nothing_of_what_they_held():
    store = NodeDictionary()
    base = store.build({b".git": FOLDER, b".git/old": file(b""), b"gone": file(b""), b"kept": file(b"")})
    fresh = {b".git": FOLDER, b".git/new": file(b"")}
    assert store.build(fresh, base, without=[b".git", b"gone"]) == store.build(fresh | {b"kept": file(b"")})


@pytest.mark.parametrize(
    "listing",
    [
        {b"": FOLDER},
        {b"/a": FOLDER},
        {b"a": FOLDER, b"a/..": FOLDER},
        {b"..//a": FOLDER},
        {b"a\0": FOLDER},
        {b"a/b": FOLDER},
        {b"a": file(b""), b"a/b/c": file(b"")},
    ],
)
def test_a_listing_that_is_not_a_tree_is_refused(listing):
    with pytest.raises(InternalError, match="no checkpoint was made"):
        NodeDictionary().build(listing)


def test_a_malformed_entry_is_refused():
    with pytest.raises(InternalError, match="malformed"):
        entries.from_message(change_pb2.Entry(kind=change_pb2.ENTRY_KIND_FILE, content_id=b"short"))


def test_a_node_from_a_newer_format_is_refused():
    with pytest.raises(FailedPreconditionError, match="Upgrade"):
        nodes.decode(b"\x02")
