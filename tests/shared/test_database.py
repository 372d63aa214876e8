import textwrap
import threading
from contextlib import closing

import psycopg
import pytest
import sqlalchemy as sa

from takeback.sandbox.v1.resource_pb2 import DeleteResourceRequest, Resource
from takeback_shared import clock
from takeback_shared.db import database as database_module
from takeback_shared.db.database import Database, Key, changes_a_row, database_error
from takeback_shared.db.idempotency import RequestLog, requests_table
from takeback_shared.db.migrations import migrate, open_database
from takeback_shared.db.prepared import Prepared
from takeback_shared.db.short_ids import resolve_id
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError

metadata = sa.MetaData()
requests = requests_table(metadata)
things = sa.Table("things", metadata, sa.Column("id", Key, primary_key=True))
kinds = sa.Table(
    "kinds",
    metadata,
    sa.Column("number", sa.BigInteger, primary_key=True),
    sa.Column("data", sa.LargeBinary),
    sa.Column("flag", sa.Boolean),
    sa.Column("document", sa.JSON),
)


@pytest.fixture
def database(new_database_url):
    with closing(Database(new_database_url("test"))) as database:
        with database.write() as connection:
            metadata.create_all(connection)
        yield database


def stored(database):
    with database.read() as connection:
        return list(connection.scalars(sa.select(things.c.id)))


def history(folder, *bodies):
    (folder / "versions").mkdir(parents=True)
    for number, body in enumerate(bodies, 1):
        source = f"""
            from alembic import op
            revision, down_revision = "r{number}", {f"r{number - 1}" if number > 1 else None!r}
            def upgrade(): {body}
        """
        (folder / "versions" / f"r{number}.py").write_text(textwrap.dedent(source))
    return folder


def test_a_failed_transaction_writes_nothing(database):
    def fail():
        with database.write() as connection:
            connection.execute(things.insert().values(id="A"))
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert stored(database) == []


@pytest.mark.parametrize("url", ["nonsense", "sqlite://", "mysql://host/db"])
def test_a_wrong_url_is_refused_by_its_settings_name(url):
    with pytest.raises(InvalidArgumentError, match="TAKEBACK_DATABASE_URL"):
        Database(url)


def test_a_full_database_is_told_from_a_locked_one_and_from_a_wrong_statement(tmp_path):
    def reason(*statements):
        with pytest.raises(sa.exc.DBAPIError) as caught, database.read() as connection:
            list(map(connection.exec_driver_sql, statements))
        return getattr(database_error(caught.value), "reason", None)

    with closing(Database(f"sqlite:///{tmp_path}/db")) as database:
        assert reason("SELECT * FROM absent") is None
        with database.write():
            assert reason("PRAGMA busy_timeout=0", "BEGIN IMMEDIATE") == "DATABASE_UNAVAILABLE"
        assert reason("PRAGMA max_page_count=1", "CREATE TABLE t (a)") == "DISK_FULL"


def test_the_databases_clock_is_in_microseconds(database):
    before = clock.now()
    with database.read() as connection:
        assert before - 2000 <= connection.scalar(sa.select(database.now())) <= clock.now() + 2000


def test_concurrent_repeats_of_a_request_do_its_work_once(database):
    log = RequestLog(database, requests)
    responses = []

    def work(connection):
        name = str(len(stored(database)))
        connection.execute(things.insert().values(id=name))
        return Resource(name=name)

    def send():
        responses.append(log.once(DeleteResourceRequest(request_id="r", name="a"), Resource, work))

    threads = [threading.Thread(target=send) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert responses == [Resource(name="0")] * 6
    assert stored(database) == ["0"]
    with pytest.raises(InvalidArgumentError, match="different request"):
        log.earlier(DeleteResourceRequest(request_id="r", name="b"), Resource)


def test_requests_are_forgotten_after_a_week_by_an_hourly_sweep(database, monkeypatch):
    log = RequestLog(database, requests)
    minute = 60_000_000
    week = 7 * 24 * 60

    def remembered_at(minutes):
        monkeypatch.setattr(clock, "now", lambda: minutes * minute)
        log.once(DeleteResourceRequest(request_id=str(minutes)), Resource, lambda _: Resource())
        with database.read() as connection:
            return sorted(map(int, connection.scalars(sa.select(requests.c.request_id))))

    assert remembered_at(0) == [0]
    assert remembered_at(week) == [0, week]
    assert remembered_at(week + 59) == [0, week, week + 59]
    assert remembered_at(week + 60) == [week, week + 59, week + 60]


def test_ids_resolve_from_a_unique_prefix_or_suffix(database):
    first = "01" + "A" * 22 + "XY"
    second = "01" + "B" * 22 + "XZ"
    with database.write() as connection:
        connection.execute(things.insert(), [{"id": first}, {"id": second}])

        def resolve(text):
            return resolve_id(connection, things.c.id, text, "plan", "list")

        assert [resolve("01a"), resolve("xz"), resolve(first)] == [first, second, first]
        with pytest.raises(InvalidArgumentError, match="more than one"):
            resolve("01")
        for unknown in ("", "%", "7", "\0"):
            with pytest.raises(NotFoundError):
                resolve(unknown)


def test_a_newer_schema_is_refused_and_a_failed_migration_leaves_nothing(new_database_url, tmp_path):
    url = new_database_url("test")
    create = "op.execute('CREATE TABLE {} (x int)')"
    with closing(Database(url)) as database:
        with pytest.raises(ZeroDivisionError):
            migrate(database, history(tmp_path / "broken", create.format("a"), "1 / 0"))
        assert sa.inspect(database.engine).get_table_names() == []
        migrate(database, history(tmp_path / "new", create.format("a"), create.format("b")))
    open_database(url, tmp_path / "new").close()
    with pytest.raises(FailedPreconditionError, match="newer Takeback"):
        open_database(url, history(tmp_path / "old", create.format("a")))


def test_migrations_run_from_a_folder_whose_name_alembic_could_misread(tmp_path):
    migrations = history(tmp_path / "100%(a)s b,c" / "migrations", "op.execute('CREATE TABLE a (x int)')")
    with closing(open_database(f"sqlite:///{tmp_path}/db", migrations)) as database:
        assert "a" in sa.inspect(database.engine).get_table_names()


def test_a_writer_that_freezes_loses_its_locks_and_its_work_but_a_slow_reader_goes_on(postgres, monkeypatch):
    monkeypatch.setattr(database_module, "IDLE_TRANSACTION_MILLISECONDS", 500)
    with closing(Database(postgres.new_database())) as database:
        with database.write() as connection:
            metadata.create_all(connection)

        def freeze_until_overtaken():
            with database.write() as frozen:
                frozen.execute(things.insert(), [{"id": "contested"}, {"id": "lost"}])
                with database.write() as successor:
                    successor.execute(things.insert(), {"id": "contested"})

        with database.read() as reader:
            assert not reader.execute(things.select()).all()
            with pytest.raises(sa.exc.DBAPIError) as caught:
                freeze_until_overtaken()
            assert reader.execute(things.select()).all() == [("contested",)]
        assert database_error(caught.value).reason == "DATABASE_UNAVAILABLE"


def test_a_write_sees_what_was_committed_meanwhile_whatever_the_servers_default(postgres):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as other, closing(Database(url)) as database:
        other.execute(f"ALTER DATABASE {other.info.dbname} SET default_transaction_isolation = 'repeatable read'")
        other.execute("CREATE TABLE things (id text)")
        with database.write() as connection:
            assert not connection.scalars(sa.select(things.c.id)).all()
            other.execute("INSERT INTO things VALUES ('late')")
            assert connection.scalars(sa.select(things.c.id)).all() == ["late"]


def test_an_insert_tells_whether_it_found_its_key_taken(database):
    insert = database.insert(things).on_conflict_do_nothing()
    with database.write() as connection:
        assert [changes_a_row(connection, insert, {"id": key}) for key in "AAB"] == [True, False, True]


def test_an_sqlite_that_is_too_old_is_refused_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version", "3.7.17")
    with pytest.raises(FailedPreconditionError, match=r"SQLite 3\.7\.17 is too old.*has SQLite 3\.32 or later"):
        open_database(f"sqlite:///{tmp_path}/old.db", history(tmp_path / "migrations", "pass"))


@pytest.mark.parametrize("count", [0, 2, 40])
def test_a_prepared_statement_does_what_sqlalchemy_does(database, count):
    rows = [{"number": n, "data": b"\0%s", "flag": n % 2 == 0, "document": {"é": [n]}} for n in range(count)]
    update = Prepared(kinds.update().where(kinds.c.number == sa.bindparam("which")))
    query = kinds.select().where(kinds.c.number >= sa.bindparam("start")).order_by(kinds.c.number).limit(30)
    with database.write() as connection:
        Prepared(kinds.insert()).run_each(connection, rows)
        assert update.count(connection, {"which": 1, "data": None}) == min(count, 1)
        assert update.count(connection, {"which": 0, "flag": False}) == min(count, 1)
    with database.read() as connection:
        found = Prepared(query).all(connection, {"start": 0})
        assert repr(list(map(tuple, found))) == repr(list(map(tuple, connection.execute(query, {"start": 0}))))
        assert [(row.data, row.flag) for row in found[:2]] == [(b"\0%s", False), (None, False)][:count]
        assert Prepared(query).first(connection, {"start": count}) is None


def test_a_prepared_statement_fails_as_any_other_does_and_shows_no_value(database):
    insert = Prepared(things.insert())
    with pytest.raises(sa.exc.IntegrityError) as caught, database.write() as connection:
        insert.run_each(connection, [{"id": "twice"}] * 2)
    assert (caught.value.params, database_error(caught.value), stored(database)) == (None, None, [])


def test_a_prepared_statement_gives_up_a_connection_that_is_lost(postgres):
    query = Prepared(sa.select(sa.func.pg_backend_pid().label("pid")))
    with closing(Database(postgres.new_database())) as database:
        with database.read() as lost, database.read() as other:
            other.execute(sa.select(sa.func.pg_terminate_backend(query.first(lost, {}).pid, 30_000)))
            with pytest.raises(sa.exc.DBAPIError) as caught:
                query.first(lost, {})
            assert lost.invalidated
        assert database_error(caught.value).reason == "DATABASE_UNAVAILABLE"
