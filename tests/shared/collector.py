"""An OTLP receiver on loopback, over gRPC and over HTTP."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

KINDS = {"traces": traces.ExportTraceServiceRequest, "metrics": metrics.ExportMetricsServiceRequest}


def attributes_of(thing):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in thing.attributes}


class Collector(ExitStack):
    def __init__(self, protocol):
        super().__init__()
        self.received = {signal: [] for signal in KINDS}
        self.keys = set()
        port = self._serve_grpc() if protocol == "grpc" else self._serve_http()
        self.environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_HEADERS": "api-key=for-the-collector",
            "no_proxy": "127.0.0.1",
        }

    def spans(self):
        return [
            SimpleNamespace(
                service=attributes_of(group.resource)["service.name"],
                resource=attributes_of(group.resource),
                name=span.name.rpartition("/")[2],
                served=span.kind == span.SPAN_KIND_SERVER,
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                failed=span.status.code == span.status.STATUS_CODE_ERROR,
                attributes=attributes_of(span),
            )
            for request in list(self.received["traces"])
            for group in request.resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]

    def metrics(self):
        """The latest points of each metric, by service and name."""
        return {
            (attributes_of(group.resource)["service.name"], metric.name): list(
                getattr(metric, metric.WhichOneof("data")).data_points
            )
            for request in list(self.received["metrics"])
            for group in request.resource_metrics
            for scope in group.scope_metrics
            for metric in scope.metrics
        }

    def everything(self):
        return b"".join(request.SerializeToString() for requests in self.received.values() for request in requests)

    def _take(self, signal, body, headers):
        self.keys.add(headers.get("api-key"))
        self.received[signal].append(KINDS[signal].FromString(body))
        return b""

    def _serve_grpc(self):
        server = grpc.server(self.enter_context(ThreadPoolExecutor(2)))
        for signal, service in (("traces", "trace.v1.TraceService"), ("metrics", "metrics.v1.MetricsService")):
            export = grpc.unary_unary_rpc_method_handler(
                lambda body, context, signal=signal: self._take(signal, body, dict(context.invocation_metadata()))
            )
            name = f"opentelemetry.proto.collector.{service}"
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, {"Export": export})])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        self.callback(server.stop, None)
        return port

    def _serve_http(self):
        take = self._take

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                take(self.path.removeprefix("/v1/"), self.rfile.read(int(self.headers["content-length"])), self.headers)
                self.send_response_only(200)
                self.end_headers()

        server = self.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        self.callback(server.shutdown)
        return server.server_port
