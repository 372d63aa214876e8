"""What an actor may answer when it is asked what comes next."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto

from takeback.plan.v1.decision_pb2 import Reasoning
from takeback.type.v1.step_pb2 import Step
from takeback_plan.domain.state import DecisionState

HOW_QUESTION = "How is this to be done?"


@dataclass(frozen=True)
class ProposedApproach:
    """It is recorded as the plan's `strategy` decision."""

    reasoning: Reasoning
    confidence: float
    state: DecisionState = field(default_factory=DecisionState)


@dataclass(frozen=True)
class ProposedStep:
    step: Step
    reasoning: Reasoning
    state: DecisionState


class Pause(Enum):
    FINISHED = auto()
    NEEDS_INPUT = auto()
    ASK_AGAIN = auto()
    """It has stored a change to its own state. Unless that stopped the plan, it is asked again."""
