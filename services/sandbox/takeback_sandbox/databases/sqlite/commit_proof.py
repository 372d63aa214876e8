"""Tells, after a crash, whether a SQLite transaction committed.

SQLite keeps no record of past transactions, and once others have written, the rows prove nothing. Only what is in
the transaction itself shares its fate. So Apply's transaction also creates an empty view. Straight after the commit
that fact moves to a file of Takeback's own, the proof, and the view is dropped. One of the two always shows it.
"""

from __future__ import annotations

import os
import secrets
from contextlib import suppress
from pathlib import Path

import apsw

from takeback_sandbox.errors import path_failed
from takeback_sandbox.files.syncing import sync_paths
from takeback_shared.errors import UnavailableError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason

_ISSUED = b"issued\n"
_COMMITTED = b"committed\n"


def issue(connection: apsw.Connection, folder: Path) -> Path:
    proof_file = folder / f"takeback_apply_{secrets.token_hex(8)}"
    _write(proof_file, _ISSUED)
    fault_point("sandbox.sqlite.issued")
    connection.execute(f"CREATE VIEW main.{proof_file.name} AS SELECT 1")
    return proof_file


def settle(connection: apsw.Connection, proof_file: Path) -> bool:
    """Whether the transaction committed. If so, the view is gone afterwards."""
    if connection.execute("SELECT 1 FROM main.sqlite_schema WHERE name = ?", [proof_file.name]).fetchall():
        fault_point("sandbox.sqlite.committed")
        _write(proof_file, _COMMITTED)
        fault_point("sandbox.sqlite.noted")
        connection.execute(f"DROP VIEW IF EXISTS main.{proof_file.name}")
    with suppress(OSError):
        if (state := proof_file.read_bytes()) in (_ISSUED, _COMMITTED):
            return state == _COMMITTED
    raise UnavailableError(
        Reason.COMMIT_IN_DOUBT,
        f"Cannot read {proof_file}, which tells whether the database committed. Restore that file.",
    )


def _write(proof_file: Path, state: bytes) -> None:
    """The file is whole, and on disk, once it has its name."""
    draft = proof_file.with_suffix(".partial")
    try:
        proof_file.parent.mkdir(exist_ok=True)
        draft.write_bytes(state)
        sync_paths(proof_file.parent, [os.fsencode(draft.name)])
        draft.replace(proof_file)
    except OSError as failure:
        raise path_failed("write", bytes(proof_file), failure) from failure
    sync_paths(proof_file.parent, [b"", b".."])
