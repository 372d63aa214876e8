"""Replicas that die, stop or share their plans."""

import errno
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from takeback_plan import app
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store import tables
from takeback_shared.db.database import Database
from takeback_shared.rpc.channels import connect
from tests.support.plans import PlanApi, PlanHandle, eventually, refused, sh, standing, status, write
from tests.support.sandboxes import walk
from tests.support.stack import Stack

APPEND = sh("echo line >> log", "append")


def kill_at(api, fork_server, fault, call):
    api.services.stop("plan")
    assert fork_server.run_until_fault(api.services, "plan", fault, call)
    api.services.start("plan")


@pytest.mark.slow
def test_a_step_with_side_effects_whose_worker_is_killed_waits_for_a_person(own_api, fork_server):
    plan = own_api.run()
    kill_at(own_api, fork_server, "plan.decision.acted", lambda: plan.step(sh("touch called", network=True)))
    assert plan.settled() == "execute waiting outcome_unknown"
    assert "called" not in plan.files()
    assert plan.approve() == "execute waiting input"
    assert "called" in plan.files()


@pytest.mark.slow
def test_an_apply_whose_outcome_is_in_doubt_cannot_be_cancelled_and_is_finished_later(own_api, fork_server):
    plan = own_api.run(write("a", "1"), sh("cp a b"))
    # The Apply is committed, but nobody can confirm that until the checkpoint service is back.
    own_api.services.stop("plan")
    assert fork_server.run_until_fault(own_api.services, "plan", "plan.apply.answered", plan.apply)
    own_api.services.stop("checkpoint")
    own_api.services.start("plan")
    assert plan.settled() == "apply errored"
    with refused("ILLEGAL_TRANSITION", "not known yet"):
        plan.cancel()
    own_api.services.start("checkpoint")
    assert standing(plan.apply()) == "apply applied"
    assert sorted(walk(plan.folder)) == [b"a", b"b"]


@pytest.mark.slow
def test_a_workspace_that_a_dead_worker_rebuilt_is_not_taken_for_the_plans_work(own_api, fork_server):
    plan = own_api.run(write("a", "1"))
    shutil.rmtree(own_api.services.home / "sandbox/workspaces")
    kill_at(own_api, fork_server, "plan.workspace.reopened", plan.apply)
    assert plan.settled() == "apply applied"
    assert sorted(walk(plan.folder)) == [b"a"]


class Replica:
    """A second plan service on a stack's database."""

    def __init__(self, stack, **settings):
        given = {**stack.settings_of("plan"), "listen": stack.address("plan2"), **settings}
        self.service = app.start(app.Settings.load(**given))
        self.home = stack.home
        self.channel = connect("plan", self.service.address)

    def stub(self, kind):
        return kind(self.channel)

    def close(self):
        self.channel.close()
        self.service.stop()


@pytest.fixture
def replicas(postgres, tmp_path):
    stack = Stack(tmp_path / "home", lambda _name: postgres.new_database())
    stack.settings["plan"].update(lease_seconds=1.5, drain_seconds=0, workers=1)
    second = Replica(stack.start())
    yield PlanApi(stack, tmp_path), PlanApi(second, tmp_path)
    second.close()
    stack.close()


@pytest.mark.slow
def test_a_second_replica_takes_over_from_one_that_dies_or_stops(replicas, fork_server):
    first, second = replicas
    plan = first.run()
    seen_by_second = PlanHandle(second, plan.id, plan.project, plan.folder)
    first.services.stop("plan")
    assert fork_server.run_until_fault(first.services, "plan", "plan.decision.acted", lambda: plan.step(APPEND))
    assert seen_by_second.settled() == "execute waiting input"
    assert seen_by_second.files() == {"log": "line\n"}
    assert len(seen_by_second.events("taken_over")) == 1

    # A step that outlasts the lease stays with its worker, until that one stops and hands it over.
    first.services.start("plan")
    plan.step(sh("touch started; sleep 600"), detach=True)
    with refused("ILLEGAL_TRANSITION", "running"):
        seen_by_second.checkpoint(deadline=3)
    assert len(plan.events("taken_over")) == 1
    assert len(plan.events("run_started")) == 3
    first.services.stop("plan")
    seen_by_second.await_running(4)
    assert len(seen_by_second.events("taken_over")) == 1
    assert seen_by_second.cancel() == "execute cancelled"


@pytest.mark.slow
def test_a_full_replica_leaves_work_to_another_and_hears_of_its_end(replicas, monkeypatch):
    monkeypatch.setattr("takeback_plan.runtime.dispatcher.POLL_SECONDS", 600)
    first, _ = replicas
    long = first.run()
    short = first.run()
    long.step("sleep 600", detach=True)
    assert status(short.step(APPEND, deadline=600)) == "succeeded"
    assert long.standing == "execute processing"
    assert long.cancel() == "execute cancelled"


@pytest.mark.slow
def test_a_stopping_replica_finishes_the_step_in_hand_and_a_waiting_caller_follows(stack, tmp_path):
    api = PlanApi(stack.start(), tmp_path)
    plan = api.run(sh("sleep 0.5; echo 1 >> log"), sh("echo 2 >> log"), profile="supervised")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(plan.execute)
        plan.await_running()
        stack.restart("plan")
        assert waiting.result() == "execute complete"
    assert plan.files() == {"log": "1\n2\n"}
    assert len(plan.events("run_started")) == 2


@pytest.mark.slow
def test_a_step_that_loses_its_sandbox_service_is_restored_and_runs_again(own_api):
    plan = own_api.run()
    plan.step(sh("echo line >> log; touch started; sleep 1", "it"), detach=True)
    eventually(lambda: "started" in plan.files())
    own_api.services.restart("sandbox")
    plan.settled()
    assert plan.execute() == "execute waiting input"
    assert plan.files()["log"] == "line\n"


@pytest.mark.slow
def test_a_rollback_that_fails_leaves_the_plan_as_it_was(own_api):
    plan = own_api.run(write("a", "1"))
    own_api.services.stop("checkpoint")
    with refused("SERVICE_UNAVAILABLE"):
        plan.rollback(plan.view.base_checkpoint_id)
    own_api.services.start("checkpoint")
    assert (plan.standing, plan.view.attempt) == ("execute complete", 1)
    assert own_api.GetCheckpoint(checkpoint_id=plan.checkpoint()).checkpoint.metadata.extra.diff_path_count == 0


@pytest.mark.slow
def test_a_short_outage_is_sat_out(stack, tmp_path):
    plan = PlanApi(stack.start(), tmp_path).run()
    plan.step(sh("echo line >> log; until test -e go; do sleep 0.02; done"), detach=True)
    eventually(lambda: "log" in plan.files())
    stack.stop("checkpoint")
    (stack.home / "sandbox/workspaces" / plan.id / "sandboxes/app/files/go").touch()
    assert standing(plan.api.GetPlan(plan_id=plan.id, wait=True, deadline=4).plan) == "execute processing"
    stack.start("checkpoint")
    assert plan.settled() == "execute waiting input"
    assert len(plan.events("run_started")) == 1


@pytest.mark.slow
def test_a_jump_of_the_clock_does_not_take_a_plan_from_a_live_worker(own_api):
    plan = own_api.run()
    plan.step("sleep 600", detach=True)
    plan.await_running()
    with closing(Database(own_api.services.database_url("plan"))) as database:

        def due():
            with database.read() as connection:
                return connection.scalar(sa.select(tables.plans.c.due_time))

        with database.write() as connection:
            connection.execute(tables.plans.update().values(due_time=0))
        eventually(due)
    assert plan.events("taken_over") == []
    assert plan.cancel() == "execute cancelled"


def test_a_step_that_is_cut_short_every_time_is_given_up(own_api):
    plan = own_api.run()
    plan.step("touch junk; sleep 600", detach=True)
    for count in range(1, 5):
        plan.await_running(count)
        own_api.services.restart("plan")
    assert plan.settled() == "execute errored"
    assert plan.view.error.reason == "STEP_INTERRUPTED"
    assert plan.files() == {}
    assert status(plan.step("true")) == "succeeded"


@pytest.mark.slow
def test_a_checkpoint_that_a_crash_kept_from_the_plan_can_be_returned_to(own_api, fork_server):
    plan = own_api.run(APPEND, write("z", "1"), profile="supervised")
    kill_at(own_api, fork_server, "plan.checkpoint.base_taken", plan.execute)
    plan.settled()
    plan.rollback(plan.view.base_checkpoint_id)
    kill_at(own_api, fork_server, "plan.decision.judged", plan.execute)
    plan.settled()
    done = {"log": "line\n", "z": "1"}
    (base, _) = plan.checkpoints("pre_execute")
    after = plan.checkpoints("after_decision")[2]

    fork = plan.fork(after.checkpoint_id[-8:])
    assert fork.files() == {"log": "line\n"}
    assert fork.execute() == "execute complete"
    assert fork.files() == done
    assert plan.rollback(base.checkpoint_id, dry_run=True).changed_path_count == 2
    assert plan.rollback(base.checkpoint_id).plan.base_checkpoint_id == base.checkpoint_id
    assert plan.execute() == "execute complete"
    assert standing(plan.apply()) == "apply applied"
    assert len(walk(plan.folder)) == 2
    with refused("CHECKPOINT_NOT_FOUND", "checkpoint list"):
        plan.fork(fork.view.head_checkpoint_id)


@pytest.mark.parametrize("strategy", ["copy_on_write", "snapshot"])
@pytest.mark.parametrize("cancelled", ["before", "after"])
def test_a_cancel_that_races_the_first_open_leaves_no_workspace(api, monkeypatch, strategy, cancelled):
    plan = api.run(APPEND, strategy=strategy, profile="supervised")
    real_open = PlanWorkspace.open
    returned = threading.Event()

    def raced(workspace, **options):
        monkeypatch.undo()
        try:
            if cancelled == "before":
                plan.cancel()
            opened = real_open(workspace, **options)
            plan.cancel()
            return opened
        finally:
            returned.set()

    monkeypatch.setattr(PlanWorkspace, "open", raced)
    assert plan.execute() == "execute cancelled"
    assert returned.wait(30) is True
    eventually(lambda: not (api.services.home / "sandbox/workspaces" / plan.id).exists())
    assert plan.checkpoints() == []
    assert walk(plan.folder) == {}
    assert api.run(APPEND, on=(plan.project, plan.folder)).standing == "execute complete"


def test_a_plan_that_has_ended_does_not_keep_its_folder_from_the_next(api, monkeypatch):
    def fail(_workspace):
        raise OSError(errno.ENOSPC, "full")

    first = api.run(APPEND, strategy="snapshot")
    monkeypatch.setattr(PlanWorkspace, "close", fail)
    assert first.cancel() == "execute cancelled"
    second = api.run(APPEND, on=(first.project, first.folder))
    assert second.standing == "execute complete"
    assert second.files() == {"log": "line\n"}
    assert api.run(APPEND, on=(first.project, first.folder)).view.error.reason == "RESOURCE_BUSY"
