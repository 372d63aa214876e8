"""Whether a step would do the same again: whether anything that it reads or writes has changed since it ran."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from takeback.type.v1.change_pb2 import ENTRY_KIND_FOLDER, ENTRY_KIND_SYMLINK, Change
from takeback.type.v1.step_pb2 import Step
from takeback_plan.domain.drift import WORD, Drift, Place
from takeback_plan.domain.steps import command_line, path_of
from takeback_shared.globs import GlobError, Globs, check_globs
from takeback_shared.paths import ancestors_and_top

_WILDCARD = re.compile(r"[*?\[\\]")


def literal_reads(step: Step) -> set[bytes]:
    """The paths that a step's globs spell out before any wildcard. If one is a symlink, it reads more than it says."""
    found = set()
    for glob in step.reads.globs:
        path = b""
        for part in glob.strip().strip("/").split("/"):
            if _WILDCARD.search(part) or not part:
                break
            path = posixpath.join(path, part.encode())
            found.add(path)
    return found


def _says_what_it_reads(step: Step) -> bool:
    """Release 0.1.0 stored some globs that match nothing, though their authors meant them to."""
    try:
        check_globs(step.reads.globs)
    except GlobError:
        return False
    return step.HasField("reads")


@dataclass
class Footprint:
    """What one run of a step depended on."""

    step: Step
    resource: str
    touched_paths: Sequence[bytes]
    """A file tool's last is the path that it reached. It has none if it got nowhere.

    A command's are those that it wrote. The top folder's empty path among them means that it may have written any.
    """
    writes: Iterable[Change]
    """They are gone through once, and only if the answer depends on them."""
    reads_through_link: bool = False

    def affected_by(self, drift: Drift) -> bool:
        """`drift` leads from the state that the step ran on to the present one."""
        if self.step.HasField("sql"):
            return True
        if not drift:
            return False
        return self.reads_everything or any(self._is_affected_by(change) for change in self._candidate_changes(drift))

    def _candidate_changes(self, drift: Drift) -> Iterator[Change]:
        """At least every change that affects it, without going through them all."""
        yield from drift.at(self._used_paths)
        for _, folder in self._used_subtrees:
            yield from drift.through(folder.split(b"/"))
        if self.step.HasField("list_files"):
            yield from drift.through(self.touched_paths[-1].split(b"/"))
        if self.step.HasField("shell"):
            yield from drift.named_in(self._words)
            for glob in self.step.reads.globs:
                yield from drift.symlinks()
                yield from drift.through(name.encode() for name in glob.split("/") if WORD.fullmatch(name))

    def _is_affected_by(self, change: Change) -> bool:
        if (change.resource, change.path) in self._used_paths:
            return True
        # What it removed, replaced or listed depends on all that is inside.
        if any((change.resource, folder) in self._used_subtrees for folder in ancestors_and_top(change.path)):
            return True
        if change.resource != self.resource:
            return False
        if self.step.HasField("list_files"):
            return change.path.rpartition(b"/")[0] == self.touched_paths[-1]
        return self.step.HasField("shell") and self._command_sees(change)

    def _command_sees(self, change: Change) -> bool:
        kinds = (change.old_entry.kind, change.new_entry.kind)
        if ENTRY_KIND_SYMLINK in kinds and self.step.reads.globs:
            return True
        if self._globs.match(change.path):
            return True
        if ENTRY_KIND_FOLDER in kinds and self._globs.match(change.path, is_folder=True):
            return True
        path = os.fsdecode(change.path)
        # Removing a path that is absent, or making a folder that is there, leaves no trace.
        # So a command that names a changed path is taken to depend on it.
        return path in self._words and bool(re.search(rf"(?<![\w.-]){re.escape(path)}(?![\w.-])", self._words))

    @cached_property
    def reads_everything(self) -> bool:
        if self.step.HasField("shell"):
            if self.step.folder:  # The paths that its command names are not those from the top.
                return True
            return not _says_what_it_reads(self.step) or self.reads_through_link or b"" in self.touched_paths
        return not self.touched_paths

    @cached_property
    def _written(self) -> set[Place]:
        return {(each.resource, each.path) for each in self.writes}

    @cached_property
    def _used_paths(self) -> set[Place]:
        """Each path that it used, and the folders on the way there."""
        own = {*self.touched_paths, *literal_reads(self.step)}
        parts = (path_of(self.step) or b"").split(b"/")
        own.update(posixpath.normpath(b"/".join(parts[: count + 1])) for count in range(len(parts)))
        places = {(self.resource, path) for path in own} | self._written
        return places | {(resource, folder) for resource, path in places for folder in ancestors_and_top(path)}

    @cached_property
    def _used_subtrees(self) -> set[Place]:
        """The paths on all of whose contents it depends."""
        places = set(self._written)
        if self.step.HasField("delete_file") or self.step.list_files.recursive:
            places.add((self.resource, self.touched_paths[-1]))
        return places

    @cached_property
    def _globs(self) -> Globs:
        return Globs(self.step.reads.globs)

    @cached_property
    def _words(self) -> str:
        return " ".join([command_line(self.step.shell), *self.step.env.values()])
