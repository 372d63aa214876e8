"""Each namespace's quotas, on two replicas of the plan service, and the turns that namespaces take."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from takeback_plan import app
from takeback_plan.domain.quotas import Quota, quota_of
from takeback_plan.runtime import dispatcher
from takeback_shared import errors
from takeback_shared.auth.principal import ALL_NAMESPACES, Namespaces
from takeback_shared.rpc.slots import Slots
from tests.support.plans import PlanApi, PlanHandle, eventually, refused, sh, status
from tests.support.sandboxes import add_resource, make_folder
from tests.support.stack import Stack

QUOTAS = {
    "few": {"open_plans": 3},
    "slow": {"running_steps": 1},
    "racing": {"running_steps": 2},
    "small": {"stored_bytes": "100KiB"},
}
FOREVER = sh("sleep 600")


@pytest.fixture(scope="module")
def replicas(postgres, tmp_path_factory):
    folder = tmp_path_factory.mktemp("quotas")
    with closing(Stack(folder / "first", lambda _name: postgres.new_database())) as first:
        first.settings["plan"] = {"namespace_quotas": QUOTAS}
        with closing(Stack(folder / "second", first.database_url)) as second:
            second.settings["plan"] = first.settings_of("plan") | {"listen": second.address("plan")}
            yield PlanApi(first.start(), folder), PlanApi(second.start("plan"), folder)


def project_in(api, namespace):
    folder = make_folder(api.folder / namespace, {})
    add_resource(api.services, f"{namespace}/app", folder, "copy_on_write")
    api.CreateProject(project={"name": f"{namespace}/project", "resources": [f"{namespace}/app"]})
    return f"{namespace}/project", folder


def through(api, plan):
    return PlanHandle(api, plan.id, plan.project, plan.folder)


def at_once(calls):
    """Each call's result or error."""
    start = threading.Barrier(len(calls))

    def outcome(call):
        start.wait()
        try:
            return call()
        except errors.ResourceExhaustedError as error:
            return error

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(outcome, calls))


def test_racing_replicas_open_no_more_plans_than_the_quota(replicas):
    api, _ = replicas
    project = project_in(api, "few")
    outcomes = at_once([lambda each=each: each.run(on=project) for each in replicas * 4])
    opened = [each for each in outcomes if isinstance(each, PlanHandle)]
    refusals = [each for each in outcomes if each not in opened]
    assert len(opened) == len(api.ListPlans(project=project[0]).plans) == 3
    assert {(each.reason, each.metadata["quota"]) for each in refusals} == {("QUOTA_EXCEEDED", "open_plans")}
    with refused("QUOTA_EXCEEDED", "few is at its quota of open plans, which is 3"):
        opened[0].fork(opened[0].view.base_checkpoint_id)
    assert api.run().standing == "execute waiting input", "Another namespace has room."
    opened[0].cancel()
    first = api.OpenPlan(request_id="once", projects=[project[0]]).plan
    assert api.OpenPlan(request_id="once", projects=[project[0]]).plan.plan_id == first.plan_id


def test_racing_replicas_run_no_more_steps_than_the_quota(replicas):
    project = project_in(replicas[0], "racing")
    plans = [each.run(on=project) for each in replicas * 3]
    outcomes = at_once([lambda plan=plan: plan.step(FOREVER, detach=True) for plan in plans])
    assert sum(not isinstance(each, Exception) for each in outcomes) == 2
    for plan in plans:
        plan.cancel()


def test_at_the_quota_of_steps_a_submitted_one_is_refused_and_a_script_queues(replicas, monkeypatch):
    monkeypatch.setattr(dispatcher, "STEP_WAIT_SECONDS", 0.1)
    api, other = replicas
    project = project_in(api, "slow")
    running, idle = api.run(on=project), other.run(on=project)
    done = idle.step("touch a")
    running.start(FOREVER)
    with refused("QUOTA_EXCEEDED", "slow is at its quota of running steps, which is 1"):
        idle.step("touch b")
    assert [step.decision_id for step in idle.steps(include_superseded=True)] == [done.decision_id]
    scripted = api.run(sh("touch c"), on=project, detach=True)
    assert "quota of running steps" in scripted.events()[-1].message
    # Neither another namespace nor taking back and applying has to wait.
    assert api.run(sh("true")).standing == "execute complete"
    idle.rollback(done.run.before_checkpoint_id)
    idle.rollback(done.run.after_checkpoint_id)
    idle.apply()
    assert (idle.folder / "a").exists()
    assert scripted.standing == "strategize queued"
    running.cancel()
    assert scripted.settled() == "execute complete"


def test_a_namespace_that_stores_too_much_runs_nothing_more_but_can_finish(replicas):
    api, other = replicas
    project = project_in(api, "small")
    plan = api.run(on=project)
    small = plan.step("echo 1 > small")
    assert status(plan.step("head -c 200000 /dev/urandom > large")) == "succeeded"
    over = through(other, plan).step("touch more")
    assert (status(over), over.run.error.reason) == ("refused", "QUOTA_EXCEEDED")
    assert "and its quota is 100.0 KiB" in over.run.error.message
    with refused("QUOTA_EXCEEDED", "small stores 19[0-9]\\.[0-9] KiB"):
        other.run(on=project)
    plan.rollback(small.run.after_checkpoint_id)
    plan.apply()
    assert [path.name for path in plan.folder.iterdir()] == ["small"]
    api.Prune(retention={}, grace={})
    assert other.run(on=project).standing == "execute waiting input"


def test_namespaces_take_turns_at_the_workers(stack, tmp_path):
    stack.settings["plan"] = {"workers": 1}
    api = PlanApi(stack.start(), tmp_path)
    holder = api.run()
    holder.start(FOREVER)
    holder.await_running()
    assert_turns(api, holder, lambda plan: plan.standing.endswith("queued"))


@pytest.mark.slow
def test_namespaces_take_turns_at_the_sandboxes(stack, tmp_path):
    stack.settings["sandbox"] = {"max_workspaces": 1}
    api = PlanApi(stack.start(), tmp_path)
    assert_turns(api, api.run(), waits_for_room)


@pytest.mark.slow
def test_a_plan_that_its_quota_holds_back_keeps_no_other_team_from_a_sandbox(stack, tmp_path, monkeypatch):
    monkeypatch.setattr(dispatcher, "STEP_WAIT_SECONDS", 60)
    stack.settings["sandbox"] = {"max_workspaces": 2}
    stack.settings["plan"] = {"namespace_quotas": QUOTAS}
    api = PlanApi(stack.start(), tmp_path)
    project = project_in(api, "slow")
    running, holder = api.run(on=project), api.run()
    first_in_queue = api.run(on=project, detach=True)
    eventually(lambda: waits_for_room(first_in_queue))
    running.start(FOREVER)
    holder.cancel()
    assert api.run().standing == "execute waiting input"
    assert first_in_queue.standing.endswith("queued")
    running.cancel()


def waits_for_room(plan):
    return any("room" in event.message for event in plan.events())


def assert_turns(api, holder, is_queued):
    """The first team has three plans in the queue before the second comes with two."""
    projects = {name: project_in(api, name) for name in "ab"}
    plans = []
    for name in "aaabb":
        plans.append((name, api.run(sh("true"), on=projects[name], profile="full-auto", detach=True)))
        eventually(lambda: is_queued(plans[-1][1]))
    holder.cancel()
    assert {plan.settled() for _, plan in plans} == {"apply applied"}
    plans.sort(key=lambda each: each[1].view.receipt.apply_time.ToMicroseconds())
    assert "".join(name for name, _ in plans) == "ababa"


def test_a_team_leaves_room_for_others_calls():
    slots = Slots(8)
    greedy, late = (Namespaces(frozenset({name})) for name in "ab")
    assert [sum(slots.take(each) for _ in range(8)) for each in (greedy, late, ALL_NAMESPACES)] == [4, 2, 2]
    for _ in range(4):
        slots.give_back(greedy)
    assert sum(slots.take(greedy) for _ in range(8)) == 2


def test_a_namespace_takes_from_the_default_what_it_does_not_set():
    quotas = {"*": Quota(open_plans=5, running_steps=2), "big": Quota(open_plans=None, stored_bytes=9)}
    assert quota_of("big", quotas) == Quota(open_plans=None, running_steps=2, stored_bytes=9)
    assert quota_of("other", quotas) == quotas["*"]
    assert quota_of("", quotas) == Quota()


@pytest.mark.parametrize(
    "text", ['{"A": {}}', '{"a/b": {}}', '{"a": {"open_plan": 1}}', '{"a": {"running_steps": 0}}', '{"a": 1}', "a=1"]
)
def test_a_quota_that_would_limit_nothing_is_refused_by_name(text, stack, monkeypatch):
    monkeypatch.setenv("TAKEBACK_NAMESPACE_QUOTAS", text)
    with pytest.raises(errors.SettingsError, match="TAKEBACK_NAMESPACE_QUOTAS"):
        app.Settings.load(**stack.settings_of("plan"))
