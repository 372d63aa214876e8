"""Makes the text that lies between two versions of a file, with only some of their hunks."""

from __future__ import annotations

import io
from bisect import bisect_left
from collections.abc import Iterable, Sequence

from takeback.type.v1.selection_pb2 import Hunk
from takeback_checkpoint.patch.hunks import Stretch, edits_between
from takeback_shared.contracts.selections import LineRange
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.paths import path_in_message
from takeback_shared.reasons import Reason


def with_hunks(old_text: bytes, new_text: bytes, hunks: Iterable[Hunk]) -> bytes:
    old = io.BytesIO(old_text).readlines()
    new = io.BytesIO(new_text).readlines()
    edits = edits_between(old, new)
    chosen = {edit for hunk in hunks for edit in _edits_in(hunk, edits)}
    lines: list[bytes] = []
    position = 0
    for edit in sorted(chosen):
        lines += old[position : edit.old_start]
        lines += new[edit.new_start : edit.new_end]
        position = edit.old_end
    return b"".join(lines + old[position:])


def _edits_in(hunk: Hunk, edits: Sequence[Stretch]) -> Sequence[Stretch]:
    old = LineRange.from_header(hunk.old_start, hunk.old_count)
    new = LineRange.from_header(hunk.new_start, hunk.new_count)
    # An edit may have no lines on one side, but never on both, so the sums put every edit and range in order.
    first = bisect_left(edits, old.start + new.start + 1, key=lambda edit: edit.old_end + edit.new_end)
    last = bisect_left(edits, old.end + new.end, key=lambda edit: edit.old_start + edit.new_start)
    touched = edits[first:last]
    if not touched or not all(_lies_in(edit, old, new) for edit in touched):
        raise InvalidArgumentError(
            Reason.INVALID_SELECTION,
            f"The hunk -{hunk.old_start},{hunk.old_count} +{hunk.new_start},{hunk.new_count} of "
            f"{path_in_message(hunk.path)} does not hold whole runs of changed lines. Take its ranges from the diff.",
        )
    return touched


def _lies_in(edit: Stretch, old: LineRange, new: LineRange) -> bool:
    in_old = old.start <= edit.old_start and edit.old_end <= old.end
    return in_old and new.start <= edit.new_start and edit.new_end <= new.end
