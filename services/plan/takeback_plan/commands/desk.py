"""Takes a command in one transaction, starts a worker on it, and waits for the plan to settle."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

import grpc
import sqlalchemy as sa
from google.protobuf.message import Message

from takeback.plan.v1.history_pb2 import Event
from takeback_plan.domain.state import Cancel, PlanRecord
from takeback_plan.domain.wording import short
from takeback_plan.executor.workers import Workers
from takeback_plan.signals import Signals
from takeback_plan.store.edit import Edit
from takeback_plan.store.plans import PlanStore
from takeback_shared.db.idempotency import Requests, request_id_of
from takeback_shared.errors import ResourceExhaustedError, UnavailableError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason
from takeback_shared.rpc.servicer import caller
from takeback_shared.telemetry.providers import Telemetry

Response = TypeVar("Response", bound=Message)
POLL_SECONDS = 1.0


class Call:
    """One request, who makes it, and how long they will wait."""

    def __init__(self, request: Message, context: grpc.ServicerContext) -> None:
        self.request = request
        self.by = caller(context)
        self.is_active = context.is_active
        remaining = 0.0 if getattr(request, "detach", False) else context.time_remaining() or float("inf")
        # The answer needs time to get there.
        self._until = time.monotonic() + max(remaining * 0.9, remaining - 1)

    def patience(self) -> float:
        return self._until - time.monotonic() if self.is_active() else 0


class BusyError(Exception):
    """Raised by a change that would rather wait its turn."""


def stopping_error() -> UnavailableError:
    return UnavailableError(
        Reason.REPLICA_STOPPING, "This replica of the plan service is stopping. Send the request again."
    )


def _out_of_space(plan_id: str) -> ResourceExhaustedError:
    return ResourceExhaustedError(
        Reason.DISK_FULL,
        f"The disk with Takeback's database is full, so plan {short(plan_id)} is held up. "
        f"Free some space, then see how it stands with `takeback plan status {short(plan_id)}`.",
    )


class Desk:
    def __init__(
        self, store: PlanStore, requests: Requests, workers: Workers, signals: Signals, telemetry: Telemetry
    ) -> None:
        self.store = store
        self.requests = requests
        self._workers = workers
        self._signals = signals
        self._telemetry = telemetry

    def submit(
        self, request: Message, kind: type[Response], work: Callable[[sa.Connection], tuple[Edit, Response]]
    ) -> Response:
        """Runs `work` once for this request. If it leaves the plan due, a worker here claims it in the same commit."""
        done: list[tuple[Edit, bool]] = []

        def transaction(connection: sa.Connection) -> Response:
            edit, response = work(connection)
            if edit.events:
                # A cancel cannot wait for room: the command that it is to end may be what takes the room.
                urgent = edit.work.closing or isinstance(edit.work.intent, Cancel)
                claimed = edit.due_in == 0 and self._workers.may_claim(urgent=urgent)
                if claimed:
                    edit.claim()
                if claimed or edit.due_in == 0:
                    edit.work.trace = self._telemetry.traceparent()
                self.store.save(edit)
                done.append((edit, claimed))
                fault_point("plan.command.commit")
            return response

        response = self.requests.once(request, kind, transaction)
        for edit, claimed in done:
            fault_point("plan.command.committed")
            self.store.publish(edit)
            if claimed:
                self._workers.take(edit.plan)
        return response

    def change(self, call: Call, plan_id: str, change: Callable[[Edit], Event]) -> Event:
        """Submits a change to an existing plan, and returns its ticket: the event to wait from."""

        def work(connection: sa.Connection) -> tuple[Edit, Event]:
            edit = self.store.lock(connection, plan_id, call.by)
            return edit, change(edit)

        while True:
            try:
                return self.submit(call.request, Event, work)
            except BusyError:
                self.await_turn(call, plan_id)

    def await_turn(self, call: Call, plan_id: str) -> PlanRecord:
        plan = self.wait(call, Event(plan_id=self.store.read(plan_id).view.plan_id))
        if plan.busy and self._signals.stopping.is_set():
            raise stopping_error()
        return plan

    def wait(self, call: Call, ticket: Event) -> PlanRecord:
        """The plan once it has settled after the ticket's event, or as it stands when the caller can wait no longer."""
        began = time.monotonic()
        with self._signals.waiting(ticket.plan_id, every_change=False) as woken:
            while True:
                plan = self.store.read(ticket.plan_id)
                if plan.settled_since(ticket.number) or call.patience() <= 0:
                    return plan
                if self._workers.lacked_space(ticket.plan_id, since=began):
                    if plan.busy:
                        raise _out_of_space(ticket.plan_id)
                    return plan  # It has ended, and only its closing is held up.
                if self._signals.stopping.is_set():
                    # The caller's channel sends the request again, which is safe only if it is known as a repeat.
                    if hasattr(call.request, "request_id") and not request_id_of(call.request):
                        return plan
                    raise stopping_error()
                woken.wait(min(call.patience(), POLL_SECONDS))
                woken.clear()
