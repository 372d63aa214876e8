"""Partial Apply: what is written, what stays in the plan, and what the plan's history means afterwards."""

import sqlite3
import subprocess
from contextlib import closing

import psycopg
import pytest

from takeback_plan.operations import apply_part
from takeback_shared.ids import new_id
from tests.support.plans import eventually, refused, sh, sql, standing
from tests.support.sandboxes import walk

TEXT = "".join(f"line {number}\n" for number in range(1, 31))
FILES = {"a": "0\n", "b": "0\n", "text": TEXT, "dir/x": "x\n", "dir/sub/y": "y\n", ".gitignore": "*.log\n"}
BOTH = "echo 1 > a; echo 1 > b"


def opened(api, *commands, **more):
    plan = api.run(**{"files": FILES, **more})
    for number, command in enumerate(commands):
        assert plan.step(sh(command, f"step{number}")).exit_code == 0
    return plan


def part(plan, *paths, hunks=(), modes=(), **more):
    selection = {"paths": [path.encode() for path in paths], "hunks": hunks, "modes": modes}
    reviewed = {} if "checkpoint_id" in more else {"head": True}
    return plan.api.ApplyPlanPart(plan_id=plan.id, selection=selection, **reviewed, **more)


def changes(plan):
    view = plan.view
    request = {"from_checkpoint_id": view.base_checkpoint_id, "to_checkpoint_id": view.head_checkpoint_id}
    return {each.path.decode(): each for each in plan.api.ListChanges(**request, page_size=1000).changes}


def hunk(plan, path, old, new):
    change = changes(plan)[path]
    return {
        "path": f"app/{path}".encode(),
        "old_content_id": change.old_entry.content_id,
        "new_content_id": change.new_entry.content_id,
        **dict(zip(("old_start", "old_count", "new_start", "new_count"), (*old, *new), strict=True)),
    }


def real(plan, *names):
    return [(plan.folder / name).read_text() for name in names]


def person_does(plan, command):
    subprocess.run(command, shell=True, cwd=plan.folder, check=True)


def rule(command):
    return [{"name": "rule", "command": command, "time": "CHECK_TIME_BEFORE_APPLY"}]


def test_a_part_is_written_and_the_plan_stays_open_until_nothing_is_left(api):
    plan = opened(api, BOTH + "; echo 1 > out.log", strategy="git_worktree")
    reviewed = plan.view.head_checkpoint_id
    first = part(plan, "app/a", checkpoint_id=reviewed)
    assert standing(first.plan) == "execute waiting input"
    assert list(first.plan.partial_receipts) == [first.receipt]
    assert first.receipt.deliveries[0].change_count == 1
    assert real(plan, "a", "b") == ["1\n", "0\n"]
    assert list(changes(plan)) == ["b", "out.log"]

    last = part(plan, "app/b", checkpoint_id=reviewed)
    assert standing(last.plan) == "apply applied"
    assert last.receipt == last.plan.receipt
    assert (last.receipt.checkpoint_id, last.receipt.ignored_count) == (reviewed, 1)
    assert [event.receipt for event in plan.events("applied")] == [first.receipt, last.receipt]
    with refused("ALREADY_APPLIED"):
        part(plan, "app/b")


def test_a_repeated_request_returns_its_receipt_and_writes_nothing(api):
    plan = api.run(sh(BOTH), files=FILES)
    request_id = new_id()
    first = part(plan, "app/a", request_id=request_id)
    assert standing(first.plan) == "execute complete"
    plan.step("echo 2 > a")
    assert part(plan, "app/a", request_id=request_id).receipt == first.receipt
    assert real(plan, "a") == ["1\n"]


@pytest.mark.parametrize(
    ("work", "chosen", "left"),
    [
        ("mkdir -p n/m; echo 1 > n/m/one; echo 1 > n/two", "n/m/one", ["n/two"]),
        ("rm -r dir", "dir/sub/y", ["dir", "dir/x"]),
        ("rm a; mkdir a; echo 1 > a/one; echo 1 > a/two", "a/one", ["a/two"]),
        ("rm -r dir; ln -s a dir", "dir", []),
        ("rm -r dir; echo 1 > dir", "dir/x", ["dir", "dir/sub", "dir/sub/y"]),
        ("chmod 700 dir; echo 1 > dir/x", "dir/x", ["dir"]),
        ("mv text moved", "moved", ["text"]),
        ("mkdir -p n/.git; echo 1 > n/.git/HEAD; echo 1 > n/.git/config; echo 1 > n/f", "n/.git/HEAD", ["n/f"]),
    ],
)
@pytest.mark.slow
def test_a_path_takes_along_only_what_it_cannot_do_without(api, work, chosen, left):
    plan = opened(api, f"{work}; echo 1 > zz")
    before = walk(plan.folder)
    all_changes = set(changes(plan))
    assert part(plan, f"app/{chosen}").HasField("receipt")
    assert list(changes(plan)) == [*left, "zz"]
    after = walk(plan.folder)
    written = {path.decode() for path in {*before, *after} if before.get(path) != after.get(path)}
    assert written == all_changes - {*left, "zz"}


def test_a_bad_selection_is_refused_and_leaves_the_plan_as_it_was(api):
    work = "sed -i '2,3s/line/new/' text; printf 'x\\0' > a; echo 1 > out.log; echo 1 > new; rm -r dir; echo 1 > dir"
    plan = opened(api, "true", strategy="git_worktree")
    person_does(plan, "echo mine > dir/mine.log")
    plan.rebase()
    plan.step(work)
    before = walk(plan.folder)
    stale = {**hunk(plan, "text", (2, 2), (2, 2)), "old_content_id": bytes(32)}
    for reason, match, selection in [
        ("PATH_NOT_CHANGED", "No change is at or below app/b, app/te", {"paths": ["app/a", "app/b", "app/te"]}),
        ("PATH_NOT_CHANGED", "include_ignored", {"paths": ["app/out.log"]}),
        ("INVALID_SELECTION", "Nothing is chosen", {}),
        ("INVALID_SELECTION", "over 2 MiB", {"paths": ["a" * (3 << 20)]}),
        ("INVALID_SELECTION", "removal of app/dir/mine.log", {"paths": ["app/dir"]}),
        ("INVALID_SELECTION", "whole runs", {"hunks": [hunk(plan, "text", (2, 1), (2, 1))]}),
        ("INVALID_SELECTION", "whole runs", {"hunks": [hunk(plan, "text", (9, 3), (9, 3))]}),
        ("INVALID_SELECTION", "is binary", {"hunks": [hunk(plan, "a", (1, 1), (1, 1))]}),
        ("INVALID_SELECTION", "not an edited file", {"hunks": [hunk(plan, "new", (0, 0), (1, 1))]}),
        ("INVALID_SELECTION", "does not change", {"modes": [b"app/text"]}),
        ("PLAN_MOVED", "earlier diff", {"hunks": [stale]}),
    ]:
        with refused(reason, match):
            part(plan, *selection.pop("paths", ()), **selection)
        assert plan.standing == "execute waiting input"
    with refused("NOT_REVIEWED"):
        api.ApplyPlanPart(plan_id=plan.id, selection={"paths": [b"app"]})
    assert walk(plan.folder) == before
    assert part(plan, "app/out.log", "app/dir", include_ignored=True).HasField("receipt")
    assert real(plan, "out.log", "dir") == ["1\n", "1\n"]


def test_a_plan_in_place_is_applied_only_whole(api):
    plan = opened(api, BOTH, strategy="snapshot")
    with refused("NOT_DIVISIBLE", "works in place"):
        part(plan, "app/a")


def test_the_number_of_parts_is_limited(api, monkeypatch):
    monkeypatch.setattr(apply_part, "MAX_PARTS", 1)
    plan = opened(api, BOTH)
    part(plan, "app/a")
    with refused("INVALID_SELECTION", "the limit"):
        part(plan, "app/b")
    assert standing(plan.apply()) == "apply applied"


@pytest.mark.parametrize("first", [".gitignore", "new.log", "local.cfg"])
@pytest.mark.slow
def test_what_is_ignored_does_not_depend_on_the_order_of_the_parts(api, first):
    project = api.project(FILES, "git_worktree")
    (project[1] / "local.cfg").write_text("0\n")
    plan = opened(api, "echo '*.cfg' > .gitignore; echo 1 > new.log; echo 1 > local.cfg; echo 1 > new.cfg", on=project)
    assert part(plan, f"app/{first}").receipt.deliveries[0].change_count == 1
    plan.apply()
    assert real(plan, ".gitignore", "new.log", "local.cfg") == ["*.cfg\n", "1\n", "1\n"]
    assert not (plan.folder / "new.cfg").exists()


def test_a_stale_review_is_refused(api):
    plan = opened(api, BOTH)
    reviewed = plan.view.head_checkpoint_id
    plan.step("echo 2 > b")
    with refused("PLAN_MOVED"):
        part(plan, "app/a", checkpoint_id=reviewed)
    assert real(plan, "a") == ["0\n"]


def test_rules_see_exactly_the_part(api):
    protect = {"name": "keep", "protect": {"globs": ["text"]}, "time": "CHECK_TIME_BEFORE_APPLY"}
    plan = opened(api, BOTH + "; rm text", invariants=[*rule("cmp a b"), protect])
    broken = part(plan, "app/a")
    assert (standing(broken.plan), broken.HasField("receipt")) == ("apply constrained", False)
    assert "on the chosen part" in broken.plan.error.message
    assert real(plan, "a") == ["0\n"]
    assert standing(part(plan, "app/a", "app/b").plan) == "execute waiting input"
    assert [each.invariant for each in plan.apply().error.verdicts] == ["keep"]


@pytest.mark.slow
def test_command_rules_run_again_on_the_part_merged_with_peoples_edits(api):
    plan = opened(api, BOTH + "; echo 1 > new", invariants=rule("! grep -q 1 b || test ! -e theirs"))
    part(plan, "app/new")
    person_does(plan, "touch theirs")
    assert part(plan, "app/a").HasField("receipt")
    plan.step("echo 2 > new")
    assert "on the merged result" in part(plan, "app/b").plan.error.message
    assert real(plan, "a", "b") == ["1\n", "0\n"]


@pytest.mark.slow
def test_peoples_edits_between_parts_survive_the_applies_and_their_revert(api):
    plan = opened(api, "sed -i '1s/line/one/; 30s/line/two/' text; echo 1 > a")
    person_does(plan, "sed -i 10s/line/theirs/ text")
    part(plan, hunks=[hunk(plan, "text", (1, 4), (1, 4))])
    person_does(plan, "sed -i 20s/line/theirs/ text; echo 2 > a")
    assert [each.path for each in part(plan, "app/a").plan.conflicts] == [b"a"]
    person_does(plan, "echo 1 > a")
    assert standing(plan.apply()) == "apply applied"
    theirs = TEXT.replace("line 10", "theirs 10").replace("line 20", "theirs 20")
    assert real(plan, "text") == [theirs.replace("line 1\n", "one 1\n").replace("line 30", "two 30")]
    plan.revert().apply()
    assert real(plan, "text", "a") == [theirs, "1\n"]


def test_one_apply_or_all_are_reverted_while_the_plan_is_open_and_after_a_cancel(api):
    plan = opened(api, BOTH + "; echo 1 > new")
    first = part(plan, "app/a").receipt.apply_id
    second = part(plan, "app/b").receipt.apply_id
    with refused("APPLY_NOT_FOUND", second):
        plan.revert(apply_id="nothing")
    with refused("AMBIGUOUS_ID", second):
        plan.revert(apply_id=first[:2])
    one = plan.revert(apply_id=first[-8:].lower())
    assert any("is still open" in warning for warning in one.view.warnings)
    one.apply()
    assert real(plan, "a", "b") == ["0\n", "1\n"]
    plan.cancel()
    assert any("stays written" in warning for warning in plan.view.warnings)
    plan.revert().apply()
    assert real(plan, "a", "b") == ["0\n", "0\n"]


@pytest.mark.parametrize("way_back", ["rollback", "undo", "replay", "correct", "fork"])
@pytest.mark.slow
def test_going_back_past_an_applied_part_shows_its_inverse(api, way_back):
    plan = opened(api, "echo 1 > a", "echo 1 > b")
    start = plan["step0"].run.before_checkpoint_id
    base = part(plan, "app/a").plan.base_checkpoint_id
    match way_back:
        case "rollback":
            plan.rollback(start)
        case "undo":
            plan.undo("step0")
        case "replay":
            plan.undo("step0", replay=True)
        case "correct":
            plan.correct("step0", sh("true"))
        case "fork":
            plan = plan.fork(start)
    assert plan.view.base_checkpoint_id == base
    assert "a" in changes(plan)
    assert list(api.ListAuthors(plan_id=plan.id))
    plan.apply()
    assert real(plan, "a") == ["0\n"]


def test_a_rollback_to_the_base_drops_the_rest_and_can_be_redone(api):
    plan = opened(api, BOTH)
    base = part(plan, "app/a").plan.base_checkpoint_id
    saved = plan.rollback(base).saved_checkpoint_id
    assert (changes(plan), plan.files()["a"], plan.files()["b"]) == ({}, "1\n", "0\n")
    plan.rollback(saved)
    assert list(changes(plan)) == ["b"]


def test_a_rebase_after_a_part_can_be_rolled_back_until_the_next_part(api):
    plan = opened(api, BOTH + "; echo 1 > new")
    before_rebase = part(plan, "app/a").plan.head_checkpoint_id
    person_does(plan, "echo theirs > text")
    plan.rebase()
    saved = plan.rollback(before_rebase).saved_checkpoint_id
    assert list(changes(plan)) == ["b", "new"]
    plan.rollback(saved)
    part(plan, "app/b")
    for dry_run in (True, False):
        with refused("BEFORE_PARTIAL_APPLY"):
            plan.rollback(before_rebase, dry_run=dry_run)
        with refused("BEFORE_PARTIAL_APPLY"):
            plan.correct("step0", sh("true"), dry_run=dry_run)
        with refused("BEFORE_PARTIAL_APPLY"):
            plan.undo("step0", replay=True, dry_run=dry_run)
    assert (list(changes(plan)), plan.files()["text"]) == (["new"], "theirs\n")
    assert standing(plan.fork(before_rebase).apply()) == "apply applied"
    assert real(plan, "a", "b", "new", "text") == ["1\n", "1\n", "1\n", "theirs\n"]


def test_only_the_conflicts_in_a_part_stop_it(api):
    plan = opened(api, BOTH + "; printf 'x\\0' > text; echo 1 > new")
    person_does(plan, "echo 2 > a; printf 'y\\0' > text")
    plan.rebase()
    assert part(plan, "app/a").plan.error.reason == "UNRESOLVED_CONFLICTS"
    assert part(plan, "app/text").plan.error.reason == "UNRESOLVED_CONFLICTS"
    assert [each.path for each in part(plan, "app/b").plan.conflicts] == [b"a", b"text"]
    assert [each.path for each in part(plan, "app/text", accept_unmarked_conflicts=True).plan.conflicts] == [b"a"]
    plan.step("echo 3 > a")
    assert standing(plan.apply()) == "apply applied"
    assert real(plan, "a", "b", "text") == ["3\n", "1\n", "x\0"]


def test_a_live_plans_process_goes_on_and_stops_only_a_part_that_it_writes_to(api):
    plan = opened(api, BOTH, live=True)
    plan.step(sh("while :; do echo more >> note; sleep 0.02; done", "writer", background=True))
    eventually(lambda: "note" in plan.files())
    reviewed = api.GetReview(plan_id=plan.id).plan.head_checkpoint_id
    seen = plan.files()["note"]
    eventually(lambda: len(plan.files()["note"]) > len(seen))
    with refused("PLAN_MOVED"):
        part(plan, "app/note", checkpoint_id=reviewed)
    assert part(plan, "app/a", checkpoint_id=reviewed).HasField("receipt")
    seen = plan.files()["note"]
    eventually(lambda: len(plan.files()["note"]) > len(seen))
    assert (real(plan, "a"), list(changes(plan))) == (["1\n"], ["b", "note"])
    plan.cancel()


def test_statements_are_applied_together_and_only_once(api, tmp_path):
    def in_database(statement):
        with closing(sqlite3.connect(tmp_path / "db")) as connection, connection:
            return connection.execute(statement).fetchall()

    in_database("CREATE TABLE t (id INTEGER PRIMARY KEY)")
    plan = opened(api, BOTH, database=f"sqlite:///{tmp_path}/db")
    for number in (1, 2):
        plan.step(sql(f"INSERT INTO t VALUES ({number})"))
    with refused("INVALID_SELECTION", "cannot be split"):
        part(plan, "db/00000001.json")
    files = part(plan, "app/a")
    assert in_database("SELECT * FROM t") == []

    assert standing(part(plan, "db").plan) == "execute waiting input"
    assert (in_database("SELECT * FROM t"), list(changes(plan))) == ([(1,), (2,)], ["b"])
    with refused("BEFORE_PARTIAL_APPLY"):
        plan.rollback(files.plan.head_checkpoint_id)
    plan.step(sql("INSERT INTO t SELECT 10 + count(*) FROM t"))
    assert standing(plan.apply()) == "apply applied"
    assert in_database("SELECT * FROM t") == [(1,), (2,), (12,)]
    with refused("NOT_REVERTIBLE", "apply_id"):
        plan.revert()
    plan.revert(apply_id=files.receipt.apply_id).apply()
    assert real(plan, "a", "b") == ["0\n", "1\n"]


@pytest.mark.slow
def test_a_live_plan_goes_on_after_its_statements_are_committed_to_postgresql(api, postgres):
    url = postgres.new_database()
    at_most_one = {"name": "rule", "sql": "SELECT * FROM t WHERE n > 1", "time": "CHECK_TIME_BEFORE_APPLY"}
    with psycopg.connect(url, autocommit=True) as database:
        database.execute("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)")
        plan = opened(api, BOTH, database=url, invariants=[at_most_one], live=True)
        plan.step(sh("sleep 1000", "server", background=True))
        plan.step(sql("ALTER TABLE t ADD COLUMN m int"))
        plan.step(sql("UPDATE t SET n = n + 1"))
        assert part(plan, "app/a").HasField("receipt")
        assert part(plan, "db").HasField("receipt")
        assert plan.processes() == {"server": "running"}
        plan.step(sql("UPDATE t SET n = n + 1", "again"))
        assert part(plan, "db").plan.error.reason == "INVARIANT_VIOLATED"
        plan.correct("again", sql("UPDATE t SET m = 5"))
        assert standing(plan.apply()) == "apply applied"
        assert database.execute("SELECT n, m FROM t").fetchall() == [(1, 5)]


@pytest.mark.slow
def test_a_fork_keeps_the_moved_base_from_a_prune(own_api):
    plan = opened(own_api, "sed -i '1s/line/one/; 30s/line/two/' text")
    part(plan, hunks=[hunk(plan, "text", (1, 4), (1, 4))])
    fork = plan.fork(plan["step0"].run.before_checkpoint_id)
    plan.cancel()
    for _ in range(2):
        own_api.Prune(retention={"seconds": 0}, grace={"seconds": 0})
    assert list(own_api.Verify().damages) == []
    assert standing(fork.apply()) == "apply applied"
    assert real(plan, "text") == [TEXT]


@pytest.mark.slow
def test_a_script_is_corrected_past_a_part_and_a_later_rebase(api):
    plan = api.run(sh("echo 1 > a", "first"), sh("echo 1 > b"), files=FILES)
    part(plan, "app/a")
    person_does(plan, "echo theirs > text")
    plan.rebase()
    plan.correct("first", sh("echo 2 > a"))
    assert list(changes(plan)) == ["a", "b"]
    plan.apply()
    assert real(plan, "a", "b", "text") == ["2\n", "1\n", "theirs\n"]
