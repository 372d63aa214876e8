import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from takeback.plan.v1 import decision_pb2, plan_pb2
from takeback_plan.runtime.lease import PlanLease
from takeback_shared.db.database import Database
from tests.support.plans import PlanApi, eventually, refused, sh, standing, status, word, write
from tests.support.sandboxes import FILE_STRATEGIES, make_folder, walk

KEEP_LICENCE = {"name": "keep-licence", "text": "It stays", "protect": {"globs": ["LICENSE"]}}


@pytest.mark.parametrize("strategy", FILE_STRATEGIES)
def test_a_plan_runs_rolls_back_runs_again_and_applies(api, strategy):
    plan = api.run(sh("mv a b", "move"), write("c", "new", "note"), files={"a": "1"}, strategy=strategy)
    assert plan.standing == "execute complete"
    assert plan.files() == {"b": "1", "c": "new"}
    assert (plan.folder / "a").exists() == (strategy != "snapshot")

    back = plan.rollback(plan["note"].run.before_checkpoint_id[-10:].lower())
    assert standing(back.plan) == "execute waiting rolled_back"
    assert back.plan.attempt == 2
    assert back.changed_paths == [b"app/c"]
    assert plan.files() == {"b": "1"}
    assert plan.names(back.superseded) == ["note"]
    assert plan.execute() == "execute complete"
    assert [(each.name, each.superseded) for each in plan.steps(include_superseded=True)] == [
        ("move", False),
        ("note", True),
        ("note", False),
    ]

    reviewed = plan.view.head_checkpoint_id
    applied = plan.apply(checkpoint_id=reviewed)
    assert standing(applied) == "apply applied"
    assert applied.receipt.applied_by == "tester"
    assert applied.receipt.checkpoint_id == reviewed
    assert {path: entry[2] for path, entry in walk(plan.folder).items()} == {b"b": b"1", b"c": b"new"}
    assert not (api.services.home / "sandbox/workspaces" / plan.id).exists()


@pytest.mark.slow
def test_everything_reads_back_after_a_restart(api_on_each_database):
    api = api_on_each_database
    steps = [sh(r"printf 'a\0\377'; echo 1 > a", "one\0"), {"read_file": {"path": b"a"}}, write("b", "2", "three")]
    plan = api.run(*steps, invariants=[KEEP_LICENCE])
    manual = api.CreateCheckpoint(plan_id=plan.id, note="mine").checkpoint
    saved = plan.correct("one?", sh("echo 2 > a", "other")).saved_checkpoint_id
    plan.rollback(saved)
    fork = plan.fork(manual.checkpoint_id)

    def everything():
        definition = api.GetPlanDefinition(plan_id=plan.id)
        history = plan.decisions(include_superseded=True), plan.events(), plan.checkpoints(), fork.decisions()
        return plan.view, definition, history, api.ListPlans(project=plan.project, states=["PLAN_STATE_WAITING"])

    before = everything()
    api.services.restart()
    assert everything() == before
    assert api.GetCheckpoint(checkpoint_id=manual.checkpoint_id).checkpoint == manual
    assert [each.output for each in plan.steps()] == [b"a\0\xff", b"1\n", b""]
    labelled = {(each.decision_id, each.checkpoint_id) for each in plan.checkpoints("before_decision")}
    assert {
        (each.decision_id, each.run.before_checkpoint_id) for each in plan.steps(include_superseded=True)
    } <= labelled
    first = api.ListDecisions(plan_id=plan.id, include_superseded=True, page_size=4)
    rest = api.ListDecisions(plan_id=plan.id, include_superseded=True, page_token=first.next_page_token)
    assert [*first.decisions, *rest.decisions] == before[2][0]
    assert plan.execute() == "execute complete"
    assert standing(plan.apply()) == "apply applied"


def test_decisions_form_a_tree_under_the_prompt(api):
    plan = api.run(sh("true"), invariants=[KEEP_LICENCE, {"name": "tidy", "text": "Be tidy"}])
    root, *children, strategy, step = plan.decisions()
    kinds = [word(decision_pb2.DecisionType, each.type) for each in plan.decisions()]
    assert kinds == ["prompt", "invariant", "invariant", "strategy", "tool_invocation"]
    assert {each.parent_id for each in (*children, strategy)} == {root.decision_id}
    assert (root.parent_id, step.parent_id, step.name, step.created_by) == ("", strategy.decision_id, "true", "script")
    assert "not checked" in children[1].reasoning.rationale


@pytest.mark.slow
def test_no_decision_runs_while_the_checkpoint_service_is_down(own_api):
    plan = own_api.run(strategy="snapshot")
    own_api.services.stop("checkpoint")
    decision = plan.step("echo ran >> log")
    assert status(decision) == "failed"
    assert decision.HasField("exit_code") is False
    assert plan.files() == {}
    assert (plan.standing, plan.view.error.reason) == ("execute errored", "SERVICE_UNAVAILABLE")
    own_api.services.start("checkpoint")
    assert plan.execute() == "execute waiting input"
    assert plan.files() == {"log": "ran\n"}


@pytest.mark.slow
def test_a_rule_that_cannot_be_checked_has_failed(own_api):
    plan = own_api.run(invariants=[KEEP_LICENCE])
    own_api.services.stop("invariant")
    decision = plan.step("touch a")
    assert status(decision) == "reverted"
    assert decision.run.error.reason == "CHECK_FAILED"
    assert plan.files() == {}
    assert standing(plan.apply()) == "apply constrained"
    assert plan.view.error.reason == "CHECK_FAILED"


def test_arguments_reach_commands_as_variables_and_stay_text(api):
    arguments = [
        {"name": "new_name", "required": True},
        {"name": "count", "type": "ARGUMENT_TYPE_INTEGER", "default_value": "3"},
        {"name": "loud", "type": "ARGUMENT_TYPE_BOOLEAN"},
    ]
    action = api.action(sh('printf "%s|" "$ARG_NEW_NAME" "$ARG_COUNT" "$ARG_LOUD"'), arguments=arguments)
    request = {"action": action, "projects": [api.project()[0]], "automation_profile": "auto"}
    plan = api.CreatePlan(**request, arguments={"new_name": "$(touch x); y", "loud": "TRUE"}).plan
    assert api.ListDecisions(plan_id=plan.plan_id).decisions[-1].output == b"$(touch x); y|3|true|"
    for wrong in ({}, {"new_name": "a", "count": "1.5"}, {"new_name": "a", "other": "b"}, {"new_name": "\0"}):
        with refused("INVALID_ARGUMENTS"):
            api.CreatePlan(**request, arguments=wrong)


def test_a_failed_scripted_step_is_restored_and_retried_within_its_limit(api):
    steps = sh("touch kept; exit 3", allow_failure=True), sh("touch junk; echo boom; false", "bad"), sh("touch later")
    plan = api.run(*steps, profile=api.profile(limits={"max_retries_per_step": 1}))
    assert plan.standing == "execute errored"
    assert plan.files() == {"kept": ""}
    assert "exited with 1 (boom)" in plan.view.error.message
    assert (plan.execute(), plan.execute(), plan.execute()) == ("execute errored",) * 3
    runs = api.GetDecision(decision_id=plan["bad"].decision_id[-9:]).runs
    assert [status(run) for run in runs] == ["failed", "failed", "refused", "refused"]
    plan.correct("bad", sh("touch good"))
    assert plan.standing == "execute complete"
    assert set(plan.files()) == {"kept", "good", "later"}


def test_for_an_external_actor_a_non_zero_exit_is_a_result(api):
    plan = api.run(profile="supervised")
    decision = plan.step("touch a; exit 7")
    assert status(decision) == "failed"
    assert decision.exit_code == 7
    assert decision.run.restored is False
    assert plan.standing == "execute waiting input"
    assert plan.files() == {"a": ""}


def test_a_protected_file_that_a_script_rewrites_is_reverted(api):
    plan = api.run(files={"LICENSE": "mine"}, invariants=[KEEP_LICENCE])
    decision = plan.step("touch other; sed -i s/mine/yours/ LICENSE")
    assert status(decision) == "reverted"
    assert decision.run.verdicts[0].paths == [b"app/LICENSE"]
    assert all(
        part in decision.run.error.message for part in ("keep-licence", "app/LICENSE", decision.decision_id[-8:])
    )
    assert plan.standing == "execute waiting input"
    assert plan.files() == {"LICENSE": "mine"}
    # Going to the reverted state on purpose does not get it past Apply.
    plan.rollback(decision.run.after_checkpoint_id)
    assert standing(plan.apply()) == "apply constrained"
    assert plan.view.error.reason == "INVARIANT_VIOLATED"


def test_an_informational_rule_only_records(api):
    plan = api.run(sh("touch LICENSE", "it"), invariants=[{**KEEP_LICENCE, "severity": "SEVERITY_INFORMATIONAL"}])
    assert plan["it"].run.verdicts[0].path_count == 1
    assert standing(plan.apply()) == "apply applied"


def test_a_path_that_leaves_the_sandbox_through_a_symlink_runs_nothing(api, tmp_path):
    plan = api.run()
    plan.step(f"ln -s {tmp_path} out")
    decision = plan.step(write("out/escaped", "x"))
    assert status(decision) == "failed"
    assert decision.run.error.reason == "PATH_OUTSIDE_SANDBOX"
    assert plan.standing == "execute waiting input"
    assert (tmp_path / "escaped").exists() is False


def test_a_repeated_request_runs_once_and_parallel_steps_take_turns(api):
    plan = api.run()
    with ThreadPoolExecutor(8) as pool:
        steps = list(pool.map(lambda n: plan.step("echo x >> log", request_id=f"{plan.id}{n % 4}"), range(8)))
        taken = list(
            pool.map(lambda n: plan.checkpoint(request_id=f"{plan.id}c") if n % 2 else plan.step("true"), range(6))
        )
    assert (steps[:4], plan.files()) == (steps[4:], {"log": "x\n" * 4})
    assert len(set(taken[1::2])) == 1


def test_long_output_is_cut_in_lists_and_whole_elsewhere(api):
    plan = api.run()
    decision = plan.step("head -c 600000 /dev/zero")
    streamed = b"".join(piece.data for piece in api.ReadOutput(run_id=decision.run.run_id))
    assert (decision.output, streamed, plan.steps()[0].output) == (bytes(600000), bytes(600000), bytes(4096))


def test_a_deleted_workspace_is_rebuilt_from_its_last_checkpoint(api):
    plan = api.run(files={"a": "1"})
    folder = api.services.home / "sandbox/workspaces" / plan.id
    plan.step("echo 2 > b")
    shutil.rmtree(folder)
    assert plan.step("cat a b").output == b"12\n"
    shutil.rmtree(folder)
    assert api.GetCheckpoint(checkpoint_id=plan.checkpoint()).checkpoint.metadata.extra.diff_path_count == 0
    assert plan.standing == "execute waiting input"
    assert plan.files() == {"a": "1", "b": "2\n"}


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["copy_on_write", "snapshot"])
def test_cancel_ends_the_running_command_and_frees_the_resource(api, strategy):
    plan = api.run(files={"a": "1"}, strategy=strategy)
    plan.step("rm a")
    assert status(plan.step("touch b; sleep 600", detach=True)) in ("pending", "running")
    eventually(lambda: "b" in plan.files())
    assert standing(api.GetPlan(plan_id=plan.id, wait=True, deadline=2).plan) == "execute processing"
    assert (plan.cancel(), plan.cancel()) == ("execute cancelled",) * 2
    assert status(plan.steps()[-1]) == "withdrawn"
    assert list(walk(plan.folder)) == [b"a"]
    assert api.run(on=(plan.project, plan.folder)).standing == "execute waiting input"


def test_a_workspace_that_cannot_be_made_leaves_the_plan_to_be_retried(api):
    first = api.run(strategy="snapshot")
    second = api.run(sh("touch a"), on=(first.project, first.folder))
    assert (second.standing, second.view.error.reason) == ("execute errored", "RESOURCE_BUSY")
    with refused("ILLEGAL_TRANSITION", "workspace is not ready"):
        second.checkpoint()
    first.cancel()
    assert second.execute() == "execute complete"


def test_a_watch_follows_a_plan_to_its_end_and_resumes_from_a_number(api):
    plan = api.run(sh("touch a"), profile="supervised")
    seen = [each.event for each in api.WatchPlan(plan_id=plan.id, until_settled=True)]
    watch = api.WatchPlan(plan_id=plan.id, after_number=seen[-1].number)
    plan.execute()
    plan.apply()
    seen += [each.event for each in watch]
    assert seen == plan.events()
    assert [each.number for each in seen] == list(range(1, len(seen) + 1))
    assert [each.actor for each in plan.events("gate_passed")] == ["takeback", "tester", "tester"]
    assert plan.events("applied")[0].receipt == plan.view.receipt


def test_plans_are_listed_by_project_state_and_time(api):
    first = api.run()
    second = api.run(sh("true"), on=(first.project, first.folder))
    api.run()

    def listed(**filters):
        return [each.plan_id for each in api.ListPlans(project=first.project, **filters).plans]

    moment = second.view.create_time
    assert listed() == [second.id, first.id]
    assert listed(states=[plan_pb2.PLAN_STATE_COMPLETE]) == listed(created_after=moment) == [second.id]
    token = api.ListPlans(project=first.project, page_size=1).next_page_token
    assert listed(created_before=moment) == listed(page_token=token) == [first.id]


@pytest.mark.slow
def test_a_step_costs_at_most_three_commits_and_four_calls(stack, tmp_path, monkeypatch):
    stack.settings["plan"]["lease_seconds"] = 3600  # No renewal falls among the commits that are counted.
    own_api = PlanApi(stack.start(), tmp_path)
    plan = own_api.run(invariants=[KEEP_LICENCE])
    work = []
    write_to = Database.write
    call = PlanLease.call

    def counted_write(database):
        if database.engine.url.database.endswith("plan.db"):
            work.append("commit")
        return write_to(database)

    def counted_call(*arguments):
        work.append("call")
        return call(*arguments)

    monkeypatch.setattr(Database, "write", counted_write)
    monkeypatch.setattr(PlanLease, "call", counted_call)
    for number in range(20):
        work.clear()
        plan.step(write(f"f{number}", "x"))
        assert 1 <= work.count("commit") <= 3
        assert 1 <= work.count("call") <= 4


@pytest.mark.parametrize("strategy", ["copy_on_write", "overlay"])
def test_a_step_whose_result_cannot_be_captured_fails_and_loses_nothing(api, strategy):
    plan = api.run(strategy=strategy)
    plan.step(write("a", "1"))
    too_deep = "import os\nfor _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)"
    decision = plan.step(f'rm a; python3 -c "{too_deep}"')
    assert status(decision) == "failed"
    assert decision.run.error.reason == "PATH_UNREADABLE"
    assert plan.step("ls").output == b"a\n"


def test_a_plan_in_place_is_cancelled_only_once_its_folder_can_be_restored(api):
    plan = api.run(write("a", "2"), files={"a": "1"}, strategy="snapshot")
    moved = plan.folder.rename(plan.folder.with_name("moved"))
    assert plan.cancel() == "execute errored"
    assert plan.view.error.reason == "RESOURCE_UNREACHABLE"
    plan.folder.mkdir()
    assert plan.execute() == "execute cancelled"
    assert plan.files() == {"a": "1"}
    assert (moved / "a").read_text() == "2"


def test_a_repeated_checkpoint_or_project_returns_the_first(api):
    plan = api.run()
    first = plan.checkpoint(request_id=plan.id)
    plan.step("touch a")
    assert plan.checkpoint(request_id=plan.id) == first
    assert len(plan.checkpoints("manual")) == 1
    project = {"name": plan.id, "resources": api.GetProject(name=plan.project).project.resources}
    first, again = (api.CreateProject(request_id=plan.project, project=project) for _ in range(2))
    assert again == first


def test_a_plan_and_its_forks_record_that_commands_ran_unconfined(stack, tmp_path, monkeypatch):
    broken = make_folder(tmp_path / "bin", {"bwrap": "#!/bin/sh\nexit 1\n"})
    (broken / "bwrap").chmod(0o755)
    stack.settings["sandbox"]["allow_unconfined"] = True
    with monkeypatch.context() as without_bubblewrap:
        without_bubblewrap.setenv("PATH", f"{broken}:{os.environ['PATH']}")
        plan = PlanApi(stack.start(), tmp_path).run(write("a", "1"))
    stack.restart()
    plans = plan, plan.fork(plan.view.head_checkpoint_id), plan.api.run()
    assert [each.view.unconfined for each in plans] == [True, True, False]
