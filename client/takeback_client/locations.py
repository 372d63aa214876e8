"""Makes a resource's location mean the same to the sandbox service, whose working folder is not the caller's."""

from __future__ import annotations

import hashlib
import os
import re

_SQLITE = "sqlite:///"
_REMOTE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://|[^/:]+:")


def is_remote(location: str) -> bool:
    """Whether it is a URL, or `host:path` as git reads it, and not the name of a folder that is here."""
    return _REMOTE.match(location) is not None and not os.path.isdir(location)


def absolute_location(given: str | os.PathLike[str]) -> str:
    location = os.fspath(given)
    if location.startswith(_SQLITE):
        path = os.path.expanduser(location.removeprefix(_SQLITE))
        # With three slashes, some tools mean a relative path and others an absolute one.
        if not os.path.exists(path) and os.path.exists("/" + path):
            path = "/" + path.lstrip("/")
        return _SQLITE + os.path.abspath(path)
    if not location or is_remote(location):
        return location
    path = os.path.expanduser(location)
    if ".." in path.split("/"):
        # `abspath` drops `..` by its spelling alone, which goes wrong after a symlink.
        return os.path.realpath(path)
    return os.path.abspath(path)


def name_for(location: str, prefix: str) -> str:
    """The folder's own name, in a namespace made from its path, so that two folders never share one."""
    last_part = location.rstrip("/").rpartition("/")[2]
    if is_remote(location):
        last_part = last_part.partition("#")[0].removesuffix(".git")
    label = re.sub("[^A-Za-z0-9._-]+", "-", last_part).lstrip("._-")
    label = label[:100].rstrip("-") or "folder"
    digest = hashlib.sha256(os.fsencode(location)).hexdigest()
    return f"{prefix}-{digest[:8]}/{label}"
