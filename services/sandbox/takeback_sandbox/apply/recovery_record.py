"""What the log keeps of an attempt, so that any replica can undo or finish it.

Release 0.1.0 reads this too. A `NamedTuple` is stored as a JSON list, so its fields must keep their order.
"""

from __future__ import annotations

from typing import NamedTuple

from pydantic import Field

from takeback_sandbox.entries import Change, Entry
from takeback_shared.db.stored import Stored, added


class EntryRecord(NamedTuple):
    kind: int
    mode: int
    size: int
    data_in_hex: str


class StepRecord(NamedTuple):
    """One step of a swap. Its place in the list is the number in its files' names."""

    path_in_hex: str
    old: EntryRecord | None
    new: EntryRecord | None

    @classmethod
    def of(cls, step: Change) -> StepRecord:
        return cls(step.path.hex(), _entry_record(step.old), _entry_record(step.new))

    def step(self) -> Change:
        return Change(bytes.fromhex(self.path_in_hex), _entry(self.old), _entry(self.new))


class SwapRecord(Stored):
    top: str
    """The real folder."""
    staging: str
    """The name of the staging folder inside it."""
    steps: list[StepRecord]
    hint_resource: str = added("")


class BranchRecord(NamedTuple):
    resource_id: str
    name: str
    commit: str
    checkout: str


class DatabaseRecord(NamedTuple):
    resource_id: str
    commit_proof: str


class RecoveryRecord(Stored):
    swaps: list[SwapRecord] = Field(default_factory=list)
    branches: list[BranchRecord] = Field(default_factory=list)
    database: DatabaseRecord | None = None
    withdrawn: bool = added(False)
    """Whether a caller was told that the Apply is not written, so that it must not be tried again."""


def _entry_record(entry: Entry | None) -> EntryRecord | None:
    return None if entry is None else EntryRecord(entry.kind, entry.mode, entry.size, entry.data.hex())


def _entry(record: EntryRecord | None) -> Entry | None:
    return None if record is None else Entry(record.kind, record.mode, record.size, bytes.fromhex(record.data_in_hex))
