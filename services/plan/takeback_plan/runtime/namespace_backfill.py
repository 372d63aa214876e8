"""Gives their namespace to the plans that release 0.1.0 made, also while its replicas go on making them."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from takeback.checkpoint.v1.retention_pb2 import AssignPlansRequest
from takeback.plan.v1.plan_pb2 import Plan, PlanDefinition
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.namespaces import plan_namespace
from takeback_plan.store.tables import definitions, plans
from takeback_shared.db.database import Database
from takeback_shared.rpc.servicer import classify

PAUSE_SECONDS = 10.0
_CALL_SECONDS = 10
_UNASSIGNED = (
    sa.select(plans.c.plan_id, plans.c.body, definitions.c.body.label("definition"))
    .join(definitions)
    .where(plans.c.namespace.is_(None))
    .limit(100)
)
log = logging.getLogger(__name__)


@contextmanager
def backfilling(database: Database, clients: ServiceClients) -> Iterator[None]:
    """Until it has come to a plan, only tokens over all namespaces reach that plan."""
    stopping = threading.Event()

    def loop() -> None:
        while not stopping.is_set():
            try:
                if _assign_some(database, clients):
                    continue
            except Exception as failure:  # noqa: BLE001
                log.warning("Plans of an earlier release still lack their namespace: %s", classify(failure))
            stopping.wait(PAUSE_SECONDS)

    thread = threading.Thread(target=loop, name="namespace-backfill")
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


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
