"""What a rollback, a correction or an undo changed."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from takeback.plan.v1.decision_pb2 import Decision, RunStatus
from takeback.plan.v1.revision_pb2 import Correction, RollbackPlanResponse, SideEffect
from takeback_client.cli.hints import failure_with_hint
from takeback_client.cli.invocation import Invocation
from takeback_client.cli.screen import Screen
from takeback_client.cli.views.paths import show_more_count, show_paths
from takeback_client.cli.views.plans import exit_status, show_conflicts, show_problems_and_next
from takeback_client.json_form import as_json
from takeback_client.plans import Plan
from takeback_client.presentation.copies import phases_so_far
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
    return report_rerun(invocation, plan, correction, title, dry_run=dry_run)


def report_rerun(
    invocation: Invocation, plan: Plan, correction: Correction, title: str, *, dry_run: bool, value: object = None
) -> int:
    """Prints what became of the steps, and returns the exit status. `value` replaces the usual JSON."""
    decisions = list(plan.decisions())
    reverted = {each.decision_id for each in decisions if each.run.restored}
    ids_by_heading = {
        "New": [correction.new_decision_id] if correction.new_decision_id and not invocation.is_short else [],
        "Taken back": correction.superseded,
        "Kept": [each for each in correction.kept if each not in reverted],
        "Reverted": [each for each in correction.kept if each in reverted],
        "Run again": correction.rerun,
        "Still to come": correction.pending,
    }
    status = report_revision(invocation, plan, correction, title, ids_by_heading, dry_run=dry_run, value=value)
    if status != 0 or not correction.new_decision_id:
        return status
    # An externally driven plan goes on after a step that fails, so only the decisions show it.
    ran = {correction.new_decision_id, *correction.kept, *correction.rerun}
    # An undo comes after the decisions that it keeps, and has not touched them.
    since = itertools.dropwhile(lambda each: each.decision_id != correction.new_decision_id, decisions)
    problems = [_problem(invocation, each) for each in since if each.decision_id in ran]
    for problem in filter(None, problems):
        invocation.notes.error(problem)
    return 1 if any(problems) else 0


def _problem(invocation: Invocation, decision: Decision) -> str:
    """Empty if it has gone through, or has only failed as it did before."""
    if enum_word(RunStatus, decision.status) not in ("failed", "reverted", "refused") or decision.step.allow_failure:
        return ""
    cause = failure_with_hint(decision.run.error, decision.plan_id, decision.decision_id)
    if not cause:
        earlier = invocation.client.decisions.explain(decision.decision_id).runs[:-1]
        if earlier and earlier[-1].exit_code == decision.exit_code:
            return ""
        which = f"Step {short_id(decision.decision_id)} ({decision.name}) now" if earlier else "The new step"
        cause = f"{which} exited with {decision.exit_code}."
    return f"{cause} See `takeback plan explain {short_id(decision.decision_id)}`."


def report_revision(
    invocation: Invocation,
    plan: Plan,
    result: RollbackPlanResponse | Correction,
    title: str,
    ids_by_heading: Mapping[str, Sequence[str]],
    *,
    dry_run: bool,
    redo: str = "",
    value: object = None,
) -> int:
    """Prints the decisions and paths that it affected, and returns the exit status. `redo` follows `takeback`."""

    def draw(screen: Screen) -> None:
        screen.line(Styled(title, "bold"))
        _show_decisions(screen, plan, ids_by_heading)
        _show_effects(screen, result, dry_run)
        if plan.latest.conflicts and not dry_run:
            show_conflicts(screen, plan.latest)
        if result.saved_checkpoint_id:
            words = redo or f"plan rollback {short_id(plan.plan_id)} {short_id(result.saved_checkpoint_id)}"
            screen.line()
            screen.line("To get back the state before this: ", Styled(f"takeback {words}", "cyan"))

    invocation.report(value or {**as_json(result), "dry_run": dry_run, "plan": as_json(plan.latest)}, draw)
    if plan.latest.partial_receipts and result.changed_path_count:
        invocation.notes.warning(
            "What is applied already stays written. Where this takes it back, so does the diff now."
        )
    if phases := phases_so_far(plan.latest):
        invocation.notes.warning(f"This is only about the plan's copy. The real database keeps its phases: {phases}.")
    if dry_run:
        return 0
    show_problems_and_next(invocation, plan)
    return exit_status(invocation, plan)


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
