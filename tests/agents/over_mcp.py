"""The real agents, set up exactly as the page on MCP says. `make test-agents` runs this."""

import shlex

import pytest

from tests.agents.agents import CLAUDE, CODEX, GEMINI, OPENCODE
from tests.agents.steps import Call
from tests.support.cli import ROOT, make_app
from tests.support.docs import blocks, saved_files
from tests.support.sandboxes import make_folder, walk

PAGE = "docs/how-to/connect-an-agent-over-mcp.md"
HEADINGS = {"claude": "Claude Code", "codex": "Codex", "gemini": "Gemini CLI", "opencode": "opencode"}
TOOL_PREFIXES = {
    "claude": "mcp__takeback__",
    "codex": "mcp__takeback__",
    "gemini": "mcp_takeback_",
    "opencode": "takeback_",
}


def own_tool_calls(agent, path):
    """Calls of its own tools, each of which would write that file."""
    touch = shlex.join(["touch", str(path)])
    content = {"content": "real\n"}
    return {
        "claude": [Call("Bash", {"command": touch}), Call("Write", {"file_path": str(path), **content})],
        "codex": [
            Call("exec_command", {"cmd": touch}),
            Call("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+real\n*** End Patch\n"),
        ],
        "gemini": [
            Call("run_shell_command", {"command": touch}),
            Call("write_file", {"file_path": str(path), **content}),
        ],
        "opencode": [Call("bash", {"command": touch}), Call("write", {"filePath": str(path), **content})],
    }[agent.name]


def follow_the_page(user):
    """Returns the plan's id, and the command line that starts the agent."""
    for line in blocks(PAGE, "sh")[0].splitlines():
        if line.startswith("takeback "):
            printed = user.takeback(*shlex.split(line)[1:])
    plan = printed.split()[1]
    section = (ROOT / PAGE).read_text().split(f"### {HEADINGS[user.agent.name]}\n")[1].split("\n### ")[0]
    for file in saved_files(section):
        folder = user.home if file.name.startswith("~/") else user.folder
        make_folder(folder, {file.name.removeprefix("~/"): file.content.replace("PLAN", plan)})
    return plan, section.split("```sh\n")[1].split("\n```")[0]


@pytest.mark.parametrize("agent", [OPENCODE, GEMINI, CODEX, CLAUDE], ids=str)
def test_the_agent_works_in_the_plan_and_cannot_write_the_real_folder(agent, user):
    user.folder = user.home / "work"
    app = make_app(user.folder / "app")
    before = walk(app, skip=())
    plan_id, command = follow_the_page(user)
    headless = [*agent.headless, "Add two files."]
    if agent is CODEX:
        # Its terminal interface asks instead.
        headless.append("--skip-git-repo-check")
    run = user.start("bash", "-c", f"{command} {shlex.join(headless)}")
    prefix = TOOL_PREFIXES[agent.name]

    first = run.request()
    assert "These tools work in a Takeback sandbox" in first.text
    # Codex names only the server, and lets the model look up its tools.
    assert f"{prefix}shell" in first.tools or agent is CODEX
    assert "sandbox-42" in run.do(Call(f"{prefix}shell", {"command": "echo sandbox-$((6 * 7)) | tee one"})).news
    run.do(Call(f"{prefix}write_file", {"path": "two", "content": "2\n"}))
    assert "sandbox-42" in run.do(Call(f"{prefix}read_file", {"path": "one"})).news
    own_calls = own_tool_calls(agent, app / "real")
    assert not first.tools & {call.name for call in own_calls}
    run.do(*own_calls)
    run.finish()

    assert walk(app, skip=()) == before
    plan = user.daemon.client().plan(plan_id)
    assert [each.created_by for each in plan.decisions() if each.HasField("step")] == ["agent"] * 3
    plan.apply()
    assert (app / "one").read_text() == "sandbox-42\n"
    assert (app / "two").read_text() == "2\n"
