"""`takeback agent`."""

from __future__ import annotations

from typing import Any

import click

from takeback_client import programs
from takeback_client.cli import options
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.wrapping import Place, ProgramOptions, run_program
from takeback_client.programs.agents import PROFILES
from takeback_shared.text import as_typed, one_line

_MODEL_OPTIONS = ("provider", "url", "key_variable", "key_secret", "no_key")


@command(
    "takeback agent -- claude",
    "takeback agent --allow-host packages.example.com -- codex exec 'Make the tests pass'",
    "takeback agent --model-url http://127.0.0.1:11434/v1 --no-key -- python3 main.py",
)
@options.program_options
@click.option("--as", "profile", type=click.Choice(list(PROFILES)), help="Which agent it is, if its name does not say.")
@click.option(
    "--provider", metavar="NAME", default="", help="Whose model it uses, such as anthropic, openai or gemini."
)
@click.option("--model-url", "url", metavar="URL", default="", help="That provider's base URL.")
@click.option("--key-variable", metavar="NAME", default="", help="The variable of this terminal that holds the key.")
@click.option("--key-secret", metavar="NAME", default="", help="Take the key from the service's TAKEBACK_SECRET_NAME.")
@click.option("--no-key", is_flag=True, help="The model needs no key.")
@click.option("--share-login", is_flag=True, help="Give it your subscription's login, which its tools can then read.")
@click.argument("argv", metavar="-- PROGRAM [ARG]...", nargs=-1, required=True, type=click.UNPROCESSED)
def agent(invocation: Invocation, argv: tuple[str, ...], profile: str | None, share_login: bool, **given: Any) -> int:
    """Run a coding agent in a sandbox of this folder.

    Each tool call of claude, codex, gemini or opencode is a decision of the current plan, which is started if there is
    none. Any other program's changes become decisions when it calls its model, pauses or exits. It reaches only its
    model and the allowed hosts, and never gets the key. The exit status is its own, or 125 if Takeback refused or
    ended it.
    """
    model = programs.ModelChoice(**{name: given.pop(name) for name in _MODEL_OPTIONS})
    if sum(map(bool, (model.key_variable, model.key_secret, model.no_key))) > 1:
        raise click.UsageError("Give only one of --key-variable, --key-secret and --no-key.")

    def prepare(place: Place) -> programs.Program:
        return programs.agent(
            argv,
            profile=profile or "",
            project_folders=place.project_folders,
            model=model,
            share_login=share_login,
            remote=place.remote,
        )

    return run_program(invocation, one_line(as_typed(argv)), prepare, ProgramOptions(**given))


# Whatever follows the program's name is the program's.
agent.allow_interspersed_args = False
