"""A step that has been accepted: its output as it comes, its input, and its result."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress

from takeback.plan.v1 import decision_pb2, plan_pb2, process_pb2
from takeback.plan.v1.decision_pb2 import RUN_STATUS_PENDING, RUN_STATUS_WAITING
from takeback.plan.v1.plan_pb2_grpc import PlanServiceStub
from takeback.plan.v1.process_pb2_grpc import StepProcessServiceStub
from takeback.plan.v1.profile_pb2 import GATE_SIDE_EFFECTS
from takeback.type.v1.process_pb2 import ProcessInput, Terminal
from takeback_client.connection import ServiceConnection
from takeback_client.decisions import Decisions, StepResult
from takeback_client.output import Piece, follow_output
from takeback_client.resuming import BROKEN_CONNECTION
from takeback_shared.contracts.steps import reads_input
from takeback_shared.errors import TakebackError
from takeback_shared.rpc.channels import LONG_TIMEOUT

_HEARTBEAT_SECONDS = 0.5
_PENDING_SECONDS = 0.01
_PIECE_BYTES = 256 << 10


class StepHandle:
    """What a running step and a running program have in common."""

    _follow = process_pb2.FOLLOW_STEP

    def __init__(self, connection: ServiceConnection, decision: decision_pb2.Decision) -> None:
        self.decision_id = decision.decision_id
        self.name = decision.name
        self._plan_id = decision.plan_id
        self._connection = connection
        self._decisions = Decisions(connection)
        self._processes = connection.stub(StepProcessServiceStub)
        self._writing = threading.Lock()
        self._written = 0

    def output(self) -> Iterator[bytes]:
        """All that it prints, from the start and as it comes, until it has ended or waits at a gate."""
        return (piece.data for piece in self.pieces())

    def pieces(self) -> Iterator[Piece]:
        """As `output`. For a step with `separate_errors`, each says whether it is from standard error."""
        return follow_output(self._processes, self.decision_id, self._follow)

    def write(self, data: bytes) -> bool:
        """Returns once the step has taken the data, or False if it takes no more."""
        with self._writing:
            start = self._written
            while (done := self._written - start) < len(data):
                response = self._send(ProcessInput(offset=self._written, data=data[done : done + _PIECE_BYTES]))
                self._written = max(response.offset, self._written)
                if response.closed:
                    return False
        return True

    def end_input(self) -> None:
        with self._writing:
            while not self._send(ProcessInput(offset=self._written, end=True)).closed:
                time.sleep(_PENDING_SECONDS)

    def resize(self, rows: int, columns: int) -> None:
        self._send(ProcessInput(resize=Terminal(rows=rows, columns=columns)))

    def send_signal(self, number: int) -> None:
        """To all of the step's processes."""
        self._send(ProcessInput(signal=number))

    def stop(self) -> bool:
        """As `Decisions.stop`."""
        return self._decisions.stop(self.decision_id)

    def approve_side_effects(self, comment: str = "") -> decision_pb2.Decision:
        """Answers that gate if it asks. Returns the decision once it has passed its gates, or waits at another."""
        decision = self.wait_for_gates()
        if decision.status == RUN_STATUS_WAITING and decision.run.gate == GATE_SIDE_EFFECTS:
            return self._decisions.approve(self.decision_id, comment=comment, detach=True).decision
        return decision

    def wait_for_gates(self) -> decision_pb2.Decision:
        """Returns once the step has started, is refused, or waits for an answer."""
        while (decision := self._decisions.explain(self.decision_id).decision).status == RUN_STATUS_PENDING:
            time.sleep(_PENDING_SECONDS)
        return decision

    def _send(self, given: ProcessInput) -> process_pb2.WriteInputResponse:
        request = process_pb2.WriteInputRequest(decision_id=self.decision_id, input=given)
        pause = _PENDING_SECONDS
        while (response := self._processes.WriteInput(request)).pending:
            time.sleep(pause)
            pause = min(2 * pause, _HEARTBEAT_SECONDS)
        return response


class RunningStep(StepHandle):
    """`Plan.start` makes one. Keep it while the step reads input: without its caller, such a step is stopped."""

    def __init__(self, connection: ServiceConnection, decision: decision_pb2.Decision) -> None:
        super().__init__(connection, decision)
        if reads_input(decision.step) and not decision.step.background:
            dropped = threading.Event()
            weakref.finalize(self, dropped.set)
            arguments = (self._processes, self.decision_id, dropped)
            threading.Thread(target=_send_heartbeats, args=arguments, daemon=True).start()

    def wait(self) -> StepResult:
        """Returns once the plan has finished or waits for a person, as `Plan.step` does."""
        request = plan_pb2.GetPlanRequest(plan_id=self._plan_id, wait=True)
        while True:
            plan = self._connection.stub(PlanServiceStub).GetPlan(request, timeout=LONG_TIMEOUT).plan
            if plan.state not in (plan_pb2.PLAN_STATE_QUEUED, plan_pb2.PLAN_STATE_PROCESSING):
                return StepResult(self._decisions.explain(self.decision_id).decision, plan)


def _send_heartbeats(stub: StepProcessServiceStub, decision_id: str, dropped: threading.Event) -> None:
    request = process_pb2.WriteInputRequest(decision_id=decision_id)
    # After any other failure the step is stopped for want of its caller, and its output says so.
    with suppress(TakebackError, ValueError):  # gRPC raises the latter once the client is closed.
        while not dropped.wait(_HEARTBEAT_SECONDS):
            with suppress(*BROKEN_CONNECTION):
                if stub.WriteInput(request).closed:
                    return
