"""Gets a waiting command its turn on a plan whose wrapped program has a call open.

Such a call may stay open for good: an editor in a shell, or one that a person declined, whose last hook never comes.
"""

from __future__ import annotations

from takeback.sandbox.v1.program_pb2 import EndQuietCallRequest
from takeback_plan.clients import ServiceClients, is_sandbox_away
from takeback_plan.domain.records import PlanRecord
from takeback_plan.store.plans import PlanStore
from takeback_shared.errors import TakebackError


class OpenCalls:
    def __init__(self, store: PlanStore, clients: ServiceClients) -> None:
        self._store = store
        self._clients = clients

    def are_possible(self, plan: PlanRecord) -> bool:
        """Whether a wrapped program was running when the plan last looked."""
        if not plan.position.running:
            return False
        with self._store.run_log() as run_log:
            return any(run_log.run(run_id).decision.step.HasField("wrapping") for run_id in plan.position.running)

    def end_if_quiet(self, plan: PlanRecord) -> None:
        """What the call writes afterwards is an outside change."""
        if not (plan.executor.open_run_id and self.are_possible(plan)):
            return
        try:
            self._clients.boundaries(plan.executor.replica).EndQuietCall(EndQuietCallRequest(workspace=plan.workspace))
        except TakebackError as error:
            if not is_sandbox_away(error):  # Then the plan's worker ends the call.
                raise
