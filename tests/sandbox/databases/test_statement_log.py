"""The journal is the sandbox's state: through failures, rollbacks, merges and restarts."""

import os
import random
import shutil
import subprocess
import sys
import threading

import pytest

from takeback.sandbox.v1.transfer_pb2 import ApplyOptions
from takeback_sandbox.databases import check_database, was_committed
from takeback_sandbox.databases.postgres.durability import flush_log_beside
from takeback_sandbox.entries import ConflictError
from takeback_sandbox.sandbox import Incoming
from takeback_shared.errors import TakebackError
from tests.sandbox.databases.support import Plan, UserDatabase, by_path, changes, only_sqlite
from tests.support.postgres import Postgres

ENDLESS = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
STOCK = "SELECT stock FROM items WHERE id = 1"


def test_a_failed_statement_leaves_the_journals_state(user_db, plan):
    plan.run("UPDATE items SET stock = 1 WHERE id = 1")
    half = "INTO items VALUES (4, 'half', 0), (1, 'twice', 0)"
    verbs = ["INSERT"] if user_db.is_postgresql else ["INSERT OR FAIL", "INSERT OR ROLLBACK"]
    for verb in verbs:
        assert "unique" in plan.fails(f"{verb} {half}").lower()
        assert plan.rows("SELECT count(*), sum(stock) FROM items") == [("3", "6")]
    assert "time" in plan.fails(ENDLESS, timeout=0.1)
    plan.apply()
    assert user_db.rows("SELECT count(*), sum(stock) FROM items") == [(3, 6)]


def test_a_statement_can_be_interrupted(plan):
    plan.run("UPDATE items SET stock = 1 WHERE id = 1")
    done = threading.Event()

    def interrupt():
        while not done.wait(0.1):
            plan.sandbox.interrupt()

    thread = threading.Thread(target=interrupt)
    thread.start()
    try:
        assert "interrupted" in plan.fails(ENDLESS)
    finally:
        done.set()
        thread.join()
    assert plan.rows(STOCK) == [("1",)]


def test_a_check_discards_what_it_writes(plan):
    plan.run("UPDATE items SET stock = 1 WHERE id = 1")
    assert plan.rows("DELETE FROM items WHERE id = 1 RETURNING stock, NULL") == [("1", None)]
    assert plan.rows("DROP TABLE items") == []
    failed = plan.sandbox.check("SELECT absent FROM items", 20)
    assert failed.exit_code == 1
    assert b"absent" in failed.output
    assert plan.rows(STOCK) == [("1",)]
    assert len(plan.journal()) == 1


def test_random_statements_rollbacks_redos_and_restarts_match_a_model(user_db, new_plan):
    plan = new_plan(savepoints=3)
    chance = random.Random(7)
    stock = {1: 10, 2: 0, 3: 5}
    saved = [(plan.checkpoint(), dict(stock))]
    for step in range(40):
        key = chance.randrange(1, 6)
        action = chance.random()
        if action < 0.2:
            state, stock = chance.choice(saved[-6:])
            plan.restore(state)
        elif action < 0.25:
            plan.restart()
        elif key not in stock:
            plan.run(f"INSERT INTO items VALUES ({key}, 'x', {step})")
            stock = {**stock, key: step}
        elif action < 0.5:
            plan.run(f"DELETE FROM items WHERE id = {key}")
            stock = {other: number for other, number in stock.items() if other != key}
        else:
            plan.run(f"UPDATE items SET stock = stock + {step} WHERE id = {key}")
            stock = {**stock, key: stock[key] + step}
        saved.append((plan.checkpoint(), stock))
        assert {int(key): int(number) for key, number in plan.rows("SELECT id, stock FROM items")} == stock
    plan.apply()
    assert dict(user_db.rows("SELECT id, stock FROM items")) == stock


def test_two_plans_on_one_database_do_not_see_each_other(user_db, new_plan):
    first = new_plan()
    second = new_plan()
    start = first.checkpoint()
    for _ in range(2):
        first.run("UPDATE items SET stock = stock + 1 WHERE id = 1")
        second.run("UPDATE items SET stock = stock + 100 WHERE id = 1")
    assert first.rows(STOCK) == [("12",)]
    reviewed = first.checkpoint()
    first.restore(start)
    assert first.rows(STOCK) == [("10",)]
    assert second.rows(STOCK) == [("210",)]
    first.restore(reviewed)
    second.apply()
    assert "stock is '210', not '10'" in first.conflict().reason
    assert user_db.rows(STOCK) == [(210,)]


def test_a_commit_proof_tells_what_became_of_a_commit(user_db, plan):
    plan.run("DELETE FROM items")
    aborted = plan.prepare()
    aborted.abort()
    assert not was_committed(user_db.url, aborted.commit_proof)
    with pytest.raises(TakebackError, match="did not confirm the commit"):
        aborted.commit()
    committed = plan.prepare()
    committed.commit()
    committed.abort()
    # Not even putting the rows back, or losing the sandbox, hides it.
    user_db.do("INSERT INTO items VALUES (1, 'bolt', 10), (2, 'nut', 0), (3, 'gear', 5)")
    shutil.rmtree(plan.folder)
    assert not plan.sandbox.is_intact()
    assert was_committed(user_db.url, committed.commit_proof)
    assert not was_committed(user_db.url, aborted.commit_proof)
    assert user_db.objects() == ["items"]


def owner_denied(url, role, functions):
    """The URL for a plain role that owns the schema, and may not call these functions."""
    UserDatabase(url).do(f"CREATE ROLE {role} LOGIN; ALTER SCHEMA public OWNER TO {role}")
    for function in functions:
        UserDatabase(url).do(f"REVOKE EXECUTE ON FUNCTION {function} FROM PUBLIC")
    return url.replace("postgres@", f"{role}@")


def test_a_server_that_allows_no_proof_of_a_commit_is_refused_at_once(postgres):
    url = owner_denied(postgres.new_database(), "no_proof", ["pg_current_wal_flush_lsn", "lo_create"])
    with pytest.raises(TakebackError, match="Grant it EXECUTE"):
        check_database(url)


@pytest.mark.slow
@pytest.mark.parametrize("denied", [[], ["pg_current_wal_insert_lsn", "pg_current_wal_flush_lsn"]])
def test_a_commit_proof_is_not_reused_after_the_server_crashes(tmp_path, denied):
    server = Postgres()
    try:
        crashing = UserDatabase(owner_denied(server.url("postgres"), "app", denied))
        plan = Plan(crashing, tmp_path / "sandbox")
        plan.run("CREATE TABLE t (a int)")
        pending = plan.prepare()
        server.stop()
        with pytest.raises(TakebackError, match="did not confirm"):
            pending.commit()
        server.start()
        for number in range(10):
            crashing.do(f"CREATE TABLE other_{number} ()")
        assert not was_committed(crashing.url, pending.commit_proof)
        plan.apply()
        assert "t" in crashing.objects()
        assert not crashing.rows("SELECT oid FROM pg_largeobject_metadata")
    finally:
        server.destroy()


@only_sqlite
def test_a_lost_ticket_is_never_taken_for_a_rollback(user_db, plan):
    plan.run("DELETE FROM items")
    pending = plan.prepare()
    with pytest.raises(TakebackError, match="Another connection has locked"):
        Plan(user_db, plan.folder.with_name("second"), lock_seconds=0.05)
    pending.commit()
    for damage in (lambda: os.truncate(pending.commit_proof, 0), lambda: os.unlink(pending.commit_proof)):
        damage()
        with pytest.raises(TakebackError, match="tells whether the database committed"):
            was_committed(user_db.url, pending.commit_proof)


@only_sqlite
def test_the_copy_of_a_live_wal_database_has_its_latest_rows(user_db, new_plan):
    # Another process, since two SQLite libraries in one do not see each other's locks.
    script = """import sqlite3, sys
database = sqlite3.connect(sys.argv[1], isolation_level=None)
database.executescript('PRAGMA journal_mode = WAL; UPDATE items SET stock = 77')
print(flush=True), input(), print(*database.execute('SELECT count(*) FROM items').fetchone())"""
    command = [sys.executable, "-c", script, user_db.url.removeprefix("sqlite:///")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as application:
        application.stdout.readline()
        plan = new_plan()
        assert plan.changed("DELETE FROM items WHERE id = 1") == {"items": [(("1", "bolt", "77"), None)]}
        plan.apply()
        assert application.communicate("\n")[0] == "2\n"
    assert user_db.rows("PRAGMA journal_mode") == [("wal",)]


@only_sqlite
def test_a_capture_lists_what_changed_since_a_token(plan):
    sandbox = plan.sandbox
    plan.run("UPDATE items SET stock = 1")
    first = sandbox.capture("unknown", False)
    assert not first.incremental
    assert list(by_path(first.entries)) == [b"00000001.json"]
    plan.run("UPDATE items SET stock = 2")
    second = sandbox.capture(first.token, False)
    assert second.incremental
    assert list(by_path(second.entries)) == [b"00000002.json"]
    assert sandbox.capture(first.token, False) == second
    plan.restore({})
    assert by_path(sandbox.capture(second.token, False).entries) == {b"00000001.json": None, b"00000002.json": None}
    present = sandbox.capture(second.token, False).token
    for stale in (
        lambda: sandbox.entries(second.token, ""),
        lambda: sandbox.entries(present, first.token),
        lambda: next(sandbox.read([b"00000001.json"])),
        lambda: next(sandbox.read([b"../copy.db"])),
        lambda: sandbox.prepare_restore(second.token, Incoming([], plan.files)),
        lambda: sandbox.prepare_restore(present, Incoming(changes({}, by_path(second.entries)), plan.files)),
    ):
        with pytest.raises(TakebackError) as raised:
            stale()
        assert raised.value.reason == "WORKSPACE_CHANGED"


@only_sqlite
def test_only_statements_at_the_journals_end_merge(new_plan):
    plan = new_plan()
    other = new_plan()
    states = [plan.checkpoint()]
    for stock in (1, 2):
        plan.run(f"UPDATE items SET stock = {stock}")
        states.append(plan.checkpoint())
    undo_first = plan.sandbox.prepare_merge(Incoming(changes(states[1], states[0]), plan.files), True)
    undo_first.write()
    assert [path for path, _ in undo_first.conflicts] == [b"00000001.json"]
    assert plan.checkpoint() == states[2]
    for state in states[1:]:
        merge = other.sandbox.prepare_merge(Incoming(changes(states[0], state), plan.files), False)
        assert merge.conflicts == []
        merge.write()
    assert other.rows(STOCK) == [("2",)]
    other.restore({})
    other.run("DELETE FROM items")
    assert other.sandbox.prepare_merge(Incoming(changes(states[0], states[1]), plan.files), False).conflicts
    with pytest.raises(ConflictError):
        plan.sandbox.prepare_commit(changes(states[1], states[2]), plan.files, ApplyOptions())


@only_sqlite
def test_a_statement_that_cannot_be_journalled_is_undone(plan):
    plan.run("UPDATE items SET stock = 1")
    obstacle = plan.folder / "journal/00000002.partial"
    obstacle.mkdir()
    plan.raises("PATH_UNWRITABLE", "UPDATE items SET stock = 2")
    obstacle.rmdir()
    assert plan.rows(STOCK) == [("1",)]


@only_sqlite
def test_a_damaged_entry_is_never_replayed_and_can_be_rolled_back(plan):
    plan.run("UPDATE items SET stock = 1")
    (plan.folder / "journal/00000001.json").write_text("{")
    with pytest.raises(TakebackError, match=r"00000001\.json is not an entry"):
        plan.checkpoint()
    plan.restart()
    plan.raises("CONTENT_DAMAGED", "SELECT 1")
    plan.restore({})
    assert plan.rows(STOCK) == [("10",)]


@only_sqlite
@pytest.mark.parametrize("newer", ['"parameters": ["1"]', '"replay": "REPLAY_TWICE"'])
def test_an_entry_from_a_newer_version_is_neither_replayed_nor_applied(user_db, plan, newer):
    (plan.folder / "journal/00000001.json").write_text(f'{{"sql": "DELETE FROM items", {newer}}}')
    plan.restart()
    plan.raises("FORMAT_UNKNOWN", "SELECT 1")
    with pytest.raises(TakebackError, match="recorded by a newer Takeback"):
        plan.apply()
    assert user_db.rows(STOCK) == [(10,)]


def test_the_log_is_flushed_for_a_role_that_may_not_ask_for_its_position(postgres):
    admin = UserDatabase(postgres.new_database())
    url = owner_denied(admin.url, "no_positions", ["pg_current_wal_insert_lsn"])
    with admin.connect() as writer:
        writer.execute("BEGIN; CREATE TABLE unflushed ()")
        [written] = writer.execute("SELECT pg_current_wal_insert_lsn()").fetchone()
        flush_log_beside(url, threading.Event())
        assert writer.execute(f"SELECT pg_current_wal_flush_lsn() >= '{written}'").fetchone() == (True,)
