"""A model works on a plan, under its gates, rules and limits."""

import sqlite3
from contextlib import closing

import pytest

from takeback.plan.v1.profile_pb2 import GATE_DECISION, GATE_FIX, GATE_SIDE_EFFECTS
from tests.plan.llm.provider import KEYS, Says, call, put, shell, strategy
from tests.support.plans import status

LICENCE = {"name": "licence", "text": "The licence stays.", "protect": {"globs": ["LICENSE"]}}
TESTS = {"name": "tests", "command": "cat fixed", "time": "CHECK_TIME_BEFORE_APPLY"}


@pytest.mark.parametrize(
    ("model", "path", "key"),
    [
        ("anthropic:claude-sonnet-5-5", "/v1/messages", "Bearer dummy-anthropic-key"),
        ("openai:gpt-6.2-sol", "/openai/responses", "Bearer dummy-openai-key"),
        ("openai-chat:gpt-4.1", "/openai/chat/completions", "Bearer dummy-openai-key"),
        ("home-lab:org/small:8b", "/lab/chat/completions", "Bearer dummy-home-lab-key"),
    ],
)
def test_a_model_reads_records_a_strategy_and_carries_it_out(launch, provider, model, path, key):
    plan = launch(
        Says([call("list_files"), call("read_file", path="a")], thinking="early-thought"),
        strategy("Edit a", alternatives=["Rewrite a"], confidence=0.9),
        model=model,
        files={"a": "hello world\n", "old": ""},
        rules=[LICENCE, {"name": "style", "text": "Be brief."}],
        profile="supervised",
    )
    assert plan.standing == "strategize complete"
    first, second = provider.requests
    assert (first.path, first.headers["authorization"], first.body["model"]) == (path, key, model.partition(":")[2])
    assert first.tools == ["read_file", "list_files", "record_strategy", "give_up"]
    assert 'Greet them.\n\nArguments:\n- who = "Ada" ($ARG_WHO in commands). Whom to greet' in first.news
    assert "licence: The licence stays. These paths must not change: LICENSE" in first.whole
    assert "style: Be brief" in first.whole
    assert second.results == ["a\nold\n", "hello world\n"]
    chosen = plan["strategy"]
    assert (chosen.reasoning.chosen_option, chosen.reasoning.alternatives) == ("Edit a", ["Rewrite a"])
    assert (chosen.confidence, chosen.created_by, chosen.run.token_count) == (0.9, "llm", 120)

    edit = call("edit_file", path="a", old_text="world", new_text="Ada", alternatives=["sed"])
    calls = [edit, shell("echo $ARG_WHO; exit 3", timeout_seconds=9), call("delete_file", path="old")]
    provider.will(Says(calls, thinking="late-thought"), "I greeted Ada.")
    assert plan.execute() == "execute complete"
    assert provider.last.tools == [
        "shell",
        "write_file",
        "edit_file",
        "delete_file",
        "read_file",
        "list_files",
        "give_up",
    ]
    assert "[Changed: app/a.]" in provider.last.results[0]
    assert provider.last.results[1] == "Ada\n\n[Exit code 3.]"
    assert "late-thought" in provider.last.whole
    assert ("early-thought" in provider.last.whole) != model.startswith("anthropic:")
    assert {"/v1/messages": '"signature": "signed"', "/openai/responses": '"id": "rs_'}.get(
        path, "late-thought-signed"
    ) in provider.last.whole
    steps = plan.steps()
    assert [each.run.token_count for each in steps] == [120, 0, 120, 0, 0]
    assert all(each.run.before_checkpoint_id for each in steps)
    assert (steps[2].reasoning.rationale, steps[2].reasoning.alternatives) == ("It is needed.", ["sed"])
    assert steps[3].step.timeout.seconds == 9
    assert [each.token_count for each in plan.events("model_answered")] == [120] * 4
    assert (plan.view.token_count, plan.view.summary) == (480, "I greeted Ada.")
    assert (plan.folder / "a").read_text() == "hello world\n"
    plan.apply()
    assert [(each.name, each.read_text()) for each in plan.folder.iterdir()] == [("a", "hello Ada\n")]


def test_a_model_cannot_write_before_its_strategy_nor_give_itself_secrets(launch, provider, monkeypatch):
    monkeypatch.setenv("TAKEBACK_SECRET_DEPLOY", "dummy-deploy-secret")
    plan = launch(
        put("early"),
        "I am done.",
        [strategy(), put("with-it")],
        shell("echo $DEPLOY", secrets=["DEPLOY"]),
        shell("env"),
        "Done.",
    )
    assert plan.standing == "execute complete"
    assert plan.files() == {}
    assert len(plan.steps()) == 1
    _, early, idle, begun, secret, environment = provider.requests
    assert "no tool 'write_file' in this phase" in early.results[0]
    assert "Call record_strategy" in idle.news
    assert [each[:7] for each in begun.results] == ["The str", "Not run"]
    assert "secrets: Extra inputs are not permitted" in secret.results[0]
    assert "ARG_WHO=Ada" in environment.results[0]
    assert [each for each in (*KEYS.values(), "dummy-deploy-secret") if each in environment.whole] == []


def test_malformed_calls_go_back_to_the_model_and_run_nothing(launch, provider):
    wrong = [
        (("shell", '{"command": '), "Invalid JSON"),
        (("shell", "[]"), "should be an object"),
        (("shell", ""), "command: Field required"),
        (shell("true", confidence=2), "confidence"),
        (shell("a\0b"), "NUL"),
        (put("a", "\ud800"), "Invalid JSON"),
        (put("../a"), "outside the sandbox"),
        (put("a", resource="other"), "Use one of app"),
        (call("sql", statement="SELECT 1"), "needs a database"),
        (call("teleport"), "no tool 'teleport'"),
        (put("after"), "an earlier call"),
    ]
    plan = launch(strategy(), [put("before"), *(each for each, _ in wrong)], Says([put("cut")], ending="cut_off"), "Ok")
    for result, (_, expected) in zip(provider.requests[2].results[1:], wrong, strict=True):
        assert expected in result
    assert "cut off" in provider.last.results[0]
    assert plan.standing == "execute complete"
    assert list(plan.files()) == ["before"]


def test_text_that_is_not_unicode_is_never_written_and_loses_nothing(launch, provider):
    plan = launch(strategy(), put("a", "\ud800"), "Done \ud800\0.", model="anthropic:claude-sonnet-5-5")
    assert plan.standing == "execute complete"
    assert plan.files() == {}
    assert plan.view.summary == "Done ?\0."
    assert "Invalid JSON" in provider.last.results[0]


def test_long_and_binary_output_is_cut_for_the_model_and_kept_whole(launch, provider):
    calls = [shell("printf 'a\\0\\377'; seq 20000 | tee long"), call("read_file", path="long", offset=2)]
    plan = launch(strategy(), calls, "Done.")
    printed, read = provider.last.results
    assert printed.startswith("a\ufffd\ufffd1\n")
    assert "bytes are left out" in printed
    assert printed.endswith("20000\n\n[Changed: app/long.]")
    part, _, note = read.rpartition("\n")
    assert plan.files()["long"][2:].startswith(part)
    assert note == f"[The file goes on at offset {2 + len(part)}.]"
    assert len(printed) < 31_000 < plan.steps()[0].run.output_size


def test_only_tools_that_could_run_are_offered_and_a_denied_one_is_refused(launch, provider, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.execute("CREATE TABLE t (n)")
    plan = launch(
        strategy(),
        shell("touch a"),
        call("sql", statement="INSERT INTO t VALUES (7) RETURNING n"),
        "Done.",
        database=f"sqlite:///{tmp_path}/shop.db",
        profile={"guards": {"allow_tools": ["sql", "read_file"]}},
    )
    assert provider.last.tools == ["read_file", "sql", "give_up"]
    assert "does not allow the shell tool" in provider.requests[2].results[0]
    assert "7" in provider.last.results[0]
    assert [status(each) for each in plan.steps()] == ["refused", "succeeded"]


def test_gates_read_the_models_confidence_and_a_rejection_goes_back_to_it(launch, provider):
    unsure = ("write_file", {"path": "unsure", "content": ""})
    plan = launch(strategy(confidence=0.6), [put("sure", confidence=0.8), unsure, put("later")], profile="cautious")
    assert plan.standing == "strategize complete"
    assert plan.execute() == "execute waiting approval"
    assert plan.view.waiting_for.gate == GATE_DECISION
    assert list(plan.files()) == ["sure"]
    provider.will(shell("touch fetched", network=True), "Done.")
    assert plan.reject(comment="Use another name") == "execute waiting approval"
    assert "rejected by tester: Use another name" in provider.last.results[1]
    assert "Not run" in provider.last.results[2]
    assert plan.view.waiting_for.gate == GATE_SIDE_EFFECTS
    assert plan.approve() == "execute complete"
    assert sorted(plan.files()) == ["fetched", "sure"]


def test_a_violation_goes_back_to_the_model_and_its_next_change_is_at_the_fix_gate(launch, provider):
    plan = launch(
        strategy(),
        [shell("rm LICENSE"), put("planned")],
        [call("read_file", path="LICENSE"), put("first try")],
        files={"LICENSE": "mine"},
        rules=[LICENCE],
        profile={"gates": {"fix": 1}},
    )
    assert "was reverted: rule licence was broken" in provider.last.results[0]
    assert [status(each) for each in plan.steps()] == ["reverted", "succeeded", "waiting"]
    assert plan.view.waiting_for.gate == GATE_FIX
    provider.will([put("second try"), put("onward")], "Done.")
    assert plan.reject() == "execute waiting approval"
    assert plan.view.waiting_for.gate == GATE_FIX
    assert plan.approve() == "execute complete"
    assert sorted(plan.files()) == ["LICENSE", "onward", "second try"]


def test_finished_work_that_breaks_a_late_rule_goes_back_to_the_model(launch, provider):
    plan = launch(strategy(), put("a"), "Done.", put("fixed"), "Now it is.", rules=[TESTS], profile={})
    assert "rule tests was broken" in provider.last.news
    assert "No such file" in provider.last.news
    assert (plan.view.waiting_for.gate, plan.view.summary) == (GATE_FIX, "")
    assert plan.approve() == "execute complete"
    assert plan.view.summary == "Now it is."


@pytest.mark.slow
@pytest.mark.parametrize("tries", [["I cannot."], [put("b"), "Done."]], ids=["no change", "the limit"])
def test_work_that_is_not_mended_is_left_for_a_person_and_not_applied(launch, provider, tries):
    profile = {"gates": {"fix": 0, "apply": 0}, "limits": {"max_retries_per_step": 1 if len(tries) > 1 else 9}}
    plan = launch(strategy(), put("a"), "Done.", *tries, rules=[TESTS], profile=profile)
    assert (plan.standing, len(provider.requests)) == ("apply constrained", 3 + len(tries))
    provider.will(put("fixed"), "Mended.")
    plan.correct("write_file a", mode="append", guidance="Make the file")
    assert plan.standing == "apply applied"


@pytest.mark.parametrize(
    ("limit", "calls"),
    [({"max_retries_per_step": 1}, [put("LICENSE")] * 2), ({"max_decisions": 1}, [put("a"), put("b")])],
)
def test_a_limit_on_tries_or_decisions_stops_the_model_until_it_is_guided(launch, provider, limit, calls):
    plan = launch(strategy(), *calls, rules=[LICENCE], profile={"gates": {"fix": 0}, "limits": limit})
    assert plan.execute() == "execute errored"
    assert plan.view.error.reason == "LIMIT_REACHED"
    assert len(provider.requests) == 3
    assert f"{next(iter(limit))}: 1" in plan.view.error.message
    provider.will("Stopping here.")
    plan.correct(plan.steps()[-1].name, mode="append", guidance="Finish now")
    assert plan.standing == "execute complete"


def test_the_token_limit_stops_further_calls_and_a_fork_goes_on(launch, provider):
    plan = launch(strategy(), [put("a"), put("b")], "Done.", profile={"limits": {"max_tokens": 200}})
    assert plan.execute() == "execute errored"
    assert plan.view.token_count == 240
    assert sorted(plan.files()) == ["a", "b"]
    assert [each.body.get("max_tokens") or each.body["max_completion_tokens"] for each in provider.requests] == [
        200,
        80,
    ]
    command = plan.view.error.message.split("`")[1].split()
    assert command[:4] == ["takeback", "plan", "fork", plan.id[-8:]]
    fork = plan.fork(command[4])
    assert fork.execute() == "execute complete"
    assert fork.view.token_count == 120
    assert len(fork.steps()) == 2


def test_a_server_that_reports_no_use_still_reaches_the_token_limit(launch):
    plan = launch(Says([strategy()], usage=False), profile={"limits": {"max_tokens": 100}})
    assert plan.view.error.reason == "LIMIT_REACHED"
    assert "used about" in plan.events("model_answered")[0].message


@pytest.mark.parametrize(
    ("answers", "reason", "said"),
    [
        ([[put("a"), ("give_up", {"reason": "No access."})]], "MODEL_GAVE_UP", "gave up: No access. Try again"),
        ([("give_up", "No JSON")], "MODEL_GAVE_UP", "No JSON"),
        ([Says([put("a")], ending="filtered")], "MODEL_REFUSED", "refused to answer"),
        ([Says(), Says(text="I", ending="cut_off"), *[call("teleport")] * 3], "MODEL_STUCK", "last 5 answers"),
    ],
)
def test_a_model_that_gets_nowhere_stops_the_plan_which_can_go_on(launch, provider, answers, reason, said):
    plan = launch(strategy(), *answers, profile="full-auto")
    assert plan.standing == "execute errored"
    assert plan.view.error.reason == reason
    assert plan.files() == {}
    assert said in plan.view.error.message
    provider.will(put("b"), "Done.")
    assert plan.execute() == "apply applied"
    assert [each.name for each in plan.folder.iterdir()] == ["b"]


def test_a_model_can_use_each_name_as_it_is_listed(launch, provider):
    listed = ["back\\\\slash", "new\\x0aline", "\\xff"]
    reads = [call("read_file", path=name) for name in listed]
    files = {"back\\slash": "1", "new\nline": "2", "\udcff": "3"}
    launch(Says([call("list_files"), *reads]), strategy("Read"), files=files, profile="supervised")
    assert provider.last.results == ["\n".join(listed) + "\n", "1", "2", "3"]


def test_a_model_is_told_what_is_not_kept(launch, provider):
    step = shell("mkdir build; mv a build/; touch run.log")
    files = {"a": "1", ".gitignore": "*.log\n"}
    launch(strategy("Move it"), step, "Moved.", files=files, strategy="git_worktree", exclude=["build"])
    [result] = provider.last.results
    assert "[An excluded path was written, and no rollback or Apply covers it: app/build.]" in result
    assert "git ignores, unless it is asked to include them: app/run.log.]" in result
