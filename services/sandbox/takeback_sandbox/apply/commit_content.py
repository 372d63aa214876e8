"""Holds the files in steps' commits to the user's filters, which a step can have gone around."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import BinaryIO

from takeback_sandbox.files.folder import BLOCK_BYTES
from takeback_sandbox.git.config import as_variables
from takeback_sandbox.git.filters import filters_of, is_lfs, read_drivers, running_in
from takeback_sandbox.git.quarantine import Quarantine, SandboxGit, UndeliverableError, object_sizes
from takeback_sandbox.git.repository import Repository
from takeback_sandbox.git.step_commits import ChangedPath
from takeback_sandbox.host.git_command import Git
from takeback_shared.paths import path_in_message

_MAX_POINTER_BYTES = 1024
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n")


def admit_content(quarantine: Quarantine, sandbox: SandboxGit, changed: Sequence[ChangedPath], to_push: bool) -> None:
    """Checks the files that the real repository lacks, and gives it the Git LFS content that they point to."""
    files = {each for each in changed if each.blob}
    present = object_sizes(quarantine.real, {each.blob for each in files})
    new = sorted(each for each in files if each.blob not in present)
    _require_stored_forms(quarantine, new)
    repository = Repository(quarantine.real.folder)
    for path, name in _lfs_pointers(quarantine.git, {each.blob: each.path for each in new}):
        if to_push:
            raise UndeliverableError(f"one stores {path_in_message(path)} in Git LFS, which is not uploaded to a URL")
        if not repository.has_lfs_object(name):
            _store_in_lfs(quarantine, sandbox, path, name)


def _require_stored_forms(quarantine: Quarantine, files: Sequence[ChangedPath]) -> None:
    """Otherwise a commit could hold in the clear what git-crypt, say, is there to encrypt."""
    git = quarantine.borrowing_real()
    drivers = {name: commands for name, commands in read_drivers(git).items() if not is_lfs(commands)}
    if not drivers:
        return
    git = replace(git, env={**git.env, **as_variables(running_in(git.folder, drivers))})
    filters = filters_of(git, {file.path for file in files})
    for path, _, blob in files:
        if filters.get(path) in drivers:
            working_form = git("cat-file", "--filters", b"--path=" + path, blob)
            if git("hash-object", b"--path=" + path, "--stdin", stdin=working_form).decode().strip() != blob:
                raise UndeliverableError(
                    f"one holds {path_in_message(path)} in another form than the filter {filters[path]!r} stores"
                )


def _lfs_pointers(git: Git, path_by_blob: Mapping[str, bytes]) -> Iterator[tuple[bytes, str]]:
    """Each pointer's path, and the name of what it points to."""
    small = {blob: size for blob, size in object_sizes(git, path_by_blob).items() if size < _MAX_POINTER_BYTES}
    output = git("cat-file", "--batch", stdin="".join(f"{blob}\n" for blob in small).encode())
    start = 0
    for blob, size in small.items():
        start = output.index(b"\n", start) + 1
        if pointer := _LFS_POINTER.match(output, start, start + size):
            yield path_by_blob[blob], pointer[1].decode()
        start += size + 1


def _store_in_lfs(quarantine: Quarantine, sandbox: SandboxGit, path: bytes, name: str) -> None:
    stored_at = f"lfs/objects/{name[:2]}/{name[2:4]}/{name}".encode()
    if stored_at in sandbox.files:
        sandbox.copy(stored_at, quarantine.scratch, "lfs-content")
        with quarantine.scratch.open("lfs-content") as content:
            if _sha256(content) == name:
                content.seek(0)
                quarantine.real("lfs", "clean", stdin=content)
                return
    raise UndeliverableError(f"one points to Git LFS content for {path_in_message(path)} that the sandbox lacks")


def _sha256(file: BinaryIO) -> str:
    digest = hashlib.sha256()
    while block := file.read(BLOCK_BYTES):
        digest.update(block)
    return digest.hexdigest()
