"""Chooses times for the files that a merge writes, so that a build tool takes no stale output for a current one.

A written file normally gets a new time, in the recorded order. That is wrong for an output if the result has a source
that it was not built from, since it would look newer than that source. Such a file is *in doubt*, and gets an old time.
Outputs are the ignored files. Some of those are sources too, so the outputs that only the target has go back further.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from takeback_checkpoint.sandbox.change_stream import PathTime
from takeback_shared.contracts.file_times import GAP


@dataclass
class TargetTimes:
    """The files that the target of a merge has changed on its own side, each with its time there."""

    sources: dict[bytes, int] = field(default_factory=dict)
    outputs: dict[bytes, int] = field(default_factory=dict)
    has_lost_sources: bool = False


def merge_times(
    resource: str,
    written: Mapping[bytes, int],
    outputs: Collection[bytes],
    newest_unwritten: int,
    target: TargetTimes,
    *,
    into_real_folder: bool,
) -> list[PathTime]:
    """`written` has recorded times, and `newest_unwritten` is the latest of the other files' in that checkpoint."""
    has_other_sources = bool(target.sources) or target.has_lost_sources
    in_doubt = {}
    for path in outputs:
        if path in target.outputs:
            in_doubt[path] = min(written[path], target.outputs[path])
        elif has_other_sources or written[path] < newest_unwritten:
            in_doubt[path] = written[path]
    # These files get exactly these times. The other written ones get new times, in the order of their recorded ones.
    exact = in_doubt
    if target.sources:
        exact = _earlier_than(min(target.sources.values()), in_doubt)
    if exact and not into_real_folder:
        unwritten = {path: time for path, time in target.outputs.items() if path not in written}
        older = _earlier_than(min(exact.values()), unwritten)
        exact |= {path: time for path, time in older.items() if time != unwritten[path]}
    return [PathTime(resource, path, time, exact=path in exact) for path, time in {**written, **exact}.items()]


def _earlier_than(limit: int, times: Mapping[bytes, int]) -> dict[bytes, int]:
    """Moves times back no further than it takes to have them before `limit`, and in their order."""
    moved = {}
    for time in sorted(set(times.values()), reverse=True):
        moved[time] = min(time, limit - GAP)
        limit = moved[time]
    return {path: moved[time] for path, time in times.items()}
