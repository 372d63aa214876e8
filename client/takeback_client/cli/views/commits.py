"""The steps' commits, as `git log` would show them, and as JSON."""

from __future__ import annotations

from typing import Any

from takeback_client.cli.screen import Screen
from takeback_client.cli.views.diffs import draw_patch_text
from takeback_client.commits import StepCommit, StepCommits
from takeback_client.json_form import as_json
from takeback_client.presentation.commits import ONLY_IN_HISTORY, ReviewedPaths, commit_remark
from takeback_client.presentation.text import Styled
from takeback_client.presentation.words import counted, local_time
from takeback_client.reviews import Review
from takeback_client.values import as_text
from takeback_shared.ids import short_id
from takeback_shared.paths import path_to_text, paths_in_message

_MAX_NAMED_PATHS = 10


def commits_json(review: Review, include_ignored: bool, *, patches: bool) -> dict[str, Any]:
    found = review.commits(patches=patches)
    reviewed = ReviewedPaths(review.changes(include_ignored=include_ignored))
    commits = []
    for each in found.commits:
        passing = set(reviewed.only_in_history(each))
        fields = as_json(each.commit)
        fields["paths"] = [
            {
                "path": f"{each.commit.resource}/{path_to_text(changed.path)}",
                "kind": changed.kind,
                "only_in_history": changed.path in passing,
            }
            for changed in each.paths
        ]
        if patches:
            fields["patch"] = as_text(bytes(each.patch))
        commits.append(fields)
    return {"commits": commits, "commit_problems": found.problems}


def list_commits(screen: Screen, review: Review, include_ignored: bool) -> None:
    """A line for each, and nothing if there is none."""
    found = review.commits()
    if found.commits:
        reviewed = ReviewedPaths(review.changes(include_ignored=include_ignored))
        screen.heading("The steps' commits, which --branch squashes unless you add --keep-commits")
        for each in found.commits:
            commit = each.commit
            screen.line("  ", Styled(commit.commit_id[:12], "yellow"), " ", each.subject, _by(each))
            if passing := reviewed.only_in_history(each):
                paths = paths_in_message(passing, _MAX_NAMED_PATHS)
                screen.line("    ", Styled(f"{paths}: {ONLY_IN_HISTORY}", "red"))
        screen.line(
            Styled(f"See what each holds with `takeback plan diff {short_id(review.plan_id)} --commits`.", "dim")
        )
    for problem in found.problems:
        screen.warning(problem)


def show_commits(screen: Screen, notes: Screen, found: StepCommits, review: Review, include_ignored: bool) -> None:
    """Each with its whole message and its patch."""
    reviewed = ReviewedPaths(review.changes(include_ignored=include_ignored))
    passing: dict[bytes, None] = {}
    for each in found.commits:
        _show_commit(screen, each)
        passing |= dict.fromkeys(reviewed.only_in_history(each))
    screen.stream.flush()
    kept = sum(not each.commit.undone for each in found.commits)
    if passing:
        notes.warning(f"{paths_in_message(list(passing), _MAX_NAMED_PATHS)}: {ONLY_IN_HISTORY}.")
    for problem in found.problems:
        notes.warning(problem)
    if not found.problems:
        rest = "and then one for whatever is left uncommitted" if kept else "so all the work goes in one"
        notes.line(f"The steps' {counted(kept, 'commit')} would be kept, {rest}.")


def _by(found: StepCommit) -> Styled:
    remarks = filter(None, [found.commit.author, commit_remark(found)])
    return Styled(f" ({', '.join(remarks)})", "dim")


def _show_commit(screen: Screen, found: StepCommit) -> None:
    commit = found.commit
    remarks = ", ".join(filter(None, [commit.resource, commit_remark(found)]))
    screen.line(Styled(f"commit {commit.commit_id} ({remarks})", "yellow"))
    screen.line("Author: ", commit.author)
    screen.line("Date:   ", local_time(commit.author_time))
    screen.line()
    screen.block(commit.message, indent="    ")
    screen.line()
    if found.patch and not commit.undone:
        draw_patch_text(screen, bytes(found.patch))
        screen.line()
