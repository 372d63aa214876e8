"""Tells what a resource's location is, and keeps its password out of sight."""

from __future__ import annotations

import os
import re
from pathlib import Path

from takeback.sandbox.v1 import resource_pb2 as pb
from takeback_sandbox.errors import unreachable
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason

_GIT_URL = re.compile(r"(https?|ssh|git|file)://.+|[\w.-]+@\w[\w.-]*:.+")
# These also see what is refused as no location: another scheme, a bare `/` in a password, or libpq's `key=value` form.
_PASSWORD = re.compile(r"(://[^/:@\[]*):(?:[^/]*|(?![0-9]*[/,]).*)@")
_TOKEN = re.compile(r"(https?://)[^/]*@")
_PASSWORD_PARAMETER = re.compile(r"(?<=[?&])(ssl)?password=[^&]*&?|(?<!\S)(ssl)?password\s*=.*", re.IGNORECASE)
_SQLITE = "sqlite:///"


def redacted(location: str) -> str:
    if location.startswith(("/", _SQLITE)):
        return location
    without_token = _TOKEN.sub(r"\1", location)
    without_password = _PASSWORD.sub(r"\1@", without_token)
    return _PASSWORD_PARAMETER.sub("", without_password).rstrip("?&")


def is_postgresql(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def is_sqlite(location: str) -> bool:
    return location.startswith(_SQLITE)


def sqlite_file(location: str) -> Path:
    return Path("/", location.removeprefix(_SQLITE).lstrip("/"))


def local_paths(resource: pb.Resource) -> list[Path]:
    """Where it is on this machine, if it is."""
    location = resource.location
    if resource.kind == pb.RESOURCE_KIND_SQLITE:
        return [sqlite_file(location)]
    if location.startswith("file://"):
        path = location.partition("#")[0].removeprefix("file://").rstrip("/")
        return [Path(os.path.realpath(each)) for each in (path, f"{path}.git")]  # Git tries the suffix by itself.
    return [Path(location)] if location.startswith("/") else []


def identify(location: str) -> tuple[pb.ResourceKind.ValueType, str]:
    """The kind of a location, and its one spelling: a path has its symlinks resolved."""
    if "\0" not in location:
        if is_postgresql(location):
            return pb.RESOURCE_KIND_POSTGRESQL, location
        if is_sqlite(location):
            return pb.RESOURCE_KIND_SQLITE, f"{_SQLITE}{_real_path(sqlite_file(location))}"
        if location.startswith("/"):
            folder = _real_path(Path(location))
            check_folder(folder)
            is_checkout = os.path.exists(folder / ".git/HEAD") or os.path.isfile(folder / ".git")
            kind = pb.RESOURCE_KIND_GIT_CHECKOUT if is_checkout else pb.RESOURCE_KIND_FOLDER
            return kind, str(folder)
        if _GIT_URL.fullmatch(location):
            return pb.RESOURCE_KIND_GIT_URL, location
    raise InvalidArgumentError(
        Reason.INVALID_LOCATION,
        f"{redacted(location)!r} is not a location. Give an absolute folder, a git URL, postgresql://… or sqlite:///….",
    )


def _real_path(path: Path) -> Path:
    real = os.path.realpath(path)
    try:
        real.encode()
    except UnicodeEncodeError:
        raise unreachable(repr(str(path)), "it leads to a path that is not UTF-8") from None
    return Path(real)


def check_folder(folder: Path) -> None:
    try:
        os.close(os.open(folder / ".", os.O_RDONLY | os.O_DIRECTORY))
    except OSError as failure:
        raise unreachable(f"the folder {str(folder)!r}", os.strerror(failure.errno or 0).lower()) from None
    if folder.resolve() != folder:
        raise unreachable(f"the folder {str(folder)!r}", "it now leads through a symlink to another place")


def overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
