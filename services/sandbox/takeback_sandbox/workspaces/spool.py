"""Receives a stream of changes and their content, whole and checked, before anything is written."""

from __future__ import annotations

import io
import os
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from blake3 import blake3

from takeback.sandbox.v1.transfer_pb2 import ChangeBatch
from takeback.type.v1 import change_pb2 as pb
from takeback_sandbox.entries import FILE, FOLDER, SYMLINK, Change, Entry, FileTime
from takeback_sandbox.files.sparse import write_sparsely
from takeback_sandbox.host.trash import Trash
from takeback_sandbox.sandbox import Incoming
from takeback_shared.errors import DataLossError, FailedPreconditionError, InvalidArgumentError
from takeback_shared.paths import path_in_message
from takeback_shared.reasons import Reason

_IN_MEMORY_BYTES = 16 << 20
# A file of its own would cost a content up to this size more than its bytes do.
_SMALL_BYTES = 1 << 18
_BAD_NAMES = frozenset((b"", b".", b".."))


def _damaged(problem: str) -> DataLossError:
    return DataLossError(Reason.CONTENT_DAMAGED, f"{problem}. Nothing was written. See `takeback checkpoint verify`.")


class _Span(NamedTuple):
    """Where a small content is, in the file that those share."""

    start: int
    length: int


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.changes: dict[str, list[Change]] = defaultdict(list)
        self.ignored_count = 0
        self.inside_git_counts = Counter[str]()
        self.times: dict[str, dict[bytes, FileTime]] = defaultdict(dict)
        self.git_files: dict[str, dict[bytes, bytes]] = defaultdict(dict)
        """For each resource, content ids by their paths inside its `.git`."""
        self._target_changes: dict[str, list[Change]] = defaultdict(list)
        self._ignored: dict[str, set[bytes]] = defaultdict(set)
        self._left_out: dict[tuple[str, bytes], pb.LeftOut.ValueType] = {}
        self._left_out_modes: dict[tuple[str, bytes], int] = {}
        self._held: dict[bytes, bytes | _Span | None] = {}  # None: it has a file of its own.
        self._shared: BinaryIO | None = None
        self._held_bytes = 0
        self._hasher = blake3()
        self._partial = False

    def open(self, content_id: bytes) -> BinaryIO:
        if content_id not in self._held:
            raise _damaged(f"The content {content_id.hex()[:16]} is missing")
        data = self._held[content_id]
        if data is None:
            return (self.folder / content_id.hex()).open("rb")
        if isinstance(data, _Span):
            assert self._shared is not None
            return io.BytesIO(os.pread(self._shared.fileno(), data.length, data.start))
        return io.BytesIO(data)

    def close(self) -> None:
        if self._shared is not None:
            self._shared.close()

    def incoming(self, resource: str) -> Incoming:
        """A resource's changes, less what the checkpoint service marks as left out, as it does in every review."""
        written = []
        staying_folders = []
        for change in self.changes.get(resource, ()):
            left_out = self._left_out.get((resource, change.path))
            bits = self._left_out_modes.get((resource, change.path))
            if left_out == pb.LEFT_OUT_FOLDER_NOT_EMPTY:
                staying_folders.append(change)
            elif left_out:
                continue
            elif change.new is not None and bits:
                written.append(change._replace(new=change.new._replace(mode=change.new.mode & ~bits)))
            else:
                written.append(change)
        return Incoming(
            written,
            content=self,
            times=self.times.get(resource, {}),
            ignored=self._ignored.get(resource, ()),
            staying_folders=staying_folders,
            target_changes=self._target_changes.get(resource, []),
        )

    def receive(self, batches: Iterable[ChangeBatch], with_old: bool, with_ignored: bool) -> None:
        complete = False
        for batch in batches:
            for change in batch.changes:
                if change.ignored and not with_ignored:
                    self.ignored_count += 1
                else:
                    self.changes[change.resource].append(_change(change))
                    self._note_marks(change)
            for change in batch.target_changes:
                self._target_changes[change.resource].append(_change(change))
            for change in batch.git_files:
                self.git_files[change.resource][checked_path(change.path)] = change.new_entry.content_id
            for time in batch.times:
                self.times[time.resource][checked_path(time.path)] = FileTime(time.modify_time_ns, time.exact)
            for piece in batch.pieces:
                self._add(piece)
            complete = batch.complete
        if not complete:
            raise _damaged("The stream of changes broke off")
        if self._shared is not None:
            self._shared.flush()
        self._require_content(with_old)

    def _require_content(self, with_old: bool) -> None:
        for changes in self.changes.values():
            for change in changes:
                if not self._has_content_for(change, with_old):
                    raise _damaged(f"The content of {path_in_message(change.path)} is missing")

    def _has_content_for(self, change: Change, with_old: bool) -> bool:
        _, old, new = change
        if new is None or new.kind != FILE:
            return True
        if with_old and old is not None and old.kind == FILE and old.data not in self._held:
            return False
        return new.data in self._held

    def _note_marks(self, change: pb.Change) -> None:
        if change.ignored:
            self._ignored[change.resource].add(change.path)
        if change.left_out:
            self._left_out[change.resource, change.path] = change.left_out
        if change.left_out == pb.LEFT_OUT_INSIDE_GIT:
            self.inside_git_counts[change.resource] += 1
        if change.left_out_mode:
            self._left_out_modes[change.resource, change.path] = change.left_out_mode

    def _add(self, piece: pb.ContentPiece) -> None:
        data = piece.data
        self._hasher.update(data)
        if piece.last:
            if self._hasher.digest() != piece.content_id:
                raise _damaged(f"The content {piece.content_id.hex()[:16]} does not match its hash")
            self._hasher.reset()
        is_whole = piece.last and not self._partial
        if is_whole and self._held_bytes + len(data) <= _IN_MEMORY_BYTES:
            self._held[piece.content_id] = data
            self._held_bytes += len(data)
        elif is_whole and len(data) <= _SMALL_BYTES:
            self._held[piece.content_id] = self._add_to_shared_file(data)
        else:
            self._add_to_own_file(piece.content_id, data, last=piece.last)

    def _add_to_shared_file(self, data: bytes) -> _Span:
        if self._shared is None:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._shared = (self.folder / "shared").open("w+b")
        span = _Span(self._shared.tell(), len(data))
        self._shared.write(data)
        return span

    def _add_to_own_file(self, content_id: bytes, data: bytes, *, last: bool) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "partial").open("r+b" if self._partial else "wb") as file:
            file.seek(0, io.SEEK_END)
            write_sparsely(file, data)
        self._partial = not last
        if last:
            (self.folder / "partial").rename(self.folder / content_id.hex())
            self._held[content_id] = None


class Spooler:
    def __init__(self, scratch: Path, trash: Trash) -> None:
        self._scratch = scratch
        self._trash = trash

    @contextmanager
    def receiving(self, batches: Iterable[ChangeBatch], *, with_old: bool, with_ignored: bool) -> Iterator[Spool]:
        """`with_old` says that the stream also has the earlier content of each edited file, as a merge needs."""
        spool = Spool(self._scratch / secrets.token_hex(8))
        try:
            with closing(spool):
                spool.receive(batches, with_old, with_ignored)
                yield spool
        finally:
            self._trash.take(spool.folder)


def checked_path(path: bytes) -> bytes:
    if b"\0" in path or not _BAD_NAMES.isdisjoint(path.split(b"/")):
        raise InvalidArgumentError(
            Reason.PATH_OUTSIDE_SANDBOX,
            f"{path_in_message(path)} is not a path inside a resource. Nothing was written.",
        )
    return path


def _change(change: pb.Change) -> Change:
    new = _entry(change.new_entry)
    if new is not None and change.left_out_mode:  # A folder that is worked on in place has these bits already.
        new = new._replace(mode=new.mode | change.left_out_mode & 0o7777)
    return Change(checked_path(change.path), _entry(change.old_entry), new)


def _entry(entry: pb.Entry) -> Entry | None:
    if entry.kind == pb.ENTRY_KIND_UNSPECIFIED:
        return None
    if entry.kind not in (FILE, FOLDER, SYMLINK):
        raise FailedPreconditionError(
            Reason.FORMAT_UNKNOWN, "A path is of a kind that only a newer Takeback knows. Upgrade the sandbox service."
        )
    return Entry(entry.kind, entry.mode & 0o7777, entry.size, entry.content_id or entry.link_target)
