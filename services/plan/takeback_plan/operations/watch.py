"""Follows a plan's events as they come."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from takeback.plan.v1.history_pb2 import Event, WatchPlanRequest
from takeback_plan.runtime.notifier import POLL_SECONDS, PlanNotifier, stopping_error
from takeback_plan.store.plans import PlanStore
from takeback_shared.rpc.paging import DEFAULT_PAGE_SIZE


def watch(
    store: PlanStore, notifier: PlanNotifier, request: WatchPlanRequest, is_active: Callable[[], bool]
) -> Iterator[Event]:
    plan_id = store.read(request.plan_id).plan_id
    seen = request.after_number
    with notifier.waiting(plan_id, every_change=True) as woken:
        while is_active():
            woken.clear()
            plan = store.read(plan_id)
            while seen < plan.public.last_event_number:
                events, _ = store.events(plan_id, seen, DEFAULT_PAGE_SIZE)
                yield from events
                seen = events[-1].number
            if plan.settled and (plan.ended or request.until_settled):
                return
            if notifier.stopping.is_set():
                raise stopping_error()
            woken.wait(POLL_SECONDS)
