"""Taking checkpoints, and reading them back."""

import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from takeback.checkpoint.v1 import checkpoint_pb2, content_pb2
from takeback.sandbox.v1.workspace_pb2 import CloseWorkspaceRequest
from takeback_checkpoint.store import content, tables
from takeback_checkpoint.store.objects import ObjectStore
from takeback_shared.call_context import waiting_call
from takeback_shared.errors import AbortedError, DeadlineExceededError, NotFoundError, UnavailableError
from takeback_shared.rpc import paging
from takeback_shared.telemetry import providers
from tests.checkpoint.driver import CheckpointApi, record_calls
from tests.shared.scripted import eventually
from tests.support.sandboxes import make_folder, walk


def test_what_is_returned_is_what_is_read_after_a_restart(services_on_each_database):
    services = services_on_each_database
    workspace = services.workspace({"kept": b"1", "edited": b"2", "old/gone": b"3"})
    base = workspace.snapshot(type="CHECKPOINT_TYPE_PRE_EXECUTE")
    workspace.shell(r"echo 4 > edited; rm -r old; mkdir empty; ln -s kept link; touch $(printf '\377'); mkfifo pipe")
    request = workspace.snapshot_request(decision_id="D", note="nul \0 and 雪")
    response = services.checkpoints.CreateWorkspaceSnapshot(request)
    after = response.checkpoint

    services.stack.restart()

    assert [services.get(one.checkpoint_id) for one in (base, after)] == [base, after]
    assert workspace.history(page_size=1) == [base, after]
    assert workspace.history(decision_id="D") == [after]
    assert services.get(after.checkpoint_id[-10:].lower(), plan_id=workspace.plan_id) == after
    assert services.checkpoints.CreateWorkspaceSnapshot(request) == response
    assert base.metadata.extra == checkpoint_pb2.DiffSummary(diff_hash=hashlib.sha256().hexdigest())
    extra = after.metadata.extra
    paths = [b"app/edited", b"app/empty", b"app/link", b"app/old", b"app/old/gone", b"app/\xff"]
    assert after.parent_id == base.checkpoint_id
    assert extra.diff_based
    assert extra.diff_paths == paths
    assert extra.diff_path_count == 6
    assert after.type == checkpoint_pb2.CHECKPOINT_TYPE_MANUAL
    assert after.parts[0].skipped_paths == [b"pipe"]
    assert list(response.changes) == services.changes(base, after, page_size=2)
    assert services.files(after) == {"kept": b"1", "edited": b"4\n", "\udcff": b""}
    assert workspace.snapshot().tree_id == after.tree_id != base.tree_id
    services.workspaces.CloseWorkspace(CloseWorkspaceRequest(workspace=workspace.ref))
    assert services.checkpoints.CreateWorkspaceSnapshot(request) == response


def test_an_export_equals_the_folder(shared_services, tmp_path):
    folder = make_folder(
        tmp_path / "app", {'雪 "*"/-x': b"a\r\nb\n", "empty": b"", "big": random.Random(0).randbytes(3 << 20)}
    )
    (folder / "hollow").mkdir(mode=0o700)
    (folder / "empty").chmod(0o600)
    (folder / "link").symlink_to("/nowhere")
    checkpoint = shared_services.workspace({}).snapshot()

    exported = shared_services.exported(checkpoint)
    assert exported.pop(b"app") == ("folder", 0o755, b"")
    assert exported == {b"app/" + path: entry for path, entry in walk(folder).items()}
    assert list(exported) == sorted(exported)


def test_one_path_and_its_content_can_be_read(shared_services):
    data = random.Random(0).randbytes(2 << 20)
    checkpoint = shared_services.workspace({"a/b": data}).snapshot()

    def entry(path, resource="app"):
        request = content_pb2.GetEntryRequest(checkpoint_id=checkpoint.checkpoint_id, resource=resource, path=path)
        return shared_services.content.GetEntry(request)

    found = entry(b"a/b").entry
    pieces = shared_services.content.ReadContent(content_pb2.ReadContentRequest(content_id=found.content_id))
    assert found.size == len(data)
    assert b"".join(piece.data for piece in pieces) == data
    assert not any(entry(path).HasField("entry") for path in (b"b", b"a/b/c", b"", b"a/../a"))
    with pytest.raises(NotFoundError, match="Name one of: app"):
        entry(b"a", resource="other")


@pytest.mark.slow
def test_many_changes_are_capped_in_the_summary_and_paged_in_full(shared_services):
    workspace = shared_services.open(shared_services.resource({}), shared_services.resource({}, name="app-2"))
    base = workspace.snapshot()
    workspace.shell("mkdir d; cd d; seq 6000 | xargs touch", resource="app")
    workspace.write("last", b"", resource="app-2")
    response = shared_services.checkpoints.CreateWorkspaceSnapshot(workspace.snapshot_request())

    expected = [b"app/d", *sorted(b"app/d/%d" % number for number in range(1, 6001)), b"app-2/last"]
    extra = response.checkpoint.metadata.extra
    assert extra.diff_paths == expected[:1000]
    assert extra.diff_path_count == 6002
    rest = shared_services.changes(base, response.checkpoint, page_token=response.next_page_token, page_size=1000)
    assert [one.resource.encode() + b"/" + one.path for one in [*response.changes, *rest]] == expected
    assert shared_services.changes(base, response.checkpoint, page_token=paging.encode_token(b"app-2/a")) == rest[-1:]


@pytest.mark.slow
def test_a_page_of_large_checkpoints_fits_in_a_default_client(shared_services):
    workspace = shared_services.workspace({f"{'d' * 250}/" * 4 + str(number): b"" for number in range(1000)})
    workspace.snapshot()
    for sign in "-+-+-":
        workspace.shell(f"chmod -R o{sign}r d*")
        workspace.snapshot()

    page = shared_services.checkpoints.ListCheckpoints(checkpoint_pb2.ListCheckpointsRequest(plan_id=workspace.plan_id))
    history = workspace.history()
    assert page.ByteSize() < 4 << 20 < sum(one.ByteSize() for one in history)
    assert len(history) == 6


def test_the_work_follows_the_change(services, spy):
    workspace = services.workspace({f"d{number % 10}/f{number}": b"%d" % number for number in range(200)})
    workspace.snapshot()
    objects = services.count(tables.objects)

    spy.clear()
    workspace.snapshot()
    assert spy.calls == ["Capture"]
    assert services.count(tables.objects) == objects

    spy.clear()
    workspace.shell("echo a > d1/f1; echo b > d1/f11; echo c > d2/f2; cp d3/f3 d2/copy")
    workspace.snapshot()
    assert spy.calls == ["Capture"]
    assert services.count(tables.objects) == objects + 3 + 2 * (3 + 1)  # Files; in both trees, folders and an index.
    assert services.packs() == []

    spy.clear()
    workspace.shell("seq 100000 > d1/f1; echo d > d2/f2; cp d3/f13 d2/copy")
    workspace.snapshot()
    assert spy.calls == ["Capture", "ReadFiles"]
    assert spy.paths_read == [b"d1/f1", b"d2/f2"]


@pytest.mark.parametrize(("room", "read_again"), [(1000, False), (1, True)])
def test_trees_are_cached_while_there_is_room(services, monkeypatch, room, read_again):
    monkeypatch.setattr(content, "CACHED_ENTRIES", room)
    services.stack.restart("checkpoint")
    workspace = services.workspace({"d/a": b"0"})
    workspace.snapshot()
    loads = record_calls(monkeypatch, ObjectStore, "load")

    workspace.write("d/a", b"1")
    assert workspace.snapshot().metadata.extra.diff_paths == [b"app/d/a"]
    assert bool(loads) == read_again


def test_a_second_plan_on_the_same_files_lists_and_reads_nothing(services_on_each_database, spy, tmp_path):
    services = services_on_each_database
    make_folder(tmp_path / "app", {"a": b"1", "d/b": b"2"}, repository=True)
    resource = services.resource({}, strategy="git_worktree")
    first = services.open(resource).snapshot()
    services.stack.restart("checkpoint")

    spy.clear()
    workspace = services.open(resource)
    second = workspace.snapshot()

    assert "ListEntries" not in spy.calls
    assert all(path.startswith(b".git/") for path in spy.paths_read)
    assert services.changes(first, second) == []
    assert services.files(second) == {"a": b"1", "d/b": b"2"}
    services.sql(tables.positions.delete())
    services.sql(tables.sources.delete())
    assert workspace.snapshot().tree_id == second.tree_id


@pytest.mark.slow
def test_one_changed_byte_in_a_large_file_stores_one_chunk_or_two(services):
    data = bytearray(random.Random(0).randbytes(40 << 20))
    workspace = services.workspace({"big": bytes(data)})
    workspace.snapshot()
    before = services.pack_bytes()
    objects = services.count(tables.objects)
    assert len(services.packs()) == 3

    workspace.shell("{ head -c 1000000 big; printf x; tail -c +1000001 big; } > new; mv new big")
    checkpoint = workspace.snapshot()

    data.insert(1_000_000, ord("x"))
    assert services.files(checkpoint)["big"] == data
    assert services.count(tables.objects) - objects <= 4
    assert services.pack_bytes() - before < 1 << 20


def test_content_is_compressed_and_stored_once(services):
    text = b"".join(b"line %d\n" % number for number in range(60_000))
    services.workspace({"a": text, "b": text, "zeros": bytes(20 << 20)}).snapshot()
    assert services.prune().bytes_stored < len(text) / 4


def test_concurrent_creators_make_one_chain(services_on_each_database):
    workspace = services_on_each_database.workspace({"a": b"0"})

    def edit_and_snapshot(number):
        workspace.write(f"f{number}", b"%d" % number)
        return workspace.snapshot()

    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(edit_and_snapshot, range(12)))

    history = workspace.history()
    assert [one.parent_id for one in history] == ["", *(one.checkpoint_id for one in history[:-1])]
    for number, checkpoint in enumerate(made):
        assert services_on_each_database.files(checkpoint)[f"f{number}"] == b"%d" % number
    assert len(services_on_each_database.files(history[-1])) == 13


def test_an_overtaken_creator_starts_over(services_on_each_database, spy):
    workspace = services_on_each_database.workspace({"a": b"0"})
    workspace.snapshot()

    def overtake():
        workspace.write("a", b"1")
        workspace.snapshot()

    spy.after_next("Capture", overtake)

    slow = workspace.snapshot()

    assert slow.parent_id == workspace.history()[1].checkpoint_id
    assert services_on_each_database.files(slow) == {"a": b"1"}


def test_a_creator_that_was_fenced_out_records_nothing(services, spy):
    workspace = services.workspace({"a": b"0"})
    stale = workspace.snapshot_request()

    def take_over():
        workspace.ref.epoch += 1
        workspace.snapshot()

    spy.after_next("Capture", take_over)
    with pytest.raises(AbortedError) as refusal:
        services.checkpoints.CreateWorkspaceSnapshot(stale)
    assert refusal.value.reason == "STALE_EPOCH"
    assert len(workspace.history()) == 1


def test_a_creator_that_outlives_its_caller_records_nothing(services, spy):
    workspace = services.workspace({})
    base = workspace.snapshot()

    def wait_until_the_call_has_ended():
        context = waiting_call()
        eventually(lambda: not context.is_active())

    spy.after_next("Capture", wait_until_the_call_has_ended)

    with pytest.raises(DeadlineExceededError):
        services.checkpoints.CreateWorkspaceSnapshot(workspace.snapshot_request(), timeout=0.3)
    services.stack.restart("checkpoint")
    assert workspace.history() == [base]


def test_a_file_that_changes_during_a_capture_is_captured_again(services, spy, tmp_path):
    workspace = services.open(services.resource({"a": b"0"}, strategy="snapshot"))
    spy.after_next("Capture", lambda: (tmp_path / "app/a").write_bytes(b"1"))
    assert services.files(workspace.snapshot()) == {"a": b"1"}


def test_without_the_sandbox_service_there_is_no_checkpoint(services, quick_retries):
    workspace = services.workspace({})
    services.stack.stop("sandbox")
    with pytest.raises(UnavailableError, match="sandbox service cannot be reached"):
        workspace.snapshot()
    assert workspace.history() == []


def test_time_and_size_are_measured(stack, tmp_path, monkeypatch):
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], shutdown_on_exit=False)
    monkeypatch.setattr(providers.metrics, "NoOpMeterProvider", lambda: provider)
    services = CheckpointApi(stack.start("sandbox", "checkpoint"), tmp_path)
    services.workspace({"a": random.Random(0).randbytes(5000)}).snapshot()

    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points[0] for metric in scope.metrics}
    assert points["takeback.checkpoint.size"].sum == services.prune().bytes_stored > 5000
    assert points["takeback.checkpoint.duration"].count == 1
