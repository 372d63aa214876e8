import pytest

from tests.support.plans import standing, write


@pytest.mark.parametrize("strategy", ["git_worktree", "snapshot"])
def test_a_fork_goes_its_own_way_with_the_history_so_far(api, strategy):
    plan = api.run(write("a", "1", "one"), write("b", "1", "two"), strategy=strategy)
    fork = plan.fork(plan["one"].run.after_checkpoint_id)
    assert fork.standing == "execute waiting rolled_back"
    assert fork.files() == {"a": "1"}
    assert fork.view.effective_profile_snapshot == plan.view.effective_profile_snapshot
    fork.correct("one", write("a", "2"))
    assert fork.files() == {"a": "2", "b": "1"}
    assert plan.files() == {"a": "1", "b": "1"}
    plan.cancel()
    assert standing(fork.apply()) == "apply applied"
    assert (plan.folder / "a").read_text() == "2"
