"""Works out what a merge does to a rehearsal. Work can be taken off its end, or put on it, but not moved."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from takeback_sandbox.entries import Change, Conflict, ConflictError
from takeback_sandbox.rehearsal.state import BASE, HIDDEN, LOG, Edits, RehearsalFiles


class RehearsalMerge(NamedTuple):
    edits: Edits
    to_run_again: Sequence[Change] = ()
    """New journal entries whose log was written on another state, and so is of no use here."""


def plan_merge(files: RehearsalFiles, changes: Sequence[Change]) -> RehearsalMerge:
    """Raises `ConflictError`."""
    state = files.state
    needed = [change for change in changes if state.entry_at(change.path) != change.new]
    if any(change.path.startswith(BASE) for change in needed):
        raise ConflictError([Conflict(b"", "is another copy of the database there, into which nothing can be merged")])
    entries = [change for change in needed if not change.path.startswith(HIDDEN)]
    edits = {change.path: change.new for change in needed}
    if not entries:
        # Only other databases of the server differ, such as a test run's. Later work may rest on that part of the log.
        fits = all(edits.values()) and files.leaves_them_whole(edits)
        return RehearsalMerge(edits if fits else {})
    if all(change.old is None for change in entries):
        adds_log = any(path.startswith(LOG) and entry for path, entry in edits.items())
        are_free = all(state.entry_at(change.path) is None for change in entries)
        if adds_log and are_free and files.leaves_them_whole(edits):
            return RehearsalMerge(edits)
        return RehearsalMerge({}, entries)
    removed_log = sorted(path for path, entry in edits.items() if path.startswith(LOG) and entry is None)
    if removed_log:
        edits |= {path: None for path in state.others if path.startswith(LOG) and path > removed_log[0]}
    are_removed = all(change.new is None and state.entry_at(change.path) == change.old for change in entries)
    if not (removed_log and are_removed and files.leaves_them_whole(edits)):
        reason = "has statements that later ones rest on"
        raise ConflictError([Conflict(change.path, reason) for change in entries])
    return RehearsalMerge(edits)
