"""A sandbox replica that is stopping, while one plan's long step runs on it."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from takeback_client import Client, steps
from tests.support.plans import eventually
from tests.support.sandboxes import make_folder
from tests.support.stack import SERVICES, Stack


class Pair(Stack):
    """The services, with sandbox replica `one`. `two` can join."""

    def __init__(self, folder, postgres):
        url = postgres.new_database()
        super().__init__(folder / "one", lambda name: url if name == "sandbox" else f"sqlite:///{folder}/{name}.db")
        self.two = Stack(folder / "two", lambda _name: url)
        for name, each in (("one", self), ("two", self.two)):
            each.settings["sandbox"] = {"replica": name, "shutdown_grace_seconds": 600}
            (self._sockets / f"{name}.sock").symlink_to(each.address("sandbox").removeprefix("unix:"))
        # As with a balancer, new work goes to the replica that is ready.
        self._any = self._sockets / "any.sock"
        self._any.symlink_to("one.sock")
        for name in ("checkpoint", "invariant", "plan"):
            self.settings[name] = {
                "sandbox_address": f"unix:{self._any}",
                "sandbox_replica_address": f"unix:{self._sockets}/{{replica}}.sock",
            }

    def is_first_stopping(self):
        with grpc.insecure_channel(self.address("sandbox")) as channel:
            return HealthStub(channel).Check(HealthCheckRequest()).status == HealthCheckResponse.NOT_SERVING

    def add_second(self):
        self.two.start("sandbox")
        self._any.unlink()
        self._any.symlink_to("two.sock")
        self.restart("checkpoint", "invariant", "plan")


@pytest.fixture
def pair(tmp_path, postgres, monkeypatch):
    pair = Pair(tmp_path, postgres)
    for name in SERVICES:
        monkeypatch.setenv(f"TAKEBACK_{name.upper()}_ADDRESS", pair.address(name))
    yield pair.start()
    pair.close()
    pair.two.close()


def test_its_other_plans_move_or_are_served_and_the_long_step_is_finished_once(pair, tmp_path):
    with Client() as client, ThreadPoolExecutor(1) as pool:
        for name, exclude in (("plain", []), ("excluding", ["build/"])):
            client.resources.add(name, str(make_folder(tmp_path / name, {"a": "1\n"})), exclude=exclude)
            client.projects.create(name, [name])
        long, movable, staying = (client.open_plan(name) for name in ("plain", "plain", "excluding"))
        movable.shell("echo 2 >> a")
        staying.shell("mkdir build; echo built > build/out")
        pair.add_second()

        def folder(replica, plan):
            return tmp_path / replica / "sandbox/workspaces" / plan.plan_id

        running = long.start(steps.shell("touch ready; until test -e go; do sleep 0.02; done"))
        files = folder("one", long) / "sandboxes/plain/files"
        eventually((files / "ready").exists)
        stopped = pool.submit(pair.stop, "sandbox")
        try:
            eventually(pair.is_first_stopping)
            assert movable.start(steps.shell("true", stdin=True)).wait().ok
            assert folder("one", movable).exists()
            assert movable.shell("echo 3 >> a; cat a").decision.output == b"1\n2\n3\n"
            assert [folder(replica, movable).exists() for replica in ("one", "two")] == [False, True]
            assert staying.shell("cat build/out").decision.output == b"built\n"
            assert not stopped.done()
        finally:
            (files / "go").touch()
        stopped.result()
        pair.start("sandbox")
        assert running.wait().exit_code == 0
        assert sorted(list(long.decisions())[-1].run.changed_paths) == [b"plain/go", b"plain/ready"]
