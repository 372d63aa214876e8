"""OpenTelemetry for one service. It exports over OTLP once the standard variables name an endpoint."""

from __future__ import annotations

import os
from collections.abc import Callable

import grpc
from opentelemetry import metrics, trace


def _exports(signal: str) -> bool:
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true" or os.environ.get(f"OTEL_{signal}_EXPORTER") == "none":
        return False
    return any(os.environ.get(f"OTEL_EXPORTER_OTLP_{infix}ENDPOINT") for infix in ("", f"{signal}_"))


class Telemetry:
    """A service's own providers, so that four services in one process keep their names."""

    def __init__(self, service: str) -> None:
        self._name = f"takeback-{service}"
        self._shutdowns: list[Callable[[], object]] = []
        self._traces = self._start_traces() if _exports("TRACES") else None
        self.tracer = (self._traces or trace.NoOpTracerProvider()).get_tracer("takeback")
        self.meter = (self._start_metrics() if _exports("METRICS") else metrics.NoOpMeterProvider()).get_meter(
            "takeback"
        )

    def interceptors(self) -> list[grpc.ServerInterceptor]:
        if self._traces is None:
            return []
        from opentelemetry.instrumentation.grpc import filters, server_interceptor

        return [server_interceptor(self._traces, filter_=filters.negate(filters.health_check()))]

    def instrument(self, channel: grpc.Channel) -> grpc.Channel:
        if self._traces is None:
            return channel
        from opentelemetry.instrumentation.grpc import client_interceptor, intercept_channel

        traced: grpc.Channel = intercept_channel(channel, client_interceptor(self._traces))
        return traced

    def close(self) -> None:
        for shutdown in self._shutdowns:
            shutdown()

    # The SDK is imported late: it is a large part of a local daemon's start-up, and usually unused there.

    def _start_traces(self) -> trace.TracerProvider:
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider = TracerProvider(resource=Resource.create({"service.name": self._name}), shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._shutdowns.append(provider.shutdown)
        return provider

    def _start_metrics(self) -> metrics.MeterProvider:
        from opentelemetry.exporter.otlp.proto.grpc.metric_exporter import OTLPMetricExporter
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
        from opentelemetry.sdk.resources import Resource

        provider = MeterProvider(
            [PeriodicExportingMetricReader(OTLPMetricExporter())],
            Resource.create({"service.name": self._name}),
            shutdown_on_exit=False,
        )
        self._shutdowns.append(provider.shutdown)
        return provider
