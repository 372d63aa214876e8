"""Runs the Go and TypeScript examples against a daemon. `make test-clients` builds them first."""

import os
import re
import subprocess

import pytest

from tests.support.cli import ROOT, files_in
from tests.support.daemon import Daemon

PROGRAMS = {
    "Go": [ROOT / "examples/go/dist/example"],
    "TypeScript": ["node", ROOT / "examples/typescript/dist/main.js"],
}
pytestmark = pytest.mark.parametrize("language", PROGRAMS)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("home")) as running:
        yield running


@pytest.fixture
def takeback(daemon):
    return daemon.client()


@pytest.fixture
def example(daemon, language):
    environment = {
        "PATH": os.environ["PATH"],
        "TAKEBACK_PLAN_ADDRESS": daemon.json("daemon", "start")["addresses"]["plan"],
    }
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


def test_it_reports_a_refusal(example):
    done = example("missing")
    assert done.returncode == 1
    assert "There is no project" in done.stderr
