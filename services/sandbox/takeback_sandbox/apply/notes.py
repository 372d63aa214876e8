"""What the journal keeps of an attempt, so that any replica can undo or finish it. Release 0.1.0 reads this too."""

from __future__ import annotations

from typing import NamedTuple

from pydantic import Field

from takeback_sandbox.model import Change, Entry
from takeback_shared.db.stored import Stored, added


class EntryNote(NamedTuple):
    kind: int
    mode: int
    size: int
    data_in_hex: str


class StepNote(NamedTuple):
    path_in_hex: str
    old: EntryNote | None
    new: EntryNote | None

    @classmethod
    def of(cls, step: Change) -> StepNote:
        return cls(step.path.hex(), _entry_note(step.old), _entry_note(step.new))

    def step(self) -> Change:
        return Change(bytes.fromhex(self.path_in_hex), _entry(self.old), _entry(self.new))


class SwapNote(Stored):
    top: str
    staging: str
    steps: list[StepNote]
    hint_resource: str = added("")


class BranchNote(NamedTuple):
    resource_id: str
    name: str
    commit: str
    checkout: str


class DatabaseNote(NamedTuple):
    resource_id: str
    ticket: str


class Notes(Stored):
    swaps: list[SwapNote] = Field(default_factory=list)
    branches: list[BranchNote] = Field(default_factory=list)
    database: DatabaseNote | None = None
    withdrawn: bool = added(False)
    """Whether a caller was told that the Apply is not written, so that it must not be tried again."""


def _entry_note(entry: Entry | None) -> EntryNote | None:
    return None if entry is None else EntryNote(entry.kind, entry.mode, entry.size, entry.data.hex())


def _entry(note: EntryNote | None) -> Entry | None:
    return None if note is None else Entry(note.kind, note.mode, note.size, bytes.fromhex(note.data_in_hex))
