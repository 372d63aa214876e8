"""Work on a wide change follows the job. These count queries and bytes, not time."""

import os

from takeback.checkpoint.v1.content_pb2 import ListChangesRequest
from takeback.checkpoint.v1.content_pb2_grpc import ContentServiceStub
from takeback.checkpoint.v1.retention_pb2 import PinCheckpointsRequest
from takeback.checkpoint.v1.retention_pb2_grpc import RetentionServiceStub
from takeback_checkpoint.retention import pins
from takeback_checkpoint.store.objects import Objects
from tests.support.bench import Bench, add_resource, make_folder


def open_bench(stack, folder, files):
    stack.start("sandbox", "checkpoint")
    return Bench(stack, add_resource(stack, "app", make_folder(folder, files), "copy_on_write"))


def list_changes(stack, bench, checkpoint_id):
    request = ListChangesRequest(from_checkpoint_id=bench.base, to_checkpoint_id=checkpoint_id, page_size=1000)
    return stack.stub(ContentServiceStub).ListChanges(request)


def test_a_diff_fetches_neighbouring_folders_together(stack, tmp_path, monkeypatch):
    bench = open_bench(stack, tmp_path / "app", {f"d{number}/f": str(number) for number in range(50)})
    bench.shell("echo x | tee -a */f")
    head, queries, real = bench.checkpoint(), [], Objects.locate
    stack.restart("checkpoint")
    monkeypatch.setattr(Objects, "locate", lambda self, ids: queries.append(ids) or real(self, ids))
    assert len(list_changes(stack, bench, head).changes) == 50
    assert len(queries) < 10


def test_a_page_of_long_changes_fits_what_any_client_can_receive(stack, tmp_path):
    bench = open_bench(stack, tmp_path / "app", {})
    for number in range(1000):
        os.symlink("x" * 4095, bench.files / f"{number:0200}")
    page = list_changes(stack, bench, bench.checkpoint())
    assert page.next_page_token
    assert 2 << 20 < page.ByteSize() < 4 << 20


def test_only_a_shortened_id_is_looked_up_by_itself_to_be_pinned(stack, tmp_path, monkeypatch):
    bench, asked, real = open_bench(stack, tmp_path / "app", {}), [], pins.resolve_id
    monkeypatch.setattr(pins, "resolve_id", lambda *given: asked.append(given[2]) or real(*given))
    ids = [bench.base, bench.checkpoint(), bench.checkpoint()[-10:]]
    stack.stub(RetentionServiceStub).PinCheckpoints(PinCheckpointsRequest(plan_id="fork", checkpoint_ids=ids))
    assert asked == ids[2:]
