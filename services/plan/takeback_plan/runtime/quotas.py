"""Holds each namespace to its quota. One that has none costs no query."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sa
from opentelemetry.metrics import Meter
from pydantic import ByteSize

from takeback.checkpoint.v1.retention_pb2 import MeasureNamespaceRequest
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.quotas import Quota, quota_of
from takeback_plan.store import namespace_usage
from takeback_shared.errors import ResourceExhaustedError
from takeback_shared.reasons import Reason

STEP_WAIT_SECONDS = 2.0
"""How long a submitted step waits for a place before it is refused."""
_PACE_SECONDS = 0.1
_MAX_PAUSE_SECONDS = 2.0
# Measuring reads every checkpoint of the namespace, so a large one's figure is kept: a second for each so many.
_CHECKPOINTS_PER_SECOND_KEPT = 10_000


class QuotaError(ResourceExhaustedError):
    def __init__(self, namespace: str, quota: str, message: str) -> None:
        super().__init__(Reason.QUOTA_EXCEEDED, message, namespace=namespace, quota=quota)


class _Measure(NamedTuple):
    stored_bytes: int
    good_until: float


class Quotas:
    def __init__(self, limits: Mapping[str, Quota], clients: ServiceClients, meter: Meter) -> None:
        self._limits = limits
        self._clients = clients
        self.limits_steps = any(quota.running_steps for quota in limits.values())
        self._measures: dict[str, _Measure] = {}
        self._next_answer: dict[str, float] = {}
        self._lock = threading.Lock()
        self._refusals = meter.create_counter("takeback.quota.refusals", "{request}", "What quotas have refused")

    def running_steps(self, namespace: str) -> int | None:
        return quota_of(namespace, self._limits).running_steps

    def is_full(self, namespace: str, working: int) -> bool:
        limit = self.running_steps(namespace)
        return limit is not None and working >= limit

    def has_place(self, connection: sa.Connection, namespace: str) -> bool:
        """Whether one more of its plans may work. The answer holds until the transaction ends."""
        limit = self.running_steps(namespace)
        return limit is None or namespace_usage.count_working(connection, namespace) < limit

    def require_place(self, connection: sa.Connection, namespace: str) -> None:
        if not self.has_place(connection, namespace):
            raise QuotaError(
                namespace,
                "running_steps",
                f"Namespace {namespace} is at its quota of running steps, which is {self.running_steps(namespace)}. "
                "Submit the step again when one has ended, or stop one.",
            )

    def require_room_for_plan(self, connection: sa.Connection, namespace: str) -> None:
        """In the transaction that has inserted it."""
        limit = quota_of(namespace, self._limits).open_plans
        if limit is not None and namespace_usage.count_open(connection, namespace) > limit:
            raise QuotaError(
                namespace,
                "open_plans",
                f"Namespace {namespace} is at its quota of open plans, which is {limit}. "
                "Apply or cancel one: see `takeback plan list`.",
            )

    def storage_refusal(self, namespace: str) -> QuotaError | None:
        """It may ask the checkpoint service, so never call it in a transaction."""
        limit = quota_of(namespace, self._limits).stored_bytes
        if limit is None:
            return None
        used = ByteSize(self._stored_bytes(namespace))
        if used < limit:
            return None
        return QuotaError(
            namespace,
            "stored_bytes",
            f"Namespace {namespace} stores {used.human_readable(separator=' ')} of checkpoints, and its quota is "
            f"{limit.human_readable(separator=' ')}. Apply or cancel the plans that it can spare, then have its admin "
            "prune that `namespace` with a `retention` of 0. After that, none of its ended plans can be reverted, "
            "forked or shown as a diff.",
        )

    def pace(self, refusal: QuotaError) -> None:
        """Spaces out a namespace's refusals, so that callers who try again at once cannot keep the replica busy."""
        namespace = refusal.metadata["namespace"]
        now = time.monotonic()
        with self._lock:
            turn = min(max(self._next_answer.get(namespace, now), now), now + _MAX_PAUSE_SECONDS)
            self._next_answer[namespace] = turn + _PACE_SECONDS
        time.sleep(turn - now)

    def count(self, refusal: QuotaError) -> None:
        self._refusals.add(1, refusal.metadata)

    def _stored_bytes(self, namespace: str) -> int:
        measure = self._measures.get(namespace)
        if measure is None or time.monotonic() >= measure.good_until:
            found = self._clients.retention.MeasureNamespace(MeasureNamespaceRequest(namespace=namespace))
            kept_seconds = found.checkpoint_count // _CHECKPOINTS_PER_SECOND_KEPT
            measure = _Measure(found.stored_bytes, time.monotonic() + kept_seconds)
            self._measures[namespace] = measure
        return measure.stored_bytes
