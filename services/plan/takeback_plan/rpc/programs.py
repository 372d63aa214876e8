"""ProgramService."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Executor

from grpc import ServicerContext

from takeback.plan.v1 import program_pb2 as pb
from takeback.plan.v1.program_pb2_grpc import ProgramServiceServicer
from takeback_plan.clients import ServiceClients
from takeback_plan.operations.attend import Attendant
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.runtime.notifier import PlanNotifier
from takeback_shared.rpc.servicer import caller, servicer


@servicer
class ProgramServicer(ProgramServiceServicer):
    def __init__(
        self, dispatcher: CommandDispatcher, clients: ServiceClients, notifier: PlanNotifier, pool: Executor
    ) -> None:
        self._dispatcher = dispatcher
        self._clients = clients
        self._notifier = notifier
        self._pool = pool

    def AttendProgram(
        self, request: pb.AttendProgramRequest, context: ServicerContext
    ) -> Iterator[pb.AttendProgramResponse]:
        attendant = Attendant(self._dispatcher, self._clients, self._notifier, caller(context), request)
        yield from attendant.responses(self._pool, context.is_active)
