"""A SQLite file that lies inside a folder which is a resource too."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from takeback_sandbox.databases.commit import ReadyCommit
from takeback_sandbox.host.locking import locked
from takeback_shared.errors import FailedPreconditionError
from tests.sandbox.databases.support import UserDatabase
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder

WRITE = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).executescript('INSERT INTO t VALUES (2)')"


@pytest.fixture
def folder(tmp_path):
    return make_folder(tmp_path / "app", {"a": "1", "data/app.db": ""})


@pytest.fixture
def user_db(folder):
    database = UserDatabase(f"sqlite:///{folder}/data/app.db")
    database.do("CREATE TABLE t (n)")
    return database


def test_it_cannot_be_applied_both_as_a_file_and_as_rows(services, folder, user_db):
    workspace = WorkspaceHandle(
        services, add_resource(services, "app", folder), add_resource(services, "db", user_db.url)
    )
    workspace.sql("INSERT INTO t VALUES (1)")
    workspace.shell("echo 2 > a")
    apart = workspace.checkpoint()
    workspace.shell(f'python3 -c "{WRITE}" data/app.db')
    assert [(found.path, "by SQL" in found.reason) for found in workspace.apply().conflicts] == [(b"data/app.db", True)]
    workspace.restore(apart)
    with locked(folder.parent):  # Another program's lock further up is none of Apply's business.
        assert workspace.apply().HasField("receipt")
    assert user_db.rows("SELECT n FROM t") == [(1,)]
    assert (folder / "a").read_text() == "2\n"


def test_it_takes_no_apply_that_another_plans_rollback_would_undo(services, folder, user_db):
    workspace = WorkspaceHandle(services, add_resource(services, "db", user_db.url))
    workspace.sql("INSERT INTO t VALUES (1)")
    WorkspaceHandle(services, add_resource(services, "app", folder, "snapshot"))
    with pytest.raises(FailedPreconditionError, match="working in place"):
        workspace.apply()
    assert user_db.rows("SELECT n FROM t") == []


def test_it_stays_locked_while_another_plan_starts_on_the_folder(services, folder, user_db, monkeypatch):
    workspace = WorkspaceHandle(services, add_resource(services, "db", user_db.url))
    resource = add_resource(services, "app", folder)
    workspace.sql("INSERT INTO t VALUES (1)")
    commit = ReadyCommit.commit
    opening = []
    writers = []

    def commit_late(pending):
        opening.append(threads.submit(WorkspaceHandle, services, resource))
        wait(opening, timeout=0.5)
        command = [sys.executable, "-c", WRITE, folder / "data/app.db"]
        writers.append(subprocess.run(command, capture_output=True, text=True, check=False))
        commit(pending)

    monkeypatch.setattr(ReadyCommit, "commit", commit_late)
    with ThreadPoolExecutor() as threads:
        assert workspace.apply().HasField("receipt")
    assert "database is locked" in writers[0].stderr
    assert (opening[0].result().files / "data/app.db").read_bytes() == (folder / "data/app.db").read_bytes()
