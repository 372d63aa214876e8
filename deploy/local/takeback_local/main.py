"""The `takeback` program: the client's commands, and the two that need the services' code."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from takeback_client.cli import app

COMMANDS = {
    **app.COMMANDS,
    "serve": "takeback_local.commands:serve",
    "migrate": "takeback_local.commands:migrate",
}


def main(arguments: Sequence[str] | None = None) -> int:
    return app.run(sys.argv[1:] if arguments is None else arguments, COMMANDS)
