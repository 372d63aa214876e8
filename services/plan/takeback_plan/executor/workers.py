"""A replica's workers: they claim plans that are due, renew their leases, and hand them back on stopping."""

from __future__ import annotations

import contextvars
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor

from opentelemetry.metrics import CallbackT, Observation

from takeback.plan.v1.history_pb2 import EVENT_TYPE_TAKEN_OVER
from takeback.plan.v1.plan_pb2 import PLAN_STATE_PROCESSING
from takeback_plan.domain.state import PlanRecord
from takeback_plan.executor.actors import Actors
from takeback_plan.executor.driver import Driver
from takeback_plan.executor.session import Session, StoppingError, SupersededError, Surroundings
from takeback_shared.call_context import current_plan
from takeback_shared.reasons import Reason
from takeback_shared.rpc.servicer import classify

_MAX_POLL_SECONDS = 1.0
_FULL_DISK_PAUSE_SECONDS = 0.25
log = logging.getLogger(__name__)


class Workers:
    def __init__(
        self,
        surroundings: Surroundings,
        actors: Actors,
        pool: Executor,
        work_due: threading.Event,
        *,
        capacity: int,
        lease_seconds: float,
    ) -> None:
        self._surroundings = surroundings
        self._store = surroundings.store
        self._actors = actors
        self._pool = pool
        self._work_due = work_due
        self._capacity = capacity
        self._renewal_seconds = lease_seconds / 3
        self._held: set[tuple[str, int]] = set()
        self._out_of_space: dict[str, float] = {}
        """When each held plan's worker last found the database's disk full. Under "", when the dispatcher did."""
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self._dispatcher = threading.Thread(target=self._dispatch, name="plan-dispatcher", daemon=True)
        meter = surroundings.telemetry.meter
        self._takeovers = meter.create_counter("takeback.plan.takeovers", "{plan}", "Plans whose lease ran out")
        self._takeovers.add(0)  # A rate needs a first point before the first takeover.
        for name, count, meaning in (
            ("queued", self._store.count_queued, "Plans that wait for a worker of any replica, or for a workspace"),
            ("working", self._held.__len__, "Plans that this replica works on"),
        ):
            meter.create_observable_gauge(f"takeback.plan.{name}", [_observing(count)], "{plan}", meaning)

    def start(self) -> None:
        if self._store.database.is_sqlite:
            # A SQLite file has one replica, so whoever held a lease is gone.
            self._store.expire_leases()
        self._dispatcher.start()

    def may_claim(self, *, urgent: bool = False) -> bool:
        """Whether a command should claim its plan in its own transaction. Commands that race may all be told yes."""
        return not self._surroundings.stopping.is_set() and (urgent or len(self._held) < self._capacity)

    def take(self, plan: PlanRecord, *, resumed: bool = False) -> None:
        """Starts on a plan whose claim is committed."""
        with self._changed:
            self._held.add((plan.view.plan_id, plan.epoch))
        self._pool.submit(contextvars.Context().run, self._trace_work_on, plan, resumed)

    def lacked_space(self, plan_id: str, since: float) -> bool:
        """Whether a full disk has held the plan up since that moment. Its row cannot tell, for the same reason."""
        with self._changed:
            held = any(plan_id == each for each, _ in self._held)
            return self._out_of_space.get(plan_id if held else "", 0) > since

    def drain(self, seconds: float) -> None:
        """Lets steps in hand finish for so long, and leaves all remaining work to the other replicas."""
        self._surroundings.stopping.set()
        with self._changed:
            self._changed.wait_for(lambda: not self._held, seconds)
            unfinished = list(self._held)
        self._stopped.set()
        self._work_due.set()
        self._dispatcher.join()
        for plan_id, epoch in unfinished:
            self._hand_back(plan_id, epoch)

    def _trace_work_on(self, plan: PlanRecord, resumed: bool) -> None:
        current_plan.set(plan_id := plan.view.plan_id)
        with self._surroundings.telemetry.span("work", parent=plan.work.trace, plan_id=plan_id, epoch=plan.epoch):
            self._work_on(plan, resumed)

    def _work_on(self, plan: PlanRecord, resumed: bool) -> None:
        claim = (plan.view.plan_id, plan.epoch)
        try:
            session = Session(self._surroundings, plan, resumed=resumed)
            driver = Driver(session, self._actors[plan.view.actor])
            while session.has_work:
                if self._surroundings.stopping.is_set():
                    raise StoppingError
                self._advance(driver, session.plan_id)
        except StoppingError:
            self._hand_back(*claim)
        except SupersededError:
            log.info("Plan %s is no longer this worker's", claim[0])
        except Exception as failure:  # noqa: BLE001
            log.warning("Plan %s is left until its lease ends: %s", claim[0], classify(failure))
        finally:
            with self._changed:
                if len(self._held) >= self._capacity:
                    self._work_due.set()
                self._held.discard(claim)
                self._out_of_space.pop(claim[0], None)
                self._changed.notify_all()

    def _advance(self, driver: Driver, plan_id: str) -> None:
        """A worker with no space to record a failure keeps the plan until there is. No successor could do better."""
        try:
            driver.advance()
        except (SupersededError, StoppingError):
            raise
        except Exception as failure:
            if (error := classify(failure)).reason != Reason.DISK_FULL:
                raise error from failure
            self._out_of_space[plan_id] = time.monotonic()
            self._surroundings.stopping.wait(_FULL_DISK_PAUSE_SECONDS)

    def _hand_back(self, plan_id: str, epoch: int) -> None:
        try:
            self._store.hand_back(plan_id, epoch)
        except Exception as failure:  # noqa: BLE001
            log.warning("Plan %s is left until its lease ends: %s", plan_id, classify(failure))

    def _dispatch(self) -> None:
        renewed = time.monotonic()
        while not self._stopped.is_set():
            self._work_due.clear()
            try:
                if time.monotonic() - renewed >= self._renewal_seconds / 2:
                    with self._changed:
                        held = list(self._held)
                    self._store.renew(held)
                    renewed = time.monotonic()
                while self._has_room() and self._store.any_due() and self._claim_one():
                    pass
            except Exception as failure:  # noqa: BLE001
                log.warning("Cannot look for work: %s", error := classify(failure))
                if error.reason == Reason.DISK_FULL:
                    self._out_of_space[""] = time.monotonic()
            if not self._stopped.is_set():
                self._work_due.wait(min(self._renewal_seconds / 2, _MAX_POLL_SECONDS))

    def _has_room(self) -> bool:
        with self._changed:
            return self.may_claim()

    def _claim_one(self) -> bool:
        with self._store.database.write() as connection:
            edit = self._store.lock_due(connection)
            if edit is None:
                return False
            if (edit.view.plan_id, edit.plan.epoch) in self._held:
                # The clock jumped, as when a laptop wakes, but its worker is alive. Saving renews the lease.
                self._store.save(edit)
                return True
            if abandoned := edit.view.state == PLAN_STATE_PROCESSING:
                edit.emit(EVENT_TYPE_TAKEN_OVER, "Its worker went away, and another goes on.")
            edit.claim()
            self._store.save(edit)
        self._store.publish(edit)
        if abandoned:
            self._takeovers.add(1)
            log.warning("Took over plan %s", edit.view.plan_id, extra={"fields": {"plan_id": edit.view.plan_id}})
        self.take(edit.plan, resumed=True)
        return True


def _observing(count: Callable[[], int]) -> CallbackT:
    return lambda _options: [Observation(count())]
