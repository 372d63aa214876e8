"""Wires the sandbox service's parts together, and starts it."""

from __future__ import annotations

import logging
import resource
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from takeback_sandbox.apply.adjustments import Adjustments
from takeback_sandbox.apply.applier import Applier
from takeback_sandbox.apply.apply_log import ApplyLog
from takeback_sandbox.apply.commit_review import CommitReviewer
from takeback_sandbox.apply.crash_recovery import CrashRecovery
from takeback_sandbox.files.resource_cache import ResourceCaches
from takeback_sandbox.files.workers import FileWorkers
from takeback_sandbox.host.capabilities import HostCapabilities
from takeback_sandbox.host.data_folders import DataFolders
from takeback_sandbox.host.overlays import overlays_for_this_user
from takeback_sandbox.host.trash import Trash
from takeback_sandbox.images.library import ImageLibrary
from takeback_sandbox.process.checks import CheckRunner
from takeback_sandbox.process.confinement import Confinement
from takeback_sandbox.process.database_ports import DatabasePorts
from takeback_sandbox.process.delegation import take_delegated_cgroup
from takeback_sandbox.process.network.proxy import HostProxy
from takeback_sandbox.process.orphans import end_orphaned_processes
from takeback_sandbox.process.starter import CommandStarter
from takeback_sandbox.rehearsal.copies.cache import BaseCache
from takeback_sandbox.rehearsal.copies.running import CopyMachinery
from takeback_sandbox.rehearsal.generations import Generations
from takeback_sandbox.rehearsal.library import RehearsalLibrary
from takeback_sandbox.rehearsal.replay.phase_log import PhaseLog
from takeback_sandbox.resources.access import AccessPolicy
from takeback_sandbox.resources.allowed_locations import AllowedLocations
from takeback_sandbox.resources.git_trust import GitTrust
from takeback_sandbox.resources.registry import ResourceRegistry
from takeback_sandbox.resources.resolved import ResolvedResource
from takeback_sandbox.rpc.boundaries import BoundaryService
from takeback_sandbox.rpc.outcomes import OutcomeService
from takeback_sandbox.rpc.processes import ProcessService
from takeback_sandbox.rpc.resources import ResourceService
from takeback_sandbox.rpc.storage import StorageService
from takeback_sandbox.rpc.transfer import TransferService
from takeback_sandbox.rpc.workspaces import WorkspaceService
from takeback_sandbox.settings import Settings
from takeback_sandbox.store.retention import forget_finished_work
from takeback_sandbox.strategies.choose import StrategyChooser, all_strategies
from takeback_sandbox.strategies.common.folder_maker import FolderMaker
from takeback_sandbox.strategies.common.real_files import RealFiles
from takeback_sandbox.workspaces.commands import CommandMachinery
from takeback_sandbox.workspaces.drain import Drain
from takeback_sandbox.workspaces.opener import WorkspaceOpener
from takeback_sandbox.workspaces.placement import Placement
from takeback_sandbox.workspaces.readiness import Readiness
from takeback_sandbox.workspaces.registry import WorkspaceRegistry
from takeback_sandbox.workspaces.replicas import Replicas
from takeback_sandbox.workspaces.spool import Spooler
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
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        telemetry = stack.enter_context(closing(Telemetry("sandbox")))
        database = stack.enter_context(closing(open_database(settings.database_url, MIGRATIONS)))
        folders = DataFolders(settings.data_dir, settings.other_private_folders)
        trash = stack.enter_context(closing(Trash(folders.trash)))
        end_orphaned_processes(folders.top)
        folders.discard_stale_data(trash)
        # Before any process is started, since the service may have to move itself.
        delegation = stack.enter_context(closing(take_delegated_cgroup(settings)))
        proxy = stack.enter_context(closing(HostProxy()))
        ports = stack.enter_context(closing(DatabasePorts()))
        workers = stack.enter_context(closing(FileWorkers()))
        overlays = stack.enter_context(closing(overlays_for_this_user(folders.overlay_links)))
        confinement = stack.enter_context(closing(Confinement(settings, overlays, delegation)))
        capabilities = HostCapabilities(folders.scratch, trash, confinement.user, overlays, confinement.try_in)

        allowed = AllowedLocations(settings.is_bounded, settings.allowed_roots, settings.allowed_hosts, folders.private)
        caches = ResourceCaches(folders.cache, folders.workspaces, workers, trash)
        real_files = RealFiles(caches)
        maker = FolderMaker(real_files, workers, confinement, capabilities)
        database_bases = BaseCache(folders, trash, confinement.user)
        generations = Generations(database)
        phase_log = PhaseLog(database)
        copy_machinery = CopyMachinery(settings, confinement, capabilities, folders.scratch, trash)
        rehearsals = RehearsalLibrary(copy_machinery, database_bases, generations, phase_log)
        strategies = all_strategies(maker, capabilities, folders.commit_proofs, rehearsals)
        chooser = StrategyChooser(strategies, folders.private)
        images = ImageLibrary(settings, folders, trash, confinement)

        def check_usable(new: ResolvedResource) -> None:
            chooser.check_usable(new)
            images.check_new(new)

        git_trust = GitTrust(settings.git_ca_file, settings.git_known_hosts_file)
        policy = AccessPolicy(allowed, settings.namespace_locations, settings.namespace_secrets_dir, git_trust)
        resources = ResourceRegistry(database, policy, check_usable)

        replicas = Replicas(database, settings)
        readiness = Readiness(confinement, replicas)
        if not database.is_sqlite:  # A SQLite file has one replica.
            stack.enter_context(_sending_heartbeats(replicas, readiness, settings))
        placement = Placement(database, replicas, settings)
        apply_log = ApplyLog(database, settings.replica)
        adjustments = Adjustments(database)
        recovery = CrashRecovery(resources, apply_log, generations, phase_log)
        starter = CommandStarter(settings, proxy, ports, confinement.memory, unconfined=confinement.unconfined)
        checks = CheckRunner(confinement, starter, capabilities, workers, folders.scratch, trash)
        machinery = CommandMachinery(settings, confinement, starter, checks, capabilities, proxy, workers)
        opener = WorkspaceOpener(resources, chooser, images, machinery, folders.workspace_records)
        workspaces = WorkspaceRegistry(settings, folders, trash, opener, placement, recovery)
        stack.callback(workspaces.unload_all)
        applier = Applier(real_files, workspaces, placement, apply_log, recovery, adjustments, phase_log)
        reviewer = CommitReviewer(resources, real_files)
        recovery.recover_all()

        def tidy_workspaces() -> None:
            if not replicas.is_displaced:  # Otherwise the record of this name's workspaces is about another disk.
                workspaces.tidy()

        chores = (
            recovery.recover_all,
            tidy_workspaces,
            caches.sweep,
            images.cache.sweep,
            rehearsals.stop_idle_servers,
            database_bases.sweep,
            partial(forget_finished_work, database, folders.commit_proofs),
            workers.stop_idle,
        )
        pause = min(
            _TIDY_SECONDS,
            settings.workspace_idle_seconds,
            settings.workspace_keep_seconds,
            settings.rehearsal_idle_seconds,
        )
        stack.callback(_repeat(chores, pause))
        drain = Drain(readiness, replicas, workspaces)
        servicers = [
            ResourceService(resources, images, generations),
            WorkspaceService(settings, workspaces, confinement, capabilities, allowed, drain),
            ProcessService(workspaces),
            BoundaryService(workspaces),
            TransferService(workspaces, Spooler(folders.scratch, trash), real_files, applier, reviewer),
            OutcomeService(recovery, adjustments),
            StorageService(settings.replica, folders, caches, images.cache, database_bases, trash),
        ]
        server = serving(settings, telemetry, servicers, ready=readiness.check, linger=drain.wait_until_quiet)
        address = stack.enter_context(server)
        stack.callback(readiness.stopping.set)
        return RunningService(address, stack.pop_all())


@contextmanager
def _sending_heartbeats(replicas: Replicas, readiness: Readiness, settings: Settings) -> Iterator[None]:
    """Has this replica count as alive until its commands have ended. It offers room only while it can use it."""

    def capacity() -> int:
        return 0 if readiness.stopping.is_set() or readiness.denial() else settings.max_workspaces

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
