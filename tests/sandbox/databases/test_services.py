"""Databases through the services: what cannot be applied together, a commit in doubt, and a takeover."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from takeback.sandbox.v1.workspace_pb2 import RunCheckRequest, RunToolRequest
from takeback_sandbox.databases.commit import ReadyCommit
from takeback_sandbox.host import locking
from takeback_shared.errors import DeadlineExceededError, FailedPreconditionError
from takeback_shared.ids import new_id
from tests.sandbox.databases.support import UserDatabase, only_postgresql, only_sqlite
from tests.support.plans import eventually, refused
from tests.support.sandboxes import WorkspaceHandle, add_resource, git, make_folder


@pytest.fixture
def folder(tmp_path):
    return make_folder(tmp_path / "app", {"a": "old"}, repository=True)


@pytest.fixture
def workspace(services, folder, user_db):
    workspace = WorkspaceHandle(
        services, add_resource(services, "app", folder), add_resource(services, "db", user_db.url)
    )
    workspace.step(write_file={"path": b"a", "content": b"new"})
    return workspace


@only_sqlite
def test_what_cannot_commit_together_is_refused(services, workspace, folder, user_db, tmp_path):
    workspace.sql("DELETE FROM items")
    with pytest.raises(FailedPreconditionError, match="a branch and a database"):
        workspace.apply(branch="work")
    other = UserDatabase(f"sqlite:///{tmp_path}/other.db")
    other.do("CREATE TABLE items AS SELECT 1")
    both = WorkspaceHandle(services, workspace.resources[1], add_resource(services, "other", other.url))
    for name in ("db", "other"):
        both.step(resource=name, sql={"statement": "DELETE FROM items"})
    with pytest.raises(FailedPreconditionError, match="more than one database"):
        both.apply()
    assert len(user_db.rows("SELECT * FROM items")) == 3
    assert len(other.rows("SELECT * FROM items")) == 1
    assert git(folder, "branch", "--list", "work") == ""


@only_postgresql
def test_a_conflict_in_the_files_repeats_no_side_effect(workspace, folder, user_db):
    user_db.do("CREATE SEQUENCE s")
    assert workspace.step(sql={"statement": "UPDATE items SET stock = setval('s', 50)"}, network=True).exit_code == 0
    user_db.do("SELECT setval('s', 70)")
    (folder / "a").write_text("theirs")
    assert [conflict.resource for conflict in workspace.apply().conflicts] == ["app"]
    assert user_db.rows("SELECT last_value FROM s") == [(70,)]


@pytest.mark.slow
@only_postgresql
def test_a_commit_in_doubt_keeps_its_folder_until_the_database_can_tell(
    services, postgres, workspace, folder, user_db, monkeypatch
):
    def allow(connections):
        name = user_db.url.rpartition("/")[2]
        UserDatabase(postgres.url("postgres")).do(f"ALTER DATABASE {name} ALLOW_CONNECTIONS {connections}")

    def lose_the_server(pending):
        allow(False)
        pending.abort()
        commit(pending)

    workspace.sql("DELETE FROM items")
    later = WorkspaceHandle(services, workspace.resources[0])
    later.shell("echo 1 > b")
    request = (workspace.checkpoint(), new_id())
    commit = ReadyCommit.commit
    try:
        with monkeypatch.context() as patch:
            patch.setattr(ReadyCommit, "commit", lose_the_server)
            with refused("APPLY_IN_DOUBT"):
                workspace.apply(*request)
        with refused("APPLY_IN_DOUBT"):
            later.apply()
        monkeypatch.setattr(locking, "_LOCK_WAIT_SECONDS", 0.1)
        with locking.locked(folder), refused("APPLY_IN_DOUBT"):
            workspace.apply(*request)
    finally:
        allow(True)
    services.restart("sandbox")
    assert (folder / "a").read_text() == "old"
    assert len(user_db.rows("SELECT * FROM items")) == 3
    assert later.apply().HasField("receipt")
    assert workspace.apply(*request).HasField("receipt")
    assert (folder / "a").read_text() == "new"
    assert user_db.rows("SELECT * FROM items") == []


@only_postgresql
def test_a_higher_epoch_ends_the_running_statement(workspace, user_db):
    request = RunToolRequest(workspace=workspace.ref, step={"sql": {"statement": "SELECT pg_sleep(100)"}})
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(workspace.workspaces.RunTool, request)
        eventually(lambda: user_db.rows("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
        workspace.ref.epoch += 1
        workspace.restore(workspace.base)
        assert running.exception().reason == "STALE_EPOCH"
    assert "3 rows deleted" in workspace.sql("DELETE FROM items")


def test_a_statement_ends_when_its_caller_gives_up(workspace):
    endless = {"statement": "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"}
    limit = {"seconds": 30}
    with pytest.raises(DeadlineExceededError):
        workspace.workspaces.RunTool(
            RunToolRequest(workspace=workspace.ref, step={"sql": endless, "timeout": limit}), timeout=0.3
        )
    request = RunCheckRequest(workspace=workspace.ref, sql={"statement": "SELECT * FROM items"})
    assert len(workspace.workspaces.RunCheck(request, timeout=15).rows.rows) == 3
