"""DescribeCommits: the commits that an Apply with `keep_commits` would deliver. It writes to no resource."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from takeback.sandbox.v1.transfer_pb2 import DescribeCommitsHeader
from takeback.type.v1 import commit_pb2 as pb
from takeback_sandbox.apply.branch_history import undeliverable_message
from takeback_sandbox.files.folder import BLOCK_BYTES
from takeback_sandbox.git.commit_writing import Commit
from takeback_sandbox.git.quarantine import Quarantine, SandboxGit, UndeliverableError, quarantined
from takeback_sandbox.git.step_commits import arrange, changed_paths, list_commits, write_patch
from takeback_sandbox.host.git_command import Git, GitError
from takeback_sandbox.resources.registry import ResourceRegistry
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.strategies.common.private_git import scope_without_git
from takeback_sandbox.strategies.common.real_files import RealFiles
from takeback_sandbox.workspaces.spool import Spool

_PATHS_A_PIECE = 200
_LAST_SECOND_OF_9999 = 253_402_300_799


class CommitReviewer:
    def __init__(self, resources: ResourceRegistry, real_files: RealFiles) -> None:
        self._resources = resources
        self._real_files = real_files

    def describe(self, header: DescribeCommitsHeader, spool: Spool) -> Iterator[pb.CommitsPiece]:
        for history in header.histories:
            resource = self._resources.resolve(history.resource_id)
            sandbox = SandboxGit(history, spool.git_files[history.resource], spool)
            try:
                yield from self._describe_resource(resource, sandbox, header.patches)
            except (UndeliverableError, GitError) as problem:
                yield pb.CommitsPiece(problem=undeliverable_message(history.resource, problem))

    def _describe_resource(
        self, resource: ResolvedResource, sandbox: SandboxGit, with_patches: bool
    ) -> Iterator[pb.CommitsPiece]:
        checkout, head = self._checkout_and_head(resource)
        with quarantined(checkout, head, sandbox) as quarantine:
            commits = list_commits(quarantine, sandbox.history.head)
            for commit in commits:
                yield pb.CommitsPiece(commit=_commit_message(resource.name, commit, quarantine))
                yield from _changes(quarantine, commit, with_patches)
            arrange(quarantine, sandbox.history, commits)

    def _checkout_and_head(self, resource: ResolvedResource) -> tuple[Path, str]:
        """A URL's cache is unlocked again at once, since whoever reads the commits can stall."""
        if not resource.is_url:
            return Path(resource.location), Git(Path(resource.location)).commit_at("HEAD")
        with self._real_files.fetched(resource, scope_without_git(resource)) as (checkout, _):
            return checkout, Git(checkout).commit_at("HEAD")


def _commit_message(resource: str, commit: Commit, quarantine: Quarantine) -> pb.Commit:
    described = pb.Commit(
        resource=resource,
        commit_id=commit.commit_id,
        parent_ids=commit.parents,
        author=f"{commit.author_name} <{commit.author_email}>",
        message=commit.message.decode(errors="replace"),
        undone=commit.commit_id in quarantine.undone,
        existing=commit.is_existing,
    )
    described.author_time.FromSeconds(min(int(commit.author_date.partition(" ")[0] or 0), _LAST_SECOND_OF_9999))
    return described


def _changes(quarantine: Quarantine, commit: Commit, with_patch: bool) -> Iterator[pb.CommitsPiece]:
    paths = [pb.CommitPath(path=each.path, kind=each.kind) for each in changed_paths(quarantine.git, commit)]
    for start in range(0, len(paths), _PATHS_A_PIECE):
        yield pb.CommitsPiece(paths=paths[start : start + _PATHS_A_PIECE])
    if with_patch:
        write_patch(quarantine.git, commit, quarantine.scratch.path / "review.patch")
        with quarantine.scratch.open("review.patch") as patch:
            while data := patch.read(BLOCK_BYTES):
                yield pb.CommitsPiece(patch=data)
