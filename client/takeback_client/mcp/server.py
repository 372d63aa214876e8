"""Offers one plan's tools over MCP."""

from __future__ import annotations

import signal
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.action_pb2 import ACTOR_TYPE_EXTERNAL
from takeback_client.client import Client
from takeback_client.mcp.protocol import INVALID_PARAMS, Connection, Json, ProtocolError
from takeback_client.mcp.replies import describe_plan
from takeback_client.plans import Plan
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

if TYPE_CHECKING:
    from takeback_client.mcp.tools import McpTool


def serve(client: Client, plan: Plan) -> None:
    """Answers on standard input and output, until the agent closes them."""
    server = PlanServer(client, plan)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # There is nothing here to tidy up.

    def write(line: bytes) -> None:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()

    Connection(server, write).serve(sys.stdin.buffer)


class PlanServer:
    answered_at_once: Collection[str] = ("status", "wait")

    def __init__(self, client: Client, plan: Plan) -> None:
        self._client = client
        self._plan = plan
        self._definition = plan.definition()
        _check_can_be_served(plan, self._definition)
        self.instructions = describe_plan(plan.latest, self._definition)

    def list_tools(self) -> list[Json]:
        return [tool.describe(name) for name, tool in self._tools.items()]

    def call_tool(self, name: str, arguments: Json, meta: Json) -> Json:
        if name not in self._tools:
            raise ProtocolError(INVALID_PARAMS, f"There is no tool {name!r}. Use one of {', '.join(self._tools)}.")
        with _in_agents_trace(meta):
            reply = self._tools[name].call(arguments, self._client, self._plan)
        content = [{"type": "text", "text": text} for text in (reply.content, reply.note) if text]
        return {"content": content, "isError": reply.failed}

    @cached_property
    def _tools(self) -> dict[str, type[McpTool]]:
        # Imported late: they need pydantic, and the first answer does not need them.
        from takeback_client.mcp.tools import usable_tools

        return usable_tools(self._plan.latest, self._definition)


@contextmanager
def _in_agents_trace(meta: Json) -> Iterator[None]:
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier = {key: value for key, value in meta.items() if isinstance(value, str)}
    token = context.attach(TraceContextTextMapPropagator().extract(carrier))
    try:
        yield
    finally:
        context.detach(token)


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
