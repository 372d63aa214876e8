"""Offers one plan's tools over MCP."""

from __future__ import annotations

import inspect
import signal
from contextlib import nullcontext
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from pydantic import ValidationError

from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.action_pb2 import ACTOR_TYPE_EXTERNAL
from takeback_client.client import Client
from takeback_client.mcp.replies import ToolReply, describe_plan
from takeback_client.mcp.tools import TOOLS, McpTool, StepTool
from takeback_client.plans import Plan
from takeback_client.resources import is_database
from takeback_client.version import VERSION
from takeback_shared.errors import FailedPreconditionError, TakebackError
from takeback_shared.reasons import Reason

# An agent may ask these while an earlier call is still running.
_ANSWERED_AT_ONCE = ("status", "wait")


def serve(client: Client, plan: Plan) -> None:
    """Answers on standard input and output, until the agent closes them."""
    server = make_server(client, plan)
    # Python's own handling would wait for the SDK's read of standard input. There is nothing here to tidy up.
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    async def run() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(run)


def make_server(client: Client, plan: Plan) -> Server[Any]:
    definition = plan.definition()
    _check_can_be_served(plan, definition)
    tools = _usable_tools(plan.latest, definition)
    # Agents send several calls at once, and expect them to take effect in that order.
    one_at_a_time = anyio.Lock()

    async def list_tools(_context: object, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[describe_tool(name, tool) for name, tool in tools.items()])

    async def call_tool(_context: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        if call.name not in tools:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {call.name!r}. Use one of {', '.join(tools)}.")
        try:
            tool = tools[call.name].model_validate(call.arguments or {})
            lock = nullcontext() if call.name in _ANSWERED_AT_ONCE else one_at_a_time
            async with lock:
                reply = await anyio.to_thread.run_sync(tool.run, client, plan, abandon_on_cancel=True)
        except ValidationError as failure:
            problems = "; ".join(f"{each['loc'][0]}: {each['msg']}" for each in failure.errors())
            reply = ToolReply(f"Nothing ran, because the arguments are wrong ({problems}). Fix them.", failed=True)
        except TakebackError as error:
            reply = ToolReply(error.message, failed=True)
        content = [types.TextContent(type="text", text=text) for text in (reply.content, reply.note) if text]
        return types.CallToolResult(content=[*content], is_error=reply.failed)

    return Server(
        "takeback",
        version=VERSION,
        instructions=describe_plan(plan.latest, definition),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _check_can_be_served(plan: Plan, definition: plan_pb2.PlanDefinition) -> None:
    gates = plan.latest.effective_profile_snapshot.gates
    applies_itself = gates.HasField("apply") and gates.apply < 1 and not definition.hold_apply
    if plan.state in ("applied", "cancelled"):
        cause = f"it is {plan.state}"
    elif plan.latest.actor != ACTOR_TYPE_EXTERNAL and applies_itself:
        cause = "its profile lets it apply itself, so an agent's step could lead to an Apply"
    else:
        return
    raise FailedPreconditionError(Reason.PLAN_NOT_SERVABLE, f"Cannot serve plan {plan.plan_id}: {cause}.")


def _usable_tools(plan: plan_pb2.Plan, definition: plan_pb2.PlanDefinition) -> dict[str, type[McpTool]]:
    """Leaves out those that the plan service would only refuse."""
    guards = plan.effective_profile_snapshot.guards

    def is_usable(tool: type[McpTool]) -> bool:
        if not issubclass(tool, StepTool):
            return True
        if tool.name in guards.deny_tools:
            return False
        if guards.allow_tools and tool.name not in guards.allow_tools:
            return False
        return any(is_database(resource) == tool.needs_database for resource in definition.resources)

    return {name: tool for name, tool in TOOLS.items() if is_usable(tool)}


def describe_tool(name: str, tool: type[McpTool]) -> types.Tool:
    schema = tool.model_json_schema()
    del schema["description"]
    # MCP calls a tool destructive if it can replace or remove something, whether or not that can be undone.
    hints = types.ToolAnnotations(
        read_only_hint=tool.read_only,
        destructive_hint=not (tool.read_only or tool.only_adds),
        open_world_hint=name == "shell",
    )
    return types.Tool(name=name, description=inspect.getdoc(tool), input_schema=schema, annotations=hints)
