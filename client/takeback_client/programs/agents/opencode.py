"""opencode. Its hooks are a plugin, named in the managed settings, which beat a repository's."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from takeback_client.programs import models
from takeback_client.programs import setup as setups
from takeback_client.programs.arguments import has_option, inserted, next_operand, option_values
from takeback_client.programs.models import Provider
from takeback_client.programs.profile import AgentProfile, Launch
from takeback_client.programs.settings import Settings, merged, parse_json, parse_settings, read_json, table, text
from takeback_shared.contracts.programs import HOME_PLACEHOLDER, STAND_IN_KEY

_BUILT_IN = (
    replace(models.ANTHROPIC, url=f"{models.ANTHROPIC.url}/v1"),
    replace(models.OPENAI, url_variables=["OPENAI_BASE_URL"]),
    Provider("google", "gemini", f"{models.GEMINI.url}/v1beta", "GOOGLE_GENERATIVE_AI_API_KEY"),
    *(models.OPENROUTER, models.DEEPSEEK, models.GROQ, models.MISTRAL, models.XAI),
)
_API_BY_PACKAGE = {"@ai-sdk/anthropic": "anthropic", "@ai-sdk/google": "gemini"}
_FILES = ("config.json", "opencode.json", "opencode.jsonc")
_OPTIONS_WITH_VALUES = ("-m", "--model", "--prompt", "--agent", "--log-level", "--port", "--hostname")
_CONVERSATION = ".local/share/opencode/conversation"
_PLUGIN = "/etc/opencode/takeback.js"


def _configure(launch: Launch) -> None:
    setup = launch.setup
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "opencode"
    setup.copy(folder, "~/.config/opencode", _COPIED)
    setup.copy(Path.home() / ".claude", "~/.claude", ["CLAUDE.md"])
    setup.copy(Path.home() / ".agents", "~/.agents", ["skills"])
    if not launch.remote:  # It downloads this program if it finds none, and cannot search without it.
        setup.copy(Path.home() / ".cache/opencode", "~/.cache/opencode", ["bin/rg"])
    named = [Path(name) for name in [os.environ.get("OPENCODE_CONFIG")] if name]
    config = _read_all([*(folder / name for name in _FILES), *named])
    inline = parse_settings(os.environ.get("OPENCODE_CONFIG_CONTENT", ""), parse_json, "OPENCODE_CONFIG_CONTENT")
    config = merged(config, inline)
    policy = _read_all([setups.POLICY_FOLDER / "opencode" / name for name in _FILES])
    effective = merged(config, policy)

    login_file = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "opencode/auth.json"
    logins = read_json(login_file)
    if launch.share_login and logins:
        launch.login = login_file.read_bytes()
        setup.env["XDG_DATA_HOME"] = f"{HOME_PLACEHOLDER}/.local/share"
    model = [text(effective, "model"), *option_values(launch.argv, "-m", "--model")][-1]
    has_login = any(table(logins, name).get("type") == "oauth" for name in logins)
    providers = launch.connect(_providers(effective, logins, folder), model.partition("/")[0], has_login=has_login)

    ours: Settings = {"plugin": [f"file://{_PLUGIN}"], "autoupdate": False, "share": "disabled"}
    for provider in providers:
        table(ours, "provider", provider.name)["options"] = {"baseURL": provider.gateway_url, "apiKey": STAND_IN_KEY}
    managed = merged(setup.without_credentials(policy), ours)
    if providers:
        allowed = effective.get("enabled_providers")
        managed["enabled_providers"] = [each.name for each in providers if allowed is None or each.name in allowed]
    setup.write_json("/etc/opencode/opencode.json", managed)
    setup.write(_PLUGIN, files("takeback_client.programs").joinpath("scripts/opencode_plugin.js").read_bytes())
    setup.write_json("~/.config/opencode/opencode.json", setup.without_credentials(config))
    setup.left_out.discard("apiKey")


def _read_all(paths: Sequence[Path]) -> Settings:
    config: Settings = {}
    for path in paths:
        config = merged(config, read_json(path))
    return config


def _providers(config: Settings, logins: Settings, folder: Path) -> list[Provider]:
    known = {each.name: each.with_variables(os.environ) for each in _BUILT_IN}
    entries = table(config, "provider")
    for name in entries:
        entry = table(entries, name)
        options = table(entry, "options")
        url = _expanded(text(options, "baseURL") or text(entry, "api"), folder)
        key = text(options, "apiKey")
        variable = next(iter([*re.findall(r"\{env:(\w+)\}", key), *entry.get("env", ())]), "")
        api = _API_BY_PACKAGE.get(text(entry, "npm"), "openai")
        base = known.get(name, Provider(name, api, url, ""))
        if url or name in known:
            found_key = _expanded(key, folder) or os.environ.get(variable) or base.key
            known[name] = replace(base, url=url or base.url, key_variable=variable or base.key_variable, key=found_key)
    return [replace(each, key=each.key or text(table(logins, each.name), "key")) for each in known.values()]


def _expanded(setting: str, folder: Path) -> str:
    """With the values of `{env:NAME}` and `{file:PATH}`."""

    def value(found: re.Match[str]) -> str:
        if found[1] == "env":
            return os.environ.get(found[2], "")
        return (folder / os.path.expanduser(found[2])).read_text().strip()

    return re.sub(r"\{(env|file):([^}]+)\}", value, setting)


def _resume(argv: Sequence[str]) -> Sequence[str]:
    if has_option(argv, "-c", "--continue", "-s", "--session"):
        return ()
    index = next_operand(argv, 1, _OPTIONS_WITH_VALUES)
    operand = argv[index] if index < len(argv) else "."
    if operand == "run":
        return inserted(argv, index + 1, "--continue")
    is_project = operand.startswith(".") or "/" in operand
    return inserted(argv, 1, "--continue") if is_project else ()


_COPIED = ("*.md", "tui.json*", "agent*", "command*", "mode*", "prompts", "themes", "tool*", "plugin*", "skill*")

PROFILE = AgentProfile(
    name="opencode",
    configure=_configure,
    resume=_resume,
    install="npm install -g opencode-ai",
    has_hooks=True,
    passed_variables=("OPENCODE_DISABLE_*", "OPENCODE_ENABLE_*", "OPENCODE_EXPERIMENTAL*", "OPENCODE_PERMISSION"),
    env={
        "OPENCODE_DB": f"{HOME_PLACEHOLDER}/{_CONVERSATION}/opencode.db",
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
        "npm_config_offline": "true",
    },
    conversation_folders=(_CONVERSATION,),
    login_file=".local/share/opencode/auth.json",
    login_hosts=("chatgpt.com", "auth.openai.com", "api.githubcopilot.com", "opencode.ai"),
)
