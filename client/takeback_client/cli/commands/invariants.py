"""`takeback invariant`."""

from __future__ import annotations

import click

from takeback.invariant.v1.invariant_pb2 import CheckTime, EffectiveInvariant, Invariant, Scope, Severity
from takeback_client.cli import completion, options
from takeback_client.cli.session import Session, command
from takeback_client.cli.views.definitions import report_definition, report_removal
from takeback_client.cli.views.verdicts import check_of
from takeback_client.values import as_json, word

_HEADERS = ("name", "scope", "severity", "when", "check")
name_argument = click.argument("name", shell_complete=completion.invariants)
project_option = click.option(
    "--project", metavar="NAME", shell_complete=completion.projects, help="The project whose rule it is."
)


def _scope(rule: Invariant) -> str:
    return f"{word(Scope, rule.scope)} {rule.project}".strip()


def _row(rule: Invariant) -> list[str]:
    scope = _scope(rule) + (", non-overridable" if rule.non_overridable else "")
    return [rule.name, scope, word(Severity, rule.severity), word(CheckTime, rule.time), check_of(rule)]


@command("takeback invariant create --config examples/keep-licence.yaml --project shop")
@options.config_option
@project_option
@options.update_option
def create(session: Session, file: str, project: str | None, update: bool) -> None:
    """Store a rule from a file.

    Without --project it is global. It binds the plans that are made from now on.
    """
    from takeback_client.files import formats, reading

    with reading.Source(formats.Invariant, file) as given:
        rule = session.client.invariants.create(given, project=project, update=update)
    session.report(as_json(rule), f"Stored the rule {rule.name} ({_scope(rule)}), for plans made from now on.")


@command("takeback invariant list", "takeback invariant list --effective 7QK2")
@project_option
@click.option("--effective", metavar="PLAN", shell_complete=completion.plans, help="The rules that bind this plan.")
def list_invariants(session: Session, project: str | None, effective: str | None) -> None:
    """List stored rules, or those that bind a plan."""
    if effective is None:
        empty = "There are no rules. Store one with `takeback invariant create`."
        session.report_list(session.client.invariants.list(project=project), _HEADERS, _row, empty)
        return
    if project is not None:
        raise click.UsageError("Give either --project or --effective.")

    def value(rule: EffectiveInvariant) -> dict[str, object]:
        fields = as_json(rule)
        return {**fields.pop("invariant"), **fields}

    session.report_list(
        session.client.plan(effective).definition().invariants,
        (*_HEADERS, "overrides"),
        lambda rule: [*_row(rule.invariant), ", ".join(map(_scope, rule.overridden))],
        "No rule binds this plan.",
        value,
    )


@command("takeback invariant show keep-licence --project shop")
@name_argument
@project_option
def show(session: Session, name: str, project: str | None) -> None:
    """Show a stored rule."""
    report_definition(session, session.client.invariants.get(name, project=project))


@command("takeback invariant remove keep-licence --project shop")
@name_argument
@project_option
def remove(session: Session, name: str, project: str | None) -> None:
    """Delete a stored rule."""
    session.client.invariants.remove(name, project=project)
    report_removal(session, "rule", name)
