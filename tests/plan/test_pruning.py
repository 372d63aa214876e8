"""Scheduled pruning, in every service that has old plans' rows."""

import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from unittest.mock import Mock

import pytest
import sqlalchemy as sa

from takeback_checkpoint.retention.prune import Prune, PrunePeriods
from takeback_checkpoint.retention.schedule import PruneSchedule
from takeback_checkpoint.store import tables as checkpoint_tables
from takeback_checkpoint.store.objects import ObjectStore
from takeback_checkpoint.store.packs import FolderPacks
from takeback_invariant.store import tables as invariant_tables
from takeback_plan.store import retention, tables
from takeback_plan.store.retention import PlanRetention
from takeback_shared import chores
from takeback_shared.db.database import Database
from takeback_shared.errors import SettingsError
from takeback_shared.telemetry.providers import Telemetry
from tests.support.cli import point_at
from tests.support.docs import blocks
from tests.support.event_stream import read
from tests.support.plans import PlanApi, eventually, refused, sh
from tests.support.stack import Stack

DAY = 86400 * 1_000_000
AT_ONCE = {"prune_interval_hours": 0.00002, "keep_plans_days": 1e-9}
PRUNING = ("checkpoint", "invariant", "plan")
RULE = {"name": "keep", "protect": {"globs": ["LICENSE"]}}
NEVER = threading.Event()
KILLED_PRUNE = """
import sys, threading
from takeback_plan.store.retention import PlanRetention
from takeback_shared.db.database import Database
PlanRetention(Database(sys.argv[1]), 0).prune(threading.Event())
"""


def database_of(api, service):
    return closing(Database(api.services.database_url(service)))


def row_counts(api, service, metadata):
    with database_of(api, service) as database, database.read() as connection:
        counts = {
            name: connection.scalar(sa.select(sa.func.count()).select_from(t)) for name, t in metadata.tables.items()
        }
    return {name: count for name, count in counts.items() if count}


def prune_plans(api, kept=0):
    with database_of(api, "plan") as database:
        return PlanRetention(database, kept).prune(NEVER)


def busy_plan(api):
    """It has rows in nearly every table."""
    plan = api.run(invariants=[RULE])
    plan.step(sh("echo one | tee one", "one"))
    plan.step(sh("echo two | tee two", "two"))
    plan.correct("one", sh("echo uno | tee one"), replay=True)
    with database_of(api, "plan") as database, database.write() as connection:
        connection.execute(
            tables.turns.insert(), {"turn_id": plan.id, "plan_id": plan.id, "parent_id": "", "body": b""}
        )
    return plan


@contextmanager
def on_a_schedule(stack):
    for service in PRUNING:
        stack.settings[service] = dict(AT_ONCE)
    stack.settings["checkpoint"] |= {"retention_days": 0, "prune_grace_hours": 0}
    stack.restart(*PRUNING)
    yield
    for service in PRUNING:
        stack.settings[service] = {}
    stack.restart(*PRUNING)


def test_on_a_schedule_nothing_is_left_of_ended_plans_and_an_open_one_goes_on(api_on_each_database):
    api = api_on_each_database
    kept, ended = busy_plan(api), api.run()
    ended.fork(ended.view.head_checkpoint_id).cancel()
    ended.cancel()
    assert set(row_counts(api, "plan", tables.metadata)) == set(tables.metadata.tables)
    assert "verdicts" in row_counts(api, "invariant", invariant_tables.metadata)

    with on_a_schedule(api.services):
        eventually(lambda: [each.plan_id for each in api.ListPlans().plans] == [kept.id])
        eventually(lambda: not ended.checkpoints())
    with refused("PLAN_NOT_FOUND"):
        ended.fork(kept.view.head_checkpoint_id)
    kept.apply()
    assert (kept.folder / "one").read_text() == "uno\n"

    with on_a_schedule(api.services):
        eventually(lambda: set(row_counts(api, "plan", tables.metadata)) == {"catalog", "requests", "event_stream"})
        eventually(lambda: set(row_counts(api, "invariant", invariant_tables.metadata)) <= {"requests"})
        always = {"requests", "counters", "prune_schedule"}
        eventually(lambda: set(row_counts(api, "checkpoint", checkpoint_tables.metadata)) == always)


def test_a_plan_stays_until_it_and_its_forks_are_old_enough(api_on_each_database):
    api = api_on_each_database
    source = busy_plan(api)
    fork = source.fork(source.view.head_checkpoint_id)
    source.cancel()
    with database_of(api, "plan") as database, database.write() as connection:
        connection.execute(tables.plans.update().values(lineage_id=None))  # As release 0.1.0 leaves them.
        connection.execute(tables.plans.update().values(update_time=tables.plans.c.update_time - 2 * DAY))
    assert prune_plans(api, DAY) == "0 plans"
    assert fork["two"].output == b"two\n"
    fork.cancel()
    assert prune_plans(api, DAY) == "0 plans"
    assert prune_plans(api) == "2 plans"


def test_a_fork_that_comes_just_before_the_deletion_keeps_its_source(api_on_each_database, monkeypatch):
    api = api_on_each_database
    source = busy_plan(api)
    source.cancel()
    forks = []
    delete = PlanRetention._delete_lineage

    def fork_first(*arguments):
        forks.append(source.fork(source.view.head_checkpoint_id))
        return delete(*arguments)

    monkeypatch.setattr(PlanRetention, "_delete_lineage", fork_first)
    assert prune_plans(api) == "0 plans"
    assert [fork["two"].output for fork in forks] == [b"two\n"]


def test_a_cursor_from_before_a_pruned_event_is_an_error(api_on_each_database):
    api = api_on_each_database
    staying, going = api.run(), api.run()
    _, early = read(api)
    going.cancel()  # Nobody reads the stream between this and the prune.
    staying.step("true")
    assert prune_plans(api) == "1 plans"
    with refused("CURSOR_EXPIRED"):
        read(api, after=early)

    streamed, end = read(api)
    assert [each.event for each in streamed] == staying.events()[-len(streamed) :]
    assert streamed[0].event.number > 1
    assert read(api, after=streamed[0].cursor) == (streamed[1:], end)
    staying.cancel()
    _, end = read(api)
    assert prune_plans(api) == "1 plans"
    later = api.run()
    assert [each.event for each in read(api, after=end)[0]] == later.events()


def test_the_docs_example_goes_on_after_its_cursor_has_expired(own_api, monkeypatch, tmp_path):
    point_at(own_api.services, monkeypatch)
    staying = own_api.run(profile=own_api.profile(gates={"decision": 1}))
    (tmp_path / "cursor").write_text(read(own_api)[1])
    own_api.run().cancel()
    assert prune_plans(own_api) == "1 plans"
    staying.step("true")
    [script] = blocks("docs/how-to/react-to-events.md", "python")
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as reader:
        try:
            assert reader.stdout.readline().startswith(f"{staying.id} is waiting")
            assert "decision gate" in reader.stdout.readline()
        finally:
            reader.kill()


def test_a_plan_whose_events_nobody_could_have_read_stays(own_api):
    own_api.run().cancel()
    own_api.services.stop("checkpoint")  # So the plan is given no namespace.
    with database_of(own_api, "plan") as database, database.write() as connection:
        connection.execute(tables.plans.update().values(namespace=None))
    assert prune_plans(own_api) == "0 plans"


def test_replicas_share_the_work_and_a_killed_one_leaves_every_plan_whole(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "_ROWS_AT_ONCE", 2)
    with closing(Stack(tmp_path / "home", lambda _name: postgres.new_database())) as stack:
        api = PlanApi(stack.start(), tmp_path)
        for _ in range(5):
            api.run().cancel()
        streamed = read(api)
        before = row_counts(api, "plan", tables.metadata)
        command = [sys.executable, "-c", KILLED_PRUNE, stack.database_url("plan")]
        killed = subprocess.run(command, env={"TAKEBACK_FAULT": "plan.prune.deleted"}, capture_output=True, check=False)
        assert b"Killed at fault point" in killed.stderr
        assert (row_counts(api, "plan", tables.metadata), read(api)) == (before, streamed)
        with database_of(api, "plan") as database, database.write() as connection:
            connection.execute(sa.select(tables.plans).with_for_update())  # Waits for the killed one's locks to go.
        with ThreadPoolExecutor(3) as pool:
            deleted = pool.map(lambda _: int(prune_plans(api).split()[0]), range(3))
            assert sum(deleted) == 5


def test_one_checkpoint_replica_prunes_in_each_interval(stack_on_each_database, tmp_path, monkeypatch):
    api = PlanApi(stack_on_each_database, tmp_path)
    schedule = checkpoint_tables.prune_schedule
    with database_of(api, "checkpoint") as database:
        store = ObjectStore(database, FolderPacks(tmp_path / "packs"))
        one, other = (PruneSchedule(store, PrunePeriods(0, 0), 86400, None) for _ in range(2))

        def hours_pass(hours):
            earlier = {column: column - hours * 3600_000_000 for column in schedule.c if not column.primary_key}
            with database.write() as connection:
                connection.execute(schedule.update().values(earlier))

        def during_the_next_prune(action):
            def run(prune, **options):
                monkeypatch.undo()
                action(prune)
                return prune.run(**options)

            monkeypatch.setattr(Prune, "run", run)

        meanwhile = []
        during_the_next_prune(lambda _: meanwhile.append(other.prune_if_due(NEVER)))
        assert (one.prune_if_due(NEVER), meanwhile) == ("0 checkpoints and 0 bytes", [None])
        hours_pass(23)
        assert other.prune_if_due(NEVER) is None
        hours_pass(1)

        # A replica that stops hands the prune on at once. One that fails or dies does so later.
        stopping = threading.Event()
        stopping.set()
        during_the_next_prune(lambda prune: prune._caller.raise_if_gone())
        assert one.prune_if_due(stopping) is None
        for failure in (OSError, SystemExit):
            during_the_next_prune(Mock(side_effect=failure))
            with pytest.raises(failure):
                one.prune_if_due(NEVER)
            assert other.prune_if_due(NEVER) is None
            hours_pass(1)
        assert other.prune_if_due(NEVER) is not None


def test_a_prune_that_fails_is_logged_and_tried_again(caplog):
    outcomes = iter([OSError("no disk"), None, "3 things"])
    done = threading.Event()

    def prune(_stopping):
        outcome = next(outcomes, done)
        if isinstance(outcome, Exception):
            raise outcome
        return done.set() if outcome is done else outcome

    caplog.set_level(logging.INFO, chores.__name__)
    with closing(Telemetry("plan")) as telemetry, chores.pruning(prune, 0.001, telemetry.meter):
        assert done.wait(30)
    said = [record.message.partition(":")[0] for record in caplog.records if record.name == chores.__name__]
    assert said == ["The scheduled prune failed, and will be tried again", "The scheduled prune deleted 3 things."]


def test_a_time_for_plans_needs_a_schedule(stack):
    stack.settings["plan"]["keep_plans_days"] = 30
    with pytest.raises(SettingsError, match=r"TAKEBACK_KEEP_PLANS_DAYS.*TAKEBACK_PRUNE_INTERVAL_HOURS"):
        stack.start("plan")
