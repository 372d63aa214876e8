"""Settings in, running plan service out."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from pydantic import Field, field_validator

from takeback.plan.v1.action_pb2 import ACTOR_TYPE_EXTERNAL, ACTOR_TYPE_LLM, ACTOR_TYPE_SCRIPT
from takeback_plan.actors.external import ExternalActor
from takeback_plan.actors.llm.actor import LlmActor
from takeback_plan.actors.llm.settings import LlmSettings
from takeback_plan.actors.protocol import Actors
from takeback_plan.actors.script import ScriptActor
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.quotas import Quota
from takeback_plan.driver.next_work import PlanDriver
from takeback_plan.operations.define import DefinitionEditor
from takeback_plan.rpc.caller import CallerServicer
from takeback_plan.rpc.decisions import DecisionServicer
from takeback_plan.rpc.definitions import ActionServicer, ProfileServicer, ProjectServicer
from takeback_plan.rpc.history import HistoryServicer
from takeback_plan.rpc.plans import PlanServicer
from takeback_plan.rpc.processes import StepProcessServicer
from takeback_plan.rpc.programs import ProgramServicer
from takeback_plan.rpc.revisions import RevisionServicer
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.runtime.lease import WorkerDependencies
from takeback_plan.runtime.namespace_backfill import backfilling
from takeback_plan.runtime.notifier import PlanNotifier
from takeback_plan.runtime.open_calls import OpenCalls
from takeback_plan.runtime.quotas import Quotas
from takeback_plan.runtime.workers import PlanWorkers
from takeback_plan.store import tables
from takeback_plan.store.definitions import Definitions
from takeback_plan.store.plans import PlanStore
from takeback_plan.store.retention import PlanRetention
from takeback_plan.store.scoped_ids import finders
from takeback_shared.auth.principal import EVERY_NAMESPACE
from takeback_shared.chores import pruning
from takeback_shared.db.database import Database
from takeback_shared.db.idempotency import RequestLog
from takeback_shared.db.migrations import open_database
from takeback_shared.ids import is_namespace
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
    namespace_quotas: dict[str, Quota] = {}  # noqa: RUF012
    """By namespace, or `*` for each: `open_plans`, `running_steps` and `stored_bytes`. See [tenants](tenants.md)."""

    @field_validator("namespace_quotas")
    @classmethod
    def _namespaces(cls, quotas: dict[str, Quota]) -> dict[str, Quota]:
        for name in quotas:
            if name != EVERY_NAMESPACE and not is_namespace(name):
                raise ValueError(f"{name!r} is neither `*` nor a namespace in lower case")
        return quotas

    gateway: bool = False
    """Whether to pass on calls for the other services, so that clients need [one address](cluster.md#one-address)."""


def start(settings: Settings) -> RunningService:
    with ExitStack() as stack:
        # The last metrics are read from the database, so it closes after the telemetry.
        database = stack.enter_context(closing(open_database(settings.database_url, MIGRATIONS)))
        telemetry = stack.enter_context(closing(Telemetry("plan")))
        servicers, working = assemble(settings, database, telemetry, stack)
        draining = ExitStack()
        server = serving(
            settings, telemetry, servicers, finders=finders(database), drain=draining.close, as_gateway=settings.gateway
        )
        address = stack.enter_context(server)
        draining.enter_context(working)
        if settings.prune_interval_seconds and settings.plans_kept_microseconds is not None:
            retention = PlanRetention(database, settings.plans_kept_microseconds)
            stack.enter_context(pruning(retention.prune, settings.prune_interval_seconds, telemetry.meter))
        return RunningService(address, stack.pop_all())


def assemble(
    settings: Settings, database: Database, telemetry: Telemetry, stack: ExitStack
) -> tuple[list[object], AbstractContextManager[None]]:
    """Returns the servicers, and the context in which workers run, which must end before the server does."""
    notifier = PlanNotifier(database)
    stack.enter_context(notifier.listening())
    # Claims can race past the limit, and cancels ignore it. Threads are only made when they are needed.
    pool = stack.enter_context(ThreadPoolExecutor(settings.workers + 2 * settings.max_calls, "plan"))
    # Each may go on for a while after its caller's stream has ended.
    attendants = stack.enter_context(ThreadPoolExecutor(2 * settings.max_process_streams, "attendant"))
    # The channels close before the pools are waited for, which frees workers that are still in a call.
    peers = stack.enter_context(closing(Peers(settings, telemetry, "checkpoint", "invariant", "sandbox")))
    clients = ServiceClients(peers)
    stack.enter_context(backfilling(database, clients))
    store = PlanStore(database, notifier, settings.lease_seconds)
    quotas = Quotas(settings.namespace_quotas, clients, telemetry.meter)
    definitions = Definitions(database)
    requests = RequestLog(database, tables.requests)
    actors: Actors = {
        ACTOR_TYPE_SCRIPT: ScriptActor(),
        ACTOR_TYPE_EXTERNAL: ExternalActor(),
        ACTOR_TYPE_LLM: LlmActor(settings, os.environ),
    }
    workers = PlanWorkers(
        WorkerDependencies(store, clients, quotas, threading.Event(), settings.outage_seconds, telemetry),
        partial(PlanDriver, actors),
        pool,
        notifier,
        capacity=settings.workers,
        lease_seconds=settings.lease_seconds,
    )
    dispatcher = CommandDispatcher(store, requests, workers, notifier, OpenCalls(store, clients), quotas, telemetry)
    editor = DefinitionEditor(requests, definitions, clients)
    servicers: list[object] = [
        ActionServicer(database, definitions, editor),
        ProjectServicer(database, definitions, editor),
        ProfileServicer(database, definitions, editor),
        PlanServicer(dispatcher, clients, definitions, actors),
        DecisionServicer(dispatcher, clients),
        StepProcessServicer(store, clients, notifier),
        ProgramServicer(dispatcher, clients, notifier, attendants),
        RevisionServicer(dispatcher, clients),
        HistoryServicer(dispatcher, clients, notifier),
        CallerServicer(),
    ]
    return servicers, _working(workers, notifier, settings.drain_seconds)


@contextmanager
def _working(workers: PlanWorkers, notifier: PlanNotifier, drain_seconds: float) -> Iterator[None]:
    workers.start()
    try:
        yield
    finally:
        # Callers are sent away only after the steps that they wait for have had their time to finish.
        workers.drain(drain_seconds)
        notifier.stop()
