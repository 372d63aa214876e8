"""Takeback, from a connected Python client, through all services, with default settings."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measuring import Files, disk_bytes, run
from takeback.invariant.v1.invariant_pb2 import Invariant, Protect
from takeback_client import Client
from takeback_client.plans import Plan

COMMAND = Path(sys.executable).with_name("takeback")
RULE = Invariant(name="keep-licence", text="The licence stays as it is", protect=Protect(globs=["COPYING"]))


@dataclass
class Services:
    client: Client
    home: Path
    pid: int

    def project(self, tree: Path, strategy: str) -> str:
        self.client.resources.add(tree.name, str(tree), strategy=strategy)
        self.client.projects.create(tree.name, [tree.name])
        return tree.name

    def open(self, project: str) -> Plan:
        plan = self.client.open_plan(project, invariants=[RULE])
        assert plan.state == "waiting", plan.latest.error
        return plan

    def store_bytes(self) -> int:
        return disk_bytes(self.home / "checkpoint", *self.home.glob("databases/checkpoint*"))


@contextmanager
def services(home: Path) -> Iterator[Services]:
    env = {**os.environ, "TAKEBACK_HOME": str(home)}
    try:
        with Client(home=home) as client:
            client.diagnose()
            yield Services(client, home, daemon_pid(home))
    finally:
        run(COMMAND, "daemon", "stop", env=env)
        run("chmod", "-R", "u+rwX", home)  # The kernel leaves a plain user's overlay with a folder of mode 0.
        run("rm", "-rf", "--one-file-system", home)


def daemon_pid(home: Path) -> int:
    env = {**os.environ, "TAKEBACK_HOME": str(home)}
    return int(json.loads(run(COMMAND, "daemon", "status", "--format", "json", env=env))["pid"])


def appending_to(files: Files) -> str:
    return f'for f in {" ".join(files)}; do echo "/* $$ */" >> "$f"; done'


def decide(plan: Plan, files: Files, before: str = "") -> None:
    result = plan.shell(before + appending_to(files))
    assert (result.exit_code, result.status) == (0, "succeeded"), result
