"""The content store: immutable packs, in a folder or an S3 bucket."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from takeback_shared.errors import UnavailableError
from takeback_shared.ids import is_id
from takeback_shared.settings import SettingsError

_SUFFIX = ".pack"
_READ_ACROSS_GAPS_OF = 64 << 10


class PackFile(NamedTuple):
    pack_id: str
    length: int
    write_time: int


class Packs:
    """Packs in a store where an object is durable once it has been put."""

    def __init__(self, store: LocalStore | S3Store) -> None:
        self._store = store

    def write(self, pack_id: str, data: bytes) -> None:
        with _reaching():
            # One request, since a multipart upload that is cut short leaves parts that no listing shows.
            obstore.put(self._store, pack_id + _SUFFIX, data, use_multipart=False)

    def length(self, pack_id: str) -> int:
        """Zero if the pack is missing."""
        with _reaching(), suppress(FileNotFoundError):
            return obstore.head(self._store, pack_id + _SUFFIX)["size"]
        return 0

    def read(self, pack_id: str, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        """Reads each (start, length). What lies beyond the pack's end comes back empty."""
        # obstore panics on a range that starts beyond the end, so the length is asked for first.
        end = self.length(pack_id)
        whole = [span for span in spans if sum(span) <= end]
        found: dict[tuple[int, int], bytes] = {}
        if whole:
            starts, lengths = zip(*whole, strict=True)
            with _reaching(), suppress(FileNotFoundError):
                parts = obstore.get_ranges(
                    self._store, pack_id + _SUFFIX, starts=starts, lengths=lengths, coalesce=_READ_ACROSS_GAPS_OF
                )
                found = {span: part.to_bytes() for span, part in zip(whole, parts, strict=True)}
        return [found.get(span, b"") for span in spans]

    def files(self) -> Iterator[PackFile]:
        with _reaching():
            for page in obstore.list(self._store):
                for item in page:
                    if is_id(pack_id := item["path"].removesuffix(_SUFFIX)) and pack_id != item["path"]:
                        yield PackFile(pack_id, item["size"], int(item["last_modified"].timestamp() * 1e6))

    def delete(self, pack_id: str) -> None:
        with _reaching(), suppress(FileNotFoundError):
            obstore.delete(self._store, pack_id + _SUFFIX)


class FolderPacks(Packs):
    """obstore writes `NAME#1` and renames it. It syncs nothing, and neither lists nor deletes what a crash left."""

    def __init__(self, folder: Path) -> None:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        _sync(folder.parent)
        _sync(folder.parent.parent)
        super().__init__(LocalStore(folder))
        self._folder = folder

    def write(self, pack_id: str, data: bytes) -> None:
        super().write(pack_id, data)
        with _reaching():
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


def open_packs(url: str, default: Path, s3_options: dict[str, str]) -> Packs:
    if not url:
        return FolderPacks(default)
    if url.startswith("/"):
        return FolderPacks(Path(url))
    if not url.startswith("s3://"):
        raise SettingsError("content_url", "it must be an absolute folder or s3://BUCKET/PREFIX")
    plain = s3_options.get("endpoint", "").startswith("http://")
    try:
        return Packs(S3Store.from_url(url, config=s3_options, client_options={"allow_http": plain}))  # type: ignore[arg-type]
    except BaseError as failure:
        raise SettingsError("content_url", _first_line(failure)) from None


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (BaseError, FileNotFoundError) as failure:
        for code in (errno.ENOSPC, errno.EDQUOT):
            if f"(os error {code})" in str(failure):
                raise OSError(code, os.strerror(code)) from None
        raise UnavailableError(
            "CONTENT_STORE_UNAVAILABLE", f"The content store failed ({_first_line(failure)}). Check it, then try again."
        ) from None


def _first_line(failure: Exception) -> str:
    return str(failure).partition("\n")[0]
