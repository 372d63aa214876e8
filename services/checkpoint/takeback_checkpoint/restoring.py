"""Works out what a restore sends: the paths that differ, and the times that their files had."""

from __future__ import annotations

from collections.abc import Iterator

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointPart
from takeback.sandbox.v1.transfer_pb2 import FileTime
from takeback.type.v1.change_pb2 import LAYOUT_FILES
from takeback_checkpoint import changes
from takeback_checkpoint.changes import Change, Parts
from takeback_checkpoint.ignored import Judge
from takeback_checkpoint.shipment import Shipment
from takeback_checkpoint.store.content import Content
from takeback_checkpoint.tree.entries import FILE
from takeback_checkpoint.tree.forest import Forest
from takeback_checkpoint.tree.times import Times
from takeback_shared.file_times import LONG_AGO


def for_restore(content: Content, forest: Forest, present: Parts, target: Parts) -> Shipment:
    shipment = Shipment()
    for resource, (was, wanted) in changes.pairs(present, target).items():
        differing = list(changes.between(forest, [was], [wanted], include_hidden=True))
        if wanted.layout == LAYOUT_FILES and not wanted.ignore_rules_id:  # In place, outputs are treated differently.
            judge = Judge(content, wanted, wanted, in_any_folder=True)
            differing = [each._replace(ignored=judge.would_ignore(each.path, each.new)) for each in differing]
        shipment.changes += differing
        for change in differing:
            shipment.add_content(change, change.new)
        if wanted.times_id:
            times = _recorded_times(forest, was, wanted, differing)
        elif wanted.layout == LAYOUT_FILES:
            times = dict.fromkeys(_ignored_files(content, wanted, differing), LONG_AGO)
        else:
            continue
        shipment.times += [
            FileTime(resource=resource, path=path, modify_time_ns=time, exact=True) for path, time in times.items()
        ]
    return shipment


def _recorded_times(
    forest: Forest, was: CheckpointPart, wanted: CheckpointPart, differing: list[Change]
) -> dict[bytes, int]:
    recorded = Times(forest, wanted)
    times = dict(recorded.differing_from(was, include_hidden=True))
    for change in differing:
        if change.path not in times and (time := recorded.of(change.path)) is not None:
            times[change.path] = time
    return times


def _ignored_files(content: Content, wanted: CheckpointPart, differing: list[Change]) -> Iterator[bytes]:
    """A checkpoint without times does not say which outputs were current, so none may look as if it were.

    Where `.gitignore` files are only a hint, as when work is done in place, unwritten files keep their times.
    """
    judge = Judge(content, wanted, wanted, in_any_folder=True)
    everything = changes.between(content.forest(), [], [wanted])
    for change in everything if wanted.ignore_rules_id else differing:
        if change.new[0] == FILE and judge.would_ignore(change.path, change.new):
            yield change.path
