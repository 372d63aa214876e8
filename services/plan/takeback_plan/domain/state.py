"""What the executor must know about a plan beyond its public view. All of it is stored, as JSON.

Declare a new field with `added`, and give it an example in `tests/plan/stored.jsonl`.
"""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from takeback_plan.domain.intents import Intent
from takeback_plan.domain.position import AppliedPart, Merge, Position
from takeback_shared.db.stored import Stored, added, stored_as


class DecisionState(Stored):
    """What all runs of one decision have in common."""

    scripted: bool = False
    """Whether its failure stops the plan."""
    script_index: int | None = None
    ordinal: int = 0
    """Which of the plan's tool calls it is."""
    effect_key: str = ""
    """For a step that passes the `side_effects` gate, a name that its repeats share."""
    has_own_hosts: bool | None = added(None)
    """For a step with `allow_hosts`, whether any of them is on no resource's list."""
    fixing: bool = False
    """Whether it is an `llm` actor's next try after a failed check."""
    model_call: str = stored_as("call", default="")
    """For a model's tool call, its turn and its place there."""
    tokens: int = 0
    merge: Merge | None = None


class RunState(Stored):
    """The executor's side of a run."""

    decision: DecisionState = stored_as("task")
    before: Position
    replayed_run_id: str = stored_as("repeats", default="")
    """In a replay, the earlier run whose effect may be kept."""
    interruptions: int = 0
    earlier_hosts: tuple[str, ...] = added(())
    """Those that the tries before this one contacted."""
    touched_paths: list[bytes] = Field(default_factory=list)


class ScratchWorkspace(Stored):
    workspace_id: str
    replica: str = ""


class FolderQuestion(Stored):
    """What to do with a real folder that was not as recorded after an interruption. Only a person can say."""

    found_checkpoint_id: str = ""
    """The state that they were told of, if it could be recorded."""
    status: bytes | None = None
    """The status to return to if they keep it. Without one, the work in hand goes on."""
    keep: bool = False


class ModelUsage(Stored):
    """What an `llm` actor has used lately. No rollback gives it back."""

    tokens: int = 0
    """Since its last decision."""
    turns: int = 0
    """Since it last finished, or was stopped by a limit."""
    idle_turns: int = 0
    """How many in a row led nowhere."""


class ExecutorState(Stored):
    """Whoever holds the plan next goes on from this. Only `transitions` changes it."""

    position: Position = Field(default_factory=Position)
    lineage_id: str
    """The plan's own id, or for a fork that of the plan that it first came from."""
    first_checkpoint_id: str = ""
    inverse: Merge | None = None
    """For a plan that reverts another, its work, which no script holds."""
    applied_parts: tuple[AppliedPart, ...] = added(())
    """Oldest first. They lie outside the position, since no rollback takes them back."""
    proposers: tuple[str, ...] = added(())
    """Those who may not approve or apply it. Empty unless its definition has `independent_approval`."""
    gates_passed: list[int] = Field(default_factory=list)
    model_usage: ModelUsage = stored_as("spending", default_factory=ModelUsage)
    open_run_id: str = ""
    """The run after the head, which has begun and not ended."""
    retry_head: bool = False
    """Whether the head is the failure that stopped the plan."""
    status_before_step: bytes | None = stored_as("interlude", default=None)
    """The status that the plan had when a person added the open run."""
    intent: Annotated[Intent, Field(discriminator="kind")] | None = None
    settled_at: int = 0
    """The number of the event with which it last settled."""
    trace: str = ""
    """The `traceparent` of the command that gave it work, so that any worker goes on in that command's trace."""

    live: bool = added(False)
    """As in the public view. Here it keeps a replica that knows no live plans from working on this one."""
    has_image: bool = added(False)
    """Keeps a replica that knows no images from rebuilding the workspace with another digest, or with none."""
    has_rehearsal: bool = added(False)
    """Keeps a replica that knows no rehearsals from keeping its commands, or from passing over an Apply's options."""
    replica: str = ""
    dirty: bool = False
    """Whether the workspace may differ from the position, and must be restored before it is used.

    A real folder is only compared, and a difference raises the `question`.
    """
    question: FolderQuestion | None = added(None)
    generation: int = 0
    """Counts those restores, after which an earlier request to the workspace must not be taken as done."""
    scratch: ScratchWorkspace | None = None
    queued_since: int = stored_as("line_time", default=0)
    """When it began to wait for room on a sandbox replica, if it does."""

    closing: bool = False
    """Whether the plan has ended, and still has a workspace or pins to give up."""
    close_failures: int = 0
