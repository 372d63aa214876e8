"""Follows the values that a database generates, which differ each time that a statement runs.

A value is *shown* as the journal first recorded it, and is *live* as the open transaction holds it. A recorded cell
with `assigned_at_apply` is one of three things:

- a *key*, with a `source`: it repeats a generated key, and must hold that key's live value;
- a *copy*, with `patterns`: it equals or contains generated values, and may hold their live ones instead;
- *fresh*, with neither: the database generated it here, and it may hold anything.

Values in rows that were too many to list are known only by their column, and a serial key also by its span. A cell
that holds one is fresh.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from blake3 import blake3

from takeback.type.v1.statement_pb2 import Cell
from takeback_sandbox.databases.engine import Column
from takeback_sandbox.databases.schema import SchemaChange

TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d(?:\.\d+)?)(?:Z|[+-]\d\d(?::\d\d)?)?")
_INTEGER = re.compile(r"-?[0-9]{1,19}")
_PIECE = re.compile(rf"{TIMESTAMP.pattern}|[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}|[^\W_]+|[\W_]+")


def is_fresh(cell: Cell) -> bool:
    return cell.assigned_at_apply and not cell.source and not cell.patterns


def plain(text: str) -> str:
    """One spelling for a timestamp, which JSON writes differently from a column."""
    match = TIMESTAMP.fullmatch(text)
    return f"{match[1]} {match[2]}" if match else text


def _pieces(text: str) -> list[str]:
    return [match[0] for match in _PIECE.finditer(text)]


def _renamed(place: str, old: str, new: str) -> str:
    return new + place[len(old) :] if f"{place}.".startswith(f"{old}.") else place


class _LiveCell(NamedTuple):
    place: str
    cell: Cell
    live: str


class _UnlistedValues(NamedTuple):
    place: str
    span: range | None


class GeneratedValues:
    """The generated values of the statements that an open transaction has run."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._log: list[tuple[int, SchemaChange | _LiveCell | _UnlistedValues]] = []
        self.keys: dict[tuple[str, str], tuple[str, str]] = {}
        """From a column and a live value, to the key's source and shown value."""
        self.written: set[tuple[str, str]] = set()
        """Each column and live value of an assigned cell."""
        self.added_columns: set[str] = set()
        self._listed: set[str] = set()
        self._unlisted: list[_UnlistedValues] = []
        self._live_keys: dict[tuple[str, str], str] = {}
        self._live: defaultdict[str, set[str]] = defaultdict(set)
        self._shown: defaultdict[str, set[str]] = defaultdict(set)

    def learn(self, position: int, place: str, cell: Cell, live: str) -> None:
        """Notes what an assigned cell of the column `place` holds in this transaction."""
        self._log.append((position, _LiveCell(place, cell, live)))
        self.written.add((place, live))
        self._listed.add(place)
        if cell.source:
            self.keys[place, live] = (cell.source, cell.text)
        elif is_fresh(cell):
            source = f"{position}:{place}"
            self._live[plain(cell.text)].add(plain(live))
            self._shown[plain(live)].add(plain(cell.text))
            self._live_keys[source, cell.text] = live
            # Rows that shared a timestamp need not share one next time, so it identifies nothing.
            if not TIMESTAMP.fullmatch(live):
                self.keys[place, live] = (source, cell.text)

    def learn_unlisted(self, position: int, table: str, columns: Iterable[str], spans: Mapping[str, range]) -> None:
        for column in columns:
            self._add_unlisted(position, _UnlistedValues(f"{table}.{column}", spans.get(column)))

    def _add_unlisted(self, position: int, values: _UnlistedValues) -> None:
        self._log.append((position, values))
        self._unlisted.append(values)

    def learn_schema(self, position: int, change: SchemaChange) -> None:
        self._log.append((position, change))
        for old, new in change.renames:
            self.keys = {(_renamed(place, old, new), live): key for (place, live), key in self.keys.items()}
            self.written = {(_renamed(place, old, new), live) for place, live in self.written}
            self.added_columns = {_renamed(place, old, new) for place in self.added_columns}
            self._listed = {_renamed(place, old, new) for place in self._listed}
            self._unlisted = [_UnlistedValues(_renamed(place, old, new), span) for place, span in self._unlisted]
        self.added_columns = {
            place for place in self.added_columns if change.dropped.isdisjoint([place, place.rpartition(".")[0]])
        }
        self.added_columns |= change.added_columns

    def has_generated(self, place: str) -> bool:
        """Whether a column may hold values that differ from one run of the plan to the next."""
        return place in self.added_columns or self._has_assigned(place)

    def may_differ(self, place: str, column: Column) -> bool:
        """The same, knowing that a column which the plan added holds nothing generated unless its default is."""
        return self._has_assigned(place) or (column.generated and place in self.added_columns)

    def _has_assigned(self, place: str) -> bool:
        return place in self._listed or any(values.place == place for values in self._unlisted)

    def column_names(self, tables: frozenset[str], only_unlisted: bool = False) -> set[str]:
        """The columns of these tables that have assigned values. All names are bare, and in lower case."""
        places = {values.place for values in self._unlisted}
        if not only_unlisted:
            places |= self._listed
        names = (place.lower().split(".")[-2:] for place in places)
        return {column for table, column in names if table in tables}

    def is_unlisted(self, place: str, live: str) -> bool:
        """Whether the value may have been generated for a row that was not listed."""
        spans = [values.span for values in self._unlisted if values.place == place]
        return any(span is None or not _INTEGER.fullmatch(live) or int(live) in span for span in spans)

    def key_checksum(self, place: str) -> str:
        """Differs if the keys that the plan generated in a column do. Empty if there are none."""
        keys = sorted(f"{shown} {live}" for (column, live), (_, shown) in self.keys.items() if column == place)
        keys += [f"{span.start}-{span.stop}" for column, span in self._unlisted if column == place and span]
        return blake3("\n".join(keys).encode()).hexdigest(8) if keys else ""

    def keep(self, length: int) -> None:
        """Forgets the statements after the first `length`."""
        if not self._log:
            return
        last_position, _ = self._log[-1]
        if last_position <= length:
            return
        kept = [(position, learned) for position, learned in self._log if position <= length]
        self._reset()
        for position, learned in kept:
            if isinstance(learned, SchemaChange):
                self.learn_schema(position, learned)
            elif isinstance(learned, _UnlistedValues):
                self._add_unlisted(position, learned)
            else:
                self.learn(position, *learned)

    def live_key(self, cell: Cell) -> str | None:
        return self._live_keys.get((cell.source, cell.text))

    def patterns(self, live: str) -> list[str]:
        """The text with its generated values as they were shown. Empty if it holds none."""
        if not self._shown:
            return []
        if whole := self._shown.get(plain(live)):
            return sorted(whole)
        if not any(plain(piece) in self._shown for piece in _pieces(live)):
            return []
        choices = [sorted(self._shown.get(plain(piece), [piece])) for piece in _pieces(live)]
        return ["".join(shown[nth % len(shown)] for shown in choices) for nth in range(max(map(len, choices)))]

    def is_copy(self, cell: Cell, live: str, own: Mapping[str, str | None]) -> bool:
        """Whether `live` is the cell's text, but for generated values that have become their live ones.

        `own` maps further shown values to live ones.
        """

        def became(shown: Iterable[str], found: str) -> bool:
            return any(plain(found) in self._live.get(plain(text), ()) or own.get(text) == found for text in shown)

        if live == cell.text or became(cell.patterns, live):
            return True
        found, recorded, *patterns = map(_pieces, [live, cell.text, *cell.patterns])
        if any(len(pieces) != len(found) for pieces in [recorded, *patterns]):
            return False
        return all(
            piece == was or became(shown, piece) for piece, was, *shown in zip(found, recorded, *patterns, strict=True)
        )
