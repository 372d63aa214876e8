"""`takeback mcp`."""

from __future__ import annotations

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.mcp.server import serve


@command("takeback mcp 7QK2")
@options.plan_argument
def mcp(invocation: Invocation, plan_id: str) -> None:
    """Serve a plan's tools to an agent, over MCP.

    An agent starts this command, and talks to it on standard input and output. It cannot approve or apply.
    The agent's own edit and shell tools bypass Takeback, unless you switch them off.
    """
    serve(invocation.client, invocation.client.plan(plan_id))
