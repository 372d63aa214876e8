"""A repository that is reached by URL, and the service's own checkout of it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from takeback_sandbox.errors import unreachable
from takeback_sandbox.git.config import as_variables, read_settings
from takeback_sandbox.git.failures import FOR_MISSING_BRANCH, diagnose
from takeback_sandbox.git.filters import read_drivers, running_in
from takeback_sandbox.git.login import Login
from takeback_sandbox.host.git_command import Git, GitError, as_owner
from takeback_sandbox.resources.allowed_locations import AllowedLocations
from takeback_sandbox.resources.location import redacted
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_shared.errors import FailedPreconditionError

_AS_THE_SERVICE = Login()
_SHA1_DIGITS = 40
_TIP = "refs/remotes/origin/HEAD"
_TRUSTING_HOME = Path(__file__).with_name("trusting")
_TRUSTING = f"GIT_CONFIG_GLOBAL={shlex.quote(str(_TRUSTING_HOME / 'git/config'))}"


class Remote:
    """The URL may hold a password, so it is given with each command and never written to a config file."""

    def __init__(self, location: str, login: Login = _AS_THE_SERVICE) -> None:
        self._login = login
        self.url, _, branch = location.partition("#")
        self._ref = f"refs/heads/{branch}" if branch else "HEAD"
        self._folder = Path(unquote(urlsplit(self.url).path)) if self.url.startswith("file://") else None
        # `git upload-pack` runs none of a repository's hooks or commands, whoever owns it.
        self._fetch_options = [f"--upload-pack={_TRUSTING} git upload-pack"] if self._folder else []

    @classmethod
    def of(cls, resource: ResolvedResource) -> Remote:
        credential = resource.definition.credential
        access = resource.access
        secret = access.secrets.login(credential) if credential else b""
        return cls(resource.location, Login(credential, secret, access.is_isolated, access.git_trust))

    def push(self, checkout: Path, flags: Sequence[str], refspec: str) -> None:
        try:
            self._reach(Git(checkout), "push", *flags, *self._push_options(), "--", self.url, refspec)
        except GitError as failure:
            if found := diagnose(failure, self.url, self._login):
                raise GitError("push", found.cause, found.remedy) from None
            raise

    def _reach(self, git: Git, *arguments: str) -> bytes:
        """Runs a command that may call the server."""
        with self._login.given_to(git, self.url) as logged_in:
            return logged_in(*arguments)

    def _unreachable(self, failure: GitError) -> FailedPreconditionError:
        if found := diagnose(failure, self.url, self._login):
            return unreachable(redacted(self.url), found.cause, found.remedy)
        return unreachable(redacted(self.url), failure.cause)

    def _push_options(self) -> list[str]:
        """Root pushes to a folder as its owner: the hooks there are that user's, and the new objects must be too."""
        if self._folder is None:
            return []
        # Git takes the name with or without its ending.
        folder = self._folder if self._folder.exists() else Path(f"{self._folder}.git")
        user = as_owner(folder).user if folder.exists() else None
        if user is None:
            return [f"--receive-pack={_TRUSTING} git receive-pack"]
        uid, gid = user
        identity = f"setpriv --reuid={uid} --regid={gid} --clear-groups"
        return [f'--receive-pack={identity} env -i PATH="$PATH" git receive-pack']

    def tip_of(self, ref: str) -> str:
        """The commit that a ref names there. Empty if there is no such ref."""
        try:
            listing = self._reach(Git(Path("/")), "ls-remote", *self._fetch_options, "--", self.url, ref)
        except GitError as failure:
            raise self._unreachable(failure) from None
        for line in listing.decode(errors="replace").splitlines():
            commit, name, *_ = line.split()
            if name == ref:
                return commit
        return ""

    def check(self) -> str:
        if tip := self.tip_of(self._ref):
            return tip
        if self._ref == "HEAD":
            raise unreachable(redacted(self.url), "it has no commit on HEAD; name a branch as URL#branch")
        raise unreachable(redacted(self.url), f"it has no commit on {self._ref}", FOR_MISSING_BRANCH)

    def update(self, checkout: Path, allowed: AllowedLocations) -> Path:
        """Makes `checkout` hold the remote's present tip. The caller holds its lock, so any of git's is stale."""
        git = Git(checkout)
        for stale in list(checkout.glob(".git/**/*.lock")):
            stale.unlink()
        # An `init` that was cut short may have made HEAD, but not this. The next one finishes it.
        if not (checkout / ".git/objects/pack").exists():
            checkout.mkdir(exist_ok=True)
            object_format = "sha1" if len(self.check()) == _SHA1_DIGITS else "sha256"
            git("init", "--quiet", "--template=", f"--object-format={object_format}")
        try:
            flags = ("--quiet", "--no-recurse-submodules", "--update-shallow", *self._fetch_options)
            self._reach(git, "fetch", *flags, "--", self.url, f"+{self._ref}:{_TIP}")
            if git.commit_at(f"{_TIP}:.lfsconfig"):
                for _, url in read_settings(git, "url$", "--no-includes", "--blob", f"{_TIP}:.lfsconfig"):
                    allowed.check(url)  # The repository names this server, and not the operator.
            # As in a clone, HEAD moves before the files do, and Git LFS finds `.lfsconfig` there.
            git("update-ref", "--no-deref", "HEAD", _TIP)
            with_filters = Git(checkout, self._filter_variables(checkout))
            self._reach(with_filters, "reset", "--quiet", "--hard", "--no-recurse-submodules")
        except GitError as failure:
            raise self._unreachable(failure) from None
        git("clean", "--quiet", "-ffdx")
        return checkout

    def _filter_variables(self, checkout: Path) -> dict[str, str]:
        """Tells Git LFS where to download from, and has a filter's failure count."""
        drivers = read_drivers(Git(checkout))
        as_set_up = [(f"filter.{name}.{kind}", text) for name in drivers for kind, text in drivers[name].items()]
        variables = as_variables([("remote.origin.url", self.url), *as_set_up, *running_in(checkout, drivers)])
        if self._folder and self._folder.exists() and self._folder.stat().st_uid != os.geteuid():
            # Git LFS passes none of git's variables on to the git that finds the folder. This one hides the user's
            # own settings there, which is why the filters are repeated above.
            variables["XDG_CONFIG_HOME"] = str(_TRUSTING_HOME)
        return variables
