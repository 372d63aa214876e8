"""The service's settings, and the wiring that starts it."""

from __future__ import annotations

from contextlib import ExitStack, closing
from pathlib import Path

from pydantic import Field

from takeback_invariant.cel.evaluator_pool import EvaluatorPool
from takeback_invariant.checker import RuleChecker
from takeback_invariant.rpc.invariants import InvariantServicer
from takeback_invariant.rpc.verdicts import VerdictServicer
from takeback_invariant.store import tables
from takeback_invariant.store.rules import RuleTable
from takeback_invariant.store.verdicts import VerdictTable
from takeback_invariant.validator import RuleValidator
from takeback_shared.chores import pruning
from takeback_shared.db.idempotency import RequestLog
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
    """After this many days a verdict is deleted. The default is `TAKEBACK_KEEP_PLANS_DAYS`. A plan keeps copies."""


def start(settings: Settings) -> RunningService:
    with ExitStack() as stack:
        telemetry = stack.enter_context(closing(Telemetry("invariant")))
        address = stack.enter_context(serving(settings, telemetry, servicers(settings, telemetry, stack)))
        return RunningService(address, stack.pop_all())


def servicers(settings: Settings, telemetry: Telemetry, stack: ExitStack) -> tuple[InvariantServicer, VerdictServicer]:
    """Builds the servicers, and leaves it to `stack` to close what they use."""
    database = stack.enter_context(closing(open_database(settings.database_url, MIGRATIONS)))
    peers = stack.enter_context(closing(Peers(settings, telemetry, "checkpoint", "sandbox")))
    evaluators = stack.enter_context(closing(EvaluatorPool(settings.cel_workers)))
    requests = RequestLog(database, tables.requests)
    retention_days = settings.verdict_retention_days or settings.keep_plans_days
    verdicts = VerdictTable(database, retention_days)
    if settings.prune_interval_seconds and retention_days:
        stack.enter_context(pruning(verdicts.prune, settings.prune_interval_seconds, telemetry.meter))
    return (
        InvariantServicer(RuleValidator(evaluators), RuleTable(database), requests),
        VerdictServicer(RuleChecker(peers, evaluators, verdicts, requests), verdicts),
    )
