"""Files and a database in one workspace, through the services: a rollback and an Apply cover both or neither."""

import pytest

from takeback_shared.errors import TakebackError
from takeback_shared.ids import new_id
from tests.sandbox.support import with_own_services
from tests.support.plans import eventually
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder

DEFERRED = "DEFERRABLE INITIALLY DEFERRED"
OLD = ("old\n", ["items"])
NEW = ("new\n", ["parts"])


@pytest.fixture
def folder(tmp_path):
    return make_folder(tmp_path / "app", {"a.txt": "old\n"})


def open_both(services, folder, user_db):
    return WorkspaceHandle(
        services, add_resource(services, "app", folder, "copy_on_write"), add_resource(services, "db", user_db.url)
    )


def migrate(workspace):
    workspace.shell("echo new > a.txt")
    workspace.sql(f"CREATE TABLE parts (id integer PRIMARY KEY, parent integer REFERENCES parts {DEFERRED})")
    workspace.sql("DROP TABLE items")
    return workspace.checkpoint()


def state(folder, user_db):
    return (folder / "a.txt").read_text(), user_db.objects()


def test_both_roll_back_together_and_apply_together(services, folder, user_db):
    workspace = open_both(services, folder, user_db)
    migrated = migrate(workspace)
    workspace.restore(workspace.base)
    assert workspace.shell("cat a.txt") == "old"
    assert len(workspace.check(sql={"statement": "SELECT * FROM items"}).rows.rows) == 3
    workspace.restore(migrated)
    services.restart("sandbox")
    assert workspace.check(sql={"statement": "SELECT * FROM items"}).exit_code == 1
    with pytest.raises(TakebackError) as raised:
        workspace.sql("COMMIT")
    assert raised.value.reason == "SQL_REFUSED"
    assert state(folder, user_db) == OLD
    receipt = workspace.apply().receipt
    assert {delivery.resource: delivery.change_count for delivery in receipt.deliveries} == {"app": 1, "db": 2}
    assert state(folder, user_db) == NEW


def test_a_conflict_in_either_writes_to_neither(services, folder, user_db):
    workspace = open_both(services, folder, user_db)
    migrated = migrate(workspace)
    inode = (folder / "a.txt").stat()

    workspace.sql("INSERT INTO parts VALUES (1, 99)")
    (conflict,) = workspace.apply().conflicts
    assert conflict.resource == "db"
    assert "foreign key" in conflict.reason
    workspace.restore(migrated)
    user_db.do("UPDATE items SET stock = 11 WHERE id = 1")
    assert [(conflict.resource, conflict.path) for conflict in workspace.apply().conflicts] == [
        ("db", b"00000002.json")
    ]
    assert (folder / "a.txt").stat().st_ctime_ns == inode.st_ctime_ns

    user_db.do("UPDATE items SET stock = 10 WHERE id = 1")
    (folder / "a.txt").write_text("mine\n")
    assert [conflict.resource for conflict in workspace.apply().conflicts] == ["app"]
    assert state(folder, user_db) == ("mine\n", ["items"])
    (folder / "a.txt").write_text("old\n")
    assert workspace.apply().HasField("receipt")
    assert state(folder, user_db) == NEW


@with_own_services
@pytest.mark.slow
@pytest.mark.parametrize(("point", "expected"), [("committing", OLD), ("committed", NEW)])
def test_killed_at_the_commit_point_it_is_settled_unasked(services, folder, user_db, fork_server, point, expected):
    workspace = open_both(services, folder, user_db)
    reviewed = migrate(workspace)
    request_id = new_id()
    services.stop("sandbox")
    fault = f"sandbox.database.{point}"
    assert fork_server.run_until_fault(services, "sandbox", fault, lambda: workspace.apply(reviewed, request_id))
    assert (folder / "a.txt").read_text() == "new\n"
    services.start("sandbox")
    eventually(lambda: state(folder, user_db) == expected)
    assert workspace.apply(reviewed, request_id).HasField("receipt")
    assert state(folder, user_db) == NEW
