import importlib
from contextlib import closing

import pytest
import sqlalchemy as sa

from takeback_shared.db.database import Database, Key
from takeback_shared.db.migrations import migrate
from tests.compatibility.schemas import declared_schema, schema_of
from tests.support.stack import SERVICES


@pytest.mark.slow
@pytest.mark.parametrize("service", SERVICES)
def test_the_migrations_make_the_declared_tables(service, new_database_url):
    url = new_database_url("migrated")
    with closing(Database(url)) as database:
        migrate(database, importlib.import_module(f"takeback_{service}.app").MIGRATIONS)
    assert schema_of(url) == declared_schema(service, new_database_url("declared")) != {}


@pytest.mark.slow
def test_the_comparison_sees_keys_types_defaults_and_partial_indexes(new_database_url):
    def schema(name, *more, kind=sa.String, **options):
        url = new_database_url(name)
        tables = sa.MetaData()
        sa.Table("t", tables, sa.Column("id", sa.Integer, primary_key=True), sa.Column("a", kind, **options), *more)
        with closing(Database(url)) as database, database.write() as connection:
            tables.create_all(connection)
        return frozenset(schema_of(url)["t"])

    some = sa.text("a > ''")
    schemas = [
        schema("plain"),
        schema("typed", kind=Key if new_database_url("kind").startswith("postgresql") else sa.BigInteger),
        schema("required", nullable=False),
        schema("keyed", primary_key=True),
        schema("unique", unique=True),
        schema("defaulted", server_default="x"),
        schema("indexed", sa.Index("i", "a")),
        schema("partly", sa.Index("i", "a", sqlite_where=some, postgresql_where=some)),
    ]
    assert len(set(schemas)) == len(schemas)
