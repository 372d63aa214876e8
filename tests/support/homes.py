"""A home folder that a test has made, and plans that are registered from its terminal."""

import itertools

from takeback.sandbox.v1.resource_pb2 import Resource
from takeback_sandbox.process.mounts import SYSTEM_PATH
from tests.support.sandboxes import add_resource, make_folder

_numbers = itertools.count()


class Home:
    """The services have another HOME and PATH, as a daemon does that was started from another shell."""

    def __init__(self, api, path):
        self.api = api
        self.path = make_folder(path, {})
        self.path.chmod(0o700)
        self.variables = {"HOME": str(path), "PATH": SYSTEM_PATH}
        self._plans = []

    def write(self, files):
        make_folder(self.path, files)

    def program(self, name, script):
        self.write({name: f"#!/bin/sh\n{script}\n"})
        (self.path / name).chmod(0o700)

    def put_on_path(self, *folders):
        self.variables["PATH"] = ":".join([*(str(self.path / each) for each in folders), self.variables["PATH"]])

    def register(self, folder, kind="host", strategy="auto", **more) -> Resource:
        environment = {"kind": f"ENVIRONMENT_KIND_{kind.upper()}", "variables": self.variables}
        name = f"home{next(_numbers)}/app"
        return add_resource(self.api.services, name, folder, strategy, environment=environment, **more)

    def plan(self, folder=None, *steps, kind="host", strategy="auto", **more):
        folder = folder or make_folder(self.path / "project", {"a": "1\n"})
        name = self.register(folder, kind, strategy).name
        self.api.CreateProject(project={"name": name, "resources": [name]})
        self._plans.append(self.api.run(*steps, on=(name, folder), **more))
        return self._plans[-1]

    def close(self):
        for plan in self._plans:
            if not plan.standing.endswith(("applied", "cancelled")):
                plan.cancel()


def output_of(plan, command):
    """Runs a step that must succeed."""
    decision = plan.step(command)
    assert decision.run.HasField("exit_code"), decision
    assert decision.run.exit_code == 0, decision.output.decode()
    return decision.output.decode().strip()


def hint_of(plan, command):
    """What a step that must fail is told to add."""
    decision = plan.step(command)
    assert decision.run.exit_code != 0, decision
    return " ".join(notice.message for notice in decision.run.notices)
