"""The host environment shows a user's toolchains in a private home, and none of their secrets."""

import json
import subprocess
from contextlib import closing

import pytest

from takeback_sandbox.environment import private_folders
from takeback_shared.contracts.file_times import LONG_AGO
from takeback_shared.contracts.variables import ALLOWED_VARIABLES
from tests.support.cli import ROOT, Cli, point_at
from tests.support.homes import Home, hint_of, output_of
from tests.support.plans import PlanApi, refused, sh, status
from tests.support.sandboxes import add_resource, make_folder, walk

SECRETS = (
    *(".ssh/id_ed25519", ".aws/credentials", ".npmrc", ".netrc", ".cargo/credentials.toml", ".cargo/old.bak"),
    *(".m2/settings-security.xml", ".gradle/gradle.properties", ".npm/_logs/a.log", ".local/share/keyrings/login"),
    *(".nvm/versions/node/v20/etc/npmrc", ".pyenv/.git/config", "tool/.env", "checkout/config/master.key", "notes"),
)
CARGO_CONFIG = """
[source.mirror]
registry = "sparse+https://me:hunter2@mirror.invalid/"
[registries.own]
token = "hunter2"
[env]
KEY = "hunter2"
[build]
rustflags = ["-Dwarnings"]
"""
MAVEN_SETTINGS = """<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><!-- hunter2 -->
<servers><server><id>own</id><password>hunter2</password></server></servers>
<mirrors><mirror><id>own</id><url>https://me:hunter2@mirror.invalid/</url></mirror></mirrors></settings>"""


def test_programs_on_the_users_path_run_with_their_installations(home, tmp_path):
    home.program("tool/bin/one", 'cat "${0%/*}/../lib/text"')
    home.write({"tool/lib/text": "one\n", "linked/lib/text": "two\n"})
    home.program("linked/bin/two", 'cat "$(dirname "$(readlink -f "$0")")/../lib/text"')
    home.program("scripts/three", "echo three")
    (home.path / ".local/bin").mkdir(parents=True)
    (home.path / ".local/bin/two").symlink_to("../../current/bin/two")
    (home.path / "current").symlink_to("linked")
    home.program("dotfiles/four", "echo four")
    (home.path / "scripts/four").symlink_to("../dotfiles/four")
    home.put_on_path("tool/bin", ".local/bin", "scripts", "missing")
    home.variables |= {"LC_TIME": "C", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    plan = home.plan()

    assert output_of(plan, "one; two; three; four").split() == ["one", "two", "three", "four"]
    assert output_of(plan, "echo $LC_TIME $HOME") == f"C {home.path}"
    assert output_of(plan, "getent passwd $(id -u) | cut -d: -f6; test $USER = $(id -un)") == str(home.path)
    output_of(plan, "touch $XDG_CACHE_HOME/a ~/.local/a && test -d /sys/devices/system/cpu && ! test -w /sys/kernel")
    shown = [str(home.path / name) for name in (".local/bin", "dotfiles/four", "linked", "scripts", "tool")]
    assert [path for path in plan.view.sandboxes[0].shown if path.startswith(str(tmp_path))] == shown


def test_credentials_stay_hidden(home):
    home.write(dict.fromkeys(SECRETS, "hunter2"))
    home.write({".cargo/config.toml": CARGO_CONFIG, ".m2/settings.xml": MAVEN_SETTINGS})
    home.write({"tool/lib/a": "", "checkout/lib/a": "", "checkout/.git/HEAD": "", ".local/lib/a": ""})
    for folder in ("tool/bin", "checkout/bin", ".local/bin", "bin"):
        home.program(f"{folder}/a", "")
    (home.path / "bin/key").symlink_to("../.ssh/id_ed25519")
    (home.path / ".ssh/id_ed25519").chmod(0o700)
    home.put_on_path("tool/bin", "checkout/bin", ".local/bin", "bin", ".ssh", "")
    plan = home.plan()
    home.write({".pyenv/.netrc": "hunter2"})

    assert output_of(plan, "grep -Rls hunter2 ~; ls ~/checkout").split() == ["bin", "lib"]
    assert output_of(plan, "cat ~/.cargo/config.toml ~/.m2/settings.xml").count("https://mirror.invalid/") == 2
    assert "`secrets`" in hint_of(plan, "cat ~/.aws/credentials")


@pytest.mark.slow
def test_writes_last_as_long_as_the_plan_and_reach_nothing_real(stack, tmp_path):
    with closing(Home(PlanApi(stack.start(), tmp_path), tmp_path / "me")) as home:
        home.write({".cargo/registry/old/a": "real\n", ".cargo/registry/gone": "", ".cache/uv/a": ""})
        rule = {"name": "sees", "command": "grep -q own ~/.cargo/registry/old/a && touch ~/by-rule"}
        plan = home.plan(invariants=[rule])
        before = walk(home.path)
        output_of(plan, "cd ~/.cargo/registry && echo own >> old/a && rm gone && echo own > ~/.cache/new")
        stack.restart("sandbox")
        assert output_of(plan, "cat ~/.cargo/registry/*/a ~/.cache/new").split() == ["real", "own", "own"]
        assert output_of(home.plan(), "cat ~/.cargo/registry/old/a") == "real"
        changing = plan.step("echo 2 > a")
        assert (status(changing), len(changing.run.verdicts)) == ("succeeded", 1)
        output_of(plan, "test ! -e ~/by-rule")
        assert not plan.view.warnings
        fork = plan.fork(changing.run.after_checkpoint_id)
        output_of(fork, "test ! -e ~/.cache/new")
        assert "its home has nothing" in str(fork.view.warnings)

        assert [each.change_count for each in plan.apply().receipt.deliveries] == [1]
        assert walk(home.path) == before | {b"project/a": ("file", 0o644, b"2\n")}


@pytest.mark.parametrize("live", [False, True])
def test_a_rollback_outdates_what_was_built_in_the_home_since(home, live):
    home.write({".m2/repository/real": ""})
    plan = home.plan(live=live)
    output_of(plan, "touch ~/early ~/.m2/repository/early; sleep 0.02; echo 2 > a")
    late = plan.step("echo 3 > a; touch ~/late ~/.m2/repository/late")
    plan.rollback(late.run.before_checkpoint_id)
    times = output_of(plan, "cd; stat -c %Y late .m2/repository/late early .m2/repository/early .m2/repository/real")
    assert [int(time) == LONG_AGO // 10**9 for time in times.split()] == [True, True, False, False, False]


def test_a_correction_keeps_no_command_that_may_have_used_the_home(home):
    steps = [sh("echo 1 > ~/value", "set", reads=[]), sh("cp ~/value b", "use", reads=[])]
    plan = home.plan(None, *steps, hold_apply=True)
    plan.settled()
    replacement = sh("echo 2 > ~/value", "set", reads=[])
    assert not plan.correct("set", replacement, dry_run=True).kept
    plan.correct("set", replacement)
    plan.settled()
    assert plan.files()["b"] == "2\n"


def test_a_step_that_rearranges_the_home_cannot_redirect_a_mount(home, tmp_path):
    home.write({".cache/uv/a": "cached"})
    outside = make_folder(tmp_path / "outside", {})
    plan = home.plan()
    output_of(plan, f"mv ~/.cache ~/old && ln -s {outside} ~/.cache")
    assert output_of(plan, "cat ~/.cache/uv/a && chmod 0 ~/.cache ~") == "cached"
    assert output_of(plan, "cat ~/.cache/uv/a") == "cached"
    assert not list(outside.iterdir())


def test_a_virtual_environment_runs_through_the_symlink_that_it_was_made_at(home, tmp_path):
    real = make_folder(tmp_path / "disk/project", {"a": ""})
    for name in ("made-at", "reached-at"):
        (home.path / name).symlink_to(real.parent)
    venv = home.path / "made-at/project/api/.venv"
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", venv], check=True)
    (venv / "bin/tool").write_text(f"#!{venv}/bin/python\nprint('ran')\n")
    (venv / "bin/tool").chmod(0o755)
    plan = home.plan(home.path / "reached-at/project")
    assert output_of(plan, "api/.venv/bin/tool; echo 2 > ~/reached-at/project/a; cat a").split() == ["ran", "2"]
    assert "`environment` to host" in hint_of(home.plan(real, kind="minimal"), "api/.venv/bin/tool")


def install_editable(venv, source):
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", venv], check=True)
    [packages] = venv.glob("lib/python*/site-packages")
    record = json.dumps({"url": source.as_uri(), "dir_info": {"editable": True}})
    files = {"a.pth": f"{source}/src\n", "a-1.dist-info/direct_url.json": record, "b-1.dist-info/direct_url.json": "{"}
    make_folder(packages, files)


def test_an_editable_install_is_shown_if_the_terminal_names_it_and_otherwise_hinted_at(home):
    source = make_folder(home.path / "my library", {"src/frob.py": "print('imported')", ".env": "hunter2"})
    project = make_folder(home.path / "project", {"a": ""})
    install_editable(project / ".venv", source)
    install_editable(home.path / "venv", source)

    hint = hint_of(home.plan(project), ".venv/bin/python -c 'import frob'")
    assert f"Add '{source}' to the resource's `read_only`" in hint

    home.variables["PATH"] = f"{home.path}/venv/bin:/usr/bin"
    assert output_of(home.plan(project), "python -c 'import frob'; ls -A ~/my*").split() == ["imported", "src"]


def test_a_folder_that_cannot_have_an_overlay_is_read_only_and_the_plan_says_so(home, monkeypatch):
    def refuse(*_):
        raise OSError(22, "Invalid argument")

    monkeypatch.setattr(private_folders.PrivateFolders, "add_copy", refuse)
    home.write({".cargo/registry/a": "cached", ".cargo/credentials.toml": "hunter2"})
    plan = home.plan()
    assert output_of(plan, "cd ~/.cargo; cat registry/a; grep -rs hunter2 .; ! touch b 2>/dev/null") == "cached"
    assert [warning for warning in plan.view.warnings if "can only read" in warning and ".cargo" in warning]


@pytest.mark.slow
def test_a_failed_command_is_told_what_to_add(home, tmp_path):
    home.program("tools/frob", "")
    home.program(".cargo/bin/unlisted", "")
    home.write({"notes": "", "repository/.git/HEAD": ""})
    home.put_on_path("tools")
    data = make_folder(tmp_path / "some data", {"set": ""})
    rule = {"name": "frobs", "command": "frob"}
    minimal = home.plan(make_folder(home.path / "repository/sub", {}), kind="minimal", invariants=[rule])
    in_python = "/usr/bin/python3 -c 'import subprocess; subprocess.run([\"frob\"])'"
    for command in ("frob", "bash -c frob", "env frob", in_python, "ls ~/.cargo/bin/unlisted", "git status"):
        assert "`environment` to host" in hint_of(minimal, command), command
    assert "`environment` to host" in str(minimal.step("touch changed").run.verdicts)

    host = home.plan()
    assert f"Add {str(data)!r} to the resource's `read_only`" in hint_of(host, f"cat '{data}/set'")
    assert "was not on PATH" in hint_of(host, "unlisted")
    assert "folder of its own" in hint_of(host, "cat ~/notes")
    assert hint_of(host, "nowhere-at-all; cat /etc/nothing ~/nothing") == ""
    assert not host.api.GetReview(plan_id=host.id).notices


@pytest.mark.slow
def test_a_server_shows_and_tells_nothing_outside_its_allowed_roots(stack, tmp_path):
    roots = tmp_path / "me/roots"
    stack.settings["sandbox"] = {"allowed_roots": [roots]}
    with closing(Home(PlanApi(stack.start(), tmp_path), tmp_path / "me")) as home:
        home.program("roots/tools/inside", "echo inside")
        home.program("tools/outside", "echo outside")
        home.write({".cargo/registry/a": "", ".python-version": "3"})
        (roots / "tools/linked").symlink_to(home.path / "tools/outside")
        (roots / "escape").symlink_to(home.path / "tools")
        home.put_on_path("roots/tools", "tools", "roots/escape")
        home.variables["RUSTUP_HOME"] = str(roots / "escape")
        plan = home.plan(make_folder(roots / "project", {}))

        assert list(plan.view.sandboxes[0].shown) == [str(roots / "tools")]
        assert output_of(plan, "inside; ls -A ~").split() == ["inside", ".config", "roots"]
        for command in ("outside", "linked", "cat ~/tools/outside", "ls ~/.cargo/registry"):
            assert hint_of(plan, command) == ""


@pytest.mark.slow
def test_the_command_line_sends_only_allowed_variables_of_its_own_terminal(home, monkeypatch, tmp_path):
    home.program("tools/frob", "echo frobbed $RUSTUP_TOOLCHAIN $GITHUB_TOKEN$GOFLAGS")
    (home.path / "link").symlink_to(make_folder(tmp_path / "real", {"a": ""}))
    action = make_folder(tmp_path, {"action.yaml": "name: frob\nsteps:\n  - shell: frob && ls ~/link/ > seen\n"})
    point_at(home.api.services, monkeypatch)
    monkeypatch.chdir(home.path / "link")
    terminal = {"HOME": home.path, "PATH": f"{home.path}/tools:/usr/bin:/bin", "PWD": home.path / "link"}
    terminal |= {"RUSTUP_TOOLCHAIN": "beta", "GITHUB_TOKEN": "hunter2", "GOFLAGS": "-x=https://me:hunter2@a.invalid"}
    for name in ALLOWED_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    for name, value in terminal.items():
        monkeypatch.setenv(name, str(value))
    cli = Cli()
    added = cli.json("resource", "add", "cli/app", ".", "--environment", "host")
    assert (added["environment"]["kind"], added["environment"]["reached_at"]) == ("host", str(home.path / "link"))
    assert "hunter2" not in str(added)
    assert f"{home.path}/tools" in cli("doctor", status=None).out

    assert "Pass --environment host" in cli("run", action / "action.yaml", status=1).err
    ran = cli("run", action / "action.yaml", "--environment", "host", "--automation-profile", "auto").out
    assert "+a" in ran
    assert f"host, with {home.path}/tools" in " ".join(ran.split())


@pytest.mark.parametrize(
    ("environment", "problem"),
    [
        ({"variables": {"GITHUB_TOKEN": "a"}}, "not a path, locale or toolchain variable"),
        ({"variables": {"PATH": "a\0"}}, "NUL"),
        ({"kind": 2}, "needs the user's PATH and HOME"),
        ({"kind": 2, "variables": {"PATH": "/", "HOME": "/"}, "reached_at": "/usr"}, "does not lead to"),
        ({"kind": 9}, "no environment 9"),
    ],
)
def test_a_wrong_environment_is_refused(home, environment, problem):
    with refused("INVALID_RESOURCE", problem):
        add_resource(home.api.services, "wrong", home.path, environment=environment)


@pytest.mark.parametrize("path", ["/", "/usr/sbin", "relative"])
def test_a_home_that_cannot_be_covered_is_put_elsewhere(home, path):
    home.variables["HOME"] = path
    assert output_of(home.plan(), "touch ~/a; echo ~") == "/home/takeback"


def test_the_manual_lists_every_variable_that_may_travel():
    page = (ROOT / "docs/reference/environments.md").read_text()
    assert not [name for name in ALLOWED_VARIABLES if f"`{name}`" not in page and not name.startswith("LC_")]
