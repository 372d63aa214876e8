"""The checkpoint service as a process of its own, killed at its durable writes."""

import random

import pytest

from tests.checkpoint.driver import mostly_dead_pack, random_bytes

pytestmark = pytest.mark.slow


@pytest.fixture
def killed_at(services, fork_server):
    def run(point, call):
        services.stack.stop("checkpoint")
        assert fork_server.run_until_fault(services.stack, "checkpoint", f"checkpoint.{point}", call)
        services.stack.start("checkpoint")

    return run


@pytest.mark.slow
def test_five_kills_during_a_large_capture_leave_about_one_copy(services, killed_at):
    data = random.Random(0).randbytes(64 << 20)
    workspace = services.workspace({"large": data})
    for point in ("pack.written:1", "pack.recorded:1", "pack.written:2", "pack.written:1", "snapshot.commit:1"):
        killed_at(point, workspace.snapshot)
    assert workspace.history() == []
    assert services.pack_bytes() > 1.5 * len(data)

    checkpoint = workspace.snapshot()
    services.prune()
    assert services.pack_bytes() < 1.01 * len(data)
    assert services.files(checkpoint) == {"large": data}


@pytest.mark.slow
def test_a_restore_that_is_killed_is_finished_by_its_repeat(services, killed_at):
    workspace = services.workspace({"a": b"0"})
    base = workspace.snapshot()
    workspace.write("a", b"1")
    for point in ("restore.saved", "restore.written"):
        killed_at(point, lambda: workspace.restore(base, request_id="R"))

    done = workspace.restore(base, request_id="R")
    _, saved = workspace.history()
    assert done.saved_checkpoint_id == saved.checkpoint_id
    assert services.files(saved) == {"a": b"1"}
    assert workspace.snapshot().tree_id == base.tree_id


@pytest.mark.slow
def test_a_prune_that_is_killed_loses_nothing_and_the_next_finishes(services, killed_at):
    kept = mostly_dead_pack(services)
    for point in ("prune.", "prune.file"):
        killed_at(point, services.prune)
        assert services.files(kept) == {"f3": random_bytes(3)}
    assert services.prune().bytes_stored < 401_000
