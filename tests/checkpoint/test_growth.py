"""Work on a wide change follows the job. These count queries and bytes, not time."""

import os

from takeback.checkpoint.v1.content_pb2 import ListChangesRequest, ReadPatchRequest
from takeback.checkpoint.v1.retention_pb2 import PinCheckpointsRequest
from takeback_checkpoint.retention import pins, prune
from takeback_checkpoint.store.objects import ObjectStore
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.diff import diff
from takeback_checkpoint.tree.nodes import EMPTY
from takeback_checkpoint.tree.tree_store import TreeEdits, TreeStore
from tests.checkpoint.driver import record_calls


def first_page(shared_services, old, new):
    request = ListChangesRequest(
        from_checkpoint_id=old.checkpoint_id, to_checkpoint_id=new.checkpoint_id, page_size=1000
    )
    return shared_services.content.ListChanges(request)


def test_a_diff_fetches_neighbouring_folders_together(services, monkeypatch):
    workspace = services.workspace({f"d{number}/f": str(number) for number in range(50)})
    base = workspace.snapshot()
    workspace.shell("echo x | tee -a */f")
    head = workspace.snapshot()
    services.stack.restart("checkpoint")
    queries = record_calls(monkeypatch, ObjectStore, "locate")
    assert len(first_page(services, base, head).changes) == 50
    assert len(queries) < 10


def test_a_page_of_long_changes_fits_what_any_client_can_receive(shared_services, tmp_path):
    workspace = shared_services.open(shared_services.resource({}, strategy="snapshot"))
    base = workspace.snapshot()
    for number in range(1000):
        os.symlink("x" * 4095, tmp_path / "app" / f"{number:0200}")
    page = first_page(shared_services, base, workspace.snapshot())
    assert page.next_page_token
    assert 2 << 20 < page.ByteSize() < 4 << 20


def test_only_a_shortened_id_is_looked_up_by_itself_to_be_pinned(shared_services, monkeypatch):
    workspace = shared_services.workspace({})
    first, second, third = (workspace.snapshot().checkpoint_id for _ in range(3))
    lookups = record_calls(monkeypatch, pins, "resolve_checkpoint_id")
    shared_services.retention.PinCheckpoints(
        PinCheckpointsRequest(plan_id="fork", checkpoint_ids=[first, second, third[-10:]])
    )
    assert [given for _connection, given in lookups] == [third[-10:]]


def test_a_diff_in_a_huge_folder_reads_only_the_section_that_differs():
    trees = TreeStore(load=None, prefetch=lambda _: None)
    edits = TreeEdits()
    for number in range(30_000):
        edits.put(b"%d" % number, entries.symlink(b"old"))
    old = trees.build(EMPTY, edits)
    edits = TreeEdits()
    edits.put(b"777", entries.symlink(b"new"))
    new = trees.build(old, edits)
    read = set()
    reader = TreeStore(lambda node_id: read.add(node_id) or trees.node(node_id), lambda _: None)
    assert [each.path for each in diff(reader, old, new, b"app")] == [b"777"]
    assert len(trees.node(old)) > 3
    assert len(read) == 6


def test_a_larger_prune_takes_no_more_transactions(services, monkeypatch):
    monkeypatch.setattr(prune, "IDS_PER_QUERY", 2)
    sweeps = record_calls(monkeypatch, prune.Prune, "_delete_objects")
    counts = []
    for size in (60, 300):
        workspace = services.open(services.resource({f"{number}": f"{number}" for number in range(size)}, f"app{size}"))
        workspace.snapshot()
        workspace.release()
        sweeps.clear()
        assert not services.prune().bytes_stored
        counts.append(len(sweeps))
    assert counts == [8, 8]


def test_a_patch_of_many_small_files_takes_few_messages(shared_services):
    workspace = shared_services.workspace({f"{number}": "old\n" for number in range(250)})
    base = workspace.snapshot()
    workspace.shell("echo new | tee *; seq 400000 > large")
    ends = {"from_checkpoint_id": base.checkpoint_id, "to_checkpoint_id": workspace.snapshot().checkpoint_id}
    single = list(shared_services.content.ReadPatch(ReadPatchRequest(**ends)))
    groups = list(shared_services.content.ReadPatch(ReadPatchRequest(**ends, grouped=True)))
    assert len(groups) < len(single) - 240
    pieces = [each for first in groups for each in (first, *first.following)]
    assert [(each.change, each.text) for each in pieces] == [(each.change, each.text) for each in single]
