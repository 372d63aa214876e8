"""A full disk gives an error that names it, loses nothing, and is forgotten once there is space."""

import os

import pytest

from takeback.type.v1.workspace_pb2 import STRATEGY_OVERLAY
from takeback_plan.decision import finish
from tests.crashes.disks import FreedOnDemand, mounted
from tests.sandbox.databases.support import UserDatabase
from tests.support.daemon import Daemon
from tests.support.plans import PlanApi, refused, sh, standing
from tests.support.sandboxes import WorkspaceHandle, add_resource, git, make_folder
from tests.support.stack import Stack

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can mount a small disk.")


@pytest.fixture
def disk(tmp_path):
    with mounted(tmp_path / "disk", 16) as folder:
        yield folder


@pytest.fixture
def disks(disk):
    yield (state := FreedOnDemand())
    state.wait_for_room()


@pytest.mark.slow
def test_a_caller_hears_of_a_failure_that_there_is_no_space_to_record(disk, disks, tmp_path, monkeypatch):
    def fill_once(point):
        if point == "plan.decision.judged":
            monkeypatch.undo()
            disks.fill(disk)

    services = Stack(tmp_path / "home", lambda name: f"sqlite:///{disk}/{name}.db").start()
    try:
        plan = PlanApi(services, tmp_path).run(sh("echo line >> log"), profile="supervised")
        monkeypatch.setattr(finish, "fault_point", fill_once)
        with refused("DISK_FULL", "is held up. Free some space"):
            plan.execute()
        disks.wait_for_room()
        assert plan.settled() == "execute errored"
        assert plan.view.error.reason == "DISK_FULL"
        assert plan.execute() == "execute complete"
        assert plan.files() == {"log": "line\n"}
        assert plan.events("taken_over") == []
    finally:
        services.close()


@pytest.mark.slow
def test_a_daemon_that_cannot_even_log_why_it_failed_is_explained(disk, disks):
    with Daemon(disk / "home") as daemon:
        disks.fill(disk)
        with refused("DISK_FULL", "The daemon cannot start"):
            daemon.start()


@pytest.mark.parametrize("spare", [3, 7])
def test_a_full_disk_is_not_remembered_as_a_lack_of_overlays(stack, disk, disks, tmp_path, spare):
    stack.settings["sandbox"] = {"data_dir": disk / "data"}
    services = stack.start("sandbox", "checkpoint")
    folder = make_folder(tmp_path / "app", {"a": "1"})
    disks.fill(disk, spare=spare, of_inodes=True)
    with refused("DISK_FULL"):
        WorkspaceHandle(services, add_resource(services, "first", folder))
    disks.wait_for_room()
    assert (
        WorkspaceHandle(services, add_resource(services, "second", folder)).opened.sandboxes[0].strategy
        == STRATEGY_OVERLAY
    )


@pytest.mark.parametrize("of_inodes", [False, True])
def test_a_full_disk_under_a_repository_or_a_database_is_no_conflict(stack, disk, disks, of_inodes):
    api = PlanApi(stack.start(), disk)
    (disk / "app.db").touch()
    branch = api.run(sh("echo new > a"), strategy="git_worktree")
    rows = api.run({"sql": {"statement": "CREATE TABLE t (n)"}}, database=f"sqlite:///{disk}/app.db")
    disks.fill(disk, of_inodes=of_inodes)
    assert [plan.error.reason for plan in (branch.apply(branch="work"), rows.apply())] == ["DISK_FULL"] * 2
    disks.wait_for_room()
    assert [standing(plan) for plan in (branch.apply(branch="work"), rows.apply())] == ["apply applied"] * 2
    assert git(branch.folder, "show", "work:a") == "new"


def test_a_full_postgresql_is_neither_a_failed_statement_nor_a_conflict(stack, postgres, tmp_path):
    api = PlanApi(stack.start(), tmp_path)
    url = postgres.new_database()
    (real := UserDatabase(url)).do(
        """CREATE TABLE t (n integer PRIMARY KEY); CREATE TABLE disk (is_full boolean); INSERT INTO disk VALUES (true);
        CREATE FUNCTION needs_space() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
          IF (SELECT is_full FROM disk) THEN RAISE disk_full; END IF; RETURN NEW; END $$;
        CREATE TRIGGER needs_space BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION needs_space()"""
    )
    plan = api.run({"sql": {"statement": "INSERT INTO t VALUES (1)"}}, database=url)
    assert plan.view.error.reason == "DISK_FULL"
    real.do("UPDATE disk SET is_full = false")
    assert plan.execute() == "execute complete"
    real.do("UPDATE disk SET is_full = true")
    assert plan.apply().error.reason == "DISK_FULL"
    real.do("UPDATE disk SET is_full = false")
    assert standing(plan.apply()) == "apply applied"
    assert real.rows("SELECT n FROM t") == [(1,)]
