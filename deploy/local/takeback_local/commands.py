"""Runs or migrates one service on its own, as a cluster does."""

from __future__ import annotations

import os
from contextlib import closing

import click

from takeback_client.cli.session import Session, command
from takeback_client.home import SERVICES
from takeback_local.hosting import (
    explained_database_failures,
    service_app,
    start_logging,
    stop_request,
    tune_interpreter,
)

service_argument = click.argument("service", type=click.Choice(sorted(SERVICES), case_sensitive=False))


@command(
    "TAKEBACK_LISTEN=127.0.0.1:7003 TAKEBACK_DATA_DIR=./data \\\n"
    "    TAKEBACK_DATABASE_URL=sqlite:///sandbox.db takeback serve sandbox"
)
@service_argument
def serve(session: Session, service: str) -> None:
    """Run one service in the foreground.

    Its settings come from the environment. It stops cleanly on SIGTERM or Ctrl-C.
    """
    start_logging()
    app = service_app(service)
    settings = app.Settings.load()
    stopping = stop_request()
    with explained_database_failures():
        running = app.start(settings)
    try:
        tune_interpreter()
        value = {"service": service, "address": running.address, "pid": os.getpid()}
        session.report(value, f"The {service} service is listening on {running.address}.")
        stopping.wait()
    finally:
        running.stop()


@command("TAKEBACK_DATABASE_URL=postgresql://plan@db/plan takeback migrate plan")
@service_argument
def migrate(session: Session, service: str) -> None:
    """Bring a service's database schema up to date.

    The database is the one in TAKEBACK_DATABASE_URL. The local daemon migrates its own.
    """
    from takeback_shared import schema
    from takeback_shared.database import Database
    from takeback_shared.settings import SettingsError

    if not (url := os.environ.get("TAKEBACK_DATABASE_URL")):
        raise SettingsError("database_url", "it is required")
    with explained_database_failures(), closing(Database(url)) as database:
        schema.migrate(database, service_app(service).MIGRATIONS)
    session.report({"service": service, "migrated": True}, f"The {service} service's schema is up to date.")
