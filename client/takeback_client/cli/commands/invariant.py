"""`takeback invariant`."""

from __future__ import annotations

from functools import partial

import click

from takeback.invariant.v1.invariant_pb2 import CheckTime, EffectiveInvariant, Invariant, Scope, Severity
from takeback_client.cli import completion, options
from takeback_client.cli.file_inputs import invariant_file
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.views.definitions import (
    about_to_be_replaced,
    report_definition,
    report_removal,
    warn_of_dropped_keys,
)
from takeback_client.json_form import as_json
from takeback_client.presentation.rules import check_text
from takeback_client.presentation.text import fit_line
from takeback_shared.enums import enum_word

_HEADERS = ("name", "scope", "severity", "when", "check")
_CHECK_WIDTH = 50
name_argument = click.argument("name", shell_complete=completion.invariants)
project_option = click.option(
    "--project", metavar="NAME", shell_complete=completion.projects, help="The project whose rule it is."
)


def _scope(rule: Invariant) -> str:
    return f"{enum_word(Scope, rule.scope)} {rule.project}".strip()


def _check(rule: Invariant) -> str:
    kind = rule.WhichOneof("check")
    if kind is None:
        return f"unchecked: {fit_line(rule.text, _CHECK_WIDTH)}"
    return f"{kind}: {fit_line(check_text(rule), _CHECK_WIDTH)}"


def _row(rule: Invariant) -> list[str]:
    scope = _scope(rule) + (", non-overridable" if rule.non_overridable else "")
    return [rule.name, scope, enum_word(Severity, rule.severity), enum_word(CheckTime, rule.time), _check(rule)]


@command("takeback invariant create --config examples/keep-licence.yaml --project shop")
@options.config_option
@project_option
@options.update_option
def create(invocation: Invocation, file: str, project: str | None, update: bool) -> None:
    """Store a rule from a file.

    Without --project it is global. It binds the plans that are made from now on.
    """
    with invariant_file(file) as given:
        get = partial(invocation.client.invariants.get, project=project or given.project or None)
        earlier = about_to_be_replaced(get, given.name) if update else None
        rule = invocation.client.invariants.create(given, project=project, update=update)
    invocation.report(as_json(rule), f"Stored the rule {rule.name} ({_scope(rule)}), for plans made from now on.")
    warn_of_dropped_keys(invocation, earlier, rule)


@command("takeback invariant list", "takeback invariant list --effective 7QK2")
@project_option
@click.option("--effective", metavar="PLAN", shell_complete=completion.plans, help="The rules that bind this plan.")
def list_invariants(invocation: Invocation, project: str | None, effective: str | None) -> None:
    """List stored rules, or those that bind a plan."""
    if effective is None:
        empty = "There are no rules. Store one with `takeback invariant create`."
        invocation.report_list(invocation.client.invariants.list(project=project), _HEADERS, _row, empty)
        return
    if project is not None:
        raise click.UsageError("Give either --project or --effective.")

    def value(rule: EffectiveInvariant) -> dict[str, object]:
        fields = as_json(rule)
        return {**fields.pop("invariant"), **fields}

    invocation.report_list(
        invocation.client.plan(effective).definition().invariants,
        (*_HEADERS, "overrides"),
        lambda rule: [*_row(rule.invariant), ", ".join(map(_scope, rule.overridden))],
        "No rule binds this plan.",
        value,
    )


@command("takeback invariant show keep-licence --project shop")
@name_argument
@project_option
def show(invocation: Invocation, name: str, project: str | None) -> None:
    """Show a stored rule."""
    report_definition(invocation, invocation.client.invariants.get(name, project=project))


@command("takeback invariant remove keep-licence --project shop")
@name_argument
@project_option
def remove(invocation: Invocation, name: str, project: str | None) -> None:
    """Delete a stored rule."""
    invocation.client.invariants.remove(name, project=project)
    report_removal(invocation, "rule", name)
