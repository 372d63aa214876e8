"""The paths that differ from when a step ran, indexed so that a step need not look at them all."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from takeback.type.v1.change_pb2 import ENTRY_KIND_SYMLINK, LAYOUT_FILES, Change, Entry

Place = tuple[str, bytes]
WORD = re.compile(r"[\w.-]+")


class Drift:
    """Each look-up gives at least the changes that it describes, and may give others."""

    def __init__(self, changes: Iterable[Change] = ()) -> None:
        # A preview expects several changes of one path. Only their kinds tell them apart.
        self._at: dict[Place, dict[tuple[int, int], Change]] = {}
        self._by_name: defaultdict[bytes, set[Place]] = defaultdict(set)
        self._by_last_word: defaultdict[str, set[Place]] = defaultdict(set)
        self._symlinks: set[Place] = set()
        self.add(changes)

    def __len__(self) -> int:
        return len(self._at)

    def add(self, changes: Iterable[Change]) -> None:
        for change in changes:
            if change.layout != LAYOUT_FILES:
                continue
            place = (change.resource, change.path)
            kinds = (change.old_entry.kind, change.new_entry.kind)
            self._at.setdefault(place, {})[kinds] = change
            for places in self._indexes(change.path):
                places.add(place)
            if ENTRY_KIND_SYMLINK in kinds:
                self._symlinks.add(place)

    def follow(self, then: Iterable[Change], now: Iterable[Change]) -> None:
        """Moves both of the states that it compares on, each by its own changes."""
        for change in then:
            known = self._take(change)
            self._put(change, change.new_entry, known.new_entry if known else change.old_entry)
        for change in now:
            known = self._take(change)
            self._put(change, known.old_entry if known else change.old_entry, change.new_entry)

    def at(self, places: Iterable[Place]) -> Iterator[Change]:
        return (change for place in places for change in self._at.get(place, {}).values())

    def through(self, names: Iterable[bytes]) -> Iterator[Change]:
        """Those whose paths have all of these names in them."""
        indexed: list[Collection[Place]] = [self._by_name.get(name, ()) for name in names if name]
        fewest = min([self._at, *indexed], key=len)
        return self.at(fewest)

    def named_in(self, text: str) -> Iterator[Change]:
        """Those whose paths stand in this text as whole words."""
        return self.at(place for word in {"", *WORD.findall(text)} for place in self._by_last_word.get(word, ()))

    def symlinks(self) -> Iterator[Change]:
        return self.at(self._symlinks)

    def _indexes(self, path: bytes) -> list[set[Place]]:
        words = WORD.findall(os.fsdecode(path))
        last_word = words[-1] if words else ""
        return [self._by_last_word[last_word], *(self._by_name[name] for name in path.split(b"/"))]

    def _take(self, change: Change) -> Change | None:
        place = change.resource, change.path
        if place not in self._at:
            return None
        for places in (self._symlinks, *self._indexes(change.path)):
            places.discard(place)
        _, known = self._at.pop(place).popitem()
        return known

    def _put(self, at: Change, old: Entry, new: Entry) -> None:
        if old != new:
            self.add([Change(resource=at.resource, path=at.path, layout=at.layout, old_entry=old, new_entry=new)])
