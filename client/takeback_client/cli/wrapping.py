"""Runs a wrapped program in this terminal, for `takeback agent` and `takeback shell`."""

from __future__ import annotations

import errno
import signal
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import click

from takeback.type.v1.environment_pb2 import ENVIRONMENT_KIND_HOST
from takeback.type.v1.step_pb2 import Step
from takeback_client import interruptible, steps
from takeback_client.cli import short_steps
from takeback_client.cli.attach import OutputRelay, attached
from takeback_client.cli.current_plan import CurrentPlan, NewPlan, find_current_plan, top_for_new_plan
from takeback_client.cli.folder_database import given_database
from takeback_client.cli.invocation import Invocation
from takeback_client.cli.newer_files import NewerFileSearch
from takeback_client.cli.program_notices import ProgramNotices
from takeback_client.cli.progress import say_which_step_comes_first, wait_until_started
from takeback_client.cli.short_steps import NOT_THE_COMMANDS_DOING
from takeback_client.cli.views.plans import WAITING_STATUS
from takeback_client.cli.views.programs import COMMAND_NOT_FOUND, ProgramReport
from takeback_client.output import Piece
from takeback_client.plans import Plan
from takeback_client.running_program import Program, RunningProgram
from takeback_shared.contracts.steps import choose_resource
from takeback_shared.errors import PermissionDeniedError, TakebackError
from takeback_shared.ids import short_name
from takeback_shared.reasons import Reason

# The whole screen scrolls again, the cursor goes to a new line, and what is left below it is erased.
_CLEAR_BELOW = b"\x1b7\x1b[r\x1b8\r\n\x1b[J"


@dataclass(frozen=True, kw_only=True)
class ProgramOptions:
    """The values of `options.program_options`."""

    allow_hosts: Sequence[str]
    env: Mapping[str, str]
    secrets: Sequence[str]
    plan_id: str | None
    resource: str
    read_only: Sequence[str]
    exclude: Sequence[str]
    database: str | None
    seed_from: str
    schema_only: bool
    anywhere: bool


class Place(NamedTuple):
    """Where the program will run."""

    remote: bool
    project_folders: Sequence[str]
    has_terminal: bool


def run_program(
    invocation: Invocation, purpose: str, prepare: Callable[[Place], Program], given: ProgramOptions
) -> int:
    """The program is prepared first, so that no plan is started for one that cannot run."""
    invocation.is_short = True
    remote = _is_remote(invocation)
    if given.plan_id and (given.read_only or given.exclude):
        raise click.UsageError("--read-only and --exclude are for a new plan, so they do not go with --plan.")
    database = given_database(given.database, given.seed_from, given.schema_only)
    if given.plan_id and database:
        raise click.UsageError("--database is for a new plan, so it does not go with --plan.")
    options = short_steps.own_streams(invocation)
    try:
        named = invocation.client.plan(given.plan_id) if given.plan_id else None
        top = _top_of(named, given.resource) if named else _top_of_current_plan(invocation, remote)
        is_on_this_machine = not (remote and named)
        is_inside = top is not None and is_on_this_machine and Path.cwd().is_relative_to(top)
        folders = {top, Path.cwd()} if is_inside else {top}
        program = prepare(Place(remote, sorted(str(each) for each in folders if each), "terminal" in options))
        current = None
        if named:
            plan = named
        else:
            new = NewPlan(purpose, given.read_only, given.exclude, given.anywhere, database)
            current = short_steps.current_or_new_plan(invocation, new)
            plan = current.plan
        if top and is_inside:
            options["folder"] = short_steps.subfolder(top)
        has_users_variables = not remote and any(
            each.environment == ENVIRONMENT_KIND_HOST for each in plan.latest.sandboxes
        )
        options["env"] = {**(short_steps.changed_variables(plan) if has_users_variables else {}), **given.env}
        options.update({"allow_hosts": given.allow_hosts, "secrets": given.secrets, "resource": given.resource})
        return _run(invocation, plan, current, program, options)
    except TakebackError as error:
        invocation.fail(error)
        return COMMAND_NOT_FOUND if error.reason == Reason.PROGRAM_MISSING else NOT_THE_COMMANDS_DOING


def _is_remote(invocation: Invocation) -> bool:
    """A port of this machine's loopback counts, since it may be a tunnel."""
    addresses = [invocation.client.connection.address(service) for service in ("plan", "sandbox")]
    return any(address and not address.startswith("unix:") for address in addresses)


def _top_of_current_plan(invocation: Invocation, remote: bool) -> Path:
    current = find_current_plan(invocation.client)
    if remote and current is None:
        raise click.UsageError(
            "There is no current plan, and on a cluster this command starts none. "
            "Give --plan PLAN, from `takeback plan open PROJECT --live`."
        )
    return current.top if current else top_for_new_plan()


def _top_of(plan: Plan, resource: str) -> Path | None:
    """None unless the program's resource is a folder."""
    folders = {each.name: each.location for each in plan.definition().resources if each.location.startswith("/")}
    chosen = choose_resource(resource, folders)
    return next((Path(location) for name, location in folders.items() if short_name(name) == chosen), None)


def _run(
    invocation: Invocation, plan: Plan, current: CurrentPlan | None, program: Program, options: steps.Options
) -> int:
    for warning in program.warnings:
        invocation.notes.warning(warning)
    is_headless_agent = program.wrapping.conversation_folders and "terminal" not in options
    if is_headless_agent and sys.stdin.isatty():  # It would take a pipe for more of its prompt, and wait for the end.
        options["stdin"] = False
    options.update({"confidence": 1, "name": program.wrapping.name})
    say_which_step_comes_first(invocation, plan)
    report = ProgramReport(invocation, plan, program, is_current=current is not None)
    search = NewerFileSearch(current.top, plan.latest) if current else None
    running = plan.start_program(program, **options)
    if not _pass_gates(invocation, plan, running, program.step(**options)):
        return WAITING_STATUS
    if current and search:  # Before a long session, not after it.
        short_steps.warn_of_newer_files(invocation, current, search)
    attachment = _Attachment(invocation, running, program.step(**options))
    attachment.run()
    result = running.wait()
    if attachment.has_hung_up.is_set():
        return 128 + signal.SIGHUP
    decision = invocation.client.decisions.explain(running.decision_id).decision
    if short_steps.report_missing_folder(invocation, decision):
        return NOT_THE_COMMANDS_DOING
    status = report.show(decision, result, attachment.notices.shown_warnings)
    return WAITING_STATUS if attachment.notices.stopped_for_waiting else status


def _pass_gates(invocation: Invocation, plan: Plan, running: RunningProgram, step: Step) -> bool:
    """False if the caller would rather fail than wait. A step that is left at a gate would hold up the plan."""
    decisions = invocation.client.decisions
    if step.allow_hosts or step.wrapping.models:
        with suppress(PermissionDeniedError):  # Then someone who may approve has to, and the next line says so.
            short_steps.approve_what_was_typed(plan, running)
    try:
        if wait_until_started(invocation, running):
            return True
    except KeyboardInterrupt:
        decisions.reject(running.decision_id, comment="Its caller was interrupted.")
        raise click.exceptions.Exit(128 + signal.SIGINT) from None
    decisions.reject(running.decision_id, comment="Its caller would not wait.")
    invocation.notes.error(f"{running.name} was not started, since a gate asks first.")
    return False


class _Attachment:
    """Carries input, output and notices until the program has ended."""

    def __init__(self, invocation: Invocation, running: RunningProgram, step: Step) -> None:
        self._invocation = invocation
        self._running = running
        self._step = step
        self._output = OutputRelay(has_terminal=step.HasField("terminal"))
        self.notices = ProgramNotices(invocation, running, self._output)
        self._failure: TakebackError | None = None
        self.has_hung_up = threading.Event()

    def run(self) -> None:
        telling = threading.Thread(target=self._tell, daemon=True)
        with attached(self._running, self._step, self._hang_up):
            telling.start()
            try:
                if not self._invocation.wants_json:
                    self._output.pass_all(self._running)
                if self._output.has_tidied_up:
                    self._output.write(Piece(_CLEAR_BELOW, is_error=False))
            except OSError as failure:
                if failure.errno != errno.EIO:
                    raise
                self._hang_up()
            interruptible.join(telling)
        if self._failure:
            raise self._failure

    def _tell(self) -> None:
        try:
            self.notices.follow()
        except OSError:
            self._hang_up()
        except TakebackError as failure:
            # Nobody would hear of the next gate. If this fails too, the service stops it for want of a caller.
            self._failure = failure
            with suppress(TakebackError):
                self._running.stop()

    def _hang_up(self) -> None:
        self.has_hung_up.set()
        self._running.stop()
