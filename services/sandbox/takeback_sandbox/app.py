"""Settings in, a running sandbox service out."""

from __future__ import annotations

import logging
import resource
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from takeback_sandbox.apply.adjustments import Adjustments
from takeback_sandbox.apply.applier import Applier
from takeback_sandbox.apply.journal import Journal
from takeback_sandbox.apply.settling import Settler
from takeback_sandbox.machine import Machine
from takeback_sandbox.placement import Placement
from takeback_sandbox.readiness import Readiness
from takeback_sandbox.replicas import Replicas
from takeback_sandbox.resources import Resources
from takeback_sandbox.retention import forget_finished_work
from takeback_sandbox.rpc.outcomes import OutcomeService
from takeback_sandbox.rpc.resources import ResourceService
from takeback_sandbox.rpc.transfer import TransferService
from takeback_sandbox.rpc.workspaces import WorkspaceService
from takeback_sandbox.settings import Settings
from takeback_sandbox.workspaces import Workspaces
from takeback_shared.db.migrations import open_database
from takeback_shared.rpc.server import RunningService, serving
from takeback_shared.rpc.servicer import classify
from takeback_shared.telemetry.providers import Telemetry

__all__ = ["MIGRATIONS", "Settings", "start"]
MIGRATIONS = Path(__file__).with_name("migrations")
_TIDY_SECONDS = 30.0
log = logging.getLogger(__name__)


def start(settings: Settings) -> RunningService:
    # Each workspace holds watches, pipes and open files, and the usual soft limit is 1,024.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        telemetry = stack.enter_context(closing(Telemetry("sandbox")))
        database = stack.enter_context(closing(open_database(settings.database_url, MIGRATIONS)))
        machine = stack.enter_context(closing(Machine(settings)))
        resources = Resources(database, machine)
        replicas = Replicas(database, settings)
        readiness = Readiness(machine.confinement, replicas)
        if not database.is_sqlite:  # A SQLite file has one replica.
            stack.enter_context(_attending(replicas, readiness, settings))
        placement = Placement(database, replicas, settings)
        journal, adjustments = Journal(database, settings.replica), Adjustments(database)
        settler = Settler(resources, journal)
        workspaces = Workspaces(machine, resources, placement, settler)
        stack.callback(workspaces.unload_all)
        applier = Applier(machine, workspaces, placement, journal, settler, adjustments)
        settler.recover_all()
        chores = (
            settler.recover_all,
            # The record of this name's workspaces is about another process's disk.
            lambda: None if replicas.is_displaced else workspaces.tidy(),
            lambda: machine.cache.sweep(machine.workspaces),
            lambda: forget_finished_work(database, machine.tickets),
            machine.workers.rest,
        )
        pause = min(_TIDY_SECONDS, settings.workspace_idle_seconds, settings.workspace_keep_seconds)
        stack.callback(_repeat(chores, pause))
        servicers = [
            ResourceService(resources),
            WorkspaceService(machine, workspaces),
            TransferService(machine, workspaces, applier),
            OutcomeService(settler, adjustments),
        ]
        address = stack.enter_context(serving(settings, telemetry, servicers, ready=readiness.check))
        stack.callback(readiness.stopping.set)
        return RunningService(address, stack.pop_all())


@contextmanager
def _attending(replicas: Replicas, readiness: Readiness, settings: Settings) -> Iterator[None]:
    """Keeps this replica on the roll until its commands have ended. It offers room only while it can use it."""

    def capacity() -> int:
        return 0 if readiness.stopping.is_set() or readiness.obstacle() else settings.max_workspaces

    replicas.join(capacity())
    stop = _repeat((lambda: replicas.beat(capacity()),), settings.heartbeat_seconds)
    try:
        yield
    finally:
        stop()
        try:
            replicas.leave()
        except DBAPIError as failure:
            log.warning("This replica will count as alive until its heartbeats are missed: %s", failure.orig)


def _repeat(chores: tuple[Callable[[], None], ...], seconds: float) -> Callable[[], None]:
    """Does the chores now and then on a thread, and returns what stops it."""
    stopping = threading.Event()

    def loop() -> None:
        while not stopping.wait(seconds):
            for chore in chores:
                try:
                    chore()
                except Exception as failure:  # noqa: BLE001
                    log.warning("A chore failed, and will be tried again: %s", classify(failure))

    thread = threading.Thread(target=loop, name="sandbox-chores")
    thread.start()

    def stop() -> None:
        stopping.set()
        thread.join()

    return stop
