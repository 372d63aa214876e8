"""The line of plans that wait for room on a sandbox replica."""

from __future__ import annotations

from takeback.plan.v1.history_pb2 import EVENT_TYPE_PROGRESS
from takeback_plan.store.edit import Edit

_MAX_PAUSE_SECONDS = 30


def wait_for_room(edit: Edit) -> None:
    """Frees the worker while the plan waits for a workspace. The longer it has waited, the less often it asks."""
    work = edit.work
    if not work.refusals:
        edit.emit(EVENT_TYPE_PROGRESS, "Queued until a sandbox replica has room.")
    work.refusals += 1
    work.replica = ""
    work.dirty |= bool(work.first_checkpoint_id)
    edit.release(min(work.refusals / 4, _MAX_PAUSE_SECONDS))
