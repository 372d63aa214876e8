"""The MCP server, through the MCP SDK's own client."""

import json
import os
import re
import signal
import sqlite3
import subprocess
from contextlib import closing

import anyio
import mcp
import pytest

from takeback.invariant.v1.invariant_pb2 import Invariant
from takeback.plan.v1.action_pb2 import Action
from takeback.plan.v1.profile_pb2 import Gates, Guards, Profile
from takeback_client import steps
from takeback_client.mcp.tools import TOOLS
from tests.integrations.mcp_transport import in_process
from tests.integrations.plans import KEEP_LICENCE
from tests.support.cli import ROOT, files_in
from tests.support.daemon import COMMAND
from tests.support.secured import SecuredStack

ID = "[0-9A-Z]{26}"
pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def over_stdio(plan, **options):
    arguments = ["mcp", plan.plan_id[-8:]]
    return mcp.Client(mcp.StdioServerParameters(command=str(COMMAND), args=arguments, env=dict(os.environ)), **options)


async def call(agent, tool, failed=False, **arguments):
    """The tool's own output, and the note that follows it."""
    result = await agent.call_tool(tool, arguments)
    assert result.is_error == failed, result
    return ["", *(block.text for block in result.content)][-2:]


@pytest.mark.slow
async def test_an_agent_works_over_stdio_and_nothing_real_changes(takeback, project, app):
    before = files_in(app)
    plan = takeback.open_plan(project, invariants=[KEEP_LICENCE], prompt="Triple it", automation_profile="full-auto")
    async with over_stdio(plan) as agent:
        assert "Rule keep-licence (protect: LICENSE) The licence stays" in agent.instructions
        assert {tool.name for tool in (await agent.list_tools()).tools} == set(TOOLS) - {"sql"}
        for forbidden in ("apply", "approve"):
            with pytest.raises(mcp.MCPError, match="There is no tool"):
                await agent.call_tool(forbidden, {})

        await call(agent, "edit_file", path="util.py", old_text="2", new_text="3", rationale="Three is more")
        assert (await call(agent, "read_file", path="util.py"))[0] == "def double(n):\n    return 3 * n\n"
        [mark] = re.findall(ID, (await call(agent, "checkpoint", note="tripled"))[1])
        await call(agent, "write_file", path="docs/new.json", content='{"a": 1}')
        await call(agent, "delete_file", path="main.py")
        assert (await call(agent, "list_files", path="docs"))[0] == "docs/new.json\n"
        output, note = await call(agent, "shell", failed=True, command="printf 'no\\377'; exit 3")
        assert output == "no\\xff"
        assert "exit code 3" in note
        _, note = await call(agent, "shell", failed=True, command="rm LICENSE")
        assert "keep-licence" in note
        assert "put back: app/LICENSE" in note

        assert f"{mark} manual tripled\n" in (await call(agent, "list_checkpoints"))[0]
        assert "would change: app/docs" in (await call(agent, "rollback", checkpoint_id=mark, dry_run=True))[1]
        assert "main.py" in (await call(agent, "diff"))[0]
        [saved] = re.findall(ID, (await call(agent, "rollback", checkpoint_id=mark))[1])
        assert re.findall("^diff --git a/(\\S+)", (await call(agent, "diff"))[0], re.M) == ["util.py"]
        await call(agent, "rollback", checkpoint_id=saved)
    assert files_in(app) == before
    assert "Three is more" in [decision.reasoning.rationale for decision in plan.decisions()]
    assert plan.apply().state == "applied"
    assert (app / "docs/new.json").read_text() == '{"a": 1}'


@pytest.mark.slow
async def test_an_older_client_waits_over_stdio_for_a_persons_answer(takeback, project):
    plan = takeback.open_plan(project, automation_profile="cautious")
    async with over_stdio(plan, mode="legacy") as agent:
        assert (await call(agent, "shell", command="echo sure", confidence=0.9))[0] == "sure\n"
        _, note = await call(agent, "shell", command="echo asked", confidence=0.5)
        [decision] = re.findall(ID, note)
        assert "needs the user's approval" in (await call(agent, "wait", decision_id=decision, timeout_seconds=0.01))[1]
        assert f"for the user to answer decision {decision}" in (await call(agent, "status"))[1]
        assert "waits for an answer" in (await call(agent, "shell", failed=True, command="true"))[1]
        takeback.decisions.approve(decision, detach=True)
        assert (await call(agent, "wait", decision_id=decision))[0] == "asked\n"

        [decision] = re.findall(ID, (await call(agent, "shell", command="true", network=True, confidence=1))[1])
        takeback.decisions.reject(decision, comment="stay offline")
        assert "stay offline" in (await call(agent, "wait", failed=True, decision_id=decision))[1]


async def test_long_results_come_in_parts_that_add_up(takeback, project):
    async def whole(tool, **arguments):
        text = ""
        offset = 0
        while True:
            part, note = await call(agent, tool, offset=offset, **arguments)
            assert len(part.encode()) <= 30_000
            text += part
            more = re.search(r"with offset (\d+)", note)
            if more is None:
                return text
            offset = int(more[1])

    plan = takeback.open_plan(project)
    async with mcp.Client(in_process(takeback, plan)) as agent:
        assert (await call(agent, "diff"))[1] == "There are no changes."
        await call(agent, "write_file", path="long", content="a" + "語" * 25_000)
        assert await whole("read_file", path="long") == "a" + "語" * 25_000
        assert await whole("diff") == plan.diff().patch().decode()
        output, note = await call(agent, "shell", command="seq 300000")
        assert "bytes left out" in output
        assert "more than the sandbox keeps" in note


async def test_calls_sent_together_take_effect_in_order(takeback, project):
    async with mcp.Client(in_process(takeback, takeback.open_plan(project))) as agent:
        async with anyio.create_task_group() as calls:
            for number in range(5):
                calls.start_soon(agent.call_tool, "shell", {"command": f"echo {number} >> log"})
        assert (await call(agent, "read_file", path="log"))[0] == "0\n1\n2\n3\n4\n"


async def test_a_bad_call_is_explained_and_runs_nothing(takeback, project):
    plan = takeback.open_plan(project)
    other = takeback.open_plan(project)
    foreign = other.shell("echo private")
    async with mcp.Client(in_process(takeback, plan)) as agent:
        for tool, arguments, cause in [
            ("shell", {}, "command: Field required"),
            ("shell", {"command": "true", "secrets": ["KEY"]}, "secrets: Extra inputs"),
            ("shell", {"command": "true", "confidence": 2}, "confidence: "),
            ("shell", {"command": "true", "resource": "nothing"}, "'nothing'"),
            ("write_file", {"path": "../outside", "content": ""}, "outside the sandbox"),
            ("rollback", {"checkpoint_id": other.latest.head_checkpoint_id}, "no checkpoint"),
            ("wait", {"decision_id": foreign.decision_id}, "This plan has no decision"),
        ]:
            assert cause in (await call(agent, tool, failed=True, **arguments))[1]
    assert plan.refresh().latest.decision_count == 0


async def test_the_tools_follow_the_plans_resources_guards_and_rules(takeback, project, tmp_path):
    with sqlite3.connect(tmp_path / "shop.db") as database:
        database.execute("CREATE TABLE items (name TEXT)")
    database.close()
    takeback.resources.add("db", f"sqlite:///{tmp_path}/shop.db")
    takeback.projects.create("data", ["db"])
    takeback.profiles.create(Profile(name="no-shell", gates=Gates(decision=0), guards=Guards(deny_tools=["shell"])))
    rule = Invariant(name="quiet", command="! cat complaint")
    plan = takeback.open_plan(project, "data", automation_profile="no-shell", invariants=[rule])
    async with mcp.Client(in_process(takeback, plan)) as agent:
        assert {tool.name for tool in (await agent.list_tools()).tools} == set(TOOLS) - {"shell"}
        await call(agent, "sql", statement="INSERT INTO items VALUES ('tea')")
        assert "tea" in (await call(agent, "sql", statement="SELECT name FROM items"))[0]
        assert "\nToo loud" in (await call(agent, "write_file", failed=True, path="complaint", content="Too loud"))[1]


@pytest.mark.slow
async def test_a_service_that_is_down_fails_the_call_and_not_the_server(takeback, project, services):
    async with mcp.Client(in_process(takeback, takeback.open_plan(project))) as agent:
        services.stop("checkpoint")
        try:
            assert "cannot be reached" in (await call(agent, "diff", failed=True))[1]
        finally:
            services.start("checkpoint")
        await call(agent, "diff")


async def test_an_agents_token_is_enough_for_every_kind_of_tool(tmp_path, monkeypatch):
    with closing(SecuredStack(tmp_path)) as secured:
        admin = secured.start().client(monkeypatch, "admin")
        secured.add_project(admin, "shop")
        plan = admin.open_plan("shop")
        takeback = secured.client(monkeypatch, "agent", "robot", plan.plan_id)
        async with mcp.Client(in_process(takeback, takeback.plan(plan.plan_id))) as agent:
            decision, before = re.findall(ID, (await call(agent, "delete_file", path="file"))[1])
            assert "-of shop" in (await call(agent, "diff"))[0]
            for tool in ("checkpoint", "list_checkpoints", "status"):
                await call(agent, tool)
            await call(agent, "wait", decision_id=decision)
            await call(agent, "rollback", checkpoint_id=before)
            assert (await call(agent, "read_file", path="file"))[0] == "of shop\n"


@pytest.mark.slow
def test_ctrl_c_ends_the_server_while_its_input_is_open(takeback, project):
    command = [COMMAND, "mcp", takeback.open_plan(project).plan_id]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as server:
        server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        assert b'"id":1' in server.stdout.readline()
        server.send_signal(signal.SIGINT)
        assert server.wait(30) == -signal.SIGINT


def test_a_plan_that_cannot_be_served_gets_one_line(takeback, project, cli, app):
    assert "no plan" in cli.refusal("mcp", "ZZZZ")
    cancelled = takeback.open_plan(project).cancel()
    assert "it is cancelled. Make one with `takeback plan open PROJECT`." in cli.refusal("mcp", cancelled.plan_id)
    rule = Invariant(name="signed", command="test -e signature", time="CHECK_TIME_BEFORE_APPLY")
    takeback.actions.create(Action(name="eager", steps=[steps.shell("touch new")], invariants=[rule]))
    eager = takeback.use_action("eager", project, automation_profile="ci")
    assert eager.state == "constrained"
    assert "could lead to an Apply" in cli.refusal("mcp", eager.plan_id)


def test_every_tool_is_on_its_page():
    assert [name for name in TOOLS if f"`{name}`" not in (ROOT / "docs/reference/mcp.md").read_text()] == []


def test_a_tool_that_can_replace_or_remove_anything_says_so():
    hints = {name: mcp.Tool.model_validate(tool.describe(name)).annotations for name, tool in TOOLS.items()}
    destructive = {name for name, each in hints.items() if each.destructive_hint}
    assert destructive == {"shell", "write_file", "edit_file", "delete_file", "sql", "rollback"}
    assert {name for name, each in hints.items() if not each.read_only_hint} == {*destructive, "checkpoint"}


@pytest.mark.slow
def test_the_first_answers_import_little_and_need_no_valid_telemetry_settings(takeback, project, monkeypatch):
    def imported_for(*requests):
        lines = "".join(json.dumps({"jsonrpc": "2.0", "id": 1, **request}) + "\n" for request in requests)
        done = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
        assert ["result" in json.loads(line) for line in done.stdout.splitlines()] == [True] * len(requests)
        return set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.MULTILINE))

    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    monkeypatch.setenv("OTEL_PROPAGATORS", "tracecontext,xray")
    command = [COMMAND, "mcp", takeback.open_plan(project).plan_id]
    costly = {"mcp", "mcp_types", "anyio", "pydantic", "opentelemetry", "rich", "sqlalchemy", "yaml", "jinja2"}
    initialize = {"method": "initialize", "params": {"protocolVersion": "2025-11-25"}}
    assert imported_for(initialize) & costly == set()
    assert imported_for(initialize, {"method": "tools/list"}) & costly == {"pydantic"}
