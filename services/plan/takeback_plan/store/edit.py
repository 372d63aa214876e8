"""The only way to change a plan: one transaction, which holds the plan's row and numbers its events."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa
from google.protobuf.message import Message

from takeback.plan.v1 import history_pb2, plan_pb2
from takeback.plan.v1.history_pb2 import Event, EventType
from takeback.plan.v1.plan_pb2 import Failure, Plan, PlanState, WaitingFor, WaitReason
from takeback.plan.v1.profile_pb2 import GATE_EXECUTE
from takeback.type.v1.change_pb2 import Conflict
from takeback_plan.domain.state import Intent, PlanRecord, Position
from takeback_plan.store.runs import History
from takeback_plan.store.tables import results
from takeback_shared import clock
from takeback_shared.errors import TakebackError

SYSTEM = "takeback"
_INSERT_RESULT = results.insert()


class Edit:
    """A locked plan. `PlanStore.save` writes it, with the events and marks gathered here."""

    def __init__(self, connection: sa.Connection, plan: PlanRecord, by: str) -> None:
        self.connection = connection
        self.history = History(connection)
        self.plan = plan
        self.view = plan.view
        self.work = plan.work
        self.by = by
        self.events: list[Event] = []
        self.marks: dict[str, tuple[Position, bool]] = {}
        self.due_in: float | None = None
        """Set when the plan is left for any worker to claim after so many seconds."""

    def emit(self, kind: EventType.ValueType, message: str, **details: Any) -> Event:
        self.view.last_event_number += 1
        event = Event(
            plan_id=self.view.plan_id,
            number=self.view.last_event_number,
            type=kind,
            message=message,
            create_time=clock.timestamp(clock.now()),
            **{"actor": self.by, **details},
        )
        self.events.append(event)
        return event

    def move(self, position: Position) -> None:
        self.work.position = position
        self.view.head_run_id = position.run_id
        self.view.head_checkpoint_id = position.checkpoint_id
        self.view.base_checkpoint_id = position.base.checkpoint_id
        self.view.guidance = position.guidance
        self.view.summary = position.summary

    def align_phase(self) -> None:
        """After a move of the head. A model reads before it has a strategy, so the head can be back in that phase."""
        executing = self.work.position.has_strategy and GATE_EXECUTE in self.work.gates_passed
        self.view.phase = plan_pb2.PHASE_EXECUTE if executing else plan_pb2.PHASE_STRATEGIZE

    def mark(self, position: Position, *, saved: bool = False) -> None:
        """Lets the plan be rolled back to this position, by its checkpoint."""
        self.marks[position.checkpoint_id] = (position, saved)

    def reach(self, checkpoint_id: str) -> None:
        """Records a new checkpoint of the present position."""
        self.move(self.work.position.but(checkpoint_id=checkpoint_id))
        self.mark(self.work.position)

    def status(self) -> bytes:
        """How the settled plan stands, for `return_to`."""
        status = Plan(phase=self.view.phase, state=self.view.state, conflicts=self.view.conflicts)
        if self.view.HasField("waiting_for"):
            status.waiting_for.CopyFrom(self.view.waiting_for)
        if self.view.HasField("error"):
            status.error.CopyFrom(self.view.error)
        return status.SerializeToString()

    def return_to(self, status: bytes, message: str) -> None:
        earlier = Plan.FromString(status)
        self.view.phase = earlier.phase
        constrained = earlier.state == plan_pb2.PLAN_STATE_CONSTRAINED
        self.settle(earlier.state, message, conflicts=earlier.conflicts if constrained else ())
        earlier.ClearField("conflicts")
        self.view.MergeFrom(earlier)

    def start(
        self, message: str, kind: EventType.ValueType = history_pb2.EVENT_TYPE_STATE_CHANGED, **details: Any
    ) -> Event:
        """Gives the plan work for a worker. The event is the caller's ticket to wait with."""
        self._enter(plan_pb2.PLAN_STATE_QUEUED)
        self.release()
        return self.emit(kind, message, **details)

    def intend(self, intent: Intent, message: str) -> Event:
        """Starts an intent that leaves the plan as it was if it fails."""
        intent.fallback = self.status()
        ticket = self.start(message)
        self.work.intent = intent.but(number=ticket.number, by=self.by)
        return ticket

    def conclude(self, result: Message | TakebackError) -> None:
        """Ends the intent, and keeps its result for whoever waits."""
        assert self.work.intent is not None
        self.keep_result(self.work.intent.number, result)
        self.work.intent = None

    def keep_result(self, number: int, result: Message | TakebackError) -> None:
        code = ""
        if isinstance(result, TakebackError):
            code, result = result.code.name, Failure(reason=result.reason, message=result.message)
        row = {"plan_id": self.view.plan_id, "number": number, "code": code}
        self.connection.execute(_INSERT_RESULT, {**row, "body": result.SerializeToString()})

    def settle(self, state: PlanState.ValueType, message: str, *, conflicts: Sequence[Conflict] = ()) -> Event:
        self._enter(state)
        self.due_in, self.work.line_time = None, 0
        unresolved = (each for each in self.work.position.conflicts if each.status != "resolved" and not each.ignored)
        self.view.conflicts.extend(
            conflicts or [Conflict(resource=each.resource, path=each.path, reason=each.reason) for each in unresolved]
        )
        event = self.emit(history_pb2.EVENT_TYPE_STATE_CHANGED, message)
        self.work.settled_at = event.number
        return event

    def wait(self, reason: WaitReason.ValueType, message: str, **details: Any) -> None:
        self.settle(plan_pb2.PLAN_STATE_WAITING, message)
        self.view.waiting_for.CopyFrom(WaitingFor(reason=reason, **details))

    def wait_for_input(self) -> None:
        self.wait(plan_pb2.WAIT_REASON_INPUT, "Ready for a step.")

    def warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            if warning not in self.view.warnings:
                self.view.warnings.append(warning)

    def fail(self, failure: Failure, conflicts: Sequence[Conflict] = ()) -> None:
        self.settle(plan_pb2.PLAN_STATE_ERRORED, failure.message, conflicts=conflicts)
        self.view.error.CopyFrom(failure)
        self.view.apply_in_doubt = bool(self.plan.apply_id)

    def end(self, state: PlanState.ValueType, message: str) -> Event:
        """Makes the plan final. Its workspace and pins are given up afterwards, however many tries that takes."""
        self.work.closing = True
        return self.settle(state, message)

    def claim(self) -> None:
        self.plan.epoch += 1
        self.due_in = None
        if self.plan.busy:
            self.view.state = plan_pb2.PLAN_STATE_PROCESSING

    def release(self, due_in: float = 0) -> None:
        """Takes the plan from the worker that has it, if any."""
        self.plan.epoch += 1
        self.due_in = due_in
        if self.plan.busy:
            self.view.state = plan_pb2.PLAN_STATE_QUEUED

    def _enter(self, state: PlanState.ValueType) -> None:
        self.view.state = state
        self.view.ClearField("waiting_for")
        self.view.ClearField("apply_in_doubt")
        self.view.ClearField("error")
        self.view.ClearField("conflicts")
