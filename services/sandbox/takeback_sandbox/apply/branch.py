"""The new branch that an Apply creates, in a checkout or at a URL."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from takeback_sandbox.git.remote import Remote
from takeback_sandbox.host.git_command import Git, as_owner
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason


@dataclass(frozen=True)
class PendingBranch:
    """A branch that is yet to be created, or may have been."""

    resource: ResolvedResource
    name: str
    commit: str
    checkout: Path

    def tip(self) -> str:
        if self.resource.is_url:
            return Remote.of(self.resource).tip_of(self._ref)
        return as_owner(self.checkout).commit_at(self._ref)

    def create(self) -> None:
        """Fails if the branch exists."""
        if self.resource.is_url:
            self._push(f"--force-with-lease={self._ref}:", f"{self.commit}:{self._ref}")
        else:
            as_owner(self.checkout)("update-ref", "-m", "takeback: apply", self._ref, self.commit, "")

    def retract(self) -> None:
        """Deletes the branch, if it still is at this commit."""
        if self.resource.is_url:
            self.checkout.mkdir(parents=True, exist_ok=True)
            Git(self.checkout)("init", "--quiet", "--template=")
            self._push(f"--force-with-lease={self._ref}:{self.commit}", f":{self._ref}")
        else:
            as_owner(self.checkout)("update-ref", "-d", self._ref, self.commit)

    @property
    def _ref(self) -> str:
        return f"refs/heads/{self.name}"

    def _push(self, lease: str, refspec: str) -> None:
        flags = ("--quiet", "--no-verify", "--no-follow-tags", "--recurse-submodules=no", lease)
        Remote.of(self.resource).push(self.checkout, flags, refspec)


def check_branch_name(name: str) -> None:
    plain = name.isprintable() and not name.startswith("-") and name != "HEAD"
    if not plain or Git(Path("/")).attempt("check-ref-format", f"refs/heads/{name}", accept=(0, 1)).returncode:
        raise InvalidArgumentError(Reason.INVALID_BRANCH, f"{name!r} is not a valid branch name. Choose another.")
