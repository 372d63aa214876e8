"""Streams a decision's output: from the sandbox service while that has it, and otherwise as it was stored."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from takeback.plan.v1 import decision_pb2
from takeback.plan.v1.process_pb2 import FOLLOW_PROCESSES, FOLLOW_STEP, FollowOutputRequest, FollowOutputResponse
from takeback.sandbox.v1 import process_pb2
from takeback_plan.clients import ServiceClients, is_sandbox_away
from takeback_plan.domain.records import RunRecord
from takeback_plan.runtime.notifier import POLL_SECONDS, PlanNotifier, stopping_error
from takeback_plan.store.plans import PlanStore
from takeback_shared.contracts.output import gap_note, rest_of_excerpt
from takeback_shared.errors import TakebackError
from takeback_shared.reasons import Reason
from takeback_shared.rpc.channels import LONG_TIMEOUT

_RETRY_SECONDS = 0.05
_READ_UNTIL = {FOLLOW_STEP: process_pb2.READ_UNTIL_STEP_ENDS, FOLLOW_PROCESSES: process_pb2.READ_UNTIL_PROCESSES_END}


class OutputFollower:
    """One reader's place in one decision's output."""

    def __init__(
        self, store: PlanStore, clients: ServiceClients, notifier: PlanNotifier, request: FollowOutputRequest
    ) -> None:
        self._store = store
        self._clients = clients
        self._notifier = notifier
        self._decision = store.decision(request.decision_id)
        self._follow = request.follow
        self._run_id = request.run_id
        self._offset = request.offset
        self._has_relayed_all = False

    def responses(self, is_wanted: Callable[[], bool]) -> Iterator[FollowOutputResponse]:
        with self._notifier.waiting(self._decision.plan_id, every_change=True) as woken:
            while is_wanted():
                record = self._latest_run()
                if record.has_ended:
                    yield from self._rest(record)
                    return
                is_printing = record.is_running_command and not self._has_relayed_all
                if is_printing:
                    yield from self._relay(record)
                is_at_gate = record.run.status == decision_pb2.RUN_STATUS_WAITING
                if not self._follow or (is_at_gate and self._follow == FOLLOW_STEP):
                    return
                if self._notifier.stopping.is_set():
                    raise stopping_error()
                woken.wait(_RETRY_SECONDS if is_printing else POLL_SECONDS)
                woken.clear()

    def _latest_run(self) -> RunRecord:
        with self._store.run_log() as run_log:
            record = run_log.decision(self._decision.decision_id)
        if self._run_id not in ("", record.run.run_id):
            self._offset = 0
            self._has_relayed_all = False
        self._run_id = record.run.run_id
        return record

    def _rest(self, record: RunRecord) -> Iterator[FollowOutputResponse]:
        run = record.run
        if not self._has_relayed_all and self._sandbox_has_more(record):
            yield from self._relay(record)
        if self._has_relayed_all:
            return
        with self._store.run_log() as run_log:
            stored = run_log.output(record)
        if data := rest_of_excerpt(stored, run.printed_size, self._offset):
            yield FollowOutputResponse(run_id=run.run_id, data=data, next_offset=run.printed_size or len(stored))

    def _sandbox_has_more(self, record: RunRecord) -> bool:
        run = record.run
        if not record.started or not record.decision.step.HasField("shell"):
            return False
        has_no_result = not run.HasField("exit_code")
        knows_more = has_no_result or run.output_truncated or record.decision.step.separate_errors
        return knows_more or (run.left_running and self._follow != FOLLOW_STEP)

    def _relay(self, record: RunRecord) -> Iterator[FollowOutputResponse]:
        plan = self._store.read(self._decision.plan_id)
        request = process_pb2.ReadProcessRequest(
            workspace=plan.workspace,
            process_id=record.output_id or record.run.run_id,
            offset=self._offset,
            until=_READ_UNTIL.get(self._follow, process_pb2.READ_UNTIL_UNSPECIFIED),
        )
        try:
            for piece in self._clients.processes(plan.executor.replica).ReadProcess(request, timeout=LONG_TIMEOUT):
                self._offset += piece.skipped + len(piece.data)
                data = gap_note(piece.skipped) + piece.data if piece.skipped else piece.data
                yield FollowOutputResponse(
                    run_id=self._run_id, data=data, next_offset=self._offset, is_error=piece.is_error
                )
        except TakebackError as error:
            # The stored output stands in for these, and says so where it has a gap.
            if error.reason not in (Reason.PROCESS_NOT_FOUND, Reason.DISK_FULL) and not is_sandbox_away(error):
                raise
        else:
            self._has_relayed_all = True
