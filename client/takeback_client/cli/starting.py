"""Starts the current plan, with nothing for the user to register."""

from __future__ import annotations

import fcntl
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from takeback.invariant.v1.invariant_pb2 import SCOPE_PLAN, Invariant
from takeback.sandbox.v1.resource_pb2 import Resource
from takeback_client.cli.current_plan import CONFIG_NAME, CurrentPlan, NewPlan, open_plan_on, project_for
from takeback_client.cli.folder_database import (
    GivenDatabase,
    database_name,
    forget_database,
    remember_database,
    remembered_database,
    set_in_project,
)
from takeback_client.cli.invocation import Invocation
from takeback_client.cli.own_names import require_may_register
from takeback_client.cli.plan_rules import read_plan_rules
from takeback_client.cli.progress import with_progress
from takeback_client.client import Client
from takeback_client.locations import name_for
from takeback_client.plans import Plan
from takeback_client.presentation.copies import copies_of, copying_notice
from takeback_client.presentation.words import counted
from takeback_shared.errors import (
    AbortedError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    TakebackError,
)
from takeback_shared.ids import short_id, short_name
from takeback_shared.reasons import Reason

_MISSPELT_CONFIG_NAMES = ("takeback.yml", ".takeback.yaml", ".takeback.yml")
_MANY_FILES = 50_000
_DATABASE_REASONS = (Reason.REHEARSAL_FAILED, Reason.RESOURCE_UNREACHABLE, Reason.STRATEGY_UNAVAILABLE)
_OTHER_STRATEGY = re.compile(r" (?:Or use|Use) the strategy transaction_rollback\.")


def start_plan(invocation: Invocation, top: Path, new: NewPlan) -> CurrentPlan:
    """Returns once it is ready for a step. If another terminal is starting one, it is that."""
    with _turn_to_start(invocation, top):
        if begun := open_plan_on(invocation.client, top):
            # If its terminal was killed, it may not be ready yet, or may have failed.
            with_progress(invocation, "Starting", begun.wait, begun)
            if begun.latest.base_checkpoint_id:
                return CurrentPlan(begun, top)
            begun.cancel()
        require_may_register(invocation.client)
        _say_what_is_ahead(invocation, top, new.anywhere)
        rules = _read_rules(invocation, top)
        _warn_of_globs_with_the_folders_name(invocation, top, rules)
        plan = _open_with_database(invocation, top, new, rules)
    with_rules = f", with {counted(len(rules), 'rule')} from {CONFIG_NAME}" if rules else ""
    invocation.notes.line(
        f"Started plan {short_id(plan.plan_id)} on {top}{with_rules}. Nothing there changes before `takeback apply`."
    )
    for copy in copies_of(plan.latest, plan_id="."):
        invocation.notes.line(f"DATABASE_URL leads its commands to a copy {copy}")
    for warning in plan.latest.warnings:
        invocation.notes.warning(warning)
    return CurrentPlan(plan, top)


@contextmanager
def _turn_to_start(invocation: Invocation, top: Path) -> Iterator[None]:
    home = invocation.client.connection.home
    os.close(home.open_run_folder())
    namespace, _, _ = name_for(str(top), prefix="do").partition("/")
    with (home.run / f"{namespace}.lock").open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            invocation.notes.line("Another terminal is starting the plan. Waiting for that ...")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _say_what_is_ahead(invocation: Invocation, top: Path, anywhere: bool) -> None:
    home = Path.home().resolve()
    data = invocation.client.connection.home.path
    if home.is_relative_to(top) and not anywhere:
        what = "is your home folder" if top == home else "holds your home folder"
        if data.is_relative_to(top):
            raise FailedPreconditionError(
                Reason.FOLDER_TOO_WIDE,
                f"{top} {what}, and no plan can hold Takeback's own data in {data}. Go into a project's folder.",
            )
        _ask_to_go_on(invocation, f"{top} {what}. A plan would copy all of it, and commands would see its secrets.")
    if _has_many_files(top):
        invocation.notes.warning(
            f"{top} has over {_MANY_FILES:,} files, so starting a plan takes a while. Ctrl-C leaves nothing behind."
        )


def _ask_to_go_on(invocation: Invocation, problem: str) -> None:
    if not (sys.stdin.isatty() and invocation.notes.is_terminal):
        raise FailedPreconditionError(
            Reason.FOLDER_TOO_WIDE, f"{problem} Go into a project's folder, or pass --anywhere."
        )
    invocation.notes.warning(problem)
    invocation.notes.write_now("Start one all the same? [y/N] ")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise AbortedError(Reason.DECLINED, "No plan was started, because the answer was not yes.")


def _has_many_files(top: Path) -> bool:
    count = 0
    for _, folders, files in os.walk(top):
        count += len(folders) + len(files)
        if count > _MANY_FILES:
            return True
    return False


def _read_rules(invocation: Invocation, top: Path) -> Sequence[Invariant]:
    if os.path.lexists(top / CONFIG_NAME):
        return read_plan_rules(invocation.client, rule_files=(), config_files=[str(top / CONFIG_NAME)])
    for name in _MISSPELT_CONFIG_NAMES:
        if (top / name).exists():
            raise InvalidArgumentError(
                Reason.INVALID_FILE, f"The rules in {top / name} would not be read. Rename it to {CONFIG_NAME}."
            )
    return []


def _warn_of_globs_with_the_folders_name(invocation: Invocation, top: Path, rules: Sequence[Invariant]) -> None:
    """Messages put the resource's name before each path, and so do people who copy one."""
    name = short_name(project_for(invocation.client, top))
    for glob in (glob for rule in rules for glob in rule.protect.globs):
        if glob.startswith(f"{name}/") and not (top / name).exists():
            meant = glob.removeprefix(name)
            invocation.notes.warning(
                f"{glob} in {CONFIG_NAME} matches nothing yet. Globs start at the top: try {meant}."
            )


def _open_with_database(invocation: Invocation, top: Path, new: NewPlan, rules: Sequence[Invariant]) -> Plan:
    """A folder's first database is remembered only if a plan starts with it."""
    earlier = remembered_database(invocation.client, top)
    try:
        database = _remember(invocation, top, new.database) if new.database else earlier
        plan = _open(invocation, top, new, rules, has_database=database is not None)
    except (TakebackError, click.exceptions.Exit, KeyboardInterrupt) as failure:
        if new.database and not earlier:
            _forget_after_failure(invocation, top)
        if isinstance(failure, TakebackError) and (new.database or earlier) and failure.reason in _DATABASE_REASONS:
            raise _without_other_strategy(failure, is_remembered=earlier is not None) from None
        raise
    if new.database and not earlier:
        invocation.notes.line("Later plans here get that database too, until `takeback database --forget`.")
    return plan


def _remember(invocation: Invocation, top: Path, given: GivenDatabase) -> Resource:
    database = with_progress(
        invocation, "Checking the database", lambda: remember_database(invocation.client, top, given)
    )
    invocation.notes.line(copying_notice(database))
    return database


def _forget_after_failure(invocation: Invocation, top: Path) -> None:
    try:
        with Client() as client:  # Ctrl-C has closed the command's own.
            forget_database(client, top, project_for(client, top))
    except TakebackError as failure:  # It must not take the place of the cause.
        invocation.notes.warning(f"The database may still be remembered. {failure.message}")


def _without_other_strategy(failure: TakebackError, *, is_remembered: bool) -> TakebackError:
    """The short commands have no other to offer."""
    message = _OTHER_STRATEGY.sub("", failure.message)
    if is_remembered:
        message += " For plans without this folder's database, run `takeback database --forget`."
    if failure.reason == Reason.STRATEGY_UNAVAILABLE:
        return FailedPreconditionError(Reason.REHEARSAL_FAILED, message)
    return type(failure)(failure.reason, message, **failure.metadata)


def _open(invocation: Invocation, top: Path, new: NewPlan, rules: Sequence[Invariant], *, has_database: bool) -> Plan:
    client = invocation.client
    name = project_for(client, top)
    was_registered = _is_registered(client, name)
    try:
        # This spelling of the folder keeps the symlinks through which the user has reached it.
        location = os.path.relpath(top)
        with_progress(
            invocation,
            "Starting",
            lambda: client.resources.add(
                name, location, read_only=new.read_only, exclude=new.exclude, environment="host", update=True
            ),
        )
        if not was_registered:
            client.projects.create(name, [name])
        set_in_project(client, name, database_name(client, top), is_wanted=has_database)
        _check_that_no_rule_is_replaced(client, name, rules)
        plan = client.open_plan(name, invariants=rules, prompt=new.purpose, live=True, detach=True)
        with_progress(invocation, "Starting", plan.wait, plan)
        if plan.state != "waiting":
            cause = plan.latest.error.message.partition(" Retry with ")[0] or f"It is {plan.state}."
            raise FailedPreconditionError(plan.latest.error.reason or Reason.CANCELLED, f"No plan was started. {cause}")
    except KeyboardInterrupt:
        invocation.notes.line("Interrupted. Tidying up ...")
        _leave_nothing_behind(top, was_registered)
        invocation.notes.line("No plan was started.")
        raise click.exceptions.Exit(128 + signal.SIGINT) from None
    except TakebackError:
        try:
            _leave_nothing_behind(top, was_registered)
        except TakebackError as failure:  # It must not take the place of the cause.
            invocation.notes.warning(f"{name} may still be registered, or have an open plan. {failure.message}")
        raise
    return plan


def _is_registered(client: Client, project: str) -> bool:
    """If so it stays as it is, with any rules and profile that it was given since."""
    try:
        client.projects.get(project)
    except NotFoundError:
        return False
    return True


def _check_that_no_rule_is_replaced(client: Client, project: str, rules: Sequence[Invariant]) -> None:
    """A plan's rule beats a wider one of the same name, and a repository's file must not switch a rule off."""
    for effective in client.invariants.resolve(project, invariants=rules):
        if effective.invariant.scope == SCOPE_PLAN and effective.overridden:
            raise InvalidArgumentError(
                Reason.INVALID_FILE,
                f"The rule {short_name(effective.invariant.name)} in {CONFIG_NAME} would replace a stored rule of "
                "that name, and that file may only add rules. Rename it.",
            )


def _leave_nothing_behind(top: Path, was_registered: bool) -> None:
    # Ctrl-C has closed the command's own client.
    with Client() as client:
        if plan := open_plan_on(client, top):
            plan.cancel()
        if not was_registered:
            for remove in (client.projects.remove, client.resources.remove):
                with suppress(NotFoundError):
                    remove(project_for(client, top))
