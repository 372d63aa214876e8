import random

import pytest

from tests.support.plans import refused, sh, standing, write
from tests.support.sandboxes import walk

NONCE = "cat /proc/sys/kernel/random/uuid"


@pytest.mark.slow
def test_correcting_step_3_of_50_independent_steps_runs_exactly_one(api):
    plan = api.run(*(sh(f"mkdir -p out; {NONCE} > out/{n}", f"s{n}", reads=[]) for n in range(1, 51)))
    before = plan.files()
    later = [each.decision_id for each in plan.steps()[3:]]
    replacement = sh("echo new > out/3", "new", reads=[])
    preview = plan.correct("s3", replacement, dry_run=True)
    assert list(preview.kept) == later
    assert preview.rerun == []
    assert preview.changed_path_count == 48
    assert plan.files() == before
    done = plan.correct("s3", replacement)
    assert list(done.kept) == later
    assert done.rerun == []
    assert plan.names(done.superseded) == ["s3"]
    assert plan.standing == "execute complete"
    assert plan.files() == {**before, "out/3": "new\n"}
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
def test_a_later_step_is_kept_only_if_all_that_it_depends_on_is_the_same(api, original, replacement, later, kept):
    setup = sh("ln -s d/f link; ln -s d dl")
    plan = api.run(setup, sh(original, "it"), later, files={"d/f": "x", "e/f": "y", "same": "x"})
    done = plan.correct("it", sh(replacement))
    assert len(done.kept) == kept
    assert len(done.rerun) == (not kept)
    assert plan.standing == "execute complete"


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


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_any_series_of_corrections_rollbacks_and_redos_equals_a_fresh_run(api, seed):
    dice = random.Random(seed)
    files = {"a": "x", "d/b": "y"}
    script = [random_step(dice, str(n)) for n in range(6)]
    plan = api.run(*script, files=files)
    saved = []
    for _ in range(7):
        move = dice.choice(["correct", "correct", "rollback", "redo"])
        steps = plan.steps()
        if move == "redo" and saved:
            checkpoint_id, then, script = dice.choice(saved)
            plan.rollback(checkpoint_id)
            assert plan.files() == then
        elif steps:
            target = dice.choice(steps)
            now = (plan.files(), script)
            if move == "rollback":
                left = plan.rollback(target.run.before_checkpoint_id)
            else:
                script = [random_step(dice, target.name) if each["name"] == target.name else each for each in script]
                left = plan.correct(target.name, script[int(target.name)])
            saved.append((left.saved_checkpoint_id, *now))
    assert plan.execute() == "execute complete"
    fresh = api.run(*script, files=files)
    assert [(each.name, each.exit_code, each.output) for each in plan.steps()] == [
        (each.name, each.exit_code, each.output) for each in fresh.steps()
    ]
    assert standing(plan.apply()) == standing(fresh.apply()) == "apply applied"
    assert walk(plan.folder) == walk(fresh.folder)


def test_a_correction_replays_added_steps_undos_and_rebases(api):
    plan = api.run(write("a", "1", "first"), write("b", "1", "second"))
    plan.correct("first", sh("cp a copy", "extra"), mode="append")
    plan.undo("second")
    (plan.folder / "theirs").write_text("t")
    plan.rebase()
    done = plan.correct("first", write("a", "2", "again"))
    assert plan.names(done.kept) == ["second"]
    assert plan.names(done.rerun) == ["extra", "undo second", "rebase"]
    assert plan.files() == {"a": "2", "copy": "2", "theirs": "t"}
    plan.correct("second", write("b", "2"))
    assert plan.files() == {"a": "2", "b": "2", "copy": "2", "theirs": "t"}
    assert plan.apply().receipt.deliveries[0].change_count == 3


def test_a_replay_that_fails_stops_there_and_can_be_fixed(api):
    plan = api.run(write("a", "1", "first"), sh("cat a", "needs a"), write("z", "1", "last"))
    done = plan.correct("first", write("b", "1"))
    assert plan.standing == "execute errored"
    assert plan.names(done.rerun) == ["needs a"]
    assert plan.names(done.pending) == ["last"]
    plan.correct("needs a", write("a", "2"), mode="append")
    assert plan.standing == "execute complete"
    assert plan.files() == {"a": "2", "b": "1", "z": "1"}
    assert len({each.decision_id for each in plan.steps()}) == len(plan.steps()) == 5


def test_an_external_actor_takes_over_from_a_correction_with_its_guidance(api):
    plan = api.run()
    for name in "abc":
        plan.step(write(name, "1", name))
    done = plan.correct("b", guidance="Leave b alone")
    assert plan.names(done.superseded) == ["b", "c"]
    assert plan.files() == {"a": "1"}
    assert (plan.standing, plan.view.guidance) == ("execute waiting input", "Leave b alone")
    assert plan.correct("a", guidance="More", mode="append", dry_run=True).changed_path_count == 0
    plan.correct("strategy", guidance="Start over")
    assert plan.files() == {}
    assert plan.steps() == []
    assert plan["strategy"].guidance == "Start over"
    fork = plan.fork(plan.checkpoint())
    fork.rollback(plan.view.base_checkpoint_id)
    assert [each.guidance for each in fork.decisions()] == ["", "Start over"]


def test_a_strategy_can_be_corrected_before_anything_runs(api):
    plan = api.run(sh("touch a"), profile="supervised")
    with refused("INVALID_CORRECTION"):
        plan.correct("strategy", sh("true"))
    plan.correct("strategy", guidance="Gently")
    assert plan.standing == "strategize complete"
    assert plan.checkpoints() == []
    assert plan.execute() == "execute complete"
    assert plan.files() == {"a": ""}


def test_a_correction_that_cannot_be_made_changes_nothing(api):
    plan = api.run(write("a", "1", "it"))
    old = plan["it"].decision_id
    plan.correct("it", write("a", "2", "it"))
    before = plan.view
    with refused("DECISION_SUPERSEDED", "plan tree"):
        api.CorrectDecision(decision_id=old, mode="CORRECTION_MODE_REVERT", step=sh("true"))
    with refused("NOT_CORRECTABLE"):
        plan.correct(before.action, sh("true"))
    for wrong in ({"guidance": "Only words"}, {}, {"step": sh("true"), "mode": "unspecified"}):
        with refused("INVALID_CORRECTION"):
            plan.correct("it", **wrong)
    assert plan.view == before
    plan.apply()
    with refused("ILLEGAL_TRANSITION", "plan revert"):
        plan.correct("it", sh("true"))


def test_a_missing_checkpoint_is_an_error(own_api):
    plan = own_api.run(write("a", "1", "it"))
    own_api.ReleasePlan(plan_id=plan.id)
    own_api.Prune(retention={}, grace={})
    with refused("CHECKPOINT_MISSING"):
        plan.correct("it", sh("true"))
    assert plan.standing == "execute complete"
    assert plan.view.attempt == 1
    assert plan.files() == {"a": "1"}


def test_a_step_with_side_effects_is_never_repeated_without_approval(api):
    plan = api.run(write("a", "1", "first"), sh("true", "call", network=True), profile="full-auto", hold_apply=True)
    preview = plan.rollback(plan.view.base_checkpoint_id, dry_run=True)
    assert ([each.name for each in preview.side_effects], preview.changed_paths) == (["call"], [b"app/a"])
    assert plan.names(preview.superseded) == ["first", "call"]
    assert plan.standing == "execute complete"
    assert plan.names(plan.correct("first", write("a", "2", "first"), dry_run=True).rerun) == ["call"]
    done = plan.correct("first", write("a", "2"))
    assert plan.names(done.pending) == ["call"]
    assert len(done.side_effects) == 1
    assert plan.standing == "execute waiting approval"
    assert plan.approve() == "execute complete"
    plan.rollback(plan.view.base_checkpoint_id)
    assert plan.execute() == plan.fork(plan.view.base_checkpoint_id).execute() == "execute waiting approval"


def test_an_undo_that_no_longer_merges_stops_a_replay(api):
    plan = api.run(write("source", "a", "first"), sh("echo 1 > f", "second"), sh("grep -q a source || echo 2 > f"))
    plan.undo("second")
    plan.correct("first", write("source", "b"))
    assert plan.standing == "execute errored"
    assert plan.view.error.reason == "MERGE_CONFLICT"
    assert plan.files()["f"] == "2\n"


@pytest.mark.parametrize(("mode", "network"), [("revert", False), ("append", False), ("revert", True)])
def test_a_replacement_that_has_not_succeeded_yet_is_not_lost(api, mode, network):
    plan = api.run(write("a", "1", "first"), write("b", "1", "second"), write("c", "1"), profile="trusted")
    plan.step(write("added", "1"))
    plan.correct("second", sh("test -e ok && touch new", "new", network=network))
    if not network:
        plan.undo("first")
        assert plan.execute() == "execute errored"
        assert plan.steps()[-1].name == "new"
    plan.correct("first", write("ok", ""), mode=mode)
    if network:
        plan.approve()
    assert plan.standing == "execute complete"
    assert set(plan.files()) == {"ok", "new", "c", "added"}


def test_an_added_step_that_is_corrected_in_its_second_replay_does_not_run_as_well(api):
    plan = api.run(write("a", "1", "first"), write("b", "1", "second"))
    plan.correct("second", sh("test -e a && touch old", "added"), mode="append")
    plan.correct("first", write("z", "1", "first"))
    plan.correct("added", sh("true"), mode="append")
    plan.correct("added", sh("touch a"))
    assert plan.standing == "execute complete"
    assert set(plan.files()) == {"a", "b", "z"}
