"""Gives out room on the sandbox replicas in turn: only the first plan in the queue asks for it."""

from __future__ import annotations

from takeback.plan.v1.plan_pb2 import PLAN_STATE_QUEUED
from takeback_plan.domain.transitions import claims, placement
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.store import capacity_queue
from takeback_plan.store.plans import PlanStore
from takeback_shared.errors import ResourceExhaustedError
from takeback_shared.reasons import Reason


def require_turn(lease: PlanLease) -> None:
    """Refuses a plan that needs room as a full sandbox service would, if others wait before it."""
    passed_over = _others_at_their_quota(lease)
    with lease.store.database.read() as connection:
        if capacity_queue.count_ahead(connection, lease.plan.executor.queued_since, passed_over):
            raise ResourceExhaustedError(Reason.NO_CAPACITY, "Other plans wait for room before this one.")


def _others_at_their_quota(lease: PlanLease) -> list[str]:
    """No worker may take these namespaces' plans now, so they could not use their turn, and would hold up the rest."""
    if not lease.quotas.limits_steps:
        return []
    full = [each.namespace for each in lease.store.backlogs() if lease.quotas.is_full(each.namespace, each.working)]
    return [namespace for namespace in full if namespace != lease.namespace]


def join_queue(lease: PlanLease) -> None:
    with lease.transaction() as tx:
        since = tx.plan.executor.queued_since or capacity_queue.place_to_join(tx.connection, lease.namespace)
        placement.wait_for_capacity(tx.plan, since, capacity_queue.count_ahead(tx.connection, since))


def wake_next(store: PlanStore) -> None:
    """Ends the pause of the plan that is now first."""
    with store.database.read() as connection:
        plan_id = capacity_queue.first_queued(connection)
    if plan_id:
        with store.transaction(plan_id) as tx:
            if tx.plan.public.state == PLAN_STATE_QUEUED:
                claims.release(tx.plan)
