"""Providers fail, set-ups are wrong and services restart. Nothing is lost, paid for twice or given away."""

import logging
import os
import socket
import sys
import threading

import pytest
import sqlalchemy as sa

from takeback_plan.store import tables
from takeback_shared.db.database import Database
from tests.plan.llm.provider import KEYS, Fails, Says, put, shell, strategy
from tests.support.plans import PlanApi, eventually, refused

CLAUDE = "anthropic:claude-sonnet-5-5"


def error(status, message, **more):
    return Fails(status, {"error": {"message": message, **more}})


def rows(stack, query):
    database = Database(stack.database_url("plan"))
    try:
        with database.read() as connection:
            return connection.execute(query).all()
    finally:
        database.close()


@pytest.fixture
def api_with(stack, tmp_path):
    def start(**settings):
        stack.settings["plan"].update(settings)
        return PlanApi(stack.start(), tmp_path)

    return start


@pytest.mark.slow
@pytest.mark.parametrize("model", [CLAUDE, "openai:gpt-6.2-sol"])
def test_a_passing_rate_limit_or_outage_is_sat_out(launch, provider, model):
    plan = launch(error(429, "Slow down"), error(503, "Busy"), strategy(), "Done.", model=model)
    assert plan.standing == "execute complete"
    assert plan.view.token_count == 240
    assert len(provider.requests) == 4


@pytest.mark.slow
def test_each_failure_of_a_provider_is_one_line_without_the_key_and_loses_nothing(launch, provider, caplog):
    caplog.set_level(logging.DEBUG)
    key = KEYS["TAKEBACK_LLM_HOME_LAB_KEY"]
    plan = launch(strategy(), shell("echo once >> log"))
    for answers, reason, said in [
        ([error(401, f"Wrong key {key[:9]}")], "MODEL_KEY_REFUSED", "refused the key. Set TAKEBACK_LLM_HOME_LAB_KEY"),
        ([error(404, "No such model")], "MODEL_NOT_FOUND", "(No such model). Fix the action's `model`"),
        ([error(429, "Slow down")] * 6, "MODEL_RATE_LIMITED", "Slow down"),
        ([error(429, "Pay up", code="insufficient_quota")] * 6, "MODEL_QUOTA_USED", "Pay up"),
        ([error(400, "Too long", code="context_length_exceeded")], "MODEL_CONTEXT_FULL", "Roll back"),
        ([error(400, f"Bad\n\x1b[2J{key}")], "MODEL_FAILED", "HTTP 400: Bad ?[2J***"),
        ([Fails(200, f"<html>{key}</html>", {"content-type": "text/html"})], "MODEL_FAILED", "failed"),
        ([Fails(200, {"choices": []})], "MODEL_FAILED", "failed"),
        ([Fails(307, headers={"location": f"{provider.url}/elsewhere/completions"})], "MODEL_FAILED", "307"),
    ]:
        provider.script.clear()
        provider.will(*answers)
        assert plan.execute() == "execute errored"
        assert plan.view.error.reason == reason
        assert said in plan.view.error.message
        assert plan.view.error.message.endswith(f"Retry with `takeback plan execute {plan.id[-8:]}`.")
    provider.will("Done.")
    assert plan.execute() == "execute complete"
    assert plan.files() == {"log": "once\n"}
    assert plan.view.token_count == 360
    assert {(each.path, each.whole) for each in provider.requests[2:]} == {(provider.last.path, provider.last.whole)}
    ours = [each.getMessage() for each in caplog.records if each.name.startswith("takeback")]
    stored = [rows(plan.api.services, sa.select(table)) for table in tables.metadata.tables.values()]
    assert key[:9] not in repr([ours, [[tuple(row) for row in table] for table in stored]])


@pytest.mark.parametrize(
    ("model", "ending"), [("home-lab:small", "error"), ("openai:gpt-6.2-sol", "cancelled"), (CLAUDE, "pause_turn")]
)
def test_an_answer_that_broke_off_is_not_taken_for_a_finish_and_applied(launch, provider, model, ending):
    plan = launch(strategy(), put("a"), Says(text="Next I will", ending=ending), model=model, profile="ci")
    assert (plan.standing, plan.view.error.reason) == ("execute errored", "MODEL_FAILED")
    assert list(plan.folder.iterdir()) == []
    provider.will(put("b"), "Done.")
    assert plan.execute() == "apply applied"
    assert len(list(plan.folder.iterdir())) == 2


def test_a_compatible_server_may_have_its_own_word_for_a_whole_answer(launch):
    assert launch(strategy(), Says(text="Done.", ending="eos")).standing == "execute complete"


@pytest.mark.parametrize(
    ("name", "value"), [("SSL_CERT_FILE", "/no/such/file"), ("ALL_PROXY", "gopher://me:dummy-password@127.0.0.1:1")]
)
def test_an_unusable_proxy_or_certificate_setting_is_named(launch, monkeypatch, name, value):
    for each in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(each)
    monkeypatch.setenv(name, value)
    error = launch().view.error
    assert (error.reason, name in error.message, "dummy" in error.message) == ("MODEL_UNREACHABLE", True, False)


@pytest.mark.slow
def test_a_slow_absent_or_endless_model_stops_the_plan(launch, provider, api_with, monkeypatch):
    api = api_with(llm_retries=0, llm_max_turns=2)
    with socket.socket() as closed, monkeypatch.context() as moved:
        closed.bind(("127.0.0.1", 0))
        moved.setenv("TAKEBACK_LLM_HOME_LAB_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        plan = launch(strategy(), put("a"), put("b"), api=api)
    assert (plan.standing, plan.view.error.reason) == ("strategize errored", "MODEL_UNREACHABLE")
    assert plan.execute() == "execute errored"
    assert list(plan.files()) == ["a"]
    assert "called 2 times" in plan.view.error.message
    assert plan.execute() == "execute errored"
    assert sorted(plan.files()) == ["a", "b"]

    api.services.settings["plan"]["llm_timeout_seconds"] = 0.1
    api.services.restart("plan")
    provider.will(Says(held=threading.Event()))
    assert plan.execute() == "execute errored"
    assert plan.view.error.reason == "MODEL_TIMEOUT"


@pytest.mark.slow
def test_a_call_keeps_its_lease_and_a_cancel_hangs_up(launch, provider, api_with):
    api = api_with(lease_seconds=0.3)
    held = threading.Event()
    plan = launch(Says([strategy()], held=held), Says(held=threading.Event()), api=api, detach=True)
    eventually(lambda: provider.requests)
    lease = sa.select(tables.plans.c.due_time, tables.plans.c.epoch)
    [(first_end, epoch)] = rows(api.services, lease)
    eventually(lambda: rows(api.services, lease)[0].due_time > first_end + 300_000)
    held.set()
    eventually(lambda: len(provider.requests) == 2)
    assert rows(api.services, lease)[0].epoch == epoch
    assert plan.view.token_count == 120
    assert plan.cancel() == "execute cancelled"
    assert provider.hung_up.wait(30)


@pytest.mark.slow
def test_a_restart_repeats_only_the_call_that_was_not_answered(launch, provider, api_on_each_database):
    api = api_on_each_database
    calls = [shell("echo 1 >> log"), shell("echo 2 >> log", confidence=0.1), shell("echo 3 >> log")]
    plan = launch(strategy(), calls, Says(held=threading.Event()), "Done.", api=api, profile="cautious")
    api.services.restart("plan")
    plan.approve(detach=True)
    eventually(lambda: len(provider.requests) == 3)
    api.services.restart("plan")
    assert plan.settled() == "execute complete"
    assert plan.files() == {"log": "1\n2\n3\n"}
    assert provider.hung_up.wait(30)
    assert (len(provider.requests), provider.requests[2].whole) == (4, provider.last.whole)
    assert plan.view.token_count == 360


def test_a_turn_is_stored_once_however_long_the_conversation(launch):
    plan = launch(strategy(), *[put(f"f{n}", "x" * 1000) for n in range(8)], "Done.")
    query = sa.select(sa.func.length(tables.turns.c.body)).filter_by(plan_id=plan.id)
    sizes = [size for (size,) in rows(plan.api.services, query)]
    assert len(sizes) == 10
    assert max(sizes) < 2000


@pytest.mark.parametrize(
    ("model", "environment", "reason", "remedy"),
    [
        ("", {}, "INVALID_ACTION", "Give it a `model`"),
        ("claude", {}, "INVALID_ACTION", "PROVIDER:NAME"),
        ("http://127.0.0.1/v1 m", {}, "INVALID_ACTION", "PROVIDER:NAME"),
        ("http://127.0.0.1/v1", {}, "PROVIDER_UNKNOWN", "no model provider 'http'"),
        ("other:m", {}, "PROVIDER_UNKNOWN", "set TAKEBACK_LLM_OTHER_URL"),
        (CLAUDE, {"ANTHROPIC_API_KEY": " "}, "MODEL_KEY_MISSING", "Set ANTHROPIC_API_KEY where"),
        ("openai:m", {"OPENAI_API_KEY": "two\nlines"}, "MODEL_KEY_MISSING", "OPENAI_API_KEY has a space"),
        ("openai:m", {"OPENAI_BASE_URL": "127.0.0.1:1"}, "PROVIDER_UNKNOWN", "OPENAI_BASE_URL must be"),
        ("openai:m", {"OPENAI_BASE_URL": "http://127.0.0.1:x"}, "PROVIDER_UNKNOWN", "OPENAI_BASE_URL must be"),
        ("openai:m", {"OPENAI_BASE_URL": "http://a:b@127.0.0.1"}, "PROVIDER_UNKNOWN", "no password"),
    ],
)
def test_a_model_that_cannot_be_called_is_refused_before_a_plan_is_made(
    launch, provider, monkeypatch, model, environment, reason, remedy
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with refused(reason, remedy):
        launch(model=model)
    assert provider.requests == []


def test_a_missing_or_outdated_extra_is_named(launch, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_ai.models.anthropic", None)
    assert launch(model=CLAUDE).view.error.reason == "EXTRA_MISSING"
    monkeypatch.setitem(sys.modules, "pydantic_ai", None)
    with refused("EXTRA_MISSING", "pip install"):
        launch()


def test_a_compatible_server_gets_nothing_that_is_meant_for_openai(launch, provider, monkeypatch):
    monkeypatch.delenv("TAKEBACK_LLM_HOME_LAB_KEY")
    monkeypatch.setenv("OPENAI_ORG_ID", "dummy-organization")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "x-gateway-key: dummy-gateway-key")
    assert launch(strategy(), "Done.").standing == "execute complete"
    assert "authorization" not in provider.last.headers
    assert "dummy" not in repr(provider.last.headers)
