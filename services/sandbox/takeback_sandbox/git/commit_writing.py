"""Writes commits in the user's name, and signs them where the user's git does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from takeback_sandbox.host.git_command import Git, GitError
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason


class Commit(NamedTuple):
    """All that is kept of a commit. Any other header, such as a signature made in the sandbox, was never reviewed."""

    commit_id: str
    """The name by which later commits of the same list give it as a parent."""
    parents: tuple[str, ...]
    tree: str
    author_name: str
    author_email: str
    author_date: str
    """As git stores it: seconds since 1970, and a zone."""
    commit_date: str
    message: bytes
    is_existing: bool = False
    """Whether the repository has it on a branch or a tag, so that it stays as it is."""


class Committer(NamedTuple):
    name: str
    email: str
    signs: bool

    @classmethod
    def of(cls, repository: Git) -> Committer:
        return cls(
            name=repository.line("config", "user.name") or "Takeback",
            email=repository.line("config", "user.email") or "takeback@localhost",
            signs=repository.line("config", "--bool", "commit.gpgSign") == "true",
        )


def write_commits(git: Git, commits: Sequence[Commit], committer: Committer, *, signed: bool) -> str:
    """Returns the last one's id. Unless they are signed, the same input gives the same ids."""
    written: dict[str, str] = {}
    for commit in commits:
        if commit.is_existing:
            written[commit.commit_id] = commit.commit_id
        else:
            parents = tuple(written.get(parent, parent) for parent in commit.parents)
            written[commit.commit_id] = _write(git, commit._replace(parents=parents), committer, signed)
    return written[commits[-1].commit_id]


def differ_only_in_signatures(git: Git, one: str, other: str, head: str) -> bool:
    """Compares two commits, and their ancestors that `head` lacks."""

    def account(tip: str) -> bytes:
        fields = "--format=%T%x00%an%x00%ae%x00%ad%x00%cn%x00%ce%x00%cd%x00%B%x00"
        return git("rev-list", "--no-commit-header", "--topo-order", fields, tip, "--not", *filter(None, [head]), "--")

    if not git.commit_at(f"{one}^{{commit}}"):
        return False
    builds_on_head = not head or git.line("merge-base", head, one) == head
    return builds_on_head and account(one) == account(other)


def _write(git: Git, commit: Commit, committer: Committer, signed: bool) -> str:
    identity = {
        "GIT_AUTHOR_NAME": commit.author_name,
        "GIT_AUTHOR_EMAIL": commit.author_email,
        "GIT_AUTHOR_DATE": f"@{commit.author_date}",
        "GIT_COMMITTER_NAME": committer.name,
        "GIT_COMMITTER_EMAIL": committer.email,
        "GIT_COMMITTER_DATE": f"@{commit.commit_date}",
    }
    git = replace(git, env={**git.env, **identity}, settings=(*git.settings, "i18n.commitEncoding=UTF-8"))
    parents = [word for parent in commit.parents for word in ("-p", parent)]
    try:
        made = git("commit-tree", "-S" if signed else "--no-gpg-sign", *parents, commit.tree, stdin=commit.message)
    except GitError as failure:
        if not signed:
            raise
        raise FailedPreconditionError(
            Reason.SIGNING_FAILED,
            f"Git is set to sign commits, and could not ({failure.cause}). Takeback cannot ask for a passphrase, so "
            "unlock the key in your agent, or turn off `commit.gpgSign`. Then apply again.",
        ) from None
    return made.decode().strip()
