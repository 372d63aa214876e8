from tests.support.plans import sh, write


def test_going_on_from_what_a_failed_step_left_does_not_run_it_again(api):
    plan = api.run(sh("echo line >> log; false", "it"), write("z", "1"))
    plan.rollback(plan["it"].run.after_checkpoint_id)
    assert plan.execute() == "execute complete"
    assert plan.files() == {"log": "line\n", "z": "1"}
    plan.correct("strategy", guidance="Again")
    assert plan.standing == "execute errored"
    assert plan.steps()[-1].name == "it"


def test_a_detached_rollback_names_its_checkpoint(api):
    plan = api.run(write("a", "1"))
    base = plan.view.base_checkpoint_id
    assert plan.rollback(base[-8:], detach=True).checkpoint_id == base
    assert plan.settled() == "execute waiting rolled_back"
    assert plan.files() == {}
