"""A repository that is reached by URL, and the service's own checkout of it."""

from __future__ import annotations

from pathlib import Path

from takeback_sandbox.git.command import Git, GitError
from takeback_sandbox.locations import redacted
from takeback_sandbox.problems import unreachable


class Remote:
    """The URL may hold a password, so it is given with each command and never written to a config file."""

    def __init__(self, location: str) -> None:
        self.url, _, branch = location.partition("#")
        self._ref = f"refs/heads/{branch}" if branch else "HEAD"

    def tip_of(self, ref: str) -> str:
        """The commit that a ref names there. Empty if there is no such ref."""
        try:
            lines = Git(Path("/"))("ls-remote", "--", self.url, ref).decode(errors="replace").splitlines()
        except GitError as failure:
            raise unreachable(redacted(self.url), failure.cause) from None
        return next((line.split()[0] for line in lines if line.split()[1] == ref), "")

    def check(self) -> str:
        if not (tip := self.tip_of(self._ref)):
            raise unreachable(redacted(self.url), f"it has no commit on {self._ref}; name a branch as URL#branch")
        return tip

    def update(self, checkout: Path) -> Path:
        """Makes `checkout` hold the remote's present tip. The caller holds its lock."""
        git = Git(checkout)
        for stale in [*checkout.glob(".git/*.lock"), *checkout.glob(".git/refs/**/*.lock")]:
            stale.unlink()
        # An `init` that was cut short may have made HEAD, but not this. The next one finishes it.
        if not (checkout / ".git/objects/pack").exists():
            checkout.mkdir(exist_ok=True)
            git("init", "--quiet", "--template=", f"--object-format={'sha1' if len(self.check()) == 40 else 'sha256'}")
        try:
            flags = ("--quiet", "--no-recurse-submodules", "--update-shallow")
            git("fetch", *flags, "--", self.url, f"+{self._ref}:refs/remotes/origin/HEAD")
        except GitError as failure:
            raise unreachable(redacted(self.url), failure.cause) from None
        git("checkout", "--quiet", "--force", "--no-recurse-submodules", "--detach", "refs/remotes/origin/HEAD")
        git("clean", "--quiet", "-ffdx")
        return checkout
