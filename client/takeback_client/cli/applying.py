"""Asks what to apply, applies it and reports the outcome, for each command that does."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

import click

from takeback_client.cli.invocation import Invocation, error_json
from takeback_client.cli.patch_dialogue import Chosen, choose_changes
from takeback_client.cli.progress import with_progress
from takeback_client.cli.screen import Screen
from takeback_client.cli.views.commits import list_commits, show_commits
from takeback_client.cli.views.diffs import entries_of, show_patch
from takeback_client.cli.views.plans import (
    exit_status,
    show_apply_in_brief,
    show_plan,
    show_problems_and_next,
    showing_new_warnings,
)
from takeback_client.cli.views.rehearsals import show_outlooks
from takeback_client.json_form import as_json
from takeback_client.plans import Plan
from takeback_client.presentation.plans import needed_drift, rehearsed_resources, situation_of
from takeback_client.presentation.statements import RehearsedEntries
from takeback_client.presentation.words import counted
from takeback_client.reviews import Review
from takeback_shared.contracts.branches import branch_is_taken
from takeback_shared.contracts.rehearsals import ApplyOutlook
from takeback_shared.contracts.selections import require_divisible
from takeback_shared.errors import AbortedError, FailedPreconditionError, TakebackError
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason
from takeback_shared.text import as_typed

_READY_FOR_APPLY = ("input", "complete", "constrained")


@dataclass(frozen=True, kw_only=True)
class ApplyChoices:
    paths: Sequence[bytes] = ()
    """Each as `resource/path`."""
    patch: bool = False
    checkpoint: str | None = None
    yes: bool = False
    branch: str = ""
    commit_message: str = ""
    keep_commits: bool = False
    include_ignored: bool = False
    accept_unmarked_conflicts: bool = False
    in_phases: bool = False
    allow_drift: float = 0
    detach: bool = False


def apply_plan(invocation: Invocation, plan: Plan, choices: ApplyChoices) -> int:
    """Returns the exit status."""
    is_partial = bool(choices.paths) or choices.patch
    if is_partial and (choices.branch or choices.commit_message or choices.keep_commits):
        raise click.UsageError(
            "A branch gets the whole plan, so --branch, --message and --keep-commits go with no path or --patch."
        )
    earlier_parts = len(plan.latest.partial_receipts)

    def draw(screen: Screen) -> None:
        if invocation.is_short:
            show_apply_in_brief(screen, plan, earlier_parts)
        else:
            show_plan(screen, plan)

    try:
        if is_partial:
            _apply_part(invocation, plan, choices)
        else:
            _apply_whole(invocation, plan, choices)
    except TakebackError as refusal:
        value = {**as_json(plan.latest), "error": error_json(refusal)}
        if invocation.wants_json or not invocation.is_short:  # What stands in the plan is from an earlier try.
            invocation.report(value, draw)
        raise
    invocation.report(as_json(plan.latest), draw)
    if any(conflict.reason == branch_is_taken(choices.branch) for conflict in plan.latest.conflicts):
        choices = replace(choices, branch="NEW_NAME")
    if needed_drift(plan.latest):  # The suggestion has a larger one.
        choices = replace(choices, allow_drift=0)
    show_problems_and_next(invocation, plan, _as_options(choices) if plan.state == "constrained" else "")
    return exit_status(invocation, plan)


def _as_options(choices: ApplyChoices) -> str:
    """For `plan apply`, so that a further try is the same Apply."""
    words = [word for path in choices.paths for word in ("--path", f"/{os.fsdecode(path)}")]
    for option, value in (("--branch", choices.branch), ("--message", choices.commit_message)):
        if value:
            words += [option, value]
    if choices.allow_drift:
        words += ["--allow-drift", f"{choices.allow_drift:f}".rstrip("0").rstrip(".")]
    switches = {
        "--patch": choices.patch,
        "--keep-commits": choices.keep_commits,
        "--include-ignored": choices.include_ignored,
        "--accept-unmarked-conflicts": choices.accept_unmarked_conflicts,
        "--in-phases": choices.in_phases,
    }
    words += [option for option, is_set in switches.items() if is_set]
    return f" {as_typed(words)}" if words else ""


def _warn_of_commits_left_behind(invocation: Invocation, review: Review) -> None:
    made = [each for each in review.commits().commits if not each.commit.undone]
    if made:
        invocation.notes.warning(
            f"This writes only files, and not the steps' {counted(len(made), 'commit')}. "
            "`takeback apply --branch NAME` keeps those."
        )


def _apply_whole(invocation: Invocation, plan: Plan, choices: ApplyChoices) -> None:
    if invocation.is_short and not choices.branch and (choices.yes or choices.checkpoint):
        _warn_of_commits_left_behind(invocation, plan.diff())
    checkpoint = _confirmed_checkpoint(invocation, plan, choices)

    def apply() -> Plan:
        return plan.apply(
            checkpoint,
            branch=choices.branch,
            commit_message=choices.commit_message,
            keep_commits=choices.keep_commits,
            include_ignored=choices.include_ignored,
            accept_unmarked_conflicts=choices.accept_unmarked_conflicts,
            in_phases=choices.in_phases,
            allow_drift=choices.allow_drift,
            detach=choices.detach,
        )

    with_progress(invocation, "Applying", apply, plan)


def _apply_part(invocation: Invocation, plan: Plan, choices: ApplyChoices) -> None:
    checkpoint: str | None
    if choices.patch and situation_of(plan.latest) not in _READY_FOR_APPLY:
        # No question is asked in vain. With nothing chosen, the service can only say why it refuses.
        checkpoint = None
        chosen = Chosen()
    elif choices.patch:
        review = _review(invocation, plan, choices)
        checkpoint = choices.checkpoint or review.checkpoint_id
        chosen = choose_changes(invocation.notes, review, include_ignored=choices.include_ignored)
    else:
        checkpoint = _confirmed_checkpoint(invocation, plan, choices)
        chosen = Chosen(paths=list(choices.paths))

    def apply() -> object:
        return plan.apply_part(
            checkpoint,
            paths=chosen.paths,
            hunks=chosen.hunks,
            modes=chosen.modes,
            include_ignored=choices.include_ignored,
            accept_unmarked_conflicts=choices.accept_unmarked_conflicts,
            in_phases=choices.in_phases,
            allow_drift=choices.allow_drift,
            detach=choices.detach,
        )

    with_progress(invocation, "Applying", apply, plan)


def _review(invocation: Invocation, plan: Plan, choices: ApplyChoices) -> Review:
    with showing_new_warnings(invocation, plan):
        review = plan.diff(branch=bool(choices.branch))
    if not review.checkpoint_id:
        raise FailedPreconditionError(Reason.NOTHING_TO_APPLY, "The plan has not run yet.")
    if choices.paths or choices.patch:
        require_divisible(review.preview)
    if choices.paths:
        return review.only(choices.paths)
    return review


def _confirmed_checkpoint(invocation: Invocation, plan: Plan, choices: ApplyChoices) -> str | None:
    """The checkpoint that the person has named, or has seen and agreed to. None stands for whatever the plan holds."""
    if choices.checkpoint is not None or choices.yes or plan.state == "applied":
        return choices.checkpoint
    review = _review(invocation, plan, choices)
    can_ask = sys.stdin.isatty() and invocation.notes.is_terminal
    if not can_ask:
        if not invocation.wants_json:
            _show_review(invocation, invocation.out, review, choices)
            show_outlooks(invocation.out, _outlooks(plan, review))
        raise FailedPreconditionError(
            Reason.CONFIRMATION_NEEDED,
            "Nothing was written, because there is no terminal to ask on.",
            checkpoint_id=review.checkpoint_id,
        )
    # The diff goes where the question does, so that it is seen even if standard output is redirected.
    with invocation.paging():
        _show_review(invocation, invocation.notes, review, choices)
    # This comes after the pager, which the person may have left before the end.
    outlooks = _outlooks(plan, review)
    show_outlooks(invocation.notes, outlooks)
    if not choices.in_phases and any(outlook.phases for outlook in outlooks.values()):  # No question is asked in vain.
        raise FailedPreconditionError(
            Reason.NEEDS_PHASES, "Nothing was written. To commit those phases one by one, pass --in-phases."
        )
    invocation.notes.stream.write("\nApply these changes? [y/N] ")
    invocation.notes.stream.flush()
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise AbortedError(
            Reason.DECLINED, "Nothing was written, because the answer was not yes. The plan is as it was."
        )
    return review.checkpoint_id


def _outlooks(plan: Plan, review: Review) -> dict[str, ApplyOutlook]:
    rehearsed = RehearsedEntries()
    if rehearsed_resources(plan.latest):
        for change, statement in entries_of(review):
            rehearsed.add(change, statement)
    return rehearsed.outlooks()


def _show_review(invocation: Invocation, screen: Screen, review: Review, choices: ApplyChoices) -> None:
    """Kept commits come with their patches, since one can hold what the total diff does not."""
    if choices.keep_commits:
        found = review.commits(patches=True)
        if found.problems:
            raise FailedPreconditionError(
                Reason.COMMITS_NOT_DELIVERABLE, found.problems[0], plan=short_id(review.plan_id)
            )
        if found.commits:
            show_commits(screen, invocation.notes, found, review, choices.include_ignored)
            screen.heading("All the changes together")
    show_patch(screen, invocation.notes, review, choices.include_ignored, raw=False, with_outlooks=False)
    if invocation.is_short and not choices.branch:
        _warn_of_commits_left_behind(invocation, review)
    if review.preview.branch_resources and not choices.keep_commits:
        list_commits(invocation.notes, review, choices.include_ignored)
