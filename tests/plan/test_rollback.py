from tests.plan.pilot import sh, write


def test_going_on_from_what_a_failed_step_left_does_not_run_it_again(pilot):
    plan = pilot.run(sh("echo line >> log; false", "it"), write("z", "1"))
    plan.rollback(plan["it"].run.after_checkpoint_id)
    assert (plan.execute(), plan.files()) == ("execute complete", {"log": "line\n", "z": "1"})
    plan.correct("strategy", guidance="Again")
    assert (plan.standing, plan.steps()[-1].name) == ("execute errored", "it")


def test_a_detached_rollback_names_its_checkpoint(pilot):
    plan = pilot.run(write("a", "1"))
    base = plan.view.base_checkpoint_id
    assert plan.rollback(base[-8:], detach=True).checkpoint_id == base
    assert (plan.settled(), plan.files()) == ("execute waiting rolled_back", {})
