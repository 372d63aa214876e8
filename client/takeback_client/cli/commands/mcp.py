"""`takeback mcp`."""

from __future__ import annotations

from importlib.util import find_spec

from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason
from takeback_shared.telemetry.otel_settings import drop_wrong_values


@command("takeback mcp 7QK2")
@options.plan_argument
def mcp(invocation: Invocation, plan_id: str) -> None:
    """Serve a plan's tools to an agent, over MCP.

    An agent starts this command, and talks to it on standard input and output. It cannot approve or apply.
    The agent's own edit and shell tools bypass Takeback, unless you switch them off.
    """
    if find_spec("mcp") is None:
        raise FailedPreconditionError(
            Reason.EXTRA_MISSING,
            "`takeback mcp` needs the `mcp` extra, which is not installed. "
            "Run `pip install '.[mcp]'` in Takeback's checkout, with the pip of this environment.",
        )
    drop_wrong_values()  # The MCP SDK imports OpenTelemetry, which raises on some.
    from takeback_client.mcp.server import serve

    serve(invocation.client, invocation.client.plan(plan_id))
