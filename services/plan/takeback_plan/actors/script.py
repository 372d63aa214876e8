"""The `script` actor: an action's steps, in order."""

from __future__ import annotations

from takeback.plan.v1.action_pb2 import Action
from takeback.plan.v1.decision_pb2 import Reasoning
from takeback_plan.actors.proposals import HOW_QUESTION, Pause, ProposedApproach, ProposedStep
from takeback_plan.domain.state import DecisionState
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace


class ScriptActor:
    def check(self, action: Action) -> None:
        """A script needs nothing."""

    def strategize(self, lease: PlanLease) -> ProposedApproach:
        action = lease.definition.action
        chosen = f"Run the steps of {action.name} in order" if action.steps else "Merge in the inverse of the plan"
        return ProposedApproach(Reasoning(question=HOW_QUESTION, chosen_option=chosen), confidence=1)

    def propose(self, lease: PlanLease, workspace: PlanWorkspace) -> ProposedStep | Pause:
        position = lease.plan.position
        steps = lease.definition.action.steps
        for index in range(position.script_cursor, len(steps)):
            step = steps[index]
            rationale = "It is the action's next step."
            if index in position.replacements:
                replacement = lease.store.decision(position.replacements[index])
                if not replacement.HasField("step"):  # An undo has taken it out of the script.
                    continue
                step = replacement.step
                rationale = "It was corrected."
            reasoning = Reasoning(question=f"What is step {index + 1} of {len(steps)}?", rationale=rationale)
            return ProposedStep(step, reasoning, DecisionState(scripted=True, script_index=index))
        return Pause.FINISHED
