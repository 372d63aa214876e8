"""What a namespace's resources may reach: folders, hosts, secrets and logins."""

import base64
import os
import re
import sqlite3
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import psycopg
import pytest

from takeback.plan.v1.action_pb2 import Action
from takeback_client import steps
from takeback_plan import app as plan_app
from takeback_sandbox.settings import Settings
from takeback_shared.errors import SettingsError
from tests.support.cli import ROOT, Cli
from tests.support.plans import refused
from tests.support.postgres import Postgres
from tests.support.sandboxes import git, make_folder
from tests.support.web import forget_proxies
from tests.tenants.teams import Installation

SECRETS = {
    "blue/KEY": "of blue\n",
    "blue/shop/KEY": "of blue's shop\n",
    "blue/WIDE": "of all blue",
    "green/KEY": "of green",
    "green/ONLY_GREEN": "of green alone",
    "green/GIT": "ada:open sesame\n",
    "green/TOKEN": "a-token",
    "green/LINES": "ada:one\nhost=elsewhere",
    "green/SSH": "a dummy key",
    "green/DB": "p@ss word&1",
}
SHOW = 'printf %s "$KEY$WIDE$SERVERS" | base64'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locations")
    with closing(Installation(folder)) as made:
        made.settings["sandbox"] |= {
            "allowed_hosts": ["127.0.0.1", "git.test"],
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


class GitOverHttp(BaseHTTPRequestHandler):
    """`git http-backend`, behind a check of the login."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        self.server.logins.add(login)
        if login not in ("ada:open sesame", "x-access-token:a-token", "server:its own"):
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()
            return
        url = urlsplit(self.path)
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": self.server.root,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "ada",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.run(["git", "http-backend"], input=body, env=variables, capture_output=True, check=True)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer.stdout)

    def do_POST(self):
        self.do_GET()


@pytest.fixture
def git_server(tmp_path, monkeypatch):
    """Its one repository is private, and the service's own user has a login for it."""
    forget_proxies(monkeypatch)
    git(tmp_path, "clone", "--bare", make_folder(tmp_path / "source", {"file": "1"}, repository=True), "app.git")
    with ThreadingHTTPServer(("127.0.0.1", 0), GitOverHttp) as server:
        server.root = str(tmp_path)
        server.logins = set()
        server.url = f"http://127.0.0.1:{server.server_port}/app.git"
        home = {
            ".netrc": 'machine 127.0.0.1 login server password "its own"\n',
            ".gitconfig": "[credential]\nhelper = store\n",
            ".git-credentials": f"http://server:its%20own@127.0.0.1:{server.server_port}\n",
        }
        monkeypatch.setenv("HOME", str(make_folder(tmp_path / "home", home)))
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_a_git_url_logs_in_with_the_teams_secret_and_never_as_the_server(
    site, teams, git_server, tmp_path, monkeypatch
):
    green, url = teams["green"], git_server.url
    with refused("RESOURCE_UNREACHABLE"):
        green.resources.add("remote", url)
    with refused("SECRET_MISSING", "blue/GIT in TAKEBACK_NAMESPACE_SECRETS_DIR"):
        teams["blue"].resources.add("remote", url, credential="GIT")
    with refused("RESOURCE_UNREACHABLE", "must be one line"):
        green.resources.add("remote", url, credential="LINES")
    green.resources.add("by-token", url, credential="TOKEN")
    for name, value in site.environment("admin", None, "", ["green"]).items():
        monkeypatch.setenv(name, value)
    assert Cli().json("resource", "add", "remote", url, "--credential", "GIT")["credential"] == "GIT"
    green.projects.create("remote", ["remote"])
    plan = green.open_plan("remote", automation_profile="auto")
    assert b"sesame" not in plan.shell("echo 2 > file; env; git config --list").decision.output
    plan.apply(branch="change")
    assert git(tmp_path / "app.git", "show", "change:file") == "2"
    assert git_server.logins == {"", "ada:open sesame", "x-access-token:a-token"}
    with closing(sqlite3.connect(site.home / "sandbox.db")) as database:
        assert "sesame" not in repr(database.execute("SELECT * FROM resources").fetchall())
    assert not site.client_for("admin").resources.add("servers", url).isolated
    assert "server:its own" in git_server.logins


def test_ssh_gets_the_teams_key_and_none_of_the_servers(teams, tmp_path, monkeypatch):
    """This `ssh` notes what the real one would use, and runs the command here."""
    repository = make_folder(tmp_path / "app", {}, repository=True)
    script = f"""#!/bin/sh
/usr/bin/ssh -G "$@" > {tmp_path}/settings
cat "$(sed -n 's/^identityfile //p' {tmp_path}/settings)" > {tmp_path}/keys
for last; do :; done
exec sh -c "$last"
"""
    (make_folder(tmp_path / "bin", {"ssh": script}) / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    teams["green"].resources.add("over-ssh", f"git@git.test:{repository}", credential="SSH")
    assert (tmp_path / "keys").read_text() == "a dummy key\n"
    assert {"identitiesonly yes", "identityagent none"} <= set((tmp_path / "settings").read_text().splitlines())
    teams["blue"].resources.add("over-ssh", f"git@git.test:{repository}")
    assert "pubkeyauthentication false" in (tmp_path / "settings").read_text()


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
        monkeypatch.setenv("PGPASSWORD", SECRETS["green/DB"])
        green = teams["green"]
        with refused("RESOURCE_UNREACHABLE", "password authentication failed"):
            green.resources.add("db", databases[0])
        assert green.resources.add("db", databases[0], credential="DB").location == databases[0]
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
