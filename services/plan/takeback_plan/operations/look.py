"""Records what a wrapped program has written outside any call. Only its attendant asks for this."""

from __future__ import annotations

from takeback.plan.v1.history_pb2 import Event
from takeback_plan.decision.outside_change import record_outside_change
from takeback_plan.domain.intents import Look
from takeback_plan.domain.status import Command, require
from takeback_plan.domain.transitions import commands
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store.transaction import PlanTransaction


def start(tx: PlanTransaction, name: str) -> Event:
    require(tx.plan, Command.CHECKPOINT)
    intent = Look(name=name, has_looked_outside=True)
    return commands.start_intent(tx.plan, intent, "Looking for what its processes have changed.")


def carry_out(lease: PlanLease, workspace: PlanWorkspace, intent: Look) -> None:
    record_outside_change(lease, workspace, name=intent.name)
    with lease.transaction() as tx:
        commands.finish_prepare(tx.plan)
