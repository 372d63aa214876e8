"""Attends a wrapped program: fetches its boundaries from the sandbox service, and answers each once it is on record.

The sandbox service calls nobody, and holds the program at a boundary until then. So while no attendant is at work, no
call runs. An attendant outlives its caller, in order to record what the program does until it is stopped.
"""

from __future__ import annotations

import contextvars
import logging
import queue
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import suppress

from takeback.plan.v1.decision_pb2 import RUN_STATUS_RUNNING
from takeback.plan.v1.program_pb2 import AttendProgramRequest, AttendProgramResponse, ProgramEnded, ProgramStarted
from takeback.sandbox.v1.program_pb2 import NextBoundaryRequest, NextBoundaryResponse
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.records import RunRecord
from takeback_plan.domain.wording import decision_label
from takeback_plan.operations.program_work import ProgramWork
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.runtime.notifier import POLL_SECONDS, PlanNotifier, stopping_error
from takeback_shared.call_context import current_plan
from takeback_shared.errors import InvalidArgumentError, NotFoundError, PermissionDeniedError, TakebackError
from takeback_shared.ids import new_id
from takeback_shared.reasons import Reason
from takeback_shared.rpc.servicer import classify

_START_POLL_SECONDS = 0.05
log = logging.getLogger(__name__)


class Attendant:
    def __init__(
        self,
        dispatcher: CommandDispatcher,
        clients: ServiceClients,
        notifier: PlanNotifier,
        by: str,
        request: AttendProgramRequest,
    ) -> None:
        self._store = dispatcher.store
        self._clients = clients
        self._notifier = notifier
        self._setup = request.setup
        self._id = new_id()
        with self._store.run_log() as run_log:
            self._program = run_log.decision(request.decision_id)
        _check_attendable(self._program, by)
        self._plan_id = self._program.decision.plan_id
        self._outbox: queue.SimpleQueue[AttendProgramResponse | TakebackError | None] = queue.SimpleQueue()
        self._work = ProgramWork(dispatcher, clients, notifier, by, self._program, self._outbox.put)

    def responses(self, pool: Executor, has_caller: Callable[[], bool]) -> Iterator[AttendProgramResponse]:
        pool.submit(contextvars.Context().run, self._run, has_caller)
        while has_caller():
            with suppress(queue.Empty):
                item = self._outbox.get(timeout=POLL_SECONDS)
                if item is None:
                    return
                if isinstance(item, TakebackError):
                    raise item
                yield item

    def _run(self, has_caller: Callable[[], bool]) -> None:
        current_plan.set(self._plan_id)
        try:
            self._attend(has_caller)
        except Exception as failure:  # noqa: BLE001
            error = classify(failure)
            log.warning("Plan %s: a wrapped program has lost its attendant: %s", self._plan_id, error)
            self._outbox.put(error)
        else:
            self._outbox.put(None)

    def _attend(self, has_caller: Callable[[], bool]) -> None:
        if not self._wait_for_run(lambda record: record.run.status == RUN_STATUS_RUNNING, has_caller):
            return
        workspace = self._store.read(self._plan_id).workspace
        fixed = NextBoundaryRequest(
            workspace=workspace,
            process_id=self._program.run.run_id,
            decision_id=self._program.decision_id,
            attendant_id=self._id,
        )
        request = NextBoundaryRequest(setup=self._setup)
        request.setup.SetInParent()
        last = NextBoundaryResponse()
        while not last.ended:
            if self._notifier.stopping.is_set():
                raise stopping_error()
            request.MergeFrom(fixed)
            request.has_caller = has_caller()
            response = self._next_boundary(request)
            if response is None:
                break
            if response.superseded:
                return
            if response.started and not last.started:
                self._outbox.put(AttendProgramResponse(started=ProgramStarted(resumed=response.resumed)))
            last = response
            request = self._work.answer(response)
        self._wait_for_run(lambda record: record.has_ended, lambda: True)
        self._work.finish(last)
        self._outbox.put(AttendProgramResponse(ended=self._ending(last)))

    def _next_boundary(self, request: NextBoundaryRequest) -> NextBoundaryResponse | None:
        """None if the program never got as far as the sandbox service, or is gone from there."""
        while True:
            had_ended = self._program.has_ended
            try:
                return self._clients.boundaries(request.workspace.replica).NextBoundary(request)
            except NotFoundError:
                if had_ended:
                    return None
            if self._notifier.stopping.wait(_START_POLL_SECONDS):
                raise stopping_error()
            self._reload()

    def _wait_for_run(self, is_enough: Callable[[RunRecord], bool], is_wanted: Callable[[], bool]) -> bool:
        """Returns True once the program's step has got that far, or has ended."""
        with self._notifier.waiting(self._plan_id, every_change=True) as woken:
            while is_wanted():
                self._reload()
                if self._program.has_ended or is_enough(self._program):
                    return True
                if self._notifier.stopping.is_set():
                    raise stopping_error()
                woken.wait(POLL_SECONDS)
                woken.clear()
        return False

    def _reload(self) -> None:
        with self._store.run_log() as run_log:
            self._program = run_log.run(self._program.run.run_id)

    def _ending(self, last: NextBoundaryResponse) -> ProgramEnded:
        plan = self._store.read(self._plan_id)
        has_moved = plan.ended or plan.public.attempt > self._program.run.attempt
        return ProgramEnded(
            exit_code=last.exit_code if last.HasField("exit_code") else None,
            ended_by_plan=has_moved and (last.killed or not last.ended),
        )


def _check_attendable(record: RunRecord, by: str) -> None:
    label = decision_label(record.decision)
    if not record.decision.step.HasField("wrapping"):
        raise InvalidArgumentError(
            Reason.INVALID_STEP, f"{label} is not a wrapped program. Attend a step that has `wrapping`."
        )
    if record.decision.created_by != by:
        raise PermissionDeniedError(
            Reason.NOT_YOUR_STEP,
            f"Step {label} is attended only by {record.decision.created_by}, who proposed it. Submit one of your own.",
        )
