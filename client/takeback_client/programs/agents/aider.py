"""aider. It has no hooks, so its model requests are the boundaries between decisions."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from takeback_client.programs import models
from takeback_client.programs.arguments import has_option, inserted, option_values
from takeback_client.programs.profile import AgentProfile, Launch
from takeback_client.programs.settings import Settings, read_variables, read_yaml, text
from takeback_shared.contracts.programs import HOME_PLACEHOLDER

# In the order in which aider chooses a model, if the user names none.
_PROVIDERS = (
    replace(models.OPENROUTER, url_variables=["OPENROUTER_API_BASE"]),
    replace(models.ANTHROPIC, url_variables=["ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"]),
    replace(models.DEEPSEEK, url_variables=["DEEPSEEK_API_BASE"]),
    models.OPENAI,
    replace(models.GEMINI, url=f"{models.GEMINI.url}/v1beta", url_variables=["GEMINI_API_BASE"]),
    replace(models.GROQ, url_variables=["GROQ_API_BASE"]),
    replace(models.MISTRAL, url_variables=["MISTRAL_API_BASE"]),
    replace(models.XAI, url_variables=["XAI_API_BASE"]),
)
_PROVIDER_BY_MODEL = {
    "anthropic": "claude|sonnet|opus|haiku",
    "openai": r"gpt|o\d|4o",
    "gemini": "gemini|flash",
    "deepseek": "deepseek|r1",
}
_MODEL_OPTIONS = ("openai-api-key", "anthropic-api-key", "openai-api-base")
_CONVERSATION = ".aider/conversation"


def _configure(launch: Launch) -> None:
    setup = launch.setup
    home = Path.home()
    config = read_yaml(home / ".aider.conf.yml")
    variables = {**os.environ, **read_variables(home / ".aider/oauth-keys.env"), **read_variables(home / ".env")}
    variables |= _take_variables(config)
    for option in _MODEL_OPTIONS:
        name = option.upper().replace("-", "_")
        value = variables.pop(f"AIDER_{name}", None) or config.get(option)
        config.pop(option, None)
        if value:
            variables[name] = str(value)
    setup.pass_variables(variables, ["AIDER_*"])
    setup.env |= _ENV
    model = [text(config, "model"), variables.get("AIDER_MODEL", ""), *option_values(launch.argv, "--model")]
    named = next(filter(None, reversed(model)), "")
    launch.connect([each.with_variables(variables) for each in _PROVIDERS], _provider_of(named))
    setup.write_json("~/.aider.conf.yml", setup.without_credentials(config))  # JSON is YAML too.
    # Without a recent list of prices it fetches one, and complains. With this one it uses its library's.
    setup.write_json("~/.aider/caches/model_prices_and_context_window.json", {"none": {}})
    setup.copy(home, "~", [".aider.model.metadata.json", ".aider.model.settings.yml"])


def _take_variables(config: Settings) -> dict[str, str]:
    """Those of `set-env` and `api-key`, which would lead past the gateway if they stayed in the settings."""
    variables = {}
    for option, template in (("set-env", "{}"), ("api-key", "{}_API_KEY")):
        given = config.pop(option, None) or []
        for pair in given if isinstance(given, list) else [given]:
            name, _, value = str(pair).partition("=")
            variables[template.format(name.strip().upper())] = value.strip()
    return variables


def _provider_of(model: str) -> str:
    if "/" in model:
        return model.partition("/")[0]
    return next((name for name, pattern in _PROVIDER_BY_MODEL.items() if re.match(pattern, model)), "")


def _resume(argv: Sequence[str]) -> Sequence[str]:
    if has_option(argv, "--restore-chat-history", "--no-restore-chat-history"):
        return ()
    return inserted(argv, 1, "--restore-chat-history")


_ENV = {
    "AIDER_CHAT_HISTORY_FILE": f"{HOME_PLACEHOLDER}/{_CONVERSATION}/chat.md",
    "AIDER_INPUT_HISTORY_FILE": f"{HOME_PLACEHOLDER}/{_CONVERSATION}/input.txt",
    "AIDER_CHECK_UPDATE": "false",
    "AIDER_SHOW_RELEASE_NOTES": "false",
    "AIDER_ANALYTICS": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}

PROFILE = AgentProfile(
    name="aider",
    configure=_configure,
    resume=_resume,
    install="uv tool install aider-chat",
    conversation_folders=(_CONVERSATION,),
)
