"""Gemini CLI. It reads system settings only if root owns them, so its hooks go in the user's."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from takeback_client.programs import setup as setups
from takeback_client.programs.arguments import has_option, inserted
from takeback_client.programs.models import GEMINI
from takeback_client.programs.profile import HOOK_TIMEOUT_SECONDS, AgentProfile, Launch, command_hooks
from takeback_client.programs.settings import Settings, merged, read_json, read_variables
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason

_OTHER_COMMANDS = ("mcp", "extensions", "skills", "hooks")


def _configure(launch: Launch) -> None:
    setup = launch.setup
    folder = launch.users_folder
    from_file = read_variables(folder / ".env") or read_variables(Path.home() / ".env")
    variables = {**from_file, **os.environ}
    setup.pass_variables(variables, PROFILE.passed_variables)
    if variables.get("GOOGLE_GENAI_USE_VERTEXAI") == "true" and not launch.choice.url:
        raise InvalidArgumentError(
            Reason.MODEL_UNSUPPORTED,
            "The gateway cannot sign requests to Vertex AI. Unset GOOGLE_GENAI_USE_VERTEXAI, and use a key.",
        )
    launch.connect([GEMINI.with_variables(variables)], has_login=(folder / "oauth_creds.json").is_file())

    policy_folder = setups.POLICY_FOLDER / "gemini-cli"
    settings: Settings = {}
    for file in (policy_folder / "system-defaults.json", folder / "settings.json", policy_folder / "settings.json"):
        settings = merged(settings, read_json(file))
    ours = {
        "hooks": command_hooks(
            "BeforeTool", ("AfterTool", "AfterAgent"), timeout=HOOK_TIMEOUT_SECONDS * 1000, name="Takeback"
        ),
        "hooksConfig": {"enabled": True},
        "security": {
            "auth": {"selectedType": "oauth-personal" if launch.share_login else "gemini-api-key"},
            "toolSandboxing": False,
        },
        "tools": {"sandbox": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
    }
    setup.write_json("~/.gemini/settings.json", merged(setup.without_credentials(settings), ours))
    setup.copy(Path.home() / ".agents", "~/.agents", ["skills"])


def _resume(argv: Sequence[str]) -> Sequence[str]:
    if has_option(argv, "-r", "--resume", "--session-id") or set(argv[1:2]) & set(_OTHER_COMMANDS):
        return ()
    return inserted(argv, 1, "--resume", "latest")


PROFILE = AgentProfile(
    name="gemini",
    configure=_configure,
    resume=_resume,
    install="npm install -g @google/gemini-cli",
    has_hooks=True,
    folder=".gemini",
    copied=("*.md", "keybindings.json", "commands", "policies", "agents", "hooks", "skills", "extensions/*"),
    instructions="GEMINI.md",
    passed_variables=("GEMINI_MODEL", "GEMINI_SYSTEM_MD", "GOOGLE_CLOUD_PROJECT", "GOOGLE_GENAI_API_VERSION"),
    env={"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_CLI_NO_RELAUNCH": "true", "GEMINI_SANDBOX": "false"},
    conversation_folders=(".gemini/tmp",),
    login_file=".gemini/oauth_creds.json",
    login_hosts=("cloudcode-pa.googleapis.com", "oauth2.googleapis.com", "www.googleapis.com"),
)
