"""Forgets closed workspaces, their Applies, and proofs of commits, once no repeat of a request can need them."""

from __future__ import annotations

from pathlib import Path

import sqlalchemy as sa

from takeback_sandbox.store.tables import adjustments, applies, phases, workspaces
from takeback_shared import clock
from takeback_shared.db.database import Database

_KEPT_MICROSECONDS = 7 * 86400 * 1_000_000


def forget_finished_work(database: Database, commit_proofs: Path) -> None:
    """A receipt stays for as long as its workspace could apply again, so a late repeat never writes twice."""
    cutoff = clock.now() - _KEPT_MICROSECONDS
    long_closed = workspaces.c.close_time < cutoff
    its_workspace = applies.c.workspace_id.in_(sa.select(workspaces.c.workspace_id).where(long_closed))
    has_applies = sa.exists().where(applies.c.workspace_id == workspaces.c.workspace_id)
    with database.write() as connection:
        connection.execute(applies.delete().where(applies.c.is_settled, its_workspace))
        connection.execute(adjustments.delete().where(adjustments.c.attempt_id.not_in(sa.select(applies.c.attempt_id))))
        connection.execute(workspaces.delete().where(long_closed, ~has_applies))
        connection.execute(phases.delete().where(phases.c.workspace_id.not_in(sa.select(workspaces.c.workspace_id))))
        if connection.scalar(sa.select(sa.exists().where(applies.c.is_settled == sa.false()))):
            return  # Its proof may be among them.
    for proof in commit_proofs.glob("*"):
        if proof.stat().st_mtime_ns // 1000 < cutoff:
            proof.unlink()
