"""The checkpoint service as a process of its own, killed at its durable writes."""

import os
import random
import signal
import subprocess
import sys

import grpc
import pytest

from takeback.checkpoint.v1.checkpoint_pb2_grpc import CheckpointServiceStub
from takeback.checkpoint.v1.retention_pb2_grpc import RetentionServiceStub
from tests.checkpoint.test_retention import mostly_dead_pack, noise

SERVE = """
import sys
from takeback_checkpoint import app
service = app.start(app.Settings.load())
print(flush=True)
sys.stdin.read()
"""


def killed_at(services, point, call):
    """Makes one call to a second replica, which dies at `point`."""
    stack = services.stack
    settings = {
        "TAKEBACK_LISTEN": stack.address("replica"),
        "TAKEBACK_SANDBOX_ADDRESS": stack.address("sandbox"),
        "TAKEBACK_DATABASE_URL": stack.database_url("checkpoint"),
        "TAKEBACK_DATA_DIR": str(stack.home / "checkpoint"),
        "TAKEBACK_FAULT": f"checkpoint.{point}",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SERVE], env=os.environ | settings, **pipes) as process:
        process.stdout.readline()
        with grpc.insecure_channel(stack.address("replica")) as channel, pytest.MonkeyPatch.context() as patch:
            patch.setattr(services, "checkpoints", CheckpointServiceStub(channel))
            patch.setattr(services, "retention", RetentionServiceStub(channel))
            with pytest.raises(grpc.RpcError):
                call()
        assert process.wait(10) == -signal.SIGKILL


def test_five_kills_during_a_large_capture_leave_about_one_copy(services):
    data = random.Random(0).randbytes(64 << 20)
    workspace = services.workspace({"large": data})
    for point in ("pack.written:1", "pack.recorded:1", "pack.written:2", "pack.written:1", "snapshot.commit:1"):
        killed_at(services, point, workspace.snapshot)
    assert workspace.history() == []
    assert services.pack_bytes() > 1.5 * len(data)

    checkpoint = workspace.snapshot()
    services.prune()
    assert services.pack_bytes() < 1.01 * len(data)
    assert services.files(checkpoint) == {"large": data}


def test_a_restore_that_is_killed_is_finished_by_its_repeat(services):
    workspace = services.workspace({"a": b"0"})
    base = workspace.snapshot()
    workspace.write("a", b"1")
    for point in ("restore.saved", "restore.written"):
        killed_at(services, point, lambda: workspace.restore(base, request_id="R"))

    done = workspace.restore(base, request_id="R")
    _, saved = workspace.history()
    assert (done.saved_checkpoint_id, services.files(saved)) == (saved.checkpoint_id, {"a": b"1"})
    assert workspace.snapshot().tree_id == base.tree_id


def test_a_prune_that_is_killed_loses_nothing_and_the_next_finishes(services):
    kept = mostly_dead_pack(services)
    for point in ("prune.", "prune.file"):
        killed_at(services, point, services.prune)
        assert services.files(kept) == {"f3": noise(3)}
    assert services.prune().bytes_stored < 401_000
