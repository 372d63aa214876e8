"""Arguments and options that several commands take."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import click

from takeback.type.v1.environment_pb2 import EnvironmentKind
from takeback.type.v1.workspace_pb2 import Strategy
from takeback_client.cli import completion
from takeback_client.durations import parse_duration
from takeback_client.values import enum_words

Command = TypeVar("Command", bound=Callable[..., Any])


class EnumChoice(click.Choice[str]):
    """One of an enum's values, in any letter case, with `-` or `_`."""

    def __init__(self, enum: Any) -> None:
        super().__init__(enum_words(enum), case_sensitive=False)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return super().convert(value.replace("-", "_"), param, ctx)


def length_of_time(text: str) -> timedelta:
    try:
        return parse_duration(text)
    except ValueError as failure:
        raise click.BadParameter(f"it {failure}") from None


def percentage(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?%?", text):
        raise click.BadParameter(f"{text!r} is not a percentage such as 5 or 0.5")
    return float(text.removesuffix("%"))


def moment(text: str) -> datetime:
    """A date or time in ISO 8601, local unless it has a zone, or a length of time before now."""
    stripped = text.strip()
    try:
        return datetime.fromisoformat(stripped).astimezone(UTC)
    except (ValueError, OverflowError):
        if stripped[:1].isdigit() and stripped[-1:].isalpha():
            return datetime.now(UTC) - length_of_time(text)
        raise click.BadParameter(f"{text!r} is not like 2026-01-31, 2026-01-31T14:00 or 2h") from None


def name_value_pairs(_context: click.Context, _parameter: click.Parameter, given: Iterable[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in given:
        name, equals, value = pair.partition("=")
        if not equals or not name.strip():
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE")
        if values.setdefault(name.strip(), value) != value:
            raise click.BadParameter(f"{name!r} is given twice")
    return values


plan_argument = click.argument("plan_id", metavar="PLAN", shell_complete=completion.plans)
decision_argument = click.argument("decision_id", metavar="DECISION", shell_complete=completion.decisions)
checkpoint_argument = click.argument("checkpoint_id", metavar="CHECKPOINT", shell_complete=completion.checkpoints)
command_argument = click.argument("argv", metavar="-- COMMAND [ARG]...", nargs=-1, type=click.UNPROCESSED)

FILE = click.Path(readable=False, allow_dash=True)
detach_option = click.option("--detach", is_flag=True, help="Return at once, and let the work go on.")
# The `Invocation` gets its value, and the command's function does not.
fail_if_waiting_option = click.option(
    "--fail-if-waiting", is_flag=True, help="Exit with 3 if the plan stops at a gate or waits for an answer."
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
update_option = click.option("--update", is_flag=True, help="Replace the one of that name, if there is one.")
config_option = click.option(
    "--config", "file", type=FILE, metavar="FILE", required=True, help="A YAML or JSON file, or - for standard input."
)
step_option = click.option("--step", "step_file", type=FILE, metavar="FILE", help="A file with one step, for any tool.")
arg_option = click.option(
    "--arg", "arguments", metavar="K=V", multiple=True, callback=name_value_pairs, help="One of the action's arguments."
)
strategy_option = click.option(
    "--strategy", type=EnumChoice(Strategy), metavar="S", help=f"Where work happens: {', '.join(enum_words(Strategy))}."
)
profile_option = click.option(
    "--automation-profile", metavar="P", default="", shell_complete=completion.profiles, help="When to ask a person."
)
exclude_option = click.option(
    "--exclude", metavar="GLOB", multiple=True, help="Paths to leave out of sandboxes, checkpoints and Apply."
)
read_only_option = click.option(
    "--read-only",
    type=click.Path(readable=False),
    multiple=True,
    help="A further folder that commands may read, such as a toolchain.",
)
environment_option = click.option(
    "--environment",
    type=EnumChoice(EnvironmentKind),
    metavar="E",
    help="What commands see: minimal (the default), or host for this terminal's toolchains.",
)
image_option = click.option("--image", metavar="REFERENCE", help="An OCI image that commands run in.")
image_secret_option = click.option("--image-secret", metavar="NAME", help="The secret that holds its registry's login.")
credential_option = click.option(
    "--credential", metavar="SECRET", default="", help="The secret that logs in to the URL, by its name."
)
seed_from_option = click.option(
    "--seed-from", metavar="URL", default="", help="For a rehearsal, copy this database instead, such as a replica."
)
schema_only_option = click.option(
    "--schema-only", is_flag=True, help="For a rehearsal, copy the schema without the data."
)
in_phases_option = click.option(
    "--in-phases", is_flag=True, help="Commit a rehearsal phase by phase, if one transaction cannot hold it."
)
allow_drift_option = click.option(
    "--allow-drift",
    type=percentage,
    metavar="PERCENT",
    default="0",
    help="By how much a rehearsed row count may differ in the real database.",
)
allow_host_option = click.option(
    "--allow-host",
    "allow_hosts",
    metavar="HOST[:PORT]",
    multiple=True,
    help="A host that commands may reach, through a proxy.",
)
include_ignored_option = click.option("--include-ignored", is_flag=True, help="Include paths that git ignores.")
resource_option = click.option(
    "--resource",
    metavar="NAME",
    default="",
    shell_complete=completion.resources,
    help="Where to run it, if more than one resource fits.",
)
timeout_option = click.option("--timeout", type=length_of_time, metavar="TIME", help="How long it may run, as in 90s.")
projects_argument = click.argument(
    "projects", metavar="PROJECT...", nargs=-1, required=True, shell_complete=completion.projects
)
comment_option = click.option("--comment", default="", help="A note for the record.")
rules_option = click.option(
    "--invariant", "rule_files", type=FILE, metavar="FILE", multiple=True, help="A rule for this plan alone."
)
repository_rules_option = click.option(
    "--config", "config_files", type=FILE, metavar="FILE", multiple=True, help="The rules of a takeback.yaml."
)
network_option = click.option("--network", is_flag=True, help="Let it use the network, which no rollback undoes.")
env_option = click.option(
    "--env", metavar="K=V", multiple=True, callback=name_value_pairs, help="A variable for the command."
)
secret_option = click.option(
    "--secret", "secrets", metavar="NAME", multiple=True, help="Set NAME from TAKEBACK_SECRET_NAME."
)
replay_option = click.option("--replay", is_flag=True, help="Run the later steps again, where this affects them.")
accept_unmarked_conflicts_option = click.option(
    "--accept-unmarked-conflicts", is_flag=True, help="Apply conflicts that have no markers as the diff shows them."
)
anywhere_option = click.option("--anywhere", is_flag=True, help="Start a plan even in the home folder, without asking.")
paths_argument = click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(readable=False))


def waiting_options(function: Command) -> Command:
    """For a long command that starts work."""
    return detach_option(fail_if_waiting_option(function))


def database_options(function: Command) -> Command:
    """For a short command that may start a plan."""
    database_option = click.option(
        "--database",
        metavar="URL",
        help="Give commands a copy of this PostgreSQL database, data included, also in later plans here.",
    )
    return database_option(seed_from_option(schema_only_option(function)))


def program_options(function: Command) -> Command:
    """For a command that wraps a program."""
    plan_option = click.option(
        "--plan",
        "plan_id",
        metavar="PLAN",
        shell_complete=completion.plans,
        help="A live plan, if not the current one.",
    )
    shared = (allow_host_option, env_option, secret_option, plan_option, resource_option, read_only_option)
    for option in reversed((*shared, exclude_option, database_options, fail_if_waiting_option, anywhere_option)):
        function = option(function)
    return function
