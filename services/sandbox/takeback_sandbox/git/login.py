"""How git logs in to a resource's URL: as the service's user would, or with the resource's own secret alone."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from takeback_sandbox.errors import unreachable
from takeback_sandbox.host.git_command import Git
from takeback_sandbox.resources.location import redacted

_HTTP_SERVER = re.compile(r"(https?://)(?:[^/]*@)?([^/]+)")
# Hosts that take a token take it with any name.
_TOKEN_USER = b"x-access-token"
_HELPER = '!f() { if [ "$1" = get ]; then printf "%s\\n" "$TAKEBACK_GIT_LOGIN"; fi; }; f'
_NO_USER_FILES = {"HOME": "/nonexistent", "XDG_CONFIG_HOME": "/nonexistent", "GIT_CONFIG_GLOBAL": os.devnull}
_SERVICES_LOGINS = ("SSH_AUTH_SOCK", "SSH_ASKPASS", "GIT_ASKPASS", "GIT_SSL_CERT", "GIT_SSL_KEY", "NETRC")
_SSH = ("ssh", "-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes", "-o", "IdentityAgent=none")


@dataclass(frozen=True)
class Login:
    secret: bytes | None = field(default=None, repr=False)
    """For HTTP, `USER:PASSWORD` or a token. For SSH, a private key."""
    is_isolated: bool = False
    """Whether git must not use the service's own keys, helpers and settings."""

    @contextmanager
    def given_to(self, git: Git, url: str) -> Iterator[Git]:
        """No secret goes on a command line, or into a repository's settings."""
        if url.startswith("file:") or (self.secret is None and not self.is_isolated):
            yield git
            return
        env = dict(git.env)
        settings = [*git.settings, "credential.helper=", "core.askPass="]
        ssh = list(_SSH)
        if self.is_isolated:
            env |= _NO_USER_FILES
            settings.append("http.extraHeader=")
            ssh += ["-F", os.devnull]
        server = _HTTP_SERVER.match(url)
        with ExitStack() as stack:
            if self.secret is None or server:
                ssh += ["-o", "PubkeyAuthentication=no"]
            else:
                ssh += ["-i", stack.enter_context(_key_file(self.secret))]
            if self.secret is not None and server:
                # Only for this server, since a redirect or a repository's `.lfsconfig` can name another.
                settings.append(f"credential.{server[1]}{server[2]}.helper={_HELPER}")
                env["TAKEBACK_GIT_LOGIN"] = _helpers_answer(self.secret, url)
            env["GIT_SSH_COMMAND"] = shlex.join(ssh)
            yield replace(git, env=env, settings=tuple(settings), unset=_SERVICES_LOGINS)


def _helpers_answer(secret: bytes, url: str) -> str:
    login = secret.strip()
    if re.search(rb"[\0\r\n]", login):
        raise unreachable(redacted(url), "its credential must be one line, with USER:PASSWORD or a token")
    user, has_user, password = login.partition(b":")
    if not has_user:
        user = _TOKEN_USER
        password = login
    return os.fsdecode(b"username=%s\npassword=%s" % (user, password))


@contextmanager
def _key_file(key: bytes) -> Iterator[str]:
    """It has no name on any disk, so a crash leaves no copy behind."""
    with tempfile.TemporaryFile() as file:
        file.write(key.rstrip() + b"\n")
        file.flush()
        yield f"/proc/{os.getpid()}/fd/{file.fileno()}"
