"""Runs git so that no hook runs, nothing prompts, and no inherited variable points it at another repository."""

from __future__ import annotations

import os
import pwd
import re
import subprocess
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from takeback_shared.errors import FailedPreconditionError, ResourceExhaustedError
from takeback_shared.reasons import Reason
from takeback_shared.system.disk_space import is_full

_TIMEOUT_SECONDS = 3600
# How the operator reaches remotes and where their settings are. Every other GIT_ variable is dropped.
_INHERITED = ("GIT_SSH", "GIT_SSL_", "GIT_ASKPASS", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.fsync=committed",  # A receipt is durable, so the commit and the branch that it names must be.
    "core.splitIndex=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "protocol.ext.allow=never",
    # Root reads other users' repositories with commands that run none of their settings, and writes as their owner.
    "safe.directory=*",
)
_WRITING = (
    "init",
    "fetch",
    "reset",
    "checkout-index",
    "read-tree",
    "update-index",
    "write-tree",
    "commit-tree",
    "update-ref",
    "index-pack",
    "pack-objects",
    "fast-import",
    "merge-recursive",
)
_REACHING_OUT = ("ls-remote", "fetch", "push")
_ERROR_PREFIXES = ("fatal: ", "error: ", " ! ", "Error downloading object")  # The last is from Git LFS.
_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@")


class GitError(FailedPreconditionError):
    def __init__(
        self, command: str, cause: str, remedy: str = "Fix that, then try again.", *, printed: Sequence[str] = ()
    ) -> None:
        """`printed` has every line of its errors, in the same form as `cause`."""
        super().__init__(Reason.GIT_FAILED, f"`git {command}` failed: {cause}. {remedy}")
        self.cause = cause
        self.printed = printed


@dataclass(frozen=True)
class Git:
    folder: Path
    env: Mapping[str, str] = field(default_factory=dict)
    user: tuple[int, int] | None = None
    settings: tuple[str, ...] = ()
    """Each as `key=value`. They overrule all others."""
    limits: tuple[str, ...] = ()
    """Options for `prlimit`."""
    unset: tuple[str, ...] = ()
    """Variables that it would otherwise inherit."""

    def __call__(self, *arguments: str | bytes, stdin: bytes | BinaryIO = b"") -> bytes:
        return self.attempt(*arguments, stdin=stdin).stdout

    def line(self, *arguments: str) -> str:
        """One line of output, or nothing where git exits with 1 for "there is none"."""
        return os.fsdecode(self.attempt(*arguments, accept=(0, 1)).stdout.removesuffix(b"\n"))

    def commit_at(self, ref: str) -> str:
        """Empty if there is no such ref, or it has no commit yet."""
        return self.line("rev-parse", "--verify", "--quiet", ref)

    def attempt(
        self, *arguments: str | bytes, stdin: bytes | BinaryIO = b"", accept: Container[int] = (0,)
    ) -> subprocess.CompletedProcess[bytes]:
        name = os.fsdecode(arguments[0])
        env = self._environment(name)
        limited = ["prlimit", *self.limits, "--"] if self.limits else []
        settings = [word for setting in (*_SETTINGS, *self.settings) for word in ("-c", setting)]
        as_user: dict[str, Any] = {}
        if self.user is not None:
            user, group = self.user
            as_user = {"user": user, "group": group, "extra_groups": []}
        try:
            done = subprocess.run(
                [*limited, "git", *settings, *arguments],
                cwd=self.folder,
                env=env,
                stdin=None if isinstance(stdin, bytes) else stdin,
                input=stdin if isinstance(stdin, bytes) else None,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
                start_new_session=True,
                umask=0o022,
                check=False,
                **as_user,
            )
        except subprocess.TimeoutExpired:
            raise GitError(name, "it took more than an hour") from None
        except OSError as failure:
            raise GitError(name, f"{failure.filename}: {failure.strerror}") from None
        if done.returncode not in accept:
            lines = done.stderr.decode(errors="replace").splitlines()
            cause = _cause(lines)
            # Git often says only that it could not write.
            if name in _WRITING and (is_full(self.folder) or is_full(env.get("GIT_DIR", self.folder))):
                raise ResourceExhaustedError(
                    Reason.DISK_FULL, f"`git {name}` failed on a full disk: {cause}. Free some space, then try again."
                )
            raise GitError(name, cause, printed=[_for_a_message(line) for line in lines])
        return done

    def _environment(self, command: str) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items() if _is_inherited(name) and name not in self.unset}
        if self.user is not None:  # That user's filters must not see the service's credentials.
            env = {"PATH": env.get("PATH", os.defpath)}
        env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C", **self.env}
        # A relative folder would be one in the work tree, which may hold a plan's files.
        env["PATH"] = os.pathsep.join(filter(os.path.isabs, os.get_exec_path(env)))
        env["GIT_CEILING_DIRECTORIES"] = str(self.folder.parent)
        env["GIT_NO_LAZY_FETCH"] = "1"  # Merely reading a partial clone would otherwise download into it.
        if command not in _REACHING_OUT:
            env["GIT_ALLOW_PROTOCOL"] = ""  # An older git does not know that variable.
        if self.user is not None:
            user, _ = self.user
            env["HOME"] = next((entry.pw_dir for entry in pwd.getpwall() if entry.pw_uid == user), "/")
        return env


def as_owner(checkout: Path) -> Git:
    """Root works as the repository's owner: its filters are that user's programs, and its objects must stay theirs."""
    owner = checkout.stat()
    if os.geteuid() == 0 and owner.st_uid != 0:
        return Git(checkout, user=(owner.st_uid, owner.st_gid))
    return Git(checkout)


def _cause(lines: Sequence[str]) -> str:
    if not lines:
        return "no reason"
    return _for_a_message(next((line for line in lines if line.startswith(_ERROR_PREFIXES)), lines[0]))


def _for_a_message(line: str) -> str:
    return _CREDENTIALS.sub("", line.removeprefix("fatal: ").removeprefix("error: ").strip().rstrip("."))


def _is_inherited(name: str) -> bool:
    return name.startswith(_INHERITED) or not name.startswith(("GIT_", "TAKEBACK_"))
