"""Restore, merge and Apply."""

import random

import pytest

from takeback.checkpoint.v1 import checkpoint_pb2
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.ids import new_id
from tests.support.bench import make_folder, walk

LINES = b"".join(b"%d\n" % number for number in range(20))


def test_a_restore_is_exact_and_can_be_undone(services_on_each_database):
    services = services_on_each_database
    big = random.Random(0).randbytes(2 << 20)
    workspace = services.workspace({"a": b"old", "d/big": big, "d/same": b"old", "empty": b"", "kept": b"k"})
    base = workspace.snapshot()
    workspace.shell("rm -r d empty a; mkdir a; echo new > a/x; ln -s kept d; chmod 600 kept")
    services.stack.restart("checkpoint")

    request_id = new_id()
    back = workspace.restore(base, request_id=request_id, decision_id="D")
    saved = services.get(back.saved_checkpoint_id)
    paths = [b"app/a", b"app/a/x", b"app/d", b"app/d/big", b"app/d/same", b"app/empty", b"app/kept"]
    assert (back.checkpoint_id, back.changed_paths, back.changed_path_count) == (base.checkpoint_id, paths, 7)
    assert (saved.type, saved.decision_id) == (checkpoint_pb2.CHECKPOINT_TYPE_BEFORE_ROLLBACK, "D")
    assert workspace.shell("cat a d/same empty; wc -c < d/big") == b"oldold2097152\n"
    after = workspace.snapshot(type="CHECKPOINT_TYPE_POST_EXECUTE")
    assert (after.parent_id, after.tree_id) == (base.checkpoint_id, base.tree_id)

    workspace.restore(saved)
    assert workspace.restore(base, request_id=request_id, decision_id="D") == back
    assert workspace.snapshot(type="CHECKPOINT_TYPE_POST_EXECUTE").tree_id == saved.tree_id


def test_a_checkpoint_rebuilds_a_workspace_and_starts_another(services):
    resource = services.resource({"a": b"0"})
    workspace = services.open(resource)
    workspace.write("a", b"1")
    checkpoint = workspace.snapshot()

    workspace.open(reset=True)
    for target in (workspace, services.open(resource)):
        target.restore(checkpoint)
        assert target.shell("cat a") == b"1"
        assert target.snapshot().parent_id == checkpoint.checkpoint_id


def test_a_checkpoint_of_other_resources_is_refused(services):
    foreign = services.open(services.resource({}, name="other")).snapshot()
    workspace = services.workspace({"a": b"0"})
    with pytest.raises(FailedPreconditionError, match=r"other resources \(other\) than this workspace \(app\)"):
        workspace.restore(foreign)
    assert workspace.history() == []


@pytest.mark.parametrize("worked_on", [False, True])
def test_a_repeat_finishes_a_restore_and_loses_nothing(services, tap, worked_on):
    workspace = services.workspace({"a": b"0"})
    base = workspace.snapshot()
    workspace.write("a", b"1")

    def lose_the_answer():
        raise FailedPreconditionError("LOST", "The answer was lost.")

    tap.after_next("Restore", lose_the_answer)
    with pytest.raises(FailedPreconditionError):
        workspace.restore(base, request_id="R")
    if worked_on:
        workspace.write("a", b"2")
    workspace.ref.epoch += 1
    done = workspace.restore(base, request_id="R")

    history = workspace.history()
    assert (done.saved_checkpoint_id, done.changed_paths) == (history[1].checkpoint_id, [b"app/a"])
    assert [services.files(one)["a"] for one in history] == [b"0", b"1", b"2"][: 2 + worked_on]
    after = workspace.snapshot()
    assert (after.parent_id, after.tree_id) == (base.checkpoint_id, base.tree_id)


def test_a_late_restore_does_not_move_the_position_back(services, tap):
    workspace = services.workspace({"a": b"0"})
    base = workspace.snapshot()
    tap.after_next("Restore", lambda: (workspace.write("b", b"later"), workspace.snapshot()))
    workspace.restore(base)

    latest = workspace.history()[-1]
    after = workspace.snapshot()
    assert (after.parent_id, after.metadata.extra.diff_paths) == (latest.checkpoint_id, [])


def test_a_reversed_merge_undoes_one_change_and_keeps_later_ones(services):
    workspace = services.workspace({"text": LINES})
    before = workspace.snapshot()
    workspace.shell("sed -i 's/^1$/one/' text; touch added")
    after = workspace.snapshot()
    workspace.shell("sed -i 's/^19$/last/' text")

    assert workspace.merge(after, before, dry_run=True).conflict_count == 0
    assert workspace.shell("ls") == b"added\ntext\n"
    assert workspace.merge(after, before, request_id="M").conflict_count == 0
    assert services.files(workspace.snapshot()) == {"text": LINES.replace(b"19", b"last")}

    workspace.shell("sed -i 's/^1$/uno/' text")
    assert workspace.merge(after, before, request_id="M").conflict_count == 0
    assert [conflict.path for conflict in workspace.merge(before, after).conflicts] == [b"text"]
    workspace.merge(before, after, mark_conflicts=True)
    assert b"<<<<<<<" in workspace.shell("cat text")


def test_apply_merges_once_or_writes_nothing(services, tmp_path):
    workspace = services.workspace({"text": LINES})
    base = workspace.snapshot()
    workspace.shell("sed -i 's/^19$/last/' text; touch added")
    reviewed = workspace.snapshot()

    make_folder(tmp_path / "app", {"text": LINES.replace(b"19", b"mine")})
    untouched = walk(tmp_path / "app")
    refused = workspace.apply(base, reviewed)
    assert (refused.HasField("receipt"), [one.path for one in refused.conflicts]) == (False, [b"text"])
    assert walk(tmp_path / "app") == untouched

    make_folder(tmp_path / "app", {"text": b"first\n" + LINES})
    applied = workspace.apply(base, reviewed, request_id="A", options={"applied_by": "me"})
    assert (applied.receipt.checkpoint_id, applied.receipt.applied_by) == (reviewed.checkpoint_id, "me")
    assert (tmp_path / "app/text").read_bytes() == b"first\n" + LINES.replace(b"19", b"last")
    assert workspace.apply(base, reviewed, request_id="A", options={"applied_by": "me"}) == applied


@pytest.mark.parametrize("include_ignored", [False, True])
def test_hidden_paths_are_restored_but_never_applied(services, tmp_path, include_ignored):
    folder = make_folder(tmp_path / "app", {".gitignore": b"*.log\n"}, repository=True)
    workspace = services.open(services.resource({}, strategy="git_worktree"))
    base = workspace.snapshot()
    workspace.shell("echo 1 > a; echo 2 > a.log; echo 3 > .git/note")
    reviewed = workspace.snapshot()

    assert reviewed.metadata.extra.diff_paths == [b"app/a", b"app/a.log"]
    assert b".git/note" in [one.path for one in services.changes(base, reviewed, include_hidden=True)]
    assert workspace.restore(base).changed_paths == [b"app/a", b"app/a.log"]
    workspace.shell("test ! -e .git/note")
    workspace.merge(base, reviewed, include_hidden=True)
    assert workspace.snapshot().tree_id == reviewed.tree_id

    receipt = workspace.apply(base, reviewed, options={"include_ignored": include_ignored}).receipt
    assert [(folder / name).exists() for name in ("a", "a.log", ".git/note")] == [True, include_ignored, False]
    assert receipt.ignored_count == (0 if include_ignored else 1)
