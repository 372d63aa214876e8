"""Which due plan a free worker takes: namespaces take turns, and within one the longest wait goes first."""

from __future__ import annotations

import itertools

import sqlalchemy as sa

from takeback_plan.runtime.quotas import Quotas
from takeback_plan.store.plans import Backlog, PlanStore
from takeback_plan.store.transaction import PlanTransaction


class FairQueue:
    """For one thread."""

    def __init__(self, store: PlanStore, quotas: Quotas) -> None:
        self._store = store
        self._quotas = quotas
        self._turns = itertools.count(1)
        self._last_turn: dict[str, int] = {}

    def namespaces_in_turn(self) -> list[str]:
        """Those that have a plan to claim. First is the one with the fewest at work, then that served longest ago."""
        ready = [backlog for backlog in self._store.backlogs() if self._is_ready(backlog)]
        ready.sort(key=lambda each: (each.working, self._last_turn.get(each.namespace, 0), each.oldest_due_time))
        return [backlog.namespace for backlog in ready]

    def lock_next(self, connection: sa.Connection, namespace: str) -> PlanTransaction | None:
        tx = self._store.lock_due(connection, namespace, queued_too=self._quotas.has_place(connection, namespace))
        if tx is not None:
            self._last_turn[namespace] = next(self._turns)
        return tx

    def _is_ready(self, backlog: Backlog) -> bool:
        """A plan that is taken over has its place already, and one that is closing needs none."""
        if backlog.due > backlog.due_and_queued:
            return True
        return backlog.due > 0 and not self._quotas.is_full(backlog.namespace, backlog.working)
