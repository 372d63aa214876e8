"""What an actor may answer when it is asked what comes next."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto

from takeback.plan.v1.decision_pb2 import Reasoning
from takeback.type.v1.step_pb2 import Step
from takeback_plan.domain.state import Task


@dataclass(frozen=True)
class Strategy:
    reasoning: Reasoning
    confidence: float
    task: Task = field(default_factory=Task)


@dataclass(frozen=True)
class Proposal:
    step: Step
    reasoning: Reasoning
    task: Task


class Pause(Enum):
    FINISHED = auto()
    NEEDS_INPUT = auto()
    THOUGHT = auto()
    """It has stored a change to its own state. Unless that stopped the plan, it is asked again."""
