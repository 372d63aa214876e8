"""The git commits that a plan's steps have made."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from takeback.type.v1.commit_pb2 import Commit, CommitPath, CommitsPiece


@dataclass
class StepCommit:
    commit: Commit
    paths: list[CommitPath] = field(default_factory=list)
    """Where it differs from its first parent."""
    patch: bytearray = field(default_factory=bytearray)
    """That difference, if it was asked for."""

    @property
    def subject(self) -> str:
        return self.commit.message.partition("\n")[0]


@dataclass
class StepCommits:
    """What `Review.commits` returns."""

    commits: list[StepCommit] = field(default_factory=list)
    """Oldest first. Those whose `commit.undone` is set are not delivered."""
    problems: list[str] = field(default_factory=list)
    """Why an Apply with `keep_commits` would be refused, one line each."""

    @classmethod
    def from_pieces(cls, pieces: Iterable[CommitsPiece]) -> StepCommits:
        found = cls()
        for piece in pieces:
            if piece.problem:
                found.problems.append(piece.problem)
            elif piece.HasField("commit"):
                found.commits.append(StepCommit(piece.commit))
            else:
                found.commits[-1].paths += piece.paths
                found.commits[-1].patch += piece.patch
        return found
