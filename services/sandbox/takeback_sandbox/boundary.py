"""Keeps a server's resources under its allowed roots and on its allowed hosts."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from takeback_sandbox.addresses import Host, git_folders, matches, reached_by_git, reached_by_libpq
from takeback_sandbox.locations import is_postgresql, is_sqlite, redacted, sqlite_file
from takeback_sandbox.machine import Machine
from takeback_shared.errors import PermissionDeniedError
from takeback_shared.reasons import Reason


def check_allowed(location: str, read_only: Iterable[str], machine: Machine) -> None:
    """Asked at each use too, since links can change and the operator can draw the line anew."""
    if not machine.settings.is_bounded:
        return
    try:
        for place in _reached_by(location):
            _check(place, machine)
    except (ValueError, OSError) as problem:
        raise _not_allowed(repr(redacted(location)), problem) from None
    for folder in read_only:
        check_read_only(Path(folder), machine)


def check_read_only(folder: Path, machine: Machine) -> None:
    if machine.settings.is_bounded:
        try:
            _check(folder, machine)
        except ValueError as problem:
            raise _not_allowed(f"the read-only folder {str(folder)!r}", problem) from None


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


def _check(place: Host | Path, machine: Machine) -> None:
    if isinstance(place, Host):
        if not any(matches(place, pattern) for pattern in machine.settings.allowed_hosts):
            raise ValueError(f"{place} is not among TAKEBACK_ALLOWED_HOSTS")
        return
    real = Path(os.path.realpath(place))
    if not place.is_absolute() or not any(real.is_relative_to(r.resolve()) for r in machine.settings.allowed_roots):
        raise ValueError("it leads to a path that is not under TAKEBACK_ALLOWED_ROOTS")
    if any(map(real.is_relative_to, machine.private)):
        raise ValueError("it leads into Takeback's own data")


def _not_allowed(what: str, problem: Exception) -> PermissionDeniedError:
    return PermissionDeniedError(
        Reason.LOCATION_NOT_ALLOWED, f"This server may not use {what}: {problem}. Choose another, or ask its operator."
    )
