"""Commands that show how plans stand."""

from __future__ import annotations

import itertools
from datetime import datetime

import click

from takeback.plan.v1.decision_pb2 import DECISION_TYPE_UNDO
from takeback.plan.v1.plan_pb2 import PlanState
from takeback_client.checkpoints import Diff
from takeback_client.cli import completion, options
from takeback_client.cli.screen import Styled, Text, shorten
from takeback_client.cli.session import Session, command
from takeback_client.cli.views.plans import report_plan
from takeback_client.cli.views.words import coloured, local_time, short
from takeback_client.plans import Plan
from takeback_client.values import as_json


@command("takeback plan list --project shop --state waiting --since 2d")
@click.option("--project", metavar="NAME", default="", shell_complete=completion.projects, help="Only its.")
@click.option("--state", "states", type=options.Word(PlanState), multiple=True, help="Only those in this state.")
@click.option("--since", type=options.moment, metavar="WHEN", help="Made from then on: a date, a time, or as in 2h.")
@click.option("--until", type=options.moment, metavar="WHEN", help="Made before then.")
@click.option("--limit", type=click.IntRange(1, 10**9), metavar="N", help="Only the newest N.")
def list_plans(
    session: Session,
    project: str,
    states: tuple[str, ...],
    since: datetime | None,
    until: datetime | None,
    limit: int | None,
) -> None:
    """List plans, newest first."""

    def row(plan: Plan) -> list[Text]:
        latest = plan.latest
        work = latest.action or shorten(latest.prompt, 40)
        made = local_time(latest.create_time)
        return [
            Styled(short(plan.plan_id), "cyan"),
            plan.phase,
            coloured(plan.state),
            made,
            work,
            ", ".join(latest.projects),
        ]

    session.report_list(
        itertools.islice(session.client.plans(project=project, states=states, since=since, until=until), limit),
        ("plan", "phase", "state", "made", "work", "projects"),
        row,
        "No plan matches." if project or states or since or until else "There are no plans. Try `takeback demo`.",
        lambda plan: as_json(plan.latest),
    )


@command("takeback plan status 7QK2")
@options.plan_argument
def status(session: Session, plan_id: str) -> None:
    """Show how a plan stands, and what can come next."""
    report_plan(session, session.client.plan(plan_id))


@command("takeback plan tree 7QK2 --superseded")
@options.plan_argument
@click.option("--superseded", "--all", is_flag=True, help="Also show the decisions that were taken back.")
def tree(session: Session, plan_id: str, superseded: bool) -> None:
    """Show a plan's decisions."""
    from takeback_client.cli.views.decisions import show_tree

    plan = session.client.plan(plan_id)
    decisions = list(plan.decisions(include_superseded=superseded))
    has_undo = any(decision.type == DECISION_TYPE_UNDO for decision in decisions)
    undone_by = plan.diff().undone_by if has_undo else {}
    if session.wants_json:
        session.print_json([{**as_json(each), "undone_by": undone_by.get(each.decision_id)} for each in decisions])
    else:
        show_tree(session.out, decisions, undone_by)


@command("takeback plan diff 7QK2", "takeback plan diff 7QK2 | git -C app apply --check")
@options.plan_argument
@click.option(
    "--decision",
    "decision_id",
    metavar="DECISION",
    shell_complete=completion.decisions,
    help="Only this decision's effect.",
)
@click.option("--name-only", is_flag=True, help="List the changed paths instead.")
@click.option("--find-renames", "-M", is_flag=True, help="Show a renamed file as one change.")
@options.include_ignored_option
@click.option("--as-commit", is_flag=True, help="Show what `plan apply --branch` would write.")
def diff(
    session: Session,
    plan_id: str,
    decision_id: str | None,
    name_only: bool,
    find_renames: bool,
    include_ignored: bool,
    as_commit: bool,
) -> None:
    """Show what Apply would write, and what it would leave out.

    Piped, it prints the exact bytes of a patch, which `git apply` accepts if the plan has one file resource.
    """
    from takeback_client.cli.views import diffs

    plan = session.client.plan(plan_id)
    changes = plan.diff(branch=as_commit) if decision_id is None else _effect(session, plan, decision_id)
    if find_renames:
        changes = changes.with_renames()
    if session.wants_json:
        session.print_json(diffs.diff_json(session, changes, include_ignored))
    elif name_only:
        diffs.show_changed_paths(session.out, session.notes, changes, include_ignored)
    else:
        diffs.show_patch(session.out, session.notes, changes, include_ignored, raw=not session.out.is_terminal)
    if session.out.is_terminal and decision_id is None and plan.phase == "execute" and plan.state == "complete":
        reviewed = f"--checkpoint {short(changes.checkpoint_id)}{' --include-ignored' * include_ignored}"
        reviewed += " --branch NAME" if as_commit else ""
        session.hint((f"plan apply {short(plan.plan_id)} {reviewed}", "apply exactly this"))


def _effect(session: Session, plan: Plan, decision_id: str) -> Diff:
    decision = session.client.decisions.explain(decision_id).decision
    if decision.plan_id != plan.plan_id:
        raise click.UsageError(f"That decision belongs to plan {decision.plan_id}.")
    return Diff(session.client.connection, decision.run.before_checkpoint_id, decision.run.after_checkpoint_id)


@command("takeback plan explain 3MRT")
@options.decision_argument
def explain(session: Session, decision_id: str) -> None:
    """Show one decision: why, what ran, and what it did."""
    from takeback_client.cli.views.decisions import show_decision

    found = session.client.decisions.explain(decision_id)
    value = {**as_json(found.decision), "runs": [as_json(run) for run in found.runs]}
    session.report(value, lambda screen: show_decision(screen, found.decision, found.runs))
