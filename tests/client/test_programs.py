"""What each agent starts with, given a user's variables and settings. No agent runs here."""

import json
import os
import tomllib

import pytest

from takeback_client import TakebackError, programs
from takeback_client.programs import ModelChoice, setup
from takeback_client.programs.credentials import LEFT_OUT, without_assignments, without_credentials
from takeback_shared.contracts.programs import STAND_IN_KEY, wrapping_problem
from tests.support.sandboxes import make_folder, walk

KEY = "the-real-key-of-the-user"
OTHER_SECRET = "another-credential"
URL = "http://127.0.0.1:9"
AGENTS = ["claude", "codex", "gemini", "opencode", "aider"]
KEY_VARIABLES = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty environment and home, with a file on PATH for each agent."""
    folder = make_folder(tmp_path / "me", {f"bin/{name}": "" for name in [*AGENTS, "bash", "zsh", "My Tool.py"]})
    for program in folder.glob("bin/*"):
        program.chmod(0o755)
    for name in set(os.environ) - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("PATH", str(folder / "bin"))
    monkeypatch.setattr(setup, "POLICY_FOLDER", tmp_path / "etc")
    return folder


@pytest.fixture
def keys(monkeypatch):
    for name in KEY_VARIABLES:
        monkeypatch.setenv(name, KEY)


def prepared(command, **options):
    """It checks that no credential is anywhere but among the setup's keys."""
    program = programs.agent(command.split(), project_folders=["/shop"], **options)
    assert wrapping_problem(program.step()) == ""
    visible = repr(program) + str(program.step()) + str(list(program.setup.files)) + str(program.setup.env)
    assert KEY not in visible
    assert OTHER_SECRET not in visible
    return program


def files_of(program):
    return {file.path: file.content.decode(errors="replace") for file in program.setup.files}


def settings_of(program, path):
    return (tomllib.loads if path.endswith(".toml") else json.loads)(files_of(program)[path])


def models_of(program):
    return {model.name: (model.url, program.setup.keys.get(model.name)) for model in program.wrapping.models}


def refusal(command, **options):
    with pytest.raises(TakebackError) as failure:
        programs.agent(command.split(), **options)
    assert KEY not in failure.value.message
    return f"{failure.value.reason}: {failure.value.message}"


@pytest.mark.usefixtures("keys")
@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_is_led_to_the_gateway_and_gets_no_key(name, home):
    before = walk(home)
    program = prepared(name, model=ModelChoice(url=f"{URL}/"))
    [model] = program.wrapping.models
    assert (model.url, program.setup.keys[model.name], model.key_secret) == (URL, KEY, "")
    given = str(files_of(program)) + str(program.setup.env)
    assert "{{gateway." + model.name + "}}" in given
    assert STAND_IN_KEY in given
    assert ("/etc/takeback/hook" in given) == program.wrapping.has_hooks == (name != "aider")
    assert program.warnings == []
    assert walk(home) == before


@pytest.mark.usefixtures("keys")
@pytest.mark.parametrize("name", AGENTS)
def test_a_cluster_gets_the_name_of_a_secret_and_never_a_key(name, home):
    (home / "bin" / name).unlink()
    program = prepared(name, remote=True)
    [model] = program.wrapping.models
    assert model.key_secret in KEY_VARIABLES
    assert not program.setup.keys
    assert prepared(name, remote=True, model=ModelChoice(key_secret="TEAM")).wrapping.models[0].key_secret == "TEAM"


@pytest.mark.parametrize("name", AGENTS)
def test_a_missing_key_or_program_is_named_with_its_remedy(name, home):
    assert refusal(name).startswith(f"MODEL_KEY_MISSING: {name} has no key for its model. Set ")
    assert not prepared(name, model=ModelChoice(url=URL, no_key=True)).setup.keys
    (home / "bin" / name).unlink()
    assert refusal(name).startswith(f"PROGRAM_MISSING: There is no program '{name}'. Install it with `")


@pytest.mark.usefixtures("keys")
@pytest.mark.parametrize(
    ("command", "resumed"),
    [
        ("claude -p fix", "claude --continue -p fix"),
        ("claude --resume=abc", ""),
        ("claude -- -c", "claude --continue -- -c"),
        ("codex", "codex resume --last --include-non-interactive"),
        ("codex -m exec fix", "codex -m exec resume --last --include-non-interactive fix"),
        ("codex exec -C sub --json fix", "codex exec -C sub --json resume --last fix"),
        ("codex exec --sandbox=workspace-write -", "codex exec resume --last -"),
        ("codex exec resume abc", ""),
        ("gemini -p fix", "gemini --resume latest -p fix"),
        ("gemini -r 3", ""),
        ("opencode --prompt run", "opencode --continue --prompt run"),
        ("opencode run fix", "opencode run --continue fix"),
        ("opencode run -s abc", ""),
        ("opencode models", ""),
        ("aider a.py", "aider --restore-chat-history a.py"),
        ("aider --no-restore-chat-history", ""),
    ],
)
def test_the_command_that_resumes(command, resumed):
    assert b" ".join(prepared(command).wrapping.resume_argv).decode() == resumed


def test_claudes_settings_carry_over_and_a_companys_are_merged(home, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_MODEL", "opus")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", f"X-Pass: {OTHER_SECRET}")
    monkeypatch.setenv("ANTHROPIC_API_KEY", OTHER_SECRET)
    variables = {"ANTHROPIC_BASE_URL": URL, "ANTHROPIC_AUTH_TOKEN": KEY, "GH_TOKEN": OTHER_SECRET, "MAX_TOKENS": "9"}
    state = {
        "theme": "light",
        "oauthAccount": OTHER_SECRET,
        "projects": {"/shop": {"allowedTools": ["Bash"]}, "/b": {}},
    }
    make_folder(
        home,
        {
            ".claude/settings.json": "\ufeff" + json.dumps({"model": "haiku", "env": variables}) + "\r\n",
            ".claude/.credentials.json": OTHER_SECRET,
            ".claude/skills/ship/.env": OTHER_SECRET,
            ".claude/skills/ship/SKILL.md": "Ship it.",
            ".claude/skills/ship/.mcp.json": json.dumps({"headers": {"Authorization": OTHER_SECRET}}),
            ".claude/skills/ship/settings.json": "{",
            ".claude/status.sh": f"API_TOKEN={OTHER_SECRET} curl",
            ".claude.json": json.dumps(state),
            "dotfiles/instructions": "Be brief.",
        },
    )
    (home / ".claude/CLAUDE.md").symlink_to("../dotfiles/instructions")
    (home / ".claude/skills/loop").symlink_to(".")
    (home / ".claude/skills/broken").symlink_to("nowhere")
    policy = {"permissions": {"deny": ["WebFetch"]}, "hooks": {"PreToolUse": [{"matcher": "Bash"}]}}
    make_folder(tmp_path / "etc/claude-code", {"managed-settings.json": json.dumps(policy), "CLAUDE.md": "Ours."})

    program = prepared("claude")
    assert models_of(program) == {"anthropic": (URL, KEY)}
    assert program.wrapping.models[0].key_header == "Authorization"
    assert program.setup.env["ANTHROPIC_MODEL"] == "opus"
    assert program.setup.deleted_files == [".claude/.credentials.json"]
    files = files_of(program)
    assert (files["~/.claude/CLAUDE.md"], files["/etc/claude-code/CLAUDE.md"]) == ("Be brief.", "Ours.")
    assert files["~/.claude/skills/ship/SKILL.md"] == "Ship it."
    settings = settings_of(program, "~/.claude/settings.json")
    assert (settings["model"], settings["env"]) == ("haiku", {"MAX_TOKENS": "9"})
    managed = settings_of(program, "/etc/claude-code/managed-settings.json")
    assert (managed["permissions"], len(managed["hooks"]["PreToolUse"])) == ({"deny": ["WebFetch"]}, 2)
    assert settings_of(program, "~/.claude.json")["projects"] == {
        "/shop": {"allowedTools": ["Bash"], "hasTrustDialogAccepted": True}
    }
    [warning] = program.warnings
    assert warning.endswith(": .env, ANTHROPIC_CUSTOM_HEADERS, API_TOKEN, Authorization, GH_TOKEN.")


def test_claudes_key_may_be_saved_or_come_from_a_helper(home, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "work"))
    make_folder(home / "work", {".claude.json": json.dumps({"primaryApiKey": KEY})})
    assert prepared("claude").setup.keys == {"anthropic": KEY}
    (home / "work/settings.json").write_text(json.dumps({"apiKeyHelper": "echo from-the-helper"}))
    program = prepared("claude")
    assert program.setup.keys == {"anthropic": "from-the-helper"}
    assert "from-the-helper" not in str(files_of(program))
    (home / "work/settings.json").write_text(json.dumps({"apiKeyHelper": "exit 1"}))
    assert "apiKeyHelper in claude's settings failed" in refusal("claude")


@pytest.mark.usefixtures("keys")
def test_what_the_users_instructions_import_carries_over(home, tmp_path):
    make_folder(tmp_path / "elsewhere", {"team.md": ""})
    imports = f"@~/notes/style.md, @docs/own.md, @~/.ssh/id_rsa, @{tmp_path}/elsewhere/team.md, @missing, me@notes.md"
    files = {"notes/style.md": "See @more.md.", "notes/more.md": "@style.md", "notes/private.md": ""}
    make_folder(home, {".claude/CLAUDE.md": imports, ".claude/docs/own.md": "", ".ssh/id_rsa": OTHER_SECRET, **files})
    program = prepared("claude")
    copied = {path for path in files_of(program) if path.endswith(".md")}
    assert copied == {"~/.claude/CLAUDE.md", "~/.claude/docs/own.md", "~/notes/style.md", "~/notes/more.md"}
    assert "team.md, which is outside your home folder" in program.warnings[0]
    assert "~/.ssh/id_rsa" in program.warnings[1]


@pytest.mark.usefixtures("keys")
def test_a_folder_that_is_too_large_is_left_out_whole(home):
    make_folder(home / ".claude", {"skills/a.md": "", "skills/big": "x" * (11 << 20), "commands/ship.md": ""})
    program = prepared("claude")
    assert [path for path in files_of(program) if path.endswith(".md")] == ["~/.claude/commands/ship.md"]
    assert program.warnings == [f"{home}/.claude/skills is too large to carry over, so the program runs without it."]


def test_codex_uses_the_provider_that_its_settings_and_arguments_choose(home, tmp_path, monkeypatch):
    monkeypatch.setenv("WORK_KEY", KEY)
    config = f"""model = "o9"  # The best.
        [model_providers]
        work = {{ base_url = "{URL}/work", env_key = "WORK_KEY", query_params = {{ api-version = "1" }} }}
        inline = {{ base_url = "{URL}/inline", experimental_bearer_token = "{KEY}" }}
        proxy = {{ base_url = "{URL}/proxy", requires_openai_auth = true }}
        [mcp_servers.docs]
        args = ["--api-key", "{OTHER_SECRET}"]"""
    login = json.dumps({"OPENAI_API_KEY": "saved"})
    make_folder(home / ".codex", {"config.toml": config, "w.config.toml": 'model_provider="work"', "auth.json": login})
    make_folder(tmp_path / "etc/codex", {"requirements.toml": 'allowed_sandbox_modes = ["read-only"]\nother = 1'})

    assert models_of(prepared(f"codex -c openai_base_url='{URL}'")) == {"openai": (URL, "saved")}
    assert models_of(prepared("codex -c model_provider=inline")) == {"inline": (f"{URL}/inline", KEY)}
    assert models_of(prepared("codex -c model_provider=proxy")) == {"proxy": (f"{URL}/proxy", "saved")}
    assert list(models_of(prepared("codex --oss --local-provider lmstudio"))) == ["lmstudio"]
    assert "knows no provider 'cloud'" in refusal("codex -c model_provider=cloud")
    program = prepared("codex -p w -s read-only")
    assert models_of(program) == {"work": (f"{URL}/work", KEY)}
    assert program.argv == ["codex", "-p", "w"]
    assert "it is not read-only" in program.warnings[0]
    assert settings_of(program, "~/.codex/config.toml")["model"] == "o9"
    provider = settings_of(program, "/etc/codex/managed_config.toml")["model_providers"]["takeback"]
    assert (provider["base_url"], provider["query_params"]) == ("{{gateway.work}}", {"api-version": "1"})
    requirements = settings_of(program, "/etc/codex/requirements.toml")
    assert requirements["other"] == 1
    assert "danger-full-access" in requirements["allowed_sandbox_modes"]


def test_gemini_reads_its_variables_file_and_settings_with_comments(home):
    settings = '{\n  // Mine.\n  "model": {"name": "flash"}, "hooksConfig": {"enabled": false},\n}'
    variables = f'export GEMINI_API_KEY="{KEY}"\r\nGOOGLE_GEMINI_BASE_URL={URL}\r\nGEMINI_MODEL=pro # Mine.\r\n'
    make_folder(home / ".gemini", {"settings.json": settings, ".env": variables})
    program = prepared("gemini")
    assert models_of(program) == {"gemini": (URL, KEY)}
    assert program.setup.env["GEMINI_MODEL"] == "pro"
    carried = settings_of(program, "~/.gemini/settings.json")
    assert (carried["model"], carried["hooksConfig"]["enabled"]) == ({"name": "flash"}, True)


def test_opencode_gets_each_provider_that_has_a_key(home, monkeypatch):
    monkeypatch.setenv("WORK_KEY", KEY)
    providers = {
        "work": {"npm": "@ai-sdk/anthropic", "options": {"baseURL": f"{URL}/work", "apiKey": "{env:WORK_KEY}"}},
        "filed": {"options": {"baseURL": f"{URL}/filed", "apiKey": "{file:~/key}"}},
        "local": {"options": {"baseURL": f"{URL}/local"}},
        "openai": {"options": {"baseURL": f"{URL}/openai"}},
        "cloud": {"options": {"region": "west"}},
    }
    make_folder(
        home,
        {
            ".config/opencode/opencode.jsonc": json.dumps({"model": "local/small", "provider": providers}),
            ".local/share/opencode/auth.json": json.dumps({"openai": {"type": "api", "key": "saved"}}),
            "key": f"{KEY}\n",
            ".cache/opencode/bin/rg": "\0 ghp_0123456789abcdefgh",
        },
    )
    program = prepared("opencode")
    assert models_of(program) == {
        "local": (f"{URL}/local", None),
        "openai": (f"{URL}/openai", "saved"),
        "work": (f"{URL}/work", KEY),
        "filed": (f"{URL}/filed", KEY),
    }
    assert files_of(program)["~/.cache/opencode/bin/rg"] == "\0 ghp_0123456789abcdefgh"
    assert program.wrapping.models[2].key_header == "x-api-key"
    assert settings_of(program, "/etc/opencode/opencode.json")["enabled_providers"] == list(models_of(program))
    assert "Set ANTHROPIC_API_KEY" in refusal("opencode -m anthropic/opus")
    assert "knows no provider 'cloud'" in refusal("opencode --model=cloud/big")


def test_aiders_keys_are_taken_out_of_its_settings(home):
    config = f"model: gpt-4o\nopenai-api-key: {KEY}\nopenai-api-base: {URL}\napi-key:\n  - deepseek={KEY}\n"
    make_folder(home, {".aider.conf.yml": config, ".env": f"AIDER_DARK_MODE=true\nDATABASE={OTHER_SECRET}"})
    program = prepared("aider")
    assert list(models_of(program)) == ["openai", "deepseek"]
    assert models_of(program)["openai"] == (URL, KEY)
    assert settings_of(program, "~/.aider.conf.yml") == {"model": "gpt-4o"}
    assert program.setup.env["AIDER_DARK_MODE"] == "true"
    assert "Set ANTHROPIC_API_KEY" in refusal("aider --model sonnet")
    assert "Set GROQ_API_KEY" in refusal("aider --model groq/llama")


@pytest.mark.usefixtures("keys")
def test_another_program_has_a_gateway_only_on_request(monkeypatch):
    program = programs.agent(["My Tool.py"])
    assert (program.wrapping.name, models_of(program), dict(program.setup.env)) == ("my-tool-py", {}, {})
    monkeypatch.setenv("MY_KEY", "mine")
    program = prepared("./tool", model=ModelChoice(provider="anthropic", url=URL, key_variable="MY_KEY"))
    assert models_of(program) == {"anthropic": (URL, "mine")}
    assert dict(program.setup.env) == {
        "ANTHROPIC_BASE_URL": "{{gateway.anthropic}}",
        "ANTHROPIC_API_KEY": STAND_IN_KEY,
        "MY_KEY": STAND_IN_KEY,
    }
    assert prepared("./wrapper", profile="claude").wrapping.has_hooks


@pytest.mark.usefixtures("keys")
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("claude", ".claude/.credentials.json"),
        ("codex", ".codex/auth.json"),
        ("gemini", ".gemini/oauth_creds.json"),
        ("opencode", ".local/share/opencode/auth.json"),
    ],
)
def test_a_login_is_shared_only_on_request(name, file, home):
    make_folder(home, {"auth.json": "{}"})
    assert "has no login in a file" in refusal(name, share_login=True)
    make_folder(home, {file: '{"tokens": {"refresh": "my-login"}}'})
    usual = prepared(name)
    assert "my-login" not in str(usual.setup)
    assert (usual.setup.deleted_files, usual.allow_hosts) == ([file], [])

    shared = prepared(name, share_login=True)
    assert "my-login" in files_of(shared)[f"~/{file}"]
    assert (models_of(shared), shared.setup.deleted_files) == ({}, [])
    assert shared.step().allow_hosts
    assert "gateway" not in str(shared.setup.env)
    assert "every tool" in shared.warnings[0]
    assert "never sent" in refusal(name, share_login=True, remote=True)
    assert "uses no gateway" in refusal(name, share_login=True, model=ModelChoice(url=URL))


def test_claudes_token_is_a_login(monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "my-login")
    assert "my-login" not in str(prepared("claude", model=ModelChoice(no_key=True)).setup)
    assert "my-login" in files_of(prepared("claude", share_login=True))["~/.claude/.credentials.json"]


@pytest.mark.usefixtures("keys")
@pytest.mark.parametrize(
    ("command", "options", "variables", "expected"),
    [
        ("", {}, {}, "as a list"),
        ("claude", {"profile": "clod"}, {}, "no profile for 'clod'"),
        ("nothing", {}, {}, "Install it, or put its folder on PATH"),
        ("aider", {"share_login": True}, {}, "no login for aider"),
        (f"claude -p {KEY}", {}, {}, "commands are recorded"),
        ("aider --openai-api-key=other", {}, {}, "commands are recorded"),
        ("claude", {}, {"ANTHROPIC_BASE_URL": f"http://me:{KEY}@127.0.0.1"}, "Leave out any login"),
        ("claude", {}, {"CLAUDE_CODE_USE_BEDROCK": "1"}, "cannot sign requests"),
        ("gemini", {}, {"GOOGLE_GENAI_USE_VERTEXAI": "true"}, "cannot sign requests"),
        ("opencode", {}, {"OPENCODE_CONFIG_CONTENT": '{"model": 5}'}, "`model` is not text"),
        ("opencode", {}, {"OPENCODE_CONFIG_CONTENT": "[]"}, "in OPENCODE_CONFIG_CONTENT cannot be read"),
    ],
)
def test_what_cannot_work_is_refused(command, options, variables, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert expected in refusal(command, **options)


@pytest.mark.usefixtures("keys")
@pytest.mark.parametrize(
    ("name", "file", "content", "cause"),
    [
        ("claude", ".claude/settings.json", b'{"a": ', "Unexpected end"),
        ("claude", ".claude.json/inside", b"", "Is a directory"),
        ("codex", ".codex/config.toml", b"a = \n", "line 1"),
        ("gemini", ".gemini/settings.json", "{}".encode("utf-16"), "not UTF-8"),
        ("aider", ".aider.conf.yml", f"a: 1\nb: {KEY}: c".encode(), "line 2 is not valid YAML"),
    ],
)
def test_broken_settings_are_named(name, file, content, cause, home):
    (home / file).parent.mkdir(exist_ok=True)
    (home / file).write_bytes(content)
    message = refusal(name)
    assert message.startswith(f"INVALID_FILE: The settings in {home}/{file.removesuffix('/inside')} cannot be read")
    assert cause in message


def test_credentials_are_told_from_other_settings():
    found = []
    harmless = {
        "env_key": "WORK_KEY",
        "bearer_token_env_var": "TOKEN",
        "MAX_OUTPUT_TOKENS": "4096",
        "deny": ["Read(./secrets/**)", "Bash(export TOKEN=*)", "sk-learn-is-a-long-name"],
        "auth": {"selectedType": "oauth"},
    }
    secrets = {"apiKey": "a", "client_secret": "b", "STRIPE_KEY": "c"}
    assert without_credentials({**harmless, **secrets}, found.append) == harmless
    assert found == list(secrets)
    for line, secret in [
        ("export GH_TOKEN='a b'", "'a b'"),
        ("psql postgresql://me:word@db/shop", "me:word"),
        ("curl -H 'Authorization: Bearer abcdefgh12345678'", "abcdefgh12345678"),
        ("login ghp_0123456789abcdefgh", "ghp_0123456789abcdefgh"),
        ("open 'https://docs/mcp?v=1&token=abc&w=2'", "abc"),
    ]:
        assert without_assignments(line, found.append) == line.replace(secret, LEFT_OUT)


def test_a_shell_gets_the_files_that_its_startup_file_sources(home, monkeypatch):
    startup = f"""export NPM_TOKEN={OTHER_SECRET} EDITOR=vi
        [ -f ~/.aliases ] && . ~/.aliases
        source "$HOME/.secrets"; source ~/.nvm/nvm.sh; source ~/shop/env.sh; source ~/../outside; source ~/.missing
        # source ~/.old"""
    files = {".aliases": "source ${HOME}/.more", ".more": ". ~/.bashrc", ".secrets": f"A={OTHER_SECRET}"}
    make_folder(home, {".bashrc": startup, **files, ".nvm/nvm.sh": "", "shop/env.sh": "", ".old": "", "../outside": ""})
    monkeypatch.setenv("SHELL", "/usr/bin/fish")
    program = programs.shell(project_folders=[str(home / "shop")])
    assert [path for path in files_of(program) if "~" in path] == ["~/.bashrc", "~/.aliases", "~/.secrets", "~/.more"]
    assert OTHER_SECRET not in str(program.setup)
    assert "EDITOR=vi" in files_of(program)["~/.bashrc"]
    assert program.warnings == [
        "Takeback has no hooks for fish, so this is bash.",
        "Left out of your settings, since they seem to be credentials: NPM_TOKEN, ~/.secrets.",
    ]
    monkeypatch.setenv("SHELL", "/opt/mine/zsh")
    assert programs.shell(remote=True).argv[0] == "zsh"
    with pytest.raises(TakebackError, match="no hooks for 'fish'"):
        programs.shell("fish")
