import pytest

from takeback_sandbox.files.resource_cache import ResourceCache
from takeback_sandbox.strategies.common import shared_base
from tests.sandbox.support import record_calls
from tests.support.plans import sh, standing, write
from tests.support.sandboxes import git, make_folder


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


@pytest.fixture
def filtered(api):
    """A plan that has made a commit, in a repository with a filter and an ignored file, which has moved on since."""
    files = {".gitattributes": "*.dat filter=own\n", ".git/info/exclude": "*.o\n", "a.dat": "abc\n"}
    project, folder = api.project({"old": "1"}, "git_worktree")
    for kind in ("clean", "smudge"):
        git(folder, "config", f"filter.own.{kind}", "tr A-Za-z N-ZA-Mn-za-m")
    git(make_folder(folder, files), "add", "-A")
    git(folder, "commit", "-m", "Add data")
    plan = api.run(on=(project, folder))
    plan.step(sh("echo 1 > new; touch a.o; git add -A; git commit -qm 'In the plan'"))
    (folder / "old").write_text("edited meanwhile")
    return plan


def assert_goes_on_from_the_commit(fork):
    assert (fork.files()["old"], fork.files()["new"]) == ("1", "1\n")
    told = fork.step(sh("git status --short; git log -1 --format=%s; echo def > b.dat; git add -A; git show :b.dat"))
    assert fork.printed(told.decision_id) == b"In the plan\nqrs\n"


def test_a_fork_shares_its_sources_base_without_a_look_at_the_real_folder(filtered, monkeypatch):
    scans = record_calls(monkeypatch, ResourceCache, "scan_source")
    fork = filtered.fork(filtered.view.head_checkpoint_id)
    assert scans == []
    assert_goes_on_from_the_commit(fork)
    assert "b.dat" not in filtered.files()
    filtered.cancel()
    assert standing(fork.apply()) == "apply applied"
    assert (filtered.folder / "old").read_text() == "edited meanwhile"
    assert not (filtered.folder / "a.o").exists()


def test_a_fork_is_made_from_the_real_folder_if_its_source_closes_meanwhile(filtered, monkeypatch):
    link = shared_base._link_git_settings

    def link_and_lose_the_source(other, folder):
        link(other, folder)
        (other / "upper").rename(other / "gone")

    monkeypatch.setattr(shared_base, "_link_git_settings", link_and_lose_the_source)
    scans = record_calls(monkeypatch, ResourceCache, "scan_source")
    fork = filtered.fork(filtered.view.head_checkpoint_id)
    assert len(scans) == 1
    assert_goes_on_from_the_commit(fork)
