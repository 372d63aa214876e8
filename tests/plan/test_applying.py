import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from takeback_plan.runtime.lease import PlanLease
from takeback_shared.db.database import Database
from tests.support.plans import eventually, refused, sh, sql, standing, status, write
from tests.support.sandboxes import FILE_STRATEGIES, git, walk

LINES = "".join(f"{n}\n" for n in range(1, 21))


def test_a_conflict_writes_nothing_and_keeps_the_sandbox(api):
    plan = api.run(sh("sed -i 20cours f; touch new"), files={"f": LINES})
    (plan.folder / "f").write_text(LINES.replace("20", "theirs"))
    before = walk(plan.folder)
    view = plan.apply()
    assert standing(view) == "apply constrained"
    assert [each.path for each in view.conflicts] == [b"f"]
    assert "app/f" in view.error.message
    assert walk(plan.folder) == before
    assert "new" in plan.files()
    (plan.folder / "f").write_text("theirs" + LINES[1:])
    assert standing(plan.apply()) == "apply applied"
    assert (plan.folder / "f").read_text() == "theirs" + LINES[1:].replace("20", "ours")


def test_a_step_between_review_and_apply_is_refused(api):
    plan = api.run(write("a", "1"))
    reviewed = plan.view.head_checkpoint_id
    plan.step("touch b")
    with refused("PLAN_MOVED", "plan diff"):
        plan.apply(checkpoint_id=reviewed)
    assert plan.standing == "execute complete"
    assert walk(plan.folder) == {}
    again = plan.view.head_checkpoint_id
    plan.checkpoint()
    assert plan.apply(checkpoint_id=again).receipt.checkpoint_id == again
    with refused("PLAN_MOVED"):
        plan.apply(checkpoint_id=reviewed)


def test_two_applies_at_once_write_once_and_two_plans_take_turns(api):
    first = api.run(sh("sed -i 1cfirst f"), files={"f": LINES})
    second = api.run(sh("echo second >> f"), on=(first.project, first.folder))
    with ThreadPoolExecutor(4) as pool:
        views = list(pool.map(lambda plan: plan.apply(), [first, second, first, second]))
    assert [each.receipt for each in views[:2]] == [each.receipt for each in views[2:]]
    assert (first.folder / "f").read_text() == "first" + LINES[1:] + "second\n"
    assert len(first.events("applied")) == 1
    assert api.ExecutePlan(plan_id=first.id).nothing_to_do is True


def test_rolling_back_one_plan_leaves_another_on_the_resource_alone(api):
    first = api.run(write("a", "1"))
    second = api.run(write("b", "1"), on=(first.project, first.folder))
    first.rollback(first.view.base_checkpoint_id)
    assert first.files() == {}
    assert second.files() == {"b": "1"}


@pytest.mark.slow
def test_commands_run_again_on_the_merged_result_where_the_resource_has_moved(api):
    rule = {"name": "not-both", "command": "! test -e ours -a -e theirs", "time": "CHECK_TIME_BEFORE_APPLY"}
    plan = api.run(
        sh("touch ours; echo 1 > cache"), files={".gitignore": "cache\n"}, strategy="git_worktree", invariants=[rule]
    )
    (plan.folder / "ours").write_text("clash")
    assert plan.apply().error.reason == "APPLY_CONFLICT"
    (plan.folder / "ours").rename(plan.folder / "theirs")
    error = plan.apply().error
    assert (error.reason, error.verdicts[0].invariant) == ("INVARIANT_VIOLATED", "not-both")
    assert "merged result" in error.message
    assert (plan.folder / "ours").exists() is False
    (plan.folder / "theirs").rename(plan.folder / "cache")
    assert standing(plan.apply()) == "apply applied"
    assert (plan.folder / "cache").read_text() == "clash"


@pytest.mark.slow
def test_commands_run_on_what_a_branch_will_hold(api):
    rule = {"name": "fits", "command": "test -e needed -a ! -e clash", "time": "CHECK_TIME_BEFORE_APPLY"}
    project, folder = api.project({"f": "1"}, "git_worktree")
    for name in ("needed", "draft"):
        (folder / name).write_text("uncommitted")
    plan = api.run(write("ours", "1"), on=(project, folder), invariants=[rule])

    def after_committing(*change):
        git(folder, *change)
        git(folder, "commit", "--allow-empty", "-m", "Theirs")
        return plan.apply(branch="work")

    assert "merged result" in plan.apply(branch="work").error.message
    (folder / "clash").write_text("")
    assert after_committing("add", "needed", "clash").error.reason == "INVARIANT_VIOLATED"
    assert standing(after_committing("rm", "clash")) == "apply applied"
    assert plan.apply(branch="work").receipt.deliveries[0].branch == "work"
    assert (folder / "draft").exists() is True
    with refused("ALREADY_APPLIED", "plan fork"):
        plan.apply(branch="other")


@pytest.mark.slow
def test_a_branch_that_conflicts_is_told_what_would_help(api):
    project, folder = api.project({"f": "1\n"}, "git_worktree")
    (folder / "f").write_text("2\n")
    rule = {"name": "any", "command": "true", "time": "CHECK_TIME_BEFORE_APPLY"}
    plan = api.run(write("f", "3\n"), on=(project, folder), invariants=[rule])
    assert "commit what the plan builds on" in plan.apply(branch="work").error.message
    git(folder, "commit", "-am", "Theirs")
    assert plan.apply(branch="main").error.message.endswith("Fix that, then apply again.")
    assert ["merged" in each.message for each in plan.events("rules_checked")] == [False, False]


@pytest.mark.slow
def test_a_resource_that_moves_during_every_check_constrains_the_apply(api, monkeypatch, tmp_path):
    with closing(sqlite3.connect(tmp_path / "user_database.db")) as database:
        database.execute("CREATE TABLE t (n)")
    rule = {"name": "any", "command": "true", "time": "CHECK_TIME_BEFORE_APPLY"}
    steps = write("ours", "1"), sql("INSERT INTO t VALUES (1)")
    plan = api.run(*steps, database=f"sqlite:///{tmp_path}/user_database.db", invariants=[rule])

    def someone_writes(_lease, progress):
        if progress.startswith("Checking"):
            (plan.folder / str(len(walk(plan.folder)))).touch()

    with monkeypatch.context() as patch:
        patch.setattr(PlanLease, "report", someone_writes)
        assert plan.apply().error.reason == "RESOURCE_KEEPS_MOVING"
    assert len(walk(plan.folder)) == 4
    assert b"ours" not in walk(plan.folder)
    assert [each.change_count for each in plan.apply().receipt.deliveries] == [1, 1]


def test_a_before_apply_rule_can_be_mended_with_a_step(api):
    plan = api.run(
        sh("true"), invariants=[{"name": "docs", "command": "test -e docs", "time": "CHECK_TIME_BEFORE_APPLY"}]
    )
    assert standing(plan.apply()) == "apply constrained"
    plan.step("touch docs")
    assert plan.standing == "execute complete"
    assert standing(plan.apply()) == "apply applied"
    assert [each.verdicts[0].blocking for each in plan.events("rules_checked")] == [True, False]


def test_an_apply_that_the_sandbox_refuses_is_constrained(api):
    plan = api.run(write("a", "1"), strategy="git_worktree")
    assert standing(plan.apply(branch="main")) == "apply constrained"
    assert plan.cancel() == "apply cancelled"


@pytest.mark.slow
def test_retention_leaves_a_plan_that_awaits_review_and_takes_one_that_ended(own_api):
    waiting = own_api.run(write("a", "1"))
    ended = own_api.run(write("b", "1"))
    own_api.services.stop("checkpoint")
    assert ended.cancel() == "execute cancelled"
    own_api.services.start("checkpoint")
    own_api.services.restart("plan")
    kept = waiting.checkpoints()
    eventually(lambda: own_api.Prune(retention={}, grace={}).checkpoints_deleted)
    assert waiting.checkpoints() == kept
    assert ended.checkpoints() == []
    assert standing(waiting.apply()) == "apply applied"


@pytest.fixture
def user_database(new_database_url):
    url = new_database_url("users")

    def run(statement):
        # No connection stays open: the sandbox service's own copy of SQLite cannot see this process's locks.
        with closing(Database(url)) as database, database.write() as connection:
            result = connection.execute(sa.text(statement))
            return [tuple(row) for row in result] if result.returns_rows else None

    run("CREATE TABLE items (id INTEGER PRIMARY KEY, state TEXT)")
    run("INSERT INTO items VALUES (1, 'old'), (2, 'other')")
    run.url = url
    run.is_sqlite = url.startswith("sqlite")
    return run


def test_a_file_and_a_table_roll_back_and_apply_together(api, user_database):
    plan = api.run(files={"a": "1"}, database=user_database.url)
    plan.step(write("a", "2"))
    plan.step(sql("DROP TABLE items", "drop"))
    with refused("NOT_UNDOABLE", "SQL"):
        plan.undo("drop")
    plan.rollback(plan.view.base_checkpoint_id)
    assert plan.files() == {"a": "1"}
    assert b"other" in plan.step(sql("SELECT * FROM items")).output
    plan.step(write("a", "3"))
    plan.step(sql("DELETE FROM items WHERE id = 1"))
    assert len(user_database("SELECT * FROM items")) == 2
    assert standing(plan.apply()) == "apply applied"
    assert user_database("SELECT id FROM items") == [(2,)]
    assert (plan.folder / "a").read_text() == "3"
    with refused("NOT_REVERTIBLE"):
        plan.revert()


def test_an_update_that_would_hit_other_rows_is_a_conflict(api, user_database):
    steps = write("a", "1", "file"), sql("UPDATE items SET state = 'new' WHERE state = 'old'", "update")
    plan = api.run(*steps, database=user_database.url)
    assert plan.names(plan.correct("file", write("a", "2")).rerun) == ["update"]
    user_database("UPDATE items SET state = CASE id WHEN 1 THEN 'other' ELSE 'old' END")
    assert standing(plan.apply()) == "apply constrained"
    assert walk(plan.folder) == {}
    assert user_database("SELECT state FROM items ORDER BY id") == [("other",), ("old",)]
    assert plan.view.error.decision_id == plan["update"].decision_id
    plan.correct("update", steps[1])
    assert standing(plan.apply()) == "apply applied"
    assert user_database("SELECT state FROM items ORDER BY id") == [("other",), ("new",)]


def test_generated_values_apply_once_and_a_deferred_key_is_found_first(api, user_database):
    serial, volatile = ("INTEGER", "(random())") if user_database.is_sqlite else ("SERIAL", "gen_random_uuid()")
    user_database(
        f"CREATE TABLE notes (id {serial} PRIMARY KEY, at TIMESTAMP DEFAULT CURRENT_TIMESTAMP, "
        f"tag TEXT DEFAULT {volatile}, item INTEGER REFERENCES items DEFERRABLE INITIALLY DEFERRED)"
    )
    plan = api.run(write("a", "1"), sql("INSERT INTO notes (item) VALUES (9)", "insert"), database=user_database.url)
    assert standing(plan.apply()) == "apply constrained"
    assert walk(plan.folder) == {}
    plan.correct("insert", sql("INSERT INTO notes (item) VALUES (1)"))
    assert standing(plan.apply()) == "apply applied"
    assert user_database("SELECT item FROM notes") == [(1,)]


def test_a_step_of_several_statements_is_corrected_and_applied_as_one(api, user_database):
    script = "BEGIN; CREATE TABLE tags (name text); INSERT INTO tags VALUES ('{}'); COMMIT"
    plan = api.run(
        sql(script.format("old"), "tags"), sql("UPDATE tags SET name = upper(name)"), database=user_database.url
    )
    plan.correct("tags", sql(script.format("a'), ('b") + "; DELETE FROM tags WHERE name = 'a'"))
    assert standing(plan.apply()) == "apply applied"
    assert user_database("SELECT name FROM tags") == [("B",)]


def test_a_sql_rule_names_the_rows_that_break_it(api, user_database):
    plan = api.run(
        database=user_database.url, invariants=[{"name": "known", "sql": "SELECT id FROM items WHERE state = '?'"}]
    )
    decision = plan.step(sql("UPDATE items SET state = '?' WHERE id = 2"))
    assert status(decision) == "reverted"
    assert decision.run.verdicts[0].rows.rows[0].cells[0].text == "2"
    assert plan.step(sql("COMMIT")).run.error.reason == "SQL_REFUSED"
    assert plan.cancel() == "execute cancelled"


def test_an_apply_with_options_that_do_not_fit_writes_nothing_and_can_be_repeated(api):
    plan = api.run(write("a", "1"), strategy="git_worktree")
    assert standing(plan.apply(branch="not..valid")) == "apply constrained"
    assert walk(plan.folder) == {}
    assert standing(plan.apply()) == "apply applied"


@pytest.mark.parametrize("strategy", FILE_STRATEGIES)
def test_binary_empty_and_hidden_files_arrive_as_they_were_reviewed(api, strategy):
    plan = api.run(sh(r"printf '\0\377' > binary; : > empty; mkdir .ci; echo 1 > .ci/run"), strategy=strategy)
    reviewed = {"from_checkpoint_id": plan.view.base_checkpoint_id, "to_checkpoint_id": plan.view.head_checkpoint_id}
    plan.apply()
    assert [each.path for each in api.ListChanges(**reviewed).changes] == sorted(walk(plan.folder))
    contents = [(plan.folder / name).read_bytes() for name in ("binary", "empty", ".ci/run")]
    assert (plan.standing, contents) == ("apply applied", [b"\0\xff", b"", b"1\n"])
