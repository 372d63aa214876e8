"""Looks ids up within one plan or some namespaces, for a caller whose token is bound to those."""

from __future__ import annotations

import sqlalchemy as sa

from takeback_plan.store.tables import decisions, plans, runs
from takeback_shared.auth.permissions import Finder, Scope
from takeback_shared.db.database import Database
from takeback_shared.db.namespaces import is_within
from takeback_shared.db.prepared import Prepared
from takeback_shared.db.short_ids import resolve_id
from takeback_shared.ids import is_id


def finders(database: Database) -> dict[str, Finder]:
    return {
        "plan": _finder(database, "plan", plans, "takeback plan list"),
        "decision": _finder(database, "decision", decisions, "takeback plan tree PLAN"),
        "run": _finder(database, "run", runs, "takeback plan tree PLAN"),
    }


def _finder(database: Database, kind: str, table: sa.Table, hint: str) -> Finder:
    column = table.c[f"{kind}_id"]
    owners = plans.alias("owners")
    is_owner = owners.c.plan_id == table.c.plan_id
    owner_of = Prepared(sa.select(owners.c.plan_id, owners.c.namespace).where(is_owner, column == sa.bindparam("id")))

    def find(given: str, scope: Scope) -> str:
        with database.read() as connection:
            owner = owner_of.first(connection, {"id": given}) if is_id(given) else None
            if owner and owner.namespace in scope.namespaces and scope.plan_id in ("", owner.plan_id):
                return given
            within: list[sa.ColumnElement[bool]] = [
                sa.exists().where(is_owner, is_within(owners.c.namespace, scope.namespaces))
            ]
            if scope.plan_id:
                within.append(table.c.plan_id == scope.plan_id)
            return resolve_id(connection, column, given, kind, hint, *within)

    return find
