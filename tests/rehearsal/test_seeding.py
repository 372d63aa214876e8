"""How a copy is made, cached and refused."""

import os
import shutil
from types import SimpleNamespace

import psycopg
import pytest

from takeback.sandbox.v1 import workspace_pb2, workspace_pb2_grpc
from takeback.sandbox.v1.resource_pb2 import RefreshResourceRequest
from takeback.sandbox.v1.resource_pb2_grpc import ResourceServiceStub
from takeback_sandbox.rehearsal.copies import programs
from takeback_sandbox.rpc import workspaces
from takeback_shared.errors import TakebackError
from takeback_shared.ids import new_id
from tests.rehearsal.support import PSQL, Database, Rehearsing, add_shop
from tests.support.sandboxes import add_resource, make_folder


@pytest.fixture
def services(stack):
    return stack.start("sandbox", "checkpoint")


def seed_time(workspace):
    return workspace.opened.sandboxes[1].seed_time.ToMicroseconds()


@pytest.mark.slow
def test_a_copy_is_used_again_until_it_is_outdated(services, real, tmp_path):
    resources = add_shop(services, tmp_path / "app", real.url)
    first = Rehearsing(services, *resources)
    real.do("UPDATE users SET seen = 0")
    assert seed_time(Rehearsing(services, *resources)) == seed_time(first) > 0
    first.psql("INSERT INTO tags (name) VALUES ('applied')")
    times = [seed_time(first)]
    for outdate in (
        first.applied,
        lambda: real.do("ALTER TABLE users ADD theirs int"),
        lambda: services.stub(ResourceServiceStub).RefreshResource(RefreshResourceRequest(name="db")),
    ):
        outdate()
        times.append(seed_time(Rehearsing(services, *resources)))
    latest = Rehearsing(services, *resources, reseed=True)
    assert sorted({*times, seed_time(latest)}) == [*times, seed_time(latest)]
    assert latest.rows("SELECT name, theirs FROM tags, users WHERE users.id = 1") == [("applied", None)]


@pytest.mark.slow
def test_steps_have_the_roles_rights_and_settings_but_not_its_password(services, postgres, tmp_path):
    role = f'Shop "{new_id()}'
    admin = Database(postgres, postgres.url("postgres"))
    quoted = psycopg.sql.Identifier(role).as_string()
    name = f"it's {new_id()}"
    admin.do(f"CREATE ROLE {quoted} LOGIN IN ROLE pg_read_all_data; ALTER ROLE {quoted} SET app.tenant = 'a b'")
    admin.do(f'CREATE DATABASE "{name}" OWNER {quoted}')
    admin.do(f'ALTER DATABASE "{name}" SET search_path = "$user", public')
    admin.do(f"ALTER ROLE {quoted} SET timezone = 'Asia/Tokyo'")
    url = postgres.url(name.replace(" ", "%20"))
    Database(postgres, url).do("CREATE TABLE theirs AS SELECT 1; CREATE EXTENSION pg_trgm")
    login = role.replace(" ", "%20").replace('"', "%22") + ":real-secret@"
    plan = Rehearsing(services, *add_shop(services, tmp_path / "app", url.replace("postgres@", login)))
    settings = (
        "current_user, current_setting('timezone'), current_setting('app.tenant'), current_setting('search_path')"
    )
    assert plan.psql(f"SELECT {settings}, * FROM theirs") == f'{role}|Asia/Tokyo|a b|"$user", public|1'
    assert b"permission denied" in plan.attempt(f"{PSQL} -U takeback_rehearsal -c 'DELETE FROM theirs'").output
    assert "real-secret" not in plan.shell("env; createdb mine")
    for file in filter(os.path.isfile, services.home.glob("sandbox/databases/**/*")):
        assert b"real-secret" not in file.read_bytes()


def test_the_server_is_confined_and_a_step_with_the_network_reaches_the_copy_too(plan, real):
    looking = "id -u; ls /sys/class/net /home /var 2>&1; cat /proc/net/dev"
    plan.psql(f"CREATE TABLE seen (line text); COPY seen FROM PROGRAM '{looking}'")
    lines = [line for (line,) in plan.rows("TABLE seen")]
    assert lines[0] != "0"
    assert sum("No such file" in line for line in lines) == 3
    assert [line.split()[0] for line in lines if ": " in line and line.split()[1].isdigit()] == ["lo:"]
    assert plan.shell(f'{PSQL} "$DATABASE_URL" -c "DROP TABLE seen" -c "SHOW wal_level"', network=True) == "logical"
    assert plan.shell(f'{PSQL} {real.url} -c "SHOW wal_level"; test "$DB_DATABASE_URL" = "$DATABASE_URL"') == "logical"
    assert b"no replication" in plan.attempt(f"{PSQL} replication=database -c 'IDENTIFY_SYSTEM'").output


@pytest.mark.slow
def test_it_can_copy_the_schema_alone_of_another_database_and_says_how_far_it_is(
    services, real, twin, tmp_path, monkeypatch
):
    monkeypatch.setattr(workspaces, "_PROGRESS_SECONDS", 0.01)
    twin.do("CREATE TABLE django_migrations AS SELECT 'first' AS name")
    seed_from = twin.url.replace("postgres@", "postgres:seed-secret@")
    resources = add_shop(services, tmp_path / "app", real.url, seed_from=seed_from, schema_only=True)
    assert resources[1].seed_from == twin.url
    opening = {"workspace": {"workspace_id": new_id()}, "sandboxes": [{"resource_id": resources[1].resource_id}]}
    stub = services.stub(workspace_pb2_grpc.WorkspaceServiceStub)
    *progress, last = stub.OpenWithProgress(workspace_pb2.OpenWithProgressRequest(opening=opening))
    assert any(real.name in each.progress for each in progress)
    assert last.opened.sandboxes[0].HasField("seed_time")

    plan = Rehearsing(services, *resources)
    assert plan.rows("SELECT current_database(), (SELECT count(*) FROM users), * FROM django_migrations") == [
        (real.name, "0", "first")
    ]
    plan.psql("INSERT INTO users (email) VALUES ('eve@example.com') RETURNING id")
    assert "schema only" in plan.entries()[0].rehearsal.warnings[0]
    plan.applied()
    assert real.do("SELECT max(id) FROM users") == [(3,)]


@pytest.mark.slow
def test_a_database_in_another_encoding_keeps_its_names_and_values(services, postgres, tmp_path):
    name = f"latin_{new_id().lower()}"
    Database(postgres, postgres.url("postgres")).do(f"CREATE DATABASE {name} ENCODING LATIN1 TEMPLATE template0")
    real = Database(postgres, postgres.url(name))
    real.do("CREATE TABLE é (v text UNIQUE DEFERRABLE)")
    plan = Rehearsing(services, *add_shop(services, tmp_path / "app", real.url))
    plan.python("""
        for sql in ("INSERT INTO é VALUES ('ä')", "RESET ALL", "INSERT INTO é VALUES ('ß')"):
            db.execute(sql)
    """)
    plan.applied()
    assert real.do("TABLE é") == [("ä",), ("ß",)]


def test_a_rebuild_needs_nothing_of_the_real_database(open_rehearsal, real, postgres):
    Database(postgres, postgres.url("postgres")).do(f"ALTER DATABASE {real.name} ALLOW_CONNECTIONS false")
    assert open_rehearsal().rows("SELECT count(*) FROM users") == [("2",)]


def refusal(services, url, **more):
    with pytest.raises(TakebackError) as raised:
        add_resource(services, "refused", url, **{"strategy": "rehearsal", **more})
    assert not list(services.home.glob("sandbox/databases/*"))
    return raised.value.message


def test_what_the_machine_lacks_is_refused_before_anything_is_made(services, real, tmp_path, monkeypatch):
    assert "is not a PostgreSQL database" in refusal(services, make_folder(tmp_path / "app", {}))
    assert "Set the strategy rehearsal" in refusal(services, real.url, strategy="auto", schema_only=True)
    assert "not a PostgreSQL URL" in refusal(services, real.url, seed_from="/backups")

    with monkeypatch.context() as patched:
        patched.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
        assert "which has 1 MiB free. Free some space" in refusal(services, real.url)

    real.do("CREATE EXTENSION pg_trgm; UPDATE pg_extension SET extname = 'rare' WHERE extname = 'pg_trgm'")
    assert "lacks the extension rare" in refusal(services, real.url)

    monkeypatch.setattr(programs, "_USUAL_FOLDERS", ())
    monkeypatch.setattr(os, "get_exec_path", lambda *_: [str(tmp_path)])
    assert "this machine has none. Install them" in refusal(services, real.url)
    for name in ("postgres", "initdb", "pg_dump", "pg_restore"):
        (tmp_path / name).write_text("#!/bin/sh\necho 'postgres (PostgreSQL) 9.6.1'")
        (tmp_path / name).chmod(0o755)
    assert "has only those of version 9." in refusal(services, real.url)


@pytest.mark.slow
def test_a_table_that_the_role_cannot_read_is_named_and_leaves_nothing(services, real, tmp_path):
    role = f"reader_{new_id().lower()}"
    real.do(f"CREATE ROLE {role} LOGIN")
    resources = add_shop(services, tmp_path / "app", real.url.replace("postgres@", f"{role}@"))
    with pytest.raises(TakebackError, match=r"permission denied for table.*pg_read_all_data"):
        Rehearsing(services, *resources)
    assert not [*services.home.glob("sandbox/databases/*"), *services.home.glob("sandbox/scratch/*")]
