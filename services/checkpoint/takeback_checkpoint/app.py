"""The service's settings, and the wiring that starts it."""

from __future__ import annotations

from contextlib import ExitStack, closing
from pathlib import Path

from pydantic import Field, SecretStr

from takeback_checkpoint.apply import CheckpointApplier
from takeback_checkpoint.derive import CheckpointDeriver
from takeback_checkpoint.keep import EffectKeeper
from takeback_checkpoint.merge import CheckpointMerger
from takeback_checkpoint.read_commits import CommitReader
from takeback_checkpoint.record_apply import ApplyRecorder
from takeback_checkpoint.restore import CheckpointRestorer
from takeback_checkpoint.retention.pins import Pins
from takeback_checkpoint.retention.prune import PrunePeriods
from takeback_checkpoint.retention.schedule import PruneSchedule
from takeback_checkpoint.rpc.checkpoints import CheckpointServicer
from takeback_checkpoint.rpc.content import ContentServicer
from takeback_checkpoint.rpc.retention import RetentionServicer
from takeback_checkpoint.sandbox.special_methods import SPECIAL_METHODS
from takeback_checkpoint.snapshots import Snapshotter
from takeback_checkpoint.store import tables
from takeback_checkpoint.store.checkpoints import CheckpointTable
from takeback_checkpoint.store.content import ContentReader
from takeback_checkpoint.store.objects import ObjectStore
from takeback_checkpoint.store.packs import BucketPacks, open_packs
from takeback_checkpoint.store.plan_namespaces import PlanNamespaceTable
from takeback_checkpoint.store.source_trees import SourceTreeTable
from takeback_checkpoint.store.workspace_heads import WorkspaceHeadTable
from takeback_shared.chores import pruning
from takeback_shared.db.idempotency import RequestLog
from takeback_shared.db.migrations import open_database
from takeback_shared.rpc.peers import Peers
from takeback_shared.rpc.server import RunningService, serving
from takeback_shared.settings import ServiceSettings
from takeback_shared.telemetry.providers import Telemetry

MIGRATIONS = Path(__file__).parent / "migrations"
_HOUR_MICROSECONDS = 3600 * 1_000_000


class Settings(ServiceSettings):
    content_url: str = ""
    """Where packs are kept: an absolute folder or `s3://BUCKET/PREFIX`. The default is `packs` in the data folder."""
    s3_endpoint: str = ""
    """The address of an S3-compatible store other than Amazon's."""
    s3_region: str = ""
    """The bucket's region."""
    s3_access_key_id: str = ""
    """The key for the bucket. Without it, the standard `AWS_` variables and the machine's role are used."""
    s3_secret_access_key: SecretStr = SecretStr("")
    """That key's secret."""
    retention_days: float = Field(90, ge=0, le=1e6)
    """How long checkpoints are kept after their plan has ended."""
    prune_grace_hours: float = Field(24, ge=0, le=1e6)
    """How long content stays unused before a prune deletes it. Keep it above the time that a checkpoint can take."""

    def s3_options(self) -> dict[str, str]:
        options = {
            "endpoint": self.s3_endpoint,
            "region": self.s3_region,
            "access_key_id": self.s3_access_key_id,
            "secret_access_key": self.s3_secret_access_key.get_secret_value(),
        }
        return {name: value for name, value in options.items() if value.strip()}


def start(settings: Settings) -> RunningService:
    with ExitStack() as cleanup:
        database = cleanup.enter_context(closing(open_database(settings.database_url, MIGRATIONS)))
        telemetry = cleanup.enter_context(closing(Telemetry("checkpoint")))
        peers = cleanup.enter_context(closing(Peers(settings, telemetry, "sandbox", special_methods=SPECIAL_METHODS)))
        requests = RequestLog(database, tables.requests)
        packs = open_packs(settings.content_url, settings.data_dir / "packs", settings.s3_options())
        objects = ObjectStore(database, packs)
        content = ContentReader(objects)
        checkpoints = CheckpointTable(database)
        heads = WorkspaceHeadTable(database)
        source_trees = SourceTreeTable(database)
        namespaces = PlanNamespaceTable(database)
        pins = Pins(database)
        periods = PrunePeriods(
            retention=int(settings.retention_days * 24 * _HOUR_MICROSECONDS),
            grace=int(settings.prune_grace_hours * _HOUR_MICROSECONDS),
        )
        snapshotter = Snapshotter(
            checkpoints, heads, source_trees, namespaces, content, requests, peers, telemetry.meter
        )
        servicers = [
            CheckpointServicer(
                checkpoints,
                snapshotter,
                CheckpointRestorer(checkpoints, heads, content, snapshotter, requests, peers),
                CheckpointMerger(checkpoints, heads, content, requests, peers),
                CheckpointApplier(checkpoints, heads, content, peers),
                ApplyRecorder(database, checkpoints, content, pins, peers),
                CommitReader(checkpoints, content, peers),
                CheckpointDeriver(database, checkpoints, content, pins, requests),
                EffectKeeper(database, checkpoints, content, requests, peers),
            ),
            ContentServicer(checkpoints, content),
            RetentionServicer(content, pins, namespaces, requests, periods),
        ]
        finders = {"checkpoint": checkpoints.find}
        # A folder that is full must not take its replica out of service, since only a prune can free it.
        ready = packs.check_ready if isinstance(packs, BucketPacks) else None
        address = cleanup.enter_context(serving(settings, telemetry, servicers, finders=finders, ready=ready))
        if seconds := settings.prune_interval_seconds:
            schedule = PruneSchedule(objects, periods, seconds, settings.plans_kept_microseconds)
            cleanup.enter_context(pruning(schedule.prune_if_due, schedule.pause_seconds, telemetry.meter))
        return RunningService(address, cleanup.pop_all())
