"""Takes a command in one transaction, starts a worker on it, and waits for the plan to settle."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import sqlalchemy as sa
from google.protobuf.message import Message

from takeback.plan.v1.decision_pb2 import Decision
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import Plan, PlanDefinition
from takeback.plan.v1.revision_pb2 import Correction
from takeback_plan.domain.intents import Cancel
from takeback_plan.domain.namespaces import namespaces_used, plan_namespace
from takeback_plan.domain.quotas import may_run_steps
from takeback_plan.domain.records import PlanDraft, PlanRecord
from takeback_plan.domain.status import NotNowError
from takeback_plan.domain.transitions import claims
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.notifier import POLL_SECONDS, PlanNotifier, stopping_error
from takeback_plan.runtime.open_calls import OpenCalls
from takeback_plan.runtime.quotas import STEP_WAIT_SECONDS, QuotaError, Quotas
from takeback_plan.runtime.workers import PlanWorkers
from takeback_plan.store.plans import PlanStore
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.call_context import require_namespace
from takeback_shared.db.idempotency import RequestLog, request_id_of
from takeback_shared.errors import FailedPreconditionError, ResourceExhaustedError
from takeback_shared.faults import fault_point
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason
from takeback_shared.telemetry.providers import Telemetry

Response = TypeVar("Response", bound=Message)


class BusyError(Exception):
    """Raised by a command that would rather wait its turn."""


@dataclass(frozen=True)
class AcceptedCommand:
    """What a caller needs in order to wait for a command. A repeat of the request gets the same."""

    plan_id: str
    event_number: int
    """The event that accepted it, or 0 if there was nothing to do."""
    decision_id: str
    checkpoint_id: str

    @classmethod
    def from_event(cls, event: Event) -> Self:
        return cls(event.plan_id, event.number, event.decision_id, event.checkpoint_id)

    @property
    def changed_the_plan(self) -> bool:
        return self.event_number > 0


class CommandDispatcher:
    def __init__(
        self,
        store: PlanStore,
        requests: RequestLog,
        workers: PlanWorkers,
        notifier: PlanNotifier,
        open_calls: OpenCalls,
        quotas: Quotas,
        telemetry: Telemetry,
    ) -> None:
        self.store = store
        self.requests = requests
        self._workers = workers
        self._notifier = notifier
        self._open_calls = open_calls
        self._quotas = quotas
        self._telemetry = telemetry

    def accept(self, call: Call, plan_id: str, change: Callable[[PlanTransaction], Event | None]) -> AcceptedCommand:
        """Commits a change to an existing plan. `change` returns the event that accepts the command, if any does."""

        def work(connection: sa.Connection) -> tuple[PlanTransaction, Event]:
            tx = self.store.lock(connection, plan_id, call.by)
            return tx, change(tx) or Event(plan_id=tx.plan.plan_id)

        give_up_at = time.monotonic() + min(STEP_WAIT_SECONDS, call.seconds_left())
        while True:
            try:
                return AcceptedCommand.from_event(self.commit(call.request, Event, work))
            except QuotaError as refusal:
                self._quotas.pace(refusal)
                if time.monotonic() < give_up_at:
                    continue
                self._quotas.count(refusal)
                raise
            except BusyError:
                pass
            except NotNowError:
                # A wrapped program keeps its plan running most of the time, so a person could never get a word in.
                if call.seconds_left() <= 0 or not self._open_calls.are_possible(self.store.read(plan_id)):
                    raise
            self.wait_for_turn(call, plan_id)

    def require_place(self, tx: PlanTransaction) -> None:
        """For a `change` that is to be refused, and not queued, while its namespace runs all the steps that it may."""
        if self._quotas.limits_steps:
            self._quotas.require_place(tx.connection, self.store.namespace(tx))

    def accept_new_plan(
        self,
        call: Call,
        template: Plan,
        definition: PlanDefinition,
        insert: Callable[[sa.Connection], tuple[PlanTransaction, Event]],
    ) -> AcceptedCommand:
        """`template` and `definition` have the projects and the resources of the plan that `insert` stores."""
        _require_one_namespace(template, definition)
        namespace = plan_namespace(template, definition)
        storage_refusal = self._quotas.storage_refusal(namespace)

        def work(connection: sa.Connection) -> tuple[PlanTransaction, Event]:
            if storage_refusal:  # Only here, so that a repeat still gets its first result.
                raise storage_refusal
            inserted = insert(connection)
            self._quotas.require_room_for_plan(connection, namespace)
            return inserted

        try:
            return AcceptedCommand.from_event(self.commit(call.request, Event, work))
        except QuotaError as refusal:
            self._quotas.count(refusal)
            self._quotas.pace(refusal)
            raise

    def commit(
        self, request: Message, kind: type[Response], work: Callable[[sa.Connection], tuple[PlanTransaction, Response]]
    ) -> Response:
        """Runs `work` once for this request. If it leaves the plan due, a worker here claims it in the same commit."""
        saved: PlanDraft | None = None
        claimed = False

        def transaction(connection: sa.Connection) -> Response:
            nonlocal saved, claimed
            tx, response = work(connection)
            if tx.plan.events:
                claimed = self._claim_if_due(tx)
                self.store.save(tx)
                saved = tx.plan
                fault_point("plan.command.commit")
            return response

        response = self.requests.once(request, kind, transaction)
        if saved is not None:
            fault_point("plan.command.committed")
            self.store.publish(saved)
            if claimed:
                self._workers.take(saved)
        return response

    def wait(self, call: Call, accepted: AcceptedCommand) -> Plan:
        """The plan once it has settled after the command, or as it stands when the caller can wait no longer."""
        return self._wait(call, accepted.plan_id, accepted.event_number).public

    def wait_for_result(self, call: Call, accepted: AcceptedCommand) -> tuple[Plan, bytes]:
        """Also the command's response, which is empty if it has not ended. Its failure is raised."""
        plan = self.wait(call, accepted)
        return plan, self.store.result(accepted.plan_id, accepted.event_number) or b""

    def wait_for_decision(self, call: Call, accepted: AcceptedCommand) -> tuple[Decision, Plan]:
        plan = self.wait(call, accepted)
        with self.store.run_log() as run_log:
            return run_log.public_decision(run_log.decision(accepted.decision_id)), plan

    def wait_for_merge(self, call: Call, accepted: AcceptedCommand) -> tuple[Correction, Plan]:
        """For an undo or a rebase, which fails if the run that it opened did."""
        plan, result = self.wait_for_result(call, accepted)
        correction = Correction.FromString(result)
        if correction.new_decision_id:
            with self.store.run_log() as run_log:
                error = run_log.decision(correction.new_decision_id).run.error
            if error.reason:
                raise FailedPreconditionError(error.reason, error.message)
        return correction, plan

    def wait_until_settled(self, call: Call, plan_id: str) -> PlanRecord:
        return self._wait(call, self.store.read(plan_id).plan_id, event_number=0)

    def wait_for_turn(self, call: Call, plan_id: str) -> PlanRecord:
        plan_id = self.store.read(plan_id).plan_id
        plan = self._wait(call, plan_id, event_number=0, while_busy=self._open_calls.end_if_quiet)
        if plan.busy and self._notifier.stopping.is_set():
            raise stopping_error()
        return plan

    def _claim_if_due(self, tx: PlanTransaction) -> bool:
        plan = tx.plan
        if plan.due_in != 0:
            return False
        claims.continue_trace(plan, self._telemetry.traceparent())
        # A cancel cannot wait for room: the command that it is to end may be what takes the room.
        is_cancel = plan.executor.closing or isinstance(plan.executor.intent, Cancel)
        if not self._workers.may_claim(urgent=is_cancel):
            return False
        if self._quotas.limits_steps and may_run_steps(plan):
            namespace = self.store.namespace(tx)
            if not self._quotas.has_place(tx.connection, namespace):
                claims.note_waiting_for_place(plan, namespace, self._quotas.running_steps(namespace))
                return False
        claims.claim(plan)
        return True

    def _wait(
        self, call: Call, plan_id: str, event_number: int, while_busy: Callable[[PlanRecord], None] | None = None
    ) -> PlanRecord:
        began = time.monotonic()
        with self._notifier.waiting(plan_id, every_change=False) as woken:
            while True:
                plan = self.store.read(plan_id)
                if plan.settled_since(event_number) or call.seconds_left() <= 0:
                    return plan
                if self._workers.lacked_space(plan_id, since=began):
                    if plan.busy:
                        raise _out_of_space(plan_id)
                    return plan  # It has ended, and only its closing is held up.
                if self._notifier.stopping.is_set():
                    # The caller's channel sends the request again, which is safe only if it is known as a repeat.
                    if hasattr(call.request, "request_id") and not request_id_of(call.request):
                        return plan
                    raise stopping_error()
                if while_busy:
                    while_busy(plan)
                woken.wait(min(call.seconds_left(), POLL_SECONDS))
                woken.clear()


def _require_one_namespace(plan: Plan, definition: PlanDefinition) -> None:
    """A token over all namespaces may have given a team's project another team's resource."""
    used = sorted(namespaces_used(plan, definition))
    if len(used) > 1:
        require_namespace("", f"a plan whose projects and resources are in {' and '.join(used)}")


def _out_of_space(plan_id: str) -> ResourceExhaustedError:
    return ResourceExhaustedError(
        Reason.DISK_FULL,
        f"The disk with Takeback's database is full, so plan {short_id(plan_id)} is held up. "
        f"Free some space, then see how it stands with `takeback plan status {short_id(plan_id)}`.",
    )
