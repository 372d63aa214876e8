"""Where providers differ from one another."""

import pytest

from tests.plan.llm.provider import Fails, Says, put, shell, strategy

CLAUDE = "anthropic:claude-sonnet-5-5"
LIMITED = {"limits": {"max_tokens": 1000}}


def limits_sent(provider):
    return [{key: value for key, value in each.body.items() if key.startswith("max_")} for each in provider.requests]


def test_a_compatible_server_gets_the_output_limit_by_the_name_that_ollama_reads(launch, provider):
    launch(strategy(), "Done.", profile=LIMITED)
    assert limits_sent(provider) == [{"max_tokens": 1000}, {"max_tokens": 880}]


def test_a_compatible_server_that_refuses_that_name_gets_the_other(launch, provider):
    refusal = Fails(400, {"error": {"message": "Unsupported parameter: 'max_tokens'"}})
    assert launch(refusal, strategy(), refusal, "Done.", profile=LIMITED).standing == "execute complete"
    assert limits_sent(provider)[:2] == [{"max_tokens": 1000}, {"max_completion_tokens": 1000}]


def test_text_that_is_only_whitespace_is_never_sent_to_anthropic(launch, provider):
    answers = [Says([strategy()], text="\n\n"), Says(text=" "), Says([shell("echo")], text="\t", thinking="Hm")]
    assert launch(*answers, "Done.", model=CLAUDE).standing == "execute complete"
    assert provider.last.results == ["[The output is only whitespace.]"]


@pytest.mark.parametrize("model", [CLAUDE, "home-lab:small"])
def test_an_answer_that_fills_the_context_window_stops_the_plan_for_that_reason(launch, provider, model):
    plan = launch(strategy(), Says([put("half")], ending="model_context_window_exceeded"), model=model)
    assert (plan.standing, plan.view.error.reason) == ("execute errored", "MODEL_CONTEXT_FULL")
    assert len(provider.requests) == 2
    assert plan.view.token_count == 240
    assert plan.files() == {}
