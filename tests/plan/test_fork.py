import pytest

from tests.plan.pilot import standing, write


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
