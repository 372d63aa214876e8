"""The adapter for Pydantic AI, and through it what all three share."""

import asyncio
import os
import signal
import sys
import threading
import traceback

import pytest
from pydantic_ai import Agent, RunContext
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as CallsEveryTool
from pydantic_ai.workspaces import Workspace, WorkspaceRef, WorkspaceTimeoutError, WorkspaceUnavailableError

from takeback.invariant.v1.invariant_pb2 import Invariant
from takeback.plan.v1.profile_pb2 import Gates, Guards, Profile
from takeback_client.integrations.pydantic_ai import StepNotDoneError, TakebackBackend, TakebackWorkspace
from takeback_client.integrations.runner import StepRunner
from tests.frameworks.support import TRIPLE, steps_of, waiting_decision
from tests.integrations.plans import NO_NOTES
from tests.support.plans import eventually
from tests.support.sandboxes import make_folder

pytestmark = [pytest.mark.slow, pytest.mark.anyio]
# Too large for a file tool, and with every byte.
LARGE = bytes(range(256)) * 13_000


def workspace_of(plan, **options):
    return Workspace(TakebackBackend(plan, **options))


def test_the_example(run_example):
    commands = [TRIPLE, "rm LICENSE"]
    results = []

    def model(messages, _info):
        results.extend(part for part in messages[-1].parts if part.part_kind == "tool-return")
        return ModelResponse([ToolCallPart("shell", {"command": commands.pop(0)}) if commands else TextPart("Done.")])

    plan = run_example("pydantic_ai", FunctionModel(model))
    assert steps_of(plan) == [(TRIPLE, "succeeded"), ("rm LICENSE", "reverted")]
    assert [result.outcome for result in results] == ["success", "failed"]
    assert "keep-licence" in results[1].content


async def test_the_capability_hides_no_other_error_and_follows_no_other_plans_ref(plan):
    agent = Agent(CallsEveryTool(), capabilities=[TakebackWorkspace(plan)])

    @agent.tool
    async def read(ctx: RunContext) -> str:
        return await ctx.workspace.read_text("missing")

    with pytest.raises(FileNotFoundError):
        await agent.run("Go.")
    with pytest.raises(UserError):
        await agent.run("Go.", workspace=WorkspaceRef(provider="takeback", id="0" * 26))


async def test_file_operations_are_named_decisions_and_questions_about_paths_are_none(plan, app):
    workspace = workspace_of(plan)
    assert await workspace.working_dir() == str(app)
    odd = "docs/-a 'b' $(c)\udcff"
    await workspace.write_bytes(f"{app}/{odd}", b"\0\xff")
    await workspace.write_bytes("large", LARGE)
    await workspace.copy(odd, "new/copy")
    await workspace.move("new/copy", "moved")
    await workspace.make_dir("docs")
    assert [entry.path for entry in await workspace.list_dir("docs")] == [f"{app}/{odd}"]
    assert await workspace.read_bytes("moved") == b"\0\xff"
    assert await workspace.read_bytes("large") == LARGE
    assert (await workspace.stat("large")).size == len(LARGE)
    await workspace.remove("docs")
    assert not await workspace.exists("docs")
    assert [name for name, _ in steps_of(plan)] == [
        "write docs/-a 'b' $(c)?",
        "write large",
        "copy docs/-a 'b' $(c)? to new/copy",
        "move new/copy to moved",
        "list docs",
        "read moved",
        "read large",
        "delete docs",
    ]
    plan.apply()
    assert (app / "large").read_bytes() == LARGE


async def test_paths_outside_the_resource_are_those_that_commands_see(open_plan, tmp_path):
    (tmp_path / "private").write_text("not shown")
    workspace = workspace_of(open_plan())
    await workspace.write_text("/tmp/scratch/note", "kept")
    await workspace.run(["ln", "-s", "/tmp/scratch", "link"])
    assert (await workspace.run(["cat", "note"], cwd="/tmp/scratch")).stdout == "kept"
    assert await workspace.read_text("link/note") == "kept"
    assert await workspace.realpath("link/note") == "/tmp/scratch/note"
    assert (await workspace.stat("link/note")).size == 4
    assert not await workspace.exists(str(tmp_path / "private"))
    with pytest.raises(OSError, match="Read-only file system"):
        await workspace.write_text("/usr/new", "")
    await workspace.run(["mkdir", "-m", "0", "/tmp/closed"])
    with pytest.raises(PermissionError):
        await workspace.exists("/tmp/closed/file")
    with pytest.raises(StepNotDoneError, match="not live"):
        await workspace_of(open_plan(live=False)).write_text("/tmp/lost", "")


async def test_commands_get_their_resource_folder_and_variables(takeback, app, tmp_path):
    takeback.resources.add("two/app", app)
    takeback.resources.add("two/notes", make_folder(tmp_path / "notes", {"sub/a": ""}))
    takeback.projects.create("two/both", ["two/app", "two/notes"])
    plan = takeback.open_plan("two/both")
    workspace = workspace_of(plan, resource="notes", env={"A": "1", "B": "1"})
    result = await workspace.run("echo $PWD $A $B", shell=True, cwd="sub", env={"B": "2"})
    assert result.stdout == f"{tmp_path}/notes/sub 1 2\n"
    await workspace.write_text(f"{app}/other", "")
    assert [change.path for change in plan.diff().changes()] == [b"other"]
    with pytest.raises(ValueError, match="one of app, notes"):
        await workspace_of(plan).working_dir()


async def test_a_step_that_breaks_a_rule_is_never_a_success(open_plan):
    quiet = Invariant(name="quiet", command="! cat complaint")
    plan = open_plan(invariants=[quiet, NO_NOTES])
    workspace = workspace_of(plan)
    for broken in (
        workspace.write_text("complaint", "Too loud"),
        workspace.run("echo Too loud > complaint; exit 3", shell=True),
    ):
        with pytest.raises(StepNotDoneError, match=r"(?s)reverted.*quiet.*Too loud"):
            await broken
    assert not await workspace.exists("complaint")
    assert "no-notes" in (await workspace.run(["touch", "NOTES"])).stderr


async def test_a_refused_step_says_why_and_bad_input_runs_nothing(takeback, open_plan):
    takeback.profiles.create(Profile(name="no-shell", gates=Gates(decision=0), guards=Guards(deny_tools=["shell"])))
    plan = open_plan(automation_profile="no-shell")
    workspace = workspace_of(plan)
    await workspace.write_text("file", "fine")
    assert await workspace.read_text("file") == "fine"
    for command, cause in [("true", "does not allow the shell tool"), ("echo \ud800", "not valid Unicode")]:
        with pytest.raises(StepNotDoneError, match=cause):
            await workspace.run(command, shell=True)
    with pytest.raises(OSError, match="too long"):
        await workspace.write_text("a/" * 300 + "b", "")
    with pytest.raises(ValueError, match="NUL"):
        await workspace.read_text("a\0")
    with pytest.raises(ValueError, match="timeout"):
        await workspace.backend.run(["true"], timeout=float("nan"))
    with pytest.raises(TypeError, match="no option `envs`"):
        TakebackBackend(plan, envs={})
    with pytest.raises(ValueError, match="provider 'local'"):
        TakebackBackend.attach(takeback, WorkspaceRef(provider="local", id="/"))
    with pytest.raises(WorkspaceUnavailableError, match="no plan"):
        await TakebackBackend.attach(takeback, WorkspaceRef(provider="takeback", id="0" * 26)).working_dir()


async def test_a_waiting_write_is_an_error_and_is_whole_once_it_is_approved(takeback, open_plan):
    plan = open_plan(automation_profile="review")
    workspace = workspace_of(plan)
    with pytest.raises(StepNotDoneError, match="needs a person's approval") as waiting:
        await workspace.write_bytes("large", LARGE)
    assert f"takeback plan approve {waiting_decision(plan)[-8:]}" in str(waiting.value)
    with pytest.raises(StepNotDoneError, match="waits for an answer"):
        await workspace.run(["true"])
    assert not await workspace.exists("large")
    assert takeback.decisions.approve(waiting_decision(plan)).ok
    assert (await workspace.stat("large")).size == len(LARGE)


async def test_a_call_can_wait_for_a_persons_answer(takeback, open_plan):
    plan = open_plan(automation_profile="review")
    workspace = workspace_of(plan, approval_timeout=600)

    async def waiting_call():
        call = asyncio.create_task(workspace.run(["echo", "asked"]))
        await asyncio.to_thread(eventually, lambda: waiting_decision(plan))
        return call

    async def answered(answer, **options):
        call = await waiting_call()
        answer(waiting_decision(plan), **options)
        return await call

    assert (await answered(takeback.decisions.approve)).stdout == "asked\n"
    with pytest.raises(StepNotDoneError, match=r"(?s)rejected.*not today"):
        await answered(takeback.decisions.reject, comment="not today")
    (await waiting_call()).cancel()
    with pytest.raises(StepNotDoneError, match="waits for an answer"):
        await workspace.run(["true"])


async def test_a_timeout_has_the_output_so_far_and_is_told_from_an_exit_code(plan):
    workspace = workspace_of(plan)
    assert (await workspace.run("exit 124", shell=True, timeout=600)).exit_code == 124
    with pytest.raises(WorkspaceTimeoutError) as ended:
        await workspace.run("sleep 600", shell=True, timeout=0.1)
    assert "time limit" in ended.value.stderr


async def test_calls_that_wait_their_turn_block_nothing_and_never_run_if_cancelled(plan):
    workspace = workspace_of(plan)
    first = asyncio.create_task(workspace.run("touch started; sleep 600", shell=True))
    while not await workspace.exists("started"):
        await asyncio.sleep(0.01)
    # More than the event loop's own pool has threads.
    queued = [asyncio.create_task(workspace.write_text(f"never{number}", "")) for number in range(40)]
    later = asyncio.create_task(workspace.exists("/usr"))
    assert await asyncio.to_thread(lambda: True)
    for task in [*queued, first]:
        task.cancel()
    assert await later
    assert steps_of(plan) == [("touch started; sleep 600", "failed"), ("stat /usr", "succeeded")]


def test_ctrl_c_stops_the_command(plan):
    runner = StepRunner(plan)

    def interrupt():
        eventually(lambda: (found := runner.probe_path("started")) and found.mode)
        eventually(lambda: "_wait" in [frame.name for frame in main_stack()])
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        runner.command("touch started; sleep 600")
    assert steps_of(plan) == [("touch started; sleep 600", "failed")]


def main_stack():
    return traceback.extract_stack(sys._current_frames()[threading.main_thread().ident])
