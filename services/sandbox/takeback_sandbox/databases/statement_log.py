"""A database sandbox's state, which users know as its journal: one file for each statement that is not just a query."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from blake3 import blake3
from google.protobuf import json_format

from takeback.type.v1.statement_pb2 import Statement
from takeback_sandbox.entries import FILE, Entry
from takeback_sandbox.errors import path_failed
from takeback_shared.errors import DataLossError, FailedPreconditionError
from takeback_shared.faults import fault_point
from takeback_shared.paths import path_in_message
from takeback_shared.reasons import Reason

_NAME = re.compile(rb"\d{8}\.json")
_UNFINISHED = ".unfinished"


def name_at(position: int) -> bytes:
    return b"%08d.json" % position


def position_of(name: bytes) -> int:
    if not _NAME.fullmatch(name):
        raise _damaged(name)
    return int(name[:8])


def encode(statement: Statement) -> bytes:
    text = json_format.MessageToJson(statement, indent=None, sort_keys=True, ensure_ascii=False)
    return text.encode() + b"\n"


def decode(name: bytes, data: bytes) -> Statement:
    """An unknown field or enum value could change what a replay must do, so it is never passed over."""
    try:
        return json_format.Parse(data, Statement())
    except (json_format.ParseError, UnicodeDecodeError) as failure:
        complaint = str(failure).partition("\n")[0].rstrip(".")
    try:
        json_format.Parse(data, Statement(), ignore_unknown_fields=True)
    except (json_format.ParseError, UnicodeDecodeError) as failure:
        raise _damaged(name) from failure
    raise FailedPreconditionError(
        Reason.FORMAT_UNKNOWN,
        f"Statement {position_of(name)} was recorded by a newer Takeback ({complaint}). Upgrade Takeback to run it.",
    )


def _damaged(name: bytes) -> DataLossError:
    return DataLossError(
        Reason.CONTENT_DAMAGED,
        f"{path_in_message(name)} is not an entry of a database's journal. Roll back to an earlier checkpoint.",
    )


def _entry(data: bytes) -> Entry:
    return Entry(FILE, 0o644, len(data), blake3(data).digest())


class StatementLog:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.entries: list[Entry] = []
        while (path := self.path(len(self.entries) + 1)).exists():
            self.entries.append(_entry(path.read_bytes()))
        for marker in folder.glob(f"*{_UNFINISHED}"):
            self.rewrite(int(marker.stem) - 1, {})
            marker.unlink()

    def __len__(self) -> int:
        return len(self.entries)

    def path(self, position: int) -> Path:
        return self.folder / os.fsdecode(name_at(position))

    def read(self, position: int) -> bytes:
        try:
            data = self.path(position).read_bytes()
        except OSError as failure:
            raise path_failed("read", name_at(position), failure) from failure
        if _entry(data) != self.entries[position - 1]:
            raise _damaged(name_at(position))
        return data

    def statement(self, position: int) -> Statement:
        return decode(name_at(position), self.read(position))

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Removes the entries that are appended meanwhile, after an error or a crash."""
        length = len(self)
        marker = self.path(length + 1).with_suffix(_UNFINISHED)
        try:
            marker.touch()
        except OSError as failure:
            raise path_failed("write", name_at(length + 1), failure) from failure
        try:
            yield
        except BaseException:
            self.rewrite(length, {})
            raise
        finally:
            marker.unlink()

    def rewrite(self, keep: int, added: Mapping[int, bytes]) -> None:
        """Keeps the first entries, and appends others. After a crash the journal is still one without gaps."""
        try:
            while len(self) > keep:
                self.path(len(self)).unlink(missing_ok=True)
                self.entries.pop()
                fault_point("sandbox.journal.removed")
            for position, data in sorted(added.items()):
                partial = self.path(position).with_suffix(".partial")
                partial.write_bytes(data)
                partial.replace(self.path(position))
                self.entries.append(_entry(data))
                fault_point("sandbox.journal.written")
        except OSError as failure:
            raise path_failed("write", name_at(len(self) + 1), failure) from failure
