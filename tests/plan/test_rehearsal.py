"""Plans on a private copy of a PostgreSQL database: taking work back, rules, and live plans."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from takeback.plan.v1.decision_pb2 import DECISION_TYPE_OUTSIDE_CHANGE
from takeback.plan.v1.plan_pb2 import Plan
from takeback.plan.v1.process_pb2_grpc import StepProcessServiceStub
from takeback.sandbox.v1.resource_pb2 import RefreshResourceRequest
from takeback.sandbox.v1.resource_pb2_grpc import ResourceServiceStub
from takeback.sandbox.v1.transfer_pb2 import ApplyOptions
from takeback_client.forwarding import PortForward, log_failure
from takeback_plan.domain.repeated_apply import check_join
from tests.support.plans import PlanApi, eventually, refused, sh, sql, standing, status, write
from tests.support.rehearsals import PARENTS, Production, add_parent, asked, psql


@pytest.fixture(scope="module")
def production(shared_stack, postgres, tmp_path_factory):
    """No test changes it, so they share one copy."""
    return Production(PlanApi(shared_stack, tmp_path_factory.mktemp("rehearsal")), postgres)


def seed_time(plan):
    return plan.view.sandboxes[1].seed_time.ToMicroseconds()


def test_commands_run_again_after_a_correction_and_statements_come_off_only_from_the_end(production):
    count = sh("psql -XAtc 'SELECT count(*) FROM parent' > count", "count", reads=[])
    last = sql("INSERT INTO parent (name) VALUES ('last')", "last")
    plan = production.plan(add_parent("first"), count, write("a", "1", "a"), write("b", "1", "b"), last)
    assert plan.files()["count"] == "2\n"
    assert any("Storing the copy of db" in each.message for each in plan.events("progress"))

    correction = plan.correct("first", psql("INSERT INTO parent (name) VALUES ('x'), ('y')", "two"))
    assert (plan.names(correction.rerun), plan.names(correction.kept)) == (["count", "last"], ["a", "b"])
    assert plan.files()["count"] == "3\n"
    with refused("UNDO_CONFLICT", 'last by "last"'):
        plan.undo("two")
    plan.undo("last")
    assert asked(plan) == ["old", "x", "y"]

    view = plan.view
    listed = plan.api.ListChanges(
        from_checkpoint_id=view.base_checkpoint_id, to_checkpoint_id=view.head_checkpoint_id, include_hidden=True
    )
    assert [each.path for each in listed.changes if each.resource == "db"] == [b"00000001.json"]
    assert production.run(PARENTS) == ["old"]
    plan.cancel()


@pytest.mark.slow
def test_bisect_fork_and_a_rebuilt_workspace_use_the_plans_own_copy(production):
    plan = production.plan(add_parent("good"), add_parent("bad"))
    refresh = RefreshResourceRequest(name=production.project.replace("project", "db"))
    plan.api.services.stub(ResourceServiceStub).RefreshResource(refresh)
    bases = production.api.services.home / "sandbox/databases"
    copies = set(bases.rglob("manifest.json"))
    found = plan.api.BisectPlan(plan_id=plan.id, shell={"command": f"! psql -XAtc '{PARENTS}' | grep bad"})
    assert found.decision.name == "bad"

    fork = plan.fork(plan["good"].run.after_checkpoint_id)
    fork.execute()
    fork.undo("bad", replay=True)
    (plan.api.services.home / "sandbox/workspaces" / fork.id / "members.json").unlink()
    assert asked(fork) == ["old", "good"]
    assert seed_time(fork) == seed_time(plan) > 0
    assert set() < set(bases.rglob("manifest.json")) <= copies
    fork.cancel()
    plan.cancel()


@pytest.mark.slow
def test_every_kind_of_rule_judges_what_was_rehearsed(production):
    rules = [
        {"name": "no-drop", "cel": "!statement.sql.startsWith('DROP')"},
        {"name": "few", "cel": "statement.deleted_rows <= 2"},
        {"name": "query", "sql": "SELECT * FROM parent WHERE name = 'query'"},
        {"name": "command", "command": f"! psql -XAtc '{PARENTS}' | grep command"},
    ]
    plan = production.plan(invariants=rules)
    broken = {
        "no-drop": psql("CREATE TABLE t (); DROP TABLE t"),
        "few": psql("DELETE FROM parent"),
        "query": add_parent("query"),
        "command": add_parent("command"),
    }
    for rule, step in broken.items():
        decision = plan.step(step)
        assert status(decision) == "reverted"
        assert [each.invariant for each in decision.run.verdicts if each.blocking] == [rule]
    assert status(plan.step(psql("DELETE FROM child WHERE name < 'c'; DELETE FROM child"))) == "succeeded"
    assert asked(plan) == ["old"]
    plan.cancel()


@pytest.mark.slow
def test_a_step_whose_server_is_killed_is_restored_and_the_plan_goes_on(production):
    plan = production.plan()
    plan.step(add_parent("kept"))
    command = f"touch a; {add_parent('lost')['shell']['command']}; echo done; read line"
    decision_id = plan.start(sh(command, stdin=True))
    plan.await_printed(decision_id, b"done")
    servers = servers_below(os.getpid())
    assert servers
    for pid in servers:
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not servers_below(os.getpid()))
    plan.send(decision_id, data=b"\n")
    assert plan.settled() == "execute waiting input"
    assert plan.decision(decision_id).run.error.reason == "REHEARSAL_FAILED"
    assert (asked(plan), plan.files()) == (["old", "kept"], {})
    plan.cancel()


def servers_below(pid):
    """The services run in this process, so their PostgreSQL servers are among its descendants."""
    found = []
    with suppress(FileNotFoundError, ProcessLookupError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, children.read_text().split()):
                is_server = Path(f"/proc/{child}/comm").read_text() == "postgres\n"
                found += [child] if is_server else servers_below(child)
    return found


@pytest.mark.slow
def test_what_a_person_commits_through_a_forwarded_port_is_a_decision_that_a_rebase_keeps(production):
    plan = production.plan(live=True, invariants=[{"name": "keep", "cel": "total.deleted_rows == 0"}])
    port, database = plan.step("echo $PGPORT $PGDATABASE").output.decode().split()
    processes = plan.api.services.stub(StepProcessServiceStub)
    with PortForward(processes, plan.id, int(port), 0, log_failure) as forwarded:
        for statement in ("INSERT INTO parent (name) VALUES ('typed')", "DELETE FROM parent"):
            url = f"postgresql://postgres@127.0.0.1:{forwarded.local_port}/{database}"
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute(statement)
            plan.api.GetReview(plan_id=plan.id)
    outside = [each for each in plan.decisions() if each.type == DECISION_TYPE_OUTSIDE_CHANGE]
    assert [status(each) for each in outside] == ["succeeded", "reverted"]
    assert plan.rebase().conflicts == []
    assert asked(plan) == ["old", "typed"]
    plan.cancel()


def test_a_drift_that_is_no_percentage_is_refused_at_once(api):
    plan = api.run()
    for percent in (-1, float("nan")):
        with refused("APPLY_REFUSED", "not a percentage"):
            plan.apply(allow_drift_percent=percent)
        with refused("APPLY_REFUSED", "not a percentage"):
            api.ApplyPlanPart(plan_id=plan.id, head=True, allow_drift_percent=percent)
    assert standing(plan.view) == "execute waiting input"


def test_a_request_joins_an_apply_only_with_the_same_leave():
    begun = ApplyOptions(in_phases=True, allow_drift_percent=5)
    check_join(Plan(), begun, begun)
    with refused("APPLY_UNDER_WAY", "with `in_phases`"):
        check_join(Plan(), begun, ApplyOptions(allow_drift_percent=5))
    with refused("APPLY_UNDER_WAY", "`allow_drift_percent` of 5"):
        check_join(Plan(), begun, ApplyOptions(in_phases=True))


def test_the_strategy_rehearsal_needs_a_postgresql_database(api, tmp_path):
    (tmp_path / "db").touch()
    project, _ = api.project(database=f"sqlite:///{tmp_path}/db")
    with refused("INVALID_PLAN", "fits none"):
        api.OpenPlan(projects=[project], strategy="STRATEGY_REHEARSAL")
