"""A service's log on standard error: one JSON object a line, with trace and plan ids and without secrets."""

from __future__ import annotations

import json
import logging
import os
import re
import sys
import threading
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from opentelemetry import trace

from takeback_shared.call_context import current_plan

_MASK = "***"
_SECRET_NAME = re.compile(r"TAKEBACK_SECRET_.*|.*(SECRET|PASSWORD|TOKEN|_KEY|_HEADERS)")
_URL_PASSWORD = r"(?P<user>://[^\s/:@]*:)(?P<in_url>[^\s/]+)(?=@)"
_PASSWORD_OPTION = r"(?P<option>\bpassword=)(?P<in_option>[^\s&'\"]+)"
_TOKEN = r"\beyJ[\w-]+\.[\w-]+\.[\w-]*"
_PASSWORDS = re.compile(f"{_URL_PASSWORD}|{_PASSWORD_OPTION}")
_SECRET_SHAPES = re.compile(f"{_URL_PASSWORD}|{_PASSWORD_OPTION}|{_TOKEN}")
# Masking anything shorter would blot out ordinary words and numbers.
_SHORTEST_SECRET = 6


def start_logging(services: Sequence[str], log_format: str, level: str) -> None:
    """Takes over the process's logging, with its warnings and its threads' uncaught exceptions."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(MaskingFormatter("+".join(services), os.environ, as_json=log_format == "json"))
    # Libraries log statements, headers and bodies at the lower levels.
    logging.basicConfig(level=max(logging.WARNING, getattr(logging, level.upper())), handlers=[handler], force=True)
    for package in ("shared", "local", *services):
        logging.getLogger(f"takeback_{package}").setLevel(level.upper())
    logging.captureWarnings(True)
    threading.excepthook = _log_thread_failure


def _log_thread_failure(crash: threading.ExceptHookArgs) -> None:
    logging.getLogger(__name__).error("A thread failed", exc_info=crash.exc_value)


class MaskingFormatter(logging.Formatter):
    """A record's `fields`, given as `extra`, become keys of their own."""

    def __init__(self, service: str, environment: Mapping[str, str], *, as_json: bool) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self._service = f"takeback-{service}"
        self._as_json = as_json
        self._secrets = _secrets(environment)

    def format(self, record: logging.LogRecord) -> str:
        if not self._as_json:
            return self._masked(super().format(record))
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": self._service,
            "logger": record.name,
            "message": self._masked(record.getMessage()),
            **getattr(record, "fields", {}),
        }
        if plan_id := current_plan.get():
            line["plan_id"] = plan_id
        span = trace.get_current_span().get_span_context()
        if span.is_valid:
            line["trace_id"] = trace.format_trace_id(span.trace_id)
            line["span_id"] = trace.format_span_id(span.span_id)
        if record.exc_info:
            line["exception"] = self._masked(self.formatException(record.exc_info))
        return json.dumps(line)

    def _masked(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, _MASK)
        return _SECRET_SHAPES.sub(lambda match: (match["user"] or match["option"] or "") + _MASK, text)


def _secrets(environment: Mapping[str, str]) -> list[str]:
    """The environment's secrets as an exception might quote them, the longest first."""
    secrets = set()
    for name, value in environment.items():
        if _SECRET_NAME.fullmatch(name):
            secrets.add(value.strip())
        for match in _PASSWORDS.finditer(value):
            secrets.add(match["in_url"] or match["in_option"])
    forms = set()
    for secret in secrets:
        inside_repr = repr(secret)[1:-1]
        inside_bytes_repr = repr(os.fsencode(secret))[2:-1]
        forms |= {secret, unquote(secret), inside_repr, inside_bytes_repr}
    return sorted((form for form in forms if len(form) >= _SHORTEST_SECRET), key=len, reverse=True)
