"""The standard `OTEL_` variables. As their specification asks, a wrong value gets a warning and is then ignored."""

from __future__ import annotations

import logging
import os
import re

_PACKAGES = {"grpc": "grpc", "http/protobuf": "http"}
# The SDK raises on a value of these that it cannot use. It warns of others by itself.
# By a pattern for names: the pattern of allowed values, and the same in words.
_VALUES = {
    r"OTEL_(BSP_\w+|METRIC_EXPORT_\w+)": (r"0*[1-9]\d*", "a positive whole number"),
    r"OTEL_\w+_LIMIT": (r"\d+", "a whole number"),
    r"OTEL_EXPORTER_OTLP_(\w+_)?TIMEOUT": (r"\d+(\.\d+)?", "a number"),
    r"OTEL_EXPORTER_OTLP_(\w+_)?COMPRESSION": (r"(?i)gzip|deflate", "gzip or deflate"),
    r"OTEL_PROPAGATORS": (r"(tracecontext|baggage|[, ])+", "made of tracecontext and baggage"),
    r"OTEL_METRICS_EXEMPLAR_FILTER": (r"always_on|always_off|trace_based", "always_on, always_off or trace_based"),
}
log = logging.getLogger(__name__)


def drop_wrong_values() -> None:
    """Takes them out of this process's environment, which is where the SDK reads them."""
    for name, value in list(os.environ.items()):
        for names, (allowed, meaning) in _VALUES.items():
            if re.fullmatch(names, name) and not re.fullmatch(allowed, value.strip()):
                del os.environ[name]
                # These two values mean the same as an unset variable.
                if value.strip().lower() not in ("", "none"):
                    log.warning("%s is ignored, since it is not %s", name, meaning)
                break


def exporter_package(signal: str) -> str | None:
    """The package that exports `TRACES` or `METRICS`, or None if that signal is not exported."""
    chosen = os.environ.get(f"OTEL_{signal}_EXPORTER", "").replace(",", " ").lower().split()
    if unknown := set(chosen) - {"otlp", "none"}:
        log.warning("OTEL_%s_EXPORTER names %s, but only otlp is supported", signal, ", ".join(sorted(unknown)))
    _, endpoint = _otlp_setting(signal, "ENDPOINT")
    wanted = "otlp" in chosen if chosen else bool(endpoint)
    if not wanted or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    variable, given = _otlp_setting(signal, "PROTOCOL")
    protocol = given.lower() or "grpc"
    if protocol not in _PACKAGES:
        # A receiver of http/json takes http/protobuf at the same address.
        protocol = "http/protobuf" if protocol.startswith("http") else "grpc"
        log.warning("%s is %r, which is not supported, so %s is used", variable, given, protocol)
    return f"opentelemetry.exporter.otlp.proto.{_PACKAGES[protocol]}"


def _otlp_setting(signal: str, name: str) -> tuple[str, str]:
    """The variable that holds for this signal, and its value."""
    for variable in (f"OTEL_EXPORTER_OTLP_{signal}_{name}", f"OTEL_EXPORTER_OTLP_{name}"):
        if value := os.environ.get(variable, "").strip():
            return variable, value
    return "", ""
