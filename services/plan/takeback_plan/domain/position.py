"""A point in a plan's history, as it is stored."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field

from takeback.type.v1.change_pb2 import Conflict
from takeback_shared.db.stored import Stored, added, stored_as

ConflictStatus = Literal["marked", "unmarked", "resolved"]


class MergeConflict(Stored):
    """A path that a rebase or a revert could not merge."""

    resource: str
    path: bytes
    reason: str
    checkpoint_id: str = ""
    """The state just after that merge, once it is taken."""
    status: ConflictStatus = "marked"
    ignored: bool = False
    """Whether git ignored the path, so that Apply leaves it out unless it is asked for."""
    lost_statements: bool = added(False)
    """Whether it stands for statements that could not run again on a rehearsal, which no later file can show."""

    def to_message(self) -> Conflict:
        return Conflict(resource=self.resource, path=self.path, reason=self.reason)


class Base(Stored):
    """The state of the resources that a plan's work starts from."""

    checkpoint_id: str = ""
    tree_id: str = ""
    source_states: dict[str, str] = Field(default_factory=dict)
    last_apply_id: str = added("")
    """The latest partial Apply of the plan that this state holds."""
    seed_times: dict[str, int] = added({})
    """By resource, when a rehearsal's copy was made."""

    def with_unknown_states(self) -> Self:
        """No resource is ever in this state, so Apply takes each as moved."""
        return self.replace(
            source_states={name: "unknown" if state else "" for name, state in self.source_states.items()}
        )


class AppliedPart(Stored):
    """How a partial Apply moved a plan's base up."""

    onto_checkpoint_id: str
    """The base before. Empty if it committed statements, which the positions on that base would run again."""
    base: Base


class Merge(Stored):
    """What a rebase or a revert merges into the workspace."""

    from_checkpoint_id: str = ""
    to_checkpoint_id: str = ""
    new_base: Base | None = None
    """For a rebase, which merges from whatever the base is when it runs."""
    then: tuple[Merge, ...] = added(())
    """For a revert of several Applies, the inverses of the earlier ones, the latest first."""


class Position(Stored):
    """All that a rollback returns to. It is replaced, never changed."""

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
    script_cursor: int = stored_as("cursor", default=0)
    """The script's next step."""
    replacements: dict[int, str] = Field(default_factory=dict)
    """By a scripted step's index, the decision that holds the step to run in its place."""
    replay_id: str = ""
    """The list of runs that a correction has yet to keep or run again."""
    replay_cursor: int = 0
    pause_after_replay: bool = added(False)
    """Whether the plan was waiting after a rollback when a rebase began that list."""
    conflicts: list[MergeConflict] = Field(default_factory=list)
    has_strategy: bool = False
    turn_id: str = ""
    """The last turn of an `llm` actor's conversation."""
    summary: str = ""
    """Its last words, once it has finished."""
    revived_run_id: str = ""
    """The last run whose effect was discarded, and brought back by a rollback."""
    running: tuple[str, ...] = added(())
    """In a live plan, the runs that have left processes running. A rollback to here keeps those, and no others."""

    def without_replay(self) -> Self:
        return self.replace(replay_id="", replay_cursor=0, pause_after_replay=False)
