"""`takeback clean` accounts for the whole data folder, and takes nothing that an open plan needs."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from takeback.checkpoint.v1.checkpoint_pb2 import CreateWorkspaceSnapshotRequest
from takeback.checkpoint.v1.checkpoint_pb2_grpc import CheckpointServiceStub
from takeback.checkpoint.v1.retention_pb2 import PinCheckpointsRequest
from takeback.checkpoint.v1.retention_pb2_grpc import RetentionServiceStub
from takeback_client import Client
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.ids import new_id
from takeback_shared.system.disk_usage import bytes_by_part
from tests.support.cli import point_at
from tests.support.daemon import Daemon
from tests.support.plans import eventually
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder

MEGABYTE = 1_000_000


def du(folder):
    return int(subprocess.run(["du", "-sxB1", folder], capture_output=True, check=False).stdout.split()[0])


def sizes(cleaned, key="bytes"):
    return {part["name"]: part[key] for part in cleaned["parts"]}


def plan_on(client, folder, location=None):
    """On a new repository with a megabyte that does not compress."""
    make_folder(folder, {"data": os.urandom(MEGABYTE)}, repository=True)
    client.resources.add(folder.name, location or folder)
    client.projects.create(folder.name, [folder.name])
    plan = client.open_plan(folder.name)
    assert plan.shell("echo plan > new").ok
    return plan


def wait_until_closed(stack, client, plan):
    eventually(lambda: not (stack.home / "sandbox/workspaces" / plan.plan_id).exists())
    eventually(lambda: client.disk.clean(ended_plans=True, dry_run=True).checkpoints_deleted)


def test_clean_frees_caches_and_with_all_checkpoints_but_only_of_plans_that_have_ended(cli, stack, tmp_path):
    with Client() as client:
        ended = plan_on(client, tmp_path / "ended")
        still_open = plan_on(client, tmp_path / "open")
        ended.apply()
        wait_until_closed(stack, client, ended)
        dry = cli.json("clean", "--all", "--dry-run")
        assert dry["checkpoints"]["checkpoints_deleted"] == len(list(ended.checkpoints()))
        assert sizes(dry)["git_objects"] > 2 * MEGABYTE

        cleaned = cli.json("clean")
        assert MEGABYTE < sizes(cleaned)["git_objects"] < 2 * MEGABYTE
        assert (sizes(cleaned)["trash"] < MEGABYTE / 10, cleaned["freed_bytes"] > MEGABYTE) == (True, True)
        assert b"+plan" in ended.diff().patch()

        cleaned = cli.json("clean", "--all")
        assert sizes(cleaned, "bytes_before")["checkpoints"] - sizes(cleaned)["checkpoints"] > 0.9 * MEGABYTE
        assert cli.json("plan", "revert", ended.plan_id, status=1)["error"]["reason"] == "CHECKPOINT_NOT_FOUND"
        assert still_open.shell("git fsck && git diff --exit-code && cat new").output.endswith("plan\n")
        still_open.rollback(still_open.latest.base_checkpoint_id)
        assert client.checkpoints.verify().damage_count == 0
        assert client.open_plan("ended").shell("git fsck && cat new").ok


@pytest.mark.slow
def test_the_parts_add_up_to_what_du_says(tmp_path):
    home = tmp_path / "home"
    with Daemon(home) as daemon, daemon.client() as client:
        plan_on(client, tmp_path / "folder")
        plan_on(client, tmp_path / "remote", f"file://{tmp_path}/remote")
        (home / "stray").write_bytes(os.urandom(MEGABYTE))
        daemon.run("clean")
        found = daemon.json("clean", "--dry-run")
        assert sum(sizes(found).values()) == found["total_bytes"] == pytest.approx(du(home), abs=20_000)
        assert {name for name, size in sizes(found).items() if size > MEGABYTE} >= {"checkpoints", "clones", "other"}
        assert sizes(found)["logs"] > 0 < sizes(found)["databases"]
        assert daemon.run("clean", "--dry-run").stdout.splitlines()[-3].endswith(str(home))


@pytest.mark.slow
def test_plans_open_work_and_fork_while_everything_is_cleaned_again_and_again(cli, stack, tmp_path):
    with Client() as client, ThreadPoolExecutor(1) as pool:

        def work():
            plan = plan_on(client, tmp_path / "app")
            for _ in range(4):
                fork = plan.fork(plan.latest.head_checkpoint_id, detach=True)
                plan.cancel()
                assert fork.wait().shell("git fsck && cat new").output.endswith("plan\n")
                fork.cancel()
                plan = client.open_plan("app")
                assert plan.shell("git fsck && echo plan > new").ok
            return plan

        working = pool.submit(work)
        while not working.done():
            client.disk.clean(ended_plans=True)
        assert working.result().apply().state == "applied"
        assert client.checkpoints.verify().damage_count == 0


def test_a_recent_checkpoint_with_no_plan_stays_unless_an_ended_plan_took_it(cli, stack, app, file_of):
    cli("invariant", "create", "--project", "app", "--config", file_of(name="keep", protect=["LICENSE"]))
    workspace = WorkspaceHandle(stack, add_resource(stack, "own", app))
    snapshot = CreateWorkspaceSnapshotRequest(workspace=workspace.ref)
    unlabelled = stack.stub(CheckpointServiceStub).CreateWorkspaceSnapshot(snapshot).checkpoint
    with Client() as client:
        plan = client.open_plan("app")
        assert plan.shell("rm LICENSE").status == "reverted"
        wait_until_closed(stack, client, plan.cancel())
        assert cli.json("clean", "--all")["checkpoints"]["checkpoints_kept"] == 2
        assert client.checkpoints.get(unlabelled.checkpoint_id).plan_id == ""


@pytest.mark.slow
def test_what_a_plan_that_is_being_made_will_inherit_stays_until_that_plan_ends(
    stack_on_each_database, tmp_path, monkeypatch
):
    stack = stack_on_each_database.start()
    point_at(stack, monkeypatch)
    with Client() as client:
        source = plan_on(client, tmp_path / "app").cancel()
        wait_until_closed(stack, client, source)
        head = source.latest.head_checkpoint_id
        pins = PinCheckpointsRequest(plan_id=new_id(), checkpoint_ids=[head], provisional=True)
        stack.stub(RetentionServiceStub).PinCheckpoints(pins)
        assert client.disk.clean(ended_plans=True).checkpoints_kept == 1
        assert client.checkpoints.prune(retention=0, dry_run=True).checkpoints_kept == 0
        client.checkpoints.release(pins.plan_id)
        assert client.disk.clean(ended_plans=True).checkpoints_kept == 0


def test_on_a_cluster_it_says_whose_disk_that_is(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("TAKEBACK_HOME", str(tmp_path / "unused"))
    cleaned = cli("clean")
    assert "of the sandbox replica" in cleaned.err
    assert "logs" not in cleaned.out
    assert not (tmp_path / "unused").exists()


def test_a_file_with_two_names_counts_once_and_a_failure_to_measure_is_an_error(tmp_path, monkeypatch):
    top = make_folder(tmp_path / "top", {"a/file": os.urandom(100_000), "b/odd\tname\n": "x", "rest": "x"})
    os.link(top / "a/file", top / "b/link")
    found = bytes_by_part(top, {"a": ["a"], "odd": ["b/odd*"], "b": ["b"], "none": ["c"]})
    assert (sum(found.values()), found["none"]) == (du(top), 0)
    assert found["a"] > 100_000 > found["b"]
    make_folder(tmp_path / "bin", {"du": "#!/bin/sh\necho 'du: unknown option' >&2; exit 1\n"})
    (tmp_path / "bin/du").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(FailedPreconditionError, match="unknown option"):
        bytes_by_part(top, {})
