"""The content store: immutable packs, in a folder or an S3 bucket."""

from __future__ import annotations

import errno
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from takeback_checkpoint.store.s3 import Bucket, open_bucket, store_failed
from takeback_shared.errors import SettingsError, UnavailableError
from takeback_shared.ids import is_id, new_id
from takeback_shared.reasons import Reason

_SUFFIX = ".pack"
_READ_ACROSS_GAPS_OF = 64 << 10
_TRUST_SECONDS = 60


class PackFile(NamedTuple):
    pack_id: str
    length: int
    write_time: int


class Packs:
    """Packs in a store where an object is durable once it has been put."""

    def __init__(self, store: LocalStore | S3Store, location: str) -> None:
        self._store = store
        self.location = location
        self._probe_id = new_id()  # One for all probes, so that a store which refuses deletes does not fill up.
        self._probing = threading.Lock()

    def probe(self) -> None:
        """Writes a small pack, reads it back and deletes it. One that a crash leaves is pruned like any orphan."""
        data = os.urandom(32)
        with self._probing:
            self.write(self._probe_id, data)
            found = self.read(self._probe_id, [(0, len(data))])
            self.delete(self._probe_id)
        if found != [data]:
            raise UnavailableError(
                Reason.CONTENT_STORE_UNAVAILABLE,
                f"The content store {self.location} does not give back what was written. Check it, then try again.",
            )

    def write(self, pack_id: str, data: bytes) -> None:
        with _explained_failures():
            # One request, since a multipart upload that is cut short leaves parts that no listing shows.
            obstore.put(self._store, pack_id + _SUFFIX, data, use_multipart=False)

    def length(self, pack_id: str) -> int:
        """Zero if the pack is missing."""
        with _explained_failures(), suppress(FileNotFoundError):
            return obstore.head(self._store, pack_id + _SUFFIX)["size"]
        return 0

    def read(self, pack_id: str, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        """Reads each (start, length). What lies beyond the pack's end comes back empty."""
        # obstore panics on a range that starts beyond the end, so the length is asked for first.
        end = self.length(pack_id)
        whole = [(start, length) for start, length in spans if start + length <= end]
        found: dict[tuple[int, int], bytes] = {}
        if whole:
            starts, lengths = zip(*whole, strict=True)
            with _explained_failures(), suppress(FileNotFoundError):
                parts = obstore.get_ranges(
                    self._store, pack_id + _SUFFIX, starts=starts, lengths=lengths, coalesce=_READ_ACROSS_GAPS_OF
                )
                found = {span: part.to_bytes() for span, part in zip(whole, parts, strict=True)}
        return [found.get(span, b"") for span in spans]

    def files(self) -> Iterator[PackFile]:
        with _explained_failures():
            for page in obstore.list(self._store):
                for item in page:
                    pack_id = item["path"].removesuffix(_SUFFIX)
                    if item["path"].endswith(_SUFFIX) and is_id(pack_id):
                        yield PackFile(pack_id, item["size"], int(item["last_modified"].timestamp() * 1e6))

    def delete(self, pack_id: str) -> None:
        with _explained_failures(), suppress(FileNotFoundError):
            obstore.delete(self._store, pack_id + _SUFFIX)


class FolderPacks(Packs):
    """obstore writes `NAME#1` and renames it. It syncs nothing, and neither lists nor deletes what a crash left."""

    def __init__(self, folder: Path) -> None:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        _sync(folder.parent)
        _sync(folder.parent.parent)
        super().__init__(LocalStore(folder), str(folder))
        self._folder = folder

    def write(self, pack_id: str, data: bytes) -> None:
        super().write(pack_id, data)
        with _explained_failures():
            _sync(self._folder / (pack_id + _SUFFIX))
            _sync(self._folder)

    def files(self) -> Iterator[PackFile]:
        yield from super().files()
        for path in self._folder.glob(f"*{_SUFFIX}#1"):
            with suppress(FileNotFoundError):
                status = path.stat()
                yield PackFile(path.stem, status.st_size, status.st_mtime_ns // 1000)

    def delete(self, pack_id: str) -> None:
        (self._folder / f"{pack_id}{_SUFFIX}#1").unlink(missing_ok=True)
        super().delete(pack_id)


class BucketPacks(Packs):
    """S3 explains no failure of a HEAD request, and answers 404 for a missing bucket too. A listing tells more."""

    def __init__(self, bucket: Bucket, location: str) -> None:
        super().__init__(bucket.store, location)
        self._probe_store = bucket.probe_store
        self._probe_packs = Packs(bucket.probe_store, location)
        self._works_until = 0.0

    def length(self, pack_id: str) -> int:
        try:
            length = super().length(pack_id)
        except UnavailableError:
            self._check_bucket()
            raise
        if not length:
            self._check_bucket()
        return length

    def read(self, pack_id: str, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        found = super().read(pack_id, spans)
        if not any(found):
            self._check_bucket()
        return found

    def probe(self) -> None:
        self._works_until = 0.0
        self._probe_packs.probe()
        self._check_bucket()
        self._works_until = time.monotonic() + _TRUST_SECONDS

    def check_ready(self) -> None:
        """Requests cost money, so a probe that passed is trusted for a while."""
        if time.monotonic() > self._works_until:
            self.probe()

    def _check_bucket(self) -> None:
        """Raises with S3's own explanation if the bucket cannot be listed."""
        with _explained_failures():
            next(obstore.list(self._probe_store, chunk_size=1), None)


def open_packs(url: str, default: Path, s3_options: dict[str, str]) -> Packs:
    if not url:
        return FolderPacks(default)
    if url.startswith("/"):
        return FolderPacks(Path(url))
    if not url.startswith("s3://"):
        raise SettingsError("content_url", "it must be an absolute folder or s3://BUCKET/PREFIX")
    return BucketPacks(open_bucket(url.strip(), s3_options), url.strip())


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _explained_failures() -> Iterator[None]:
    try:
        yield
    except (BaseError, FileNotFoundError) as failure:
        for code in (errno.ENOSPC, errno.EDQUOT):
            if f"(os error {code})" in str(failure):
                raise OSError(code, os.strerror(code)) from None
        raise store_failed(failure) from None
    except BaseException as failure:
        # A panic in obstore is no `Exception`, so it would pass every handler and leave its call unanswered.
        if type(failure).__name__ != "PanicException":
            raise
        raise store_failed(failure) from None
