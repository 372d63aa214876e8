"""What every actor implements."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from takeback.plan.v1.action_pb2 import Action, ActorType
from takeback_plan.actors.proposals import Pause, ProposedApproach, ProposedStep
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace


class Actor(Protocol):
    """Works from the plan's position alone, so that a rollback rewinds it and any replica can ask it."""

    def check(self, action: Action) -> None:
        """Refuses a plan that this service is not set up to work on."""

    def strategize(self, lease: PlanLease) -> ProposedApproach | ProposedStep | Pause:
        """Before its approach, it may propose steps that only read."""

    def propose(self, lease: PlanLease, workspace: PlanWorkspace) -> ProposedStep | Pause: ...


Actors = Mapping[ActorType.ValueType, Actor]
