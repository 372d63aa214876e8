"""Finds which deleted files became which added ones, by the measures that git uses."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from takeback_shared.paths import ancestors, parent_of

# A larger file is only found again if its bytes are the same.
MAX_COMPARED_BYTES = 32 << 20
_MAX_COMPARISONS = 1_000_000
_MAX_COPIES_COMPARED = 100
_ALIKE = 0.5
_ALIKE_WITH_THE_SAME_NAME = 0.75
_CHUNK = re.compile(rb"[^\n]{0,63}\n|[^\n]{1,64}")


class ComparedFile(NamedTuple):
    """A regular file or a symlink."""

    path: bytes
    is_symlink: bool
    size: int
    identity: bytes
    """The content's hash, or the link's target."""


class Rename(NamedTuple):
    path: bytes
    """Where the file went."""
    similarity: float


Read = Callable[[ComparedFile], bytes]


@dataclass
class MergeSide:
    """What one side of a merge, or a diff, did to the paths that git would see."""

    deleted: dict[bytes, ComparedFile] = field(default_factory=dict)
    added: dict[bytes, ComparedFile] = field(default_factory=dict)
    changed: set[bytes] = field(default_factory=set)
    """The files and symlinks that were there, and are now different or gone."""
    removed_folders: set[bytes] = field(default_factory=set)

    def note(self, path: bytes, old: ComparedFile | None, new: ComparedFile | None, removes_folder: bool) -> None:
        """Takes in one change. For `old` and `new`, a folder counts as nothing."""
        if b".git" in path.lower().split(b"/"):
            return
        if removes_folder:
            self.removed_folders.add(path)
        if old is not None:
            self.changed.add(old.path)
            if new is None:
                self.deleted[old.path] = old
        elif new is not None:
            self.added[new.path] = new

    def orphaned_folders(self, other: MergeSide) -> set[bytes]:
        """The folders that this side removed, and in which the other has put a file."""
        return self.removed_folders & {parent_of(path) for path in other.added}

    def contested(self, other: MergeSide) -> set[bytes]:
        """The files that this side deleted, where it matters to a merge whether they were renamed."""
        if not self.added:
            return set()
        folders = self.orphaned_folders(other)
        contested = self.deleted.keys() & other.changed
        if folders:
            contested |= {path for path in self.deleted if is_below(path, folders)}
        return contested


def is_text(content: bytes) -> bool:
    return b"\0" not in content[:8000]


def is_below(path: bytes, folders: Collection[bytes]) -> bool:
    return any(folder in folders for folder in ancestors(path))


def find_renames(side: MergeSide, wanted: Collection[bytes], read_old: Read, read_new: Read) -> dict[bytes, Rename]:
    """By old path. Files that changed as they moved are looked for only if they are `wanted`, since that reads them."""
    if not wanted or not side.added:
        return {}
    deleted = {path: file for path, file in sorted(side.deleted.items()) if file.size or file.is_symlink}
    added = {path: file for path, file in sorted(side.added.items()) if file.size or file.is_symlink}
    renames: dict[bytes, Rename] = {}

    def take(pairs: Iterable[tuple[bytes, Rename]]) -> None:
        for old_path, rename in list(pairs):
            if old_path in deleted and rename.path in added:
                renames[old_path] = rename
                del deleted[old_path]
                del added[rename.path]

    take(_identical(deleted, added))
    take(_alike_with_the_same_name(deleted, added, wanted, read_old, read_new))
    sources = [file for file in deleted.values() if file.path in wanted and _is_comparable(file)]
    take(_most_alike(sources, filter(_is_comparable, added.values()), read_old, read_new))
    return renames


def renamed_folders(side: MergeSide, renames: Mapping[bytes, Rename]) -> dict[bytes, list[bytes]]:
    """Where most files of each removed folder went. That is several places if it was split evenly."""
    votes: defaultdict[bytes, Counter[bytes]] = defaultdict(Counter)
    for old_path, rename in renames.items():
        old = parent_of(old_path)
        new = parent_of(rename.path)
        while old in side.removed_folders:
            votes[old][new] += 1
            if not new or _name(old) != _name(new):
                break
            old = parent_of(old)
            new = parent_of(new)
    return {
        folder: sorted(place for place, count in counts.items() if count == max(counts.values()))
        for folder, counts in votes.items()
    }


def _identical(
    deleted: Mapping[bytes, ComparedFile], added: Mapping[bytes, ComparedFile]
) -> Iterator[tuple[bytes, Rename]]:
    """Among copies, one with the same name is preferred, and then the first."""
    # The inner dictionaries serve as ordered sets of paths.
    copies: defaultdict[tuple[bool, bytes], dict[bytes, None]] = defaultdict(dict)
    for file in deleted.values():
        copies[file.is_symlink, file.identity][file.path] = None
    for file in added.values():
        if unused := copies.get((file.is_symlink, file.identity)):
            first = list(islice(unused, _MAX_COPIES_COMPARED))
            old_path = next((path for path in first if _name(path) == _name(file.path)), first[0])
            del unused[old_path]
            yield old_path, Rename(file.path, 1.0)


def _alike_with_the_same_name(
    deleted: Mapping[bytes, ComparedFile],
    added: Mapping[bytes, ComparedFile],
    wanted: Collection[bytes],
    read_old: Read,
    read_new: Read,
) -> Iterator[tuple[bytes, Rename]]:
    destinations = _with_unique_names(added)
    for name, source in _with_unique_names(deleted).items():
        destination = destinations.get(name)
        if destination and source.path in wanted and _is_comparable(source) and _is_comparable(destination):
            shared = _shared_bytes(_chunks(read_old(source)), _chunks(read_new(destination)))
            similarity = shared / max(source.size, destination.size)
            if similarity >= _ALIKE_WITH_THE_SAME_NAME:
                yield source.path, Rename(destination.path, similarity)


def _most_alike(
    sources: list[ComparedFile], added: Iterable[ComparedFile], read_old: Read, read_new: Read
) -> list[tuple[bytes, Rename]]:
    """Every pair that is alike enough, best first. Past a limit on comparisons, the rest count as new files."""
    if not sources:
        return []
    chunks = {source: _chunks(read_old(source)) for source in sources}
    holders = _by_rare_chunk(chunks)
    smallest = min(file.size for file in sources)
    largest = max(file.size for file in sources)
    pairs = []
    comparisons = 0
    for destination in added:
        if not smallest * _ALIKE <= destination.size <= largest / _ALIKE:
            continue
        its_chunks = _chunks(read_new(destination))
        candidates = {source for chunk in its_chunks.keys() & holders.keys() for source in holders[chunk]}
        comparisons += len(candidates)
        if comparisons > _MAX_COMPARISONS:
            break
        for source in candidates:
            similarity = _shared_bytes(chunks[source], its_chunks) / max(source.size, destination.size)
            if similarity >= _ALIKE:
                pairs.append((source.path, Rename(destination.path, similarity)))

    def rank(pair: tuple[bytes, Rename]) -> tuple[float, bool, bytes, bytes]:
        old_path, rename = pair
        return -rename.similarity, _name(old_path) != _name(rename.path), rename.path, old_path

    return sorted(pairs, key=rank)


def _by_rare_chunk(chunks: Mapping[ComparedFile, Counter[int]]) -> dict[int, list[ComparedFile]]:
    """Lists each file under its rarest chunks: enough of them that a file which has none cannot be alike enough.

    That spares comparing every pair of files that merely share an empty line or a licence.
    """
    frequency = Counter(chunk for counts in chunks.values() for chunk in counts)
    holders = defaultdict(list)
    for file, counts in chunks.items():
        left = counts.total()
        for chunk in sorted(counts, key=frequency.__getitem__):
            if left < file.size * _ALIKE:
                break
            holders[chunk].append(file)
            left -= counts[chunk]
    return dict(holders)


def _chunks(content: bytes) -> Counter[int]:
    """Cuts content into lines of up to 64 bytes, and gives the bytes that each one's hash stands for."""
    if is_text(content):
        content = content.replace(b"\r\n", b"\n")
    return Counter({hash(chunk): len(chunk) * count for chunk, count in Counter(_CHUNK.findall(content)).items()})


def _shared_bytes(one: Counter[int], other: Counter[int]) -> int:
    return sum(min(one[chunk], other[chunk]) for chunk in one.keys() & other.keys())


def _with_unique_names(files: Mapping[bytes, ComparedFile]) -> dict[bytes, ComparedFile]:
    counts = Counter(map(_name, files))
    return {_name(path): file for path, file in files.items() if counts[_name(path)] == 1}


def _is_comparable(file: ComparedFile) -> bool:
    return not file.is_symlink and file.size <= MAX_COMPARED_BYTES


def _name(path: bytes) -> bytes:
    return path.rpartition(b"/")[2]
