"""Keeps a server's resources under its allowed roots and on its allowed hosts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from takeback_sandbox.resources.location import is_postgresql, is_sqlite, overlap, redacted, sqlite_file
from takeback_sandbox.resources.reachable_hosts import databases_at, git_folders, reached_by_git, reached_by_libpq
from takeback_shared.contracts.hosts import Host
from takeback_shared.errors import FailedPreconditionError, PermissionDeniedError
from takeback_shared.reasons import Reason


def _absolute(roots: list[Path]) -> list[Path]:
    if wrong := [root for root in roots if not root.is_absolute()]:
        raise ValueError(f"{str(wrong[0])!r} is not an absolute path")
    return roots


def _patterns(hosts: list[str]) -> list[str]:
    for host in hosts:
        try:
            Host.parse(host)
        except ValueError:
            raise ValueError(f"{host!r} is not a host such as git.example.com, *.example.com or db:5432") from None
    return hosts


AllowedRoots = Annotated[list[Path], AfterValidator(_absolute)]
AllowedHosts = Annotated[list[str], AfterValidator(_patterns)]
_OF_ANOTHER = "it overlaps what belongs to another namespace"


@dataclass(frozen=True)
class AllowedLocations:
    is_enforced: bool
    roots: Sequence[Path]
    hosts: Sequence[str]
    private_folders: Sequence[Path]
    """Takeback's own data."""
    namespace: str = ""
    """Whose the roots and hosts are, if not the server's."""
    others_paths: Sequence[Path] = ()
    others_databases: Sequence[str] = ()
    """With `others_paths`, what belongs to other namespaces. These are PostgreSQL URLs."""

    @property
    def hosts_setting(self) -> str:
        return self._setting("hosts")

    def check(self, location: str, read_only: Iterable[str] = ()) -> None:
        """Asked at each use too, since links can change, and so can the operator's settings."""
        if not self.is_enforced:
            return
        try:
            for place in _reached_by(location):
                self._check_place(place)
            if is_postgresql(location) and any(_is_same_database(location, each) for each in self.others_databases):
                raise ValueError(_OF_ANOTHER)
        except (ValueError, OSError) as problem:
            raise _not_allowed(repr(redacted(location)), problem) from None
        for folder in read_only:
            self.check_read_only(Path(folder))

    def check_read_only(self, folder: Path) -> None:
        if not self.is_enforced:
            return
        try:
            self._check_place(folder)
        except ValueError as problem:
            raise _not_allowed(f"the read-only folder {str(folder)!r}", problem) from None

    def check_step_hosts(self, hosts: Iterable[Host]) -> None:
        if not self.is_enforced:
            return
        for host in hosts:
            if not host.is_among(map(Host.parse, self.hosts)):
                raise FailedPreconditionError(
                    Reason.HOST_NOT_ALLOWED,
                    f"This server may not let commands reach {host}, which is not within {self.hosts_setting}. "
                    "Leave it out of `allow_hosts`, give its port, or ask the server's operator.",
                )

    def may_show(self, path: Path) -> bool:
        """Whether commands may see what an absolute path leads to, or be told of it."""
        try:
            self.check_read_only(path)
        except PermissionDeniedError:
            return False
        return not self.is_private(Path(os.path.realpath(path)))

    def is_private(self, real_path: Path) -> bool:
        return any(real_path.is_relative_to(folder) for folder in self.private_folders)

    def _check_place(self, place: Host | Path) -> None:
        if isinstance(place, Host):
            if not place.is_among(map(Host.parse, self.hosts)):
                raise ValueError(f"{place} is not among {self.hosts_setting}")
            return
        real = Path(os.path.realpath(place))
        if not place.is_absolute() or not any(real.is_relative_to(root.resolve()) for root in self.roots):
            raise ValueError(f"it leads to a path that is not under {self._setting('roots')}")
        if self.is_private(real):
            raise ValueError("it leads into Takeback's own data")
        if any(overlap(real, path) for path in self.others_paths):
            raise ValueError(_OF_ANOTHER)

    def _setting(self, kind: str) -> str:
        if self.namespace:
            return f"the {kind} of {self.namespace} in TAKEBACK_NAMESPACE_LOCATIONS"
        return f"TAKEBACK_ALLOWED_{kind.upper()}"


def _is_same_database(one: str, other: str) -> bool:
    try:
        return not databases_at(one).isdisjoint(databases_at(other))
    except ValueError:  # A server that enforced no hosts may have stored a URL that names none plainly.
        return one == other


def _reached_by(location: str) -> Iterable[Host | Path]:
    if is_postgresql(location):
        yield from reached_by_libpq(location)
    elif is_sqlite(location):
        yield sqlite_file(location)
    elif location.startswith("/"):
        yield Path(location)  # First, so that nothing outside the roots is read.
        yield from git_folders(Path(location))
    else:
        yield from reached_by_git(location)


def _not_allowed(what: str, problem: Exception) -> PermissionDeniedError:
    return PermissionDeniedError(
        Reason.LOCATION_NOT_ALLOWED, f"This server may not use {what}: {problem}. Choose another, or ask its operator."
    )
