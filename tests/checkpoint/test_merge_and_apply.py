"""MergeCheckpoints and ApplyCheckpoint."""

import pytest

from tests.support.sandboxes import make_folder, walk

LINES = b"".join(b"%d\n" % number for number in range(20))


def test_a_reversed_merge_undoes_one_change_and_keeps_later_ones(shared_services):
    workspace = shared_services.workspace({"text": LINES})
    before = workspace.snapshot()
    workspace.shell("sed -i 's/^1$/one/' text; touch added")
    after = workspace.snapshot()
    workspace.shell("sed -i 's/^19$/last/' text")

    assert workspace.merge(after, before, dry_run=True).conflict_count == 0
    assert workspace.shell("ls") == b"added\ntext\n"
    assert workspace.merge(after, before, request_id="M").conflict_count == 0
    assert shared_services.files(workspace.snapshot()) == {"text": LINES.replace(b"19", b"last")}

    workspace.shell("sed -i 's/^1$/uno/' text")
    assert workspace.merge(after, before, request_id="M").conflict_count == 0
    assert [conflict.path for conflict in workspace.merge(before, after).conflicts] == [b"text"]
    workspace.merge(before, after, mark_conflicts=True)
    assert b"<<<<<<<" in workspace.shell("cat text")


def test_apply_merges_once_or_writes_nothing(shared_services, tmp_path):
    workspace = shared_services.workspace({"text": LINES})
    base = workspace.snapshot()
    workspace.shell("sed -i 's/^19$/last/' text; touch added")
    reviewed = workspace.snapshot()

    make_folder(tmp_path / "app", {"text": LINES.replace(b"19", b"mine")})
    untouched = walk(tmp_path / "app")
    refused = workspace.apply(base, reviewed)
    assert not refused.HasField("receipt")
    assert [one.path for one in refused.conflicts] == [b"text"]
    assert walk(tmp_path / "app") == untouched

    make_folder(tmp_path / "app", {"text": b"first\n" + LINES})
    applied = workspace.apply(base, reviewed, request_id="A", options={"applied_by": "me"})
    assert applied.receipt.checkpoint_id == reviewed.checkpoint_id
    assert applied.receipt.applied_by == "me"
    assert (tmp_path / "app/text").read_bytes() == b"first\n" + LINES.replace(b"19", b"last")
    assert workspace.apply(base, reviewed, request_id="A", options={"applied_by": "me"}) == applied


@pytest.mark.parametrize("include_ignored", [False, True])
def test_hidden_paths_are_restored_but_never_applied(shared_services, tmp_path, include_ignored):
    folder = make_folder(tmp_path / "app", {".gitignore": b"*.log\n"}, repository=True)
    workspace = shared_services.open(shared_services.resource({}, strategy="git_worktree"))
    base = workspace.snapshot()
    workspace.shell("echo 1 > a; echo 2 > a.log; echo 3 > .git/note")
    reviewed = workspace.snapshot()

    assert reviewed.metadata.extra.diff_paths == [b"app/a", b"app/a.log"]
    assert b".git/note" in [one.path for one in shared_services.changes(base, reviewed, include_hidden=True)]
    assert workspace.restore(base).changed_paths == [b"app/a", b"app/a.log"]
    workspace.shell("test ! -e .git/note")
    workspace.merge(base, reviewed, include_hidden=True)
    assert workspace.snapshot().tree_id == reviewed.tree_id

    receipt = workspace.apply(base, reviewed, options={"include_ignored": include_ignored}).receipt
    assert [(folder / name).exists() for name in ("a", "a.log", ".git/note")] == [True, include_ignored, False]
    assert receipt.ignored_count == (0 if include_ignored else 1)
