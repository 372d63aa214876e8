"""Runs the Go and TypeScript examples against a daemon. `make test-clients` builds them first."""

import os
import re
import select
import socket
import socketserver
import subprocess
import threading
from contextlib import closing, suppress

import pytest

from tests.support.cli import ROOT, files_in
from tests.support.daemon import Daemon
from tests.support.sandboxes import make_folder

PROGRAMS = {
    "Go": [ROOT / "examples/go/dist/example"],
    "TypeScript": ["node", ROOT / "examples/typescript/dist/main.js"],
}
HELD_SLEEP = "#!/bin/sh\nuntil [ -e {go} ]; do /bin/sleep 0.02; done\n"
pytestmark = pytest.mark.parametrize("language", PROGRAMS)


class Relay(socketserver.ThreadingTCPServer):
    """Leads from a port of loopback to a Unix socket."""

    daemon_threads = True

    def __init__(self, path):
        super().__init__(("127.0.0.1", 0), None)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self._path = path
        self._clients = []
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def finish_request(self, request, client_address):
        self._clients.append(request)
        with socket.socket(socket.AF_UNIX) as server, suppress(ConnectionError):
            server.connect(self._path)
            other = {server: request, request: server}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)

    def cut(self):
        [client] = self._clients
        client.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.shutdown()
        self.server_close()


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("home")) as running:
        yield running


@pytest.fixture
def takeback(daemon):
    return daemon.client()


@pytest.fixture
def environment(daemon):
    return {"PATH": os.environ["PATH"], "TAKEBACK_PLAN_ADDRESS": daemon.json("daemon", "start")["addresses"]["plan"]}


@pytest.fixture
def example(environment, language):
    return lambda project: subprocess.run(
        [*PROGRAMS[language], project], env=environment, capture_output=True, text=True, timeout=120, check=False
    )


def test_it_opens_steps_watches_rolls_back_and_applies(example, language, takeback, project, app):
    before = files_in(app)
    done = example(project)
    assert done.returncode == 0, done.stderr
    assert files_in(app) == {**before, "GREETING": f"Hello from {language}\n".encode()}

    [plan] = takeback.plans(project=project)
    assert (plan.state, plan.latest.receipt.applied_by) == ("applied", f"{language.lower()}-example")
    assert [each.superseded for each in plan.decisions(include_superseded=True) if each.HasField("step")] == [
        True,
        False,
    ]
    assert "Rolled back 2 paths" in done.stdout
    watched = [int(number) for number in re.findall(r"(\d+) EVENT_TYPE_RUN_FINISHED", done.stdout)]
    assert watched == [event.number for event in plan.events() if event.HasField("run")]
    assert len(watched) == 2
    assert "\nHelo\nOops\n" in done.stdout
    assert f"\nHello from {language}\n" in done.stdout


def test_it_prints_output_while_the_step_runs_and_resumes_a_broken_stream(environment, language, takeback, tmp_path):
    # This `sleep` comes first on the step's PATH, and lasts until the test ends it.
    tools = make_folder(tmp_path / "tools", {"bin/sleep": HELD_SLEEP.format(go=tmp_path / "tools/go")})
    (tools / "bin/sleep").chmod(0o755)
    name = f"held-{language.lower()}"
    takeback.resources.add(name, make_folder(tmp_path / "held", {}), read_only=[str(tools)])
    takeback.projects.create(name, [name])
    with closing(Relay(environment["TAKEBACK_PLAN_ADDRESS"].removeprefix("unix:"))) as relay:
        environment["TAKEBACK_PLAN_ADDRESS"] = relay.address
        with subprocess.Popen([*PROGRAMS[language], name], env=environment, stdout=subprocess.PIPE) as running:
            try:
                assert running.stdout.readline().startswith(b"Opened plan")
                assert running.stdout.readline() == b"Helo\n"
                relay.cut()
            finally:
                (tools / "go").touch()
            assert running.stdout.readline() == b"Oops\n"
            assert b"Applied checkpoint" in running.stdout.read()


def test_it_reports_a_refusal(example):
    done = example("missing")
    assert done.returncode == 1
    assert "There is no project" in done.stderr
