"""`--patch`: shows each hunk, and asks whether to apply it, as `git add -p` does."""

from __future__ import annotations

import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import click

from takeback.type.v1.change_pb2 import ENTRY_KIND_FOLDER, LAYOUT_STATEMENTS, Change
from takeback_client.checkpoints import Diff, by_change
from takeback_client.cli.screen import Screen
from takeback_client.cli.views.diffs import draw_change, draw_patch_text, show_what_is_not_written
from takeback_client.cli.views.rehearsals import show_outlooks
from takeback_client.hunks import Hunk, hunks_of
from takeback_client.presentation.changes import change_kind, change_path, is_folder
from takeback_client.presentation.left_out import ChangeSorter
from takeback_client.presentation.statements import RehearsedEntries
from takeback_client.presentation.text import Styled
from takeback_shared.contracts.writable import git_folders_of
from takeback_shared.errors import AbortedError
from takeback_shared.paths import ancestors, full_path, parent_of, path_to_text
from takeback_shared.reasons import Reason

_ANSWERS = {
    "y": "apply this",
    "n": "leave this in the plan",
    "q": "leave this and all the rest, and apply what is chosen so far",
    "a": "apply this and the rest of this file",
    "d": "leave this and the rest of this file",
    "s": "split this hunk into smaller ones",
    "?": "print this help",
}
_SUBJECTS = {"added": "this addition", "deleted": "this deletion", "modified": "this change"}


@dataclass
class Chosen:
    paths: list[bytes] = field(default_factory=list)
    hunks: list[Hunk] = field(default_factory=list)
    modes: list[bytes] = field(default_factory=list)


class _Shown(NamedTuple):
    change: Change
    text: bytes


class _Whole(NamedTuple):
    """Changes that are taken together or not at all."""

    subject: str
    changes: Sequence[_Shown]


class _Mode(NamedTuple):
    change: Change


_Question = _Whole | _Mode | Hunk


def choose_changes(screen: Screen, diff: Diff, *, include_ignored: bool) -> Chosen:
    """Raises DECLINED if nothing is chosen, or if standard input ends before the questions do."""
    sorter = ChangeSorter(include_ignored=include_ignored)
    pieces = diff.pieces(include_ignored=include_ignored, binary=False, structured_statements=True)
    written = [_Shown(change, text) for change, text in by_change(pieces) if sorter.add(change)]
    show_what_is_not_written(screen, diff, sorter, has_changes=bool(written))
    chosen = Chosen()
    try:
        for path, questions in _questions_by_path(written):
            screen.heading(path_to_text(path))
            if not _ask_about_path(screen, deque(questions), chosen):
                break
    except KeyboardInterrupt:
        screen.line()
        screen.line("Interrupted. Nothing was written, and the plan is as it was.")
        raise click.exceptions.Exit(130) from None
    if chosen == Chosen():
        raise _declined("nothing was chosen")
    return chosen


def _ask_about_path(screen: Screen, questions: deque[_Question], chosen: Chosen) -> bool:
    """Returns whether to go on to the next path."""
    answered = 0
    while questions:
        place = f"({answered + 1}/{answered + len(questions)})"
        question = questions.popleft()
        pieces = question.split() if isinstance(question, Hunk) else []
        prompt = f"{place} Apply {_show(screen, question)}"
        answer = _read_answer(screen, prompt, can_split=len(pieces) > 1)
        if answer == "s":
            screen.line(Styled(f"Split into {len(pieces)} hunks.", "bold"))
            questions.extendleft(reversed(pieces))
            continue
        if answer in ("y", "a"):
            _choose(question, chosen)
        if answer == "a":
            for later in questions:
                _choose(later, chosen)
        if answer in ("a", "d", "q"):
            return answer != "q"
        answered += 1
    return True


def _show(screen: Screen, question: _Question) -> str:
    """Returns what to call it."""
    if isinstance(question, Hunk):
        draw_patch_text(screen, question.text)
        return "this hunk"
    if isinstance(question, _Mode):
        screen.line(f"mode {question.change.old_entry.mode:o} to {question.change.new_entry.mode:o}")
        return "this change of mode"
    rehearsed = RehearsedEntries()
    for change, text in question.changes:
        draw_change(screen, change, text, rehearsed)
    show_outlooks(screen, rehearsed.outlooks())
    return question.subject


def _read_answer(screen: Screen, prompt: str, *, can_split: bool) -> str:
    offered = [letter for letter in _ANSWERS if can_split or letter != "s"]
    while True:
        screen.write_now(f"{prompt} [{','.join(offered)}]? ")
        line = sys.stdin.buffer.readline()
        if not line or not sys.stdin.isatty():  # Nothing has echoed a line end.
            screen.line()
        if not line:
            raise _declined("the answers ended before the questions did")
        answer = line.decode(errors="replace").strip().lower()
        answer = {"yes": "y", "no": "n", "quit": "q"}.get(answer, answer)
        if answer in offered and answer != "?":
            return answer
        screen.table([(letter, _ANSWERS[letter]) for letter in offered])


def _choose(question: _Question, chosen: Chosen) -> None:
    if isinstance(question, Hunk):
        chosen.hunks.append(question)
    elif isinstance(question, _Mode):
        chosen.modes.append(change_path(question.change))
    else:
        changes = [each.change for each in question.changes]
        # Naming a new folder would choose all that is in it, also what was not shown.
        parents = {parent_of(change_path(change)) for change in changes}
        chosen.paths += [
            change_path(change)
            for change in changes
            if change.new_entry.kind != ENTRY_KIND_FOLDER or change_path(change) not in parents
        ]


def _questions_by_path(written: Sequence[_Shown]) -> Iterator[tuple[bytes, list[_Question]]]:
    swapped = {change_path(each.change) for each in written if _swaps_a_folder(each.change)}
    parents = {parent_of(change_path(each.change)) for each in written}
    groups: dict[bytes, list[_Shown]] = defaultdict(list)
    for shown in written:
        groups[_group_of(shown.change, swapped)].append(shown)
    for path, group in groups.items():
        change = group[0].change
        if change.layout == LAYOUT_STATEMENTS:
            yield path, [_Whole("all these statements", group)]
        elif len(group) > 1:
            yield path, [_Whole("all these changes", group)]
        elif questions := _questions_about(group[0], has_changes_inside=path in parents):
            yield path, questions


def _questions_about(shown: _Shown, *, has_changes_inside: bool) -> list[_Question]:
    change = shown.change
    kind = change_kind(change)
    if is_folder(change) and kind == "modified":
        return [_Mode(change)]
    if is_folder(change) and has_changes_inside:  # It comes and goes with what is in it.
        return []
    hunks = hunks_of(change, shown.text)
    if not hunks:
        return [_Whole(_SUBJECTS[kind], [shown])]
    if change.old_entry.mode != change.new_entry.mode:
        return [_Mode(change), *hunks]
    return [*hunks]


def _group_of(change: Change, swapped: set[bytes]) -> bytes:
    """The path under which it is asked about: its database, a folder that is all one change, or its own."""
    if change.layout == LAYOUT_STATEMENTS:
        return full_path(change.resource, b"")
    path = change_path(change)
    holders = [*git_folders_of(path), *(folder for folder in ancestors(path) if folder in swapped)]
    return min(holders, key=len, default=path)


def _swaps_a_folder(change: Change) -> bool:
    return ENTRY_KIND_FOLDER in (change.old_entry.kind, change.new_entry.kind) and not is_folder(change)


def _declined(cause: str) -> AbortedError:
    return AbortedError(Reason.DECLINED, f"Nothing was written, because {cause}. The plan is as it was.")
