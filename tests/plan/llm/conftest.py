import os

import pytest

from tests.plan.llm.provider import Provider
from tests.support.plans import PlanHandle


@pytest.fixture(autouse=True)
def provider(monkeypatch):
    """Every provider's address is this server's, and every key a dummy."""
    server = Provider()
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_"))]:
        monkeypatch.delenv(name)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    yield server
    server.close()


@pytest.fixture
def launch(request, provider):
    """Scripts the model's answers, and starts a plan that it drives."""

    def start(*answers, api=None, model="home-lab:small", rules=(), profile="auto", detach=False, **project):
        api = api or request.getfixturevalue("api")
        provider.will(*answers)
        name, folder = api.project(**project)
        action = api.action(
            actor={"type": "ACTOR_TYPE_LLM", "model": model},
            prompt="Greet them.",
            arguments=[{"name": "who", "default_value": "Ada", "description": "Whom to greet"}],
            invariants=rules,
        )
        profile = profile if isinstance(profile, str) else api.profile(**profile)
        made = api.CreatePlan(action=action, projects=[name], automation_profile=profile, detach=detach)
        return PlanHandle(api, made.plan.plan_id, name, folder)

    return start
