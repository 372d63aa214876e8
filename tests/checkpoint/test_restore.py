"""RestoreCheckpoint."""

import random

import pytest

from takeback.checkpoint.v1 import checkpoint_pb2
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.ids import new_id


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
    assert back.checkpoint_id == base.checkpoint_id
    assert back.changed_paths == paths
    assert back.changed_path_count == 7
    assert saved.type == checkpoint_pb2.CHECKPOINT_TYPE_BEFORE_ROLLBACK
    assert saved.decision_id == "D"
    assert workspace.shell("cat a d/same empty; wc -c < d/big") == b"oldold2097152\n"
    after = workspace.snapshot(type="CHECKPOINT_TYPE_POST_EXECUTE")
    assert after.parent_id == base.checkpoint_id
    assert after.tree_id == base.tree_id

    workspace.restore(saved)
    assert workspace.restore(base, request_id=request_id, decision_id="D") == back
    assert workspace.snapshot(type="CHECKPOINT_TYPE_POST_EXECUTE").tree_id == saved.tree_id


def test_a_checkpoint_rebuilds_a_workspace_and_starts_another(shared_services):
    resource = shared_services.resource({"a": b"0"})
    workspace = shared_services.open(resource)
    workspace.write("a", b"1")
    checkpoint = workspace.snapshot()

    workspace.open(reset=True)
    for target in (workspace, shared_services.open(resource)):
        target.restore(checkpoint)
        assert target.shell("cat a") == b"1"
        assert target.snapshot().parent_id == checkpoint.checkpoint_id


def test_a_checkpoint_of_other_resources_is_refused(shared_services):
    foreign = shared_services.open(shared_services.resource({}, name="other")).snapshot()
    workspace = shared_services.workspace({"a": b"0"})
    with pytest.raises(FailedPreconditionError, match=r"other resources \(other\) than this workspace \(app\)"):
        workspace.restore(foreign)
    assert workspace.history() == []


@pytest.mark.parametrize(("worked_on", "saved_contents"), [(False, [b"0", b"1"]), (True, [b"0", b"1", b"2"])])
def test_a_repeat_finishes_a_restore_and_loses_nothing(services, spy, worked_on, saved_contents):
    workspace = services.workspace({"a": b"0"})
    base = workspace.snapshot()
    workspace.write("a", b"1")

    def lose_the_answer():
        raise FailedPreconditionError("LOST", "The answer was lost.")

    spy.after_next("Restore", lose_the_answer)
    with pytest.raises(FailedPreconditionError):
        workspace.restore(base, request_id="R")
    if worked_on:
        workspace.write("a", b"2")
    workspace.ref.epoch += 1
    done = workspace.restore(base, request_id="R")

    history = workspace.history()
    assert done.saved_checkpoint_id == history[1].checkpoint_id
    assert done.changed_paths == [b"app/a"]
    assert [services.files(one)["a"] for one in history] == saved_contents
    after = workspace.snapshot()
    assert after.parent_id == base.checkpoint_id
    assert after.tree_id == base.tree_id


def test_a_late_restore_does_not_move_the_head_back(services, spy):
    workspace = services.workspace({"a": b"0"})
    base = workspace.snapshot()

    def work_on():
        workspace.write("b", b"later")
        workspace.snapshot()

    spy.after_next("Restore", work_on)
    workspace.restore(base)

    latest = workspace.history()[-1]
    after = workspace.snapshot()
    assert after.parent_id == latest.checkpoint_id
    assert after.metadata.extra.diff_paths == []
