"""A rehearsal moves to a replica that has never seen its database."""

from contextlib import ExitStack

from takeback_client import steps
from tests.cluster.test_live import Replicas
from tests.rehearsal.support import SHOP, Database

ALL_ROWS = "pg_dump --data-only | grep -v restrict"


def test_it_is_rebuilt_exactly_on_another_replica_and_applied_from_there(tmp_path, postgres):
    real = Database(postgres, postgres.new_database())
    real.do(SHOP)
    with ExitStack() as cleanup:
        replicas = Replicas(tmp_path, postgres, f"127.0.0.1:{postgres.port}", cleanup, outage_seconds=0.5)
        client = replicas.client_at("2", "admin")
        replicas.add_project(client, "app")
        client.resources.add("db", real.url, strategy="rehearsal")
        client.projects.create("both", ["app", "db"])
        plan = client.open_plan("both", automation_profile="trusted")
        assert plan.step(
            steps.sql("INSERT INTO keys (name) VALUES (random()); INSERT INTO tags (name) VALUES ('a')")
        ).ok
        rows = plan.shell(ALL_ROWS).output
        (base,) = replicas.home.glob("sandbox-*/databases/*")
        real.do("UPDATE users SET seen = 9")

        replicas.stop_replica("sandbox", base.parents[1].name.removeprefix("sandbox-"))
        assert plan.shell(ALL_ROWS).output == rows
        assert [each.name for each in replicas.home.glob("sandbox-*/databases/*")] == [base.name] * 2
        assert plan.apply().state == "applied"
    assert real.do("SELECT (SELECT id FROM tags), min(seen) FROM users") == [(1, 9)]
