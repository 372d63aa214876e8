from contextlib import closing

from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from takeback_shared.database import Database


def differences(url, metadata):
    """How a migrated database differs from a service's tables."""
    with closing(Database(url)) as database, database.read() as connection:
        return compare_metadata(MigrationContext.configure(connection), metadata)
