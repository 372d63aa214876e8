"""Lists the commits that steps have made, and arranges them on the real repository's HEAD."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import NamedTuple

from takeback.sandbox.v1.transfer_pb2 import GitHistory
from takeback_sandbox.git.commit_writing import Commit
from takeback_sandbox.git.quarantine import Quarantine, UndeliverableError, object_sizes, revisions
from takeback_sandbox.host.git_command import Git, GitError

MAX_COMMITS = 1000
MAX_COMMIT_BYTES = 64 << 10
_FIELDS = ("%H", "%P", "%T", "%an", "%ae", "%ad", "%cd", "%B")
_KINDS = {"A": "added", "D": "deleted"}


class ChangedPath(NamedTuple):
    path: bytes
    kind: str
    blob: str
    """Empty unless it is now a regular file."""


class Arrangement(NamedTuple):
    commits: list[Commit]
    """Each comes after its parents, and the last is the tip."""
    needs_merge: bool
    """Whether they lack HEAD, which the branch's last commit must then bring in."""


def count_commits(quarantine: Quarantine, tip: str) -> int:
    """Less those that were undone."""
    return len(set(_commit_ids(quarantine.git, tip, quarantine.known)) - quarantine.undone)


def list_commits(quarantine: Quarantine, tip: str) -> list[Commit]:
    """Each comes after its parents."""
    git = quarantine.git
    commit_ids = _commit_ids(git, tip, quarantine.known)
    if len(commit_ids) > MAX_COMMITS:
        raise UndeliverableError(f"there are {len(commit_ids):,}, and the limit is {MAX_COMMITS:,}")
    if max(object_sizes(git, commit_ids).values(), default=0) > MAX_COMMIT_BYTES:
        raise UndeliverableError(f"one has a message of more than {MAX_COMMIT_BYTES >> 10} KiB")
    new = set(_commit_ids(git, tip, [*quarantine.known, *quarantine.ref_tips]))
    options = ("-z", "--topo-order", "--reverse", "--date=raw", "--encoding=UTF-8", f"--format={'%x00'.join(_FIELDS)}")
    values = git("log", *options, "--stdin", stdin=revisions(tip, quarantine.known)).split(b"\0")
    commits = []
    for start in range(0, len(values) - 1, len(_FIELDS)):
        commit_id, parents, tree, name, email, written, committed, message = values[start : start + len(_FIELDS)]
        commit = Commit(
            commit_id=commit_id.decode(),
            parents=tuple(parents.decode().split()),
            tree=tree.decode(),
            author_name=name.decode(errors="replace"),
            author_email=email.decode(errors="replace"),
            author_date=written.decode(),
            commit_date=committed.decode(),
            message=message,
            is_existing=commit_id.decode() not in new,
        )
        commits.append(commit)
    return commits


def changed_paths(git: Git, commit: Commit) -> list[ChangedPath]:
    words = git("diff-tree", "-z", "--raw", *_against_first_parent(commit)).split(b"\0")
    changed = []
    for summary, path in zip(words[:-1:2], words[1::2], strict=True):
        _, mode, _, blob, status = summary.decode().split()
        changed.append(ChangedPath(path, _KINDS.get(status, "modified"), blob if mode.startswith("100") else ""))
    return changed


def write_patch(git: Git, commit: Commit, file: Path, *options: str) -> None:
    git("diff-tree", "--patch", *options, f"--output={file}", *_against_first_parent(commit))


def arrange(quarantine: Quarantine, history: GitHistory, commits: list[Commit]) -> Arrangement:
    """As they are if they build on HEAD. Otherwise as `git rebase` would put them there, or else beside it."""
    git = quarantine.git
    head = quarantine.head
    kept = [commit for commit in commits if commit.commit_id not in quarantine.undone]
    if not kept:
        return Arrangement([], needs_merge=False)
    starts = [start for start in history.starts if start in quarantine.known]
    if all(history.starts) and not any(_is_ancestor(git, start, history.head) for start in starts):
        raise UndeliverableError(
            f"they do not build on {history.starts[0][:12]}, where the plan began, "
            "as a step amended that commit, went back before it or switched to another branch"
        )
    parents = {parent for commit in commits for parent in commit.parents}
    foundations = parents.difference(commit.commit_id for commit in commits)
    is_whole = len(kept) == len(commits)
    head_has_foundations = all(_is_ancestor(git, each, head) for each in foundations)
    if is_whole and head_has_foundations and (not head or _is_ancestor(git, head, history.head)):
        return Arrangement(kept, needs_merge=False)
    if replayed := _replayed(git, kept, head):
        return Arrangement(replayed, needs_merge=False)
    if not is_whole:
        raise UndeliverableError("they cannot be put on HEAD without those of a step that was undone")
    if not head_has_foundations:
        raise UndeliverableError("they cannot be put on HEAD, which no longer has the commit that they build on")
    return Arrangement(kept, needs_merge=True)


def _commit_ids(git: Git, tip: str, without: list[str]) -> list[str]:
    return git("rev-list", "--stdin", stdin=revisions(tip, without)).decode().split()


def _against_first_parent(commit: Commit) -> tuple[str, ...]:
    return ("-r", "--no-renames", "--no-commit-id", "--root", *commit.parents[:1], commit.commit_id)


def _is_ancestor(git: Git, older: str, newer: str) -> bool:
    return bool(newer) and not git.attempt("merge-base", "--is-ancestor", older, newer, accept=(0, 1)).returncode


def _replayed(git: Git, commits: list[Commit], head: str) -> list[Commit]:
    """Empty if one of them conflicts, is a merge, or belongs to another branch."""
    if any(len(commit.parents) > 1 or commit.is_existing for commit in commits):
        return []
    git("read-tree", head or "--empty")
    patch = git.folder / "replayed.patch"
    replayed = []
    for parent, commit in zip(itertools.chain([head], (each.commit_id for each in commits)), commits, strict=False):
        try:
            write_patch(git, commit, patch, "--binary", "--full-index")
            if patch.stat().st_size:
                git("apply", "--cached", "--3way", "--whitespace=nowarn", str(patch))
        except GitError:
            return []
        tree = git.line("write-tree", "--missing-ok")
        replayed.append(commit._replace(parents=(parent,) if parent else (), tree=tree))
    return replayed
