"""Settings in, running plan service out."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path

from pydantic import Field

from takeback_plan.commands.creating import Creating
from takeback_plan.commands.deriving import Deriving
from takeback_plan.commands.desk import Desk
from takeback_plan.commands.inspecting import Inspecting
from takeback_plan.commands.revising import Revising
from takeback_plan.commands.steering import Steering
from takeback_plan.downstream import Downstream
from takeback_plan.executor.actors import available_actors
from takeback_plan.executor.llm.settings import LlmSettings
from takeback_plan.executor.session import Surroundings
from takeback_plan.executor.workers import Workers
from takeback_plan.rpc.catalog import Actions, Profiles, Projects
from takeback_plan.rpc.plans import Decisions, Plans
from takeback_plan.rpc.revisions import Histories, Revisions
from takeback_plan.signals import Signals
from takeback_plan.store import tables
from takeback_plan.store.catalog import Catalog
from takeback_plan.store.owners import finders
from takeback_plan.store.plans import PlanStore
from takeback_shared.db.database import Database
from takeback_shared.db.idempotency import Requests
from takeback_shared.db.migrations import open_database
from takeback_shared.rpc.peers import Peers
from takeback_shared.rpc.server import RunningService, serving
from takeback_shared.telemetry.providers import Telemetry

MIGRATIONS = Path(__file__).parent / "migrations"


class Settings(LlmSettings):
    workers: int = Field(32, ge=1)
    """How many plans this replica works on at once. More are queued."""
    lease_seconds: float = Field(20, gt=0)
    """How long after a replica dies its plans are taken over."""
    outage_seconds: float = Field(10, ge=0)
    """How long a plan waits for a service that cannot be reached, before it is errored."""
    drain_seconds: float = Field(10, ge=0)
    """How long a stopping replica lets running steps finish. Those that do not are run again by its successor."""


def start(settings: Settings) -> RunningService:
    with ExitStack() as stack:
        # The last metrics are read from the database, so it closes after the telemetry.
        database = stack.enter_context(closing(open_database(settings.database_url, MIGRATIONS)))
        telemetry = stack.enter_context(closing(Telemetry("plan")))
        servicers, working = assemble(settings, database, telemetry, stack)
        draining = ExitStack()
        server = serving(settings, telemetry, servicers, finders=finders(database), drain=draining.close)
        address = stack.enter_context(server)
        draining.enter_context(working)
        return RunningService(address, stack.pop_all())


def assemble(
    settings: Settings, database: Database, telemetry: Telemetry, stack: ExitStack
) -> tuple[list[object], AbstractContextManager[None]]:
    """Returns the servicers, and the context in which workers run, which must end before the server does."""
    signals = Signals(database)
    stack.enter_context(signals.listening())
    # Claims can race past the limit, and cancels ignore it. Threads are only made when they are needed.
    pool = stack.enter_context(ThreadPoolExecutor(settings.workers + 2 * settings.max_calls, "plan"))
    # The channels close before the pool is waited for, which frees workers that are still in a call.
    peers = stack.enter_context(closing(Peers(settings, telemetry, "checkpoint", "invariant", "sandbox")))
    downstream, actors, catalog = Downstream(peers), available_actors(settings, os.environ), Catalog(database)
    store = PlanStore(database, signals, settings.lease_seconds)
    surroundings = Surroundings(store, downstream, threading.Event(), settings.outage_seconds, telemetry)
    workers = Workers(
        surroundings, actors, pool, signals.work_due, capacity=settings.workers, lease_seconds=settings.lease_seconds
    )
    desk = Desk(store, Requests(database, tables.requests), workers, signals, telemetry)
    steering, revising = Steering(desk, downstream), Revising(desk, downstream)
    servicers: list[object] = [
        *(kind(database, desk.requests, catalog, downstream) for kind in (Actions, Projects, Profiles)),
        Plans(store, desk, Creating(desk, catalog, downstream, actors), steering),
        Decisions(store, steering),
        Revisions(revising, Deriving(desk, downstream)),
        Histories(store, Inspecting(store, downstream, signals), revising),
    ]
    return servicers, _working(workers, signals, settings.drain_seconds)


@contextmanager
def _working(workers: Workers, signals: Signals, drain_seconds: float) -> Iterator[None]:
    workers.start()
    try:
        yield
    finally:
        # Callers are sent away only after the steps that they wait for have had their time to finish.
        workers.drain(drain_seconds)
        signals.stop()
