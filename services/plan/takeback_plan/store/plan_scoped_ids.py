"""Looks ids up within one plan, for a caller whose token is bound to it."""

from __future__ import annotations

import sqlalchemy as sa

from takeback_plan.store.tables import decisions, runs
from takeback_shared.auth.permissions import Finder
from takeback_shared.db.database import Database
from takeback_shared.db.short_ids import resolve_id


def finders(database: Database) -> dict[str, Finder]:
    def finder(kind: str, table: sa.Table) -> Finder:
        def find(given: str, plan_id: str) -> str:
            with database.read() as connection:
                own = table.c.plan_id == plan_id
                return resolve_id(connection, table.c[f"{kind}_id"], given, kind, "takeback plan tree PLAN", own)

        return find

    return {"decision": finder("decision", decisions), "run": finder("run", runs)}
