"""Commands that show what happened in a plan, and find the decision behind a line or a failure."""

from __future__ import annotations

from datetime import timedelta

import click

from takeback.plan.v1.history_pb2 import BlamedLine, Event
from takeback_client.cli import options
from takeback_client.cli.progress import working
from takeback_client.cli.screen import Screen, Styled, Text, shorten
from takeback_client.cli.session import Session, command
from takeback_client.cli.views.decisions import show_decision
from takeback_client.cli.views.definitions import show_yaml
from takeback_client.cli.views.plans import conclude, show_plan
from takeback_client.cli.views.words import count, local_time, short
from takeback_client.values import as_json, as_text
from takeback_shared.paths import path_from_text


@command("takeback plan watch 7QK2", "takeback plan watch 7QK2 --after 40 --follow")
@options.plan_argument
@click.option("--after", type=click.IntRange(0, 2**62), metavar="N", default=0, help="Resume after event number N.")
@click.option("--follow", is_flag=True, help="Go on while the plan waits, until it is applied or cancelled.")
def watch(session: Session, plan_id: str, after: int, follow: bool) -> None:
    """Show a plan's events as they happen.

    It ends once the plan has finished or waits for a person.
    """
    plan = session.client.plan(plan_id)
    screen = session.notes if session.wants_json else session.out
    events = []
    for event in plan.watch(after=after, until_settled=not follow):
        screen.line(Styled(f"{event.number:>4}  {local_time(event.create_time)}  ", "dim"), event.message)
        screen.stream.flush()
        if session.wants_json:
            events.append(as_json(event))
    if session.wants_json:
        session.print_json(events)
    conclude(session, plan.refresh())


@command("takeback plan audit 7QK2 --format json > audit.json")
@options.plan_argument
def audit(session: Session, plan_id: str) -> None:
    """Show what a plan froze, and who did what and when."""
    plan = session.client.plan(plan_id)
    frozen, events, summary = as_json(plan.definition()), list(plan.events()), as_json(plan.latest)
    if session.wants_json:
        decisions = [as_json(decision) for decision in plan.decisions(include_superseded=True)]
        session.print_json(
            {**summary, "definition": frozen, "decisions": decisions, "events": list(map(as_json, events))}
        )
        return
    show_plan(session.out, plan)
    session.out.heading("Frozen when it was made")
    show_yaml(session.out, {**frozen, "profile": summary.get("effective_profile_snapshot")}, indent="  ")
    session.out.heading("Events")
    rows = [row for event in events for row in _audit_rows(event)]
    session.out.table(rows, ("#", "when", "who", "decision", "what"), indent="  ")


def _audit_rows(event: Event) -> list[list[Text]]:
    rows: list[list[Text]] = [
        [str(event.number), local_time(event.create_time), event.actor, short(event.decision_id), event.message]
    ]
    return rows + [["", "", "", "", Styled(each.summary, "dim")] for each in (*event.run.verdicts, *event.verdicts)]


@command("takeback plan blame 7QK2 app/main.py")
@options.plan_argument
@click.argument("path")
def blame(session: Session, plan_id: str, path: str) -> None:
    """Show which decision wrote each line of a file.

    PATH is resource/path. With one file resource, the path inside it will do.
    """

    def row(line: BlamedLine) -> list[Text]:
        who = Styled(short(line.decision_id), "cyan") if line.decision_id else Styled("-", "dim")
        text = as_text(line.text).removesuffix("\n").removesuffix("\r")
        return [who, shorten(line.decision_name, 24), Styled(str(line.number), "dim"), text]

    plan = session.client.plan(plan_id)
    lines = working(session, "Tracing its lines", lambda: list(plan.blame(path_from_text(path))))
    session.report_list(lines, ("decision", "name", "line", ""), row, "The file is empty.")


@command("takeback plan bisect 7QK2 -- python3 main.py")
@options.plan_argument
@options.command_argument
@options.resource_option
@options.timeout_option
def bisect(session: Session, plan_id: str, argv: tuple[str, ...], resource: str, timeout: timedelta | None) -> None:
    """Find the first decision after which a command fails.

    The plan is left as it was.
    """
    if not argv:
        raise click.UsageError("Give a command after `--`.")
    plan = session.client.plan(plan_id)
    found = working(session, "Bisecting", lambda: plan.bisect(argv, resource=resource, timeout=timeout))
    culprit = found.decision

    def draw(screen: Screen) -> None:
        screen.line(f"The command first fails after this decision. It was run {count(found.run_count, 'time')}.")
        screen.line()
        show_decision(screen, culprit)
        screen.heading(f"There, the command exits with {found.exit_code}")
        screen.block(as_text(found.output), indent="  ")

    session.report({"decision_id": culprit.decision_id, "name": culprit.name, **as_json(found)}, draw)
    session.hint(
        (f"plan undo {short(culprit.decision_id)}", "remove its effect"),
        (f"plan correct {short(culprit.decision_id)} --mode revert --step FILE", "replace it"),
    )
