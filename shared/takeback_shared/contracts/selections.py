"""Which changes some paths choose. A partial Apply and a diff of the same paths both ask here, so they agree.

Paths are full ones, as `resource/path`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from takeback.type.v1.change_pb2 import ApplyPreview
from takeback.type.v1.selection_pb2 import Selection
from takeback_shared.contracts.writable import git_folders_of
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from takeback_shared.paths import ancestors, parent_of, paths_in_message
from takeback_shared.reasons import Reason

MAX_SELECTION_BYTES = 2 << 20


class Shape(NamedTuple):
    """As much of a change as decides which others must go with it."""

    was_folder: bool
    is_folder: bool
    is_gone: bool


class LineRange(NamedTuple):
    """Counted from 0, and without its end."""

    start: int
    end: int

    @classmethod
    def from_header(cls, first_line: int, count: int) -> Self:
        """A hunk's header counts from 1, and gives an empty range by the line before it."""
        start = first_line - 1 if count else first_line
        return cls(start, start + count)

    def in_header(self) -> tuple[int, int]:
        count = self.end - self.start
        return (self.start + 1 if count else self.start), count


def check_selection(selection: Selection) -> None:
    if not (selection.paths or selection.hunks or selection.modes):
        raise InvalidArgumentError(Reason.INVALID_SELECTION, "Nothing is chosen. Give a path, a hunk or a mode.")
    if selection.ByteSize() > MAX_SELECTION_BYTES:
        raise InvalidArgumentError(
            Reason.INVALID_SELECTION,
            f"The selection is over {MAX_SELECTION_BYTES >> 20} MiB. Name folders instead of files, or choose less.",
        )


def require_divisible(preview: ApplyPreview) -> None:
    if preview.in_place_resources:
        problem = f"it works in place, so all its changes are in {', '.join(preview.in_place_resources)} already"
    elif preview.branch_resources:
        problem = f"{', '.join(preview.branch_resources)} gets a branch, which holds the whole plan"
    else:
        return
    raise FailedPreconditionError(
        Reason.NOT_DIVISIBLE, f"Cannot apply part of this plan: {problem}. Undo what you do not want, and apply it all."
    )


def at_or_below(paths: Iterable[bytes], tops: Collection[bytes]) -> set[bytes]:
    return {path for path in paths if path in tops or any(folder in tops for folder in ancestors(path))}


def unmatched(tops: Sequence[bytes], changed: Iterable[bytes]) -> list[bytes]:
    """Those with no change at or below them."""
    matched = {top for path in changed for top in (path, *ancestors(path))}
    return [top for top in dict.fromkeys(tops) if top not in matched]


def require_matches(tops: Sequence[bytes], changed: Iterable[bytes]) -> None:
    if missing := unmatched(tops, changed):
        raise NotFoundError(
            Reason.PATH_NOT_CHANGED, f"No change is at or below {paths_in_message(missing)}. Take a path from the diff."
        )


def chosen_by(tops: Collection[bytes], changes: Mapping[bytes, Shape]) -> set[bytes]:
    """The changes at or below these paths, and those that cannot be left behind by them."""
    chosen = at_or_below(changes, set(tops))
    # Apply never writes into a `.git` that exists, so the rest of a new one could not follow.
    if repositories := {folder for path in chosen for folder in git_folders_of(path)}:
        chosen |= at_or_below(changes, repositories)
    chosen |= _new_folders_above(chosen, changes)
    return chosen | _emptied_folders(chosen, changes)


def _new_folders_above(chosen: set[bytes], changes: Mapping[bytes, Shape]) -> set[bytes]:
    above = {folder for path in chosen for folder in ancestors(path) if folder in changes}
    return {folder for folder in above if changes[folder].is_folder and not changes[folder].was_folder}


def _emptied_folders(chosen: set[bytes], changes: Mapping[bytes, Shape]) -> set[bytes]:
    """A removed folder goes with the last thing in it."""
    left_inside = Counter(parent_of(path) for path in changes if path not in chosen)
    above = {folder for path in chosen for folder in ancestors(path) if folder in changes} - chosen
    emptied = set()
    for folder in sorted(above, key=len, reverse=True):
        if changes[folder].is_gone and not left_inside[folder]:
            emptied.add(folder)
            left_inside[parent_of(folder)] -= 1
    return emptied
