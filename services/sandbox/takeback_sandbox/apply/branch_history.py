"""The commits of a new branch: the steps' own if they are kept, and then one that gives it the reviewed tree."""

from __future__ import annotations

import re
from pathlib import Path

from ulid import ULID

from takeback.sandbox.v1.transfer_pb2 import ApplyHeader
from takeback.type.v1.workspace_pb2 import Delivery
from takeback_sandbox.apply.commit_content import admit_content
from takeback_sandbox.git.commit_writing import Commit, Committer, differ_only_in_signatures, write_commits
from takeback_sandbox.git.quarantine import Quarantine, SandboxGit, UndeliverableError, quarantined, revisions
from takeback_sandbox.git.step_commits import Arrangement, arrange, changed_paths, count_commits, list_commits
from takeback_sandbox.host.git_command import GitError, as_owner
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.paths import paths_in_message
from takeback_shared.reasons import Reason
from takeback_shared.text import one_line

_ENDS_IN_TRAILERS = re.compile(r"\n\n([\w-]+: .*\n)+\Z")
_LAST = "last"


def undeliverable_message(resource: str, problem: Exception) -> str:
    return f"The commits in {resource} cannot be kept: {_cause(problem)}."


def _cause(problem: Exception) -> str:
    return one_line(problem.cause, 200) if isinstance(problem, GitError) else str(problem)


class BranchHistory:
    """It writes objects to the repository, and no ref. What it finds goes in `delivery` and `warnings`."""

    def __init__(self, checkout: Path, head: str, header: ApplyHeader, delivery: Delivery, warnings: list[str]) -> None:
        self._git = as_owner(checkout)
        self._head = head
        self._header = header
        self._delivery = delivery
        self._warnings = warnings
        self._committer = Committer.of(self._git)
        self._kept = Arrangement([], needs_merge=False)
        self._commits: list[Commit] = []
        self._unsigned_tip = ""

    @property
    def has_kept_commits(self) -> bool:
        return bool(self._kept.commits)

    def count_squashed(self, sandbox: SandboxGit) -> None:
        """A squash needs nothing of the sandbox's `.git`, so it goes ahead whatever that holds."""
        try:
            with quarantined(self._git.folder, self._head, sandbox) as quarantine:
                self._delivery.squashed_commit_count = count_commits(quarantine, sandbox.history.head)
        except (UndeliverableError, GitError) as problem:
            self._warnings.append(
                f"Any commits in {self._delivery.resource} were squashed uncounted: {_cause(problem)}."
            )

    def keep(self, sandbox: SandboxGit, tree: str, to_push: bool) -> None:
        try:
            with quarantined(self._git.folder, self._head, sandbox) as quarantine:
                self._keep(quarantine, sandbox, tree, to_push)
        except UndeliverableError as problem:
            raise FailedPreconditionError(
                Reason.COMMITS_NOT_DELIVERABLE,
                f"{undeliverable_message(self._delivery.resource, problem)} "
                "If a step caused that, roll it back. Or apply without `keep_commits`.",
            ) from None

    def complete(self, tree: str, message: str) -> None:
        """Adds the last commit, unless the steps' own leave nothing for it."""
        self._commits = list(self._kept.commits)
        parents = [commit.commit_id for commit in self._commits[-1:]]
        if self._head and (self._kept.needs_merge or not parents):
            parents.append(self._head)
        if not self._commits or self._kept.needs_merge or self._commits[-1].tree != tree:
            name, email, _ = self._committer
            date = f"{int(ULID.from_str(self._header.checkpoint_id).timestamp)} +0000"
            text = _with_applier(message, self._header.options.applied_by).encode()
            self._commits.append(Commit(_LAST, tuple(parents), tree, name, email, date, date, text))
        self._delivery.commit_count = len(self._commits)
        self._unsigned_tip = write_commits(self._git, self._commits, self._committer, signed=False)

    def is_at(self, tip: str) -> bool:
        """Whether an existing branch is what an earlier try of this Apply made. No two signatures need be equal."""
        if tip == self._unsigned_tip:
            return True
        return self._committer.signs and differ_only_in_signatures(self._git, tip, self._unsigned_tip, self._head)

    def final_tip(self) -> str:
        if self._committer.signs:
            return write_commits(self._git, self._commits, self._committer, signed=True)
        return self._unsigned_tip

    def _keep(self, quarantine: Quarantine, sandbox: SandboxGit, tree: str, to_push: bool) -> None:
        listed = list_commits(quarantine, sandbox.history.head)
        self._kept = arrange(quarantine, sandbox.history, listed)
        if not self._kept.commits:
            return
        delivered = [commit for commit in listed if commit.commit_id not in quarantine.undone]
        changed = [each for commit in delivered for each in changed_paths(quarantine.git, commit)]
        admit_content(quarantine, sandbox, changed, to_push)
        tip = write_commits(quarantine.git, self._kept.commits, self._committer, signed=False)
        packs = self._git.line("rev-parse", "--path-format=absolute", "--git-path", "objects/pack")
        lacking = revisions(tip, [self._head, *quarantine.ref_tips])
        quarantine.borrowing_real()("pack-objects", "--revs", "--quiet", "--non-empty", f"{packs}/pack", stdin=lacking)
        self._delivery.kept_commit_count = len(self._kept.commits)
        self._warn({each.path for each in changed}, tree)

    def _warn(self, committed: set[bytes], tree: str) -> None:
        resource = self._delivery.resource
        start = self._head or self._git("hash-object", "-t", "tree", "--stdin").decode().strip()
        in_the_end = self._git("diff-tree", "-r", "-z", "--no-renames", "--name-only", start, tree).split(b"\0")
        if passing := sorted(committed.difference(in_the_end)):
            self._warnings.append(
                f"The commits in {resource} change {paths_in_message(passing)}, which the branch as a whole does not. "
                "That stays in its history."
            )
        if self._kept.needs_merge:
            self._warnings.append(
                f"HEAD of {resource} has moved, and the commits could not be put on top of it. "
                "The branch's last commit merges it."
            )


def _with_applier(message: str, applied_by: str) -> str:
    text = message.rstrip("\n") + "\n"
    if not applied_by:
        return text
    gap = "" if _ENDS_IN_TRAILERS.search(text) else "\n"
    return f"{text}{gap}Takeback-Applied-By: {one_line(applied_by, 200)}\n"
