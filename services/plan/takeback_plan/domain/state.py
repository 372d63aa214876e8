"""What the executor must know about a plan beyond its public view. All of it is stored, as JSON.

Declare a new field with `added`, and give it an example in `tests/plan/stored.jsonl`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from takeback.plan.v1.decision_pb2 import RUN_STATUS_FAILED, RUN_STATUS_SUCCEEDED, Decision, Run
from takeback.plan.v1.plan_pb2 import PLAN_STATE_PROCESSING, PLAN_STATE_QUEUED, Plan
from takeback_shared.db.stored import Stored, added


class MergeConflict(Stored):
    """A path that a rebase or a revert could not merge."""

    resource: str
    path: bytes
    reason: str
    checkpoint_id: str = ""
    """The state just after that merge, once it is taken."""
    status: Literal["marked", "unmarked", "resolved"] = "marked"
    ignored: bool = False
    """Whether git ignored the path, so that Apply leaves it out unless it is asked for."""


class Base(Stored):
    """The state of the resources that a plan's work starts from."""

    checkpoint_id: str = ""
    tree_id: str = ""
    source_states: dict[str, str] = Field(default_factory=dict)


class Position(Stored):
    """A point in a plan's history: all that a rollback returns to. It is replaced, never changed."""

    run_id: str = ""
    """The head: the last run that has ended."""
    depth: int = 0
    checkpoint_id: str = ""
    base: Base = Field(default_factory=Base)
    parent_decision_id: str = ""
    """The parent of the next decision: the root, and then the strategy."""
    confidence: float = 1.0
    """The lowest so far."""
    guidance: str = ""
    cursor: int = 0
    """The script's next step."""
    replacements: dict[int, str] = Field(default_factory=dict)
    """By a scripted step's index, the decision that holds the step to run in its place."""
    replay_id: str = ""
    """The list of runs that a correction has yet to keep or run again."""
    replay_cursor: int = 0
    conflicts: list[MergeConflict] = Field(default_factory=list)
    has_strategy: bool = False
    turn_id: str = ""
    """The last turn of an `llm` actor's conversation."""
    summary: str = ""
    """Its last words, once it has finished."""
    revived_run_id: str = ""
    """The last run whose effect was discarded, and brought back by a rollback."""


class Merge(Stored):
    """What a rebase or a revert merges into the workspace."""

    from_checkpoint_id: str = ""
    to_checkpoint_id: str = ""
    new_base: Base | None = None
    """For a rebase, which merges from whatever the base is when it runs."""


class Task(Stored):
    """What all runs of one decision have in common."""

    scripted: bool = False
    """Whether its failure stops the plan."""
    script_index: int | None = None
    ordinal: int = 0
    """Which of the plan's tool calls it is."""
    effect_key: str = ""
    """For a step with the network, a name that its repeats share."""
    fixing: bool = False
    """Whether it is an `llm` actor's next try after a failed check."""
    call: str = ""
    """For a model's tool call, its turn and its place there."""
    tokens: int = 0
    merge: Merge | None = None


class Notes(Stored):
    """The executor's side of a run."""

    task: Task
    before: Position
    repeats: str = ""
    """In a replay, the earlier run whose effect may be kept."""
    interruptions: int = 0
    touched_paths: list[bytes] = Field(default_factory=list)


class _Intent(Stored):
    number: int = 0
    """The event that accepted it, which also names its result."""
    by: str = ""
    fallback: bytes | None = None
    """The status that the plan returns to if this fails. Without one, the plan is errored and the intent stays."""


class Prepare(_Intent):
    kind: Literal["prepare"] = "prepare"


class Rollback(_Intent):
    kind: Literal["rollback"] = "rollback"
    checkpoint_id: str


class Correct(_Intent):
    kind: Literal["correct"] = "correct"
    run_id: str
    step: bytes
    guidance: str


class Undo(_Intent):
    kind: Literal["undo"] = "undo"
    run_id: str
    dry_run: bool


class Rebase(_Intent):
    kind: Literal["rebase"] = "rebase"


class Bisect(_Intent):
    kind: Literal["bisect"] = "bisect"
    check: bytes
    """A RunCheckRequest without its workspace."""


class Fork(_Intent):
    kind: Literal["fork"] = "fork"


class Revert(_Intent):
    kind: Literal["revert"] = "revert"
    merge: Merge


class Apply(_Intent):
    kind: Literal["apply"] = "apply"
    checkpoint_id: str = ""
    """What was reviewed. Empty means whatever the plan holds."""
    options: bytes = b""
    accept_unmarked_conflicts: bool = False
    request_id: str = ""
    """Set from just before the resources may be written until the outcome is known."""
    expected_states: dict[str, str] = Field(default_factory=dict)
    merged_checks: int = 0


class Cancel(_Intent):
    kind: Literal["cancel"] = "cancel"


Intent = Prepare | Rollback | Correct | Undo | Rebase | Bisect | Fork | Revert | Apply | Cancel


class Scratch(Stored):
    workspace_id: str
    replica: str = ""


class FolderQuestion(Stored):
    """What to do with a real folder that was not as recorded after an interruption. Only a person can say."""

    found_checkpoint_id: str = ""
    """The state that they were told of, if it could be recorded."""
    status: bytes | None = None
    """The status to return to if they keep it. Without one, the work in hand goes on."""
    keep: bool = False


class Spending(Stored):
    """What an `llm` actor has spent lately. No rollback gives it back."""

    tokens: int = 0
    """Since its last decision."""
    turns: int = 0
    """Since it last finished, or was stopped by a limit."""
    idle_turns: int = 0
    """How many in a row led nowhere."""


class Work(Stored):
    """The executor's state. Whoever holds the plan next goes on from it."""

    position: Position = Field(default_factory=Position)
    lineage_id: str
    """The plan's own id, or for a fork that of the plan that it first came from."""
    first_checkpoint_id: str = ""
    inverse: Merge | None = None
    """For a plan that reverts another, its work, which no script holds."""
    gates_passed: list[int] = Field(default_factory=list)
    spending: Spending = Field(default_factory=Spending)
    open_run_id: str = ""
    """The run after the head, which has begun and not ended."""
    retry_head: bool = False
    """Whether the head is the failure that stopped the plan."""
    interlude: bytes | None = None
    """The status that the plan had when a person added the open run."""
    intent: Annotated[Intent, Field(discriminator="kind")] | None = None
    settled_at: int = 0
    """The number of the event with which it last settled."""
    trace: str = ""
    """The `traceparent` of the command that gave it work, so that any worker goes on in that command's trace."""

    replica: str = ""
    dirty: bool = False
    """Whether the workspace may differ from the position, and must be restored before it is used.

    A real folder is only compared, and a difference raises the `question`.
    """
    question: FolderQuestion | None = added(None)
    generation: int = 0
    """Counts those restores, after which an earlier request to the workspace must not be taken as done."""
    scratch: Scratch | None = None
    line_time: int = 0
    """When it began to wait for room on a sandbox replica, if it does."""

    closing: bool = False
    """Whether the plan has ended, and still has a workspace or pins to give up."""
    close_failures: int = 0


@dataclass
class PlanRecord:
    view: Plan
    work: Work
    epoch: int

    @property
    def busy(self) -> bool:
        return self.view.state in (PLAN_STATE_QUEUED, PLAN_STATE_PROCESSING)

    @property
    def settled(self) -> bool:
        return self.settled_since(0)

    def settled_since(self, number: int) -> bool:
        """Whether it has settled after that event, even if someone has set it going again."""
        # An ended plan gets one try at closing first, so that its caller finds the resources free.
        if self.work.closing and not self.work.close_failures:
            return False
        return not self.busy or 0 < number <= self.work.settled_at

    @property
    def in_place(self) -> list[str]:
        """The resources whose real folders it works in."""
        return [sandbox.resource for sandbox in self.view.sandboxes if sandbox.in_place]

    @property
    def apply_id(self) -> str:
        """Set from just before the resources may be written until the sandbox service has stated the outcome."""
        return self.work.intent.request_id if isinstance(self.work.intent, Apply) else ""


@dataclass
class RunRecord:
    run: Run
    decision: Decision
    notes: Notes
    live: bool
    """Whether it is in the present line of history."""
    output_id: str = ""

    @property
    def depth(self) -> int:
        return self.notes.before.depth + 1

    @property
    def stands(self) -> bool:
        """Whether it ended and its effect was left in place."""
        return self.run.status in (RUN_STATUS_SUCCEEDED, RUN_STATUS_FAILED) and not self.run.restored

    @property
    def had_side_effects(self) -> bool:
        return self.decision.step.network and bool(self.run.before_checkpoint_id)
