"""What every command shares: the client, `--format`, and one way to report a result or a failure."""

from __future__ import annotations

import inspect
import io
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import click

from takeback_client.cli.current_plan import CurrentPlan, current_plan
from takeback_client.cli.hints import error_with_hint
from takeback_client.cli.references import with_ids
from takeback_client.cli.screen import NextCommand, Screen
from takeback_client.client import Client
from takeback_client.json_form import as_json
from takeback_client.presentation.text import Printable
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError, TakebackError
from takeback_shared.reasons import Reason

Item = TypeVar("Item")
_BROKEN_PIPE_STATUS = 141


class Invocation:
    """One run of a command. Results go to `out`, and everything else to `notes`, which is standard error."""

    def __init__(self, client: Client, wants_json: bool, *, fail_if_waiting: bool = False) -> None:
        self.client = client
        self.wants_json = wants_json
        self.fail_if_waiting = fail_if_waiting
        self.out = Screen(sys.stdout)
        self.notes = Screen(sys.stderr)
        self.has_printed_json = False
        self.is_short = False
        """Whether it is one of the short commands, which say less."""
        self.old_warnings: set[str] = set()
        """Those of the current plan that an earlier command has shown."""

    def current(self) -> CurrentPlan:
        """For a short command."""
        self.is_short = True
        current = current_plan(self.client)
        self.old_warnings = set(current.plan.latest.warnings)
        return current

    @contextmanager
    def paging(self) -> Iterator[None]:
        """On a terminal, results and notes go to the pager meanwhile, if they are long."""
        from takeback_client.cli.pager import PagedOutput, pager_command  # Imported late: few commands page.

        pager = pager_command() if self.out.can_redraw and self.notes.is_terminal else ""
        if not pager:
            yield
            return
        screens = (self.out, self.notes)
        with io.TextIOWrapper(PagedOutput(sys.stdout, pager), sys.stdout.encoding, write_through=True) as stream:  # type: ignore[type-var]
            self.out = self.notes = Screen(stream)
            try:
                with suppress(BrokenPipeError):  # The person has seen enough.
                    yield
            finally:
                self.out, self.notes = screens

    def print_json(self, value: object) -> None:
        self.has_printed_json = True
        self.out.stream.write(json.dumps(value, indent=2) + "\n")
        self.out.stream.flush()

    def report(self, value: object, text: str | Callable[[Screen], object]) -> None:
        """Prints a result: `value` as JSON, or else `text`, which is a line or draws several."""
        if self.wants_json:
            self.print_json(value)
        elif isinstance(text, str):
            self.out.line(text)
        else:
            text(self.out)
        self.out.stream.flush()

    def report_list(
        self,
        items: Iterable[Item],
        headers: Sequence[str],
        row: Callable[[Item], Sequence[Printable]],
        if_empty: str,
        value: Callable[[Any], object] = as_json,
    ) -> None:
        if self.wants_json:
            self.print_json([value(item) for item in items])
        elif rows := [row(item) for item in items]:
            self.out.table(rows, headers)
        else:
            self.notes.line(if_empty)

    def suggest(self, *commands: NextCommand) -> None:
        if not self.wants_json:
            self.out.stream.flush()
            self.notes.next_commands(commands)

    def fail(self, error: TakebackError, plan_id: str = "", decision_id: str = "") -> int:
        """Prints the error, with a hint that may name these ids, and returns the exit status."""
        try:
            if self.wants_json and not self.has_printed_json:
                self.print_json({"error": error_json(error)})
            self.out.stream.flush()
        except OSError:
            _abandon_output()
        self.notes.error(error_with_hint(error, plan_id, decision_id))
        return 1


def error_json(error: TakebackError) -> dict[str, Any]:
    return {"reason": error.reason, "message": error.message, "code": error.code.name.lower()}


def command(*examples: str, paged: bool = False) -> Callable[[Callable[..., int | None]], click.Command]:
    """Makes a command of a function that takes an `Invocation` and its parameters, and may return an exit status."""

    def make(function: Callable[..., int | None]) -> click.Command:
        def invoke(output_format: str, fail_if_waiting: bool = False, **parameters: Any) -> int:
            if fail_if_waiting and parameters.get("detach"):
                raise click.UsageError("--detach returns before --fail-if-waiting could tell. Give only one of them.")
            with Client() as client:
                invocation = Invocation(client, output_format == "json", fail_if_waiting=fail_if_waiting)
                return _run_and_report_errors(invocation, function, parameters, paged)

        format_option = click.Option(
            ["--format", "output_format"],
            type=click.Choice(["text", "json"], case_sensitive=False),
            default="text",
            help="With json, print one JSON value.",
        )
        return click.Command(
            function.__name__,
            callback=invoke,
            params=[*reversed(getattr(function, "__click_params__", [])), format_option],
            help=inspect.getdoc(function),
            epilog="\b\nExample:\n" + "\n".join(f"  {example}" for example in examples),
        )

    return make


def _run_and_report_errors(
    invocation: Invocation, function: Callable[..., int | None], parameters: dict[str, Any], paged: bool
) -> int:
    try:
        parameters = with_ids(invocation.client, parameters)
        status = None
        with invocation.paging() if paged else nullcontext():
            status = function(invocation, **parameters)
        invocation.out.stream.flush()
        return status or 0
    except TakebackError as error:
        return invocation.fail(error, parameters.get("plan_id") or "", parameters.get("decision_id") or "")
    except UnicodeEncodeError as failure:
        message = f"{failure.object!r} is not valid UTF-8, which names, locations and values must be. Change it."
        return invocation.fail(InvalidArgumentError(Reason.NOT_UTF8, message))
    except BrokenPipeError:
        _abandon_output()
        return _BROKEN_PIPE_STATUS
    except OSError as failure:
        place = f"{os.fsdecode(failure.filename)}: " if failure.filename else ""
        message = f"{place}{failure.strerror or failure}. Fix that, then try again."
        return invocation.fail(FailedPreconditionError(Reason.LOCAL_FAILURE, message))


def _abandon_output() -> None:
    """Python would otherwise try again to write what is buffered, and complain as it exits."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
