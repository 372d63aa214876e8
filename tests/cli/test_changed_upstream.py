"""Plans on a URL whose branch is deleted or rewritten under them."""

import pytest

from tests.support.cli import make_app
from tests.support.sandboxes import git


@pytest.fixture
def upstream(cli, tmp_path):
    folder = make_app(tmp_path / "upstream")
    git(folder, "branch", "topic")
    cli("resource", "add", "app", f"file://{folder}#topic")
    cli("project", "create", "app", "--resource", "app")
    return folder


def plan_with_a_commit(cli):
    plan = cli.json("plan", "open", "app")["plan_id"]
    script = "echo work > new && git add new && git -c user.name=Ada -c user.email=ada@example.org commit -qm Work"
    cli("plan", "step", plan, "--", "sh", "-c", script)
    return plan, cli.json("plan", "status", plan)["head_checkpoint_id"]


def test_the_advice_for_a_deleted_branch_saves_the_work(cli, upstream, tmp_path):
    plan, head = plan_with_a_commit(cli)
    git(upstream, "branch", "-D", "topic")
    apply = ("plan", "apply", plan, "--yes", "--branch", "rescue", "--keep-commits")
    for command in (apply, ("plan", "rebase", plan), ("resource", "add", "again", f"file://{upstream}#topic")):
        assert "If it was deleted, push it again" in cli(*command, status=1).err
    assert "+work\n" in cli("plan", "diff", plan).out
    cli("checkpoint", "export", head, "saved")
    assert (tmp_path / "saved/app/new").read_text() == "work\n"
    git(upstream, "branch", "topic")
    cli(*apply)
    assert git(upstream, "log", "-1", "--format=%s", "rescue") == "Work"


def test_a_fork_that_shares_its_sources_base_needs_no_branch(cli, upstream, shared_stack):
    plan, head = plan_with_a_commit(cli)
    if not any((shared_stack.home / "sandbox").rglob("upper")):
        pytest.skip("Needs an overlay.")
    git(upstream, "branch", "-D", "topic")
    fork = cli.json("plan", "fork", plan, head)["plan_id"]
    assert "Work" in cli("plan", "step", fork, "--", "git", "log", "--format=%s").out
    cli("plan", "step", fork, "--", "sh", "-c", "git update-index -q --refresh && git diff-index --quiet HEAD")
    cli("plan", "cancel", plan, fork)
    assert "push it again" in cli("plan", "fork", plan, head, status=1).err


def test_commits_whose_start_was_cleaned_away_are_refused_with_that_cause(stack, cli, upstream):
    plan, head = plan_with_a_commit(cli)
    cli("plan", "cancel", plan)
    git(upstream, "commit", "-q", "--amend", "-m", "Rewritten")
    git(upstream, "branch", "-f", "topic")
    cli("clean")
    fork = cli.json("plan", "fork", plan, head)["plan_id"]
    apply = ("plan", "apply", fork, "--yes", "--branch", "rescue")
    refusal = cli(*apply, "--keep-commits", status=1).err
    assert "the repository no longer has" in refusal
    assert "Or apply without" in refusal
    cli(*apply)
    assert git(upstream, "show", "rescue:new") == "work"
