"""Finds the command that was typed, imports only that one, and runs it."""

from __future__ import annotations

import difflib
import importlib
import os
import sys
from collections.abc import Mapping, Sequence

import click

from takeback_client.cli.screen import Screen
from takeback_client.version import VERSION

# To add a command, add its line. A module that starts with a dot is in `takeback_client.cli.commands`.
COMMANDS = {
    "demo": ".demo:demo",
    "run": ".run:run",
    "plan use": ".driving:use",
    "plan open": ".driving:open_plan",
    "plan execute": ".driving:execute",
    "plan step": ".driving:step",
    "plan approve": ".driving:approve",
    "plan reject": ".driving:reject",
    "plan cancel": ".driving:cancel",
    "plan list": ".reading:list_plans",
    "plan status": ".reading:status",
    "plan tree": ".reading:tree",
    "plan diff": ".reading:diff",
    "plan explain": ".reading:explain",
    "plan watch": ".history:watch",
    "plan audit": ".history:audit",
    "plan report": ".report:report",
    "plan blame": ".history:blame",
    "plan bisect": ".history:bisect",
    "plan rollback": ".taking_back:rollback",
    "plan correct": ".taking_back:correct",
    "plan undo": ".taking_back:undo",
    "plan fork": ".taking_back:fork",
    "plan rebase": ".taking_back:rebase",
    "plan apply": ".applying:apply",
    "plan revert": ".taking_back:revert",
    "checkpoint create": ".checkpoints:create",
    "checkpoint list": ".checkpoints:list_checkpoints",
    "checkpoint show": ".checkpoints:show",
    "checkpoint export": ".checkpoints:export",
    "checkpoint verify": ".checkpoints:verify",
    "checkpoint prune": ".checkpoints:prune",
    "resource add": ".resources:add",
    "resource list": ".resources:list_resources",
    "resource show": ".resources:show",
    "resource remove": ".resources:remove",
    "project create": ".projects:create",
    "project list": ".projects:list_projects",
    "project show": ".projects:show",
    "project remove": ".projects:remove",
    "action create": ".actions:create",
    "action list": ".actions:list_actions",
    "action show": ".actions:show",
    "action remove": ".actions:remove",
    "profile create": ".profiles:create",
    "profile list": ".profiles:list_profiles",
    "profile show": ".profiles:show",
    "profile remove": ".profiles:remove",
    "profile default": ".profiles:default",
    "invariant create": ".invariants:create",
    "invariant list": ".invariants:list_invariants",
    "invariant show": ".invariants:show",
    "invariant remove": ".invariants:remove",
    "token keygen": ".tokens:keygen",
    "token issue": ".tokens:issue",
    "mcp": ".mcp:mcp",
    "doctor": ".machine:doctor",
    "daemon start": ".machine:start",
    "daemon status": ".machine:status",
    "daemon stop": ".machine:stop",
    "completion": ".machine:completion",
    "schema": ".schema:schema",
}
_GROUPS = {
    "": "Run a plan in a sandbox, take back any decision, and apply exactly what was reviewed.",
    "plan": "Run, review, take back and apply plans.",
    "checkpoint": "Take, read and look after checkpoints.",
    "resource": "Register folders, repositories and databases.",
    "project": "Group resources into projects.",
    "action": "Store templates for plans.",
    "profile": "Choose when a plan asks a person.",
    "invariant": "Set the rules that plans must keep.",
    "token": "Give people, agents and services access to a cluster.",
    "daemon": "Look after the local daemon.",
}
# What other tools call a command.
_SYNONYMS = {
    "show": "status",
    "log": "audit",
    "ls": "list",
    "rm": "remove",
    "delete": "remove",
    "add": "create",
    "create": "add",
    "new": "open",
    "run": "execute",
}


class _Group(click.Group):
    def __init__(self, name: str, targets: Mapping[str, str]) -> None:
        super().__init__(name, help=_GROUPS[name], context_settings={"help_option_names": ["-h", "--help"]})
        self._targets = targets

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(dict.fromkeys(words.partition(" ")[0] for words in self._targets))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        if cmd_name not in self._targets:
            inside = {
                key.partition(" ")[2]: value for key, value in self._targets.items() if key.split()[0] == cmd_name
            }
            return _Group(cmd_name, inside)
        module, _, attribute = self._targets[cmd_name].partition(":")
        found: click.Command = getattr(importlib.import_module(module, "takeback_client.cli.commands"), attribute)
        found.name = cmd_name
        return found

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.list_commands(ctx) and not args[0].startswith("-") and not ctx.resilient_parsing:
            meant = [words for words in self._targets if words.endswith(f" {args[0]}")]
            meant += [words for words in self._targets if words == _SYNONYMS.get(args[0])]
            meant += difflib.get_close_matches(args[0], self.list_commands(ctx))
            ctx.fail(f"There is no command {args[0]!r}." + (f" Did you mean `{meant[0]}`?" if meant else ""))
        return super().resolve_command(ctx, args)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """The first example of each of its first two commands, whose epilogs start with two lines of heading."""
        with formatter.section("Examples"):
            for command in filter(None, (self.get_command(ctx, name) for name in self.list_commands(ctx)[:2])):
                formatter.write(str(command.epilog).splitlines()[2] + "\n")


def root_command(commands: Mapping[str, str]) -> click.Group:
    return click.version_option(VERSION, message="takeback %(version)s")(_Group("", commands))


def run(arguments: Sequence[str], commands: Mapping[str, str]) -> int:
    """Returns the exit status: 0 for done or waiting, 1 for refused or failed, and 2 for wrong usage."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # The caller closed it.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    errors = Screen(sys.stderr)
    words = [*arguments[1:], "--help"] if arguments and arguments[0] == "help" else list(arguments)
    try:
        return int(root_command(commands).main(words, "takeback", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as failure:
        click.echo(failure.format_message(), err=True)
        return 2
    except click.UsageError as failure:
        errors.error(_usage_problem(failure))
        return 2
    except click.Abort:
        errors.line("Interrupted. Work that had started goes on: see `takeback plan list`.")
        return 130


def _usage_problem(failure: click.UsageError) -> str:
    problem = " ".join(failure.format_message().split())
    problem += "" if problem.endswith((".", "?", "?)")) else "."
    if isinstance(failure, click.NoSuchOption) and failure.ctx:
        if failure.option_name == "--format":
            problem = "Put --format after the command's whole name."
        elif any(parameter.name == "argv" for parameter in failure.ctx.command.params):
            problem += " If it belongs to your command, put `--` before the command."
    return f"{problem} See `{failure.ctx.command_path if failure.ctx else 'takeback'} --help`."
