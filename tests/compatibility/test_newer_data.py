import importlib
import sqlite3
from contextlib import closing

import pytest

from takeback_client.version import VERSION
from takeback_shared.db.database import Database
from takeback_shared.db.migrations import migrate
from takeback_shared.errors import FailedPreconditionError
from tests.compatibility.installation import RELEASES, TOP, installation
from tests.support.sandboxes import walk
from tests.support.stack import SERVICES

NEWER = "UPDATE alembic_version SET version_num = 'from_the_future'"


def everything():
    return {path: entry for path, entry in walk(TOP).items() if not path.startswith((b"home/run", b"home/daemon.log"))}


@pytest.mark.slow
def test_the_daemon_touches_nothing_if_the_last_service_to_start_has_newer_data():
    """The folder holds an Apply that was cut short, which the first service would settle as it starts."""
    with installation(None, RELEASES / VERSION / "sqlite.tar.xz") as site:
        for service in SERVICES:
            # Closing a connection also folds in the log that the crash left, which changes the file's bytes.
            with closing(sqlite3.connect(TOP / f"home/databases/{service}.db")) as database, database:
                database.execute(NEWER if service == SERVICES[-1] else "SELECT * FROM alembic_version").fetchall()
        before = everything()
        assert "newer Takeback" in site.cli.refusal("plan", "list")
        assert everything() == before


@pytest.mark.slow
@pytest.mark.parametrize("service", SERVICES)
def test_a_service_neither_starts_on_newer_data_nor_migrates_it(service, stack_on_each_database, request):
    stack = stack_on_each_database
    app = importlib.import_module(f"takeback_{service}.app")
    url = stack.database_url(service)

    def content():
        if url.startswith("sqlite"):
            return walk(stack.home)
        return request.getfixturevalue("postgres").dump(url), walk(stack.home)

    with closing(Database(url)) as database:
        migrate(database, app.MIGRATIONS)
        with database.write() as connection:
            connection.exec_driver_sql(NEWER)
    before = content()
    with pytest.raises(FailedPreconditionError, match="from_the_future, which belongs to a newer Takeback"):
        stack.start(service)
    with closing(Database(url)) as database, pytest.raises(FailedPreconditionError, match="newer Takeback"):
        migrate(database, app.MIGRATIONS)
    assert content() == before
