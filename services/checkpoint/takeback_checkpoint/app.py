"""Settings in, running service out."""

from __future__ import annotations

from contextlib import ExitStack, closing
from pathlib import Path

from pydantic import Field, SecretStr

from takeback_checkpoint.receipts import Receipts
from takeback_checkpoint.retention.pins import Pins
from takeback_checkpoint.retention.prune import Periods
from takeback_checkpoint.rpc.checkpoints import CheckpointServicer
from takeback_checkpoint.rpc.content import ContentServicer
from takeback_checkpoint.rpc.retention import RetentionServicer
from takeback_checkpoint.sandbox_calls import SPECIAL_METHODS
from takeback_checkpoint.snapshots import Snapshots
from takeback_checkpoint.store import tables
from takeback_checkpoint.store.catalog import Catalog
from takeback_checkpoint.store.content import Content
from takeback_checkpoint.store.objects import Objects
from takeback_checkpoint.store.packs import BucketPacks, open_packs
from takeback_checkpoint.transfer import Transfers
from takeback_shared.db.idempotency import Requests
from takeback_shared.db.migrations import open_database
from takeback_shared.rpc.peers import Peers
from takeback_shared.rpc.server import RunningService, serving
from takeback_shared.settings import ServiceSettings
from takeback_shared.telemetry.providers import Telemetry

MIGRATIONS = Path(__file__).parent / "migrations"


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
        requests = Requests(database, tables.requests)
        packs = open_packs(settings.content_url, settings.data_dir / "packs", settings.s3_options())
        objects = Objects(database, packs)
        catalog, content = Catalog(database), Content(objects)
        snapshots = Snapshots(catalog, content, requests, peers, telemetry.meter)
        periods = Periods(int(settings.retention_days * 86400e6), int(settings.prune_grace_hours * 3600e6))
        pins, transfers = Pins(database), Transfers(catalog, content, snapshots, requests, peers)
        servicers = [
            CheckpointServicer(catalog, snapshots, transfers, Receipts(database, catalog, content, pins, peers)),
            ContentServicer(catalog, content),
            RetentionServicer(content, pins, requests, periods),
        ]
        finders = {"checkpoint": catalog.find_in_plan}
        # A folder that is full must not take its replica out of service, since only a prune can free it.
        ready = packs.check_ready if isinstance(packs, BucketPacks) else None
        address = cleanup.enter_context(serving(settings, telemetry, servicers, finders=finders, ready=ready))
        return RunningService(address, cleanup.pop_all())
