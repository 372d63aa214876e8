"""How a team's git URL is logged in to and trusted, and what is said when that fails."""

import os
import socket
import sqlite3
from contextlib import closing

import pytest

from tests.support.cli import Cli
from tests.support.pki import Pki
from tests.support.plans import refused
from tests.support.sandboxes import git, make_folder
from tests.support.web import forget_proxies
from tests.tenants.git_server import READER, WITHOUT_LFS, serving_git
from tests.tenants.teams import Installation

SECRETS = {
    "green/GIT_LOGIN": "\ufeffada:open sesame\r\n",
    "green/TOKEN_LOGIN": "a-token",
    "green/READER_LOGIN": READER,
    "green/NO_LFS_LOGIN": WITHOUT_LFS,
    "blue/NO_LFS_LOGIN": WITHOUT_LFS,
    "green/WRONG_LOGIN": "ada:closed sesame",
    "green/LINES_LOGIN": "ada:one\nhost=elsewhere",
    "green/SSH_LOGIN": "\ufeffa dummy\r\nkey\r\n",
}
LFS_FILTER = '[filter "lfs"]\nprocess = git-lfs filter-process\nclean = git-lfs clean %f\nsmudge = git-lfs smudge %f\n'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("git-logins")
    with closing(Installation(folder)) as made:
        made.settings["sandbox"] |= {
            "allowed_hosts": ["127.0.0.1", "git.test"],
            "namespace_secrets_dir": make_folder(folder / "secrets", SECRETS),
            "git_ca_file": made.pki.ca_file,
            "git_known_hosts_file": make_folder(folder / "ssh", {"known hosts": ""}) / "known hosts",
        }
        yield made.start()


@pytest.fixture(scope="module")
def green(site):
    return site.client_for("admin", "green")


@pytest.fixture
def server(site, tmp_path, monkeypatch):
    """Its repositories are private, and the service's own user has a login for them."""
    forget_proxies(monkeypatch)
    git(tmp_path, "clone", "--bare", make_folder(tmp_path / "source", {"file": "1"}, repository=True), "app.git")
    with serving_git(tmp_path, site.pki.certificate) as server:
        home = {
            ".netrc": 'machine 127.0.0.1 login server password "its own"\n',
            ".gitconfig": f"[credential]\nhelper = store\n{LFS_FILTER}",
            ".git-credentials": f"https://server:its%20own@127.0.0.1:{server.server_port}\n",
        }
        monkeypatch.setenv("HOME", str(make_folder(tmp_path / "home", home)))
        yield server


def opened(client, name, url, credential):
    client.resources.add(name, url, credential=credential)
    client.projects.create(name, [name])
    return client.open_plan(name, automation_profile="auto")


def test_a_git_url_logs_in_with_the_teams_secret_and_never_as_the_server(site, green, server, tmp_path, monkeypatch):
    url = f"{server.url}/app.git"
    with refused("RESOURCE_UNREACHABLE", "has no login.*`credential`"):
        green.resources.add("remote", url)
    with refused("SECRET_MISSING", "blue/GIT_LOGIN in TAKEBACK_NAMESPACE_SECRETS_DIR"):
        site.client_for("admin", "blue").resources.add("remote", url, credential="GIT_LOGIN")
    with refused("RESOURCE_UNREACHABLE", "must be one line"):
        green.resources.add("remote", url, credential="LINES_LOGIN")
    green.resources.add("by-token", url, credential="TOKEN_LOGIN")
    for name, value in site.environment("admin", None, "", ["green"]).items():
        monkeypatch.setenv(name, value)
    assert Cli().json("resource", "add", "remote", url, "--credential", "GIT_LOGIN")["credential"] == "GIT_LOGIN"
    green.projects.create("remote", ["remote"])
    plan = green.open_plan("remote", automation_profile="auto")
    assert b"sesame" not in plan.shell("echo 2 > file; env; git config --list").decision.output
    plan.apply(branch="change")
    assert git(tmp_path / "app.git", "show", "change:file") == "2"
    assert server.logins == {"", "ada:open sesame", "x-access-token:a-token"}
    with closing(sqlite3.connect(site.home / "sandbox.db")) as database:
        assert "sesame" not in repr(database.execute("SELECT * FROM resources").fetchall())
    assert not site.client_for("admin").resources.add("servers", url).isolated
    assert "server:its own" in server.logins


def test_each_failure_names_its_cause_and_the_next_step(site, green, server, tmp_path):
    misnamed = site.pki.new_certificate("misnamed", ["git.test"])
    with (
        serving_git(tmp_path, Pki(tmp_path / "unknown").certificate) as untrusted,
        serving_git(tmp_path, misnamed) as of_another_name,
        serving_git(tmp_path, site.pki.certificate) as another,
        socket.socket() as stopped,
    ):
        server.moved_to = another.url
        stopped.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{stopped.getsockname()[1]}"
        for url, credential, words in [
            (f"{server.url}/app.git", "WRONG_LOGIN", "Authentication failed.*refused the secret WRONG_LOGIN"),
            (f"{server.url}/none.git", "GIT_LOGIN", "not found.*that the login may not read"),
            (f"{server.url}/moved.git", "GIT_LOGIN", "A redirect or Git LFS led to that server"),
            (f"{untrusted.url}/app.git", "GIT_LOGIN", "not trusted.*TAKEBACK_GIT_CA_FILE"),
            (f"{of_another_name.url}/app.git", "GIT_LOGIN", "as its certificate does"),
            (f"https://{nowhere}/app.git", "GIT_LOGIN", "connect.*that the server is up"),
            (f"ssh://git@{nowhere}/app.git", "SSH_LOGIN", "Connection refused.*that the server is up"),
        ]:
            with refused("RESOURCE_UNREACHABLE", words) as caught:
                green.resources.add("failing", url, credential=credential)
            assert "sesame" not in caught.value.message
        assert untrusted.logins == of_another_name.logins == set()
        assert another.logins == {""}


def test_a_login_that_may_not_push_is_named_and_the_plan_can_be_applied_later(site, green, server, tmp_path):
    secret = site.settings["sandbox"]["namespace_secrets_dir"] / "green/CHANGING_LOGIN"
    secret.write_text(READER)
    plan = opened(green, "read-only", f"{server.url}/app.git", "CHANGING_LOGIN")
    plan.shell("echo 2 > file")
    plan.apply(branch="change")
    assert "secret CHANGING_LOGIN the right to read and push" in plan.latest.error.message
    secret.write_text("a-token")
    plan.apply(branch="change")
    assert git(tmp_path / "app.git", "show", "change:file") == "2"


def test_git_lfs_has_the_same_login_and_trust(site, green, server, tmp_path):
    source = make_folder(tmp_path / "source", {".gitattributes": "*.dat filter=lfs\n", "big.dat": "large\n"})
    git(source, "lfs", "install", "--local")
    git(source, "add", "-A")
    git(source, "commit", "-m", "Use Git LFS")
    git(source, "push", f"file://{tmp_path}/app.git", "main")
    url = f"{server.url}/app.git"
    assert "secret READER_LOGIN the right" in opened(green, "no-lfs", url, "READER_LOGIN").latest.error.message
    assert "refused the secret NO_LFS_LOGIN" in opened(green, "unknown", url, "NO_LFS_LOGIN").latest.error.message
    logs = list(site.home.glob("**/.git/lfs/logs/*.log"))
    assert logs
    assert not any("only reads" in log.read_text() for log in logs)
    plan = opened(green, "lfs", url, "GIT_LOGIN")
    assert plan.shell("cat big.dat").decision.output == b"large\n"
    assert server.logins == {"", READER, WITHOUT_LFS, "ada:open sesame"}
    # What one team has fetched is not another's to use.
    other = opened(site.client_for("admin", "blue"), "lfs", url, "NO_LFS_LOGIN")
    assert "refused the secret NO_LFS_LOGIN" in other.latest.error.message


def fake_ssh(tmp_path, monkeypatch, script):
    (make_folder(tmp_path / "bin", {"ssh": f"#!/bin/sh\n{script}"}) / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")


def test_ssh_gets_the_teams_key_and_none_of_the_servers(green, tmp_path, monkeypatch):
    """This `ssh` notes what the real one would use, and runs the command here."""
    url = f"git@git.test:{make_folder(tmp_path / 'app', {}, repository=True)}"
    script = f"""
/usr/bin/ssh -G "$@" > {tmp_path}/settings
cat "$(sed -n 's/^identityfile //p' {tmp_path}/settings)" > {tmp_path}/keys
for last; do :; done
exec sh -c "$last"
"""
    fake_ssh(tmp_path, monkeypatch, script)
    green.resources.add("over-ssh", url, credential="SSH_LOGIN")
    assert (tmp_path / "keys").read_bytes() == b"a dummy\nkey\n"
    settings = (tmp_path / "settings").read_text()
    assert {"identitiesonly yes", "identityagent none"} <= set(settings.splitlines())
    assert "/ssh/known hosts /etc/ssh/ssh_known_hosts" in settings
    green.resources.add("without-key", url)
    assert "pubkeyauthentication false" in (tmp_path / "settings").read_text()


@pytest.mark.parametrize(
    ("printed", "words"),
    [
        ("Host key verification failed.", "TAKEBACK_GIT_KNOWN_HOSTS_FILE"),
        ("git@git.test: Permission denied (publickey).", "refused the key in the secret SSH_LOGIN"),
        ('Load key "key": error in libcrypto\ngit@git.test: Permission denied (publickey).', "must be a private key"),
    ],
)
def test_what_openssh_prints_is_not_lost_behind_gits_own_words(green, tmp_path, monkeypatch, printed, words):
    fake_ssh(tmp_path, monkeypatch, f"echo '{printed}' >&2; exit 255")
    with refused("RESOURCE_UNREACHABLE", words):
        green.resources.add("failing", "git@git.test:app", credential="SSH_LOGIN")
