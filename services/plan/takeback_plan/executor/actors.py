"""Actors propose decisions. They change no workspace: the executor records and carries out what they propose."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from takeback.plan.v1.action_pb2 import ACTOR_TYPE_EXTERNAL, ACTOR_TYPE_LLM, ACTOR_TYPE_SCRIPT, Action, ActorType
from takeback.plan.v1.decision_pb2 import Reasoning
from takeback_plan.domain.state import Task
from takeback_plan.executor.llm.actor import LlmActor
from takeback_plan.executor.llm.settings import LlmSettings
from takeback_plan.executor.proposals import Pause, Proposal, Strategy
from takeback_plan.executor.session import Session
from takeback_plan.executor.workspace import Workspace


class Actor(Protocol):
    """Works from the plan's position alone, so that a rollback rewinds it and any replica can ask it."""

    def check(self, action: Action) -> None:
        """Refuses a plan that this service is not set up to work on."""

    def strategize(self, session: Session) -> Strategy | Proposal | Pause:
        """Before its strategy, it may propose steps that only read."""

    def propose(self, session: Session, workspace: Workspace) -> Proposal | Pause: ...


Actors = Mapping[ActorType.ValueType, Actor]


class ScriptActor:
    def check(self, action: Action) -> None:
        """A script needs nothing."""

    def strategize(self, session: Session) -> Strategy:
        action = session.definition.action
        chosen = f"Run the steps of {action.name} in order" if action.steps else "Merge in the inverse of the plan"
        return Strategy(Reasoning(question="How is this to be done?", chosen_option=chosen), 1)

    def propose(self, session: Session, workspace: Workspace) -> Proposal | Pause:
        position, steps = session.work.position, session.definition.action.steps
        index = position.cursor
        if index >= len(steps):
            return Pause.FINISHED
        step, rationale = steps[index], "It is the action's next step."
        if index in position.replacements:
            with session.store.history() as history:
                step, rationale = history.decision(position.replacements[index]).decision.step, "It was corrected."
        reasoning = Reasoning(question=f"What is step {index + 1} of {len(steps)}?", rationale=rationale)
        return Proposal(step, reasoning, Task(scripted=True, script_index=index))


class ExternalActor:
    def check(self, action: Action) -> None:
        """Its client brings all that it needs."""

    def strategize(self, session: Session) -> Strategy:
        return Strategy(Reasoning(question="How is this to be done?", chosen_option="Take steps from outside"), 0)

    def propose(self, session: Session, workspace: Workspace) -> Proposal | Pause:
        return Pause.NEEDS_INPUT


def available_actors(settings: LlmSettings, environment: Mapping[str, str]) -> Actors:
    llm = LlmActor(settings, environment)
    return {ACTOR_TYPE_SCRIPT: ScriptActor(), ACTOR_TYPE_EXTERNAL: ExternalActor(), ACTOR_TYPE_LLM: llm}
