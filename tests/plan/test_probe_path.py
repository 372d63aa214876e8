"""ProbePath, which says what is at a path without a decision."""

import os
import stat

from tests.support.plans import PlanHandle, eventually, refused, sh


def probe(api, plan, path, **more):
    response = api.ProbePath(plan_id=plan.id, path=os.fsencode(path), **more)
    return response.status if response.HasField("status") else None


def open_plan(api, profile="auto", **more):
    project, folder = api.project({"file": "four", "cache/old": ""}, **more)
    plan_id = api.OpenPlan(projects=[project], automation_profile=profile).plan.plan_id
    return PlanHandle(api, plan_id, project, folder)


def test_a_probe_follows_the_sandbox_while_a_command_runs_and_after_a_rollback(api):
    plan = open_plan(api)
    start = plan.checkpoint()
    assert probe(api, plan, "new").mode == 0
    running = plan.start(sh(f"ln -s {plan.folder}/file new; sleep 600"))
    eventually(lambda: (found := probe(api, plan, f"{plan.folder}/new")) and found.mode)
    found = probe(api, plan, "new")
    assert (found.real_path, stat.S_ISREG(found.mode), found.size) == (bytes(plan.folder / "file"), True, 4)
    plan.stop(running)
    plan.settled()
    plan.rollback(start)
    assert probe(api, plan, "new").mode == 0
    assert probe(api, plan, "").real_path == bytes(plan.folder)


def test_a_probe_says_nothing_of_what_only_a_command_can_tell(api, tmp_path):
    plan = open_plan(api, exclude=["cache"])
    plan.step(sh(f"ln -s {tmp_path} out; ln -s .. up; ln -s loop loop"))
    for path in ("/etc", "..", "out", "up/file", "loop", "file/below", "cache/old", ".git/HEAD", "n" * 300):
        assert probe(api, plan, path) is None, path
    with refused("INVALID_STEP", "NUL"):
        probe(api, plan, "a\0")
    with refused("INVALID_STEP", "'other'"):
        probe(api, plan, "file", resource="other")
    plan.cancel()
    assert probe(api, plan, "file") is None
    assert probe(api, open_plan(api, api.profile(guards={"deny_tools": ["list_files"]})), "file") is None


def test_a_probe_says_nothing_of_a_workspace_that_is_not_open(own_api, stack):
    plan = open_plan(own_api)
    stack.stop("sandbox")
    stack.start("sandbox")
    assert probe(own_api, plan, "file") is None
