"""Works out what a merge or an Apply sends: the changes, their times, and how the target has moved on."""

from __future__ import annotations

from collections.abc import Iterable

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointPart
from takeback.type.v1.change_pb2 import LAYOUT_FILES, LEFT_OUT_FOLDER_NOT_EMPTY, LEFT_OUT_IGNORED
from takeback_checkpoint import changes
from takeback_checkpoint.capture import Capture
from takeback_checkpoint.changes import Change, Parts
from takeback_checkpoint.ignored import Judge
from takeback_checkpoint.merge_times import TargetTimes, merge_times
from takeback_checkpoint.renamed import side_of
from takeback_checkpoint.shipment import Shipment
from takeback_checkpoint.store.content import Content
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.entries import FILE, FOLDER
from takeback_checkpoint.tree.times import Times
from takeback_shared.file_times import LONG_AGO
from takeback_shared.renames import MAX_COMPARED_BYTES
from takeback_shared.writable import git_folders_of

_ANY_FILE = entries.file(0, 0, bytes(entries.ID_BYTES))


def for_merge(content: Content, old: Parts, new: Parts, workspace: Capture, *, include_hidden: bool) -> Shipment:
    shipment = Shipment()
    last = workspace.position.checkpoint
    present_rules = {part.resource: part for part in last.parts} if last else {}
    for resource, (was, now) in changes.pairs(old, new).items():
        part = _Part(content, was, now, present_rules.get(resource, now), into_real_folder=False)
        differing = changes.between(content.forest(), [was], [now], include_hidden=include_hidden)
        part.take_changes(change._replace(ignored=part.is_output(change)) for change in differing)
        part.take_target(workspace)
        part.add_to(shipment)
    return shipment


class ApplyShipment:
    """Is sent first without the real resources' own changes, and again with them if the sandbox service asks."""

    def __init__(self, content: Content, old: Parts, new: Parts, previewed: Iterable[Change]) -> None:
        self._parts = {
            resource: _Part(content, was, now, now, into_real_folder=True)
            for resource, (was, now) in changes.pairs(old, new).items()
        }
        for change in previewed:
            self._parts[change.resource].take_changes([change])

    @property
    def writes_outputs(self) -> bool:
        return any(part.outputs for part in self._parts.values())

    def shipment(self, real: Capture | None) -> Shipment:
        shipment = Shipment()
        for part in self._parts.values():
            if real is not None:
                part.take_target(real)
            part.add_to(shipment)
        return shipment


class _Part:
    """One resource's share."""

    def __init__(
        self,
        content: Content,
        old: CheckpointPart,
        new: CheckpointPart,
        present_rules: CheckpointPart,
        *,
        into_real_folder: bool,
    ) -> None:
        self._old = old
        self._new = new
        self._into_real_folder = into_real_folder
        self._recorded = Times(content.forest(), new)
        self._judge = Judge(content, old, new, in_any_folder=True)
        self._present_judge = Judge(content, present_rules, present_rules, in_any_folder=True)
        self._changes: list[Change] = []
        self._target_changes: list[Change] = []
        self._target_times = TargetTimes()
        self._changed_by_target: set[bytes] = set()
        self.outputs: set[bytes] = set()
        """The files to write that a build may have made."""

    def is_output(self, change: Change) -> bool:
        if change.layout != LAYOUT_FILES or self._is_hidden(change.path):
            return False
        return self._judge.ignores(change)

    def take_changes(self, found: Iterable[Change]) -> None:
        for change in found:
            self._changes.append(change)
            if change.new[0] == FILE and not change.left_out and (change.ignored or self._is_hinted(change)):
                self.outputs.add(change.path)

    def take_target(self, target: Capture) -> None:
        part = next((part for part in target.parts if part.resource == self._new.resource), None)
        if part is None or part.layout != LAYOUT_FILES:
            return
        times = Times(target.forest, part)
        for change in changes.between(target.forest, [self._old], [part]):
            self._changed_by_target.add(change.path)
            entry = change.old if change.new == entries.ABSENT else change.new
            is_output = self._present_judge.would_ignore(change.path, entry)
            if not is_output:
                self._target_changes.append(change)
            if self.outputs and (time := times.of(change.path)) is not None:
                (self._target_times.outputs if is_output else self._target_times.sources)[change.path] = time
            elif not is_output and FOLDER not in (change.old[0], change.new[0]):
                self._target_times.has_lost_sources = True

    def add_to(self, shipment: Shipment) -> None:
        shipment.changes += self._changes
        shipment.target_changes += self._target_changes
        for change in self._changes:
            if change.new[0] == FILE and change.left_out != LEFT_OUT_IGNORED:
                shipment.add_content(change, change.old)
                shipment.add_content(change, change.new)
        if self._target_changes:
            self._add_renamed_content(shipment)
        if self._new.layout == LAYOUT_FILES:
            self._add_times(shipment)

    def _add_renamed_content(self, shipment: Shipment) -> None:
        """What a deleted file held, if it matters whether it was renamed."""
        merged = [
            each for each in self._changes if each.left_out in (0, LEFT_OUT_FOLDER_NOT_EMPTY) and not each.ignored
        ]
        theirs, ours = side_of(merged), side_of(self._target_changes)
        contested = theirs.contested(ours) | ours.contested(theirs)
        for change in (*merged, *self._target_changes):
            if change.path in contested and change.old[0] == FILE and entries.size(change.old) <= MAX_COMPARED_BYTES:
                shipment.add_content(change, change.old)

    def _add_times(self, shipment: Shipment) -> None:
        retimed = dict(self._recorded.differing_from(self._old, include_hidden=False))
        written = {}
        for change in self._changes:
            time = retimed.pop(change.path, None)
            if change.new[0] == FILE and not change.left_out and not self._is_hidden(change.path):
                written[change.path] = time if time is not None else self._recorded_time(change.path)
        outputs = set(self.outputs)
        for path, time in self._worth_touching(retimed, written).items():
            if not self._judge.would_ignore(path, _ANY_FILE):
                written[path] = time
            elif self.outputs:  # Otherwise nobody has looked at the target, and this one may be in doubt.
                written[path] = time
                outputs.add(path)
        unwritten = (time for path, time in self._recorded.all() if path not in written)
        shipment.times += merge_times(
            self._new.resource,
            written,
            outputs,
            max(unwritten, default=0) if outputs else 0,
            self._target_times,
            into_real_folder=self._into_real_folder,
        )

    def _recorded_time(self, path: bytes) -> int:
        """Without a record, outputs come first."""
        time = self._recorded.of(path)
        if time is not None:
            return time
        return LONG_AGO if path in self.outputs else LONG_AGO + 1

    def _worth_touching(self, retimed: dict[bytes, int], written: dict[bytes, int]) -> dict[bytes, int]:
        """Of the files that differ only in their times, those that a written output may be older than.

        A source that was edited, built and edited back has the bytes that it had, and yet the output is stale.
        """
        may_write_outputs = self.outputs or not self._new.ignore_rules_id
        if not (self._old.times_id and written and may_write_outputs):
            return {}
        oldest = min(written.values())
        return {
            path: time
            for path, time in retimed.items()
            if time > oldest and path not in self._changed_by_target and not any(git_folders_of(path))
        }

    def _is_hinted(self, change: Change) -> bool:
        """Where git's rules do not apply, `.gitignore` files still say what is an output."""
        return self._into_real_folder and not self._new.ignore_rules_id and self.is_output(change)

    def _is_hidden(self, path: bytes) -> bool:
        return path.partition(b"/")[0] in self._new.hidden_paths
