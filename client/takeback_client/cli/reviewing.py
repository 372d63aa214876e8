"""Shows a plan's diff, for each command that does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import click

from takeback_client.checkpoints import Diff
from takeback_client.cli.invocation import Invocation
from takeback_client.cli.progress import running_decision
from takeback_client.cli.views.commits import commits_json, list_commits, show_commits
from takeback_client.cli.views.diffs import diff_json, show_changed_paths, show_names, show_patch, show_stat
from takeback_client.cli.views.plans import showing_new_warnings
from takeback_client.plans import Plan
from takeback_client.reviews import Review
from takeback_shared.ids import short_id


@dataclass(frozen=True, kw_only=True)
class DiffChoices:
    paths: Sequence[bytes] = ()
    """Each as `resource/path`."""
    seen_from: bytes = b""
    """If set, lists give their paths from this folder, as git does. It too is `resource/path`."""
    stat: bool = False
    name_only: bool = False
    find_renames: bool = False
    include_ignored: bool = False
    as_commit: bool = False
    commits: bool = False
    decision_id: str | None = None
    against: Plan | None = None


def show_diff(invocation: Invocation, plan: Plan, choices: DiffChoices) -> Diff:
    """Returns what it has shown."""
    _check(choices)
    with showing_new_warnings(invocation, plan):
        diff = _chosen_diff(invocation, plan, choices)
    if choices.decision_id is None and (running := running_decision(plan)):
        step = f"{short_id(running.decision_id)} ({running.name})"
        invocation.notes.line(f"Step {step} has not ended, so what it has changed is not in this diff.")
    with_commits = diff if isinstance(diff, Review) and (choices.as_commit or choices.commits) else None
    if choices.paths:
        diff = diff.only(choices.paths)
    if choices.find_renames:
        diff = diff.with_renames()
    include_ignored = choices.include_ignored
    if invocation.wants_json:
        value = diff_json(invocation.client, diff, include_ignored, stat=choices.stat)
        if with_commits:
            value |= commits_json(with_commits, include_ignored, patches=choices.commits)
        invocation.print_json(value)
        return diff
    if with_commits and choices.commits:
        show_commits(
            invocation.out, invocation.notes, with_commits.commits(patches=True), with_commits, include_ignored
        )
    elif choices.stat:
        show_stat(invocation.out, invocation.notes, diff, include_ignored, choices.seen_from)
    elif choices.name_only and choices.seen_from:
        show_names(invocation.out, invocation.notes, diff, include_ignored, choices.seen_from)
    elif choices.name_only:
        show_changed_paths(invocation.out, invocation.notes, diff, include_ignored)
    else:
        show_patch(invocation.out, invocation.notes, diff, include_ignored, raw=not invocation.out.is_terminal)
    if with_commits and not choices.commits:
        list_commits(invocation.notes, with_commits, include_ignored)
    return diff


def _check(choices: DiffChoices) -> None:
    if choices.stat and choices.name_only:
        raise click.UsageError("Give --stat or --name-only, not both.")
    if choices.commits and (
        choices.stat or choices.name_only or choices.paths or choices.against or choices.decision_id
    ):
        raise click.UsageError(
            "--commits shows whole commits, so it goes with no option that narrows or sums up a diff."
        )
    if choices.against and (choices.decision_id or choices.as_commit):
        raise click.UsageError(
            "--against compares two whole plans, so it goes with neither --decision nor --as-commit."
        )


def _chosen_diff(invocation: Invocation, plan: Plan, choices: DiffChoices) -> Diff:
    if choices.against:
        return _comparison(invocation, plan, choices.against)
    if choices.decision_id is not None:
        return _effect(invocation, plan, choices.decision_id)
    return plan.diff(branch=choices.as_commit or choices.commits)


def _comparison(invocation: Invocation, plan: Plan, other: Plan) -> Diff:
    diff = plan.diff_against(other)
    bases = invocation.client.checkpoints.diff(other.latest.base_checkpoint_id, plan.latest.base_checkpoint_id)
    if any(not change.ignored for change in bases.changes()):
        invocation.notes.warning("The two plans have different bases, so this may include changes that neither made.")
    return diff


def _effect(invocation: Invocation, plan: Plan, decision_id: str) -> Diff:
    decision = invocation.client.decisions.explain(decision_id).decision
    if decision.plan_id != plan.plan_id:
        raise click.UsageError(f"That decision belongs to plan {decision.plan_id}.")
    return Diff(invocation.client.connection, decision.run.before_checkpoint_id, decision.run.after_checkpoint_id)
