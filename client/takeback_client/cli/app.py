"""Finds the command that was typed, imports only that one, and runs it."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Mapping, Sequence

import click

from takeback_client.cli.screen import Screen
from takeback_client.version import VERSION

# To add a command, add its line. A module that starts with a dot is in `takeback_client.cli.commands`.
COMMANDS = {
    "do": ".do:do",
    "agent": ".agent:agent",
    "shell": ".shell:shell",
    "log": ".log:log",
    "diff": ".diff:diff",
    "undo": ".undo:undo",
    "back": ".back:back",
    "apply": ".apply:apply",
    "discard": ".discard:discard",
    "database": ".database:database",
    "clean": ".clean:clean",
    "demo": ".demo:demo",
    "run": ".run:run",
    "events": ".events:events",
    "plan use": ".plan.use:use",
    "plan open": ".plan.open:open_plan",
    "plan execute": ".plan.execute:execute",
    "plan step": ".plan.step:step",
    "plan output": ".plan.output:output",
    "plan stop": ".plan.stop:stop",
    "plan forward": ".plan.forward:forward",
    "plan approve": ".plan.approve:approve",
    "plan reject": ".plan.reject:reject",
    "plan cancel": ".plan.cancel:cancel",
    "plan list": ".plan.list:list_plans",
    "plan status": ".plan.status:status",
    "plan tree": ".plan.tree:tree",
    "plan diff": ".plan.diff:diff",
    "plan explain": ".plan.explain:explain",
    "plan watch": ".plan.watch:watch",
    "plan audit": ".plan.audit:audit",
    "plan report": ".plan.report:report",
    "plan blame": ".plan.blame:blame",
    "plan bisect": ".plan.bisect:bisect",
    "plan rollback": ".plan.rollback:rollback",
    "plan correct": ".plan.correct:correct",
    "plan undo": ".plan.undo:undo",
    "plan fork": ".plan.fork:fork",
    "plan rebase": ".plan.rebase:rebase",
    "plan apply": ".plan.apply:apply",
    "plan revert": ".plan.revert:revert",
    "checkpoint create": ".checkpoint:create",
    "checkpoint list": ".checkpoint:list_checkpoints",
    "checkpoint show": ".checkpoint:show",
    "checkpoint export": ".checkpoint:export",
    "checkpoint verify": ".checkpoint:verify",
    "checkpoint prune": ".checkpoint:prune",
    "resource add": ".resource:add",
    "resource list": ".resource:list_resources",
    "resource show": ".resource:show",
    "resource refresh": ".resource:refresh",
    "resource remove": ".resource:remove",
    "project create": ".project:create",
    "project list": ".project:list_projects",
    "project show": ".project:show",
    "project remove": ".project:remove",
    "action create": ".action:create",
    "action list": ".action:list_actions",
    "action show": ".action:show",
    "action remove": ".action:remove",
    "profile create": ".profile:create",
    "profile list": ".profile:list_profiles",
    "profile show": ".profile:show",
    "profile remove": ".profile:remove",
    "profile default": ".profile:default",
    "invariant create": ".invariant:create",
    "invariant list": ".invariant:list_invariants",
    "invariant show": ".invariant:show",
    "invariant remove": ".invariant:remove",
    "token keygen": ".token:keygen",
    "token issue": ".token:issue",
    "mcp": ".mcp:mcp",
    "doctor": ".doctor:doctor",
    "daemon start": ".daemon:start",
    "daemon status": ".daemon:status",
    "daemon stop": ".daemon:stop",
    "completion": ".completion:completion",
    "schema": ".schema:schema",
}
_SHORT_COMMANDS = ("do", "agent", "shell", "log", "diff", "undo", "back", "apply", "discard", "database", "clean")
_GROUP_HELP = {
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


class _LazyGroup(click.Group):
    """`targets` maps the words of each command in the group to its `module:function`."""

    def __init__(self, name: str, targets: Mapping[str, str]) -> None:
        super().__init__(name, help=_GROUP_HELP[name], context_settings={"help_option_names": ["-h", "--help"]})
        self._targets = targets

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(dict.fromkeys(words.partition(" ")[0] for words in self._targets))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        if cmd_name not in self._targets:
            prefix = f"{cmd_name} "
            inside = {
                words.removeprefix(prefix): target
                for words, target in self._targets.items()
                if words.startswith(prefix)
            }
            return _LazyGroup(cmd_name, inside)
        module, _, attribute = self._targets[cmd_name].partition(":")
        found: click.Command = getattr(importlib.import_module(module, "takeback_client.cli.commands"), attribute)
        found.name = cmd_name
        return found

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        typed = args[0]
        if typed not in self.list_commands(ctx) and not typed.startswith("-") and not ctx.resilient_parsing:
            ctx.fail(self._no_such_command(ctx, typed))
        return super().resolve_command(ctx, args)

    def _no_such_command(self, ctx: click.Context, typed: str) -> str:
        import difflib  # Imported late, to keep commands quick to start.

        meant = [words for words in self._targets if words.endswith(f" {typed}")]
        meant += [words for words in self._targets if words == _SYNONYMS.get(typed)]
        meant += difflib.get_close_matches(typed, self.list_commands(ctx))
        suggestion = f" Did you mean `{meant[0]}`?" if meant else ""
        return f"There is no command {typed!r}.{suggestion}"

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self.name:
            super().format_commands(ctx, formatter)
            return
        for heading, are_short in (("In any repository or folder", True), ("Other commands", False)):
            names = [name for name in self.list_commands(ctx) if (name in _SHORT_COMMANDS) == are_short]
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            with formatter.section(heading):
                formatter.write_dl([(str(each.name), each.get_short_help_str(formatter.width)) for each in commands])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """The first example of each of its first two commands, whose epilogs start with two lines of heading."""
        with formatter.section("Examples"):
            for command in filter(None, (self.get_command(ctx, name) for name in self.list_commands(ctx)[:2])):
                formatter.write(str(command.epilog).splitlines()[2] + "\n")


def root_command(commands: Mapping[str, str]) -> click.Group:
    return click.version_option(VERSION, message="takeback %(version)s")(_LazyGroup("", commands))


def run(arguments: Sequence[str], commands: Mapping[str, str]) -> int:
    """Returns the exit status: 0 for done or waiting, 1 for refused or failed, and 2 for wrong usage."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # The caller closed it.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    errors = Screen(sys.stderr)
    words = list(arguments)
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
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
    if not problem.endswith((".", "?", "?)")):
        problem += "."
    if isinstance(failure, click.NoSuchOption) and failure.ctx:
        if failure.option_name == "--format":
            problem = "Put --format after the command's whole name."
        elif any(parameter.name == "argv" for parameter in failure.ctx.command.params):
            problem += " If it belongs to your command, put `--` before the command."
    command_path = failure.ctx.command_path if failure.ctx else "takeback"
    return f"{problem} See `{command_path} --help`."
