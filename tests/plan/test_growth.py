"""Work on a long plan follows the job. These count calls and rows, not time."""

import logging
import random
import re
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from takeback.type.v1.change_pb2 import LAYOUT_FILES, Change, Entry
from takeback.type.v1.step_pb2 import Step
from takeback_plan.clients import ServiceClients
from takeback_plan.domain import authorship
from takeback_plan.domain.drift import Drift
from takeback_plan.domain.footprints import Footprint
from takeback_sandbox.files.index import Index
from tests.checkpoint.driver import record_calls
from tests.support.plans import refused, sh, write
from tests.support.sqlite_trace import traced_statements

RULE = {"name": "small", "text": "Small", "cel": "total.paths < 9"}


@pytest.fixture
def work(monkeypatch):
    """Counts the changes that the plan service fetches and compares, and the files that it reads."""
    done = Counter()
    changes = ServiceClients.changes
    read = ServiceClients.read
    meets = Footprint._is_affected_by

    def fetching(*arguments, **options):
        for change in changes(*arguments, **options):
            done["fetched"] += 1
            yield change

    monkeypatch.setattr(ServiceClients, "changes", fetching)
    monkeypatch.setattr(ServiceClients, "read", lambda *given: done.update(["read"]) or read(*given))
    monkeypatch.setattr(Footprint, "_is_affected_by", lambda *given: done.update(["compared"]) or meets(*given))
    return done


@pytest.mark.slow
def test_a_wide_correction_is_listed_once_and_not_for_each_later_step(api, work):
    later = [write(f"note{n}", "x") if n % 2 else sh(f"echo {n} >> log", reads=["log"]) for n in range(8)]
    affected = [sh("cat made/7 > copy", "copy", reads=["made/7"]), sh("cat copy > last", "last", reads=["copy"])]
    make = "mkdir made; for n in $(seq 300); do echo {} > made/$n; done"
    plan = api.run(sh(make.format("old"), "make"), *later[:4], affected[0], *later[4:], affected[1])
    for dry_run in (True, False):
        work.clear()
        correction = plan.correct("make", sh(make.format("new")), dry_run=dry_run)
        assert len(correction.kept) == 8
        assert plan.names(correction.rerun) == ["copy", "last"]
        assert work["compared"] < 10
    assert 300 < work["fetched"] < 350
    assert plan.files()["last"] == "new\n"


def test_a_step_that_is_added_to_a_finished_script_costs_no_scan_until_apply(api, monkeypatch):
    scans = record_calls(monkeypatch, Index, "scan")
    plan = api.run(write("a", "1"))
    scans.clear()
    plan.step("echo 2 > a")
    assert plan.standing == "execute complete"
    assert not scans
    plan.apply()
    assert scans


def test_apply_refuses_a_write_that_the_journal_missed_after_an_added_step(api):
    plan = api.run(write("a", "1"), files={"b": "old"})
    plan.step("echo 2 > a")
    reviewed = plan.view.head_checkpoint_id
    unwatched = api.folder / "unwatched"
    unwatched.hardlink_to(api.services.home / "sandbox/workspaces" / plan.id / "sandboxes/app/files/b")
    unwatched.write_text("new")
    with refused("PLAN_MOVED"):
        plan.apply(checkpoint_id=reviewed)
    assert (plan.folder / "b").read_text() == "old"


def test_the_pages_of_a_blame_read_the_versions_once(api, work):
    plan = api.run(*(sh(f"seq 4 >> log; echo {name} >> log", name) for name in "abc"))
    lines = []
    token = ""
    while token or not lines:
        page = api.BlameFile(plan_id=plan.id, path=b"log", page_size=2, page_token=token)
        lines = [*lines, *page.lines]
        token = page.next_page_token
    assert "".join(line.decision_name for line in lines) == "aaaaabbbbbccccc"
    assert work["read"] == 3


def test_blame_splits_only_the_lines_that_differ(monkeypatch):
    file = authorship.Authorship()
    text = b"line\n" * 1000
    split = []
    real = authorship.split_lines
    file.rewrite(text + b"middle\n" + text, "first")
    monkeypatch.setattr(authorship, "split_lines", lambda content: split.append(content) or real(content))
    file.rewrite(text + b"muddle\n" + text, "second")
    assert split == [b"middle\n", b"muddle\n"]
    assert file.authors == ["first"] * 1000 + ["second"] + ["first"] * 1000


def test_a_line_keeps_its_author_only_if_it_is_the_same_line():
    chance = random.Random(1)
    file = authorship.Authorship()
    for version in range(2000):
        before = Counter(zip(authorship.split_lines(file.text), file.authors, strict=True))
        at = chance.randint(0, len(file.text))
        put = bytes(chance.choices(b"ab\n", k=chance.randint(0, 3)))
        file.rewrite(file.text[:at] + put + file.text[at + chance.randint(0, 3) :], version)
        after = Counter(zip(authorship.split_lines(file.text), file.authors, strict=True))
        assert all(author == version for _, author in after - before)
        assert (after & before).total() >= before.total() - 4


def test_no_query_of_a_step_a_correction_or_a_page_goes_through_a_whole_history(own_api):
    project = own_api.project()
    with traced_statements() as statements:
        plan = own_api.run(write("a", "1", "a"), write("b", "1"), on=project, invariants=[RULE])
        plan.rollback(plan.correct("a", write("a", "2")).saved_checkpoint_id)
        for superseded in (False, True):
            request = {"plan_id": plan.id, "include_superseded": superseded, "page_size": 1}
            own_api.ListDecisions(**request, page_token=own_api.ListDecisions(**request).next_page_token)
    steps = set()
    for statement, file in set(statements):
        if statement.startswith(("SELECT", "UPDATE", "DELETE", "WITH")):
            with closing(sqlite3.connect(file)) as database:
                steps.update((row[3], statement) for row in database.execute(f"EXPLAIN QUERY PLAN {statement}"))
    growing = r"SCAN (plans|runs|decisions|marks|events|replays|outputs|checkpoints|objects|verdicts)\b"
    assert [each for each in steps if re.match(growing, each[0])] == []
    paging = [step for step, statement in steps if "ORDER BY runs.depth, runs.serial" in statement]
    assert not any("TEMP B-TREE" in step for step in paging)
    assert any("depth>" in step or "(depth,serial)>" in step for step in paging)


PATHS = st.lists(st.sampled_from(["a", "b.py", "a b", "é", "+"]), min_size=1, max_size=3).map("/".join)
STATES = st.dictionaries(PATHS, st.sampled_from([1, 1, 1, 2, 2, 3]), max_size=5)
GLOBS = st.lists(PATHS | st.sampled_from(["*.py", "/a", "/a/*", "a/", "**/é", "!b.py", "a/**/b.py"]), max_size=2)


def between(old, new):
    return [
        Change(
            resource="app",
            path=path.encode(),
            layout=LAYOUT_FILES,
            old_entry=Entry(kind=old.get(path)),
            new_entry=Entry(kind=new.get(path)),
        )
        for path in sorted(old | new)
        if old.get(path) != new.get(path)
    ]


@settings(max_examples=80)
@given(st.tuples(STATES, STATES, STATES, STATES), PATHS, GLOBS, STATES)
def test_a_drift_that_was_carried_along_finds_all_that_a_search_of_every_change_does(states, path, globs, written):
    then, now, later_then, later_now = states
    drift = Drift(between(then, now))
    changes = between(later_then, later_now)
    drift.follow(between(then, later_then), between(now, later_now))
    assert sorted(drift.through([]), key=lambda change: change.path.decode()) == changes
    for step, touched in (
        (sh(f"cat '{path}'", reads=globs), []),
        ({"delete_file": {"path": path.encode()}}, [path.encode()]),
        ({"list_files": {"path": path.encode()}}, [path.encode()]),
        ({"list_files": {"recursive": True}}, [b""]),
    ):
        footprint = Footprint(Step(**step), "app", touched, between({}, written))
        suspects = list(footprint._candidate_changes(drift))
        assert all(change in suspects for change in changes if footprint._is_affected_by(change))


def test_the_authors_of_many_files_cost_no_call_for_each(api, work):
    files = {f"f{number}": f"a\n{number}\nb\n" for number in range(250)}
    plan = api.run(sh("sed -i s/a/A/ f*", "one"), sh("sed -i s/b/B/ f*", "two"), files=files)
    work.clear()
    found = [path for part in api.ListAuthors(plan_id=plan.id) for path in part.paths]
    assert [[author.name for author in path.authors] for path in found] == [["one", "two"]] * 250
    assert work["read"] == 0


def test_a_small_decision_makes_seven_calls_and_six_commits(own_api, caplog):
    rule = {"name": "keep", "protect": {"globs": ["LICENSE"]}}
    plan = own_api.run(files={"a": "", ".gitignore": "*.log"}, strategy="git_worktree", invariants=[rule])
    plan.step("echo 1 > a")
    with (
        caplog.at_level(logging.DEBUG, "takeback_shared.rpc.interceptor"),
        traced_statements(timers=False) as statements,
    ):
        plan.step("echo 2 > a")
    calls = Counter(each.fields["method"].rpartition("/")[2] for each in caplog.records if hasattr(each, "fields"))
    assert calls == {"SubmitStep": 1, "CreateWorkspaceSnapshot": 2, "Capture": 2, "RunTool": 1, "CheckInvariants": 1}
    assert [statement for statement, _ in statements].count("COMMIT") == 6
