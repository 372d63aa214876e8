"""Swaps changes into a real folder so that every step can be undone, also after a crash.

New paths are first written to a staging folder inside the real one, as `new.N`. A step moves what it displaces
to `old.N`, checks that it is what the merge saw, and moves `new.N` into place. Which of the two exist tells how
far each step got, which is what `undo_swap.py` goes by.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Mapping
from pathlib import Path

from takeback_sandbox.apply.access import Access
from takeback_sandbox.apply.recovery_record import StepRecord, SwapRecord
from takeback_sandbox.entries import FILE, FOLDER, Change, Conflict, ConflictError, FileTime, is_kind
from takeback_sandbox.errors import writing
from takeback_sandbox.files.folder import Folder, is_absent
from takeback_sandbox.files.syncing import sync_paths
from takeback_sandbox.files.times import set_times
from takeback_sandbox.files.writing import create
from takeback_sandbox.host import linux
from takeback_sandbox.sandbox import Content
from takeback_shared.faults import fault_point
from takeback_shared.paths import parent_of

STAGING_PREFIX = ".takeback-apply-"
_MOVED = "changed while it was being applied"


class Swap:
    def __init__(self, resource: str, top: Path, staging: str, steps: list[Change]) -> None:
        self.resource = resource
        self.top = top
        self.staging = top / staging
        self.steps = steps

    def to_record(self) -> SwapRecord:
        steps = [StepRecord.of(step) for step in self.steps]
        record = SwapRecord(top=str(self.top), staging=self.staging.name, steps=[], hint_resource=self.resource)
        return record.replace(steps=steps)  # Validating them would copy them all.

    @classmethod
    def from_record(cls, record: SwapRecord) -> Swap:
        top = Path(record.top)
        return cls(record.hint_resource or top.name, top, record.staging, [each.step() for each in record.steps])

    @property
    def writes(self) -> list[Change]:
        """What the steps come to, with one change for each path."""
        by_path: dict[bytes, Change] = {}
        for step in self.steps:
            by_path[step.path] = by_path.get(step.path, step)._replace(new=step.new)
        return [write for _, write in sorted(by_path.items()) if write.old != write.new]

    def stage(self, content: Content) -> None:
        with writing(b""):
            self.staging.mkdir(0o700)
            (self.staging / ".gitignore").write_text("*\n")  # Or `git clean` would delete what an undo needs.
        with Folder(self.top) as real, Folder(self.staging) as staging:
            access = Access(self.writes, real, self.staging)
            staged = []
            for number, step in enumerate(self.steps):
                if step.new is not None and not sets_only_a_mode(step):
                    fault_point("sandbox.apply.stage")
                    name = staged_name(number)
                    with writing(step.path):
                        owner = access.prepare(step.path)
                        create(*staging.at(name), step.new, content, owner)
                        access.finish(step.path, staging.at(name))
                    if step.new.kind == FILE:
                        staged.append(name)
        sync_paths(self.staging, [*staged, b"", b".."])

    def swap(self, times: Mapping[bytes, FileTime]) -> None:
        """Raises `ConflictError` if someone changed a path since the merge looked at it."""
        with Folder(self.top) as real, Folder(self.staging) as staging:
            for number, step in enumerate(self.steps):
                fault_point("sandbox.apply.swap")
                with writing(step.path):
                    if not _swap_step(real, staging, number, step):
                        raise ConflictError([Conflict(step.path, _MOVED)])
            # Only now, so that they are later than what a build has made from the old files in the meantime.
            set_times(real, times)
        self.sync_folders(*times)

    def sync_folders(self, *files: bytes) -> None:
        folders = {step.path if sets_only_a_mode(step) else parent_of(step.path) for step in self.steps}
        sync_paths(self.top, [*files, *folders, os.fsencode(self.staging.name)])


def staged_name(number: int) -> bytes:
    return b"new.%d" % number


def displaced_name(number: int) -> bytes:
    return b"old.%d" % number


def sets_only_a_mode(step: Change) -> bool:
    return is_kind(step.old, FOLDER) and is_kind(step.new, FOLDER)


def _swap_step(real: Folder, staging: Folder, number: int, step: Change) -> bool:
    path, old, new = step
    try:
        if new is not None and sets_only_a_mode(step):
            real.chmod(path, new.mode)
            return True
        if old is not None:
            displaced = displaced_name(number)
            linux.rename_new(real.at(path), staging.at(displaced))
            fault_point("sandbox.apply.displaced")
            if staging.entry(displaced) != old or (old.kind == FOLDER and staging.names(displaced)):
                return False
        if new is not None:
            linux.rename_new(staging.at(staged_name(number)), real.at(path))
    except OSError as failure:
        if is_absent(failure) or failure.errno == errno.EEXIST:
            return False
        raise
    return True
