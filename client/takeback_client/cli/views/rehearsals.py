"""The statements of a rehearsal, and what their Apply will do to the real database."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from takeback.type.v1.statement_pb2 import Rehearsal, RehearsedStatement
from takeback_client.cli.screen import Screen
from takeback_client.cli.views.paths import show_more_count
from takeback_client.presentation.statements import MANY_STATEMENTS
from takeback_client.presentation.text import Styled, fit_line
from takeback_shared.contracts import rehearsals
from takeback_shared.contracts.rehearsals import ApplyOutlook, HeldLock

_TIME_WIDTH = 8
_LEAST_ROOM = 60
_MOST_IN_BRIEF = 10


def show_rehearsed(screen: Screen, rehearsal: Rehearsal) -> None:
    writes = [each for each in rehearsal.statements if not each.is_query]
    if len(writes) > MANY_STATEMENTS:
        screen.line("  ", rehearsals.describe_kinds(writes))
        screen.line(Styled("  Each is cut to one line. When it is piped, the diff has them in full.", "dim"))
        for statement in writes:
            _show_on_one_line(screen, statement)
    else:
        for statement in writes:
            _show_in_full(screen, statement)
    if queries := rehearsals.describe_queries(rehearsal):
        screen.line(Styled(f"{'':{_TIME_WIDTH}}   and {queries}", "dim"))
    if rehearsal.unlisted_count:
        screen.line("  ", Styled(f"! {rehearsals.describe_unlisted(rehearsal.unlisted_count)}", "yellow"))


def _time(statement: RehearsedStatement) -> Styled:
    style = "yellow" if statement.duration.seconds else "dim"
    return Styled(f"{rehearsals.time_taken(statement):>{_TIME_WIDTH}}", style)


def _show_in_full(screen: Screen, statement: RehearsedStatement) -> None:
    first, _, rest = statement.sql.replace("\r\n", "\n").partition("\n")
    screen.line(_time(statement), " | ", first)
    screen.block(rest, indent=f"{'':{_TIME_WIDTH}} | ")
    if facts := rehearsals.facts_about(statement):
        screen.line(Styled(f"{'':{_TIME_WIDTH}}   {'; '.join(facts)}", "dim"))


def _show_on_one_line(screen: Screen, statement: RehearsedStatement) -> None:
    room = max(screen.columns - _TIME_WIDTH - len(" | "), _LEAST_ROOM)
    facts = fit_line("; ".join(rehearsals.facts_about(statement, with_locks=False)), room // 2)
    after = f"  {facts}" if facts else ""
    screen.line(_time(statement), " | ", fit_line(statement.sql, room - len(after)), Styled(after, "dim"))


def show_outlooks(screen: Screen, outlooks: Mapping[str, ApplyOutlook], *, in_brief: bool = False) -> None:
    """By database. In brief, each list has only its start."""
    most = _MOST_IN_BRIEF if in_brief else None
    for resource, outlook in outlooks.items():
        screen.heading(f"Apply to {resource}: {outlook.totals}")
        for warning in outlook.warnings:
            screen.line("  ", Styled(warning, "yellow"))
        if outlook.losses:
            screen.line("  Lost or converted")
            for loss in outlook.losses[:most]:
                screen.line("    ", Styled(loss, "yellow"))
            _show_rest(screen, outlook.losses, most)
        if outlook.locks:
            screen.line("  Locks, held until the commit, by the rehearsal's times")
            screen.table(map(_lock_row, outlook.locks[:most]), indent="    ")
            _show_rest(screen, outlook.locks, most)
        if outlook.unlisted_count:
            screen.line("  ", Styled(rehearsals.LEAVES_OUT_UNLISTED, "yellow"))
        if outlook.phases:
            screen.line("  ", Styled(f"{rehearsals.NOT_ATOMIC} It needs --in-phases.", "yellow"))
            screen.table(((f"Phase {n}", text) for n, text in enumerate(outlook.phases[:most], 1)), indent="    ")
            _show_rest(screen, outlook.phases, most)


def _show_rest(screen: Screen, items: Sequence[object], most: int | None) -> None:
    show_more_count(screen, len(items) - len(items[:most]), indent="    ")


def _lock_row(lock: HeldLock) -> list[Styled]:
    style = "yellow" if lock.stops_traffic else "dim"
    effect = f"blocks {lock.blocks} for {rehearsals.describe_hold(lock)}"
    return [Styled(lock.table, "cyan"), Styled(lock.mode, style), Styled(effect, style)]
