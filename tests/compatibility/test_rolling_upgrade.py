"""Replicas of two releases on one database."""

import json
import os
import shutil
from contextlib import closing

import pytest
import sqlalchemy as sa

from takeback.plan.v1.plan_pb2 import Plan
from takeback_plan import app
from takeback_plan.domain import intents, position, state, turns
from takeback_plan.runtime.notifier import PlanNotifier
from takeback_plan.store.tables import plans
from takeback_sandbox.store.tables import applies
from takeback_shared.db.database import Database
from takeback_shared.db.migrations import migrate
from takeback_shared.db.stored import Stored
from tests.compatibility.released import Release
from tests.support.plans import PlanApi, PlanHandle, eventually, refused, sh, standing, write
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder, walk
from tests.support.stack import Stack

LIST_FIELDS = """
import json
from takeback_plan.domain import state, turns
kinds = {**vars(state), **vars(turns)}.values()
kinds = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, state.Stored)]
print(json.dumps({kind.__name__: list(kind.model_fields) for kind in kinds}))
"""
RENAMED = {
    "Briefing": "TurnInput",
    "Conduct": "FailureCounts",
    "Notes": "RunState",
    "Result": "ToolResult",
    "Scratch": "ScratchWorkspace",
    "Speech": "TextPart",
    "Spending": "ModelUsage",
    "Task": "DecisionState",
    "Thought": "ThoughtPart",
    "Work": "ExecutorState",
}
UNDO = """
import json, sys
from takeback_sandbox.apply.swap import Swap
for note in json.loads(sys.argv[1])["swaps"]:
    Swap.from_note(note).undo()
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return Release(tmp_path_factory.mktemp("release"))


@pytest.fixture
def replicas(release, postgres, tmp_path):
    """PlanApis of 0.1.0's plan service and of today's, which was migrated and started while the first one ran."""
    with closing(Stack(tmp_path / "home", lambda _name: postgres.new_database())) as new:
        new.start("sandbox", "checkpoint", "invariant")
        with closing(Stack(tmp_path / "old-home", None)) as old:
            url = postgres.new_database()
            new.settings["plan"]["database_url"] = url
            with release.serving("plan", {**new.settings_of("plan"), "listen": old.address("plan")}):
                with closing(Database(url)) as database:
                    migrate(database, app.MIGRATIONS)
                yield PlanApi(old, tmp_path), PlanApi(new.start("plan"), tmp_path)


def through(api, plan):
    return PlanHandle(api, plan.id, plan.project, plan.folder)


@pytest.mark.slow
def test_both_releases_work_on_a_plan_that_uses_no_new_feature(replicas):
    old, new = replicas
    plan = new.run(write("a", "2", "first"), sh("echo b > b", "second"), files={"a": "1"})
    before = through(old, plan)
    assert before.view == plan.view
    before.step(write("c", "3", "third"))
    plan.undo("second")
    before.correct("first", write("a", "4"))
    (plan.folder / "d").write_text("theirs")
    plan.rebase()
    kept = plan.checkpoint()
    before.step("touch e")
    before.rollback(kept)
    before.execute()
    assert standing(plan.apply()) == "apply applied"
    assert before.decisions(include_superseded=True) == plan.decisions(include_superseded=True)
    assert {path.name: path.read_text() for path in plan.folder.iterdir()} == {"a": "4", "c": "3", "d": "theirs"}

    assert standing(through(old, plan.revert()).apply()) == "apply applied"
    assert {path.name: path.read_text() for path in plan.folder.iterdir()} == {"a": "1", "d": "theirs"}

    in_place = new.run(write("a", "5"), files={"a": "1"}, strategy="snapshot")
    shutil.rmtree(new.services.home / "sandbox/workspaces" / in_place.id)
    (in_place.folder / "b").write_text("theirs")
    in_place.step("true")
    assert in_place.standing == "execute waiting folder_changed"
    assert in_place.execute() == "execute complete"
    assert through(old, in_place).cancel() == "execute cancelled"
    assert in_place.files() == {"a": "1"}


@pytest.mark.slow
def test_no_field_that_the_release_lacks_is_stored_at_its_default(release):
    released = json.loads(release.python(LIST_FIELDS))
    today = vars(intents) | vars(position) | vars(state) | vars(turns)
    for name, fields in released.items():
        kind = today[RENAMED.get(name, name)]
        assert issubclass(kind, Stored)
        required = {key: None for key, field in kind.model_fields.items() if field.is_required()}
        written = kind.model_construct(**required).model_dump(warnings=False)
        assert set(written) == set(fields), f"Declare the new fields of {name} with `added`."


@pytest.mark.slow
def test_the_release_can_undo_an_apply_from_todays_journal(release, stack, fork_server, tmp_path):
    folder = make_folder(tmp_path / "app", {"a": "1", "gone/b": "1"})
    before = walk(folder)
    services = stack.start("sandbox", "checkpoint")
    workspace = WorkspaceHandle(services, add_resource(services, "app", folder, "copy_on_write"))
    workspace.shell("echo 2 > a; rm -r gone; ln -s a link")
    reviewed = workspace.checkpoint()
    services.stop("sandbox")
    assert fork_server.run_until_fault(
        services, "sandbox", "sandbox.apply.before_applied", lambda: workspace.apply(reviewed)
    )
    with closing(Database(services.database_url("sandbox"))) as database, database.read() as connection:
        release.python(UNDO, connection.scalar(sa.select(applies.c.notes)))
    assert walk(folder, skip=[os.fsencode(each.name) for each in folder.glob(".takeback-*")]) == before


def with_new_field(row):
    return {"work": json.dumps({**json.loads(row.work), "from_the_future": True}).encode()}


def with_new_state(row):
    view = Plan.FromString(row.body)
    view.state = 99
    return {"body": view.SerializeToString()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("newer", "named"), [(with_new_field, "field `from_the_future`"), (with_new_state, "99 of .*Plan.state")]
)
def test_a_newer_replicas_plan_is_refused_by_name_and_holds_up_no_other(stack_on_each_database, tmp_path, newer, named):
    api = PlanApi(stack_on_each_database.start(), tmp_path)
    theirs = api.run()
    ours = api.run(write("a", "1"), profile=api.profile(gates={"execute": 1}))
    is_theirs = plans.c.plan_id == theirs.id
    api.services.stop("plan")
    with closing(Database(api.services.database_url("plan"))) as database:
        with database.write() as connection:
            row = connection.execute(plans.select().where(is_theirs)).one()
            connection.execute(plans.update().where(is_theirs).values(due_time=0, **newer(row)))
            stored = connection.execute(plans.select().where(is_theirs)).one()
        # With one worker, a plan that is started while another runs is queued, and so left to the dispatcher.
        api.services.settings["plan"]["workers"] = 1
        api.services.start("plan")
        running = api.run(sh("sleep 60"), detach=True)
        running.await_running()
        assert ours.execute(detach=True).endswith("queued")
        running.cancel()
        assert ours.settled() == "execute complete"
        with refused("FORMAT_UNKNOWN", named):
            theirs.cancel()
        assert theirs.id in [each.plan_id for each in api.ListPlans().plans]
        with database.read() as connection:
            assert connection.execute(plans.select().where(is_theirs)).one() == stored


def test_notifications_of_new_kinds_wake_waiters_and_leave_the_listener_running(postgres):
    with closing(Database(postgres.new_database())) as database:
        notifier = PlanNotifier(database)

        def wakes(payload):
            with notifier.waiting("plan", every_change=False) as woken:
                with database.write() as connection:
                    for each in ("", payload):
                        connection.execute(sa.select(sa.func.pg_notify("takeback_plans", each)))
                return woken.wait(0.05)

        with notifier.listening():
            eventually(lambda: wakes("other plan output 4096"))
            eventually(lambda: wakes("other plan settled with more words"))
