"""The command line with a team's token."""

import json
import re

import pytest

from takeback.invariant.v1.invariant_pb2 import Invariant
from takeback_client import Projects, UnavailableError
from takeback_sandbox.process.mounts import SYSTEM_PATH
from takeback_shared.contracts.variables import ALLOWED_VARIABLES
from tests.support.cli import Cli, make_app

cli = Cli()


@pytest.fixture
def become(installation, monkeypatch, tmp_path):
    for name in ALLOWED_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "me").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    monkeypatch.setenv("PATH", SYSTEM_PATH)
    monkeypatch.setenv("TAKEBACK_HOME", str(tmp_path / "data"))

    def with_token(role, *namespaces):
        for name, value in installation.environment(role, None, "", namespaces).items():
            monkeypatch.setenv(name, value)

    return with_token


@pytest.fixture
def action(tmp_path):
    path = tmp_path / "action.json"
    path.write_text(json.dumps({"name": "local/touch", "steps": [{"shell": "touch made"}]}))
    return path


def test_a_project_is_removed_with_its_rules(installation, become):
    admin = installation.add_team("leaving")
    admin.invariants.create(Invariant(name="keep", project="shop", protect={"globs": ["LICENSE"]}))
    become("admin", "leaving")
    assert "and its own rules" in cli("project", "remove", "shop").out
    assert cli.json("project", "list") == []
    cli("project", "create", "shop", "--resource", "shop")
    assert cli.json("invariant", "list", "--project", "shop") == []


def test_run_works_in_the_teams_namespace_and_replaces_nothing_there(installation, become, action):
    admin = installation.add_team("runners")
    shop = admin.resources.get("shop")
    become("admin", "runners")
    first = cli.json("run", action, shop.location)
    assert (first["state"], first["action"]) == ("complete", "runners/touch")
    assert re.fullmatch("runners/run-[0-9a-f]{8}-shop", first["projects"][0])
    action.write_text(action.read_text().replace("made", "other"))
    second = cli.json("run", action, shop.location)
    assert (second["state"], second["projects"]) == ("complete", first["projects"])
    assert [each.name for each in admin.actions.list()] == ["runners/touch"]
    assert admin.resources.get("shop") == shop
    assert "is not a secret's name" in cli.refusal("run", action, shop.location, "--credential", "ada:password")


def test_the_demo_works_in_the_teams_namespace(installation, become, monkeypatch):
    installation.resources.mkdir(exist_ok=True)
    monkeypatch.setattr("tempfile.tempdir", str(installation.resources))
    become("admin", "curious")
    assert cli.json("demo")["state"] == "applied"


def test_an_admin_starts_the_current_plan_and_an_operator_finishes_it(installation, become, monkeypatch):
    folder = make_app(installation.resources / "doers/shop")
    monkeypatch.chdir(folder)
    become("admin", "doers")
    cli("do", "--", "touch", "one")
    assert re.fullmatch("doers/do-[0-9a-f]{8}-shop", cli.json("plan", "status", ".")["projects"][0])
    become("admin", "bystanders")
    assert "no open plan" in cli.refusal("log")
    become("operator", "doers")
    cli("do", "--", "touch", "two")
    assert "touch one" in cli("log").out
    cli("apply", "--yes", "one")
    cli("discard")
    assert ((folder / "one").exists(), (folder / "two").exists()) == (True, False)


@pytest.mark.parametrize(
    ("grant", "cause"),
    [
        (("operator", "idlers"), "needs the role admin"),
        (("operator",), "needs the role admin"),
        (("admin", "east", "west"), "east or west"),
    ],
)
def test_a_token_that_cannot_register_is_told_what_to_use(become, action, monkeypatch, tmp_path, grant, cause):
    monkeypatch.chdir(make_app(tmp_path / "shop", repository=False))
    become(*grant)
    for refusal in (cli.refusal("run", action), cli.refusal("do", "--", "true", status=125), cli.refusal("demo")):
        assert cause in refusal
        assert "`takeback plan open PROJECT`" in refusal


def test_a_token_over_all_namespaces_keeps_the_usual_names(installation, become, action):
    become("admin")
    plan = cli.json("run", action, make_app(installation.resources / "everyones", repository=False))
    assert re.fullmatch("run-[0-9a-f]{8}/everyones", plan["projects"][0])


def test_a_failure_to_tidy_up_does_not_hide_why_no_plan_was_started(become, monkeypatch, tmp_path):
    monkeypatch.chdir(make_app(tmp_path / "outside", repository=False))
    become("admin", "laptops")
    cause = cli.refusal("do", "--", "true", status=125)
    assert "TAKEBACK_ALLOWED_ROOTS" in cause

    def fail(*_):
        raise UnavailableError("SERVICE_UNAVAILABLE", "It is away.")

    monkeypatch.setattr(Projects, "remove", fail)
    warning, error = cli("do", "--", "true", status=125).err.splitlines()
    assert warning.endswith("It is away.")
    assert error == f"Error: {cause}"


def test_an_update_that_ends_a_resources_isolation_says_so(installation, become):
    shop = installation.add_team("updated").resources.get("shop")
    update = ("resource", "add", shop.name, shop.location, "--strategy", "copy_on_write", "--update")
    become("admin", "updated")
    assert cli(*update).err == ""
    become("admin")
    assert "the server's own secrets" in cli(*update).err


def test_a_refusal_says_when_the_role_is_needed_in_all_namespaces(become):
    become("operator", "idlers")
    assert cli.refusal("profile", "default", "auto").endswith("Use a token with the role admin in all namespaces.")


def test_a_shell_on_a_cluster_uses_the_current_plan_and_starts_none(installation, become, monkeypatch):
    folder = make_app(installation.resources / "shellers/shop")
    (folder / "inner").mkdir()
    monkeypatch.chdir(folder / "inner")
    monkeypatch.setenv("SHELL", "/bin/bash")
    become("admin", "shellers")
    assert "--plan PLAN" in cli("shell", status=2).err
    assert "Give --plan" in cli.refusal("agent", "claude", status=2)
    cli("do", "--", "touch", "one")
    cli("shell", stdin=b"touch two\n")
    cli("agent", "--", "touch", "three")
    monkeypatch.chdir(folder)
    assert cli("diff", "--name-only").out.split() == ["inner/one", "inner/three", "inner/two"]


def test_the_address_of_another_service_gets_a_next_step(installation, become, monkeypatch):
    become("admin")
    monkeypatch.setenv("TAKEBACK_PLAN_ADDRESS", installation.address("checkpoint"))
    assert "TAKEBACK_PLAN_ADDRESS is not another service's" in cli.refusal("plan", "list")
