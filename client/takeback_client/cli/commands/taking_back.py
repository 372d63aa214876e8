"""Commands that take work back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import click

from takeback.plan.v1 import revision_pb2 as pb
from takeback.plan.v1.decision_pb2 import RunStatus
from takeback_client.cli import options
from takeback_client.cli.progress import settle, working
from takeback_client.cli.proposals import proposed_step
from takeback_client.cli.screen import Screen, Styled
from takeback_client.cli.session import Session, command
from takeback_client.cli.views.plans import conclude, report_plan
from takeback_client.cli.views.words import count, short, show_paths
from takeback_client.plans import Plan
from takeback_client.values import as_json, word
from takeback_shared.errors import NotFoundError

_MAX_NAMED = 20


@command("takeback plan rollback 7QK2 9XWD --dry-run")
@options.plan_argument
@options.checkpoint_argument
@options.dry_run_option
@options.detach_option
def rollback(session: Session, plan_id: str, checkpoint_id: str, dry_run: bool, detach: bool) -> int:
    """Return a plan to one of its checkpoints.

    The state that it leaves is saved first. Roll back to that checkpoint to redo.
    """
    plan = session.client.plan(plan_id)
    try:
        result = working(
            session, "Rolling back", lambda: plan.rollback(checkpoint_id, dry_run=dry_run, detach=detach), plan
        )
    except NotFoundError as missing:
        raise _given_a_decision(session, plan, checkpoint_id, missing) from None
    verb = "Would roll" if dry_run else "Rolling" if detach else "Rolled"
    title = f"{verb} back to checkpoint {result.checkpoint_id}."
    return _report(session, plan, result, title, {"Taken back": result.superseded}, dry_run)


def _given_a_decision(session: Session, plan: Plan, given: str, missing: NotFoundError) -> NotFoundError:
    """A better refusal, if the id is from `plan tree`. The two kinds look alike."""
    with suppress(NotFoundError):
        decision = session.client.decisions.explain(given).decision
        if decision.plan_id == plan.plan_id and (before := decision.run.before_checkpoint_id):
            return NotFoundError(
                missing.reason,
                f"{given} is a decision, not a checkpoint. To go back to just before it, run "
                f"`takeback plan rollback {short(plan.plan_id)} {short(before)}`.",
            )
    return missing


@command(
    "takeback plan correct 3MRT --mode revert -- mv util.py tools.py",
    "takeback plan correct 3MRT --mode revert --step examples/note-step.yaml",
    "takeback plan correct 3MRT --mode append --guidance 'Keep the old name as an alias'",
)
@options.decision_argument
@click.argument("argv", metavar="[-- COMMAND [ARG]...]", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--mode",
    type=options.Word(pb.CorrectionMode),
    required=True,
    help="revert replaces the decision, and keeps or reruns later ones. append adds work at the end.",
)
@options.step_option
@click.option("--guidance", default="", help="What the actor should do differently.")
@options.dry_run_option
@options.detach_option
def correct(session: Session, decision_id: str, argv: tuple[str, ...], step_file: str | None, **choices: Any) -> int:
    """Replace one decision, or add a correction.

    Give the new step as a command after `--` or with --step, or else give the actor --guidance.
    """
    with proposed_step(argv, step_file) if argv or step_file is not None else nullcontext() as step:
        call = partial(session.client.decisions.correct, decision_id, step=step, **choices)
        return _revise(session, decision_id, "correct", call, choices["dry_run"])


@command("takeback plan undo 3MRT")
@options.decision_argument
@options.dry_run_option
@options.detach_option
def undo(session: Session, decision_id: str, **choices: Any) -> int:
    """Remove one decision's effect, and keep later work.

    If later work depends on the same lines, nothing changes.
    """
    call = partial(session.client.decisions.undo, decision_id, **choices)
    return _revise(session, decision_id, "undo", call, choices["dry_run"])


def _revise(
    session: Session,
    decision_id: str,
    verb: str,
    call: Callable[[], pb.CorrectDecisionResponse | pb.UndoDecisionResponse],
    dry_run: bool,
) -> int:
    target = session.client.decisions.explain(decision_id).decision
    plan = session.client.plan(target.plan_id)
    response = working(session, "Taking it back", call, plan)
    plan.latest, result = response.plan, response.correction
    done = {"correct": "Corrected", "undo": "Undid"}[verb]
    title = f"{f'Would {verb}' if dry_run else done} decision {short(target.decision_id)} ({target.name})."
    groups = {
        "New": [result.new_decision_id] if result.new_decision_id else [],
        "Taken back": result.superseded,
        "Kept": result.kept,
        "Run again": result.rerun,
        "Still to come": result.pending,
    }
    status = _report(session, plan, result, title, groups, dry_run)
    if result.new_decision_id and not status:
        # An externally driven plan goes on after a step that fails, so only the decision shows it.
        new = session.client.decisions.explain(result.new_decision_id).decision
        if word(RunStatus, new.status) in ("failed", "reverted", "refused") and not new.step.allow_failure:
            cause = new.run.error.message or f"The new step exited with {new.exit_code}."
            session.notes.error(f"{cause} See `takeback plan explain {short(new.decision_id)}`.")
            return 1
    return status


def _report(
    session: Session,
    plan: Plan,
    result: pb.RollbackPlanResponse | pb.Correction,
    title: str,
    decisions: Mapping[str, Sequence[str]],
    dry_run: bool,
) -> int:
    def draw(screen: Screen) -> None:
        screen.line(Styled(title, "bold"))
        names = {each.decision_id: each.name for each in plan.decisions(include_superseded=True)}
        for heading, ids in decisions.items():
            if ids:
                screen.heading(f"{heading}: {count(len(ids), 'decision')}")
                screen.table(
                    [(Styled(short(each), "cyan"), names.get(each, "")) for each in ids[:_MAX_NAMED]], indent="  "
                )
                if len(ids) > _MAX_NAMED:
                    screen.line(Styled(f"  and {len(ids) - _MAX_NAMED:,} more", "dim"))
        screen.heading(f"{'Would change' if dry_run else 'Changed'}: {count(result.changed_path_count, 'path')}")
        show_paths(screen, result.changed_paths, result.changed_path_count, limit=1000 if dry_run else _MAX_NAMED)
        if result.side_effects:
            screen.heading("These used the network, and what they did there cannot be undone")
            rows = [
                (Styled(short(each.decision_id), "yellow"), each.name, each.description) for each in result.side_effects
            ]
            screen.table(rows, indent="  ")
        if result.saved_checkpoint_id:
            redo = f"takeback plan rollback {short(plan.plan_id)} {short(result.saved_checkpoint_id)}"
            screen.line()
            screen.line("To get back the state before this: ", Styled(redo, "cyan"))

    session.report({**as_json(result), "dry_run": dry_run, "plan": as_json(plan.latest)}, draw)
    return 0 if dry_run else conclude(session, plan)


@command("takeback plan fork 7QK2 9XWD")
@options.plan_argument
@options.checkpoint_argument
@options.detach_option
def fork(session: Session, plan_id: str, checkpoint_id: str, detach: bool) -> int:
    """Make a new plan from one of a plan's checkpoints."""
    return report_plan(session, settle(session, session.client.plan(plan_id).fork(checkpoint_id, detach=True), detach))


@command("takeback plan rebase 7QK2")
@options.plan_argument
@options.detach_option
def rebase(session: Session, plan_id: str, detach: bool) -> int:
    """Merge the resources' newer state into a plan.

    Conflicts get markers, which block Apply until a step removes them.
    """
    plan = session.client.plan(plan_id)
    return report_plan(session, working(session, "Rebasing", lambda: plan.rebase(detach=detach), plan))


@command("takeback plan revert 7QK2")
@options.plan_argument
@options.detach_option
def revert(session: Session, plan_id: str, detach: bool) -> int:
    """Make a new plan that takes back an applied one."""
    return report_plan(session, settle(session, session.client.plan(plan_id).revert(detach=True), detach))
