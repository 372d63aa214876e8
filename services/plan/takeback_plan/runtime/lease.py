"""One worker's hold on one plan."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from takeback.plan.v1.history_pb2 import EVENT_TYPE_PROGRESS
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.namespaces import plan_namespace
from takeback_plan.domain.records import PlanRecord, RunRecord
from takeback_plan.domain.transitions import events
from takeback_plan.runtime.quotas import Quotas
from takeback_plan.store.plans import PlanStore
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import TakebackError, UnavailableError
from takeback_shared.reasons import Reason
from takeback_shared.rpc.channels import LONG_TIMEOUT
from takeback_shared.telemetry.providers import Telemetry

Response = TypeVar("Response")
_PAUSE_SECONDS = 0.2


class SupersededError(Exception):
    """The plan has a higher epoch: it was cancelled, or another worker has it."""


class StoppingError(Exception):
    """This replica is stopping, and another should go on."""


@dataclass(frozen=True)
class WorkerDependencies:
    """What all workers of a replica share."""

    store: PlanStore
    clients: ServiceClients
    quotas: Quotas
    stopping: threading.Event
    outage_seconds: float
    telemetry: Telemetry


class PlanLease:
    def __init__(self, dependencies: WorkerDependencies, plan: PlanRecord, *, resumed: bool) -> None:
        self._dependencies = dependencies
        self.store = dependencies.store
        self.clients = dependencies.clients
        self.quotas = dependencies.quotas
        self.telemetry = dependencies.telemetry
        self.resumed = resumed
        """Whether the work was found waiting, so that any time may have passed since someone asked for it."""
        self.plan = plan
        """As of this lease's last commit."""
        self.plan_id = plan.plan_id
        self.epoch = plan.epoch
        self.definition = self.store.definition(self.plan_id)
        self.namespace = plan_namespace(plan.public, self.definition)

    @property
    def has_work(self) -> bool:
        return self.plan.epoch == self.epoch and self.plan.needs_worker

    @contextmanager
    def transaction(self) -> Iterator[PlanTransaction]:
        """One that only this epoch can commit."""
        with self.store.transaction(self.plan_id) as tx:
            self._require_epoch(tx.plan)
            yield tx
        self.plan = tx.plan

    def reload(self) -> None:
        plan = self.store.read(self.plan_id)
        self._require_epoch(plan)
        self.plan = plan

    def run(self, run_id: str) -> RunRecord:
        with self.store.run_log() as run_log:
            return run_log.run(run_id)

    def line(self, after_depth: int = 0) -> list[RunRecord]:
        with self.store.run_log() as run_log:
            return run_log.line(self.plan_id, after_depth)

    def report(self, message: str) -> None:
        with self.transaction() as tx:
            events.emit(tx.plan, EVENT_TYPE_PROGRESS, message)

    def call(self, method: Callable[..., Response], request: object, timeout: float = LONG_TIMEOUT) -> Response:
        """Makes an idempotent call, and sits out a short outage. A request that takes a namespace gets the plan's."""
        if hasattr(request, "namespace"):
            request.namespace = self.namespace
        give_up_at = None
        while True:
            try:
                return method(request, timeout=timeout)
            except TakebackError as error:
                if give_up_at is None:
                    give_up_at = time.monotonic() + self._dependencies.outage_seconds
                if not _is_transient(error) or time.monotonic() >= give_up_at:
                    raise
            if self._dependencies.stopping.wait(_PAUSE_SECONDS):
                raise StoppingError

    def _require_epoch(self, plan: PlanRecord) -> None:
        if plan.epoch != self.epoch:
            raise SupersededError


def _is_transient(error: TakebackError) -> bool:
    return isinstance(error, UnavailableError) or error.reason in (Reason.OVERLOADED, Reason.OVERTAKEN)
