"""A backfill that streams rows on one connection, and writes on another."""

import pytest

from takeback_sandbox.rehearsal.review.warnings import UNCOMPARED_READS

TO_DO = "SELECT id, email FROM users WHERE mood IS NULL ORDER BY id"
WRITE = """db.execute("UPDATE users SET mood = 'glad', fax = %s WHERE id = %s", [email.upper(), id])"""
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
