"""A replica's workers: they claim plans that are due, renew their leases, and hand them back on stopping."""

from __future__ import annotations

import contextvars
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Protocol

from opentelemetry.metrics import Observation

from takeback.plan.v1.history_pb2 import EVENT_TYPE_TAKEN_OVER
from takeback.plan.v1.plan_pb2 import PLAN_STATE_PROCESSING
from takeback_plan.domain.records import PlanRecord
from takeback_plan.domain.transitions import claims, events
from takeback_plan.runtime.fair_queue import FairQueue
from takeback_plan.runtime.lease import PlanLease, StoppingError, SupersededError, WorkerDependencies
from takeback_plan.runtime.notifier import PlanNotifier
from takeback_plan.store.plans import Claim
from takeback_shared.call_context import current_plan
from takeback_shared.reasons import Reason
from takeback_shared.rpc.servicer import classify

_MAX_POLL_SECONDS = 1.0
_FULL_DISK_PAUSE_SECONDS = 0.25
log = logging.getLogger(__name__)


class Driver(Protocol):
    def advance(self) -> None:
        """Does the next piece of a leased plan's work."""


class PlanWorkers:
    def __init__(
        self,
        dependencies: WorkerDependencies,
        new_driver: Callable[[PlanLease], Driver],
        pool: Executor,
        notifier: PlanNotifier,
        *,
        capacity: int,
        lease_seconds: float,
    ) -> None:
        self._dependencies = dependencies
        self._store = dependencies.store
        self._stopping = dependencies.stopping
        self._quotas = dependencies.quotas
        self._queue = FairQueue(self._store, self._quotas)
        self._new_driver = new_driver
        self._pool = pool
        self._notifier = notifier
        self._work_due = notifier.work_due
        self._capacity = capacity
        self._renewal_seconds = lease_seconds / 6
        self._held: set[Claim] = set()
        self._worker_found_disk_full: dict[str, float] = {}
        """For each held plan, when its worker last found the database's disk full."""
        self._poller_found_disk_full = 0.0
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self._poller = threading.Thread(target=self._poll, name="plan-poller", daemon=True)

        meter = dependencies.telemetry.meter
        self._takeovers = meter.create_counter("takeback.plan.takeovers", "{plan}", "Plans whose lease ran out")
        self._takeovers.add(0)  # A rate needs a first point before the first takeover.
        meter.create_observable_gauge(
            "takeback.plan.queued",
            [lambda _options: [Observation(self._store.count_queued())]],
            "{plan}",
            "Plans that wait for a worker of any replica, or for a workspace",
        )
        meter.create_observable_gauge(
            "takeback.plan.working",
            [lambda _options: [Observation(len(self._held))]],
            "{plan}",
            "Plans that this replica works on",
        )

    def start(self) -> None:
        if self._store.database.is_sqlite:
            # A SQLite file has one replica, so whoever held a lease is gone.
            self._store.expire_leases()
        self._poller.start()

    def may_claim(self, *, urgent: bool = False) -> bool:
        """Whether a command should claim its plan in its own transaction. Commands that race may all be told yes."""
        return not self._stopping.is_set() and (urgent or len(self._held) < self._capacity)

    def take(self, plan: PlanRecord, *, resumed: bool = False) -> None:
        """Starts on a plan whose claim is committed."""
        with self._changed:
            self._held.add(Claim(plan.plan_id, plan.epoch))
        self._notifier.worker_began(plan.plan_id)
        self._pool.submit(contextvars.Context().run, self._work_in_trace, plan, resumed)

    def lacked_space(self, plan_id: str, since: float) -> bool:
        """Whether a full disk has held the plan up since that moment. Its row cannot tell, for the same reason."""
        with self._changed:
            if any(claim.plan_id == plan_id for claim in self._held):
                return self._worker_found_disk_full.get(plan_id, 0) > since
            return self._poller_found_disk_full > since

    def drain(self, seconds: float) -> None:
        """Lets steps in hand finish for so long, and leaves all remaining work to the other replicas."""
        self._stopping.set()
        with self._changed:
            self._changed.wait_for(lambda: not self._held, seconds)
            unfinished = list(self._held)
        self._stopped.set()
        self._work_due.set()
        self._poller.join()
        for claim in unfinished:
            self._hand_back(claim)

    def _work_in_trace(self, plan: PlanRecord, resumed: bool) -> None:
        current_plan.set(plan.plan_id)
        telemetry = self._dependencies.telemetry
        with telemetry.span("work", parent=plan.executor.trace, plan_id=plan.plan_id, epoch=plan.epoch):
            self._work(plan, resumed)

    def _work(self, plan: PlanRecord, resumed: bool) -> None:
        claim = Claim(plan.plan_id, plan.epoch)
        try:
            lease = PlanLease(self._dependencies, plan, resumed=resumed)
            driver = self._new_driver(lease)
            while lease.has_work:
                if self._stopping.is_set():
                    raise StoppingError
                self._advance(driver, claim.plan_id)
        except StoppingError:
            self._hand_back(claim)
        except SupersededError:
            log.info("Plan %s is no longer this worker's", claim.plan_id)
        except Exception as failure:  # noqa: BLE001
            log.warning("Plan %s is left until its lease ends: %s", claim.plan_id, classify(failure))
        finally:
            with self._changed:
                if len(self._held) >= self._capacity or self._quotas.limits_steps:
                    self._work_due.set()
                self._held.discard(claim)
                self._worker_found_disk_full.pop(claim.plan_id, None)
                self._changed.notify_all()
            self._notifier.worker_ended(claim.plan_id)

    def _advance(self, driver: Driver, plan_id: str) -> None:
        """A worker with no space to record a failure keeps the plan until there is. No successor could do better."""
        try:
            driver.advance()
        except (SupersededError, StoppingError):
            raise
        except Exception as failure:
            error = classify(failure)
            if error.reason != Reason.DISK_FULL:
                raise error from failure
            self._worker_found_disk_full[plan_id] = time.monotonic()
            self._stopping.wait(_FULL_DISK_PAUSE_SECONDS)

    def _hand_back(self, claim: Claim) -> None:
        try:
            self._store.hand_back(claim)
        except Exception as failure:  # noqa: BLE001
            log.warning("Plan %s is left until its lease ends: %s", claim.plan_id, classify(failure))

    def _poll(self) -> None:
        renewed_at = time.monotonic()
        while not self._stopped.is_set():
            self._work_due.clear()
            try:
                if time.monotonic() - renewed_at >= self._renewal_seconds:
                    self._renew_leases()
                    renewed_at = time.monotonic()
                self._claim_due_plans()
            except Exception as failure:  # noqa: BLE001
                error = classify(failure)
                log.warning("Cannot look for work: %s", error)
                if error.reason == Reason.DISK_FULL:
                    self._poller_found_disk_full = time.monotonic()
            if not self._stopped.is_set():
                self._work_due.wait(min(self._renewal_seconds, _MAX_POLL_SECONDS))

    def _renew_leases(self) -> None:
        with self._changed:
            held = list(self._held)
        self._store.renew(held)

    def _claim_due_plans(self) -> None:
        while self._has_room():
            if not any(self._claim_one(namespace) for namespace in self._queue.namespaces_in_turn()):
                return

    def _has_room(self) -> bool:
        with self._changed:
            return self.may_claim()

    def _claim_one(self, namespace: str) -> bool:
        """Returns whether a plan was due."""
        with self._store.database.write() as connection:
            tx = self._queue.lock_next(connection, namespace)
            if tx is None:
                return False
            plan = tx.plan
            if Claim(plan.plan_id, plan.epoch) in self._held:
                # The clock jumped, as when a laptop wakes, but its worker is alive. Saving renews the lease.
                self._store.save(tx)
                return True
            was_abandoned = plan.public.state == PLAN_STATE_PROCESSING
            if was_abandoned:
                events.emit(plan, EVENT_TYPE_TAKEN_OVER, "Its worker went away, and another goes on.")
            claims.claim(plan)
            self._store.save(tx)
        self._store.publish(plan)
        if was_abandoned:
            self._takeovers.add(1)
            log.warning("Took over plan %s", plan.plan_id, extra={"fields": {"plan_id": plan.plan_id}})
        self.take(plan, resumed=True)
        return True
