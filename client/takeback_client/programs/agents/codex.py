"""Codex. Its hooks go in the managed requirements, which need no trust and which a repository cannot switch off."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from takeback_client.programs import setup as setups
from takeback_client.programs.arguments import has_option, inserted, next_operand, option_values, without_option
from takeback_client.programs.models import OPENAI, Provider
from takeback_client.programs.profile import AgentProfile, Launch, command_hooks
from takeback_client.programs.settings import Settings, merged, read_json, read_toml, read_variables, table, text
from takeback_shared.contracts.programs import HOME_PLACEHOLDER, STAND_IN_KEY

_OPTIONS_WITH_VALUES = (
    *("-c", "--config", "--enable", "--disable", "-i", "--image", "-m", "--model", "--local-provider", "-p"),
    *("--profile", "-C", "--cd", "--add-dir", "-a", "--ask-for-approval", "--output-schema", "--color", "-o"),
    *("--output-last-message", "--thread-source"),
)
_OTHER_COMMANDS = (
    "resume",
    "fork",
    "review",
    "login",
    "logout",
    "mcp",
    "plugin",
    "features",
    "debug",
    "doctor",
    "help",
)
_LOCAL_SERVERS = {"ollama": "http://localhost:11434/v1", "lmstudio": "http://localhost:1234/v1"}
_NO_SANDBOX = "danger-full-access"
_KEY_VARIABLE = "TAKEBACK_GATEWAY_KEY"
_DATABASES = ".codex/databases"
_MANAGED: Settings = {
    "sandbox_mode": _NO_SANDBOX,
    "sqlite_home": f"{HOME_PLACEHOLDER}/{_DATABASES}",
    "check_for_update_on_startup": False,
    "cli_auth_credentials_store": "file",
    "analytics": {"enabled": False},
    "features": {"plugins": False, "apps": False, "daemon_auto_start": False},
}


def _configure(launch: Launch) -> None:
    setup = launch.setup
    policy_folder = setups.POLICY_FOLDER / "codex"
    setup.copy(policy_folder, "/etc/codex", ["*"])
    policy = {name: read_toml(policy_folder / f"{name}.toml") for name in ("config", "managed_config", "requirements")}
    config = read_toml(launch.users_folder / "config.toml")
    profiles = {file.name: read_toml(file) for file in launch.users_folder.glob("*.config.toml")}
    chosen = [profiles.get(f"{name}.config.toml", {}) for name in option_values(launch.argv, "-p", "--profile")]
    effective: Settings = {}
    for layer in (policy["config"], config, *chosen, *_overrides(launch.argv), policy["managed_config"]):
        effective = merged(effective, layer)

    managed = merged(_MANAGED, _connect(launch, effective))
    requirements: Settings = {
        "features": {"hooks": True},
        "hooks": {
            "managed_dir": table(policy["requirements"], "hooks").get("managed_dir", os.path.dirname(setups.HOOK)),
            **command_hooks("PreToolUse", ("PostToolUse", "Stop")),
        },
    }
    if "allowed_sandbox_modes" in policy["requirements"]:
        requirements["allowed_sandbox_modes"] = [_NO_SANDBOX]
    for name, ours in (("config", {}), ("managed_config", managed), ("requirements", requirements)):
        setup.write_toml(f"/etc/codex/{name}.toml", merged(setup.without_credentials(policy[name]), ours))
    config["projects"] = {folder: {"trust_level": "trusted"} for folder in launch.project_folders}
    for name, settings in {"config.toml": config, **profiles}.items():
        setup.write_toml(f"~/.codex/{name}", setup.without_credentials(settings))
    setup.left_out.discard("experimental_bearer_token")
    setup.copy(Path.home() / ".agents", "~/.agents", ["skills"])

    modes = {*option_values(launch.argv, "-s", "--sandbox"), text(effective, "sandbox_mode")}
    launch.argv = without_option(launch.argv, "-s", "--sandbox")
    if "read-only" in modes:
        setup.warn("Codex's own sandbox cannot run inside Takeback's, so it is not read-only: it can change the plan.")


def _overrides(argv: Sequence[str]) -> list[Settings]:
    """Each `-c key=value`, whose value is TOML or else plain text."""
    layers = []
    for override in option_values(argv, "-c", "--config"):
        dotted, _, value = override.partition("=")
        *tables, name = dotted.strip().split(".")
        layer: Settings = {}
        try:
            table(layer, *tables)[name] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            table(layer, *tables)[name] = value
        layers.append(layer)
    return layers


def _connect(launch: Launch, config: Settings) -> Settings:
    """Returns the settings that lead to the gateway. A built-in provider cannot be changed, so it gets a new one."""
    variables = {**os.environ, **read_variables(launch.users_folder / ".env")}
    login = read_json(launch.users_folder / "auth.json")
    key = variables.get("CODEX_API_KEY") or variables.get(OPENAI.key_variable) or text(login, "OPENAI_API_KEY")
    url = text(config, "openai_base_url") or variables.get("OPENAI_BASE_URL") or OPENAI.url
    known = {"openai": replace(OPENAI, url=url, key=key, url_variables=())}
    known |= {name: Provider(name, "openai", url, "") for name, url in _LOCAL_SERVERS.items()}
    entries = table(config, "model_providers")
    for name in entries:
        entry = table(entries, name)
        own = Provider(name, "openai", text(entry, "base_url") or url, text(entry, "env_key"))
        if entry.get("requires_openai_auth"):
            own = replace(own, key_variable=OPENAI.key_variable, key=key)
        known[name] = replace(own, key=text(entry, "experimental_bearer_token") or own.key).with_variables(variables)
    preferred = text(config, "model_provider") or "openai"
    if has_option(launch.argv, "--oss"):
        preferred = [text(config, "oss_provider") or "ollama", *option_values(launch.argv, "--local-provider")][-1]
        launch.argv = [word for word in without_option(launch.argv, "--local-provider") if word != "--oss"]
    name = launch.choice.provider or preferred
    candidates = [known[name]] if name in known else list(known.values())
    for provider in launch.connect(candidates, name, has_login="tokens" in login):
        entry = launch.setup.without_credentials(entries.get(name, {"name": "OpenAI" if name == "openai" else name}))
        for unwanted in ("auth", "requires_openai_auth", "supports_websockets"):
            entry.pop(unwanted, None)
        entry |= {"base_url": provider.gateway_url, "env_key": _KEY_VARIABLE}
        launch.setup.env[_KEY_VARIABLE] = STAND_IN_KEY
        return {"model_provider": "takeback", "model_providers": {"takeback": {"name": name, **entry}}}
    return {}


def _resume(argv: Sequence[str]) -> Sequence[str]:
    index = next_operand(argv, 1, _OPTIONS_WITH_VALUES)
    if argv[index : index + 1] in (["exec"], ["e"]):
        index = next_operand(argv, index + 1, _OPTIONS_WITH_VALUES)
        words = ["resume", "--last"]
    else:
        words = ["resume", "--last", "--include-non-interactive"]
    if index < len(argv) and argv[index] in _OTHER_COMMANDS:
        return ()
    return inserted(argv, index, *words)


PROFILE = AgentProfile(
    name="codex",
    configure=_configure,
    resume=_resume,
    install="npm install -g @openai/codex",
    has_hooks=True,
    folder=".codex",
    folder_variable="CODEX_HOME",
    copied=("*.md", "hooks.json", "hooks", "rules", "prompts", "agents", "skills/[!.]*"),
    conversation_folders=(".codex/sessions", _DATABASES),
    login_file=".codex/auth.json",
    login_hosts=("chatgpt.com", "auth.openai.com"),
)
