"""`takeback serve` and `takeback migrate`, which run or migrate one service on its own, as a cluster does."""

from __future__ import annotations

import logging
import os
from contextlib import closing

import click

from takeback_client.cli.invocation import Invocation, command
from takeback_client.home import SERVICES
from takeback_local.hosting import StopSignal, explained_database_failures, service_app, tune_interpreter
from takeback_shared.errors import SettingsError

log = logging.getLogger(__name__)
service_argument = click.argument("service", type=click.Choice(sorted(SERVICES), case_sensitive=False))


def _all_settings() -> set[str]:
    return {name for service in SERVICES for name in service_app(service).Settings.model_fields}


@command(
    "TAKEBACK_LISTEN=127.0.0.1:7003 TAKEBACK_INSECURE=true TAKEBACK_DATA_DIR=./data \\\n"
    "    TAKEBACK_DATABASE_URL=sqlite:///sandbox.db takeback serve sandbox"
)
@service_argument
def serve(invocation: Invocation, service: str) -> None:
    """Run one service in the foreground.

    Its settings come from the environment. It stops cleanly on SIGTERM or Ctrl-C.
    """
    # Imported late, here and below: `takeback --help` loads this module, and must stay fast.
    from takeback_shared.telemetry.logs import start_logging

    app = service_app(service)
    app.Settings.refuse_misspellings(_all_settings)
    settings = app.Settings.load()
    start_logging([service], settings.log_format, settings.log_level)
    stopping = StopSignal()
    with explained_database_failures():
        running = app.start(settings)
    try:
        tune_interpreter()
        value = {"service": service, "address": running.address, "pid": os.getpid()}
        invocation.report(value, f"The {service} service is listening on {running.address}.")
        log.info("Listening on %s", running.address)
        stopping.wait()
        log.info("Draining")
    finally:
        running.stop()
    log.info("Stopped")


@command("TAKEBACK_DATABASE_URL=postgresql://plan@db/plan takeback migrate plan")
@service_argument
def migrate(invocation: Invocation, service: str) -> None:
    """Bring a service's database schema up to date.

    The database is the one in TAKEBACK_DATABASE_URL. The local daemon migrates its own.
    """
    from takeback_shared.db import migrations
    from takeback_shared.db.database import Database

    url = os.environ.get("TAKEBACK_DATABASE_URL")
    if not url:
        raise SettingsError("database_url", "it is required")
    with explained_database_failures(), closing(Database(url)) as database:
        migrations.migrate(database, service_app(service).MIGRATIONS)
    invocation.report({"service": service, "migrated": True}, f"The {service} service's schema is up to date.")
