"""What a namespace's resources may reach: folders, hosts, secrets and logins."""

import base64
import re
from contextlib import closing

import psycopg
import pytest

from takeback.plan.v1.action_pb2 import Action
from takeback.type.v1.program_pb2 import Model, ProgramSetup
from takeback_client import steps
from takeback_plan import app as plan_app
from takeback_sandbox.programs.upstreams import upstream_of
from takeback_sandbox.resources.access import ResourceAccess
from takeback_sandbox.resources.git_trust import GitTrust
from takeback_sandbox.resources.secrets import Secrets
from takeback_sandbox.settings import Settings
from takeback_shared.errors import SettingsError
from tests.support.cli import ROOT
from tests.support.plans import refused
from tests.support.postgres import Postgres
from tests.support.sandboxes import make_folder
from tests.tenants.teams import Installation

SECRETS = {
    "blue/KEY": "of blue\n",
    "blue/shop/KEY": "of blue's shop\n",
    "blue/WIDE": "of all blue",
    "green/KEY": "of green",
    "green/ONLY_GREEN": "of green alone",
    "green/DB_LOGIN": "\ufeffp@ss word&1\r\n",
    "green/shop/own_login": "ada:word",
}
SHOW = 'printf %s "$KEY$WIDE$SERVERS" | base64'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locations")
    with closing(Installation(folder)) as made:
        made.settings["sandbox"] |= {
            "allowed_hosts": ["127.0.0.1", "git.test"],
            "allowed_registries": ["127.0.0.1:1"],
            "namespace_locations": {"listed": {"roots": [made.resources / "listed"], "hosts": ["pkg.test:443"]}},
            "namespace_secrets_dir": make_folder(made.resources / "secrets", SECRETS),
        }
        yield made.start()


@pytest.fixture(scope="module")
def teams(site):
    return {name: site.add_team(name) for name in ("blue", "green", "listed")}


def shown(plan, *secrets):
    """The secrets' values, past the masking, or why the step failed."""
    decision = plan.shell(SHOW, secrets=secrets).decision
    return decision.run.error.reason or base64.b64decode(decision.output).decode()


def test_no_resource_leads_into_another_teams_folder(site, teams):
    green = teams["green"]
    theirs = site.resources / "blue/shop"
    make_folder(theirs / "sub", {})
    mine = make_folder(site.resources / "green/more", {})
    (mine / "link").symlink_to(theirs)
    borrowing = make_folder(site.resources / "green/borrowing", {".git": f"gitdir: {theirs}/sub"})
    unused_of_listed = make_folder(site.resources / "listed/unused", {})
    places = [theirs, theirs / "sub", theirs.parent, mine / "link", borrowing, unused_of_listed]
    for location in (*places, f"file://{theirs}", f"sqlite:///{theirs}/db"):
        with refused("LOCATION_NOT_ALLOWED", "belongs to another namespace"):
            green.resources.add("stolen", location)
    with refused("LOCATION_NOT_ALLOWED", "belongs to another namespace"):
        green.resources.add("stolen", mine, read_only=[str(theirs)])
    with refused("LOCATION_NOT_ALLOWED", "Takeback's own data"):
        green.resources.add("stolen", site.resources / "secrets/blue")


def test_teams_share_a_read_only_folder_and_neither_can_change_it(site, teams):
    tools = make_folder(site.resources / "tools", {})
    for name in ("blue", "green"):
        teams[name].resources.add("reader", make_folder(site.resources / name / "reader", {}), read_only=[str(tools)])
    with refused("LOCATION_NOT_ALLOWED", "another namespace's commands read"):
        teams["green"].resources.add("tools", tools)


def test_a_team_cannot_have_git_use_settings_that_its_plans_could_write(site, teams):
    green = teams["green"]
    plain = make_folder(site.resources / "green/plain", {})
    green.resources.add("plain", plain)
    green.resources.remove("plain")
    for applied in (plain / "inner", plain):
        make_folder(applied, {}, repository=True)
        for location in (applied, f"file://{applied}"):
            with refused("LOCATION_NOT_ALLOWED", "settings or hooks"):
                green.resources.add("made-up", location)

    checkout = make_folder(site.resources / "green/around/checkout", {"sub/file": ""}, repository=True)
    for name, location in [("checkout", checkout), ("again", checkout), ("sub", checkout / "sub")]:
        green.resources.add(name, location)
    for location in (checkout / ".git", checkout / ".git/hooks", checkout.parent, f"sqlite:///{checkout}/.git/config"):
        with refused("LOCATION_NOT_ALLOWED", "settings or hooks"):
            green.resources.add("settings", location)


def test_a_link_that_is_turned_to_another_team_later_is_refused_then(site, teams):
    green = teams["green"]
    link = site.resources / "green/tools"
    link.symlink_to(make_folder(site.resources / "green/tools-1", {}))
    green.resources.add("linked", make_folder(site.resources / "green/linked", {}), read_only=[str(link)])
    green.projects.create("linked", ["linked"])
    link.unlink()
    link.symlink_to(site.resources / "blue/shop")
    assert green.open_plan("linked").latest.error.reason == "LOCATION_NOT_ALLOWED"


def test_the_host_environment_shows_no_other_teams_toolchain(site, teams, monkeypatch):
    for team in ("blue", "green"):
        tool = make_folder(site.resources / team / "kit/bin", {team: f"#!/bin/sh\necho {team}\n"}) / team
        tool.chmod(0o755)
        teams[team].resources.add("kit", tool.parent.parent)
    monkeypatch.setenv("HOME", str(make_folder(site.resources / "green/home", {})))
    monkeypatch.setenv("PATH", f"{site.resources}/blue/kit/bin:{site.resources}/green/kit/bin:/usr/bin:/bin")
    green = teams["green"]
    green.resources.add("hosted", make_folder(site.resources / "green/hosted", {}), environment="host")
    green.projects.create("hosted", ["hosted"])
    plan = green.open_plan("hosted", automation_profile="auto")
    assert plan.shell("green; command -v blue").decision.output == b"green\n"


def test_a_listed_namespace_has_its_own_roots_and_hosts_and_no_other_has_them(site, teams):
    listed = teams["listed"]
    with refused("LOCATION_NOT_ALLOWED", "the roots of listed in TAKEBACK_NAMESPACE_LOCATIONS"):
        listed.resources.add("outside", make_folder(site.resources / "free", {}))
    with refused("LOCATION_NOT_ALLOWED", "the hosts of listed"):
        listed.resources.add("outside", "https://git.test/repository")
    listed.resources.add("building", make_folder(site.resources / "listed/building", {}), allow_hosts=["pkg.test:443"])
    for team, host, reason in [
        ("listed", "pkg.test:443", ""),
        ("listed", "git.test", "HOST_NOT_ALLOWED"),
        ("blue", "pkg.test:443", "HOST_NOT_ALLOWED"),
    ]:
        plan = teams[team].open_plan("shop", automation_profile="auto")
        assert plan.shell("true", allow_hosts=[host]).decision.run.error.reason == reason


def test_a_secret_is_its_resources_or_its_namespaces(site, teams):
    blue, green = (teams[name].open_plan("shop", automation_profile="auto") for name in ("blue", "green"))
    assert [shown(blue, "KEY"), shown(blue, "WIDE"), shown(green, "KEY")] == [
        "of blue's shop",
        "of all blue",
        "of green",
    ]
    assert shown(blue, "ONLY_GREEN") == shown(blue, "shop") == "SECRET_MISSING"
    assert green.shell("echo $KEY", secrets=["KEY"]).decision.output == b"***\n"
    (site.resources / "secrets/blue/WIDE").write_text("rotated")
    assert shown(blue, "WIDE") == "rotated"
    # One that cannot be read must not give way to the namespace's of that name.
    (site.resources / "secrets/blue/shop/WIDE").symlink_to("WIDE")
    assert "cannot be read" in blue.shell(SHOW, secrets=["WIDE"]).decision.run.error.message


def test_no_step_or_program_gets_a_login(site, teams):
    for client in (teams["green"], site.client_for("admin")):
        plan = client.open_plan("green/shop", automation_profile="auto")
        for name in ("DB_LOGIN", "own_login"):
            assert "is a login" in plan.shell(SHOW, secrets=[name]).decision.run.error.message
    access = ResourceAccess(None, Secrets(site.resources / "secrets", "green/shop", True), False, GitTrust())
    with refused("SECRET_MISSING", "is a login"):
        upstream_of(Model(name="any", url="http://127.0.0.1:1", key_secret="DB_LOGIN"), ProgramSetup(), access)


def test_what_steps_can_read_is_no_login(site, teams):
    add = teams["green"].resources.add
    for name, problem in [("KEY", "steps can read it.*green/KEY_LOGIN"), ("NONE", "must end in _LOGIN")]:
        for url in ("https://127.0.0.1:1/app.git", "postgresql://ada@127.0.0.1:1/db"):
            with refused("SECRET_MISSING", problem):
                add("open", url, credential=name)
        with refused("SECRET_MISSING", problem):
            add("open", site.resources / "green/shop", image="127.0.0.1:1/tools", image_secret=name)


def test_a_missing_secret_gets_no_advice_to_make_a_useless_file(tmp_path):
    secrets = Secrets(tmp_path, "a/app", includes_servers=False)
    with refused("SECRET_MISSING", "must end in _LOGIN, so check the spelling.$"):
        secrets.login("GIT_LOGN")
    with refused("SECRET_MISSING", "is a login.*under another name.$"):
        secrets.for_step("git_login")


def test_the_servers_variables_reach_steps_under_any_name_and_unchanged(monkeypatch):
    monkeypatch.setenv("TAKEBACK_SECRET_SITE_LOGIN", "\ufeffword\r\n")
    assert Secrets(None, "local/app", includes_servers=True).for_step("SITE_LOGIN") == "\ufeffword\r\n".encode()


@pytest.mark.parametrize(
    ("saved", "for_step", "as_login"),
    [
        (b"\xef\xbb\xbfword\r\n", b"word", b"word"),
        (b"word\r", b"word", b"word"),
        (b"word\n  ", b"word\n  ", b"word"),
        (b" word \n\n", b" word \n", b" word "),
        (b"one\r\ntwo\r\n", b"one\r\ntwo", b"one\ntwo"),
        (b"\xef\xbb\xbf\xff\r\n", b"\xef\xbb\xbf\xff\r\n", b"\xff"),
    ],
)
def test_a_file_loses_only_what_an_editor_adds(tmp_path, saved, for_step, as_login):
    secrets = Secrets(make_folder(tmp_path, {"a/KEY": saved, "a/GIT_LOGIN": saved}), "a/app", includes_servers=False)
    assert (secrets.for_step("KEY"), secrets.login("GIT_LOGIN")) == (for_step, as_login)


@pytest.mark.parametrize(("saved", "problem"), [("word".encode("utf-16"), "UTF-16"), (b"\r\n", "is empty")])
def test_a_file_that_can_be_no_login_says_why(tmp_path, saved, problem):
    with refused("SECRET_MISSING", problem):
        Secrets(make_folder(tmp_path, {"a/GIT_LOGIN": saved}), "a/app", includes_servers=False).login("GIT_LOGIN")


def test_the_servers_own_secrets_are_only_for_tokens_over_all_namespaces(site, teams, monkeypatch):
    monkeypatch.setenv("TAKEBACK_SECRET_SERVERS", "of the server")
    everyones, blue = site.client_for("admin"), teams["blue"]
    everyones.resources.add("blue/given", make_folder(site.resources / "blue/given", {}))
    blue.projects.create("given", ["given"])
    plan = everyones.open_plan("blue/given", automation_profile="auto")
    assert shown(plan, "SERVERS") == "of the server"
    assert shown(blue.plan(plan.plan_id), "SERVERS") == "SECRET_MISSING"
    assert shown(everyones.open_plan("blue/shop", automation_profile="auto"), "SERVERS") == "SECRET_MISSING"

    step = steps.shell(SHOW, secrets=["SERVERS"])
    corrected = plan.shell("true").decision.decision_id
    new_id = blue.decisions.correct(corrected, "append", step=step).correction.new_decision_id
    assert list(plan.decisions())[-1].decision_id == new_id
    assert list(plan.decisions())[-1].run.error.reason == "SECRET_MISSING"
    for author, runner in [(blue, everyones), (everyones, blue)]:
        author.actions.create(Action(name="blue/show", steps=[step]), update=True)
        failed = runner.use_action("blue/show", "blue/given", automation_profile="auto")
        assert failed.latest.error.reason == "SECRET_MISSING"


@pytest.mark.slow
def test_postgresql_gets_the_teams_password_and_never_the_servers(site, teams, monkeypatch):
    server = Postgres()
    try:
        databases = [server.new_database().replace("postgres@", "ada@") for _ in range(2)]
        with psycopg.connect(server.url("postgres"), autocommit=True) as connection:
            connection.execute("CREATE ROLE ada LOGIN SUPERUSER PASSWORD 'p@ss word&1'")
            [rules] = connection.execute("SHOW hba_file").fetchone()
        server.stop()
        with open(rules, "w") as file:
            file.write("host all all 127.0.0.1/32 scram-sha-256\n")
        server.start()
        monkeypatch.setenv("PGPASSWORD", "p@ss word&1")
        green = teams["green"]
        with refused("RESOURCE_UNREACHABLE", "password authentication failed"):
            green.resources.add("db", databases[0])
        assert green.resources.add("db", databases[0], credential="DB_LOGIN").location == databases[0]
        green.projects.create("db", ["db"])
        plan = green.open_plan("db", automation_profile="auto")
        assert b"ada" in plan.step(steps.sql("SELECT current_user")).decision.output
        with refused("LOCATION_NOT_ALLOWED", "belongs to another namespace"):
            teams["blue"].resources.add("db", f"{databases[0]}?application_name=other")
        site.client_for("admin").resources.add("db", databases[1])
    finally:
        server.destroy()


@pytest.mark.parametrize(
    ("location", "credential", "problem"),
    [
        ("https://ada:word@git.test/app", "", "may not hold a login"),
        ("postgresql://ada@127.0.0.1:1/db?password=word", "DB", "may not hold a login"),
        ("https://git.test/app", "../blue/KEY", "not a secret's name"),
        ("git://git.test/app", "GIT", "takes no login"),
    ],
)
def test_a_teams_login_is_always_a_reference(teams, location, credential, problem):
    with refused("INVALID_RESOURCE", problem):
        teams["green"].resources.add("wrong", location, credential=credential)


@pytest.mark.parametrize(
    "text", ['{"A": {}}', '{"a": {"root": []}}', '{"a": {"roots": ["x"]}}', '{"a": {"hosts": [""]}}']
)
def test_wrong_locations_are_refused_by_name(text, stack, monkeypatch):
    monkeypatch.setenv("TAKEBACK_NAMESPACE_LOCATIONS", text)
    with pytest.raises(SettingsError, match="TAKEBACK_NAMESPACE_LOCATIONS"):
        Settings.load(**stack.settings_of("sandbox"))


def test_the_settings_in_the_docs_are_valid(stack, monkeypatch):
    page = (ROOT / "docs/how-to/share-between-teams.md").read_text()
    for name, value in re.findall(r"^(TAKEBACK_\w+)=(\{.*)$", page, re.MULTILINE):
        monkeypatch.setenv(name, value)
    assert Settings.load(**stack.settings_of("sandbox")).namespace_locations["payments"].hosts
    assert plan_app.Settings.load(**stack.settings_of("plan")).namespace_quotas["*"].stored_bytes == 50 << 30
