"""A database's schema as plain values. Alembic's own comparison passes over keys, collations and partial indexes."""

import importlib
from contextlib import closing

import sqlalchemy as sa

from takeback_shared.db.database import Database

_TABLES = {
    "sandbox": "takeback_sandbox.store.tables",
    "checkpoint": "takeback_checkpoint.store.tables",
    "invariant": "takeback_invariant.store.tables",
    "plan": "takeback_plan.store.tables",
}


def declared_schema(service, empty_url):
    """What a service's table definitions make of an empty database."""
    with closing(Database(empty_url)) as database, database.write() as connection:
        importlib.import_module(_TABLES[service]).metadata.create_all(connection)
    return schema_of(empty_url)


def schema_of(url):
    with closing(Database(url)) as database, database.read() as connection:
        tables = sa.MetaData()
        tables.reflect(connection)
        found = {name: _describe(table, connection) for name, table in tables.tables.items()}
    found.pop("alembic_version", None)
    return found


def _describe(table, connection):
    def sql(element):
        return str(element.compile(connection)).strip()

    parts = {sql(sa.schema.CreateColumn(column)) for column in table.columns}
    parts |= {sql(sa.schema.CreateIndex(index)) for index in table.indexes}
    parts |= {sql(sa.schema.AddConstraint(constraint)) for constraint in table.constraints}
    if connection.dialect.name == "sqlite":  # Reflection does not see this one.
        source = connection.scalar(sa.text("SELECT sql FROM sqlite_master WHERE name = :name"), {"name": table.name})
        parts |= {"AUTOINCREMENT"} & set(source.replace(",", " ").split())
    return parts
