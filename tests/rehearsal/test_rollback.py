"""A checkpoint of a rehearsal is exact."""

import psycopg
import pytest

from takeback.sandbox.v1.storage_pb2 import ClearCachesRequest
from takeback.sandbox.v1.storage_pb2_grpc import StorageServiceStub
from takeback_sandbox.rehearsal.recorded_copy import RecordedCopy
from takeback_shared.errors import FailedPreconditionError
from tests.rehearsal.support import PSQL, Rehearsing, add_shop, psql_command, python_command
from tests.support.plans import eventually


def test_every_state_comes_back_on_every_branch(plan):
    states = {plan.base: plan.dump()}

    def step(script):
        plan.psql(script)
        states[plan.checkpoint()] = plan.dump()

    step(
        "INSERT INTO keys (name) VALUES (random()); INSERT INTO tags (name) VALUES ('a'); UPDATE cache SET value = 'b'"
    )
    first = list(states)[-1]
    step(
        "DROP TABLE users CASCADE; CREATE UNLOGGED TABLE big AS SELECT repeat('x', 900) FROM generate_series(1, 20000)"
    )
    plan.restore(first)
    step("INSERT INTO tags (name) VALUES ('c')")
    assert plan.rows("TABLE tags") == [("1", "a"), ("2", "c")]
    assert len(set(states.values())) == 4
    for checkpoint_id, dump in states.items():
        plan.restore(checkpoint_id)
        assert plan.dump() == dump


def test_a_test_runners_own_database_is_in_checkpoints_and_never_applied(plan, real):
    plan.shell(f"createdb test_shop && {PSQL} -d test_shop -c 'CREATE TABLE t AS SELECT 7' && {PSQL} -c 'TABLE users'")
    made = plan.checkpoint()
    assert plan.changed() == []
    plan.restore(plan.base)
    assert plan.attempt(f"{PSQL} -d test_shop -c 'TABLE t'").exit_code
    plan.restore(made)
    assert plan.psql("\\c test_shop\nTABLE t") == "7"
    plan.psql("DROP DATABASE test_shop; UPDATE users SET seen = 0")
    plan.applied()
    assert real.do("SELECT datname FROM pg_database WHERE datname = 'test_shop'") == []


def test_a_rules_command_sees_the_plans_rows_and_leaves_no_trace(plan):
    plan.psql("UPDATE users SET seen = 5")
    before = plan.snapshot().tree_id
    checked = plan.check(shell={"command": psql_command("SELECT sum(seen) FROM users; DROP TABLE users CASCADE")})
    assert checked.output.startswith(b"10\n")
    assert plan.rows("SELECT count(*) FROM users") == [("2",)]
    assert plan.snapshot().tree_id == before


def test_the_last_work_can_be_undone_and_other_work_is_run_again_on_top(plan, real):
    plan.psql("UPDATE users SET seen = 5")
    first = plan.checkpoint()
    plan.psql("SET search_path = public; INSERT INTO tags (name) SELECT email FROM users WHERE seen = 5")
    second = plan.checkpoint()
    assert "later ones rest on" in plan.merge(first, plan.base).conflicts[0].reason
    assert not plan.merge(second, first).conflicts
    assert plan.rows("TABLE tags") == []
    plan.psql("UPDATE users SET seen = 6 WHERE id = 1")
    assert not plan.merge(first, second).conflicts
    assert plan.rows("TABLE tags") == [("1", "bob@example.com")]
    plan.applied()
    assert real.do("TABLE tags") == [(1, "bob@example.com")]


def test_work_that_rests_on_another_answer_is_not_merged(plan):
    plan.psql("SELECT seen FROM users WHERE id = 1 \\gset\nUPDATE users SET seen = :seen + 1 WHERE id = 1")
    worked = plan.checkpoint()
    plan.restore(plan.base)
    plan.psql("UPDATE users SET seen = 8")
    assert "would now return '8', not '1'" in plan.merge(plan.base, worked).conflicts[0].reason
    assert len(plan.entries()) == 1


def test_a_statement_whose_step_is_killed_does_not_commit_later(plan):
    plan.rows("SELECT 1")
    command = psql_command("UPDATE users SET seen = 0; DELETE FROM orders WHERE pg_sleep(60) IS NOT NULL")
    killer = f"{PSQL} -c \"SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'\" | grep -q 1"
    plan.shell(f"({command}\n) & until {killer}; do :; done")
    (entry,) = plan.entries()
    assert entry.sql == "UPDATE users SET seen = 0;"
    assert plan.rows("SELECT count(*) FROM orders") == [("3",)]


def test_a_live_process_keeps_its_connection_and_its_open_transaction_is_in_no_checkpoint(open_rehearsal, real):
    plan = open_rehearsal(live=True)
    worker = python_command("""
        import time
        db.execute("INSERT INTO tags (name) VALUES ('committed')")
        with db.transaction():
            db.execute("ALTER TABLE users ADD later int")
            open("/tmp/open", "w").close()
            while not os.path.exists("/tmp/go"):
                time.sleep(0.01)
        open("/tmp/done", "w").close()
    """)
    plan.shell(f"{worker} & until [ -e /tmp/open ]; do sleep 0.01; done")
    during = plan.checkpoint()
    plan.shell("touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.01; done")
    assert [entry.sql[:11] for entry in plan.entries()] == ["INSERT INTO", "ALTER TABLE"]
    plan.restore(during)
    assert plan.attempt(psql_command("SELECT later FROM users")).exit_code
    plan.applied()
    assert real.do("SELECT name FROM tags") == [("committed",)]


@pytest.mark.parametrize(("slow", "is_deferred"), [("", False), ("\\; SELECT 1", True)])
def test_a_checkpoint_waits_only_for_a_request_that_may_commit_on_the_way(open_rehearsal, slow, is_deferred):
    plan = open_rehearsal(live=True)
    waiting = f"{PSQL} -c \"SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'\" | grep -q 1"
    plan.shell(f"({psql_command(f'SELECT pg_sleep(600){slow}')}\n) & until {waiting}; do :; done")
    ran = plan.attempt(psql_command("UPDATE users SET seen = 0"))
    assert bool(ran.notices) == is_deferred
    if is_deferred:
        assert "later checkpoint" in ran.notices[0].message
        plan.psql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
    assert len(plan.entries()) == 1


def test_an_idle_client_that_leaves_during_a_cut_does_not_put_it_off(plan, monkeypatch):
    cut = RecordedCopy.cut

    def cut_beside_a_leaving_client(copy, additions):
        settle = copy._settle_sequences
        with copy.own_url(is_script=False) as url, monkeypatch.context() as patch:
            client = psycopg.connect(url)

            def leave_and_settle():
                client.close()
                return settle()

            patch.setattr(copy, "_settle_sequences", leave_and_settle)
            cut(copy, additions)
        assert client.closed

    with monkeypatch.context() as patch:
        patch.setattr(RecordedCopy, "cut", cut_beside_a_leaving_client)
        assert not plan.attempt(psql_command("UPDATE users SET seen = 0")).notices
    assert len(plan.entries()) == 1


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("DO $$ BEGIN DELETE FROM orders; COMMIT; RAISE 'no'; END $$", "had committed part of its work"),
        ("DO $$ BEGIN EXECUTE 'SET TIME ZONE 9'; END $$; DELETE FROM orders", "may have changed a setting"),
        ("\\lo_import a.txt", "fast-path call"),
        ("DELETE FROM orders; COPY (SELECT) TO PROGRAM 'kill -9 $PPID'", "cannot be kept"),
    ],
)
def test_what_cannot_be_recorded_is_never_taken_to_be_kept(plan, script, cause):
    plan.attempt(psql_command(script))
    for _ in range(2):
        with pytest.raises(FailedPreconditionError, match=cause) as raised:
            plan.checkpoint()
        assert raised.value.reason == "REHEARSAL_FAILED"
    plan.open(reset=True)
    plan.restore(plan.base)
    assert plan.rows("SELECT count(*) FROM orders") == [("3",)]


@pytest.mark.slow
def test_an_idle_server_stops_and_a_lost_base_comes_back_from_the_store(stack, real, tmp_path):
    stack.settings["sandbox"]["rehearsal_idle_seconds"] = 0.1
    services = stack.start("sandbox", "checkpoint")
    plan = Rehearsing(services, *add_shop(services, tmp_path / "app", real.url))
    plan.psql("INSERT INTO keys (name) VALUES (random())")
    dump = plan.dump()
    last = plan.checkpoint()
    eventually(lambda: not list(stack.home.glob("sandbox/scratch/*/postgres.log")))
    assert plan.dump() == dump

    plan.close()
    services.stub(StorageServiceStub).ClearCaches(ClearCachesRequest())
    assert not list(stack.home.glob("sandbox/databases/*"))
    real.do("DELETE FROM users")
    for _ in range(2):  # At first with no base, and then with a newer one that has some of the same files.
        rebuilt = Rehearsing(services, *plan.resources, rebuild=True)
        rebuilt.restore(last)
        assert rebuilt.dump() == dump
        rebuilt.close()
        services.stub(StorageServiceStub).ClearCaches(ClearCachesRequest())
        Rehearsing(services, *plan.resources)
