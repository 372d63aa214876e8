"""Plans that need real commits on the way."""

import psycopg
import pytest

from takeback.sandbox.v1.transfer_pb2 import SettleApplyRequest
from takeback.sandbox.v1.transfer_pb2_grpc import OutcomeServiceStub
from takeback_sandbox.rehearsal.replay import phase_log
from takeback_shared.contracts.statements import phases_of
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.ids import new_id
from tests.rehearsal.support import Rehearsing, add_shop, psql_command

MIGRATION = psql_command("""
    INSERT INTO tags (name) VALUES ('before') RETURNING id;
    ALTER TYPE mood ADD VALUE 'calm';
    UPDATE users SET mood = 'calm' WHERE id = 1;
    SELECT count(*) FROM tags;
    CREATE UNIQUE INDEX CONCURRENTLY ON users (seen);
    INSERT INTO tags (name) VALUES ('after') RETURNING id;
""")


def test_only_in_phases_applies_it_and_goes_on_where_it_stopped(plan, real, twin):
    plan.shell(MIGRATION)
    plan.psql("DROP INDEX CONCURRENTLY users_seen_idx; DO $$ BEGIN DELETE FROM orders; COMMIT; END $$")
    assert list(map(len, phases_of(plan.entries()))) == [2, 1, 1, 1, 1, 1]
    before = real.dump()
    with pytest.raises(FailedPreconditionError, match="in_phases") as raised:
        plan.apply()
    assert (raised.value.reason, real.dump()) == ("NEEDS_PHASES", before)

    real.do("UPDATE users SET seen = 1")
    stopped = plan.apply(in_phases=True)
    assert "could not create unique index" in stopped.conflicts[0].reason
    assert (stopped.phases.committed, stopped.phases.count, stopped.phases.next_in_doubt) == (2, 6, False)
    assert real.do("SELECT name FROM tags") == [("before",)]
    assert real.do("SELECT 1 FROM pg_index WHERE NOT indisvalid") == []

    real.do("UPDATE users SET seen = id")
    plan.applied(in_phases=True)
    assert twin.run(MIGRATION).returncode == 0
    twin.do("DROP INDEX users_seen_idx; DELETE FROM orders")
    assert real.dump() == twin.dump()


def test_an_enum_value_that_nothing_follows_needs_no_phases(plan, real):
    plan.psql("BEGIN; ALTER TYPE mood ADD VALUE 'calm'; UPDATE users SET seen = 0; COMMIT")
    plan.applied()
    assert real.do("SELECT 'calm'::mood") == [("calm",)]


def test_nothing_is_committed_early_for_a_phase_that_the_review_did_not_show(plan, real):
    plan.psql("ALTER TYPE mood ADD VALUE 'calm'; SELECT seen FROM users FOR UPDATE")
    real.do("UPDATE users SET seen = 0")
    before = real.dump()
    assert "other values" in plan.conflict()
    assert real.dump() == before


def test_a_partition_is_detached_concurrently(plan, real):
    plan.psql("""
        CREATE TABLE whole (n int) PARTITION BY LIST (n);
        CREATE TABLE part PARTITION OF whole FOR VALUES IN (1);
        ALTER TABLE whole DETACH PARTITION part CONCURRENTLY;
    """)
    plan.applied(in_phases=True)
    assert real.do("SELECT relispartition FROM pg_class WHERE relname = 'part'") == [(False,)]


def test_only_its_own_half_built_index_is_dropped(plan, real, monkeypatch):
    plan.psql("CREATE UNIQUE INDEX CONCURRENTLY mine ON users (seen)")
    real.do("UPDATE users SET seen = 1")

    def build_theirs(point):
        with pytest.raises(psycopg.errors.UniqueViolation):
            real.do("CREATE UNIQUE INDEX CONCURRENTLY theirs ON users (seen)")

    monkeypatch.setattr(phase_log, "fault_point", build_theirs)
    assert "could not create unique index" in plan.conflict(in_phases=True)
    assert real.do("SELECT indexrelid::regclass::text FROM pg_index WHERE NOT indisvalid") == [("theirs",)]


@pytest.mark.parametrize("ending", ["CREATE INDEX CONCURRENTLY ON tags (id)", "ALTER TYPE mood ADD VALUE 'calm'"])
def test_an_id_that_is_taken_between_phases_is_found_before_the_next_commit(plan, real, monkeypatch, ending):
    plan.psql(f"""
        CREATE INDEX CONCURRENTLY ON users (seen);
        INSERT INTO users (email) VALUES ('eve@example.com');
        INSERT INTO orders (user_id) VALUES (3);
        {ending};
        DELETE FROM cache;
    """)
    theirs = "INSERT INTO users (email) SELECT 'theirs' WHERE NOT EXISTS (SELECT FROM users WHERE id = 3)"
    monkeypatch.setattr(phase_log, "fault_point", lambda point: real.do(theirs))
    for _ in range(2):
        assert "may rely on the id 3" in plan.conflict(in_phases=True)
        assert real.do("SELECT 1 FROM orders WHERE user_id = 3") == []


def test_a_procedure_that_commits_is_a_phase_of_its_own(plan):
    plan.psql("CREATE PROCEDURE p() LANGUAGE plpgsql AS 'BEGIN DELETE FROM orders; COMMIT; END'; CALL p()")
    assert list(map(len, phases_of(plan.entries()))) == [1, 1]


@pytest.mark.slow
def test_a_new_copy_starts_with_no_phase_committed(stack, real, tmp_path):
    services = stack.start("sandbox", "checkpoint")
    plan = Rehearsing(services, *add_shop(services, tmp_path / "app", real.url))
    plan.shell(MIGRATION)
    real.do("UPDATE users SET seen = 1")
    assert plan.apply(in_phases=True).phases.committed == 2
    plan.base = Rehearsing(services, *plan.resources, reseed=True).base
    plan.restore(plan.base)
    plan.shell("echo mine > a.txt")
    (tmp_path / "app/a.txt").write_text("theirs")
    refused = plan.apply()
    assert (len(refused.conflicts), refused.HasField("phases")) == (1, False)


@pytest.mark.slow
def test_killed_at_any_commit_it_says_how_far_it_got_and_repeats_nothing(stack, real, twin, fork_server, tmp_path):
    services = stack.start("sandbox", "checkpoint")
    plan = Rehearsing(services, *add_shop(services, tmp_path / "app", real.url))
    plan.shell(f"echo new > a.txt; {MIGRATION}")
    reviewed = plan.checkpoint()
    kills = [
        ("sandbox.phase.begun", (0, True)),
        ("sandbox.phase.committed", (0, True)),
        ("sandbox.phase.begun:2", (2, True)),
        ("sandbox.phase.committed", (2, True)),
        ("sandbox.database.committing", (3, False)),
    ]
    for point, expected in kills:
        apply_id = new_id()
        services.stop("sandbox")
        assert fork_server.run_until_fault(
            services, "sandbox", point, lambda apply_id=apply_id: plan.apply(reviewed, apply_id, in_phases=True)
        )
        services.start("sandbox")
        request = SettleApplyRequest(apply_id=apply_id, workspace_id=plan.ref.workspace_id)
        phases = services.stub(OutcomeServiceStub).SettleApply(request).not_written.phases
        assert (phases.committed, phases.next_in_doubt, phases.count) == (*expected, 4)
        assert (tmp_path / "app/a.txt").read_text() == "old\n"
    plan.applied(reviewed=reviewed, in_phases=True)
    assert twin.run(MIGRATION).returncode == 0
    assert real.dump() == twin.dump()
    assert (tmp_path / "app/a.txt").read_text() == "new\n"


@pytest.mark.slow
@pytest.mark.parametrize(("point", "rows"), [("committing", 0), ("committed", 1)])
def test_killed_at_its_only_commit_it_has_written_both_or_neither(stack, real, fork_server, tmp_path, point, rows):
    services = stack.start("sandbox", "checkpoint")
    plan = Rehearsing(services, *add_shop(services, tmp_path / "app", real.url))
    plan.shell("echo new > a.txt; " + psql_command("INSERT INTO tags (name) VALUES ('a') RETURNING id"))
    reviewed = plan.checkpoint()
    apply_id = new_id()
    services.stop("sandbox")
    fault = f"sandbox.database.{point}"
    assert fork_server.run_until_fault(services, "sandbox", fault, lambda: plan.apply(reviewed, apply_id))
    services.start("sandbox")
    assert (len(real.do("TABLE tags")), (tmp_path / "app/a.txt").read_text()) == (rows, ["old\n", "new\n"][rows])
    plan.applied(reviewed=reviewed, request_id=apply_id)
    with psycopg.connect(real.url) as connection:
        assert connection.execute("TABLE tags").fetchall() == [(1, "a")]
