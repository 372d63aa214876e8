"""OpenTelemetry for one service. It exports over OTLP once the standard variables name an endpoint.

Spans are made here instead of by the gRPC instrumentation, whose wrappers cannot cancel a call and which exports
errors' messages. Those can quote users' text, so a span gets only a failure's code and reason.
"""

from __future__ import annotations

import importlib
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from opentelemetry import context, metrics, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from takeback_shared.call_context import current_plan
from takeback_shared.call_metadata import PLAN_KEY, Metadata, OnEnd
from takeback_shared.errors import TakebackError
from takeback_shared.ids import new_id
from takeback_shared.telemetry.otel_settings import drop_wrong_values, exporter_package

# The SDK's own boundaries suit milliseconds.
SECONDS_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
BYTES_BUCKETS = tuple(float(4**power) for power in range(4, 19))
_W3C = TraceContextTextMapPropagator()
_Provider = TypeVar("_Provider")
log = logging.getLogger(__name__)


class Telemetry:
    """A service's own providers, so that four services in one process keep their names."""

    def __init__(self, service: str) -> None:
        self._identity = {"service.name": f"takeback-{service}", "service.namespace": "takeback"}
        self._shutdowns: list[Callable[[], object]] = []
        self._instance_id = new_id()
        drop_wrong_values()
        tracers = self._start("TRACES", self._start_traces)
        meters = self._start("METRICS", self._start_metrics)
        self.tracing = tracers is not None
        self.tracer = (tracers or trace.NoOpTracerProvider()).get_tracer("takeback")
        self.meter = (meters or metrics.NoOpMeterProvider()).get_meter("takeback")

    def incoming(self, method: str, metadata: Mapping[str, Any]) -> trace.Span:
        """Starts a served call's span, which is current for the rest of that call's context."""
        parent = _W3C.extract(metadata, context.Context())
        span = self.tracer.start_span(method[1:], parent, trace.SpanKind.SERVER, _rpc_attributes(method))
        context.attach(trace.set_span_in_context(span))
        return span

    def outgoing(self, method: str) -> tuple[Metadata, OnEnd | None]:
        """Observes a call to a peer."""
        plan_id = current_plan.get()
        metadata: Metadata = ((PLAN_KEY, plan_id),) if plan_id else ()
        if not self.tracing:
            return metadata, None
        span = self.tracer.start_span(method[1:], kind=trace.SpanKind.CLIENT, attributes=_rpc_attributes(method))
        carrier: dict[str, str] = {}
        _W3C.inject(carrier, trace.set_span_in_context(span))

        def on_end(error: TakebackError | None) -> None:
            if error is None:
                end_call(span, "OK", "", failed=False)
            else:
                end_call(span, error.code.name, error.reason, failed=True)

        return metadata + tuple(carrier.items()), on_end

    def traceparent(self) -> str:
        """The current span, as text to store with work that is done later, or by another replica."""
        carrier: dict[str, str] = {}
        if self.tracing:
            _W3C.inject(carrier)
        return carrier.get("traceparent", "")

    @contextmanager
    def span(self, name: str, *, parent: str | None = None, **attributes: str | int) -> Iterator[None]:
        """A span under the current one, or under a stored `traceparent`. Attributes get the prefix `takeback.`."""
        if not self.tracing:
            yield
            return
        parent_context = None if parent is None else _W3C.extract({"traceparent": parent}, context.Context())
        labelled = {f"takeback.{key}": value for key, value in attributes.items()}
        with self.tracer.start_as_current_span(
            name, parent_context, attributes=labelled, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield
            except Exception as failure:
                _mark_failed(span, getattr(failure, "reason", type(failure).__name__))
                raise

    def close(self) -> None:
        for shutdown in self._shutdowns:
            shutdown()

    def _start(self, signal: str, start: Callable[[str, Any], _Provider]) -> _Provider | None:
        """A service works without its telemetry, so variables that the SDK refuses must not keep it from starting."""
        package = exporter_package(signal)
        if package is None:
            return None
        try:
            return start(package, self._resource())
        except Exception as failure:  # noqa: BLE001
            log.warning("No %s are exported. Check the OTEL_ variables: %r", signal.lower(), failure)
            return None

    # The SDK is imported late: it is a large part of a local daemon's start-up, and usually unused there.

    def _resource(self) -> Any:
        from importlib.metadata import version

        from opentelemetry.sdk.resources import OTELResourceDetector, Resource

        # Without an id of its own, each replica would overwrite the others' metrics.
        own = {**self._identity, "service.version": version("takeback"), "service.instance.id": self._instance_id}
        return Resource.create(own).merge(OTELResourceDetector().detect())

    def _start_traces(self, package: str, resource: Any) -> trace.TracerProvider:
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        exporter = importlib.import_module(f"{package}.trace_exporter").OTLPSpanExporter()
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(exporter))
        self._shutdowns.append(provider.shutdown)
        return provider

    def _start_metrics(self, package: str, resource: Any) -> metrics.MeterProvider:
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

        exporter = importlib.import_module(f"{package}.metric_exporter").OTLPMetricExporter()
        provider = MeterProvider([PeriodicExportingMetricReader(exporter)], resource, shutdown_on_exit=False)
        self._shutdowns.append(provider.shutdown)
        return provider


def end_call(span: trace.Span, code: str, reason: str, *, failed: bool) -> None:
    span.set_attribute("rpc.response.status_code", code)
    if plan_id := current_plan.get():
        span.set_attribute("takeback.plan_id", plan_id)
    if reason:
        span.set_attribute("takeback.reason", reason)
    if failed:
        _mark_failed(span, reason or code)
    span.end()


def _mark_failed(span: trace.Span, reason: str) -> None:
    span.set_attribute("error.type", reason)
    span.set_status(trace.StatusCode.ERROR)


def _rpc_attributes(method: str) -> dict[str, str]:
    return {"rpc.system.name": "grpc", "rpc.method": method[1:]}
