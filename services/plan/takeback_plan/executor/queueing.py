"""Gives out room on the sandbox replicas first come, first served: only the first plan in line asks for it."""

from __future__ import annotations

from takeback.plan.v1.history_pb2 import EVENT_TYPE_PROGRESS
from takeback.plan.v1.plan_pb2 import PLAN_STATE_QUEUED
from takeback_plan.executor.session import Session
from takeback_plan.store import line
from takeback_plan.store.edit import Edit
from takeback_plan.store.plans import PlanStore
from takeback_shared import clock
from takeback_shared.errors import ResourceExhaustedError
from takeback_shared.reasons import Reason

_PAUSE_SECONDS = 0.25
_MAX_PAUSE_SECONDS = 30


def require_turn(session: Session) -> None:
    """Refuses a plan that needs room as a full sandbox service would, if others wait before it."""
    with session.store.database.read() as connection:
        if line.count_ahead(connection, session.work.line_time):
            raise ResourceExhaustedError(Reason.NO_CAPACITY, "Other plans wait for room before this one.")


def wait_for_room(edit: Edit) -> None:
    """Frees the worker while the plan waits. The further back it is, the less often it looks."""
    work = edit.work
    if not work.line_time:
        work.line_time = clock.now()
        edit.emit(EVENT_TYPE_PROGRESS, "Queued until a sandbox replica has room.")
    work.replica = ""
    work.dirty |= bool(work.first_checkpoint_id)
    place = line.count_ahead(edit.connection, work.line_time) + 1
    edit.release(min(place * _PAUSE_SECONDS, _MAX_PAUSE_SECONDS))


def call_next(store: PlanStore) -> None:
    """Ends the pause of the plan that is now first."""
    with store.database.read() as connection:
        plan_id = line.first_queued(connection)
    if plan_id:
        with store.editing(plan_id) as edit:
            if edit.view.state == PLAN_STATE_QUEUED:
                edit.release()
