"""`takeback shell`."""

from __future__ import annotations

from typing import Any

import click

from takeback_client import programs
from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.wrapping import Place, ProgramOptions, run_program


@command("takeback shell", "echo 'touch notes.txt' | takeback shell bash")
@options.program_options
@click.argument("name", metavar="[bash|zsh]", default="")
def shell(invocation: Invocation, name: str, **given: Any) -> int:
    """Run your shell in a sandbox of this folder.

    Each command line is a decision of the current plan, which is started if there is none. Your startup files carry
    over, less what seems to be a credential. The exit status is the shell's own.
    """

    def prepare(place: Place) -> programs.Program:
        return programs.shell(
            name, project_folders=place.project_folders, has_terminal=place.has_terminal, remote=place.remote
        )

    return run_program(invocation, "A shell", prepare, ProgramOptions(**given))
