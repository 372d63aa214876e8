"""What the service forgets with age, and what it keeps for the repeat of a request."""

import os
from contextlib import closing

import pytest
import sqlalchemy as sa

from takeback_sandbox.store import retention
from takeback_sandbox.store.tables import applies, workspaces
from takeback_shared.db.database import Database
from takeback_shared.errors import NotFoundError
from takeback_shared.ids import new_id
from tests.sandbox.databases.support import UserDatabase
from tests.support.plans import eventually
from tests.support.sandboxes import WorkspaceHandle, add_resource

EIGHT_DAYS = 8 * 86400 * 1_000_000


@pytest.mark.slow
def test_a_receipt_is_kept_until_long_after_its_workspace_was_closed(stack_on_each_database, tmp_path):
    stack = stack_on_each_database.start("sandbox", "checkpoint")
    user_db = UserDatabase(f"sqlite:///{tmp_path}/user.db")
    user_db.do("CREATE TABLE t (id <SERIAL>)")
    resource = add_resource(stack, "db", user_db.url)
    proofs = stack.home / "sandbox/tickets"
    handles = [WorkspaceHandle(stack, resource) for _ in range(4)]
    old, unsettled, recent, reopened = handles
    repeats = {}
    for workspace in handles:
        workspace.sql("INSERT INTO t DEFAULT VALUES")
        request = workspace.checkpoint(), new_id()
        repeats[workspace] = request, workspace.apply(*request).receipt
        workspace.close()
    reopened.open()
    *old_proofs, fresh_proof = proofs.iterdir()
    for proof in old_proofs:
        os.utime(proof, (0, 0))

    with closing(Database(stack.database_url("sandbox"))) as database:

        def remembered():
            with database.read() as connection:
                return [set(connection.scalars(sa.select(table.c.workspace_id))) for table in (workspaces, applies)]

        with database.write() as connection:
            aged = workspaces.update().values(close_time=workspaces.c.close_time - EIGHT_DAYS)
            connection.execute(aged.where(workspaces.c.workspace_id != recent.ref.workspace_id))
            connection.execute(
                applies.update().filter_by(workspace_id=unsettled.ref.workspace_id).values(is_settled=False)
            )
        retention.forget_finished_work(database, proofs)
        assert remembered() == [{workspace.ref.workspace_id for workspace in (unsettled, recent, reopened)}] * 2
        assert len(os.listdir(proofs)) == 4

        with database.write() as connection:
            connection.execute(applies.update().values(is_settled=True))
        stack.settings["sandbox"] = {"workspace_idle_seconds": 0.05}
        stack.restart("sandbox")
        eventually(lambda: list(proofs.iterdir()) == [fresh_proof])
        assert remembered() == [{workspace.ref.workspace_id for workspace in (recent, reopened)}] * 2

    for workspace in (recent, reopened):
        assert workspace.apply(*repeats[workspace][0]).receipt == repeats[workspace][1]
    with pytest.raises(NotFoundError):
        old.apply(*repeats[old][0])
    assert user_db.rows("SELECT count(*) FROM t") == [(4,)]
