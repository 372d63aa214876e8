"""A rehearsal as checkpoints see it: its journal, and hidden beside that its base, its log and its recordings."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from takeback.type.v1.statement_pb2 import Statement
from takeback_sandbox.databases.statement_log import StatementLog, name_at, position_of
from takeback_sandbox.entries import FILE, FOLDER, Entry, Listed, Listing
from takeback_sandbox.rehearsal.copies.base import ABOUT, FOLDER_ENTRY, Base, file_entry
from takeback_sandbox.rehearsal.copies.cache import LINK, BaseCache
from takeback_sandbox.rehearsal.copies.log import LogEnd, end_of
from takeback_sandbox.sandbox import Content
from takeback_shared.errors import DataLossError
from takeback_shared.reasons import Reason

HIDDEN = b".rehearsal"
BASE = HIDDEN + b"/base/"
LOG = HIDDEN + b"/log/"
RECORDINGS = HIDDEN + b"/recordings/"
_FOLDERS = {path.removesuffix(b"/"): FOLDER_ENTRY for path in (HIDDEN, BASE, LOG, RECORDINGS)}
_UNSOUND_MARK = "unsound"

Edits = Mapping[bytes, Entry | None]
"""By path, what it is to hold."""


class State(NamedTuple):
    base: Base | None
    others: Mapping[bytes, Entry]
    """All that is not in the base."""

    def entry_at(self, path: bytes) -> Entry | None:
        if self.base is not None and path.startswith(BASE):
            return self.base.entries.get(path.removeprefix(BASE))
        return self.others.get(path)

    def whole(self) -> dict[bytes, Entry]:
        of_base = self.base.entries if self.base else {}
        return {**self.others, **{BASE + path: entry for path, entry in of_base.items()}}

    def changes_from(self, earlier: State | None) -> Listing:
        if earlier is not None and earlier.base == self.base:
            old, new = earlier.others, self.others
        else:
            old, new = earlier.whole() if earlier else {}, self.whole()
        return [Listed(path, new.get(path)) for path in old.keys() | new.keys() if old.get(path) != new.get(path)]

    def under(self, folder: bytes) -> dict[str, Entry]:
        return _under(self.others, folder)


class RehearsalFiles:
    def __init__(self, folder: Path, bases: BaseCache) -> None:
        """Raises FileNotFoundError if a change to them was cut short, so that the workspace is rebuilt."""
        if (folder / _UNSOUND_MARK).exists():
            raise FileNotFoundError(folder)
        self.folder = folder
        self._bases = bases
        self._journal = StatementLog(folder / "journal")
        others = dict(_FOLDERS)
        for hidden in (LOG, RECORDINGS):
            self._path_of_hidden(hidden).mkdir(parents=True, exist_ok=True)
            for file in self._path_of_hidden(hidden).iterdir():
                others[hidden + os.fsencode(file.name)] = file_entry(file)
        others |= {name_at(at + 1): entry for at, entry in enumerate(self._journal.entries)}
        self.state = State(Base.at(folder / LINK) if (folder / LINK).is_symlink() else None, others)

    @property
    def journal_length(self) -> int:
        return len(self._journal)

    def statements(self) -> Iterator[Statement]:
        return (self._journal.statement(position) for position in range(1, len(self._journal) + 1))

    def last_statement(self) -> Statement:
        return self._journal.statement(len(self._journal))

    def is_intact(self) -> bool:
        base = self.state.base
        return self._journal.folder.exists() and (base is None or base.folder.exists())

    def path_of(self, path: bytes) -> Path:
        if self.state.base is not None and path.startswith(BASE):
            return self.state.base.files / os.fsdecode(path.removeprefix(BASE))
        return self._path_of_hidden(path) if path.startswith(HIDDEN) else self._journal.path(position_of(path))

    def log(self) -> list[Path]:
        return [self.path_of(LOG + name.encode()) for name in sorted(self.state.under(LOG))]

    def log_end(self) -> LogEnd:
        base = self.state.base
        end = None if base is None else end_of(base, self.state.under(LOG))
        if end is None:
            raise _not_a_rehearsal()
        return end

    def mark_unsound(self) -> None:
        (self.folder / _UNSOUND_MARK).touch()

    def leaves_them_whole(self, edits: Edits) -> bool:
        """Whether the journal would have no gap, and the log would follow on from the base, if that stays."""
        others = _edited(self.state.others, edits)
        positions = sorted(position_of(path) for path in others if not path.startswith(HIDDEN))
        if positions != list(range(1, len(positions) + 1)):
            return False
        if any(path.startswith(BASE) for path in edits) or self.state.base is None:
            return True
        return end_of(self.state.base, _under(others, LOG)) is not None

    def write(self, edits: Edits, content: Content) -> None:
        if not edits:
            return
        if not self.leaves_them_whole(edits) or not all(map(_belongs, edits.items())):
            raise _not_a_rehearsal()
        self.mark_unsound()
        base = self._write_base({path: entry for path, entry in edits.items() if path.startswith(BASE)}, content)
        for path, entry in edits.items():
            if not path.startswith((LOG, RECORDINGS)):
                continue
            self._path_of_hidden(path).unlink(missing_ok=True)
            if entry is not None:
                with content.open(entry.data) as source, self._path_of_hidden(path).open("wb") as target:
                    shutil.copyfileobj(source, target, 1 << 20)
        self._write_journal({position_of(path): each for path, each in edits.items() if _is_visible(path)}, content)
        self.state = State(base, _edited(self.state.others, edits))
        (self.folder / _UNSOUND_MARK).unlink()

    def _write_base(self, edits: Edits, content: Content) -> Base | None:
        earlier = self.state.base
        if not edits:
            return earlier
        entries = dict(earlier.entries) if earlier else {}
        entries |= {path.removeprefix(BASE): entry for path, entry in edits.items() if entry}
        entries = {path: entry for path, entry in entries.items() if edits.get(BASE + path, entry) is not None}
        if not entries:
            (self.folder / LINK).unlink()
            return None
        if edits.get(BASE + ABOUT.encode()) is None:
            raise _not_a_rehearsal()
        return self._bases.restore(entries, earlier, content, self.folder)

    def _write_journal(self, edits: Mapping[int, Entry | None], content: Content) -> None:
        if not edits:
            return
        keep = min(edits) - 1
        added = {at: self._journal.read(at) for at in range(keep + 1, len(self._journal) + 1) if at not in edits}
        for position, entry in edits.items():
            if entry is not None:
                with content.open(entry.data) as file:
                    added[position] = file.read()
        self._journal.rewrite(keep, added)

    def _path_of_hidden(self, path: bytes) -> Path:
        return self.folder / os.fsdecode(path.removeprefix(HIDDEN + b"/"))


def _is_visible(path: bytes) -> bool:
    return not path.startswith(HIDDEN)


def _belongs(edit: tuple[bytes, Entry | None]) -> bool:
    path, entry = edit
    if path.startswith(BASE):
        return entry is None or entry.kind in (FILE, FOLDER)
    has_place = _is_visible(path) or (path.startswith((LOG, RECORDINGS)) and path.count(b"/") == 2)
    return has_place and (entry is None or entry.kind == FILE)


def _edited(entries: Mapping[bytes, Entry], edits: Edits) -> dict[bytes, Entry]:
    return {path: entry for path, entry in {**entries, **edits}.items() if entry and not path.startswith(BASE)}


def _under(entries: Mapping[bytes, Entry], folder: bytes) -> dict[str, Entry]:
    return {os.fsdecode(path.removeprefix(folder)): entry for path, entry in entries.items() if path.startswith(folder)}


def _not_a_rehearsal() -> DataLossError:
    return DataLossError(
        Reason.CONTENT_DAMAGED, "That state is not one of a rehearsal copy. Roll back to an earlier checkpoint."
    )
