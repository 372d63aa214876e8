import math
import random
import threading

import pytest

from takeback_plan.runtime.call import Call
from takeback_plan.runtime.lease import PlanLease
from tests.plan.pilot import refused, sh, standing, status, write
from tests.support.bench import walk

NONCE = "cat /proc/sys/kernel/random/uuid"


def test_correcting_step_3_of_50_independent_steps_runs_exactly_one(pilot):
    plan = pilot.run(*(sh(f"mkdir -p out; {NONCE} > out/{n}", f"s{n}", reads=[]) for n in range(1, 51)))
    before, later = plan.files(), [each.decision_id for each in plan.steps()[3:]]
    replacement = sh("echo new > out/3", "new", reads=[])
    preview = plan.correct("s3", replacement, dry_run=True)
    assert (list(preview.kept), preview.rerun, preview.changed_path_count, plan.files()) == (later, [], 48, before)
    done = plan.correct("s3", replacement)
    assert (list(done.kept), done.rerun, plan.names(done.superseded)) == (later, [], ["s3"])
    assert (plan.standing, plan.files()) == ("execute complete", {**before, "out/3": "new\n"})
    assert [each.decision_id for each in plan.steps()[2:]] == [done.new_decision_id, *later]
    assert all(each.run.kept_from and each.run.attempt == 2 for each in plan.steps()[3:])


def tool(name, path, **more):
    return {name: {"path": path.encode(), **more}, "allow_failure": True}


@pytest.mark.parametrize(
    ("original", "replacement", "later", "kept"),
    [
        ("echo 1 > a", "echo 2 > a", sh("touch z"), False),
        ("echo 1 > a", "echo 1 > a; true", sh("touch z"), True),
        ("echo 1 > a", "echo 2 > a", sh("cat [ab] > z", reads=["/[ab]"]), False),
        ("echo 1 > a", "echo 2 > a", sh("cat d/f > z", reads=["d/"]), True),
        ("true", "touch d/g", sh("ls d > z", reads=["d"]), False),
        ("true", "echo 2 > d/f", sh("cat link > z", reads=["link"]), False),
        ("true", "ln -sfn e dl", sh("cat d?/f > z", reads=["d?/f"]), False),
        ("true", "echo 2 > same", sh("for f in sam?; do printf x > $f; done", reads=[]), False),
        ("true", "touch gone", sh("rm -f gone", reads=[]), False),
        ("true", "touch d/g", sh("rm -r d", reads=[]), False),
        ("true", "echo 2 > same", write("same", "x"), False),
        ("true", "echo 2 > d/f", write("link", "x"), False),
        ("true", "rm -r d", write("d/new", "x"), False),
        ("true", "touch d/g", write("d/new", "x"), True),
        ("true", "touch absent", tool("read_file", "absent"), False),
        ("true", "touch d/g", tool("list_files", "d"), False),
        ("mkdir d/sub", "mkdir d/sub; touch d/sub/g", tool("list_files", "d"), True),
        ("mkdir d/sub", "mkdir d/sub; touch d/sub/g", tool("list_files", "", recursive=True), False),
        ("mkdir empty", "mkdir empty; touch empty/g", tool("delete_file", "empty"), False),
    ],
)
def test_a_later_step_is_kept_only_if_all_that_it_depends_on_is_the_same(pilot, original, replacement, later, kept):
    setup = sh("ln -s d/f link; ln -s d dl")
    plan = pilot.run(setup, sh(original, "it"), later, files={"d/f": "x", "e/f": "y", "same": "x"})
    done = plan.correct("it", sh(replacement))
    assert (len(done.kept), len(done.rerun), plan.standing) == (kept, not kept, "execute complete")


def random_step(dice, name):
    a, b = dice.sample(["a", "b", "c", "d/a", "d/b"], 2)
    text = dice.choice("xyz")
    return dice.choice(
        [
            write(a, text, name),
            {"name": name, **tool("delete_file", a)},
            {"name": name, **tool("edit_file", a, old_text=b"x", new_text=b"yx")},
            sh(f"mkdir -p d; printf {text} >> {a}", name, reads=[f"/{a}"]),
            sh(f"mkdir -p d; printf {text} > {a}", name, reads=[]),
            sh(f"cp {a} {b}", name, reads=[f"/{a}", f"/{b}", "/d"], allow_failure=True),
            sh("ls d > c", name, reads=["/d"], allow_failure=True),
            sh("rm -rf d", name, reads=["/d"]),
            sh("cat a b > c", name, allow_failure=True),
        ]
    )


@pytest.mark.parametrize("seed", range(8))
def test_any_series_of_corrections_rollbacks_and_redos_equals_a_fresh_run(pilot, seed):
    dice, files = random.Random(seed), {"a": "x", "d/b": "y"}
    script = [random_step(dice, str(n)) for n in range(6)]
    plan = pilot.run(*script, files=files)
    saved = []
    for _ in range(7):
        move, steps = dice.choice(["correct", "correct", "rollback", "redo"]), plan.steps()
        if move == "redo" and saved:
            checkpoint_id, then, script = dice.choice(saved)
            plan.rollback(checkpoint_id)
            assert plan.files() == then
        elif steps:
            target, now = dice.choice(steps), (plan.files(), script)
            if move == "rollback":
                left = plan.rollback(target.run.before_checkpoint_id)
            else:
                script = [random_step(dice, target.name) if each["name"] == target.name else each for each in script]
                left = plan.correct(target.name, script[int(target.name)])
            saved.append((left.saved_checkpoint_id, *now))
    assert plan.execute() == "execute complete"
    fresh = pilot.run(*script, files=files)
    assert [(each.name, each.exit_code, each.output) for each in plan.steps()] == [
        (each.name, each.exit_code, each.output) for each in fresh.steps()
    ]
    assert standing(plan.apply()) == standing(fresh.apply()) == "apply applied"
    assert walk(plan.folder) == walk(fresh.folder)


def test_a_correction_replays_added_steps_undos_and_rebases(pilot):
    plan = pilot.run(write("a", "1", "first"), write("b", "1", "second"))
    plan.correct("first", sh("cp a copy", "extra"), mode="append")
    plan.undo("second")
    (plan.folder / "theirs").write_text("t")
    plan.rebase()
    done = plan.correct("first", write("a", "2", "again"))
    assert (plan.names(done.kept), plan.names(done.rerun)) == (["second"], ["extra", "undo second", "rebase"])
    assert plan.files() == {"a": "2", "copy": "2", "theirs": "t"}
    plan.correct("second", write("b", "2"))
    assert plan.files() == {"a": "2", "b": "2", "copy": "2", "theirs": "t"}
    assert plan.apply().receipt.deliveries[0].change_count == 3


def test_a_replay_that_fails_stops_there_and_can_be_mended(pilot):
    plan = pilot.run(write("a", "1", "first"), sh("cat a", "needs a"), write("z", "1", "last"))
    done = plan.correct("first", write("b", "1"))
    assert (plan.standing, plan.names(done.rerun), plan.names(done.pending)) == (
        "execute errored",
        ["needs a"],
        ["last"],
    )
    plan.correct("needs a", write("a", "2"), mode="append")
    assert (plan.standing, plan.files()) == ("execute complete", {"a": "2", "b": "1", "z": "1"})
    assert len({each.decision_id for each in plan.steps()}) == len(plan.steps()) == 5


def test_an_external_actor_takes_over_from_a_correction_with_its_guidance(pilot):
    plan = pilot.run()
    for name in "abc":
        plan.step(write(name, "1", name))
    done = plan.correct("b", guidance="Leave b alone")
    assert (plan.names(done.superseded), plan.files()) == (["b", "c"], {"a": "1"})
    assert (plan.standing, plan.view.guidance) == ("execute waiting input", "Leave b alone")
    assert plan.correct("a", guidance="More", mode="append", dry_run=True).changed_path_count == 0
    plan.correct("strategy", guidance="Start over")
    assert (plan.files(), plan.steps(), plan["strategy"].guidance) == ({}, [], "Start over")
    fork = plan.fork(plan.checkpoint())
    fork.rollback(plan.view.base_checkpoint_id)
    assert [each.guidance for each in fork.decisions()] == ["", "Start over"]


def test_a_strategy_can_be_corrected_before_anything_runs(pilot):
    plan = pilot.run(sh("touch a"), profile="supervised")
    with refused("INVALID_CORRECTION"):
        plan.correct("strategy", sh("true"))
    plan.correct("strategy", guidance="Gently")
    assert (plan.standing, plan.checkpoints()) == ("strategize complete", [])
    assert (plan.execute(), plan.files()) == ("execute complete", {"a": ""})


def test_a_correction_that_cannot_be_made_changes_nothing(pilot):
    plan = pilot.run(write("a", "1", "it"))
    old = plan["it"].decision_id
    plan.correct("it", write("a", "2", "it"))
    before = plan.view
    with refused("DECISION_SUPERSEDED", "plan tree"):
        pilot.CorrectDecision(decision_id=old, mode="CORRECTION_MODE_REVERT", step=sh("true"))
    with refused("NOT_CORRECTABLE"):
        plan.correct(before.action, sh("true"))
    for wrong in ({"guidance": "Only words"}, {}, {"step": sh("true"), "mode": "unspecified"}):
        with refused("INVALID_CORRECTION"):
            plan.correct("it", **wrong)
    assert plan.view == before
    plan.apply()
    with refused("ILLEGAL_TRANSITION", "plan revert"):
        plan.correct("it", sh("true"))


def test_a_missing_checkpoint_is_an_error(own_pilot):
    plan = own_pilot.run(write("a", "1", "it"))
    own_pilot.ReleasePlan(plan_id=plan.id)
    own_pilot.Prune(retention={}, grace={})
    with refused("CHECKPOINT_MISSING"):
        plan.correct("it", sh("true"))
    assert (plan.standing, plan.view.attempt, plan.files()) == ("execute complete", 1, {"a": "1"})


def test_a_step_with_side_effects_is_never_repeated_without_approval(pilot):
    plan = pilot.run(write("a", "1", "first"), sh("true", "call", network=True), profile="full-auto", hold_apply=True)
    preview = plan.rollback(plan.view.base_checkpoint_id, dry_run=True)
    assert ([each.name for each in preview.side_effects], preview.changed_paths) == (["call"], [b"app/a"])
    assert (plan.names(preview.superseded), plan.standing) == (["first", "call"], "execute complete")
    assert plan.names(plan.correct("first", write("a", "2", "first"), dry_run=True).rerun) == ["call"]
    done = plan.correct("first", write("a", "2"))
    assert (plan.names(done.pending), len(done.side_effects)) == (["call"], 1)
    assert (plan.standing, plan.approve()) == ("execute waiting approval", "execute complete")
    plan.rollback(plan.view.base_checkpoint_id)
    assert plan.execute() == plan.fork(plan.view.base_checkpoint_id).execute() == "execute waiting approval"


def test_undo_removes_one_effect_and_keeps_later_work(pilot):
    lines = "".join(f"{n}\n" for n in range(10))
    plan = pilot.run(
        sh("sed -i 1cfirst f", "top"), sh("sed -i 9clast f", "end"), sh("true", "idle"), files={"f": lines}
    )
    both = plan.files()
    assert (plan.undo("top", dry_run=True).changed_paths, plan.files()) == ([b"app/f"], both)
    assert plan.names(plan.undo("top").kept) == ["end", "idle"]
    assert (plan.standing, plan.files()) == ("execute complete", {"f": lines.replace("8", "last")})
    for name in ("top", "idle"):
        with refused("NOT_UNDOABLE"):
            plan.undo(name)
    plan.undo("undo top")
    assert plan.files() == both

    plan.step(sh("sed -i 1cother f", "rival"))
    before = plan.files(), plan.decisions(), plan.view.attempt
    with refused("UNDO_CONFLICT", 'app/f .*"rival"'):
        plan.undo("top")
    assert (plan.files(), plan.decisions(), plan.view.attempt, plan.standing) == (*before, "execute complete")


def test_an_undo_obeys_the_rules_and_does_not_resume_a_halted_plan(pilot):
    rule = {"name": "needs-a", "command": "test -e a"}
    plan = pilot.run(sh("touch a", "a"), sh("touch b", "b"), sh("false"), invariants=[rule])
    with refused("INVARIANT_VIOLATED"):
        plan.undo("a")
    plan.undo("b")
    assert (plan.standing, plan.files(), len(plan.steps())) == ("execute errored", {"a": ""}, 3)


@pytest.mark.parametrize("strategy", ["git_worktree", "snapshot"])
def test_a_fork_goes_its_own_way_with_the_history_so_far(pilot, strategy):
    plan = pilot.run(write("a", "1", "one"), write("b", "1", "two"), strategy=strategy)
    fork = plan.fork(plan["one"].run.after_checkpoint_id)
    assert (fork.standing, fork.files()) == ("execute waiting rolled_back", {"a": "1"})
    assert fork.view.effective_profile_snapshot == plan.view.effective_profile_snapshot
    fork.correct("one", write("a", "2"))
    assert (fork.files(), plan.files()) == ({"a": "2", "b": "1"}, {"a": "1", "b": "1"})
    plan.cancel()
    assert (standing(fork.apply()), (plan.folder / "a").read_text()) == ("apply applied", "2")


def test_rebase_marks_conflicts_which_block_apply_until_resolved(pilot):
    plan = pilot.run(
        files={"text": "base\n", "blob": "\0base", "LICENSE": "1"},
        invariants=[{"name": "l", "protect": {"globs": ["LICENSE"]}}],
    )
    plan.step(r"echo ours > text; printf '\0ours' > blob")
    old_base, before = plan.view.base_checkpoint_id, plan.checkpoint()
    for name, content in {"text": "theirs\n", "blob": "\0theirs", "LICENSE": "2"}.items():
        (plan.folder / name).write_text(content)
    assert [each.path for each in plan.rebase().conflicts] == [b"blob", b"text"]
    assert "<<<<<<<" in plan.files()["text"]
    assert plan.apply(accept_unmarked_conflicts=True).error.reason == "UNRESOLVED_CONFLICTS"
    with refused("NOT_UNDOABLE"):
        plan.undo("rebase")
    with refused("PLAN_MOVED"):
        plan.apply(checkpoint_id=before)

    back = plan.rollback(before)
    assert (back.plan.base_checkpoint_id, back.plan.conflicts) == (old_base, [])
    assert len(plan.rollback(back.saved_checkpoint_id).plan.conflicts) == 2
    plan.step("echo both > text")
    assert [each.path for each in plan.apply().conflicts] == [b"blob"]
    assert standing(plan.apply(accept_unmarked_conflicts=True)) == "apply applied"
    assert [entry[2] for _, entry in sorted(walk(plan.folder).items())] == [b"2", b"\0ours", b"both\n"]
    with refused("NOT_REBASABLE"):
        pilot.run(strategy="snapshot").rebase()


def test_revert_makes_a_plan_that_holds_the_inverse(pilot):
    plan = pilot.run(sh("rm a; touch b"), files={"a": "1"}, profile="full-auto", strategy="git_worktree")
    assert plan.standing == "apply applied"
    (plan.folder / "theirs").write_text("t")
    inverse = plan.revert()
    assert (inverse.standing, inverse.view.reverts_plan_id) == ("execute complete", plan.id)
    reverted, base = inverse.files(), inverse.view.base_checkpoint_id
    inverse.rollback(base)
    for again in (inverse, inverse.fork(base)):
        assert (again.execute(), again.files()) == ("execute complete", reverted)
    inverse.rollback(inverse.view.head_checkpoint_id)
    assert (inverse.execute(), len(inverse.events("run_started"))) == ("execute complete", 2)
    inverse.apply()
    assert sorted(walk(plan.folder)) == [b"a", b"theirs"]

    branched = pilot.run(sh("touch c"), on=(plan.project, plan.folder))
    assert branched.apply(branch="topic").receipt.deliveries[0].branch == "topic"
    with refused("NOT_REVERTIBLE", "topic"):
        branched.revert()


def test_blame_names_the_decision_that_wrote_each_line(pilot):
    many = "for n in $(seq 150); do touch a$n; done; "
    steps = sh("sed -i 2cTWO f", "change"), sh(many + "echo four >> f", "add"), sh(r"printf '\0' > blob", "binary")
    plan = pilot.run(*steps, files={"f": "one\ntwo\nthree\n"})
    first = pilot.BlameFile(plan_id=plan.id, path=b"app/f", page_size=3)
    rest = pilot.BlameFile(plan_id=plan.id, path=b"./f", page_token=first.next_page_token)
    assert [(each.number, each.text, each.decision_name) for each in (*first.lines, *rest.lines)] == [
        (1, b"one\n", ""),
        (2, b"TWO\n", "change"),
        (3, b"three\n", ""),
        (4, b"four\n", "add"),
    ]
    for path, reason in ((b"blob", "NOT_TEXT"), (b"app/none", "PATH_NOT_FOUND")):
        with refused(reason):
            pilot.BlameFile(plan_id=plan.id, path=path)


def test_bisect_finds_the_first_failing_decision_in_few_runs(pilot):
    plan = pilot.run(*(write(f"f{n}", "x", str(n)) for n in range(14)))
    before = plan.files(), plan.decisions(), plan.checkpoints(), plan.standing
    for culprit in ("0", "9", "13"):
        found = pilot.BisectPlan(plan_id=plan.id, shell={"command": f"touch junk; test ! -e f{culprit}"})
        assert (found.decision.name, status(found.decision), found.exit_code) == (culprit, "succeeded", 1)
        assert found.run_count <= math.log2(16)
    for command, reason in (("true", "PASSES_AT_HEAD"), ("false", "FAILS_AT_BASE")):
        with refused(reason):
            pilot.BisectPlan(plan_id=plan.id, shell={"command": command})
    assert (plan.files(), plan.decisions(), plan.checkpoints(), plan.standing) == before


def test_a_rebase_with_too_many_conflicts_to_follow_changes_nothing(pilot):
    plan = pilot.run(sh(r"for n in $(seq 1001); do printf '\0' > $n; done"))
    for number in range(1, 1002):
        (plan.folder / str(number)).write_text("theirs")
    base = plan.view.base_checkpoint_id
    with refused("MERGE_CONFLICT", "1001 conflicts"):
        plan.rebase()
    assert (plan.standing, plan.view.base_checkpoint_id) == ("execute complete", base)
    assert plan.rollback(base, dry_run=True).changed_path_count == 1001


def test_an_undo_that_no_longer_merges_stops_a_replay(pilot):
    plan = pilot.run(write("source", "a", "first"), sh("echo 1 > f", "second"), sh("grep -q a source || echo 2 > f"))
    plan.undo("second")
    plan.correct("first", write("source", "b"))
    assert (plan.standing, plan.view.error.reason, plan.files()["f"]) == ("execute errored", "MERGE_CONFLICT", "2\n")


@pytest.mark.parametrize(("mode", "network"), [("revert", False), ("append", False), ("revert", True)])
def test_a_replacement_that_has_not_succeeded_yet_is_not_lost(pilot, mode, network):
    plan = pilot.run(write("a", "1", "first"), write("b", "1", "second"), write("c", "1"), profile="trusted")
    plan.step(write("added", "1"))
    plan.correct("second", sh("test -e ok && touch new", "new", network=network))
    if not network:
        plan.undo("first")
        assert (plan.execute(), plan.steps()[-1].name) == ("execute errored", "new")
    plan.correct("first", write("ok", ""), mode=mode)
    if network:
        plan.approve()
    assert (plan.standing, set(plan.files())) == ("execute complete", {"ok", "new", "c", "added"})


def test_an_added_step_that_is_corrected_in_its_second_replay_does_not_run_as_well(pilot):
    plan = pilot.run(write("a", "1", "first"), write("b", "1", "second"))
    plan.correct("second", sh("test -e a && touch old", "added"), mode="append")
    plan.correct("first", write("z", "1", "first"))
    plan.correct("added", sh("true"), mode="append")
    plan.correct("added", sh("touch a"))
    assert (plan.standing, set(plan.files())) == ("execute complete", {"a", "b", "z"})


def test_going_on_from_what_a_failed_step_left_does_not_run_it_again(pilot):
    plan = pilot.run(sh("echo line >> log; false", "it"), write("z", "1"))
    plan.rollback(plan["it"].run.after_checkpoint_id)
    assert (plan.execute(), plan.files()) == ("execute complete", {"log": "line\n", "z": "1"})
    plan.correct("strategy", guidance="Again")
    assert (plan.standing, plan.steps()[-1].name) == ("execute errored", "it")


@pytest.mark.parametrize("merge", ["rebase", "revert"])
def test_a_conflict_in_an_ignored_file_blocks_only_an_apply_that_would_write_it(pilot, merge):
    plan = pilot.run(sh("touch a; echo ours > cache"), files={".gitignore": "cache\n"}, strategy="git_worktree")
    if merge == "revert":
        plan.apply(include_ignored=True)
    (plan.folder / "cache").write_text("theirs\n")
    if merge == "rebase":
        plan.rebase()
    else:
        plan = plan.revert()
    assert plan.view.conflicts == []
    assert [each.path for each in plan.apply(include_ignored=True).conflicts] == [b"cache"]
    assert (standing(plan.apply()), (plan.folder / "cache").read_text()) == ("apply applied", "theirs\n")


def test_a_conflict_blocks_apply_once_its_file_is_no_longer_ignored(pilot):
    plan = pilot.run(sh("echo ours > cache"), files={".gitignore": "cache\n", "cache": "0\n"}, strategy="git_worktree")
    (plan.folder / "cache").write_text("theirs\n")
    (plan.folder / ".gitignore").write_text("")
    assert plan.rebase().conflicts == []
    assert plan.apply().error.reason == "UNRESOLVED_CONFLICTS"


def test_a_detached_rollback_names_its_checkpoint(pilot):
    plan = pilot.run(write("a", "1"))
    base = plan.view.base_checkpoint_id
    assert plan.rollback(base[-8:], detach=True).checkpoint_id == base
    assert (plan.settled(), plan.files()) == ("execute waiting rolled_back", {})


def test_markers_that_a_file_shows_on_purpose_do_not_block_apply(pilot):
    example = "\n\n\n<<<<<<< HEAD\nours\n=======\ntheirs\n>>>>>>> topic\n"
    plan = pilot.run(write("guide", f"plan{example}"), files={"guide": f"base{example}"})
    (plan.folder / "guide").write_text(f"people{example}")
    plan.rebase()
    assert plan.apply().error.reason == "UNRESOLVED_CONFLICTS"
    plan.step(write("guide", f"both{example}"))
    plan.apply()
    assert (plan.standing, (plan.folder / "guide").read_text()) == ("apply applied", f"both{example}")


def test_a_bisect_that_outlasts_its_caller_goes_on_and_reports_in_an_event(pilot, monkeypatch):
    plan = pilot.run(write("a", "1", "it"))
    gone = threading.Event()
    monkeypatch.setattr(PlanLease, "report", lambda _lease, _message: gone.wait(30))
    with monkeypatch.context() as hurried, refused("STILL_RUNNING"):
        hurried.setattr(Call, "seconds_left", lambda _call: 0)
        pilot.BisectPlan(plan_id=plan.id, shell={"command": "! test -e a"})
    gone.set()
    assert (plan.settled(), 'first fails after "it"' in plan.events()[-1].message) == ("execute complete", True)
