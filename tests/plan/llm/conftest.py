import os

import pytest

from tests.plan.llm.provider import Provider
from tests.plan.pilot import Flight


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

    def start(*answers, pilot=None, model="home-lab:small", rules=(), profile="auto", detach=False, **project):
        pilot = pilot or request.getfixturevalue("pilot")
        provider.will(*answers)
        name, folder = pilot.project(**project)
        action = pilot.action(
            actor={"type": "ACTOR_TYPE_LLM", "model": model},
            prompt="Greet them.",
            arguments=[{"name": "who", "default_value": "Ada", "description": "Whom to greet"}],
            invariants=rules,
        )
        profile = profile if isinstance(profile, str) else pilot.profile(**profile)
        made = pilot.CreatePlan(action=action, projects=[name], automation_profile=profile, detach=detach)
        return Flight(pilot, made.plan.plan_id, name, folder)

    return start
