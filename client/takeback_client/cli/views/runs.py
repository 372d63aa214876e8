"""The summary of one action's plans on many folders."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from takeback.type.v1.change_pb2 import LEFT_OUT_IGNORED
from takeback_client.cli.hints import error_with_hint, failure_with_hint
from takeback_client.cli.invocation import Invocation, error_json
from takeback_client.cli.screen import NextCommand, Screen
from takeback_client.cli.views.plans import WAITING_STATUS, exit_status
from takeback_client.json_form import as_json
from takeback_client.plans import Plan
from takeback_client.presentation.changes import is_folder
from takeback_client.presentation.plans import state_meaning
from takeback_client.presentation.statuses import coloured
from takeback_client.presentation.text import Printable, Styled
from takeback_client.presentation.words import counted
from takeback_shared.errors import TakebackError
from takeback_shared.ids import short_id


@dataclass
class FolderRun:
    folder: str
    """As it was typed."""
    plan: Plan | None = None
    refusal: TakebackError | None = None
    """Why it has no plan, or why its plan could not be followed."""
    changes: str = ""


def count_changes(plan: Plan) -> str:
    """Such as `3 changes, 12 ignored`. Folders do not count."""
    files = [change for change in plan.diff().changes() if not is_folder(change)]
    written = sum(not change.left_out for change in files)
    ignored = sum(change.left_out == LEFT_OUT_IGNORED for change in files)
    words = counted(written, "change") if written else "no change"
    return f"{words}, {ignored:,} ignored" if ignored else words


def report_runs(invocation: Invocation, runs: Sequence[FolderRun]) -> int:
    """Returns the exit status. A failure counts for more than a plan that waits."""
    invocation.report([_run_json(run) for run in runs], lambda screen: show_runs(screen, runs))
    statuses = set()
    for run in runs:
        for warning in run.plan.latest.warnings if run.plan else ():
            invocation.notes.warning(f"{run.folder}: {warning}")
        if problem := _problem(run):
            invocation.notes.error(f"{run.folder}: {problem}")
        statuses.add(1 if run.refusal or not run.plan else exit_status(invocation, run.plan))
    if any(run.plan for run in runs):
        invocation.suggest(
            NextCommand("plan status PLAN", "see how one stands"),
            NextCommand("plan diff PLAN", "review its changes"),
            NextCommand("plan apply PLAN", "write them to its folder"),
        )
    return next((status for status in (1, WAITING_STATUS) if status in statuses), 0)


def show_runs(screen: Screen, runs: Sequence[FolderRun]) -> None:
    screen.table(map(_row, runs), ("folder", "plan", "state", "result"))


def _row(run: FolderRun) -> list[Printable]:
    if run.plan is None:
        return [run.folder, "-", coloured("refused" if run.refusal else "not started"), ""]
    result = run.changes or state_meaning(run.plan.latest)
    return [run.folder, Styled(short_id(run.plan.plan_id), "cyan"), coloured(run.plan.state), result]


def _run_json(run: FolderRun) -> dict[str, Any]:
    value: dict[str, Any] = as_json(run.plan.latest) if run.plan else {"plan_id": None, "state": None}
    if run.refusal:
        value["error"] = error_json(run.refusal)
    return {**value, "folder": run.folder}


def _problem(run: FolderRun) -> str:
    if run.refusal:
        return error_with_hint(run.refusal)
    if run.plan is None:
        return ""
    return failure_with_hint(run.plan.latest.error, run.plan.plan_id) or run.plan.latest.waiting_for.message
