"""`--allow-host` with the tools that people use, and `plan forward`."""

import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pip
import pytest

from takeback_client import Client
from tests.support.pki import Pki
from tests.support.plans import eventually, refused
from tests.support.sandboxes import git, make_folder
from tests.support.web import ECHO_SERVER, Files, forget_proxies, read_all, serving


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A package index, a registry and a git server in one, with TLS."""
    forget_proxies(monkeypatch)
    pki = Pki(tmp_path / "pki")
    top = make_folder(tmp_path / "mirror", {"simple/greet/index.html": '<a href="/greet-1-py3-none-any.whl">greet</a>'})
    with zipfile.ZipFile(top / "greet-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greet.py", "print('from pip')")
        wheel.writestr("greet-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1\n")
        wheel.writestr("greet-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greet-1.dist-info/RECORD", "")
    package = {"name": "greet", "version": "1.0.0"}
    with tarfile.open(top / "greet.tgz", "w:gz") as archive:
        for name, text in {"package.json": json.dumps(package), "index.js": "console.log('from npm')"}.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    git(top, "clone", "--quiet", "--bare", make_folder(tmp_path / "source", {"a": "from git\n"}, True), "greet.git")
    git(top / "greet.git", "update-server-info")
    with serving(Files, pki.certificate, directory=top) as server:
        version = package | {"dist": {"tarball": f"https://{server.host}/greet.tgz"}}
        listing = {"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        (top / "greet").write_text(json.dumps(listing))
        server.ca_file = pki.ca_file
        yield server


@pytest.mark.slow
def test_pip_npm_git_and_curl_install_from_a_listed_host_only(cli, mirror, tmp_path):
    folder = make_folder(tmp_path / "app", {"package.json": "{}"})
    shutil.copy(mirror.ca_file, folder / "ca")
    shutil.copytree(Path(pip.__file__).parent, folder / "pip", ignore=shutil.ignore_patterns("__pycache__"))
    cli("resource", "add", "app", folder, "--allow-host", mirror.host)
    cli("project", "create", "app", "--resource", "app")
    plan = cli.json("plan", "open", "app")["plan_id"]
    pip_install = "PIP_CONFIG_FILE=/dev/null /usr/bin/python3 -m pip install --disable-pip-version-check --retries 0 -q"
    commands = {
        "from pip": f"{pip_install} --cert ca --target lib --index-url URL/simple greet && python3 lib/greet.py",
        "from npm": "npm install --no-audit --no-update-notifier --fetch-retries 0 --cafile ca --registry URL greet "
        "&& node -r greet -e ''",
        "from git": "GIT_SSL_CAINFO=ca git clone --quiet URL/greet.git /tmp/clone && cat /tmp/clone/a",
        "greet-1-py3": "curl --silent --fail --cacert ca URL/simple/greet/",
    }
    for expected, command in commands.items():
        denied = cli("plan", "step", plan, "--", "sh", "-c", command.replace("URL", "https://unlisted.test"), status=1)
        assert "Pass --allow-host unlisted.test:443." in denied.err
        allowed = cli("plan", "step", plan, "--", "sh", "-c", command.replace("URL", f"https://{mirror.host}"))
        assert expected in allowed.out
        assert f"It contacted {mirror.host}." in allowed.err


def test_every_review_shows_the_hosts(cli, plan, mirror, file_of, tmp_path):
    script = f"curl -sk https://{mirror.host}/greet; curl -s http://unlisted.test"
    step = file_of(shell=script, allow_hosts=[mirror.host])
    decision = cli.json("plan", "step", plan, "--step", step, "--allow-host", "*.spare.test")["decision_id"]
    assert f"{mirror.host}, *.spare.test" in cli("plan", "explain", decision).out
    cli("plan", "approve", decision)
    explained = cli("plan", "explain", decision).out
    assert [mirror.host] == [line.split()[1] for line in explained.splitlines() if "Contacted" in line]
    assert "Pass --allow-host unlisted.test:80." in explained
    cli("plan", "report", plan, "--output", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert all(text in page for text in ("Contacted", "unlisted.test:80 was refused", "effects outside the sandbox"))
    before = cli.json("plan", "explain", decision)["run"]["before_checkpoint_id"]
    assert f"(contacted {mirror.host})" in cli("plan", "rollback", plan, before).out
    assert "no scheme" in cli.refusal("plan", "step", plan, "--step", file_of(shell=":", allow_hosts="http://a.test"))


@pytest.fixture
def live(cli, app):
    with Client() as client:
        plan = client.open_plan("app", live=True)
        yield plan
        plan.cancel()


def start_echo(plan, address):
    server = plan.shell(["/usr/bin/python3", "-c", ECHO_SERVER, address], background=True)
    with Client() as client:
        assert next(client.decisions.follow(server.decision_id)).startswith(b"ready")


@pytest.mark.slow
@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_forwarded_port_carries_many_connections_in_both_directions_until_each_is_closed(live, address):
    start_echo(live, address)
    large = os.urandom(4 << 20)
    with live.forward(8000, 0) as forwarded, ThreadPoolExecutor(1) as pool:
        assert forwarded.was_listening
        connections = [socket.create_connection(("localhost", forwarded.local_port)) for _ in range(20)]
        for number, connection in enumerate(connections):
            connection.sendall(b"%02d" % number)
        assert [each.recv(2) for each in connections] == [b"%02d" % number for number in range(20)]
        assert live.shell("touch a").ok
        echoed = pool.submit(read_all, connections[0])
        connections[0].sendall(large)
        connections[0].shutdown(socket.SHUT_WR)
        assert echoed.result() == large + b"|%d" % (len(large) + 2)
    for connection in connections[1:]:
        with pytest.raises(ConnectionResetError):
            connection.recv(1)
    for connection in connections:
        connection.close()
    socket.create_server(("127.0.0.1", forwarded.local_port)).close()


def test_a_server_can_stop_sending_and_still_read(live):
    script = """if True:
        import socket
        server = socket.create_server(("127.0.0.1", 8000))
        connection, _ = server.accept()
        connection.shutdown(socket.SHUT_WR)
        print(connection.makefile().read())
    """
    server = live.shell(["/usr/bin/python3", "-c", script], background=True)

    def is_listening():
        with live.forward(8000, 0) as forwarded:
            return forwarded.was_listening

    eventually(is_listening)
    with live.forward(8000, 0) as forwarded, Client() as client:
        with socket.create_connection(("127.0.0.1", forwarded.local_port)) as connection:
            assert read_all(connection) == b""
            connection.sendall(b"afterwards")
        assert b"".join(client.decisions.follow(server.decision_id)) == b"afterwards\n"


def test_what_cannot_be_forwarded_is_explained(cli, plan, live):
    assert "--live" in cli.refusal("plan", "forward", plan, "8000:0")
    assert "no port 70000" in cli.refusal("plan", "forward", live.plan_id, "70000")
    assert "3000:8080" in cli("plan", "forward", live.plan_id, "http", status=2).err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in cli.refusal("plan", "forward", live.plan_id, taken.getsockname()[1])
    with refused("INVALID_PORT"):
        live.forward(8000, -1)


@pytest.mark.slow
def test_the_command_goes_on_while_nothing_listens_and_ends_with_its_plan(cli, app):
    def connect():
        return closing(socket.create_connection(("127.0.0.1", port)))

    def assert_reset():
        with pytest.raises(ConnectionResetError), connect() as connection:
            connection.recv(1)

    with Client() as client:
        plan = client.open_plan("app", live=True)
        command = [Path(sys.executable).with_name("takeback"), "plan", "forward", plan.plan_id, "8000:0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as forwarding:
            try:
                port = int(forwarding.stdout.readline().partition("127.0.0.1:")[2].partition(".")[0])
                assert "Nothing listens on port 8000" in forwarding.stderr.readline()
                plan.shell("true")
                assert_reset()
                assert "Nothing listens on port 8000" in forwarding.stderr.readline()
                start_echo(plan, "127.0.0.1")
                with connect() as connection:
                    connection.shutdown(socket.SHUT_WR)
                    assert read_all(connection) == b"|0"
                plan.cancel()
                assert_reset()
                assert forwarding.wait() == 1
                assert "has ended" in forwarding.stderr.read()
            finally:
                forwarding.send_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("url", "advice"),
    [("http://packages.invalid", "unless it is listed"), ("http://localhost:8000", "add 127.0.0.1:8000 to")],
)
def test_a_step_that_finds_no_network_is_told_what_to_add(cli, plan, url, advice):
    said = cli("plan", "step", plan, "--", "curl", "-sS", url, status=1).err
    assert advice in said
    assert "--allow-host" in said
