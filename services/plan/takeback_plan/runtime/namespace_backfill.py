"""Gives their namespace to the plans that release 0.1.0 made, also while its replicas go on making them."""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager

import sqlalchemy as sa

from takeback.checkpoint.v1.retention_pb2 import AssignPlansRequest
from takeback.plan.v1.plan_pb2 import Plan, PlanDefinition
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.namespaces import plan_namespace
from takeback_plan.store.tables import definitions, plans
from takeback_shared.chores import repeating
from takeback_shared.db.database import Database

PAUSE_SECONDS = 10.0
_CALL_SECONDS = 10
_UNASSIGNED = (
    sa.select(plans.c.plan_id, plans.c.body, definitions.c.body.label("definition"))
    .join(definitions)
    .where(plans.c.namespace.is_(None))
    .limit(100)
)


def backfilling(database: Database, clients: ServiceClients) -> AbstractContextManager[None]:
    """Until it has come to a plan, only tokens over all namespaces reach that plan."""

    def assign_all(stopping: threading.Event) -> None:
        has_more = True
        while has_more and not stopping.is_set():
            has_more = _assign_some(database, clients)

    return repeating("backfill of earlier plans' namespaces", assign_all, PAUSE_SECONDS)


def _assign_some(database: Database, clients: ServiceClients) -> bool:
    """Returns whether there were any. The checkpoint service hears first, so that a failure leaves them to do."""
    with database.read() as connection:
        rows = connection.execute(_UNASSIGNED).all()
    if not rows:
        return False
    namespaces = {
        row.plan_id: plan_namespace(Plan.FromString(row.body), PlanDefinition.FromString(row.definition))
        for row in rows
    }
    clients.retention.AssignPlans(AssignPlansRequest(namespaces=namespaces), timeout=_CALL_SECONDS)
    with database.write() as connection:
        # In one order, since other replicas do the same.
        for plan_id, namespace in sorted(namespaces.items()):
            connection.execute(plans.update().where(plans.c.plan_id == plan_id).values(namespace=namespace))
    return True
