"""Reads a real database with pg_dump, which alone of a rehearsal's programs gets the real login."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from takeback_sandbox.databases.output import brief
from takeback_sandbox.databases.postgres.connection import array, connection_settings
from takeback_sandbox.errors import unreachable
from takeback_sandbox.rehearsal.copies.programs import ServerPrograms
from takeback_sandbox.rehearsal.copies.source import connected

# Without these rows, a migration tool would take a schema for one that it has yet to make.
_MIGRATION_TABLES = """
    __diesel_schema_migrations __drizzle_migrations __efmigrationshistory _prisma_migrations _sqlx_migrations
    alembic_version ar_internal_metadata atlas_schema_revisions auth_permission databasechangelog databasechangeloglock
    django_content_type django_migrations doctrine_migration_versions flyway_schema_history goose_db_version
    knex_migrations knex_migrations_lock migrations pgmigrations schema_migrations sequelizemeta
""".split()  # noqa: SIM905
_OTHER_TABLES = f"""
SELECT pg_catalog.to_json(ARRAY(
  SELECT pg_catalog.format('"%s"."%s"', pg_catalog.replace(nspname, '"', '""'), pg_catalog.replace(relname, '"', '""'))
  FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
  WHERE relkind = 'r' AND relpersistence <> 't' AND c.oid >= 16384
    AND pg_catalog.lower(relname) <> ALL ({array(_MIGRATION_TABLES)})))
"""
_OPTIONS = (
    "--format=custom",
    "--compress=0",
    "--no-password",
    "--lock-wait-timeout=30s",
    "--no-subscriptions",
    "--no-security-labels",
)
_REMEDY = (
    "The role must be able to read every table. Grant it pg_read_all_data, and BYPASSRLS if there is row security, "
    "or name another login in `seed_from`."
)


@contextmanager
def dumping(programs: ServerPrograms, location: str, folder: Path, *, schema_only: bool) -> Iterator[int]:
    """Yields a pipe with the dump. If that has failed, leaving raises why, in place of its reader's failure."""
    arguments = [*_OPTIONS, *(_without_rows(location) if schema_only else ())]
    settings = connection_settings(location)
    del settings["client_encoding"]
    # Every user of the machine can read a command line.
    service_file = folder / "service.conf"
    variables = os.environ | {"PGSERVICEFILE": str(service_file), "PGSERVICE": "source"}
    if "service" in settings:
        variables = os.environ | {"PGSERVICE": settings.pop("service")}
    if "password" in settings:
        variables["PGPASSWORD"] = settings.pop("password")
    service_file.touch(0o600)
    service_file.write_text("".join(["[source]\n", *(f"{name}={value}\n" for name, value in settings.items())]))
    errors = folder / "pg_dump.log"
    with errors.open("wb") as said:
        process = subprocess.Popen(
            [programs.folder / "pg_dump", *arguments],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=said,
        )
    assert process.stdout is not None
    with process:
        try:
            yield process.stdout.fileno()
            process.wait()
        finally:
            process.kill()
            if process.wait() > 0:
                cause = errors.read_text(errors="replace").removeprefix("pg_dump: error: ")
                raise unreachable("the database for a copy", brief(cause, 400), _REMEDY)


def _without_rows(location: str) -> list[str]:
    with connected(location) as connection:
        return ["--no-blobs", *(f"--exclude-table-data={table}" for table in connection.value(_OTHER_TABLES))]
