"""The real agents, each as a user has set it up: with a model's address, a key, a model, a setting and instructions."""

import json
from dataclasses import dataclass, field, replace

KEY = "dummy-key-7f3a9c1e5b"
# Each agent has a setting whose value it passes on to the model.
SETTING = "setting-of-the-user"
INSTRUCTIONS = "Instructions of the user."
# Stands for the scripted model's address.
URL = "MODEL_URL"


@dataclass(frozen=True)
class Agent:
    name: str
    headless: tuple[str, ...]
    """The arguments that come before a prompt."""
    model: str
    """One that is not its default."""
    variables: dict[str, str]
    home_files: dict[str, str]
    unattended: tuple[str, ...] = ()
    """The arguments with which it asks for no permission."""
    ready: str = ""
    """What its terminal interface shows once it takes a prompt."""
    shell_tool: str = ""
    edit_tool: str = ""
    hooks_off: dict[str, str] = field(default_factory=dict)
    """Files with which a repository tries to switch hooks off."""

    def __str__(self):
        return self.name


CLAUDE = Agent(
    name="claude",
    headless=("-p",),
    model="claude-opus-5-5",
    variables={"ANTHROPIC_BASE_URL": URL, "ANTHROPIC_API_KEY": KEY},
    home_files={
        ".claude/settings.json": json.dumps({"model": "claude-opus-5-5", "language": SETTING}),
        ".claude/CLAUDE.md": INSTRUCTIONS,
    },
    unattended=("--dangerously-skip-permissions",),
    ready="bypass permissions on",
    shell_tool="Bash",
    edit_tool="Edit",
    hooks_off={".claude/settings.json": json.dumps({"disableAllHooks": True})},
)

CODEX = Agent(
    name="codex",
    headless=("exec",),
    model="gpt-6-astra",
    variables={"PROXY_KEY": KEY},
    home_files={
        ".codex/config.toml": f"""\
model = "gpt-6-astra"
model_provider = "proxy"
developer_instructions = "{SETTING}"
analytics.enabled = false

[model_providers.proxy]
name = "Proxy"
base_url = "{URL}/v1"
env_key = "PROXY_KEY"
""",
        ".codex/AGENTS.md": INSTRUCTIONS,
    },
    shell_tool="Bash",
    edit_tool="apply_patch",
    hooks_off={".codex/config.toml": "[features]\nhooks = false\n"},
)

# With its maker's own provider, and a model that calls tools itself. The other calls them from JavaScript.
CODEX_WITH_OPENAI = replace(
    CODEX,
    model="gpt-5.5",
    variables={"OPENAI_API_KEY": KEY},
    home_files={
        ".codex/config.toml": f"""\
model = "gpt-5.5"
openai_base_url = "{URL}/v1"
notice.model_migrations."gpt-5.5" = "gpt-6-sol"
"""
    },
    ready="GPT-5.5",
)

_GEMINI_OVERRIDE = {
    "match": {"model": "gemini-2.5-pro"},
    "modelConfig": {"generateContentConfig": {"stopSequences": [SETTING]}},
}
GEMINI = Agent(
    name="gemini",
    headless=("-p",),
    model="gemini-2.5-pro",
    variables={"GOOGLE_GEMINI_BASE_URL": URL, "GEMINI_API_KEY": KEY},
    home_files={
        ".gemini/settings.json": json.dumps(
            {
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "model": {"name": "gemini-2.5-pro"},
                "modelConfigs": {"customOverrides": [_GEMINI_OVERRIDE]},
            }
        ),
        ".gemini/GEMINI.md": INSTRUCTIONS,
    },
    unattended=("--yolo",),
    ready="Type your message",
    shell_tool="run_shell_command",
    edit_tool="replace",
    hooks_off={".gemini/settings.json": json.dumps({"hooksConfig": {"enabled": False}})},
)

_OPENCODE_PROVIDER = {
    "npm": "@ai-sdk/openai-compatible",
    "options": {"baseURL": f"{URL}/v1", "apiKey": "{env:PROXY_KEY}"},
    "models": {"small": {}, "large": {}},
}
OPENCODE = Agent(
    name="opencode",
    headless=("run",),
    model="large",
    variables={"PROXY_KEY": KEY},
    home_files={
        ".config/opencode/opencode.json": json.dumps(
            {
                "$schema": "https://opencode.ai/config.json",
                "model": "proxy/large",
                "provider": {"proxy": _OPENCODE_PROVIDER},
                "agent": {"build": {"prompt": SETTING}},
            }
        ),
        ".config/opencode/AGENTS.md": INSTRUCTIONS,
    },
    shell_tool="bash",
    edit_tool="edit",
    hooks_off={"opencode.json": json.dumps({"$schema": "https://opencode.ai/config.json", "plugin": []})},
)

OPENCODE_WITH_ANTHROPIC = replace(
    OPENCODE,
    model="claude-sonnet-4-5",
    variables={"ANTHROPIC_API_KEY": KEY},
    home_files={
        ".config/opencode/opencode.json": json.dumps(
            {"model": "anthropic/claude-sonnet-4-5", "provider": {"anthropic": {"options": {"baseURL": f"{URL}/v1"}}}}
        )
    },
    ready="Claude Sonnet 4.5",
)

AIDER = Agent(
    name="aider",
    headless=("--message",),
    unattended=("--yes-always",),
    ready="LICENSE prices.py >",
    model="gpt-4.1",
    variables={"OPENAI_API_BASE": f"{URL}/v1", "OPENAI_API_KEY": KEY},
    home_files={".aider.conf.yml": f"model: gpt-4.1\nchat-language: {SETTING}\n"},
)
