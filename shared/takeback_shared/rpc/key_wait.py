"""Lets a call wait for its token's key on its own thread, since interceptors run on the one that accepts all calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import grpc

from takeback_shared.auth.issued_tokens import IssuedTokens
from takeback_shared.call_metadata import bearer_token


class KeyWaitInterceptor(grpc.ServerInterceptor):
    """It admits nothing: with the key or without, the call then goes to the interceptors that follow."""

    def __init__(self, issued: IssuedTokens) -> None:
        self._issued = issued

    def intercept_service(self, continuation: Callable[..., Any], handler_call_details: Any) -> Any:
        keys = self._issued.keys_to_wait_for(bearer_token(dict(handler_call_details.invocation_metadata)))
        if keys is None:
            return continuation(handler_call_details)

        def wait_then_serve(requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
            keys.wait()
            handler = continuation(handler_call_details)
            if handler is None:
                context.abort(grpc.StatusCode.UNIMPLEMENTED, "Method not found!")
            yield from map(handler.response_serializer, _responses(handler, requests, context))

        # A handler of streams starts without waiting for a request, and can stand in for any other kind.
        return grpc.stream_stream_rpc_method_handler(wait_then_serve)


def _responses(handler: Any, requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[Any]:
    parsed = map(handler.request_deserializer, requests)
    if handler.request_streaming:
        result = (handler.stream_stream or handler.stream_unary)(parsed, context)
    else:
        request = next(parsed, None)
        if request is None:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "The call needs one request.")
        result = (handler.unary_stream or handler.unary_unary)(request, context)
    return iter(result if handler.response_streaming else [result])
