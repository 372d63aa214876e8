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
from takeback_sandbox.resources.git_trust import GitTrust
from takeback_sandbox.resources.location import redacted

_HTTP_SERVER = re.compile(r"(https?://)(?:[^/]*@)?([^/]+)")
# Hosts that take a token take it with any name.
_TOKEN_USER = b"x-access-token"
# It gives no login that has been refused. Git LFS would send that again and again, and get the account locked.
_HELPER = (
    '!f() { case "$1" in erase) echo > "$TAKEBACK_REFUSED";; '
    'get) [ -s "$TAKEBACK_REFUSED" ] || printf "%s\\n" "$TAKEBACK_LOGIN";; esac; }; f'
)
_NO_USER_FILES = {"HOME": "/nonexistent", "XDG_CONFIG_HOME": "/nonexistent", "GIT_CONFIG_GLOBAL": os.devnull}
_SERVICES_LOGINS = ("SSH_AUTH_SOCK", "SSH_ASKPASS", "GIT_ASKPASS", "GIT_SSL_CERT", "GIT_SSL_KEY", "NETRC")
_SSH = ("ssh", "-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes", "-o", "IdentityAgent=none")


@dataclass(frozen=True)
class Login:
    name: str = ""
    """The secret's, if there is one."""
    secret: bytes = field(default=b"", repr=False)
    """For HTTP, `USER:PASSWORD` or a token. For SSH, a private key."""
    is_isolated: bool = False
    """Whether git must not use the service's own keys, helpers and settings."""
    trust: GitTrust = field(default_factory=GitTrust)

    @property
    def is_own(self) -> bool:
        """Whether the resource has its own login, or none, in place of the service's."""
        return bool(self.secret) or self.is_isolated

    @contextmanager
    def given_to(self, git: Git, url: str) -> Iterator[Git]:
        """No secret goes on a command line, or into a repository's settings."""
        with ExitStack() as files:
            if self.trust.ca_file:
                authorities = files.enter_context(_unnamed_file(self.trust.authorities()))
                git = replace(git, env={**git.env, "GIT_SSL_CAINFO": authorities})
            if self.is_own and not url.startswith("file:"):
                git = self._without_services_logins(git, url, files)
            yield git

    def _without_services_logins(self, git: Git, url: str, files: ExitStack) -> Git:
        env = dict(git.env)
        settings = [*git.settings, "credential.helper=", "core.askPass="]
        ssh = list(_SSH)
        if self.is_isolated:
            env |= _NO_USER_FILES
            settings.append("http.extraHeader=")
            ssh += ["-F", os.devnull]
        if known_hosts := self.trust.known_hosts_file:
            ssh += ["-o", f'GlobalKnownHostsFile="{known_hosts.absolute()}" /etc/ssh/ssh_known_hosts']
        server = http_server(url)
        if self.secret and not server:
            key = files.enter_context(_unnamed_file(self.secret.strip() + b"\n"))
            # With `-i`, ssh would go on to the user's own keys if it could not open this one.
            ssh += ["-o", f"IdentityFile={key}"]
        else:
            ssh += ["-o", "PubkeyAuthentication=no"]
        if self.secret and server:
            # Only for this server, since a redirect or a repository's `.lfsconfig` can name another.
            settings.append(f"credential.{server}.helper={_HELPER}")
            env["TAKEBACK_LOGIN"] = self._helpers_answer(url)
            env["TAKEBACK_REFUSED"] = files.enter_context(_unnamed_file(b""))
        env["GIT_SSH_COMMAND"] = shlex.join(ssh)
        return replace(git, env=env, settings=tuple(settings), unset=_SERVICES_LOGINS)

    def _helpers_answer(self, url: str) -> str:
        login = self.secret.strip()
        if re.search(rb"[\r\n]", login):
            remedy = f"Put only USER:PASSWORD or a token in the secret {self.name}."
            raise unreachable(redacted(url), "its credential must be one line", remedy)
        user, has_user, password = login.partition(b":")
        if not has_user:
            user = _TOKEN_USER
            password = login
        return os.fsdecode(b"username=%s\npassword=%s" % (user, password))


def http_server(url: str) -> str:
    """Its scheme, host and port. Empty for a URL of another kind."""
    found = _HTTP_SERVER.match(url)
    return found[1] + found[2] if found else ""


@contextmanager
def _unnamed_file(content: bytes) -> Iterator[str]:
    """It has no name on any disk, so a crash leaves no copy behind."""
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.flush()
        yield f"/proc/{os.getpid()}/fd/{file.fileno()}"
