"""What `begin`, a decision's action and `finish` hand to each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint
from takeback.plan.v1.plan_pb2 import Failure
from takeback_plan.domain.position import MergeConflict
from takeback_plan.domain.records import RunRecord

PATHS_KEPT = 100
"""How many of the paths that it changed a run lists."""


@dataclass(frozen=True)
class BegunDecision:
    """Its checkpoint is taken and its run is on record as running, so the workspace may now be changed."""

    record: RunRecord
    before: Checkpoint
    kept: RunRecord | None
    """The earlier run whose effect is to be merged in, instead of running the step again."""


@dataclass(frozen=True)
class ActionResult:
    acted: bool = True
    """Whether the workspace may have changed."""
    output: bytes = b""
    failure: Failure | None = None
    """Its message follows the step's name."""
    conflicts: Sequence[MergeConflict] = ()
    """Those that were marked and left in the workspace."""
    warnings: Sequence[str] = ()
    """For the plan, if the effect stays."""
