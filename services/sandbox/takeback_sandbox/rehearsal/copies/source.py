"""What a copy needs to know of a real database, and whether this machine can make one."""

from __future__ import annotations

import hashlib
import re
import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from takeback_sandbox.databases.engine import StatementError
from takeback_sandbox.databases.output import brief
from takeback_sandbox.databases.postgres.catalog import list_schema
from takeback_sandbox.databases.postgres.connection import PostgresConnection
from takeback_sandbox.errors import unreachable
from takeback_sandbox.rehearsal.copies.programs import ServerPrograms

_SPARE_BYTES = 256 << 20
_DESCRIPTION = """
SELECT json_build_object(
  'major', current_setting('server_version_num')::int / 10000,
  'name', datname,
  'role', current_user,
  'owner', pg_get_userbyid(datdba),
  'may_create_schemas', has_database_privilege(oid, 'CREATE'),
  'size', pg_database_size(oid),
  'encoding', pg_encoding_to_char(encoding),
  'collate', datcollate,
  'ctype', datctype,
  'locale_provider', coalesce(to_jsonb(d) ->> 'datlocprovider', 'c'),
  'provider_locale', coalesce(to_jsonb(d) ->> 'datlocale', to_jsonb(d) ->> 'daticulocale', ''),
  'extensions', ARRAY(SELECT extname FROM pg_extension),
  'settings', (
    SELECT json_object_agg(name, current_setting(name)) FROM (
      SELECT unnest('{TimeZone, DateStyle, IntervalStyle, search_path, default_text_search_config, bytea_output,
                      extra_float_digits, standard_conforming_strings, default_transaction_isolation}'::text[])
      UNION
      SELECT substring(setting FROM '^(\\w+\\.\\w+)=') FROM pg_db_role_setting, unnest(setconfig) setting
      WHERE setdatabase IN (0, d.oid) AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))
        AND split_part(setting, '=', 1) NOT IN (SELECT name FROM pg_settings)
    ) wanted (name) WHERE name IS NOT NULL),
  'roles', (
    SELECT json_object_agg(rolname, concat_ws(' ',
      CASE WHEN rolsuper THEN 'SUPERUSER' END, CASE WHEN NOT rolinherit THEN 'NOINHERIT' END,
      CASE WHEN rolcreaterole THEN 'CREATEROLE' END, CASE WHEN rolbypassrls THEN 'BYPASSRLS' END))
    FROM pg_roles WHERE rolname !~ '^pg_'),
  'memberships', ARRAY(
    SELECT format('GRANT %s TO %s', roleid::regrole, member::regrole) || coalesce(' WITH ' || nullif(concat_ws(', ',
      CASE WHEN bool_or(admin_option) THEN 'ADMIN OPTION' END,
      'INHERIT ' || bool_or((to_jsonb(m) ->> 'inherit_option')::bool),
      'SET ' || bool_or((to_jsonb(m) ->> 'set_option')::bool)), ''), '')
    FROM pg_auth_members m WHERE pg_get_userbyid(member) !~ '^pg_' GROUP BY roleid, member))
FROM pg_database d WHERE datname = current_database()
"""


class RealDatabase(NamedTuple):
    major: int
    name: str
    role: str
    owner: str
    may_create_schemas: bool
    size: int
    encoding: str
    collate: str
    ctype: str
    locale_provider: str
    """As in `pg_database`: `c` for the C library, `i` for ICU and `b` for the built-in one."""
    provider_locale: str
    extensions: list[str]
    settings: dict[str, str]
    """Those of a new session that decide what statements mean."""
    roles: dict[str, str]
    """Each with its attributes, as in `CREATE ROLE`."""
    memberships: list[str]
    """As `GRANT` statements."""
    port: int


@contextmanager
def connected(location: str) -> Iterator[PostgresConnection]:
    with closing(PostgresConnection(location, threading.Event())) as connection:
        try:
            yield connection
        except StatementError as failure:
            raise unreachable(connection.label, brief(str(failure), 300)) from failure


def describe(location: str) -> RealDatabase:
    with connected(location) as connection:
        return RealDatabase(**connection.value(_DESCRIPTION), port=connection.port)


def schema_fingerprint(location: str) -> str:
    with connected(location) as connection:
        objects = sorted(row.schema_object for row in list_schema(connection).values())
    return hashlib.sha256(repr(objects).encode()).hexdigest()


def unfit_reason(target: RealDatabase, seed: RealDatabase, programs: ServerPrograms) -> str:
    """Why these programs cannot run a copy of `seed` that stands for `target`, with the remedy. Empty if they can."""
    if seed.major != target.major:
        return (
            f"`seed_from` is PostgreSQL {seed.major}, and the database itself is {target.major}. "
            "Name one of the same major version"
        )
    where = f"the PostgreSQL in {programs.prefix}"
    if not programs.has_library("test_decoding"):
        return f"{where} lacks the module test_decoding. Install its contrib package"
    if missing := sorted(set(seed.extensions) - programs.extensions()):
        return f"{where} lacks the extension {', '.join(missing)}, which the database has. Install that for it"
    locales = {_plain_locale(name) for name in _installed_locales()}
    for name in (target.collate, target.ctype):
        if _plain_locale(name) not in locales:
            return (
                f"the database has the locale {name}, and this machine does not. "
                "Install that (on Debian, the package locales-all has it)"
            )
    return ""


def no_room_reason(size: int, folder: Path) -> str:
    """There must be room for the copy, and again for what a plan writes to it and what checkpoints store."""
    needed = 2 * size + _SPARE_BYTES
    free = shutil.disk_usage(folder).free
    if free >= needed:
        return ""
    return (
        f"a copy needs about {needed >> 20:,} MiB in {folder}, which has {free >> 20:,} MiB free. "
        "Free some space, or set `schema_only`, or name a smaller database as `seed_from`"
    )


def _installed_locales() -> list[str]:
    return subprocess.run(["locale", "-a"], capture_output=True, errors="replace", check=False).stdout.split()


def _plain_locale(name: str) -> str:
    """`en_US.UTF-8` is listed as `en_US.utf8`."""
    return re.sub(r"\W", "", name).lower()
