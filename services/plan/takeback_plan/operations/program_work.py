"""Puts a wrapped program's work on record, and works out what the program and its person have to be told.

A call becomes a step like any other, whose tool is the program's own. Anything else is found by looking.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

from takeback.plan.v1.decision_pb2 import (
    DECISION_TYPE_OUTSIDE_CHANGE,
    RUN_STATUS_WAITING,
    Decision,
    RejectDecisionRequest,
    SubmitStepRequest,
)
from takeback.plan.v1.history_pb2 import EVENT_TYPE_APPROVAL_REQUESTED, EVENT_TYPE_RUN_FINISHED, Event
from takeback.plan.v1.program_pb2 import AttendProgramResponse
from takeback.plan.v1.revision_pb2 import CreateCheckpointRequest
from takeback.sandbox.v1.program_pb2 import Boundary, NextBoundaryRequest, NextBoundaryResponse
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.records import RunRecord
from takeback_plan.domain.status import NotNowError, PlanStatus, status_of
from takeback_plan.domain.transitions import claims, events
from takeback_plan.history import runs
from takeback_plan.operations import approve_or_reject, checkpoint, look, step
from takeback_plan.runtime.call import OwnCall
from takeback_plan.runtime.dispatcher import AcceptedCommand, CommandDispatcher
from takeback_plan.runtime.notifier import POLL_SECONDS, PlanNotifier, stopping_error
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.contracts.programs import call_name
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.rpc.channels import LONG_TIMEOUT
from takeback_shared.rpc.paging import MAX_PAGE_SIZE
from takeback_shared.text import one_line


class ProgramWork:
    """`answer` waits for about a second at most, since the sandbox service has to keep hearing from the attendant."""

    def __init__(
        self,
        dispatcher: CommandDispatcher,
        clients: ServiceClients,
        notifier: PlanNotifier,
        by: str,
        program: RunRecord,
        report: Callable[[AttendProgramResponse], None],
    ) -> None:
        self._dispatcher = dispatcher
        self._store = dispatcher.store
        self._clients = clients
        self._notifier = notifier
        self._by = by
        self._program = program.decision
        self._run_id = program.run.run_id
        self._plan_id = program.decision.plan_id
        self._report = report
        self._seen_event = self._store.read(self._plan_id).public.last_event_number
        self._in_hand: tuple[int, AcceptedCommand] | None = None
        """The boundary that the plan has accepted, by its number."""
        self._has_changed_outside = False
        self._has_warned = False

    def answer(self, state: NextBoundaryResponse) -> NextBoundaryRequest:
        """It has no number if the boundary is not on record yet."""
        answer = NextBoundaryRequest()
        self._seen_event = state.last_event_number or self._seen_event
        boundary = state.boundary
        if self._in_hand and self._in_hand[0] != boundary.number:
            self._withdraw()
        elif boundary.number:
            try:
                self._work_on(boundary, answer)
            except NotNowError:
                pass  # The plan is still at other work.
            except FailedPreconditionError as refusal:
                self._refuse_or_wait(boundary, refusal, answer)
        answer.news.extend(self._catch_up())
        answer.last_event_number = self._seen_event
        if self._has_changed_outside and (state.turn_count or not self._program.step.wrapping.models):
            self._warn_unless_hooks_fired(state)
        return answer

    def finish(self, last: NextBoundaryResponse) -> None:
        """Once the program has ended. The checkpoint has what it wrote last, and the end of its conversation."""
        while self._in_hand:
            if self._notifier.stopping.is_set():
                raise stopping_error()
            self._withdraw()
        request = CreateCheckpointRequest(plan_id=self._plan_id, note=f"{self._program.step.wrapping.name} has ended.")
        call = OwnCall(request, self._by, LONG_TIMEOUT)
        plan = self._dispatcher.wait_for_turn(call, self._plan_id)
        if last.HasField("exit_code") and not (last.killed or plan.ended):
            checkpoint.accept(self._dispatcher, self._clients, call, request)
        list(self._catch_up())
        if self._has_changed_outside or last.turn_count > 1:
            self._warn_unless_hooks_fired(last)

    def _work_on(self, boundary: Boundary, answer: NextBoundaryRequest) -> None:
        accepted = self._in_hand[1] if self._in_hand else self._submit(boundary)
        self._in_hand = (boundary.number, accepted)
        if accepted.decision_id:
            record = self._wait_for_decision(accepted.decision_id)
            if not record.has_ended:
                return
            answer.refusal = record.run.error.message
        elif not self._wait_for_look(accepted):
            return
        answer.answered = boundary.number
        self._in_hand = None

    def _submit(self, boundary: Boundary) -> AcceptedCommand:
        """An attendant that takes over sends the same request, and so gets the same decision."""
        request = SubmitStepRequest(request_id=f"{self._run_id}-{boundary.number}", plan_id=self._plan_id)
        if boundary.HasField("call"):
            request.step.call.CopyFrom(boundary.call)
            request.step.call.program_decision_id = self._program.decision_id
            request.step.name = one_line(call_name(boundary.call), runs.MAX_NAME_CHARACTERS)
            request.step.resource = self._program.step.resource
            if not boundary.call.tool:  # A person has typed it.
                request.step.confidence = 1

        def change(tx: PlanTransaction) -> Event:
            if boundary.HasField("call"):
                return step.add(self._store, tx, request, created_by=self._program.step.wrapping.name)
            return look.start(tx, one_line(call_name(boundary.ended_call), runs.MAX_NAME_CHARACTERS))

        return self._dispatcher.accept(OwnCall(request, self._by, POLL_SECONDS), self._plan_id, change)

    def _refuse_or_wait(
        self, boundary: Boundary, refusal: FailedPreconditionError, answer: NextBoundaryRequest
    ) -> None:
        """A plan that cannot look now does so before it does anything else."""
        with self._notifier.waiting(self._plan_id, every_change=False) as woken:
            if status_of(self._store.read(self._plan_id)) is PlanStatus.AWAITING_APPROVAL:
                woken.wait(POLL_SECONDS)
                return
        answer.answered = boundary.number
        answer.refusal = refusal.message

    def _wait_for_decision(self, decision_id: str) -> RunRecord:
        with self._notifier.waiting(self._plan_id, every_change=False) as woken:
            record = self._decision(decision_id)
            if not record.has_ended:
                woken.wait(POLL_SECONDS)
                record = self._decision(decision_id)
        return record

    def _wait_for_look(self, accepted: AcceptedCommand) -> bool:
        with self._notifier.waiting(self._plan_id, every_change=False) as woken:
            if self._store.read(self._plan_id).settled_since(accepted.event_number):
                return True
            woken.wait(POLL_SECONDS)
        return self._store.read(self._plan_id).settled_since(accepted.event_number)

    def _withdraw(self) -> None:
        """The program no longer waits at the boundary in hand, so a call that is at a gate must not stay there."""
        assert self._in_hand is not None
        _, accepted = self._in_hand
        record = self._decision(accepted.decision_id) if accepted.decision_id else None
        if record is None or record.has_ended:
            self._in_hand = None
        elif record.run.status == RUN_STATUS_WAITING:
            request = RejectDecisionRequest(decision_id=record.decision_id, comment="its program no longer waits")
            with suppress(FailedPreconditionError):  # A person has just answered it.
                approve_or_reject.reject(self._dispatcher, OwnCall(request, self._by, POLL_SECONDS), request)
        else:
            self._wait_for_decision(record.decision_id)

    def _catch_up(self) -> Iterator[str]:
        """Reports the new decisions about the program's work, and yields what the program has to know of them."""
        more = True
        while more:
            page, next_page = self._store.events(self._plan_id, self._seen_event, MAX_PAGE_SIZE)
            more = bool(next_page)
            for event in page:
                self._seen_event = event.number
                if decision := self._own_decision(event):
                    self._report(AttendProgramResponse(decision=decision))
                    if decision.run.restored and decision.run.before_checkpoint_id:
                        yield _news_of_revert(decision)

    def _own_decision(self, event: Event) -> Decision | None:
        if event.type not in (EVENT_TYPE_RUN_FINISHED, EVENT_TYPE_APPROVAL_REQUESTED) or not event.decision_id:
            return None
        with self._store.run_log() as run_log:
            record = run_log.decision(event.decision_id)
            is_outside = record.decision.type == DECISION_TYPE_OUTSIDE_CHANGE
            is_own_call = record.decision.step.call.program_decision_id == self._program.decision_id
            is_outdated = event.type == EVENT_TYPE_APPROVAL_REQUESTED and record.run.status != RUN_STATUS_WAITING
            if not (is_outside or is_own_call) or is_outdated or record.run_state.replayed_run_id:
                return None
            self._has_changed_outside |= is_outside
            return run_log.public_decision(record)

    def _warn_unless_hooks_fired(self, state: NextBoundaryResponse) -> None:
        wrapping = self._program.step.wrapping
        if state.hooks_fired or self._has_warned or not wrapping.has_hooks:
            return
        self._has_warned = True
        warning = (
            f"The hooks of {wrapping.name} have not fired, so its calls are not decisions of their own, and pass no "
            "gate. Its changes are still checkpointed and checked. See whether its settings switch hooks off."
        )
        with self._store.transaction(self._plan_id) as tx:
            events.warn(tx.plan, [warning])
            claims.leave_unclaimed(tx.plan)
        self._report(AttendProgramResponse(warning=warning))

    def _decision(self, decision_id: str) -> RunRecord:
        with self._store.run_log() as run_log:
            return run_log.decision(decision_id)


def _news_of_revert(decision: Decision) -> str:
    message = decision.run.error.message
    if decision.type == DECISION_TYPE_OUTSIDE_CHANGE or not decision.run.changed_path_count:
        return message
    return f"{message} All that it changed is as it was before."
