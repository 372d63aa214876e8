"""Settings in, running server out: the only wiring."""

from __future__ import annotations

from contextlib import ExitStack, closing
from pathlib import Path

from pydantic import Field

from takeback_invariant.cel.workers import Workers
from takeback_invariant.checker import Checker
from takeback_invariant.definitions import Definitions
from takeback_invariant.rpc import InvariantService, VerdictService
from takeback_invariant.store import tables
from takeback_invariant.store.catalog import Catalog
from takeback_invariant.store.verdicts import Verdicts
from takeback_shared.db.idempotency import Requests
from takeback_shared.db.migrations import open_database
from takeback_shared.rpc.peers import Peers
from takeback_shared.rpc.server import RunningService, serving
from takeback_shared.settings import ServiceSettings
from takeback_shared.telemetry.providers import Telemetry

MIGRATIONS = Path(__file__).parent / "migrations"


class Settings(ServiceSettings):
    cel_workers: int = Field(2, ge=1)
    """How many CEL expressions may be evaluated at once, each in a process of its own. More wait their turn."""
    verdict_retention_days: float | None = Field(None, ge=1, le=1e6)
    """After this many days a verdict is deleted. Unset, all are kept. A plan's history keeps its own copies."""


def start(settings: Settings) -> RunningService:
    with ExitStack() as stack:
        telemetry = stack.enter_context(closing(Telemetry("invariant")))
        address = stack.enter_context(serving(settings, telemetry, servicers(settings, telemetry, stack)))
        return RunningService(address, stack.pop_all())


def servicers(settings: Settings, telemetry: Telemetry, stack: ExitStack) -> tuple[InvariantService, VerdictService]:
    """Builds the servicers, and leaves it to `stack` to close what they use."""
    database = stack.enter_context(closing(open_database(settings.database_url, MIGRATIONS)))
    peers = stack.enter_context(closing(Peers(settings, telemetry, "checkpoint", "sandbox")))
    workers = stack.enter_context(closing(Workers(settings.cel_workers)))
    requests = Requests(database, tables.requests)
    verdicts = Verdicts(database, settings.verdict_retention_days)
    return (
        InvariantService(Definitions(workers), Catalog(database), requests),
        VerdictService(Checker(peers, workers, verdicts, requests), verdicts),
    )
