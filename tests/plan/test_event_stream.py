"""The one stream of all plans' events."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import pytest

from takeback.plan.v1.plan_pb2 import PLAN_STATE_CANCELLED
from takeback_client import Client
from takeback_plan.operations import events as events_operation
from takeback_plan.store import event_stream, tables
from takeback_shared.db.database import Database
from tests.support.cli import Cli, point_at
from tests.support.docs import blocks
from tests.support.event_stream import check_late_commits, keys, read
from tests.support.plans import PlanApi, refused, sh
from tests.support.stack import Stack


def test_every_plans_events_come_once_and_in_order_from_any_cursor(api_on_each_database, monkeypatch):
    monkeypatch.setattr(event_stream, "_PLACED_AT_ONCE", 3)
    monkeypatch.setattr(event_stream, "_READ_AT_ONCE", 4)
    api = api_on_each_database
    assert [(each.cursor, each.HasField("event")) for each in api.StreamEvents()] == [("0-00000000", False)]
    # The later plan works first, so an order by plan would be wrong.
    one, two = api.run(), api.run()
    two.step("touch a")
    one.step("touch b")
    one.apply()
    streamed, end = read(api)
    for plan in (one, two):
        assert [each.event for each in streamed if each.event.plan_id == plan.id] == plan.events()
    assert [each.event.plan_id for each in streamed if each.event.HasField("run")] == [two.id, one.id]
    assert {each.namespace for each in streamed} == {plan.project.partition("/")[0] for plan in (one, two)}
    assert end == streamed[-1].cursor

    api.services.restart("plan")
    assert read(api, after=streamed[4].cursor) == (streamed[5:], end)
    assert read(api, from_now=True) == ([], end)
    applied, after_all = read(api, types=["EVENT_TYPE_APPLIED"])
    assert ([each.event.receipt for each in applied], after_all) == ([one.view.receipt], end)


def test_an_event_that_commits_late_is_not_skipped(postgres, tmp_path):
    with closing(Stack(tmp_path / "home", lambda _name: postgres.new_database())) as stack:
        check_late_commits(PlanApi(stack.start(), tmp_path), stack.database_url("plan"))


def test_followers_on_two_replicas_agree_while_plans_work_side_by_side(postgres, tmp_path):
    with (
        closing(Stack(tmp_path / "home", lambda _name: postgres.new_database())) as stack,
        closing(Stack(tmp_path / "other", lambda _name: stack.database_url("plan"))) as other,
        ThreadPoolExecutor(8) as pool,
    ):
        api = PlanApi(stack.start(), tmp_path)
        other.settings["plan"] = {key: value for key, value in stack.settings_of("plan").items() if "address" in key}
        second = PlanApi(other.start("plan"), tmp_path)

        def follow(replica):
            seen = []
            for each in replica.StreamEvents(follow=True):
                seen += [each] if each.HasField("event") else []
                if each.event.state == PLAN_STATE_CANCELLED:
                    return seen
            raise AssertionError("The stream ended.")

        def work(_):
            plan = api.run()
            for number in range(3):
                plan.step(f"touch {number}")
                read(second)
            return plan

        followers = [pool.submit(follow, replica) for replica in (api, second)]
        plans = list(pool.map(work, range(3)))
        plans[0].cancel()
        first, again = (follower.result() for follower in followers)
        assert first == again
        assert sorted(keys(first)) == sorted((plan.id, each.number) for plan in plans for each in plan.events())


def test_a_cursor_that_this_stream_never_gave_is_refused(own_api):
    own_api.run()
    streamed, end = read(own_api)
    position, checksum = end.split("-")
    other = streamed[0].cursor.split("-")[1]
    for cursor in (
        "7",
        "-1-00000000",
        "9" * 30 + "-00000000",
        f"{int(position) + 1}-{checksum}",
        f"{position}-{other}",
    ):
        with refused("INVALID_CURSOR"):
            read(own_api, after=cursor)
    with refused("INVALID_CURSOR", "Give one"):
        read(own_api, after=end, from_now=True)


def test_a_plan_of_the_first_release_waits_for_its_namespace(own_api):
    plan = own_api.run()
    # Without the checkpoint service, no plan is given its namespace.
    own_api.services.stop("checkpoint")
    with closing(Database(own_api.services.database_url("plan"))) as database:
        for namespace, expected in [(None, []), ("team", plan.events())]:
            with database.write() as connection:
                connection.execute(tables.plans.update().values(namespace=namespace))
            assert [each.event for each in read(own_api)[0]] == expected


def test_a_follower_outlasts_a_restart_and_is_told_of_its_progress(own_api, monkeypatch):
    monkeypatch.setattr(events_operation, "PROGRESS_SECONDS", 0)
    point_at(own_api.services, monkeypatch)
    plan = own_api.run()
    with Client() as client:
        stream = client.events(after="now", follow=True, types="run_finished", progress=True)
        start = next(stream)
        assert not start.HasField("event")
        plan.checkpoint()
        assert not next(stream).HasField("event")
        assert stream.cursor != start.cursor
        own_api.services.restart("plan")
        steps = [plan.step(sh("true")).decision_id for _ in range(2)]
        with_events = (each for each in stream if each.HasField("event"))
        assert [each.event.decision_id for each in islice(with_events, 2)] == steps


def test_the_command_lists_resumes_and_follows(own_api, monkeypatch):
    point_at(own_api.services, monkeypatch)
    cli = Cli()
    plan = own_api.run(profile=own_api.profile(gates={"decision": 1}))
    listed = cli.json("events")
    assert [each["number"] for each in listed] == [each.number for each in plan.events()]
    plan.step("echo '\x1b[2J'")
    shown = cli("events", "--after", listed[-1]["cursor"], "--type", "approval-requested")
    [line] = shown.out.splitlines()
    assert f"{plan.id[-8:]}  approval_requested  Step " in line
    assert "\x1b" not in line
    assert cli.json("events", "--after", shown.err.split()[-1].rstrip(".")) == []
    assert "is not a cursor" in cli.refusal("events", "--after", "yesterday")


@pytest.mark.slow
def test_the_examples_react_to_an_approval_and_an_apply(own_api, monkeypatch, tmp_path):
    point_at(own_api.services, monkeypatch)
    plan = own_api.run(profile=own_api.profile(gates={"decision": 1}))
    [script] = blocks("docs/how-to/react-to-events.md", "python")
    takeback = os.path.join(os.path.dirname(sys.executable), "takeback")
    as_json = [takeback, "events", "--follow", "--type", "approval_requested", "--type", "applied", "--format", "json"]
    readers = [
        subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        for command in ([sys.executable, "-c", script], as_json)
    ]
    try:
        plan.step("touch a")
        assert "decision gate" in readers[0].stdout.readline()
        assert json.loads(readers[1].stdout.readline())["decision_id"] == plan.view.waiting_for.decision_id
        plan.approve()
        plan.apply()
        assert plan.id in readers[0].stdout.readline()
        assert json.loads(readers[1].stdout.readline())["type"] == "applied"
    finally:
        for reader in readers:
            reader.send_signal(signal.SIGINT)
            reader.communicate()
