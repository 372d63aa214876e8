import json
import shutil

import pytest

from tests.support.cli import ROOT, Cli, make_app, point_at


@pytest.fixture
def offline(stack, monkeypatch, tmp_path):
    """The command line, in the test's folder, with services that have not been started."""
    point_at(stack, monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    return Cli()


@pytest.fixture
def cli(offline, stack):
    stack.start()
    return offline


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
