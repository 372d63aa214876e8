"""The `external` actor: it proposes nothing, and the plan waits for a caller's steps."""

from __future__ import annotations

from takeback.plan.v1.action_pb2 import Action
from takeback.plan.v1.decision_pb2 import Reasoning
from takeback_plan.actors.proposals import HOW_QUESTION, Pause, ProposedApproach
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace


class ExternalActor:
    def check(self, action: Action) -> None:
        """Its client brings all that it needs."""

    def strategize(self, lease: PlanLease) -> ProposedApproach:
        reasoning = Reasoning(question=HOW_QUESTION, chosen_option="Take steps from outside")
        return ProposedApproach(reasoning, confidence=0)

    def propose(self, lease: PlanLease, workspace: PlanWorkspace) -> Pause:
        return Pause.NEEDS_INPUT
