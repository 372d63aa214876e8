"""Makes a data folder that holds a copy of a real database."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from takeback_sandbox.databases.engine import StatementError
from takeback_sandbox.databases.output import brief
from takeback_sandbox.databases.postgres.connection import PostgresConnection, literal
from takeback_sandbox.databases.sql_lexer import quote_name
from takeback_sandbox.process.confinement import Confinement
from takeback_sandbox.rehearsal.copies.dump import dumping
from takeback_sandbox.rehearsal.copies.programs import ServerPrograms
from takeback_sandbox.rehearsal.copies.server import ADMINISTRATOR, DATA, Server, rehearsal_failed
from takeback_sandbox.rehearsal.copies.source import RealDatabase
from takeback_sandbox.settings import Settings

_WHILE_SEEDING = {
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "maintenance_work_mem": "256MB",
    "max_locks_per_transaction": "4096",
}
_LOCALE_OPTIONS = {
    "i": ("--locale-provider=icu", "--icu-locale"),
    "b": ("--locale-provider=builtin", "--builtin-locale"),
}
# The server prefers the role's in the database to the role's, that to the database's, and that to everyone's.
_DEFAULT_SETTINGS = """
SELECT coalesce(json_object_agg(split_part(setting, '=', 1), substr(setting, strpos(setting, '=') + 1)
                                ORDER BY setrole, setdatabase), json_build_object())
FROM pg_db_role_setting, unnest(setconfig) setting
WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
  AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = {role}))
"""
_FINAL_READING = """
SELECT json_build_array(pg_current_wal_flush_lsn() - '0/0', (SELECT max(oid)::int8 FROM pg_class))
"""


@dataclass(frozen=True)
class SeedRequest:
    target: RealDatabase
    """The database that the copy stands for."""
    source: RealDatabase
    """The one that is copied, which is most often the same."""
    location: str
    """The source's."""
    schema_only: bool
    programs: ServerPrograms


class Seeded(NamedTuple):
    log_start: int
    """The position in the server's log at which a plan's own log starts."""
    highest_table: int
    """Any table with a higher id was made by a plan."""
    settings: dict[str, str]


def seed(
    request: SeedRequest, settings: Settings, confinement: Confinement, folder: Path, report: Callable[[str], None]
) -> Seeded:
    """Fills `folder/files`. `report` is given a line about the progress now and then, and raises to end the work."""
    files = folder / "files"
    files.mkdir(parents=True)
    if confinement.user is not None:
        os.chown(files, *confinement.user)
    name = brief(request.target.name)

    def starting() -> None:
        report(f"Starting a private server for a copy of {name}.")

    with Server(settings, confinement, request.programs, folder) as server:
        server.run("initdb", _initdb_arguments(request), starting)
        server.start(_WHILE_SEEDING, starting)
        try:
            with closing(server.administer("postgres")) as connection:
                _create_database(connection, request)
            with closing(server.administer(request.target.name)) as connection:
                connection.script(Path(__file__).with_name("watch.sql").read_text())
                _restore(server, connection, request, folder, report)
                report(f"Preparing the copy of {name}.")
                seeded = _finish(connection, request.target)
        except StatementError as failure:
            problem = f"The copy of {name} could not be made: {brief(str(failure), 400)}"
            raise rehearsal_failed(problem, "Fix that, then try again.") from failure
    # It was killed, so every server that starts on this folder replays whatever log it finds there.
    (files / DATA / "postmaster.pid").unlink()
    return seeded


def default_settings(connection: PostgresConnection, role: str) -> dict[str, str]:
    """What `ALTER DATABASE` and `ALTER ROLE` give a new connection to a copy."""
    return dict(connection.value(_DEFAULT_SETTINGS.format(role=literal(role))))


def _initdb_arguments(request: SeedRequest) -> list[str]:
    target = request.target
    arguments = [
        f"--username={ADMINISTRATOR}",
        "--auth=trust",
        "--no-sync",
        "--no-instructions",
        "--locale=C",
        f"--encoding={target.encoding}",
        f"--lc-collate={target.collate}",
        f"--lc-ctype={target.ctype}",
    ]
    if target.locale_provider in _LOCALE_OPTIONS:
        provider, option = _LOCALE_OPTIONS[target.locale_provider]
        arguments += [provider, f"{option}={target.provider_locale}"]
    if request.programs.major >= 18:
        arguments.append("--no-data-checksums")  # With them, merely reading a page can put it in the log.
    return arguments


def _create_database(connection: PostgresConnection, request: SeedRequest) -> None:
    """The steps' role has the rights that it has in the real database, and may also make databases for tests."""
    target = request.target
    source = request.source
    role = quote_name(target.role)
    database = quote_name(target.name)
    commands = [f"CREATE ROLE {quote_name(name)} {rights}" for name, rights in (source.roles | target.roles).items()]
    commands += dict.fromkeys([*source.memberships, *target.memberships])
    if target.role not in source.roles:
        commands.append(f"GRANT {quote_name(source.role)} TO {role}")
    connection.script(";".join([*commands, f"ALTER ROLE {role} LOGIN CREATEDB"]))
    if target.name != "postgres":
        connection.script(f"CREATE DATABASE {database}")
    connection.script(f"ALTER DATABASE {database} OWNER TO {quote_name(target.owner)}")
    if target.may_create_schemas:
        connection.script(f"GRANT CREATE ON DATABASE {database} TO {role}")


def _restore(
    server: Server, connection: PostgresConnection, request: SeedRequest, folder: Path, report: Callable[[str], None]
) -> None:
    name = brief(request.target.name)

    def copying() -> None:
        if request.schema_only:
            report(f"Copying the schema of {name}.")
            return
        copied = connection.value("SELECT pg_database_size(current_database())")
        report(f"Copying {name}: {copied >> 20:,} of about {max(copied, request.source.size) >> 20:,} MiB.")

    escaped = request.target.name.replace("\\", "\\\\").replace("'", "\\'")
    arguments = ["--single-transaction", "--no-tablespaces", f"--dbname=dbname='{escaped}'"]
    copying()
    with dumping(request.programs, request.location, folder, schema_only=request.schema_only) as dump:
        server.run("pg_restore", arguments, copying, stdin=dump)


def _finish(connection: PostgresConnection, target: RealDatabase) -> Seeded:
    # A dump does not say who owns an extension.
    role = f"{literal(quote_name(target.role))}::regrole"
    connection.script(f"UPDATE pg_extension SET extowner = {role} WHERE oid >= 16384")
    connection.script("VACUUM (FREEZE, ANALYZE)")
    for name, value in target.settings.items():
        connection.script(
            f"SELECT pg_catalog.set_config({literal(name)}, {literal(value)}, true);"
            f"ALTER DATABASE {quote_name(target.name)} SET {'.'.join(map(quote_name, name.split('.')))} FROM CURRENT"
        )
    settings = default_settings(connection, target.role)
    connection.script("CHECKPOINT")
    log_start, highest_table = connection.value(_FINAL_READING)
    return Seeded(log_start, highest_table, settings)
