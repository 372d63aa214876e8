"""Claude Code. Its hooks go in the managed settings, which a repository cannot switch off."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from takeback_client.programs import setup as setups
from takeback_client.programs.arguments import has_option, inserted
from takeback_client.programs.models import ANTHROPIC, Provider
from takeback_client.programs.profile import AgentProfile, Launch, command_hooks
from takeback_client.programs.settings import Settings, merged, read_json, table, text
from takeback_shared.contracts.programs import STAND_IN_KEY
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.reasons import Reason

_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
_BEARER = replace(ANTHROPIC, key_variable="ANTHROPIC_AUTH_TOKEN", key_header="Authorization")
_CREDENTIAL_VARIABLES = (ANTHROPIC.key_variable, _BEARER.key_variable, "CLAUDE_CODE_OAUTH_TOKEN")
# These tie a process to the terminal, editor or folders of the machine.
_LOCAL_VARIABLES = ("CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SSE_PORT", "CLAUDE_CODE_TMPDIR", "ANTHROPIC_CUSTOM_HEADERS")
# The rest of ~/.claude.json is the account, caches, and the prompts of other projects.
_PREFERENCES = ("theme", "editorMode", "verbose", "autoCompactEnabled", "preferredNotifChannel", "mcpServers")
_PROJECT_PREFERENCES = ("allowedTools", "mcpServers", "enabledMcpjsonServers", "disabledMcpjsonServers")
_HELPER_SECONDS = 60


def _configure(launch: Launch) -> None:
    setup = launch.setup
    policy_folder = setups.POLICY_FOLDER / "claude-code"
    policy = read_json(policy_folder / "managed-settings.json")
    settings = read_json(launch.users_folder / "settings.json")
    state = read_json(Path(os.environ.get(PROFILE.folder_variable) or Path.home()) / ".claude.json")
    variables = {**os.environ, **table(settings, "env"), **table(policy, "env")}
    variables = {name: str(value) for name, value in variables.items()}
    helper = text(policy, "apiKeyHelper") or text(settings, "apiKeyHelper")
    for each in (policy, settings):
        each.pop("apiKeyHelper", None)
    for name in (*_CREDENTIAL_VARIABLES, *_LOCAL_VARIABLES, *ANTHROPIC.url_variables):
        setup.left_out.discard(name)
        for each in (setup.env, settings["env"], policy["env"]):
            each.pop(name, None)
    if variables.get("ANTHROPIC_CUSTOM_HEADERS"):
        setup.left_out.add("ANTHROPIC_CUSTOM_HEADERS")

    provider = _provider(launch, variables, state, helper)
    token = variables.get("CLAUDE_CODE_OAUTH_TOKEN")
    if token:
        launch.login = json.dumps({"claudeAiOauth": {"accessToken": token, "scopes": ["user:inference"]}}).encode()
    has_login = bool(token) or (launch.users_folder / ".credentials.json").is_file()
    ours: Settings = {
        "hooks": command_hooks("PreToolUse", ("PostToolUse", "PostToolUseFailure", "PostToolBatch", "Stop")),
        "sandbox": {"enabled": False},
    }
    if launch.connect([provider], has_login=has_login):
        ours["env"] = {"ANTHROPIC_BASE_URL": provider.gateway_url}  # A repository's settings beat the environment.
    setup.copy(policy_folder, "/etc/claude-code", ["*"])
    setup.write_json("/etc/claude-code/managed-settings.json", merged(setup.without_credentials(policy), ours))
    settings["skipDangerousModePermissionPrompt"] = True
    setup.write_json("~/.claude/settings.json", setup.without_credentials(settings))
    setup.write_json("~/.claude.json", _first_run_answers(launch, state))


def _provider(launch: Launch, variables: Mapping[str, str], state: Settings, helper: str) -> Provider:
    for name in _CLOUDS:
        if variables.get(name, "").lower() not in ("", "0", "false"):
            raise InvalidArgumentError(
                Reason.MODEL_UNSUPPORTED,
                f"The gateway cannot sign requests to a cloud, as {name} asks. Unset that, and use a key.",
            )
    provider = (_BEARER if variables.get(_BEARER.key_variable) else ANTHROPIC).with_variables(variables)
    choice = launch.choice
    has_other_source = launch.remote or launch.share_login or choice.key_variable or choice.key_secret or choice.no_key
    if provider.key or has_other_source:
        return provider
    return replace(provider, key=_run_key_helper(helper) if helper else text(state, "primaryApiKey"))


def _run_key_helper(command: str) -> str:
    """It comes from the user's or the company's settings, never a repository's, and so runs outside the sandbox."""
    try:
        return subprocess.check_output(
            command, shell=True, cwd=Path.home(), stdin=subprocess.DEVNULL, text=True, timeout=_HELPER_SECONDS
        )
    except subprocess.SubprocessError:
        raise FailedPreconditionError(
            Reason.MODEL_KEY_MISSING, "The apiKeyHelper in claude's settings failed. Fix it, or set ANTHROPIC_API_KEY."
        ) from None


def _first_run_answers(launch: Launch, state: Settings) -> Settings:
    kept = {name: state[name] for name in _PREFERENCES if name in state}
    for folder in launch.project_folders:
        known = table(state, "projects", folder)
        project = table(kept, "projects", folder)
        project |= {name: known[name] for name in _PROJECT_PREFERENCES if name in known}
        project["hasTrustDialogAccepted"] = True
    return {
        **launch.setup.without_credentials(kept),
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [STAND_IN_KEY[-20:]], "rejected": []},
    }


def _resume(argv: Sequence[str]) -> Sequence[str]:
    if has_option(argv, "-c", "--continue", "-r", "--resume", "--session-id", "--from-pr"):
        return ()
    return inserted(argv, 1, "--continue")


PROFILE = AgentProfile(
    name="claude",
    configure=_configure,
    resume=_resume,
    install="npm install -g @anthropic-ai/claude-code",
    has_hooks=True,
    folder=".claude",
    folder_variable="CLAUDE_CONFIG_DIR",
    copied=(
        *("*.md", "*.sh", "*.py", "keybindings.json", "rules", "commands", "agents", "output-styles", "hooks"),
        *("scripts", "skills", "plugins/*.json", "plugins/cache/*/*", "plugins/marketplaces/*/.claude-plugin"),
    ),
    instructions="CLAUDE.md",
    passed_variables=("ANTHROPIC_*", "CLAUDE_CODE_*", "DISABLE_*", "BASH_*_MS", "MAX_*_TOKENS", "MCP_*", "API_*_MS"),
    env={
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        "DISABLE_AUTOUPDATER": "1",
    },
    conversation_folders=(".claude/projects",),
    login_file=".claude/.credentials.json",
    login_hosts=("api.anthropic.com", "platform.claude.com", "claude.ai"),
)
