"""A wrapped program: what starts it, and the handle on it while it runs."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Unpack

from takeback.plan.v1.decision_pb2 import Decision
from takeback.plan.v1.process_pb2 import FOLLOW_PROCESSES
from takeback.plan.v1.program_pb2 import AttendProgramRequest, AttendProgramResponse
from takeback.plan.v1.program_pb2_grpc import ProgramServiceStub
from takeback.type.v1.program_pb2 import ProgramSetup, Wrapping
from takeback.type.v1.step_pb2 import Step
from takeback_client import interruptible, steps
from takeback_client.connection import ServiceConnection
from takeback_client.resuming import resuming
from takeback_client.running_step import StepHandle
from takeback_shared.rpc.channels import LONG_TIMEOUT


@dataclass(frozen=True)
class Program:
    """`programs.agent` and `programs.shell` make one, and `Plan.start_program` runs it."""

    argv: Sequence[str]
    wrapping: Wrapping
    setup: ProgramSetup = field(default_factory=ProgramSetup, repr=False)
    """It holds the keys and the user's settings. No service stores it."""
    allow_hosts: Sequence[str] = ()
    warnings: Sequence[str] = ()
    """What the person should know before it starts."""

    def step(self, **options: Unpack[steps.Options]) -> Step:
        options["background"] = True
        step = steps.shell(self.argv, **options)
        step.allow_hosts.extend(self.allow_hosts)
        step.wrapping.CopyFrom(self.wrapping)
        return step


@dataclass
class ProgramResult:
    """What has become of a wrapped program."""

    started: bool = False
    resumed: bool = False
    """Whether it went on with a conversation that a rollback had brought back."""
    exit_code: int | None = None
    """None if it never started, which its step's `run.error` explains, or if it was lost."""
    ended_by_plan: bool = False
    """Whether a rollback, an Apply or a cancel ended it."""
    decisions: dict[str, Decision] = field(default_factory=dict)
    """Its calls and its other changes, by their ids, oldest first."""
    warnings: list[str] = field(default_factory=list)


class RunningProgram(StepHandle):
    """`Plan.start_program` makes one. The program is stopped 15 seconds after its client has closed."""

    _follow = FOLLOW_PROCESSES

    def __init__(self, connection: ServiceConnection, decision: Decision, setup: ProgramSetup) -> None:
        super().__init__(connection, decision)
        self._result = ProgramResult()
        self._failure: Exception | None = None
        self._events: SimpleQueue[AttendProgramResponse | None] = SimpleQueue()
        request = AttendProgramRequest(decision_id=self.decision_id, setup=setup)
        self._attending = threading.Thread(target=self._attend, args=(request,), daemon=True)
        self._attending.start()

    def events(self) -> Iterator[AttendProgramResponse]:
        """Its start, its decisions, warnings and its end, as they happen. Each goes to one reader only."""
        while (event := interruptible.take(self._events)) is not None:
            yield event
        self._events.put(None)
        self.wait()

    def wait(self) -> ProgramResult:
        """Returns once it has ended, and all that it wrote is on record."""
        interruptible.join(self._attending)
        if self._failure:
            raise self._failure
        return self._result

    def _attend(self, request: AttendProgramRequest) -> None:
        try:
            stub = self._connection.stub(ProgramServiceStub)
            for event in resuming(lambda: stub.AttendProgram(request, timeout=LONG_TIMEOUT)):
                self._record(event)
                self._events.put(event)
        except Exception as failure:  # noqa: BLE001  `wait` raises it.
            self._failure = failure
        finally:
            self._events.put(None)

    def _record(self, event: AttendProgramResponse) -> None:
        result = self._result
        if event.HasField("started"):
            result.started = True
            result.resumed = event.started.resumed
        elif event.HasField("decision"):
            result.decisions[event.decision.decision_id] = event.decision
        elif event.HasField("ended"):
            result.exit_code = event.ended.exit_code if event.ended.HasField("exit_code") else None
            result.ended_by_plan = event.ended.ended_by_plan
        elif event.HasField("warning") and event.warning not in result.warnings:
            result.warnings.append(event.warning)
