"""Keeps a server's resources under its allowed roots and on its allowed hosts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from takeback_sandbox.resources.location import is_postgresql, is_sqlite, redacted, sqlite_file
from takeback_sandbox.resources.reachable_hosts import git_folders, reached_by_git, reached_by_libpq
from takeback_shared.contracts.hosts import Host
from takeback_shared.errors import FailedPreconditionError, PermissionDeniedError
from takeback_shared.reasons import Reason


@dataclass(frozen=True)
class AllowedLocations:
    is_enforced: bool
    roots: Sequence[Path]
    hosts: Sequence[str]
    private_folders: Sequence[Path]
    """Takeback's own data."""

    def check(self, location: str, read_only: Iterable[str] = ()) -> None:
        """Asked at each use too, since links can change, and so can the operator's settings."""
        if not self.is_enforced:
            return
        try:
            for place in _reached_by(location):
                self._check_place(place)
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
                raise ValueError(f"{place} is not among TAKEBACK_ALLOWED_HOSTS")
            return
        real = Path(os.path.realpath(place))
        if not place.is_absolute() or not any(real.is_relative_to(root.resolve()) for root in self.roots):
            raise ValueError("it leads to a path that is not under TAKEBACK_ALLOWED_ROOTS")
        if self.is_private(real):
            raise ValueError("it leads into Takeback's own data")


def check_step_hosts(hosts: Iterable[Host], operators_hosts: Sequence[str]) -> None:
    """For a service that enforces its allowed hosts."""
    for host in hosts:
        if not host.is_among(map(Host.parse, operators_hosts)):
            raise FailedPreconditionError(
                Reason.HOST_NOT_ALLOWED,
                f"This server may not let commands reach {host}, which is not within TAKEBACK_ALLOWED_HOSTS. "
                "Leave it out of `allow_hosts`, give its port, or ask the server's operator.",
            )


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
