"""A program that has no profile of its own. It gets a gateway only if the caller says something about a model."""

from __future__ import annotations

import os

from takeback_client.programs.models import ANTHROPIC, GEMINI, OPENAI, ModelChoice
from takeback_client.programs.profile import AgentProfile, Launch
from takeback_shared.contracts.programs import STAND_IN_KEY


def _configure(launch: Launch) -> None:
    if launch.choice == ModelChoice():
        return
    launch.connect([each.with_variables(os.environ) for each in (OPENAI, ANTHROPIC, GEMINI)], OPENAI.name)
    if launch.choice.key_variable:
        launch.setup.env[launch.choice.key_variable] = STAND_IN_KEY


PROFILE = AgentProfile(name="program", configure=_configure)
