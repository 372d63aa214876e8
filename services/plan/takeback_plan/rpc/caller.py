"""CallerService."""

from __future__ import annotations

from grpc import ServicerContext

from takeback.plan.v1 import caller_pb2, caller_pb2_grpc
from takeback_shared.call_context import served
from takeback_shared.rpc.servicer import servicer


@servicer
class CallerServicer(caller_pb2_grpc.CallerServiceServicer):
    def GetCaller(self, request: caller_pb2.GetCallerRequest, context: ServicerContext) -> caller_pb2.GetCallerResponse:
        call = served.get()
        caller = caller_pb2.Caller()
        if call and call.principal:
            caller.subject = call.principal.subject
            for role, namespace in sorted(call.principal.bindings):
                caller.roles.add(role=role, namespace=namespace)
        return caller_pb2.GetCallerResponse(caller=caller)
