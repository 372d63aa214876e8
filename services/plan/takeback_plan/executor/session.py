"""One worker's hold on one plan."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from takeback.plan.v1.history_pb2 import EVENT_TYPE_PROGRESS
from takeback.plan.v1.plan_pb2 import Plan
from takeback_plan.domain.state import PlanRecord, RunRecord, Work
from takeback_plan.downstream import Downstream
from takeback_plan.effects import Replay
from takeback_plan.store.edit import Edit
from takeback_plan.store.plans import PlanStore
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
class Surroundings:
    """What all workers of a replica share."""

    store: PlanStore
    downstream: Downstream
    stopping: threading.Event
    outage_seconds: float
    telemetry: Telemetry


class Session:
    def __init__(self, surroundings: Surroundings, plan: PlanRecord, *, resumed: bool) -> None:
        self._surroundings = surroundings
        self.resumed = resumed
        """Whether the work was found waiting, so that any time may have passed since someone asked for it."""
        self.store = surroundings.store
        self.downstream = surroundings.downstream
        self.telemetry = surroundings.telemetry
        self.plan = plan
        self.plan_id = plan.view.plan_id
        self.epoch = plan.epoch
        self.definition = self.store.definition(self.plan_id)
        self.replay = Replay(self.downstream)

    @property
    def view(self) -> Plan:
        return self.plan.view

    @property
    def work(self) -> Work:
        return self.plan.work

    @property
    def has_work(self) -> bool:
        return self.plan.epoch == self.epoch and (self.plan.busy or self.work.closing)

    @contextmanager
    def edit(self) -> Iterator[Edit]:
        """A transaction that only this epoch can commit."""
        with self.store.editing(self.plan_id) as edit:
            self._check(edit.plan)
            yield edit
        self.plan = edit.plan

    def reload(self) -> None:
        plan = self.store.read(self.plan_id)
        self._check(plan)
        self.plan = plan

    def run(self, run_id: str) -> RunRecord:
        with self.store.history() as history:
            return history.run(run_id)

    def line(self, after_depth: int = 0) -> list[RunRecord]:
        with self.store.history() as history:
            return history.line(self.plan_id, after_depth)

    def report(self, message: str) -> None:
        with self.edit() as edit:
            edit.emit(EVENT_TYPE_PROGRESS, message)

    def call(self, method: Callable[..., Response], request: object, timeout: float = LONG_TIMEOUT) -> Response:
        """Makes an idempotent call, and sits out a short outage."""
        give_up = None
        while True:
            try:
                return method(request, timeout=timeout)
            except TakebackError as error:
                give_up = give_up or time.monotonic() + self._surroundings.outage_seconds
                passing = isinstance(error, UnavailableError) or error.reason in (Reason.OVERLOADED, Reason.OVERTAKEN)
                if not passing or time.monotonic() >= give_up:
                    raise
            if self._surroundings.stopping.wait(_PAUSE_SECONDS):
                raise StoppingError

    def _check(self, plan: PlanRecord) -> None:
        if plan.epoch != self.epoch:
            raise SupersededError
