"""What only a user without root's rights can show. Root reads everything, so it does not collect this."""

import pytest

from takeback.type.v1.notice_pb2 import NOTICE_KIND_MADE_READABLE
from takeback_shared.errors import FailedPreconditionError
from tests.support.plans import PlanApi, status
from tests.support.sandboxes import make_folder, walk


def test_what_a_plain_user_cannot_read_is_named(open_workspace, user_folder):
    make_folder(make_folder(user_folder, {"d/x": "1"}, repository=True), {".git/info/exclude": ""})
    (user_folder / ".git/info/exclude").chmod(0)
    workspace = open_workspace("git_worktree")
    workspace.shell("mkdir d/.git")
    (user_folder / "d").chmod(0)
    with pytest.raises(FailedPreconditionError, match=r"Cannot read d/\.git"):
        workspace.apply()
    (user_folder / "d").chmod(0o755)
    make_folder(user_folder / ".git/modules/m", {"config": ""}).joinpath("config").chmod(0)
    with pytest.raises(FailedPreconditionError, match=r"Cannot read .*modules/m/config"):
        open_workspace("git_worktree")


@pytest.mark.parametrize("command", ["chmod 644 *", "chmod 0 d/e/x", "chmod 300 d/e", "chmod 0 d/e/x d/e d"])
@pytest.mark.parametrize("strategy", ["git_worktree", "copy_on_write", "snapshot"])
def test_a_step_that_shuts_its_user_out_can_be_rolled_back(stack, tmp_path, strategy, command):
    plan = PlanApi(stack.start(), tmp_path).run(files={"a": "1", "d/e/x": "2"}, strategy=strategy)
    start = plan.checkpoint()
    files = walk(plan.folder)
    run = plan.step(command).run
    if strategy == "snapshot":
        assert [each.kind for each in run.notices] == [NOTICE_KIND_MADE_READABLE]
    else:
        assert run.error.reason == "PATH_UNREADABLE"
    assert status(plan.step("cat d/e/x")) == "succeeded"
    plan.rollback(start)
    assert plan.files() == {"a": "1", "d/e/x": "2"}
    assert walk(plan.folder) == files


def test_a_workspace_that_cannot_be_read_any_more_can_be_rolled_back(stack, tmp_path):
    plan = PlanApi(stack.start(), tmp_path).run(files={"d/x": "1"})
    start = plan.checkpoint()
    plan.step("echo 2 > d/x")
    (stack.home / "sandbox/workspaces" / plan.id / "sandboxes/app/files/d").chmod(0o644)
    back = plan.rollback(start)
    assert plan.files() == {"d/x": "1"}
    assert back.changed_paths == [b"app/d/x"]
    plan.rollback(back.saved_checkpoint_id)
    assert plan.files() == {"d/x": "2\n"}
