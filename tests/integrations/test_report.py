"""What the review page says. `in_browser.py` tests how it behaves."""

import re
import shlex
import sqlite3

import pytest

from takeback.invariant.v1.invariant_pb2 import CHECK_TIME_BEFORE_APPLY, Invariant
from takeback.plan.v1.action_pb2 import Action
from takeback.plan.v1.plan_pb2 import Plan
from takeback.plan.v1.profile_pb2 import Gates, Guards, Limits, Profile
from takeback_client import steps
from takeback_client.report import gather
from takeback_client.report.alerts import alerts_for
from tests.integrations.parsed_page import ParsedPage
from tests.integrations.plans import HOSTILE_SHOWN, eventful_plan, hostile_plan


@pytest.mark.slow
def test_it_shows_the_tree_each_decision_and_the_total_diff(takeback, project, page_of):
    page = page_of(eventful_plan(takeback, project))
    assert [(level, page.pane(pane).split()[0]) for level, pane in page.rows[-6:]] == [
        (3, "triple"),
        (3, "relicense"),
        (3, "Taken"),
        (4, "detour"),
        (4, "further"),
        (3, "note"),
    ]
    triple = page.decision("triple")
    relicense = page.decision("relicense")
    for part in ("Command sed -i", "Output tripled", "Verdicts passed", "return 2 * n return 3 * n"):
        assert part in triple
    for part in ("violated rule keep-licence was broken", "Changes, which were put back", "mine"):
        assert part in relicense
    assert "This was taken back" in page.decision("detour")
    assert "wrong way" in page.decision("detour")

    review = page.pane("review")
    for part in (
        "Total diff: 2 changes +2 \u22121",
        "app/util.py modified +1 \u22121 By triple",
        "Reverted by a rule: relicense",
        "Failed an informational rule, and the changes stay: note",
        "2 changes to paths that git ignores, which Apply writes only with --include-ignored app/build app/build/cache",
    ):
        assert part in review
    assert "detour" not in review
    assert "violated after 1 decision" in page.pane("profile")
    assert "tester Rolled back" in page.pane("history")


@pytest.mark.slow
def test_its_command_applies_what_it_shows_and_nothing_later(takeback, project, page_of, cli, app):
    def command(page):
        return shlex.split(re.search(r"takeback (plan apply .*?) Copy", page.pane("review"))[1])

    plan = takeback.open_plan(project)
    plan.step(steps.write_file("build/out", "ignored\n"))
    stale = command(page_of(plan))
    plan.step(steps.write_file("late", "unreviewed\n"))
    assert "moved" in cli.refusal(*stale)
    page = page_of(plan, "--include-ignored")
    assert "app/build/out added" in page.pane("review")
    cli(*command(page))
    assert (app / "build/out").read_text() == "ignored\n"
    applied = page_of(plan).pane("review")
    assert "by tester Wrote 3 changes to app" in applied
    assert "plan apply" not in applied


def test_it_shows_the_frozen_profile_and_a_step_that_waits(takeback, project, page_of):
    profile = Profile(
        name="careful",
        gates=Gates(decision=0.8, fix=0),
        limits=Limits(max_decisions=9),
        guards=Guards(deny_tools=["sql"]),
    )
    takeback.profiles.create(profile)
    plan = takeback.open_plan(project, automation_profile="careful")
    takeback.profiles.create(Profile(name="careful", gates=Gates(decision=0)), update=True)
    plan.step(steps.write_file("new", "proposed text", name="propose"))
    page = page_of(plan)
    for part in (
        "decision 0.8 Asks when",
        "fix 0 Always passes",
        "apply 1 Always asks",
        "max_decisions 9",
        "tools sql",
    ):
        assert part in page.pane("profile")
    assert "Waiting for approval: propose" in page.pane("review")
    assert "plan apply" not in page.pane("review")
    assert "Content proposed text" in page.decision("propose")


def test_it_warns_of_what_a_diff_cannot_show(takeback, project, page_of):
    plan = takeback.open_plan(project, automation_profile="auto", strategy="snapshot")
    plan.shell("true", name="online", network=True)
    plan.rollback(plan.latest.base_checkpoint_id)
    plan.shell("ln -s ../elsewhere half; exit 3", name="halfway")
    plan.shell("exit 4", name="hopeless")
    review = page_of(plan).pane("review")
    for part in ("app in place", "no rollback undoes: online", "changes stay: halfway", "left no change: hopeless"):
        assert part in review
    assert "app/half added symlink" in review


def test_it_passes_on_the_plans_own_warnings_the_gravest_first(takeback, project):
    report = gather.gather(takeback, takeback.open_plan(project))
    assert alerts_for(report) == []
    report.plan.MergeFrom(Plan(warnings=["No profile resolved."], unconfined=True))
    unconfined, warning = alerts_for(report)
    assert unconfined.tone == "bad"
    assert "unconfined" in unconfined.text
    assert warning.text == "No profile resolved."


def test_it_shows_rows_and_why_apply_was_refused(takeback, page_of, tmp_path):
    with sqlite3.connect(tmp_path / "shop.db") as database:
        database.executescript("CREATE TABLE items (name TEXT, price); INSERT INTO items VALUES ('<b>tea', 2)")
    database.close()
    takeback.resources.add("db", f"sqlite:///{tmp_path}/shop.db")
    takeback.projects.create("shop", ["db"])
    rule = Invariant(name="priced", sql="SELECT * FROM items WHERE price IS NULL", time=CHECK_TIME_BEFORE_APPLY)
    plan = takeback.open_plan("shop", invariants=[rule])
    plan.step(steps.sql("UPDATE items SET price = NULL"))
    assert plan.apply().state == "constrained"
    page = page_of(plan)
    assert "db: statement 1 +1 \u22121" in page.pane("review")
    assert "Verdicts that stopped Apply violated" in page.pane("review")
    assert "name price <b>tea NULL" in page.pane("review")
    assert "The last check before Apply" in page.pane("profile")


def test_it_shows_a_plan_before_it_runs_after_a_correction_and_in_conflict(takeback, project, page_of, app):
    script = [steps.write_file("util.py", "first\n", name="one"), steps.write_file("other", "x", name="two")]
    takeback.actions.create(Action(name="two-steps", steps=script))
    plan = takeback.use_action("two-steps", project)
    assert "The plan has not run yet." in page_of(plan).pane("review")
    plan.execute()
    one = next(decision for decision in plan.decisions() if decision.name == "one")
    takeback.decisions.correct(one.decision_id, "revert", step=steps.write_file("util.py", "second\n", name="better"))
    (app / "util.py").write_text("theirs\n")
    plan.apply()
    page = page_of(plan)
    assert [page.pane(pane).split()[0] for _, pane in page.rows[-4:]] == ["Taken", "one", "better", "two"]
    assert "Corrects one" in page.decision("better")
    assert "kept, without running it again" in page.decision("two")
    assert "Conflicts app/util.py changed on both sides" in page.pane("review")


def test_text_from_a_plan_stays_text(takeback, project, page_of, tmp_path):
    page = page_of(hostile_plan(takeback, project))
    tags = [tag for tag, _ in page.tags]
    assert tags.count("script") == 1
    assert tags.count("style") == 1
    assert tags.count("img") == 0
    assert [name for _, attributes in page.tags for name in attributes if name.startswith(("on", "src", "style"))] == []
    assert all(attributes["href"].startswith("#") for _, attributes in page.tags if "href" in attributes)
    assert f"Output {HOSTILE_SHOWN}\\x00" in page.decision("print")
    assert f"{HOSTILE_SHOWN}\\xff" in page.pane("review")
    assert not re.search("[\0\x1b\u202e\u200b]", (tmp_path / "page.html").read_text())


@pytest.mark.slow
def test_what_does_not_fit_is_said_to_be_missing(takeback, project, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(gather, "_TOTAL_DIFF_BYTES", 2000)
    plan = takeback.open_plan(project)
    plan.shell("seq 100000 | tee a; touch b c d e f g", name="much")
    done = cli("plan", "report", plan.plan_id, "-o", tmp_path / "page.html", "--format", "json")
    assert '"whole_diff": false' in done.out
    assert "too large for the page" in done.err
    page = ParsedPage((tmp_path / "page.html").read_text())
    for part in (
        "too large to show in full",
        "7 changes +100000",
        "app/a added cut short",
        "Not shown: 2 more changes",
    ):
        assert part in page.pane("review")
    assert re.search(r"Output 1 2 3 .* bytes left out …\] .* 99999 100000 ", page.decision("much"))


def test_a_plan_that_moves_while_it_is_read_is_marked(takeback, project, page_of, monkeypatch):
    plan = takeback.open_plan(project)
    events = type(plan).events

    def step_then_list_events(self):
        plan.shell("touch late")
        return events(self)

    monkeypatch.setattr(type(plan), "events", step_then_list_events)
    review = page_of(plan).pane("review")
    assert "still moving" in review
    assert "Total diff: 0 changes" in review


def test_bad_input_gets_one_line_and_keeps_the_old_page(takeback, project, cli, tmp_path):
    (tmp_path / "page.html").write_text("old")
    assert "no plan" in cli.refusal("plan", "report", "ZZZZ", "--output", tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text() == "old"
    plan_id = takeback.open_plan(project).plan_id
    assert "No such file" in cli.refusal("plan", "report", plan_id, "--output", tmp_path / "missing/page.html")
    assert "is a directory" in cli.refusal("plan", "report", plan_id, "--output", tmp_path, status=2)
