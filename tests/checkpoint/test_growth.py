"""Work on a wide change follows the job. These count queries and bytes, not time."""

import os

from takeback.checkpoint.v1.content_pb2 import ListChangesRequest
from takeback.checkpoint.v1.retention_pb2 import PinCheckpointsRequest
from takeback_checkpoint.retention import pins
from takeback_checkpoint.store.objects import ObjectStore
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
