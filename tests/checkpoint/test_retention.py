"""Pins, prunes, and what may happen while one runs."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import sqlalchemy as sa

from takeback.checkpoint.v1 import retention_pb2
from takeback.checkpoint.v1.retention_pb2_grpc import RetentionServiceStub
from takeback_checkpoint.retention import live_objects, prune, verify
from takeback_checkpoint.retention.prune import Prune
from takeback_checkpoint.store import lock, tables
from takeback_checkpoint.store.objects import ObjectStore
from takeback_checkpoint.store.packs import FolderPacks
from takeback_shared.errors import AbortedError, NotFoundError
from takeback_shared.ids import new_id
from tests.checkpoint.driver import mostly_dead_pack, random_bytes

HOUR = 3600


def pin(workspace, checkpoint):
    request = retention_pb2.PinCheckpointsRequest(plan_id=workspace.plan_id, checkpoint_ids=[checkpoint.checkpoint_id])
    workspace.services.stub(RetentionServiceStub).PinCheckpoints(request)


def once_after(monkeypatch, kind, method, action):
    """Lets a test act just after the service's next call of one of its own methods."""
    real = getattr(kind, method)

    def then(*arguments):
        monkeypatch.setattr(kind, method, real)
        result = real(*arguments)
        action()
        return result

    monkeypatch.setattr(kind, method, then)


def test_a_plan_under_review_keeps_its_work_and_an_ended_one_loses_it(services_on_each_database, tmp_path):
    services = services_on_each_database
    resource = services.resource({"shared": random_bytes(0, 2 << 20)})
    ended = services.open(resource)
    live = services.open(resource)
    ended.write("own", random_bytes(1))
    gone = ended.snapshot()
    base = live.snapshot()
    live.write("work", b"mine")
    reviewed = live.snapshot()
    ended.release()

    assert services.prune(retention=None, grace=None).checkpoints_deleted == 0
    rehearsal = services.prune(dry_run=True)
    assert services.get(gone.checkpoint_id) == gone
    request_id = new_id()
    report = services.prune(request_id=request_id)
    assert report == rehearsal == services.prune(request_id=request_id)
    assert report.checkpoints_deleted == 1
    assert report.checkpoints_kept == 2

    services.stack.restart()
    with pytest.raises(NotFoundError):
        services.get(gone.checkpoint_id)
    assert live.history() == [base, reviewed]
    assert services.verify().damage_count == 0
    assert live.apply(base, reviewed).HasField("receipt")
    assert (tmp_path / "app/work").read_bytes() == b"mine"

    live.release()
    assert services.prune().bytes_stored == 0
    emptied = [tables.checkpoints, tables.objects, tables.packs, tables.positions, tables.sources]
    assert [services.count(table) for table in emptied] == [0] * 5
    assert services.packs() == []


def test_a_prune_finds_the_same_whatever_the_size_of_its_pages(services_on_each_database, monkeypatch):
    services = services_on_each_database
    workspace = services.open(services.resource({f"f{number}": random_bytes(number, 100) for number in range(9)}))
    workspace.snapshot()
    workspace.release()
    at_once = services.prune(dry_run=True)
    monkeypatch.setattr(prune, "_ROWS_PER_SCAN", 2)
    assert services.prune() == at_once
    assert at_once.bytes_freed > 900
    assert services.prune().bytes_stored == 0


def test_pins_and_the_retention_time_decide_what_stays(services_on_each_database):
    services = services_on_each_database
    resource = services.resource({"a": b"1"})
    origin = services.open(resource)
    fork = services.open(resource)
    unlabelled = services.open(resource, plan_id="")
    parent = origin.snapshot()
    pinned = origin.snapshot()
    unlabelled.snapshot()
    pin(fork, pinned)
    origin.release()

    assert services.prune(retention=HOUR).checkpoints_deleted == 0
    assert services.prune().checkpoints_deleted == 2
    assert origin.history() == [pinned]
    with pytest.raises(NotFoundError):
        pin(fork, parent)
    fork.restore(pinned)
    fork.release()
    assert services.prune().checkpoints_kept == 0
    assert services.count(tables.pins) == 0


def test_content_waits_for_the_grace_period_which_starts_anew_after_use(services):
    def let_time_pass():
        services.sql(tables.objects.update().values(unused_since=tables.objects.c.unused_since - 2 * HOUR * 10**6))

    resource = services.resource({"a": random_bytes(0)})
    for _ in range(2):
        let_time_pass()
        workspace = services.open(resource)
        workspace.snapshot()
        assert services.prune(grace=HOUR).bytes_waiting == 0
        workspace.release()
        report = services.prune(grace=HOUR)
        assert report.bytes_freed == 0
        assert report.bytes_waiting == report.bytes_stored

    let_time_pass()
    assert services.prune(grace=HOUR).bytes_freed == report.bytes_waiting > 400_000


def test_a_workspace_whose_checkpoints_were_pruned_starts_a_new_line(services):
    workspace = services.open(services.resource({"a": random_bytes(0)}), plan_id="")
    workspace.snapshot()
    services.prune()
    again = workspace.snapshot()
    assert again.parent_id == ""
    assert services.files(again) == {"a": random_bytes(0)}


def test_a_mostly_dead_pack_is_rewritten(services_on_each_database):
    services = services_on_each_database
    kept = mostly_dead_pack(services)
    rehearsal = services.prune(dry_run=True)
    assert services.prune() == rehearsal
    assert 400_000 < services.pack_bytes() <= rehearsal.bytes_stored < 401_000
    assert services.files(kept) == {"f3": random_bytes(3)}


def test_a_read_follows_content_that_a_prune_moves(services, monkeypatch):
    kept = mostly_dead_pack(services)
    once_after(monkeypatch, ObjectStore, "locate", services.prune)
    assert services.files(kept) == {"f3": random_bytes(3)}
    assert services.sql(sa.select(tables.counters.c.damage_reports)) == [(0,)]


def test_packs_that_no_row_names_go_after_the_grace_period(services):
    folder = services.stack.home / "checkpoint/packs"
    young = folder / f"{new_id()}.pack"
    old = folder / f"{new_id()}.pack"
    partial = folder / f"{new_id()}.pack#1"
    foreign = folder / "notes.pack"
    for path in (young, old, partial, foreign):
        path.write_bytes(b"x" * 100)
        if path != young:
            os.utime(path, (0, 0))

    report = services.prune(grace=HOUR)
    assert report.bytes_freed == 200
    assert report.bytes_waiting == 100
    assert services.packs() == [young, foreign]


def unused_content(services):
    """A workspace whose file is stored, but not used by any checkpoint."""
    workspace = services.workspace({"a": random_bytes(0)})
    workspace.snapshot()
    workspace.release()
    services.prune(grace=HOUR)
    workspace.plan_id = new_id()
    return workspace


def test_a_prune_between_deduplication_and_commit_loses_nothing(services_on_each_database, monkeypatch):
    services = services_on_each_database
    workspace = unused_content(services)
    once_after(monkeypatch, ObjectStore, "open", services.prune)
    assert services.files(workspace.snapshot()) == {"a": random_bytes(0)}


def test_a_checkpoint_between_survey_and_sweep_loses_nothing(services_on_each_database, monkeypatch):
    services = services_on_each_database
    workspace = unused_content(services)
    once_after(monkeypatch, Prune, "_survey", workspace.snapshot)
    services.prune()
    assert services.files(workspace.history()[0]) == {"a": random_bytes(0)}


@pytest.mark.parametrize("new_database_url", ["postgresql"], indirect=True)
def test_a_creator_waits_for_a_sweep_that_is_not_yet_committed(services_on_each_database, monkeypatch):
    services = services_on_each_database
    workspace = unused_content(services)
    waiting = sa.text("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")
    created = []

    def create_until_blocked():
        created.append(pool.submit(workspace.snapshot))
        while not created[0].done() and not services.sql(waiting):
            wait(created, 0.01)

    with ThreadPoolExecutor(1) as pool:
        once_after(monkeypatch, lock, "count_sweep", create_until_blocked)
        services.prune()
    assert services.files(created[0].result()) == {"a": random_bytes(0)}


def test_checkpoints_that_another_prune_deletes_are_not_taken_for_damage(services, monkeypatch):
    resource = services.resource({"a": b"1"})
    services.open(resource, plan_id="").snapshot()
    once_after(monkeypatch, verify, "next_checkpoints", services.prune)
    assert services.verify().damage_count == 0

    services.open(resource, plan_id="").snapshot()
    once_after(monkeypatch, live_objects, "next_checkpoints", services.prune)
    with pytest.raises(AbortedError, match="another prune"):
        services.prune(retention=HOUR)


def test_a_prune_between_a_pack_and_its_row_loses_nothing(services, monkeypatch):
    workspace = services.workspace({"a": random_bytes(0)})
    once_after(monkeypatch, FolderPacks, "write", services.prune)
    assert services.files(workspace.snapshot()) == {"a": random_bytes(0)}


@pytest.mark.slow
def test_plans_come_and_go_beside_a_running_prune(services_on_each_database):
    services = services_on_each_database
    resource = services.resource({"a": b"0"})
    done = threading.Event()

    def prune_all_the_time():
        while not done.is_set():
            services.prune()

    def work(_):
        workspace = services.open(resource)
        for number in range(10):
            workspace.write("a", b"%d" % (number % 3))
            assert services.files(workspace.snapshot()) == {"a": b"%d" % (number % 3)}
            workspace.release()
            workspace.plan_id = new_id()

    with ThreadPoolExecutor(3) as pool:
        pruning = pool.submit(prune_all_the_time)
        try:
            list(pool.map(work, range(2)))
        finally:
            done.set()
        pruning.result()
    assert services.verify().damage_count == 0
