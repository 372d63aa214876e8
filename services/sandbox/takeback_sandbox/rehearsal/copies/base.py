"""A base: the data folder of a copy as it was seeded. It never changes, and many plans can share it."""

from __future__ import annotations

import functools
import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from blake3 import blake3

from takeback_sandbox.entries import FILE, FOLDER, Entry, Owner
from takeback_sandbox.files.folder import hash_file
from takeback_sandbox.host.reflinks import clone
from takeback_shared.db.stored import Stored

ABOUT = "about.json"
FOLDER_ENTRY = Entry(FOLDER, 0o700, 0, b"")
_MANIFEST = "manifest.json"


class About(Stored):
    """It lies beside the data folder, and so is in checkpoints too."""

    token: str
    """Tells two copies apart that are otherwise described alike."""
    key: str
    """Names what was copied, and for whom."""
    generation: int
    schema_fingerprint: str
    seed_time: int
    major: int
    database: str
    role: str
    port: int
    log_start: int
    highest_table: int
    settings: dict[str, str]
    """Those that were set for the database."""
    schema_only: bool


def id_of(about: bytes) -> str:
    return blake3(about).hexdigest(16)


def file_entry(path: Path) -> Entry:
    with path.open("rb") as file:
        return Entry(FILE, 0o600, *hash_file(file))


@dataclass(frozen=True)
class Base:
    folder: Path
    about: About

    @classmethod
    def at(cls, folder: Path) -> Base:
        """Raises FileNotFoundError if it is not there."""
        return cls(folder.resolve(), About.decode((folder / "files" / ABOUT).read_bytes(), "A rehearsal copy"))

    @property
    def base_id(self) -> str:
        return self.folder.name

    @property
    def files(self) -> Path:
        return self.folder / "files"

    @functools.cached_property
    def entries(self) -> dict[bytes, Entry]:
        """By path inside `files`, each folder before what it holds."""
        rows = json.loads((self.folder / _MANIFEST).read_text())
        return {path.encode(): Entry(kind, mode, size, bytes.fromhex(data)) for path, kind, mode, size, data in rows}

    def copy_to(self, files: Path, owner: Owner) -> None:
        make_folder(files, owner)
        for path, entry in self.entries.items():
            target = files / os.fsdecode(path)
            if entry.kind == FOLDER:
                make_folder(target, owner)
                continue
            with (self.files / os.fsdecode(path)).open("rb") as original, target.open("wb") as copy:
                if not clone(original.fileno(), copy.fileno()):
                    shutil.copyfileobj(original, copy, 1 << 20)
            hand_over(target, owner)


def make_folder(path: Path, owner: Owner) -> None:
    path.mkdir(0o700, parents=True)
    hand_over(path, owner)


def hand_over(path: Path, owner: Owner) -> None:
    if owner is not None:
        os.chown(path, *owner)


def list_files(files: Path) -> dict[bytes, Entry]:
    """Of a new data folder. A link could only have come from code in the dump, and is removed."""
    entries = {}
    for path in sorted(files.rglob("*")):
        if path.is_symlink() or not (path.is_dir() or path.is_file()):
            path.unlink()
        else:
            entries[bytes(path.relative_to(files))] = FOLDER_ENTRY if path.is_dir() else file_entry(path)
    return entries


def write_manifest(folder: Path, entries: Mapping[bytes, Entry]) -> None:
    rows = [(path.decode(), entry.kind, entry.mode, entry.size, entry.data.hex()) for path, entry in entries.items()]
    (folder / _MANIFEST).write_text(json.dumps(sorted(rows)))
