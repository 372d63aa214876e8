"""A backfill that streams rows on one connection, and writes on another."""

import pytest

from takeback_sandbox.rehearsal.proxy import recording_file
from takeback_sandbox.rehearsal.proxy.run import spill_file
from takeback_sandbox.rehearsal.review.warnings import UNCOMPARED_READS
from tests.rehearsal.support import python_command

TO_DO = "SELECT id, email FROM users WHERE mood IS NULL ORDER BY id"
WRITE = """db.execute("UPDATE users SET mood = 'glad', fax = %s WHERE id = %s", [email.upper(), id])"""
PROGRESS = """db.execute("INSERT INTO uses (note) VALUES ('progress')")"""
READERS = {
    "a cursor that is declared in SQL": f"""
        reader = psycopg.connect(url)
        cursor = reader.cursor("to do")
        cursor.itersize = 1
        for id, email in cursor.execute("{TO_DO}"):
            {WRITE}
        reader.END()
    """,
    "a portal of the protocol, as JDBC has": f"""
        import asyncio, asyncpg
        async def backfill():
            reader = await asyncpg.connect(url)
            await (transaction := reader.transaction()).start()
            async for id, email in reader.cursor("{TO_DO}", prefetch=1):
                {WRITE}
            await (reader if "END" == "close" else transaction).END()
        asyncio.run(backfill())
    """,
}


@pytest.mark.parametrize("end", ["commit", "rollback", "close"])
@pytest.mark.parametrize("reader", READERS)
def test_streamed_rows_are_compared_as_of_the_start_of_their_query(plan, real, reader, end):
    plan.python(READERS[reader].replace("END", end))
    assert not plan.entries()[0].rehearsal.warnings
    real.do("UPDATE users SET email = 'robert@example.com' WHERE id = 2")
    assert "would now return" in plan.conflict()
    real.do("UPDATE users SET email = 'bob@example.com' WHERE id = 2")
    plan.applied()
    assert real.do("SELECT fax FROM users ORDER BY id") == [("ADA@EXAMPLE.COM",), ("BOB@EXAMPLE.COM",)]


def test_cursors_that_overlap_each_keep_their_place(plan, real):
    plan.python("""
        readers = [psycopg.connect(url) for _ in range(3)]
        cursors = []
        for reader in readers:
            cursors.append(reader.cursor("c").execute("SELECT seen FROM users ORDER BY id"))
            cursors[-1].fetchone()
            db.execute("UPDATE users SET seen = seen * 10")
        for index in (1, 0, 2):
            (seen,) = cursors[index].fetchone()
            readers[index].execute("INSERT INTO uses (note) VALUES (%s)", [seen])
            readers[index].commit()
    """)
    plan.applied()
    assert real.do("SELECT note FROM uses") == [("20",), ("2",), ("200",)]


def test_reads_that_cannot_be_compared_are_warned_of(plan):
    plan.python(f"""
        reader = psycopg.connect(url)
        reader.execute("SET LOCAL TIME ZONE 9")
        for id, email in reader.execute("{TO_DO}"):
            {WRITE}
        reader.rollback()
    """)
    plan.psql("UPDATE users SET seen = 0")
    assert [list(entry.rehearsal.warnings) for entry in plan.entries()] == [[UNCOMPARED_READS], []]


@pytest.mark.parametrize("hold", ["", "WITH HOLD"])
def test_a_write_through_a_cursor_changes_the_row_that_it_was_on(plan, real, hold):
    plan.python(f"""
        reader = psycopg.connect(url)
        reader.execute("DECLARE c CURSOR {hold} FOR SELECT id FROM users; FETCH c")
        {PROGRESS}
        reader.execute("UPDATE users SET seen = 77 WHERE CURRENT OF c; FETCH c")
        reader.commit()
    """)
    plan.applied()
    assert real.do("SELECT seen FROM users ORDER BY id") == [(77,), (2,)]


@pytest.mark.parametrize(("end", "tags"), [("commit", [("late",)]), ("rollback", [])])
@pytest.mark.parametrize("reader", READERS)
def test_what_a_cursors_function_writes_belongs_to_its_transaction(plan, real, reader, end, tags):
    plan.psql("""
        CREATE FUNCTION tag(n integer) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
          IF n = 3 THEN INSERT INTO tags (name) SELECT 'late' FROM users WHERE id = 1 AND mood = 'glad'; END IF;
          IF n = 3 THEN INSERT INTO uses (note) VALUES ('tagged'); END IF;
          RETURN '';
        END $$
    """)
    plan.python(READERS[reader].replace(TO_DO, "SELECT n, tag(n) FROM generate_series(1, 3) n").replace("END", end))
    plan.applied()
    assert real.do("SELECT name FROM tags") == tags
    assert len(real.do("TABLE uses")) == len(tags)


def test_a_fetch_that_is_sent_with_its_rollback_leaves_no_write(plan, real):
    plan.psql("CREATE FUNCTION tag() RETURNS integer LANGUAGE sql AS 'INSERT INTO tags DEFAULT VALUES RETURNING 1'")
    plan.python(f"""
        reader = psycopg.connect(url)
        reader.execute("DECLARE c CURSOR FOR SELECT tag()")
        {PROGRESS}
        reader.execute("FETCH c; ROLLBACK")
    """)
    plan.applied()
    assert real.do("TABLE tags") == []


def test_a_fetch_that_failed_inside_a_savepoint_fails_again(plan):
    plan.python(f"""
        import contextlib
        reader = psycopg.connect(url)
        reader.execute("DECLARE c CURSOR FOR SELECT 1 / (2 - id) FROM users; FETCH c")
        {PROGRESS}
        with contextlib.suppress(psycopg.DataError), reader.transaction():
            reader.execute("FETCH c")
        reader.execute("UPDATE users SET seen = 0")
        reader.commit()
    """)
    plan.applied()


def test_a_transactions_many_places_are_filled_in_one_pass(plan, real, monkeypatch):
    passes = []
    monkeypatch.setattr(recording_file, "spill_file", lambda folder: passes.append(folder) or spill_file(folder))
    plan.python("""
        readers = [psycopg.connect(url) for _ in range(2)]
        for number in range(10):
            with readers[number % 2].cursor("c") as cursor:
                (seen,) = cursor.execute("SELECT seen FROM users WHERE id = 1").fetchone()
            db.execute("UPDATE users SET seen = %s WHERE id = 1", [seen + 1])
        for reader in readers:
            reader.commit()
    """)
    assert len(passes) == 2
    plan.applied()
    assert real.do("SELECT seen FROM users WHERE id = 1") == [(11,)]


@pytest.mark.parametrize("start", ["SELECT 1", "SET LOCAL TIME ZONE 9"])
def test_each_checkpoint_that_a_reader_outlasts_is_warned_of(open_rehearsal, real, start):
    plan = open_rehearsal(live=True)
    worker = python_command(f"""
        import time
        reader = psycopg.connect(url)
        reader.execute("{start}")
        cursor = reader.cursor("c")
        cursor.itersize = 1
        for id, email in cursor.execute("{TO_DO}"):
            {WRITE}
            open(f"/tmp/wrote{{id}}", "w").close()
            while not os.path.exists(f"/tmp/go{{id}}"):
                time.sleep(0.01)
    """)
    plan.shell(f"{worker} & until [ -e /tmp/wrote1 ]; do sleep 0.01; done")
    plan.shell("touch /tmp/go1; until [ -e /tmp/wrote2 ]; do sleep 0.01; done")
    assert [list(entry.rehearsal.warnings) for entry in plan.entries()] == [[UNCOMPARED_READS]] * 2
    plan.applied()
    assert real.do("SELECT fax FROM users ORDER BY id") == [("ADA@EXAMPLE.COM",), ("BOB@EXAMPLE.COM",)]
