"""Opens SQLite files, and never creates one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import apsw

from takeback_sandbox.databases.engine import DatabaseLimits, DiskFullError
from takeback_sandbox.databases.output import brief
from takeback_sandbox.errors import unreachable
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason
from takeback_shared.system.disk_space import is_full

_LONGEST_VALUE = 256 << 20


def connect(file: Path, limits: DatabaseLimits) -> apsw.Connection:
    if not file.is_file():
        raise unreachable(f"the SQLite database {brief(str(file), 300)}", "there is no such file")
    connection = apsw.Connection(str(file), flags=apsw.SQLITE_OPEN_READWRITE)
    connection.set_busy_timeout(round(limits.lock_seconds * 1000))
    connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)
    connection.config(apsw.SQLITE_DBCONFIG_ENABLE_FKEY, 1)
    connection.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)
    connection.limit(apsw.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
    return connection


@contextmanager
def reaching(file: Path) -> Iterator[None]:
    try:
        yield
    except apsw.BusyError as failure:
        raise FailedPreconditionError(
            Reason.RESOURCE_BUSY,
            f"Another connection has locked {brief(str(file), 300)}. Try again when it has finished.",
        ) from failure
    except apsw.Error as failure:
        raise_if_full(failure, file)
        raise unreachable(f"the SQLite database {brief(str(file), 300)}", brief(str(failure), 300)) from failure


def raise_if_full(failure: apsw.Error, file: Path) -> None:
    """SQLite names a full disk when it cannot write to a file, but not when it cannot make or map one."""
    unexplained = isinstance(failure, apsw.CantOpenError | apsw.IOError)
    if isinstance(failure, apsw.FullError) or (unexplained and is_full(file.parent)):
        raise DiskFullError(brief(str(file), 300)) from failure


def has_deferred_violations(connection: apsw.Connection) -> bool:
    """Whether a foreign key that is checked only at the commit is violated now."""
    count, _highest = connection.status(apsw.SQLITE_DBSTATUS_DEFERRED_FKS)
    return count > 0
