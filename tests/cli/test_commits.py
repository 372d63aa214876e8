"""What the review and the receipt say of the steps' commits."""

import pytest

from takeback_client import Client, FailedPreconditionError
from tests.support.sandboxes import git, make_folder


@pytest.fixture
def committed(cli, app, plan):
    """A plan whose commit also holds the user's own uncommitted file."""
    cli("plan", "cancel", plan)
    make_folder(app, {"draft.txt": "not for the branch\n"})
    plan = cli.json("plan", "open", "app")["plan_id"]
    message = "Add <b>a</b> version \x1b[2J\n\nAll the reasons."
    script = 'echo 1.0 > VERSION && git add -A && git commit -qm "$0" --author "Ada <ada@example.org>" && touch rest'
    cli("plan", "step", plan, "--", "sh", "-c", script, message)
    return plan


def test_the_review_lists_the_commits_and_what_only_they_hold(cli, committed, tmp_path):
    listed = cli("plan", "diff", committed, "--as-commit")
    assert "Add <b>a</b> version \\x1b[2J (Ada <ada@example.org>)" in listed.err
    assert "draft.txt: not in the plan's diff" in listed.err
    assert listed.raw == cli("plan", "diff", committed).raw
    shown = cli("plan", "diff", committed, "--commits")
    assert "    All the reasons.\n" in shown.out
    assert "+not for the branch\n" in shown.out

    [commit] = cli.json("plan", "diff", committed, "--as-commit")["commits"]
    marks = {each["path"]: each["only_in_history"] for each in commit["paths"]}
    assert marks == {"app/VERSION": False, "app/draft.txt": True}
    assert "+1.0\n" in cli.json("plan", "diff", committed, "--commits")["commits"][0]["patch"]

    cli("plan", "report", committed, "--output", "review.html")
    page = (tmp_path / "review.html").read_text()
    assert "Add &lt;b&gt;a&lt;/b&gt; version \\x1b[2J" in page
    assert "<code>draft.txt</code>" in page
    assert "--keep-commits" in page
    assert "not for the branch" not in page


def test_apply_shows_the_commits_before_it_asks(cli, app, committed):
    applied = cli("plan", "apply", committed, "--branch", "work", "--keep-commits", stdin=b"y\n", terminal=True)
    before_the_question = applied.err.partition("[y/N]")[0]
    assert "All the reasons." in before_the_question
    assert "+not for the branch" in before_the_question
    assert "the steps' 1 commit, and one for the rest" in applied.out
    assert git(app, "log", "--format=%an", "main..work").splitlines()[1] == "Ada"


def test_a_squash_says_so_and_how_to_keep_them(cli, committed):
    asked = cli("plan", "apply", committed, "--branch", "work", status=1)
    assert "squashes unless you add --keep-commits" in asked.err
    applied = cli("plan", "apply", committed, "--branch", "work", "--yes")
    assert "the steps' 1 commit, squashed into one (--keep-commits keeps them)" in applied.out


@pytest.mark.slow
def test_commits_that_cannot_be_kept_are_said_in_each_review_and_nobody_is_asked(cli, plan, tmp_path):
    cli("plan", "step", plan, "--", "sh", "-c", "echo x > LICENSE && git commit -qa --amend -m Rewritten")
    for flag in ("--as-commit", "--commits"):
        assert "Warning: The commits in app cannot be kept" in cli("plan", "diff", plan, flag).err
    cli("plan", "report", plan, "--output", "review.html")
    assert "cannot be kept" in (tmp_path / "review.html").read_text()
    refused = cli("plan", "apply", plan, "--branch", "work", "--keep-commits", stdin=b"y\n", terminal=True, status=1)
    assert "[y/N]" not in refused.err
    assert f"takeback plan apply {plan[-8:]} --branch NAME" in refused.err


def test_a_workspace_with_no_plan_lists_and_keeps_commits_too(cli, app):
    with Client() as client, client.open_workspace("app") as workspace:
        workspace.shell("git commit -q --allow-empty -m Mine")
        reviewed = workspace.diff().checkpoint_id
        assert [each.subject for each in workspace.commits(reviewed).commits] == ["Mine"]
        with pytest.raises(FailedPreconditionError, match="only a branch can hold commits"):
            workspace.apply(reviewed, keep_commits=True)
        workspace.apply(reviewed, branch="work", keep_commits=True)
        assert git(app, "log", "--format=%s", "main..work") == "Mine"

        workspace.shell("git reset -q --soft $(git commit-tree -m Root HEAD:)")
        with pytest.raises(FailedPreconditionError, match="do not build on"):
            workspace.apply(workspace.diff().checkpoint_id, branch="other", keep_commits=True)
