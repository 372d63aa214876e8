"""Plans beyond the sandbox service's capacity queue, and go on by themselves."""

from contextlib import closing

import pytest

from takeback_plan.runtime.notifier import PlanNotifier
from takeback_plan.store.plans import PlanStore
from takeback_shared.db.database import Database
from tests.support.plans import PlanApi, PlanHandle, eventually, sh


def api_with(stack, tmp_path, workers=1, **settings):
    stack.settings["sandbox"] = {"max_workspaces": 1, **settings}
    stack.settings["plan"] = {"workers": workers, "lease_seconds": 1.5}
    return PlanApi(stack.start(), tmp_path)


def waits_for_room(plan):
    return [event for event in plan.events() if "room" in event.message]


@pytest.mark.slow
def test_a_plan_queues_without_holding_a_worker_until_another_ends(stack, tmp_path):
    api = api_with(stack, tmp_path)
    first = api.run()
    second, third = (api.run(sh("echo 1 >> log"), detach=True) for _ in range(2))
    eventually(lambda: waits_for_room(second) and waits_for_room(third))
    with closing(Database(stack.database_url("plan"))) as database:
        eventually(lambda: PlanStore(database, PlanNotifier(database), 20).count_queued() == 2)
    assert first.step("true").exit_code == 0
    api.CancelPlan(plan_id=third.id)
    api.CancelPlan(plan_id=first.id)
    assert second.settled() == "execute complete"
    assert second.files() == {"log": "1\n"}
    assert len(waits_for_room(second)) == 1
    assert third.standing == "execute cancelled"


@pytest.mark.slow
def test_plans_take_turns_with_one_place_and_lose_nothing(stack, tmp_path):
    api = api_with(stack, tmp_path, workspace_yield_seconds=0.01)
    plans = [api.run(strategy="git_worktree", files={"log": ""}) for _ in range(2)]
    for turn in range(2):
        for plan in plans:
            assert plan.step(f"echo {turn} >> log && git commit -qam {turn}").exit_code == 0
    first, second = plans
    taken = api.CreateCheckpoint(plan_id=first.id).checkpoint
    fork = PlanHandle(api, api.ForkPlan(plan_id=first.id, checkpoint_id=taken.checkpoint_id).plan.plan_id, "", None)
    assert fork.files() == {"log": "0\n1\n"}
    for plan in (second, first):
        api.ApplyPlan(plan_id=plan.id, head=True)
        assert plan.standing == "apply applied"
        assert (plan.folder / "log").read_text() == "0\n1\n"


@pytest.mark.slow
def test_room_goes_to_the_plan_that_has_waited_longest(stack_on_each_database, tmp_path):
    api = api_with(stack_on_each_database, tmp_path, workers=4)
    holder = api.run()
    line = []
    for _ in range(3):
        line.append(api.run(sh("true"), profile="full-auto", detach=True))
        eventually(lambda: waits_for_room(line[-1]))
    line.pop(0).cancel()
    holder.cancel()
    line.append(api.run(sh("true"), profile="full-auto", detach=True))
    assert [each.settled() for each in line] == ["apply applied"] * 3
    times = [each.view.receipt.apply_time.ToMicroseconds() for each in line]
    assert times == sorted(times)


def test_a_fork_that_waits_for_room_says_so_once(stack, tmp_path):
    api = api_with(stack, tmp_path)
    source = api.run()
    made = api.ForkPlan(plan_id=source.id, checkpoint_id=source.view.base_checkpoint_id, detach=True).plan
    fork = PlanHandle(api, made.plan_id, "", None)
    eventually(lambda: waits_for_room(fork))
    source.cancel()
    assert fork.settled() == "execute waiting input"
    assert len(fork.events("progress")) == 2
