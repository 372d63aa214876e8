"""Servicers on grpcio-testing's server, which runs no interceptor."""

import grpc_testing

from takeback_shared.auth.principal import ALL_NAMESPACES
from takeback_shared.call_context import ServedCall, served


class _WithoutTokens:
    """Admits each call as a server on a Unix socket does."""

    def __init__(self, servicer):
        self._servicer = servicer

    def __getattr__(self, name):
        def handle(request, context):
            call = ServedCall(context, None, ALL_NAMESPACES)
            call.thread = None  # This server's contexts cannot be watched for a caller that goes away.
            served.set(call)
            return getattr(self._servicer, name)(request, context)

        return handle


def server_of(by_service):
    admitting = {service: _WithoutTokens(servicer) for service, servicer in by_service.items()}
    return grpc_testing.server_from_dictionary(admitting, grpc_testing.strict_real_time())
