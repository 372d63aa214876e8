"""A rebase gives a plan with a rehearsal a new copy, and runs its steps again."""

import psycopg
import pytest

from tests.support.plans import eventually, sh, standing, write
from tests.support.rehearsals import PARENTS, Production, add_parent, asked, psql

FAMILY = """
id=$(psql -XAtqc "INSERT INTO parent (name) VALUES ('ours') RETURNING id")
psql -XAtqc "INSERT INTO child VALUES ($id, 'new')" && echo $id > id
"""
NEW_CHILDS_PARENT = "SELECT parent.name FROM child JOIN parent ON id = parent_id WHERE child.name = 'new'"
TEXT = "one\n\n\n\n\ntwo\n"


def seed_time(plan):
    return plan.view.sandboxes[1].seed_time.ToMicroseconds()


def test_a_taken_id_is_a_conflict_and_after_a_rebase_the_child_has_the_right_parent(api, postgres):
    production = Production(api, postgres, {"text": TEXT, "id": ""})
    plan = production.plan()
    for step in (sh(FAMILY, "family"), write("text", TEXT.replace("one", "ours"), "text"), add_parent("mistake")):
        plan.step(step)
    plan.undo("mistake")
    plan.step(psql("SELECT 1 / (3 - count(*)) FROM parent", "fragile"))
    first_seed = seed_time(plan)
    production.run("INSERT INTO parent (name) VALUES ('theirs')")
    (production.folder / "text").write_text(TEXT.replace("two", "theirs"))
    refusal = plan.apply().error
    assert (refusal.reason, refusal.decision_id) == ("APPLY_CONFLICT", plan["family"].decision_id)
    assert "Nothing was written. Run the steps again on a new copy with `takeback plan rebase" in refusal.message

    (production.folder / "id").write_text("theirs")
    rebased = api.RebasePlan(plan_id=plan.id)
    assert standing(rebased.plan) == "execute waiting input"
    correction = rebased.correction
    assert (plan.names(correction.rerun), plan.names(correction.kept)) == (["family", "fragile"], ["text"])
    overwritten, failing = rebased.plan.warnings
    assert ("app/id" in overwritten, '"fragile"' in failing) == (True, True)
    second_seed = seed_time(plan)
    assert second_seed > first_seed

    redo = plan.rollback(correction.saved_checkpoint_id).saved_checkpoint_id
    assert (seed_time(plan), plan.view.warnings, asked(plan)) == (first_seed, [], ["old", "ours"])
    plan.rollback(redo)
    assert seed_time(plan) == second_seed
    assert standing(plan.apply()) == "apply applied"
    assert production.run(NEW_CHILDS_PARENT) == ["ours"]
    assert production.run(PARENTS) == ["old", "theirs", "ours"]
    assert (production.folder / "text").read_text() == "ours\n\n\n\n\ntheirs\n"
    assert (production.folder / "id").read_text() == "3\n"


@pytest.mark.slow
def test_work_that_cannot_run_again_is_merged_and_statements_that_no_longer_fit_block_apply(api, postgres):
    production = Production(api, postgres, {"text": TEXT})
    plan = production.plan()
    for command in ("psql -XAtqc \"UPDATE child SET name = 'typed'\"", FAMILY):
        plan.send(plan.start(sh(f"read line; {command}", stdin=True)), data=b"\n")
        plan.settled()
    plan.step(write("text", "ours\n"))
    plan.step(add_parent("later"))
    production.run("INSERT INTO parent (name) VALUES ('theirs')")
    (production.folder / "text").write_text("theirs\n")

    text, statements = sorted(plan.rebase().conflicts, key=lambda each: each.resource)
    assert (text.path, statements.resource) == (b"text", "db")
    assert (plan.files()["id"], "<<<<<<< plan" in plan.files()["text"]) == ("2\n", True)
    plan.step(write("text", "both\n"))
    plan.step(sh(FAMILY))
    assert "all statements of its step are left out" in plan.apply().error.message
    assert standing(plan.apply(accept_unmarked_conflicts=True)) == "apply applied"
    assert production.run(PARENTS) == ["old", "theirs", "later", "ours"]
    assert production.run("SELECT name FROM child ORDER BY 1") == ["new", "typed", "typed", "typed"]


@pytest.mark.slow
def test_the_next_worker_finishes_the_rebase_of_a_script_that_was_rolled_back(own_api, fork_server, postgres):
    production = Production(own_api, postgres)
    plan = production.plan(write("a", "1", "a"), add_parent("one"), add_parent("two"))
    plan.rollback(plan["one"].run.after_checkpoint_id)
    plan.undo("a")
    production.run("INSERT INTO parent (name) VALUES ('theirs')")
    own_api.services.stop("plan")
    assert fork_server.run_until_fault(own_api.services, "plan", "plan.rebase.written", plan.rebase)
    own_api.services.start("plan")
    assert plan.settled() == "execute waiting rolled_back"
    assert [each.name for each in plan.steps()] == ["one"]
    assert plan.execute() == "execute complete"
    assert (asked(plan), plan.files()) == (["old", "theirs", "one", "two"], {})
    plan.cancel()


@pytest.mark.slow
def test_a_cancel_ends_the_copying(api, postgres):
    production = Production(api, postgres)
    readers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
    with psycopg.connect(production.url) as other:
        other.execute("LOCK TABLE child")
        plan = production.plan(detach=True)
        eventually(lambda: any(each.message.startswith("Copying") for each in plan.events("progress")))
        eventually(lambda: production.run(readers) == [1])
        assert plan.cancel() == "execute cancelled"
    eventually(lambda: production.run(readers) == [0])
    assert not plan.checkpoints()
