"""Tells from what git, Git LFS and ssh print why a server could not be used, and what to do next."""

from __future__ import annotations

import re
from typing import NamedTuple

from takeback_sandbox.git.login import Login, http_server
from takeback_sandbox.host.git_command import GitError

_NOT_A_KEY = r"^Load key "
_REFUSED_KEY = r"Permission denied \("
_REFUSED_LOGIN = (
    r"could not read (Username|Password)|Authentication (failed|required)|returned error: 401"
    r"|Git credentials for .* not found|too many authentication attempts"
)
_FORBIDDEN = r"returned error: 403|Authorization error"
_NOT_FOUND = r"repository '.*' not found"
_OTHER_NAME = r"certificate subject name|certificate is (valid for|not valid for any)"
_UNTRUSTED = r"certificate verif|SSL certificate problem|x509: |CAfile"
_UNKNOWN_HOST_KEY = r"Host key verification failed"
_NO_ANSWER = (
    r"Failed to connect|unable to connect|Could not resolve|Connection (refused|reset|closed|timed out)|dial tcp"
    r"|No route to host|Network is unreachable|Empty reply|returned error: 50[234]"
)
_NO_BRANCH = r"couldn't find remote ref refs/heads/"
FOR_MISSING_BRANCH = (
    "Check the branch's name. If it was deleted, push it again, or save a plan's work with `takeback plan diff` or "
    "`takeback checkpoint export`."
)
_ANOTHER_SERVER = (
    "A redirect or Git LFS led to that server, and a login goes only to the one in the resource's URL. "
    "Use a URL whose own server has the repository and its Git LFS files."
)


class Diagnosis(NamedTuple):
    cause: str
    remedy: str


def diagnose(failure: GitError, url: str, login: Login) -> Diagnosis | None:
    """None if it is no known failure to reach a server."""
    # A server's hooks may print anything.
    lines = [line for line in failure.printed if not line.startswith("remote:")]
    remedies = _remedies(login)
    if login.name:
        asked_by_another = f"could not read Username for '(?!{re.escape(http_server(url))}')"
        remedies = {asked_by_another: _ANOTHER_SERVER, **remedies}
    for pattern, remedy in remedies.items():
        for line in lines:
            if re.search(pattern, line):
                return Diagnosis(line, remedy)
    return None


def _remedies(login: Login) -> dict[str, str]:
    if login.name:
        secret = f"the secret {login.name}"
        for_key = f"The server refused the key in {secret}. Check that it is authorized and has no passphrase."
        for_login = f"The server refused {secret}. Put a valid USER:PASSWORD or token in it."
        for_rights = f"Give the login in {secret} the right to read and push."
    else:
        in_a_secret = "in a secret, and name that as the resource's `credential`."
        if login.is_isolated:
            problem = "The resource has no login."
        else:
            problem = "The server accepted no login from the URL or from the service's own git and ssh."
        for_key = f"{problem} Put a private key {in_a_secret}"
        for_login = f"{problem} Put USER:PASSWORD or a token {in_a_secret}"
        for_rights = for_login
    known_hosts = "TAKEBACK_GIT_KNOWN_HOSTS_FILE" if login.is_own else "the known_hosts of the service's user"
    return {
        _UNKNOWN_HOST_KEY: f"The server's key is unknown or has changed. Check it, and put it in {known_hosts}.",
        _NOT_A_KEY: "The login must be a private key in OpenSSH's or PEM format. Put the whole key in its secret.",
        _REFUSED_KEY: for_key,
        _REFUSED_LOGIN: for_login,
        _FORBIDDEN: for_rights,
        _NOT_FOUND: "Check the location. A server also says this of a repository that the login may not read.",
        _NO_BRANCH: FOR_MISSING_BRANCH,
        _OTHER_NAME: "Name the server in the URL as its certificate does.",
        _UNTRUSTED: (
            "The server's certificate is not trusted. Unless it has expired, put its authority in the sandbox "
            "service's TAKEBACK_GIT_CA_FILE."
        ),
        _NO_ANSWER: "Check the URL's host and port, and that the server is up and the sandbox service can reach it.",
    }
