"""A delegated cgroup, which each test makes for itself and removes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from takeback_sandbox.process.cgroup import Cgroup
from takeback_shared.errors import SettingsError
from takeback_shared.ids import new_id
from tests.support.cli import ROOT
from tests.support.plans import PlanApi, eventually, sh

FIND = """
import sys
from takeback_sandbox.process.delegation import take_delegated_cgroup
from takeback_sandbox.settings import Settings
print(take_delegated_cgroup(Settings(listen="unix:/", database_url="", data_dir=sys.argv[1])).commands)
"""
# It writes without rest, and continues any process that a signal has stopped.
WRITER = "while :; do echo x >> log; kill -CONT -1; done"


@pytest.fixture
def delegated():
    if os.geteuid() != 0:
        pytest.skip("Only root can make a cgroup to delegate.")
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    top = next(Path(point) for _, point, kind, *_ in mounts if kind == "cgroup2")
    cgroup = Cgroup(top).make_child(f"takeback-test-{new_id()}")
    yield cgroup.path
    cgroup.remove()


@pytest.fixture
def api(delegated, stack, tmp_path):
    stack.settings["sandbox"]["cgroup"] = delegated
    yield PlanApi(stack.start(), tmp_path)
    stack.stop()
    assert children(delegated) == []


def children(folder):
    return [path for path in folder.iterdir() if path.is_dir()]


def run_inside(cgroup, *command, **options):
    entering = ["sh", "-c", 'echo 0 > "$0/cgroup.procs" && exec "$@"', cgroup]
    return subprocess.run([*entering, *command], capture_output=True, text=True, check=False, **options)


def cgroup_finding(api):
    return next(each.detail for each in api.Diagnose().findings if each.name == "cgroup")


@pytest.mark.slow
def test_the_freezer_pauses_a_live_plan_and_nothing_outlasts_its_step(api, delegated):
    assert "freezes live plans" in cgroup_finding(api)
    plan = api.run(live=True)
    start = plan.checkpoint()
    writer = plan.step(sh(WRITER, "writer", background=True))
    plan.step(sh(WRITER, background=True))
    plan.step("sleep 100 & echo $! > /tmp/pid; bash -c 'ulimit -x 5; exec sleep 100' &")
    [live] = children(children(delegated)[0])
    assert len(children(live)) == 3
    assert b"sleeping" in plan.step("grep State /proc/$(cat /tmp/pid)/status").output
    assert plan.stop(writer.decision_id)
    assert len(children(live)) == 2
    size = len(plan.files()["log"])
    eventually(lambda: len(plan.files()["log"]) > size)
    plan.rollback(start)
    assert (plan.files(), children(live)) == ({}, [])
    plan.cancel()
    assert not live.exists()


@pytest.mark.slow
def test_a_cgroup_is_taken_only_with_systemds_mark_and_what_a_killed_service_left_is_removed(delegated, tmp_path):
    def found():
        return run_inside(delegated, sys.executable, "-c", FIND, tmp_path).stdout

    assert (found(), children(delegated)) == ("None\n", [])
    os.setxattr(delegated, "user.delegate", b"1")
    assert str(delegated) in found()
    [commands] = delegated.glob("takeback-*")
    (commands / "left").mkdir()
    assert str(commands) in found()
    assert children(commands) == []


def test_a_named_cgroup_has_to_work(stack, tmp_path):
    stack.settings["sandbox"]["cgroup"] = tmp_path
    with pytest.raises(SettingsError, match="not a cgroup v2"):
        stack.start("sandbox")


def test_limits_are_written_as_the_kernel_names_them(tmp_path):
    """On plain files, since a machine may have its controllers in the older hierarchy."""
    names = ("memory.max", "memory.oom.group", "pids.max", "cgroup.subtree_control")
    for name in names:
        (tmp_path / name).touch()
    (tmp_path / "cgroup.controllers").write_text("cpu memory pids\n")
    cgroup = Cgroup(tmp_path)
    cgroup.limit(1000, 20)
    cgroup.pass_controllers_down()
    assert [(tmp_path / name).read_text() for name in names] == ["1000", "1", "20", "+memory +pids"]
    for kills in (0, 2):
        (tmp_path / "memory.events").write_text(f"max 7\noom 0\noom_kill {kills}\noom_group_kill 0\n")
        assert cgroup.ran_out_of_memory() == bool(kills)


@pytest.mark.slow
def test_a_plain_users_live_workspaces_conform_under_the_freezer(delegated):
    for path in (delegated, *delegated.glob("cgroup.*")):
        os.chown(path, 65534, 65534)
    os.setxattr(delegated, "user.delegate", b"1")
    python = [ROOT / "scripts/as-plain-user", sys.executable]
    assert str(delegated) in run_inside(delegated, *python, "-c", FIND, "/").stdout
    pytest_command = [*python, "-m", "pytest", "-qx", "-p", "no:cacheprovider"]
    env = {name: value for name, value in os.environ.items() if not name.startswith(("CI", "COV", "PYTEST"))}
    chosen = ["tests/sandbox/test_live_conformance.py", "tests/sandbox/test_plain_overlays.py"]
    chosen += ["-k", "(overlay and busy) or a_pause_waits"]
    done = run_inside(delegated, *pytest_command, *chosen, cwd=ROOT, env=env)
    assert "2 passed" in done.stdout, done.stdout
