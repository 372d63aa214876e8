"""Every review shows what Apply writes, with its true authors and counts, and apart from that what it leaves out."""

import os
import sqlite3
from contextlib import closing

import pytest

from takeback.plan.v1.action_pb2 import Action
from takeback_client import AbortedError, steps
from takeback_client.mcp.tools import TOOLS
from tests.support.sandboxes import git, make_folder, walk


def differing(before, after):
    return sorted(
        f"app/{os.fsdecode(path)}" for path in before.keys() | after.keys() if before.get(path) != after.get(path)
    )


def authors_of(cli, plan):
    changes = cli.json("plan", "diff", plan.plan_id)["changes"]
    return {each["path"]: [author["name"] for author in each["authors"]] for each in changes}


@pytest.mark.slow
def test_each_review_lists_what_apply_then_writes(takeback, project, app, cli, page_of):
    make_folder(app / "nested", {"f": "1\n"}, repository=True)
    make_folder(app / "old/repository", {"g": "1\n"}, repository=True)
    make_folder(app, {"cache/build/out": "ignored\n", "cache/kept": "1\n"})
    before = walk(app)
    plan = takeback.open_plan(project)
    committed = plan.shell("cd nested; echo 2 > f; git -c user.name=A -c user.email=a@b commit -qam Inside")
    marked = plan.shell("echo 1 > tool; chmod 4755 tool; chmod g+s main.py", name="mark")
    plan.shell("rm -r old cache")
    assert "existing .git: app/nested/.git/" in committed.notices[0].message
    assert marked.notices[0].paths == [b"main.py", b"tool"]

    diff = cli.json("plan", "diff", plan.plan_id)
    reasons = {each["path"]: each["reason"] for each in diff["left_out"]}
    assert (reasons["app/tool"], reasons["app/main.py"]) == ("setid", "setid")
    assert reasons["app/nested/.git/index"] == "inside_git"
    assert {reasons[f"app/{name}"] for name in ("old", "old/repository", "cache")} == {"folder_not_empty"}
    review = page_of(plan).pane("review")
    asked = cli("plan", "apply", plan.plan_id, status=1)
    told = TOOLS["diff"]().run(takeback, plan)
    assert "Total diff: 4 changes" in review
    for patch, rest in (review.split("Left out"), (asked.out, asked.err), (told.content, told.note)):
        assert "4755" not in patch
        assert ".git" not in patch.replace("--git", "")
        assert "100755" in patch
        assert "setuid or setgid bit of 2 files" in rest
        assert "nested repository's existing .git" in rest

    delivery = plan.apply(diff["checkpoint_id"]).latest.receipt.deliveries[0]
    assert [each["path"] for each in diff["changes"]] == differing(before, walk(app))
    assert (delivery.change_count, delivery.left_out_count) == (4, list(reasons.values()).count("inside_git"))
    assert diff["changes"][-1]["new_entry"]["mode"] == walk(app)[b"tool"][1] == 0o755


def test_a_repository_that_the_plan_made_is_written_unless_a_person_made_one_there(takeback, project, app):
    plan = takeback.open_plan(project)
    plan.shell("git init -q fresh")
    assert plan.shell("git -C fresh config my.setting 1").notices == plan.diff().left_out() == []
    git(app, "init", "-q", "fresh")
    [conflict] = plan.apply().latest.conflicts
    assert conflict.path == b"fresh/.git"
    assert "since the plan began" in conflict.reason


def test_a_review_for_a_branch_lists_what_the_commit_holds(takeback, project, app, cli):
    plan = takeback.open_plan(project)
    plan.shell("mkdir empty deep; echo 1 > deep/key; chmod 600 deep/key util.py; chmod 700 main.py")
    diff = cli.json("plan", "diff", plan.plan_id, "--as-commit")
    assert [each["path"] for each in diff["left_out"]] == ["app/empty", "app/util.py"]
    assert "a commit cannot hold" in cli("plan", "apply", plan.plan_id, "--branch", "work", status=1).err
    assert plan.apply(branch="work").latest.receipt.deliveries[0].change_count == 2
    assert [(each["path"], each["new_entry"]["mode"]) for each in diff["changes"]] == [
        (f"app/{line.split()[-1]}", int(line.split()[1], 8) & 0o777)
        for line in git(app, "diff", "--raw", "main", "work").splitlines()
    ]


def test_nothing_is_left_out_of_a_folder_that_is_worked_on_in_place(takeback, project, app):
    make_folder(app / "nested", {"f": "1\n"}, repository=True)
    plan = takeback.open_plan(project, strategy="snapshot")
    assert plan.shell("mkdir build; touch build/out nested/.git/mine").notices == []
    assert [change.left_out for change in plan.diff().changes()] == [0, 0, 0]


@pytest.mark.slow
def test_authors_are_those_that_blame_names(takeback, project, app, cli, page_of):
    make_folder(app, {f"src/{n:03}.py": "a\n1\n2\n3\nb\n4\n5\n6\nc\n" for n in range(150)})
    plan = takeback.open_plan(project)
    plan.shell("sed -i s/a/A/ src/*", name="format")
    plan.shell("sed -i s/b/B/ src/149.py", name="later")
    regretted = plan.shell("echo more >> src/148.py", name="regretted")
    plan.shell("sed -i /c/d src/147.py", name="remove")
    plan.shell("chmod +x src/146.py; rm src/145.py; printf '\\0' > src/144.py", name="other")
    for number in range(10):
        plan.shell(f"echo {number} >> log; echo {number} > latest", name=f"append {number}")
    takeback.decisions.undo(regretted.decision_id)

    authors = authors_of(cli, plan)
    assert {tuple(authors[f"app/src/{n:03}.py"]) for n in (*range(144), 148)} == {("format",)}
    assert [authors[f"app/src/{n}.py"] for n in (149, 147, 146, 145, 144)] == [
        ["format", "later"],
        ["format", "remove"],
        ["format", "other"],
        ["other"],
        ["other"],
    ]
    for path in ("app/log", "app/latest", "app/src/149.py", "app/src/148.py"):
        assert authors[path] == list(dict.fromkeys(line.decision_name for line in plan.blame(path) if line.decision_id))
    page = page_of(plan)
    assert page.pane("review").count("By format") == 148
    assert "append 8, append 9" in page.pane("review")
    assert "regretted" not in page.pane("review").partition("Total diff")[2]
    assert "This was undone by" in page.decision("regretted")
    assert "# By 5 earlier decisions, append 5 (" in cli("plan", "diff", plan.plan_id, terminal=True).out
    assert "undone" in next(line for line in cli("plan", "tree", plan.plan_id).out.splitlines() if "↶" in line)


def test_authors_are_never_those_of_a_later_state(takeback, project):
    plan = takeback.open_plan(project)
    plan.shell("echo 1 > new")
    review = plan.diff()
    plan.shell("echo 2 > new")
    with pytest.raises(AbortedError, match="moved on"):
        list(review.authors())


def test_no_file_tool_puts_an_ignored_files_content_on_the_page(takeback, project, app, page_of, tmp_path):
    make_folder(app, {".gitignore": ".env\n", ".env": "KEY=private-0\n"})
    (app / "settings").symlink_to(".env")
    plan = takeback.open_plan(project)
    for step in (
        steps.read_file("settings"),
        steps.write_file(".env", "KEY=private-1\n"),
        steps.write_file("nested/../.env", "KEY=private-1\n"),
        steps.edit_file("./.env", "private-1", "private-2"),
        steps.edit_file(".env", "private-9", "private-3"),
        steps.write_file("late.key", "private-4\n"),
        steps.write_file(".gitignore", ".env\n*.key\n"),
        steps.read_file("LICENSE", name="public"),
    ):
        plan.step(step)
    assert "All rights reserved" in page_of(plan).decision("public")
    assert "private-" not in (tmp_path / "page.html").read_text()
    assert "private-2" in page_of(plan, "--include-ignored").pane("review")


def test_statements_are_counted_and_drawn_from_what_they_did(takeback, cli, page_of, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript(
            "CREATE TABLE items (name, price, note); INSERT INTO items VALUES ('tea', 2, 'x'), ('jam', 3, NULL);"
            "CREATE TABLE log AS WITH c(n) AS (SELECT 1 UNION SELECT n + 1 FROM c LIMIT 20000) SELECT n FROM c"
        )
    takeback.resources.add("store", f"sqlite:///{tmp_path}/shop.db")
    plan = takeback.open_plan(takeback.projects.create("store", ["store"]).name)
    for statement in (
        "UPDATE items SET price = price\n+ 10\n- 1\nWHERE name = 'tea'",
        "DROP TABLE log",
        "INSERT INTO items VALUES ('NULL', NULL, NULL)",
        "DELETE FROM items WHERE name = 'jam'",
        "ALTER TABLE items DROP COLUMN note",
    ):
        assert plan.step(steps.sql(statement)).ok
    counts = [tuple(each["row_counts"].values()) for each in cli.json("plan", "diff", plan.plan_id)["changes"]]
    assert counts == [(0, 1, 0), (0, 0, 20_000), (1, 0, 0), (0, 0, 1), (0, 0, 0)]
    page = page_of(plan)
    drawn = cli("plan", "apply", plan.plan_id, status=1).out
    assert "Total diff: 5 changes +2 \u221220002" in page.pane("review")
    assert "name price note updated tea 2 → 11 x" in page.pane("review")
    assert [attributes for _, attributes in page.tags].count({"class": "changed"}) == 2  # The step's, and the total's.
    assert "  ~  'tea'  '2' → '11'  'x'\n" in drawn
    assert "  +  'NULL'  NULL   NULL\n" in drawn
    for text in (page.pane("review"), drawn):
        assert "log: 20,000 rows deleted" in text
        assert "items.note: 1 value lost" in text
    assert "#   | + 10\n#   | - 1\n#   WHERE" in cli("plan", "diff", plan.plan_id).out


def test_a_write_to_an_excluded_path_is_said_at_the_step_and_in_each_review(takeback, app, cli, page_of):
    takeback.resources.add("excluding/app", app, exclude=["out"])
    plan = takeback.open_plan(takeback.projects.create("excluding", ["excluding/app"]).name)
    said = "An excluded path was written, and no rollback or Apply covers it: app/out."
    ran = cli("plan", "step", plan.plan_id, "--name", "move", "--", "sh", "-c", "mkdir out; mv util.py out/")
    assert said in ran.err
    move = list(plan.decisions())[-1]
    assert said in cli("plan", "explain", move.decision_id).out
    assert said in TOOLS["shell"](command="touch out/more").run(takeback, plan).note
    assert plan.shell("echo 1 > new; cat out/*").notices == []

    for arguments in (("diff",), ("diff", "--name-only"), ("apply",)):
        assert said in cli("plan", *arguments, plan.plan_id, status=None).err
    [notice] = cli.json("plan", "diff", plan.plan_id)["notices"]
    assert (notice["kind"], notice["paths"], notice["decision_ids"][0]) == (
        "excluded_written",
        ["out"],
        move.decision_id,
    )
    assert said in TOOLS["diff"]().run(takeback, plan).note
    page = page_of(plan)
    assert f"{said} By move" in page.pane("review")
    assert said in page.decision("move")
    plan.rollback(plan.latest.base_checkpoint_id)
    assert plan.diff().notices == []


def test_a_change_to_a_real_excluded_path_is_still_said_after_a_rollback(takeback, app):
    takeback.resources.add("in-place/app", make_folder(app, {"out/old": "1"}), strategy="snapshot", exclude=["out"])
    plan = takeback.open_plan(takeback.projects.create("in-place", ["in-place/app"]).name)
    removal = plan.shell("rm -r out")
    plan.rollback(plan.latest.base_checkpoint_id)
    [found] = plan.diff().notices
    assert "path was removed" in found.notice.message
    assert found.decision_ids == [removal.decision_id]


def test_a_notice_stays_with_a_kept_step_and_goes_with_an_undone_one(takeback, project):
    script = [steps.write_file("first", "1"), steps.shell("echo 1 > x; ln x y; mkdir build", reads=["LICENSE"])]
    takeback.actions.create(Action(name="link", steps=script))
    plan = takeback.use_action("link", project, automation_profile="trusted")
    first, linked = list(plan.decisions())[-2:]
    takeback.decisions.correct(first.decision_id, "revert", step=steps.write_file("first", "2"))
    kept = takeback.decisions.explain(linked.decision_id).decision.run
    assert kept.kept_from
    assert len(kept.notices) == 2
    assert kept.notices == linked.run.notices
    assert [(found.notice.paths, found.decision_ids) for found in plan.diff().notices] == [
        ([b"x", b"y"], [linked.decision_id])
    ]
    takeback.decisions.undo(linked.decision_id)
    assert plan.diff().notices == []


@pytest.mark.slow
def test_a_decision_with_more_paths_than_the_filter_has_room_for_is_marked(takeback, project, page_of, monkeypatch):
    monkeypatch.setattr("takeback_client.report.page._SEARCH_BYTES", 1000)
    plan = takeback.open_plan(project)
    many = plan.shell("touch $(seq 500)")
    plan.shell("touch one")
    cut = [attributes["href"] for _, attributes in page_of(plan).tags if "data-cut" in attributes]
    assert cut == [f"#d-{many.decision_id}"]
