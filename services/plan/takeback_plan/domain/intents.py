"""Operations that were accepted and are not done yet. Whoever holds the plan next carries out the stored one."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from takeback_plan.domain.position import Merge
from takeback_shared.db.stored import Stored, added, stored_as


class _Intent(Stored):
    number: int = 0
    """The event that accepted it, which also names its result."""
    by: str = ""
    status_on_failure: bytes | None = stored_as("fallback", default=None)
    """The status that the plan returns to if this fails. Without one, the plan is errored and the intent stays."""
    has_looked_outside: bool = added(False)
    """In a live plan, whether the processes' changes are on record. What differs afterwards is this intent's doing."""


class Prepare(_Intent):
    """Makes the workspace match the plan's position again."""

    kind: Literal["prepare"] = "prepare"


class Checkpoint(_Intent):
    """A live plan's manual checkpoint, which must follow the record of what its processes have changed."""

    kind: Literal["checkpoint"] = "checkpoint"
    note: str


class Look(_Intent):
    """Records what a wrapped program has written outside any call."""

    kind: Literal["look"] = "look"
    name: str


class Rollback(_Intent):
    kind: Literal["rollback"] = "rollback"
    checkpoint_id: str


class Correct(_Intent):
    kind: Literal["correct"] = "correct"
    run_id: str
    step: bytes
    guidance: str
    """With neither this nor a step, the decision is only taken out, for an undo with `replay`."""
    replay: bool = added(False)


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


class Part(Stored):
    """What a partial Apply writes, and how the plan stands once it has."""

    checkpoint_id: str
    next_base_checkpoint_id: str
    next_base_tree_id: str
    rest_checkpoint_id: str
    """If it commits statements, the plan's head without them."""
    accepted_conflicts: list[bytes]


class Apply(_Intent):
    kind: Literal["apply"] = "apply"
    checkpoint_id: str = ""
    """What was reviewed. Empty means whatever the plan holds."""
    options: bytes = b""
    accept_unmarked_conflicts: bool = False
    keep_commits: bool = added(False)
    """It is in `options` too, where an older replica would pass over it."""
    request_id: str = ""
    """Set from just before the resources may be written until the outcome is known."""
    expected_states: dict[str, str] = Field(default_factory=dict)
    merged_checks: int = 0
    """Which try this is at checking the rules on the plan merged with resources that have moved."""
    selection: bytes = added(b"")
    """For a partial Apply, its Selection."""
    part: Part | None = added(None)
    """What that selects, once it is checked. It stays unset if nothing would be left behind."""


class Cancel(_Intent):
    kind: Literal["cancel"] = "cancel"


Intent = Prepare | Checkpoint | Look | Rollback | Correct | Undo | Rebase | Bisect | Fork | Revert | Apply | Cancel
RestoringIntent = Rollback | Correct | Cancel
