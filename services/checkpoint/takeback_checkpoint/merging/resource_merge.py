"""Works out what a merge or an Apply sends for one resource: the changes, their content and their times.

The *target* is what is merged into: a workspace, or at Apply the real resource. An *output* is a file that a build may
have made, which is taken to be one that git ignores.
"""

from __future__ import annotations

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointPart
from takeback.type.v1.change_pb2 import LAYOUT_FILES, LEFT_OUT_FOLDER_NOT_EMPTY, LEFT_OUT_IGNORED, LEFT_OUT_UNSPECIFIED
from takeback_checkpoint.changes.compare import PathChange, changes_between
from takeback_checkpoint.changes.ignored import IgnoreClassifier
from takeback_checkpoint.changes.renames import side_of
from takeback_checkpoint.merging.file_times import TargetTimes, merge_times
from takeback_checkpoint.sandbox.change_stream import ChangeStream, PathTime
from takeback_checkpoint.store.content import ContentReader
from takeback_checkpoint.tree import entries
from takeback_checkpoint.tree.entries import ABSENT, FILE, FOLDER, kind_of
from takeback_checkpoint.tree.parts import PartPair, Parts, by_resource
from takeback_checkpoint.tree.times import FileTimes
from takeback_checkpoint.tree.tree_store import TreeStore
from takeback_shared.contracts.file_times import LONG_AGO
from takeback_shared.contracts.renames import MAX_COMPARED_BYTES
from takeback_shared.contracts.writable import git_folders_of

_ANY_FILE = entries.file(0, 0, bytes(entries.ID_BYTES))


class ResourceMerge:
    def __init__(
        self, content: ContentReader, pair: PartPair, target_rules: CheckpointPart, *, into_real_folder: bool
    ) -> None:
        """`target_rules` is the part whose ignore rules tell the target's outputs from its sources."""
        self._old = pair.old
        self._new = pair.new
        self._into_real_folder = into_real_folder
        self._recorded_times = FileTimes(content.trees(), pair.new)
        self._classifier = IgnoreClassifier(content, pair.old, pair.new, in_any_folder=True)
        self._content = content
        self._target_rules = target_rules
        self._changes: list[PathChange] = []
        self._target_changes: list[PathChange] = []
        self._target_times = TargetTimes()
        self._changed_by_target: set[bytes] = set()
        self.outputs: set[bytes] = set()
        """The outputs among the files to write."""

    def is_output(self, change: PathChange) -> bool:
        if change.layout != LAYOUT_FILES or self._is_hidden(change.path):
            return False
        return self._classifier.ignores(change)

    def add_change(self, change: PathChange) -> None:
        self._changes.append(change)
        if _writes_a_file(change) and (change.ignored or self._is_output_by_hint(change)):
            self.outputs.add(change.path)

    def compare_with_target(self, target_trees: TreeStore, target_parts: Parts) -> None:
        """Notes what the target has changed on its own side. Call it after every `add_change`."""
        target = by_resource(target_parts).get(self._new.resource)
        if target is None or target.layout != LAYOUT_FILES:
            return
        times = FileTimes(target_trees, target)
        classifier = IgnoreClassifier(self._content, self._target_rules, self._target_rules, in_any_folder=True)
        for change in changes_between(target_trees, [self._old], [target]):
            self._changed_by_target.add(change.path)
            entry = change.old if change.new == ABSENT else change.new
            # Times matter only if an output is to be written.
            time = times.of(change.path) if self.outputs else None
            if classifier.would_ignore(change.path, entry):
                if time is not None:
                    self._target_times.outputs[change.path] = time
                continue
            self._target_changes.append(change)
            if time is not None:
                self._target_times.sources[change.path] = time
            elif FOLDER not in (kind_of(change.old), kind_of(change.new)):
                self._target_times.has_lost_sources = True

    def write_to(self, stream: ChangeStream) -> None:
        stream.changes += self._changes
        stream.target_changes += self._target_changes
        for change in self._changes:
            if kind_of(change.new) == FILE and change.left_out != LEFT_OUT_IGNORED:
                stream.add_content(change, change.old)
                stream.add_content(change, change.new)
        if self._target_changes:
            self._add_renamed_content(stream)
        if self._new.layout == LAYOUT_FILES:
            stream.times += self.times()

    def times(self) -> list[PathTime]:
        """Those of the files to write, and of any others that have to keep their order with them."""
        # The changed paths are taken out below, which leaves the files that differ only in their times.
        retimed = dict(self._recorded_times.differing_from(self._old, include_hidden=False))
        written = {}
        for change in self._changes:
            time = retimed.pop(change.path, None)
            if _writes_a_file(change) and not self._is_hidden(change.path):
                written[change.path] = time if time is not None else self._recorded_time(change.path)
        outputs = set(self.outputs)
        for path, time in self._worth_touching(retimed, written).items():
            if not self._classifier.would_ignore(path, _ANY_FILE):
                written[path] = time
            elif self.outputs:  # Otherwise the target's times were not read, and this output may be in doubt.
                written[path] = time
                outputs.add(path)
        newest_unwritten = 0
        if outputs:
            unwritten = (time for path, time in self._recorded_times.all() if path not in written)
            newest_unwritten = max(unwritten, default=0)
        return merge_times(
            self._new.resource,
            written,
            outputs,
            newest_unwritten,
            self._target_times,
            into_real_folder=self._into_real_folder,
        )

    def _add_renamed_content(self, stream: ChangeStream) -> None:
        """What a deleted file held, if it matters whether it was renamed."""
        merged = [
            change
            for change in self._changes
            if change.left_out in (LEFT_OUT_UNSPECIFIED, LEFT_OUT_FOLDER_NOT_EMPTY) and not change.ignored
        ]
        theirs = side_of(merged)
        ours = side_of(self._target_changes)
        contested = theirs.contested(ours) | ours.contested(theirs)
        for change in (*merged, *self._target_changes):
            is_comparable = kind_of(change.old) == FILE and entries.size(change.old) <= MAX_COMPARED_BYTES
            if change.path in contested and is_comparable:
                stream.add_content(change, change.old)

    def _recorded_time(self, path: bytes) -> int:
        """If the checkpoint has no times, outputs are taken to be older than sources."""
        time = self._recorded_times.of(path)
        if time is not None:
            return time
        return LONG_AGO if path in self.outputs else LONG_AGO + 1

    def _worth_touching(self, retimed: dict[bytes, int], written: dict[bytes, int]) -> dict[bytes, int]:
        """Of the files that differ only in their times, those that a written output may be older than.

        A source that was edited, built and edited back has the bytes that it had, and yet the output is stale.
        """
        may_write_outputs = bool(self.outputs) or not self._new.ignore_rules_id
        if not self._old.times_id or not written or not may_write_outputs:
            return {}
        oldest = min(written.values())
        return {
            path: time
            for path, time in retimed.items()
            if time > oldest and path not in self._changed_by_target and not any(git_folders_of(path))
        }

    def _is_output_by_hint(self, change: PathChange) -> bool:
        """Where git's rules do not apply, `.gitignore` files still say what is an output."""
        return self._into_real_folder and not self._new.ignore_rules_id and self.is_output(change)

    def _is_hidden(self, path: bytes) -> bool:
        return path.partition(b"/")[0] in self._new.hidden_paths


def _writes_a_file(change: PathChange) -> bool:
    return kind_of(change.new) == FILE and not change.left_out
