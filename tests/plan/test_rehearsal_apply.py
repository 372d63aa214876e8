"""Applying a plan that has a rehearsal: in parts, with drift, and in phases."""

import psycopg
import pytest

from tests.support.plans import PlanHandle, refused, standing, write
from tests.support.rehearsals import PARENTS, Production, add_parent, asked, psql

INDEXES = "SELECT indexname FROM pg_indexes WHERE indexname = 'by_name'"


def part(plan, path, **more):
    return plan.api.ApplyPlanPart(plan_id=plan.id, head=True, selection={"paths": [path.encode()]}, **more)


@pytest.mark.slow
def test_statements_are_applied_once_and_the_copy_keeps_them(api, postgres):
    production = Production(api, postgres)
    rule = {"name": "rule", "command": f"psql -XAtc '{PARENTS}' > seen", "time": "CHECK_TIME_BEFORE_APPLY"}
    plan = production.plan(invariants=[rule])
    for step in (write("a", "1"), write("b", "1"), add_parent("one")):
        plan.step(step)
    files = part(plan, "app/a").receipt
    assert production.run(PARENTS) == ["old"]
    assert part(plan, "db").plan.error.message == ""
    assert production.run(PARENTS) == asked(plan) == ["old", "one"]
    with refused("NOT_UNDOABLE", "are applied"):
        plan.undo("one")

    plan.step(add_parent("two"))
    assert plan.names(api.RebasePlan(plan_id=plan.id).correction.rerun)[-1:] == ["two"]
    reviewed = plan.view.head_checkpoint_id
    assert plan.step(psql("CREATE DATABASE for_tests")).run.changed_path_count == 0
    assert standing(plan.apply(checkpoint_id=reviewed)) == "apply applied"
    assert production.run(PARENTS) == ["old", "one", "two"]
    assert sorted(path.name for path in production.folder.iterdir()) == ["a", "b"]
    with refused("NOT_REVERTIBLE", "SQL has no inverse"):
        plan.revert()
    plan.revert(apply_id=files.apply_id).apply()
    assert [path.name for path in production.folder.iterdir()] == ["b"]
    assert production.run(PARENTS) == ["old", "one", "two"]


def test_an_apply_in_phases_needs_leave_says_how_far_it_got_and_goes_on_from_there(api, postgres):
    production = Production(api, postgres, strategy="auto")
    index = psql("CREATE INDEX CONCURRENTLY by_name ON child (name)")
    update = psql("SET lock_timeout = '1ms'; UPDATE parent SET name = 'new'")
    action = api.action(index, update, write("a", "1"))
    request = {"projects": [production.project], "automation_profile": "ci", "strategy": "STRATEGY_REHEARSAL"}
    plan = PlanHandle(api, api.CreatePlan(action=action, **request).plan.plan_id, production.project, production.folder)
    assert plan.standing == "execute complete"
    assert "apply it with `in_phases`" in plan.view.warnings[-1]
    assert plan.apply().error.reason == "NEEDS_PHASES"
    assert part(plan, "db").plan.error.reason == "NEEDS_PHASES"
    assert production.run(INDEXES) == []

    production.run("INSERT INTO parent (name) VALUES ('theirs')")
    stopped = plan.apply(in_phases=True)
    assert (stopped.apply_phases.committed, stopped.apply_phases.count) == (1, 2)
    assert (production.run(INDEXES), list(production.folder.iterdir())) == (["by_name"], [])
    for words in ("committed 1 of 2 phases", "goes on from there", "plan rebase", "allow_drift_percent"):
        assert words in stopped.error.message
    assert "othing was written" not in stopped.error.message

    fork = plan.fork(plan.view.head_checkpoint_id)
    assert "stays written" in fork.rollback(plan.view.base_checkpoint_id).plan.warnings[-1]
    fork.cancel()
    assert "1 of 2 phases" in fork.events()[-1].message

    with psycopg.connect(production.url) as other:
        other.execute("LOCK TABLE parent IN SHARE MODE")
        message = plan.apply(in_phases=True, allow_drift_percent=100).error.message
    assert message.endswith("Apply again once that has ended.")

    applied = plan.apply(in_phases=True, allow_drift_percent=100)
    assert (standing(applied), applied.HasField("apply_phases"), applied.warnings) == ("apply applied", False, [])
    assert production.run(PARENTS) == ["new", "new"]
    assert standing(plan.apply()) == "apply applied"


@pytest.mark.slow
def test_a_phase_that_is_committed_is_never_repeated_by_running_its_step_again(api, postgres):
    production = Production(api, postgres)
    plan = production.plan()
    index = psql("CREATE UNIQUE INDEX CONCURRENTLY by_name ON child (name)", "index")
    for step in (write("a", "1", "a"), psql("UPDATE parent SET name = name || '!'", "shout"), index):
        plan.step(step)
    production.run("INSERT INTO child VALUES (1, 'a')")
    assert plan.apply(in_phases=True).apply_phases.committed == 1
    production.run("DELETE FROM child")

    for each in (plan, plan.fork(plan.view.head_checkpoint_id)):
        with refused("NOT_REBASABLE", "a second time"):
            each.rebase()
    api.UndoDecision(decision_id=plan["a"].decision_id, replay=True)
    assert "might repeat them" in plan.apply(in_phases=True).error.message

    plan.undo("index")
    plan.undo("shout")
    plan.rebase()
    plan.step(index)
    assert standing(plan.apply(in_phases=True)) == "apply applied"
    assert (production.run(PARENTS), production.run(INDEXES)) == (["old!"], ["by_name"])


@pytest.mark.slow
def test_no_rebase_is_promised_to_help_with_a_held_lock_or_a_random_value(api, postgres):
    production = Production(api, postgres)
    plan = production.plan()
    plan.step(psql("SELECT pg_try_advisory_lock(1); UPDATE parent SET name = md5(random()::text) RETURNING name"))
    plan.step(psql(f"INSERT INTO parent (name) VALUES ('{asked(plan)[0]}')"))
    with psycopg.connect(production.url) as other:
        other.execute("SELECT pg_advisory_xact_lock(1)")
        assert plan.apply().error.message.endswith("Apply again once that has ended.")
    assert plan.apply().error.message.endswith("do the work in one SQL statement.")
