"""Takes a sandbox's commits into a scratch repository, where git can read them safely.

A step can have written anything in its `.git`, so git is never pointed at that. Only the object files come, from a
checkpoint: no setting, hook, alternate, replace ref, graft or commit graph. What the sandbox's HEAD needs of them is
then hashed anew and checked as `git fsck --strict` would, on its way into a second scratch repository.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from takeback.sandbox.v1.transfer_pb2 import GitHistory
from takeback_sandbox.git.scratch_files import ScratchFiles, scratch_files
from takeback_sandbox.host.git_command import Git, GitError, as_owner
from takeback_sandbox.sandbox import Content
from takeback_shared.text import one_line

_LOOSE_OBJECT = re.compile(rb"objects/[0-9a-f]{2}/([0-9a-f]{38}|[0-9a-f]{62})")
_PACK = re.compile(rb"objects/pack/[^/]+\.pack")
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_NO_PERSONAL_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
_SETTINGS = (
    f"core.attributesFile={os.devnull}",
    "core.bigFileThreshold=32m",
    "core.fsync=none",
    "core.quotePath=false",
    "pack.threads=1",
    "pack.useSparse=false",
)
# A few small objects can describe a tree of a billion paths.
_LIMITS = (f"--data={1 << 30}", "--cpu=300", "--core=0")


class UndeliverableError(Exception):
    """The commits cannot go on a branch. The message is a phrase that says why."""


@dataclass(frozen=True)
class SandboxGit:
    """What came of one sandbox's `.git`."""

    history: GitHistory
    files: Mapping[bytes, bytes]
    """The content id of each object file, by its path inside `.git`."""
    content: Content

    def copy(self, path: bytes, scratch: ScratchFiles, target: str) -> None:
        with self.content.open(self.files[path]) as source, scratch.create(target) as copy:
            shutil.copyfileobj(source, copy)


@dataclass(frozen=True)
class Quarantine:
    git: Git
    """It has the checked objects, and borrows the real repository's."""
    real: Git
    scratch: ScratchFiles
    head: str
    """The real repository's. Empty if it has no commit yet."""
    known: list[str]
    """That, and the commits that the sandbox started at."""
    ref_tips: list[str]
    undone: set[str]
    """The commits that undone steps have put on the sandbox's HEAD."""

    def borrowing_real(self) -> Git:
        """Git in the real repository, with the checked objects in view."""
        return replace(self.real, env={"GIT_ALTERNATE_OBJECT_DIRECTORIES": _quoted(self.git.folder / "objects")})


def revisions(tip: str, without: Iterable[str]) -> bytes:
    """A range of commits, for git's standard input."""
    return "".join([f"{tip}\n", *(f"^{each}\n" for each in without if each)]).encode()


def object_sizes(git: Git, object_ids: Iterable[str]) -> dict[str, int]:
    """Those that are missing are left out."""
    asked = "".join(f"{each}\n" for each in object_ids).encode()
    lines = git("cat-file", "--batch-check=%(objectname) %(objectsize)", stdin=asked).decode().splitlines()
    return {name: int(size) for name, size in map(str.split, lines) if size != "missing"}


@contextmanager
def quarantined(checkout: Path, head: str, sandbox: SandboxGit) -> Iterator[Quarantine]:
    history = sandbox.history
    spans = [commit for span in history.undone for commit in (span.before, span.after)]
    if history.problem:
        raise UndeliverableError(history.problem)
    if not all(_OBJECT_ID.fullmatch(each) for each in (history.head, *filter(None, [*history.starts, *spans]))):
        raise UndeliverableError("the sandbox's HEAD does not name a commit")
    real = as_owner(checkout)
    known = list(object_sizes(real, filter(None, [head, *history.starts])))
    ref_tips = (
        real("for-each-ref", "--format=%(objectname)", "refs/heads", "refs/tags", "refs/remotes").decode().split()
    )
    wanted = revisions(history.head, [*known, *ref_tips])
    with scratch_files(real.user) as scratch:
        unchecked = _new_repository(scratch, "unchecked", real)
        checked = _new_repository(scratch, "checked", real)
        try:
            _add_object_files(unchecked, scratch, sandbox)
            unchecked("pack-objects", "--revs", "--quiet", "--window=0", f"{scratch.path}/wanted", stdin=wanted)
            with scratch.open(next(scratch.path.glob("wanted-*.pack")).name) as pack:
                checked("index-pack", "--stdin", "--fsck-objects", stdin=pack)
            checked("rev-list", "--objects", "--quiet", "--stdin", stdin=wanted)  # Fails if one is missing.
            undone = _undone_commits(unchecked, history, known)
        except GitError as failure:
            if lost := [start for start in history.starts if start and start not in known]:
                raise UndeliverableError(
                    f"the repository no longer has {lost[0][:12]}, where the plan began, "
                    f"and git does not accept them ({one_line(failure.cause, 200)})"
                ) from None
            raise UndeliverableError(f"git does not accept them ({one_line(failure.cause, 200)})") from None
        yield Quarantine(checked, real, scratch, head, known, ref_tips, undone)


def _git_path(git: Git, name: str) -> Path:
    return Path(git.line("rev-parse", "--path-format=absolute", "--git-path", name))


def _new_repository(scratch: ScratchFiles, name: str, real: Git) -> Git:
    object_format = real.line("rev-parse", "--show-object-format")
    git = Git(scratch.path, _NO_PERSONAL_SETTINGS, real.user, _SETTINGS, _LIMITS)
    git("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}", name)
    with scratch.create(f"{name}/objects/info/alternates") as alternates:
        alternates.write(_quoted(_git_path(real, "objects")).encode() + b"\n")
    if (shallow := _git_path(real, "shallow")).is_file():
        with scratch.create(f"{name}/shallow") as copy:
            copy.writelines(f"{each}\n".encode() for each in _OBJECT_ID.findall(shallow.read_text()))
    folder = scratch.path / name
    return replace(git, folder=folder, env={**git.env, "GIT_DIR": str(folder)})


def _quoted(path: Path) -> str:
    """As git takes a path in a list of them, whatever its characters."""
    return '"' + "".join(f"\\{byte:03o}" for byte in bytes(path)) + '"'


def _add_object_files(git: Git, scratch: ScratchFiles, sandbox: SandboxGit) -> None:
    for path in sandbox.files:
        if _LOOSE_OBJECT.fullmatch(path):
            sandbox.copy(path, scratch, f"{git.folder.name}/{path.decode()}")
        elif _PACK.fullmatch(path):
            sandbox.copy(path, scratch, "incoming")
            with scratch.open("incoming") as pack:
                git("index-pack", "--stdin", stdin=pack)


def _undone_commits(git: Git, history: GitHistory, known: list[str]) -> set[str]:
    """Where `.git` is among a sandbox's ordinary files, an undo has removed them already."""
    found: set[str] = set()
    for span in history.undone:
        made = revisions(span.after, [span.before, *known])
        found.update(git("rev-list", "--ignore-missing", "--stdin", stdin=made).decode().split())
    return found
