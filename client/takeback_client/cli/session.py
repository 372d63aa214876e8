"""The names under which `takeback_local.commands` imports `takeback_client.cli.invocation`."""

from takeback_client.cli.invocation import Invocation as Session
from takeback_client.cli.invocation import command

__all__ = ["Session", "command"]
