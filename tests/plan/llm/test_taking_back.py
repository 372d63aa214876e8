"""A model's conversation moves with the plan's head."""

import pytest

from tests.plan.llm.provider import call, put, shell, strategy
from tests.support.plans import PlanHandle, refused, write
from tests.support.rehearsals import PARENTS, Production

A, B, C = (f"write_file {name}" for name in "abc")


@pytest.fixture
def plan(launch):
    return launch(call("list_files"), strategy(), [put("a"), put("b"), put("c")], put("last-file"), "All done.")


def test_a_rollback_between_two_calls_of_one_answer_rewinds_the_conversation(plan, provider):
    saved = plan.rollback(plan[A].run.after_checkpoint_id).saved_checkpoint_id
    assert list(plan.files()) == ["a"]
    assert plan.view.summary == ""
    assert len(provider.requests) == 5
    provider.will("Enough.")
    assert plan.execute() == "execute complete"
    assert sorted(plan.files()) == ["a", "b", "c"]
    assert len(provider.requests) == 6
    assert len(provider.last.results) == 3
    assert "last-file" not in provider.last.whole

    plan.rollback(saved)
    assert plan.execute() == "execute complete"
    assert plan.view.summary == "All done."
    assert len(plan.files()) == 4
    assert len(provider.requests) == 6
    assert plan.view.token_count == 720


def test_a_fork_goes_on_from_the_conversation_and_leaves_its_source_alone(plan, provider):
    fork = plan.fork(plan[B].run.after_checkpoint_id)
    provider.will(put("forked"), "Forked.")
    assert fork.execute() == "execute complete"
    assert sorted(fork.files()) == ["a", "b", "c", "forked"]
    provider.will("Nothing more.")
    plan.correct(A, mode="append", guidance="Look again")
    assert ("last-file" in provider.last.whole, "forked" in provider.last.whole) == (True, False)


@pytest.mark.parametrize(
    ("mode", "given", "files"),
    [
        ("revert", {"guidance": "Call it d"}, "a d"),
        ("revert", {"step": write("mine", "")}, "a d mine"),
        ("revert", {"step": write("mine", ""), "guidance": "Call it d"}, "a d mine"),
        ("append", {"guidance": "Call it d"}, "a b c d last-file"),
        ("append", {"step": write("mine", ""), "guidance": "Call it d"}, "a b c d last-file mine"),
    ],
)
def test_the_model_takes_over_after_a_correction(plan, provider, mode, given, files):
    provider.will(put("d"), "Corrected.")
    plan.correct(B, mode=mode, **given)
    assert (plan.standing, plan.view.summary, sorted(plan.files())) == ("execute complete", "Corrected.", files.split())
    told = provider.requests[5]
    assert "A person corrected 'write_file b'" in told.news
    assert ("guidance: Call it d" in told.news) == ("guidance" in given)
    assert ("[Changed: app/mine.]" in told.news) == ("step" in given)
    assert ("last-file" in told.whole) == (mode == "append")
    assert ["a person stepped in" in each for each in told.results] == ([False, True, True] if mode == "revert" else [])


def test_an_undo_or_a_step_does_not_wake_a_finished_model_which_is_told_later(plan, provider):
    plan.undo(B)
    plan.step("echo by hand")
    plan.correct(A, write("mine", ""), mode="append")
    plan.rebase()
    assert plan.standing == "execute complete"
    assert len(provider.requests) == 5
    assert "b" not in plan.files()
    provider.will("I see.")
    plan.correct(A, mode="append", guidance="Look again")
    for expected in ("undid 'write_file b'", "by hand", "app/mine", "merged in", "Look again"):
        assert expected in provider.last.news


def test_correcting_the_strategy_starts_the_work_over_with_what_was_read(plan, provider):
    provider.will(put("d"), "Done.")
    plan.correct("strategy", guidance="Write only d")
    assert plan.standing == "execute complete"
    assert list(plan.files()) == ["d"]
    assert provider.requests[5].news.endswith("The Execute phase begins: carry it out.\nWrite only d")
    assert len(provider.last.called) == 3
    assert "shell" in provider.last.tools


def test_going_back_before_the_strategy_reads_only_and_asks_at_the_execute_gate_again(launch, provider):
    plan = launch(call("list_files"), strategy(), put("a"), "Done.", profile="supervised")
    assert plan.execute() == "execute complete"
    with refused("INVALID_CORRECTION", "before the strategy"):
        plan.correct(plan.steps()[0].name, write("x", ""))
    fork = plan.fork(plan.view.base_checkpoint_id)
    plan.rollback(plan.view.base_checkpoint_id)
    for each in (plan, fork):
        assert each.standing == "strategize waiting rolled_back"
        provider.will(strategy("Another way"))
        assert each.execute() == "strategize complete"
        assert "shell" not in provider.last.tools


def test_a_read_that_waits_can_be_corrected_but_not_with_a_step(launch, provider):
    plan = launch(call("read_file", path="a"), files={"a": "1", "b": "2"}, profile="review", strategy="snapshot")
    assert plan.standing == "strategize waiting approval"
    with refused("INVALID_CORRECTION", "before the plan is executed"):
        plan.correct("read_file a", write("x", ""), mode="append")
    provider.will(call("read_file", path="b"), call("list_files"))
    plan.correct("read_file a", guidance="Read b")
    assert plan.approve() == "strategize waiting approval"
    assert provider.last.results == ["2"]
    assert plan.cancel() == "strategize cancelled"


def test_a_call_with_the_network_asks_before_it_runs_a_second_time(launch):
    plan = launch(strategy(), shell("true", network=True), "Done.")
    plan.rollback(plan["true"].run.before_checkpoint_id)
    assert plan.execute() == "execute waiting approval"


def test_the_model_is_told_when_a_rollback_brings_back_what_was_reverted(launch, provider):
    plan = launch(strategy(), put("a"), "Left it.", rules=[{"name": "no-a", "protect": {"globs": ["a"]}}])
    fork = plan.fork(plan[A].run.after_checkpoint_id)
    plan.rollback(plan[A].run.after_checkpoint_id)
    for each in (plan, fork):
        provider.will("I see.")
        assert each.execute() == "execute complete"
        assert list(each.files()) == ["a"]
        assert "in the sandbox after all" in provider.last.news
        assert each[A].run.error.decision_id == each[A].decision_id


@pytest.mark.slow
def test_a_rebase_of_a_rehearsal_runs_a_finished_models_steps_again_and_tells_it_later(api, postgres, provider):
    production = Production(api, postgres)
    provider.will(strategy(), shell(f"psql -XAtc '{PARENTS}' > names"), put("a"), put("b"), "All done.")
    action = api.action(actor={"type": "ACTOR_TYPE_LLM", "model": "home-lab:small"}, prompt="List them.")
    made = api.CreatePlan(action=action, projects=[production.project], automation_profile="auto").plan
    plan = PlanHandle(api, made.plan_id, production.project, production.folder)
    finished = plan.rollback(plan[A].run.after_checkpoint_id).saved_checkpoint_id
    with refused("NOT_REBASABLE", "Let it finish"):
        plan.rebase()
    plan.rollback(finished)
    plan.execute()
    production.run("INSERT INTO parent (name) VALUES ('theirs')")
    assert plan.rebase().summary == "All done."
    assert (plan.standing, plan.files()["names"], len(provider.requests)) == ("execute complete", "old\ntheirs\n", 5)
    provider.will("I see.")
    plan.correct(A, mode="append", guidance="Look again")
    assert ("merged in" in provider.last.news, "Look again" in provider.last.news) == (True, True)
    plan.cancel()
