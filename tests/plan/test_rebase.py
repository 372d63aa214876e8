import pytest

from tests.support.plans import refused, sh, standing, write
from tests.support.sandboxes import walk


def test_rebase_marks_conflicts_which_block_apply_until_resolved(api):
    plan = api.run(
        files={"text": "base\n", "blob": "\0base", "LICENSE": "1"},
        invariants=[{"name": "l", "protect": {"globs": ["LICENSE"]}}],
    )
    plan.step(r"echo ours > text; printf '\0ours' > blob")
    old_base = plan.view.base_checkpoint_id
    before = plan.checkpoint()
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
        api.run(strategy="snapshot").rebase()


def test_a_rebase_with_too_many_conflicts_to_follow_changes_nothing(api):
    plan = api.run(sh(r"for n in $(seq 1001); do printf '\0' > $n; done"))
    for number in range(1, 1002):
        (plan.folder / str(number)).write_text("theirs")
    base = plan.view.base_checkpoint_id
    with refused("MERGE_CONFLICT", "1001 conflicts"):
        plan.rebase()
    assert (plan.standing, plan.view.base_checkpoint_id) == ("execute complete", base)
    assert plan.rollback(base, dry_run=True).changed_path_count == 1001


@pytest.mark.parametrize("merge", ["rebase", "revert"])
def test_a_conflict_in_an_ignored_file_blocks_only_an_apply_that_would_write_it(api, merge):
    plan = api.run(sh("touch a; echo ours > cache"), files={".gitignore": "cache\n"}, strategy="git_worktree")
    if merge == "revert":
        plan.apply(include_ignored=True)
    (plan.folder / "cache").write_text("theirs\n")
    if merge == "rebase":
        plan.rebase()
    else:
        plan = plan.revert()
    assert plan.view.conflicts == []
    assert [each.path for each in plan.apply(include_ignored=True).conflicts] == [b"cache"]
    assert standing(plan.apply()) == "apply applied"
    assert (plan.folder / "cache").read_text() == "theirs\n"


def test_a_conflict_blocks_apply_once_its_file_is_no_longer_ignored(api):
    plan = api.run(sh("echo ours > cache"), files={".gitignore": "cache\n", "cache": "0\n"}, strategy="git_worktree")
    (plan.folder / "cache").write_text("theirs\n")
    (plan.folder / ".gitignore").write_text("")
    assert plan.rebase().conflicts == []
    assert plan.apply().error.reason == "UNRESOLVED_CONFLICTS"


def test_markers_that_a_file_shows_on_purpose_do_not_block_apply(api):
    example = "\n\n\n<<<<<<< HEAD\nours\n=======\ntheirs\n>>>>>>> topic\n"
    plan = api.run(write("guide", f"plan{example}"), files={"guide": f"base{example}"})
    (plan.folder / "guide").write_text(f"people{example}")
    plan.rebase()
    assert plan.apply().error.reason == "UNRESOLVED_CONFLICTS"
    plan.step(write("guide", f"both{example}"))
    plan.apply()
    assert plan.standing == "apply applied"
    assert (plan.folder / "guide").read_text() == f"both{example}"
