import json
import shutil

import pytest

from takeback_sandbox.process.mounts import SYSTEM_PATH
from takeback_shared.contracts.variables import ALLOWED_VARIABLES
from tests.support.cli import ROOT, Cli, make_app, point_at
from tests.support.shared_stack import remove_definitions, running_stack


@pytest.fixture(scope="module")
def shared_stack(tmp_path_factory):
    with running_stack(tmp_path_factory.mktemp("home")) as stack:
        yield stack


@pytest.fixture
def terminal(monkeypatch, tmp_path):
    """A colour terminal in the test's folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)


@pytest.fixture
def offline(stack, monkeypatch, terminal):
    """The command line, with services that have not been started."""
    point_at(stack, monkeypatch)
    return Cli()


@pytest.fixture
def cli(request, monkeypatch):
    """The command line, with running services that the module's tests share.

    A test gets services of its own if it also uses `stack`. It needs that if it stops or damages one, changes
    profiles, or counts all plans or checkpoints.
    """
    has_own_stack = "stack" in request.fixturenames
    if has_own_stack:
        point_at(request.getfixturevalue("stack").start(), monkeypatch)
    else:
        point_at(request.getfixturevalue("shared_stack"), monkeypatch)
        remove_definitions()
    request.getfixturevalue("terminal")
    return Cli()


@pytest.fixture
def app(cli, tmp_path):
    """A git repository, registered as the resource and the project `app`."""
    folder = make_app(tmp_path / "app")
    cli("resource", "add", "app", "./app")
    cli("project", "create", "app", "--resource", "app")
    return folder


@pytest.fixture
def beside_the_examples(cli, tmp_path):
    """The repository `app`, beside a copy of `examples`, as the docs have it."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("node_modules"))
    return make_app(tmp_path / "app")


@pytest.fixture
def own_home(monkeypatch, tmp_path):
    """The short commands show their plan the terminal's toolchains, which must not be those of this machine."""
    for name in ALLOWED_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "me").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    monkeypatch.setenv("PATH", SYSTEM_PATH)
    return tmp_path / "me"


@pytest.fixture
def here(cli, own_home, monkeypatch, tmp_path):
    """A git repository that is the working directory, and is not registered."""
    monkeypatch.chdir(make_app(tmp_path / "shop"))
    return tmp_path / "shop"


@pytest.fixture
def plan(cli, app):
    """The id of a plan on `app` that is ready for steps."""
    return cli.json("plan", "open", "app")["plan_id"]


@pytest.fixture
def file_of(tmp_path):
    def write(**content):
        path = tmp_path / f"file-{len(list(tmp_path.glob('file-*')))}.json"
        path.write_text(json.dumps(content))
        return path

    return write


@pytest.fixture
def scripted(cli, app, file_of):
    """Runs steps on `app`, and returns the plan's id and its steps' decision ids."""

    def use(*steps, profile="trusted", status=0, **more):
        cli("action", "create", "--update", "--config", file_of(name="script", steps=steps, **more))
        plan = cli.json("plan", "use", "script", "app", "--automation-profile", profile, status=status)["plan_id"]
        tree = cli.json("plan", "tree", plan)
        return plan, [each["decision_id"] for each in tree if each["type"] == "tool_invocation"]

    return use
