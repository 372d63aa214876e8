"""What the checks of rules found."""

from __future__ import annotations

from collections.abc import Iterable

from takeback.invariant.v1.verdict_pb2 import Outcome, Verdict
from takeback_client.cli.screen import Screen
from takeback_client.cli.views.paths import show_paths
from takeback_client.presentation.statuses import coloured
from takeback_client.values import as_text
from takeback_shared.enums import enum_word


def show_verdicts(screen: Screen, verdicts: Iterable[Verdict]) -> None:
    for verdict in verdicts:
        screen.line("  ", coloured(enum_word(Outcome, verdict.outcome)), "  ", verdict.summary)
        show_evidence(screen, verdict)


def show_evidence(screen: Screen, verdict: Verdict) -> None:
    if verdict.path_count > 1:
        show_paths(screen, verdict.paths, verdict.path_count)
    if verdict.rows.rows:
        rows = [[cell.text if cell.HasField("text") else "NULL" for cell in row.cells] for row in verdict.rows.rows]
        screen.table(rows, verdict.rows.columns, indent="    ")
    screen.block(as_text(verdict.output), indent="    ")
