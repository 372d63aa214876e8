"""What a rollback, a correction or an undo changed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from takeback.plan.v1.decision_pb2 import Decision, RunStatus
from takeback.plan.v1.revision_pb2 import Correction, RollbackPlanResponse, SideEffect
from takeback_client.cli.hints import failure_with_hint
from takeback_client.cli.invocation import Invocation
from takeback_client.cli.screen import Screen
from takeback_client.cli.views.paths import show_more_count, show_paths
from takeback_client.cli.views.plans import exit_status, show_problems_and_next
from takeback_client.json_form import as_json
from takeback_client.plans import Plan
from takeback_client.presentation.hosts import side_effect_text
from takeback_client.presentation.text import Printable, Styled
from takeback_client.presentation.words import counted
from takeback_shared.enums import enum_word
from takeback_shared.ids import short_id

_MAX_LISTED = 20
_MAX_PATHS_IN_A_DRY_RUN = 1000


def report_correction(
    invocation: Invocation, plan: Plan, target: Decision, correction: Correction, verb: str, *, dry_run: bool
) -> int:
    """Prints a correction or an undo of `target`, and returns the exit status."""
    title = f"{verb} decision {short_id(target.decision_id)} ({target.name})."
    ids_by_heading = {
        "New": [correction.new_decision_id] if correction.new_decision_id else [],
        "Taken back": correction.superseded,
        "Kept": correction.kept,
        "Run again": correction.rerun,
        "Still to come": correction.pending,
    }
    status = report_revision(invocation, plan, correction, title, ids_by_heading, dry_run=dry_run)
    if status != 0 or not correction.new_decision_id:
        return status
    # An externally driven plan goes on after a step that fails, so only the decision shows it.
    new = invocation.client.decisions.explain(correction.new_decision_id).decision
    if enum_word(RunStatus, new.status) in ("failed", "reverted", "refused") and not new.step.allow_failure:
        cause = failure_with_hint(new.run.error, plan.plan_id, new.decision_id)
        cause = cause or f"The new step exited with {new.exit_code}."
        invocation.notes.error(f"{cause} See `takeback plan explain {short_id(new.decision_id)}`.")
        return 1
    return 0


def report_revision(
    invocation: Invocation,
    plan: Plan,
    result: RollbackPlanResponse | Correction,
    title: str,
    ids_by_heading: Mapping[str, Sequence[str]],
    *,
    dry_run: bool,
) -> int:
    """Prints the decisions and paths that it affected, and returns the exit status."""

    def draw(screen: Screen) -> None:
        screen.line(Styled(title, "bold"))
        _show_decisions(screen, plan, ids_by_heading)
        _show_effects(screen, result, dry_run)
        if result.saved_checkpoint_id:
            redo = f"takeback plan rollback {short_id(plan.plan_id)} {short_id(result.saved_checkpoint_id)}"
            screen.line()
            screen.line("To get back the state before this: ", Styled(redo, "cyan"))

    invocation.report({**as_json(result), "dry_run": dry_run, "plan": as_json(plan.latest)}, draw)
    if dry_run:
        return 0
    show_problems_and_next(invocation, plan)
    return exit_status(plan)


def _show_decisions(screen: Screen, plan: Plan, ids_by_heading: Mapping[str, Sequence[str]]) -> None:
    names = {each.decision_id: each.name for each in plan.decisions(include_superseded=True)}
    for heading, ids in ids_by_heading.items():
        if ids:
            screen.heading(f"{heading}: {counted(len(ids), 'decision')}")
            rows = [(Styled(short_id(each), "cyan"), names.get(each, "")) for each in ids[:_MAX_LISTED]]
            screen.table(rows, indent="  ")
            show_more_count(screen, len(ids) - len(rows))


def _show_effects(screen: Screen, result: RollbackPlanResponse | Correction, dry_run: bool) -> None:
    label = "Would change" if dry_run else "Changed"
    limit = _MAX_PATHS_IN_A_DRY_RUN if dry_run else _MAX_LISTED
    screen.heading(f"{label}: {counted(result.changed_path_count, 'path')}")
    show_paths(screen, result.changed_paths, result.changed_path_count, limit)
    if result.process_notes:
        screen.heading("Processes")
        for note in result.process_notes:
            screen.line("  ", note)
    if result.side_effects:
        screen.heading("These used the network, and what they did there cannot be undone")
        screen.table(map(_side_effect_row, result.side_effects), indent="  ")


def _side_effect_row(effect: SideEffect) -> list[Printable]:
    """A step that was given no name is called by its command."""
    text = side_effect_text(effect)
    if not text.startswith(effect.name.removesuffix("…")):
        text = f"{effect.name}  {text}"
    return [Styled(short_id(effect.decision_id), "yellow"), text]
