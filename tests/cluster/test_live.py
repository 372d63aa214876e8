"""A live plan's output, input, stop, ports and wrapped programs, through another replica than the one that runs it."""

import importlib
import socket
import subprocess
from contextlib import ExitStack

import pytest

from takeback.plan.v1.program_pb2 import AttendProgramRequest
from takeback.plan.v1.program_pb2_grpc import ProgramServiceStub
from takeback.type.v1.program_pb2 import Wrapping
from takeback_client import steps
from takeback_client.programs import Program
from tests.cluster.cluster import REPLICAS, TAKEBACK, client_of
from tests.support.plans import refused
from tests.support.postgres import free_port
from tests.support.programs import call_fields, hook_line
from tests.support.secured import SecuredStack
from tests.support.stack import SERVICES
from tests.support.web import ECHO_SERVER, Files, forget_proxies, read_all, serving

STREAMS = 4


class Replicas(SecuredStack):
    """Two plan replicas and two sandbox replicas in this process, with few streams each."""

    def __init__(self, folder, postgres, allowed_host, cleanup, **plan_settings):
        super().__init__(folder)
        self._new_database_url = lambda name: (
            postgres.new_database() if name in ("plan", "sandbox") else f"sqlite:///{folder}/{name}.db"
        )
        self._cleanup = cleanup
        self._replica_ports = {"plan": free_port(), "sandbox": free_port()}
        for name in SERVICES:
            self.settings[name] |= {"sandbox_replica_address": self.address("sandbox", "{replica}")}
        self.settings["sandbox"] |= {"max_streams": STREAMS, "max_workspaces": 1, "allowed_hosts": [allowed_host]}
        self.settings["plan"] |= {"drain_seconds": 0, **plan_settings}
        self._replicas = {}
        self._start_replicas("sandbox")
        self.start("checkpoint", "invariant")
        cleanup.callback(self.close)
        self._start_replicas("plan")

    def address(self, name, *replicas):
        if name not in getattr(self, "_replica_ports", ()):
            return super().address(name)
        return ",".join(f"127.0.0.{each}:{self._replica_ports[name]}" for each in replicas or REPLICAS)

    def client_at(self, replica, *grant):
        addresses = {name: self.address(name) for name in SERVICES} | {"plan": self.address("plan", replica)}
        return self._cleanup.enter_context(client_of(addresses, self.pki.client_settings(*grant)))

    def stop_replica(self, name, replica):
        if running := self._replicas.pop((name, replica), None):
            running.stop()

    def restart_replica(self, name, replica):
        self.stop_replica(name, replica)
        self._start_replica(name, replica)

    def _start_replicas(self, name):
        for replica in REPLICAS:
            self._start_replica(name, replica)
            self._cleanup.callback(self.stop_replica, name, replica)

    def _start_replica(self, name, replica):
        app = importlib.import_module(f"takeback_{name}.app")
        own = {"listen": self.address(name, replica), "data_dir": self.home / f"{name}-{replica}"}
        if name == "sandbox":
            own["replica"] = replica
        self._replicas[name, replica] = app.start(app.Settings.load(**self.settings_of(name) | own))


@pytest.fixture(scope="module")
def model():
    with serving(Files) as server:
        yield server


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, postgres, model):
    with ExitStack() as cleanup:
        replicas = Replicas(tmp_path_factory.mktemp("live"), postgres, model.host, cleanup)
        replicas.add_project(replicas.client_at("2", "admin"), "app")
        yield replicas


@pytest.fixture
def plans(replicas):
    """One on each sandbox replica, since each has room for one. They are worked on through plan replica 2."""
    client = replicas.client_at("2", "operator")
    opened = [client.open_plan("app", live=True, automation_profile="auto") for _ in REPLICAS]
    yield opened
    for plan in opened:
        plan.cancel()


def test_a_step_is_followed_fed_and_stopped_through_another_replica(replicas, plans):
    elsewhere = replicas.client_at("3", "operator")
    for plan in plans:
        running = elsewhere.plan(plan.plan_id).start(steps.shell("cat; sleep 100", stdin=True))
        followed = replicas.client_at("2", "viewer").decisions.follow(running.decision_id)
        running.write(b"typed")
        assert next(followed) == b"typed"
        with refused("ROLE_NOT_ALLOWED"):
            replicas.client_at("2", "viewer").decisions.stop(running.decision_id)
        assert replicas.client_at("2", "operator").decisions.stop(running.decision_id)
        assert b"stopped" in b"".join(followed)
        assert running.wait().exit_code == 143
        assert plan.shell("true").ok


def test_ports_are_forwarded_to_operators_and_leave_room_for_checkpoints(replicas, plans):
    elsewhere = replicas.client_at("3", "operator")
    for plan in plans:
        server = plan.shell(["/usr/bin/python3", "-c", ECHO_SERVER, "127.0.0.1"], background=True)
        followers = [elsewhere.decisions.follow(server.decision_id) for _ in range(STREAMS)]
        assert all(next(each).startswith(b"ready") for each in followers)
        for grant in (("viewer",), ("agent", "agent", plan.plan_id)):
            with refused("ROLE_NOT_ALLOWED"):
                replicas.client_at("3", *grant).plan(plan.plan_id).forward(8000, 0)
        with elsewhere.plan(plan.plan_id).forward(8000, 0) as forwarded, ExitStack() as connections:
            address = ("127.0.0.1", forwarded.local_port)
            opened = [connections.enter_context(socket.create_connection(address)) for _ in range(2 * STREAMS)]
            for connection in opened:
                connection.sendall(b"a")
                assert connection.recv(1) == b"a"
            assert plan.shell("echo changed > file").decision.run.changed_path_count == 1
            for connection in opened:
                connection.shutdown(socket.SHUT_WR)
                assert read_all(connection) == b"|1"


def test_an_agent_has_a_secret_for_its_key_and_outlasts_plan_replicas(replicas, plans, model, monkeypatch, tmp_path):
    forget_proxies(monkeypatch)
    monkeypatch.setenv("TAKEBACK_SECRET_ANTHROPIC_API_KEY", "the-key-of-the-team")
    terminal = {
        **replicas.environment("operator"),
        "HOME": str(tmp_path),
        "ANTHROPIC_BASE_URL": f"http://{model.host}",
        "ANTHROPIC_API_KEY": "the-key-of-the-person",
    }
    loop = 'while read -r line; do eval "$line" </dev/null; echo done; done'

    def call(agent, command):
        fields = call_fields(command)
        agent.stdin.write(f"{hook_line('begin', **fields)} && {command}; {hook_line('finish', **fields)}\n")
        agent.stdin.flush()
        assert agent.stdout.readline() == "done\n"

    for plan in plans:
        command = [TAKEBACK, "agent", "--plan", plan.plan_id, "--as", "claude", "--", "sh", "-c", loop]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=terminal, cwd=tmp_path, **pipes) as agent:
            call(agent, "curl -so asked -d {} $ANTHROPIC_BASE_URL/v1/messages")
            for replica in REPLICAS:
                replicas.restart_replica("plan", replica)
            call(agent, "touch later")
            said = agent.communicate()[1]
        assert agent.returncode == 0, said
        calls = [each for each in plan.decisions() if each.step.HasField("call")]
        assert [list(each.run.changed_paths) for each in calls] == [[b"app/asked"], [b"app/later"]]
        assert model.seen[-1][1]["x-api-key"] == "the-key-of-the-team"


def test_only_an_operator_wraps_a_program_and_attends_it(replicas, plans):
    plan = plans[0]
    program = Program(["true"], Wrapping(name="agent"))
    with refused("SECRETS_NOT_ALLOWED"):
        replicas.client_at("2", "agent", "agent", plan.plan_id).plan(plan.plan_id).start_program(program)
    running = plan.start_program(program)
    assert running.wait().exit_code == 0
    request = AttendProgramRequest(decision_id=running.decision_id)
    with refused("NOT_YOUR_STEP"):
        next(replicas.client_at("3", "operator", "another").connection.stub(ProgramServiceStub).AttendProgram(request))
