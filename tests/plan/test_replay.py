"""An undo or a correction with `replay`: later steps run again, submitted ones too."""

import random

import pytest

from tests.support.plans import refused, sh, status, write

KEEP = [{"name": "keep", "protect": {"globs": ["kept"]}}]


def submitted(api, *steps, **more):
    plan = api.run(**more)
    for step in steps:
        plan.step(step)
    return plan


@pytest.mark.parametrize("is_scripted", [False, True])
def test_an_undo_with_replay_runs_again_what_it_affects_and_keeps_the_rest(api, is_scripted):
    steps = [sh("echo A > a", "first"), sh("echo x >> a", "second"), write("b", "1", "third")]
    plan = api.run(*steps, files={"a": "a\n"}) if is_scripted else submitted(api, *steps, files={"a": "a\n"})
    before = plan.files()
    foreseen = plan.undo("first", replay=True, dry_run=True)
    assert plan.files() == before
    done = plan.undo("first", replay=True)
    for result in (foreseen, done):
        assert [plan.names(each) for each in (result.superseded, result.rerun, result.kept)] == [
            ["first"],
            ["second"],
            ["third"],
        ]
    assert plan.files() == {"a": "a\nx\n", "b": "1"}
    assert plan.standing == ("execute complete" if is_scripted else "execute waiting input")
    plan.rollback(done.saved_checkpoint_id)
    assert plan.files() == before


def test_a_step_that_was_taken_out_of_a_script_stays_out(api):
    plan = api.run(*(sh(f"echo {name} >> log", name) for name in "abc"))
    plan.undo("b", replay=True)
    plan.correct("a", sh("echo A >> log", "A"))
    assert plan.files() == {"log": "A\nc\n"}
    plan.rollback(plan.view.base_checkpoint_id)
    plan.execute()
    assert plan.files() == {"log": "A\nc\n"}


def test_a_replay_goes_past_a_step_that_now_fails_is_reverted_or_is_rejected(api):
    steps = [
        sh("touch flag", "flag"),
        sh("test -e flag", "fails"),
        sh("test -e flag || touch kept", "reverted"),
        sh("touch sent", "rejected", network=True),
        sh("touch last", "last"),
    ]
    plan = submitted(api, *steps, invariants=KEEP)
    assert plan.names(plan.correct("flag", sh("touch other", "other"), replay=True).pending) == ["rejected", "last"]
    assert plan.reject() == "execute waiting input"
    assert [status(each) for each in plan.steps()] == ["succeeded", "failed", "reverted", "rejected", "succeeded"]
    assert plan.files() == {"other": "", "last": ""}


def test_a_replay_that_is_left_does_not_start_again_behind_a_new_step(api):
    plan = submitted(api, sh("touch a", "a"), sh("touch b", "b"), sh("touch c", "c"))
    plan.undo("a", replay=True)
    midway = plan["b"].run.after_checkpoint_id
    plan.rollback(plan.view.base_checkpoint_id)
    plan.rollback(midway)
    plan.step("touch d")
    assert plan.files() == {"b": "", "d": ""}


def test_a_step_that_had_input_is_kept_and_one_that_had_none_runs_again(api):
    plan = submitted(api, sh("touch first", "first"))
    for name, command, data in [("fed", "cat > fed", b"typed"), ("unfed", "cat; ls > listing", b"")]:
        plan.send(plan.start(sh(command, name, stdin=True)), data=data, end=True)
        plan.settled()
    done = plan.undo("first", replay=True)
    assert (plan.names(done.kept), plan.names(done.rerun)) == (["fed"], ["unfed"])
    assert plan.files() == {"fed": "typed", "listing": "fed\nlisting\n"}


def test_what_was_typed_is_not_lost_to_a_conflict(api):
    plan = submitted(api, sh("echo one > a", "first"), files={"a": "1\n"})
    plan.send(plan.start(sh("cat > a", "typed", stdin=True)), data=b"one, typed\n", end=True)
    plan.settled()
    plan.undo("first", replay=True)
    assert plan.files() == {"a": "<<<<<<< plan\n1\n=======\none, typed\n>>>>>>> incoming\n"}
    assert plan.apply().error.reason == "UNRESOLVED_CONFLICTS"


def test_a_conflicting_undo_names_a_replay_only_if_that_would_work(api):
    plan = submitted(api, sh("echo 1 > a", "first"), sh("echo 2 > a", "second"))
    with refused("UNDO_CONFLICT") as refusal:
        plan.undo("first")
    assert refusal.value.metadata["instead"] == "replay"
    plan.send(plan.start(sh("cat > a", "typed", stdin=True)), data=b"3\n", end=True)
    plan.settled()
    with refused("UNDO_CONFLICT") as refusal:
        plan.undo("first")
    assert plan["typed"].decision_id.endswith(refusal.value.metadata["later"])


def test_what_cannot_be_replayed_is_refused(api):
    plan = submitted(api, sh("touch a", "a"))
    plan.rebase()
    with refused("NOT_UNDOABLE", "base"):
        plan.undo("rebase", replay=True)
    with refused("NOT_UNDOABLE", "ran nothing"):
        plan.undo("strategy", replay=True)
    with refused("INVALID_CORRECTION", "nothing to replay"):
        plan.correct("a", sh("true"), mode="append", replay=True)


def test_a_step_runs_in_its_folder(api):
    plan = api.run(files={"sub/a": ""})
    assert plan.step(sh("ls", folder=b"sub")).output == b"a\n"
    for step in (sh("ls", folder=b"sub/../.."), sh("ls", folder=b"/etc"), {**write("a", ""), "folder": b"sub"}):
        with refused("INVALID_STEP", "folder"):
            plan.step(step)


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 5))])
def test_a_replay_equals_a_plan_that_never_had_the_step(api, seed):
    rng = random.Random(seed)

    def any_step(name):
        source, target = rng.sample("abc", 2)
        command = sh(f"(cat {source}; echo {name}) >> {target}", name, **rng.choice([{}, {"reads": [source]}]))
        return rng.choice([command, command, write(target, name, name)])

    files = dict.fromkeys("abc", "")
    steps = {f"s{number}": any_step(f"s{number}") for number in range(6)}
    plan = submitted(api, *steps.values(), files=files)
    for name in rng.sample(sorted(steps), 3):
        if rng.random() < 0.6:
            plan.undo(name, replay=True)
            del steps[name]
        else:
            steps[name] = any_step(f"new-{name}")
            plan.correct(name, steps[name], replay=True)
        assert plan.files() == submitted(api, *steps.values(), files=files).files()
