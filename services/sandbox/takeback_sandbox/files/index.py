"""The stat index: what each path of a folder held when last looked at, and which paths have changed since a token."""

from __future__ import annotations

import os
import secrets
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from blake3 import blake3

from takeback_sandbox.entries import FILE, FOLDER, Entry, Listed, Listing, Scope, join
from takeback_sandbox.errors import path_failed
from takeback_sandbox.files import walk
from takeback_sandbox.files.clock import file_clock
from takeback_sandbox.files.folder import SPECIAL, Folder
from takeback_sandbox.files.index_file import Record, SavedIndex, read_index, write_index
from takeback_sandbox.files.workers import FileWorkers
from takeback_shared.paths import parent_of

# The fields of a `Record`.
_KIND: Final = 0
_MODE: Final = 1
_DATA: Final = 3
_TIME: Final = 4
_SIGNATURE: Final = 5
_LINKED: Final = 6
_RECORDED: Final = 5
"""How many of a record's first fields a checkpoint keeps."""
_NOT_SEEN: walk.Seen = (0, b"", False, 0)

Reader = Callable[[list[tuple[bytes, int]]], list[Entry | None]]
"""Takes paths with their `st_mode`, and returns what each holds."""


@contextmanager
def readable() -> Iterator[None]:
    try:
        yield
    except walk.UnreadableError as failure:
        path, number = failure.args
        raise path_failed("read", path, OSError(number, "")) from None


class Index:
    def __init__(self, top: Path, scope: Scope, workers: FileWorkers) -> None:
        self.top = os.fsencode(top)
        self.scope = scope
        self.folders: dict[bytes, dict[bytes, Record]] = {b"": {}}
        self.skipped: set[bytes] = set()
        self.excluded: set[bytes] = set()
        """The outermost excluded paths that were seen. Some may be gone."""
        self.has_unwatched = False
        """Whether an excluded folder or hard link is present, through which a file could change unreported."""
        self.touched: set[bytes] = set()
        """Every path whose entry or time has changed since the index was loaded."""
        self.last_read: set[bytes] = set()
        """The files that were read since the caller last cleared this."""
        self._previous: dict[bytes, Record | None] = {}
        self._workers = workers
        self._digests: dict[bytes, bytes] = {}
        self._state = ""
        self._timed_state = ""
        self._saved_in: Path | None = None
        self._nonce = secrets.token_hex(8)
        self._version = 0
        self._oldest_version = 0
        self._changed: dict[bytes, int] = {}

    def load(self, file: Path) -> bool:
        """Starts from a saved index, if there is a usable one. It may be out of date: signatures tell."""
        saved = read_index(file)
        if saved is None:
            return False
        self.folders, self._digests, self._state, self._timed_state = saved
        self._saved_in = file
        return True

    def save(self, file: Path) -> None:
        """Saves it, unless it is still as it was loaded from there."""
        if self._saved_in == file:
            return
        write_index(file, SavedIndex(self.folders, self._digests, self._state, self._timed_state))

    def start_from(self, other: Index) -> None:
        """Takes over another index's records, for a folder that holds the same."""
        self.folders = {path: dict(records) for path, records in other.folders.items()}
        self._state = other._state
        self._timed_state = other._timed_state

    def entry(self, path: bytes) -> Entry | None:
        record = self._record(path)
        return None if record is None else Entry._make(record[:_TIME])

    def listed(self, path: bytes) -> Listed:
        record = self._record(path)
        return Listed(path, None) if record is None else _listed(path, record)

    def listing(self, top: bytes = b"") -> Listing:
        """Every path, or one path and all that is in it."""
        listing = [self.listed(top)] if self.entry(top) else []
        for folder in self._folders_in([top] if top in self.folders else []):
            listing += [_listed(join(folder, name), record) for name, record in self.folders[folder].items()]
        return listing

    def paths(self) -> Iterator[bytes]:
        for folder, records in self.folders.items():
            yield from (join(folder, name) for name in records)

    def previous(self, path: bytes) -> Listed:
        """What a path held at the last `forget_previous`."""
        record = self._previous.get(path, self._record(path))
        return Listed(path, None) if record is None else _listed(path, record)

    def previous_listing(self) -> Listing:
        """The same, of each path that has changed since."""
        return [self.previous(path) for path in self._previous]

    def forget_previous(self) -> None:
        self._previous.clear()

    def has_same(self, path: bytes, other: Index) -> bool:
        """Whether both have the same entry and time there."""
        return _recorded(self._record(path)) == _recorded(other._record(path))

    def not_vouched_for(self, folder: bytes, names: Iterable[bytes]) -> set[bytes]:
        """Those of a folder's names that it lacks, or that must be read again even if their stamps stay the same."""
        records = self.folders.get(folder, {})
        return {
            name
            for name in names
            if not (record := records.get(name)) or not (record[_SIGNATURE] or record[_KIND] == FOLDER)
        }

    def is_linked(self, path: bytes) -> bool:
        record = self._record(path)
        return record is not None and record[_LINKED]

    def linked(self) -> Iterator[bytes]:
        """The files that have other hard links."""
        for folder, records in self.folders.items():
            yield from (join(folder, name) for name, record in records.items() if record[_LINKED])

    def state(self) -> str:
        """A name that is the same for the same entries, wherever they are."""
        if not self._state:
            hasher = blake3()
            for folder, records in sorted(self.folders.items()):
                lines = (
                    b"%b\0%d %d %b\0" % (name, record[_KIND], record[_MODE], record[_DATA])
                    for name, record in sorted(records.items())
                )
                hasher.update(b"%b\0%d\0%b" % (folder, len(records), b"".join(lines)))
            self._state = hasher.hexdigest()
        return self._state

    def timed_state(self) -> str:
        """A name that is the same for the same entries with the same times."""
        if not self._timed_state:
            hasher = blake3(self.state().encode())
            for _, records in sorted(self.folders.items()):
                hasher.update(b"".join(b"%d\0" % records[name][_TIME] for name in sorted(records)))
            self._timed_state = hasher.hexdigest()
        return self._timed_state

    @property
    def token(self) -> str:
        return f"{self._nonce}.{self._version}"

    def changes_since(self, token: str) -> Listing | None:
        """None if the token is unknown. Presenting one proves that it was stored, so older changes are dropped."""
        nonce, _, number = token.partition(".")
        if nonce != self._nonce or not number.isdecimal() or not self._oldest_version <= int(number) <= self._version:
            return None
        self._oldest_version = int(number)
        self._changed = {path: version for path, version in self._changed.items() if version > self._oldest_version}
        return [self.listed(path) for path in self._changed]

    def mark(self, path: bytes) -> None:
        self._version += 1
        self._changed[path] = self._version
        self._state = ""
        self._timed_state = ""
        self.touched.add(path)

    def put(self, path: bytes, entry: Entry | None, seen: walk.Seen = _NOT_SEEN) -> None:
        """Records what a path holds. Does nothing if its parent is not a folder."""
        folder, _, name = path.rpartition(b"/")
        records = self.folders.get(folder)
        if records is None:
            return
        self._digests.pop(folder, None)
        self._saved_in = None
        self.skipped.discard(path)
        if entry == SPECIAL:
            self.skipped.add(path)
            entry = None
        old = records.pop(name, None)
        new = None
        if entry is not None:
            _, signature, linked, modify_time = seen
            new = (*entry, modify_time if entry.kind == FILE else 0, signature, linked)
            records[name] = new
        if _recorded(old) != _recorded(new):
            self._previous.setdefault(path, old)
            self.mark(path)
        if entry is not None and entry.kind == FOLDER:
            self.folders.setdefault(path, {})
        elif old is not None and old[_KIND] == FOLDER:
            self._drop_folder(path)

    def scan(self, tops: Sequence[bytes] = (b"",)) -> None:
        """Looks at every path from these folders down, and reads the files that no signature vouches for."""
        self.scan_with(self._read, tops)

    def scan_with(self, read: Reader, tops: Sequence[bytes] = (b"",)) -> None:
        """The same, with another way to read. It is called once, when the index has the folders that were found."""
        tops = [top for top in tops if top in self.folders]
        if not tops:
            return
        listings, excluded = self._list(tops)
        if tops == [b""]:
            self.excluded.clear()
            self.has_unwatched = False
        for path, seen in excluded.items():
            self._note_excluded(path, seen)
        self.skipped = {path for path in self.skipped if parent_of(path) not in listings}
        found: list[tuple[bytes, walk.Seen | None]] = []
        for folder, listing in listings.items():
            gone = self.folders.get(folder, {}).keys() - listing.children.keys()
            found += [(join(folder, name), None) for name in gone]
            found += [(join(folder, name), seen) for name, seen in listing.children.items()]
        self._take(found, read)
        for folder, listing in listings.items():
            if listing.digest and folder in self.folders:
                self._digests[folder] = listing.digest
                self._saved_in = None

    def trust_new_copy(self) -> None:
        """For a copy that nothing else can have written to yet. Its first scan then takes in only what has changed."""
        sizes = Counter({folder: len(records) for folder, records in self.folders.items()})
        calls = [(self.top, share) for share in self._workers.share_out(sizes)]
        with readable():
            for digests in self._workers.call(sizes.total(), walk.digest_folders, calls):
                self._digests.update(digests)
        self._saved_in = None

    def distrust(self, paths: Iterable[bytes]) -> None:
        """Has these files read again, whatever their signatures say: a write through `mmap` may leave no stamp."""
        for path in paths:
            folder, _, name = path.rpartition(b"/")
            if record := self._record(path):
                self.folders[folder][name] = (*record[:_RECORDED], b"", record[_LINKED])
                self._digests.pop(folder, None)

    def update(self, paths: Iterable[bytes]) -> bool:
        """Looks at just these paths.

        Returns whether other paths may be affected: one of these has or had other hard links, or is a folder that
        its owner is shut out of.
        """
        found: list[tuple[bytes, walk.Seen | None]] = []
        clock = file_clock()
        affects_others = False
        with readable(), Folder(self.top) as folder:
            for path in sorted(paths):
                with walk.reporting_unreadable(path):
                    status = folder.stat(path)
                if self.is_linked(path):
                    affects_others = True
                if status is None:
                    found.append((path, None))
                    continue
                seen = walk.seen(status, clock)
                mode, _, is_linked, _ = seen
                if is_linked or _is_shut(mode):
                    affects_others = True
                if self.scope.leaves_out(path, mode):
                    self._note_excluded(path, seen)
                    found.append((path, None))
                else:
                    walk.check_length(path)
                    found.append((path, seen))
        self._take(found, self._read)
        return affects_others

    def _note_excluded(self, path: bytes, seen: walk.Seen) -> None:
        mode, _, linked, _ = seen
        self.excluded.add(path)
        if linked or stat.S_ISDIR(mode):
            self.has_unwatched = True

    def _list(self, tops: list[bytes]) -> tuple[dict[bytes, walk.FolderListing], dict[bytes, walk.Seen]]:
        """A whole scan is shared out by top-level folder. Deeper down, a symlink could have taken a parent's place."""
        whole = tops == [b""]
        folders = list(self.folders if whole else self._folders_in(tops))
        known = {folder: self._digests[folder] for folder in folders if folder in self._digests}
        sizes = Counter[bytes]()
        for folder in folders:
            sizes[folder.partition(b"/")[0]] += len(self.folders[folder])
        shares = self._workers.share_out(sizes) if whole else [tops]
        starts = frozenset(start for share in shares for start in share)
        with readable():
            calls = [(self.top, share, starts, self.scope, known) for share in shares]
            results = self._workers.call(sizes.total(), walk.list_tree, calls)
        listings = {folder: listing for found, _ in results for folder, listing in found.items()}
        excluded = {path: seen for _, left_out in results for path, seen in left_out.items()}
        return dict(sorted(listings.items())), excluded

    def _read(self, paths: list[tuple[bytes, int]]) -> list[Entry | None]:
        return self._workers.map(walk.read_entries, self.top, over=paths)

    def _take(self, found: list[tuple[bytes, walk.Seen | None]], read: Reader) -> None:
        """Takes in what was seen, parents first."""
        stale: list[tuple[bytes, walk.Seen]] = []
        for path, seen in found:
            if seen is None:
                self.put(path, None)
                continue
            mode, signature, _, _ = seen
            record = self._record(path)
            if stat.S_ISDIR(mode):
                if record is None or record[_KIND] != FOLDER or record[_MODE] != stat.S_IMODE(mode):
                    self.put(path, Entry(FOLDER, stat.S_IMODE(mode), 0, b""))
            elif not (signature and record and record[_SIGNATURE] == signature):
                if record is not None and record[_KIND] == FOLDER:
                    self.put(path, None)
                if parent_of(path) in self.folders:
                    stale.append((path, seen))
        with readable():
            entries = read([(path, mode) for path, (mode, _, _, _) in stale])
        for (path, seen), entry in zip(stale, entries, strict=True):
            self.put(path, entry, seen)
            self.last_read.add(path)

    def _record(self, path: bytes) -> Record | None:
        folder, _, name = path.rpartition(b"/")
        records = self.folders.get(folder)
        return None if records is None else records.get(name)

    def _folders_in(self, tops: Iterable[bytes]) -> Iterator[bytes]:
        """These folders and all below them."""
        waiting = list(tops)
        while waiting:
            folder = waiting.pop()
            waiting += [join(folder, name) for name, record in self.folders[folder].items() if record[_KIND] == FOLDER]
            yield folder

    def _drop_folder(self, top: bytes) -> None:
        for folder in self._folders_in([top]):
            self._digests.pop(folder, None)
            for name, record in self.folders.pop(folder).items():
                self._previous.setdefault(join(folder, name), record)
                self.mark(join(folder, name))
        self.skipped = {path for path in self.skipped if not path.startswith(top + b"/")}


def _recorded(record: Record | None) -> tuple[object, ...] | None:
    return None if record is None else record[:_RECORDED]


def _listed(path: bytes, record: Record) -> Listed:
    return Listed(path, Entry._make(record[:_TIME]), record[_TIME])


def _is_shut(mode: int) -> bool:
    return stat.S_ISDIR(mode) and mode & 0o500 != 0o500
