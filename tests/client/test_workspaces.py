"""Sandboxes and checkpoints with no plan or invariant service."""

import os
import shutil
import stat

import pytest

from takeback.checkpoint.v1.content_pb2 import ExportedPath
from takeback.type.v1.change_pb2 import ENTRY_KIND_FILE, ENTRY_KIND_FOLDER, ENTRY_KIND_SYMLINK, Entry
from takeback_client import DataLossError, FailedPreconditionError, NotFoundError, UnavailableError, steps
from takeback_client.export import write_export
from takeback_shared.ids import new_id
from tests.support.cli import files_in


@pytest.fixture(scope="module")
def service_names():
    return ["sandbox", "checkpoint"]


@pytest.fixture
def takeback(client, folder):
    client.resources.add("app", folder, strategy="copy_on_write", update=True)
    return client


def test_an_own_loop_can_run_roll_back_undo_and_apply(takeback, folder):
    before = files_in(folder)
    with takeback.open_workspace("app", label="my-agent") as workspace:
        workspace.run(steps.write_file("first.txt", "1\n"))
        first = workspace.checkpoint("one", decision_id="d1")
        assert workspace.shell("rm *.py; echo gone").output == b"gone\n"
        assert list(workspace.rollback(first.checkpoint_id).changed_paths) == [b"app/main.py", b"app/util.py"]
        workspace.shell(["sh", "-c", "echo 2 > second.txt"])
        assert not workspace.merge(first.checkpoint_id, workspace.base.checkpoint_id).conflicts
        assert workspace.check("touch junk; test -e first.txt").exit_code == 1
        diff = workspace.diff()
        assert [change.path for change in diff.changes()] == [b"second.txt"]
        assert b"+2\n" in diff.patch()
        assert files_in(folder) == before
        assert workspace.apply(diff.checkpoint_id).receipt.applied_by == "tester"
    assert files_in(folder) == {**before, "second.txt": b"2\n"}
    assert [each.note for each in takeback.checkpoints.list("my-agent", decision_id="d1")] == ["one"]


def test_work_in_place_is_restored_unless_it_was_applied(takeback, folder):
    before = files_in(folder)
    with takeback.open_workspace("app", strategy="snapshot") as workspace:
        workspace.run(steps.delete_file("LICENSE"))
        assert not (folder / "LICENSE").exists()
    assert files_in(folder) == before


def test_a_lost_workspace_comes_back_with_a_rollback(takeback, shared_stack):
    with takeback.open_workspace("app") as workspace:
        workspace.run(steps.edit_file("util.py", "2 *", "3 *"))
        saved = workspace.checkpoint()
        [place] = [path for path in shared_stack.home.rglob(workspace.ref.workspace_id) if path.is_dir()]
        shutil.rmtree(place)
        workspace.rollback(saved.checkpoint_id)
        assert b"3 * n" in workspace.run(steps.read_file("util.py")).output
        with pytest.raises(NotFoundError, match="no checkpoint"):
            workspace.rollback("ZZZZZZZZ")


@pytest.mark.slow
def test_a_workspace_that_gets_no_first_checkpoint_is_closed_again(takeback, stack):
    stack.stop("checkpoint")
    with pytest.raises(UnavailableError):
        takeback.open_workspace("app", strategy="snapshot")
    stack.start("checkpoint")
    # Only one workspace at a time may work in place.
    with takeback.open_workspace("app", strategy="snapshot") as workspace:
        assert workspace.sandboxes[0].in_place


@pytest.mark.usefixtures("stack")
def test_closing_releases_checkpoints_but_not_those_pinned(takeback):
    with takeback.open_workspace("app") as workspace:
        kept = workspace.checkpoint().checkpoint_id
        takeback.checkpoints.pin("keeper", kept)
        assert takeback.checkpoints.prune(retention=0).checkpoints_deleted == 0
    assert takeback.checkpoints.prune(retention=0).checkpoints_deleted == 1
    assert takeback.checkpoints.read(kept[-8:], "app/LICENSE") == b"All rights reserved.\n"
    assert not list(takeback.checkpoints.diff(kept[-8:], kept).changes())
    with pytest.raises(NotFoundError, match="has no file app/nothing"):
        takeback.checkpoints.read(kept, "app/nothing")


def test_an_export_has_the_same_bytes_names_modes_and_links(takeback, folder, tmp_path):
    large = os.urandom(3 << 20)
    (folder / "locked").mkdir()
    (folder / "locked" / os.fsdecode(b"caf\xe9")).write_bytes(large)
    (folder / "locked").chmod(0o555)
    (folder / "empty").mkdir()
    (folder / "link").symlink_to(tmp_path)
    (folder / "main.py").chmod(0o4750)
    with takeback.open_workspace("app") as workspace:
        assert takeback.checkpoints.export(workspace.base.checkpoint_id, tmp_path / "new" / "out") == 8
    assert os.listdir(tmp_path / "new" / "out") == ["app"]
    out = tmp_path / "new" / "out" / "app"
    assert (out / "locked" / os.fsdecode(b"caf\xe9")).read_bytes() == large
    assert [stat.S_IMODE((out / name).stat().st_mode) for name in ("locked", "main.py")] == [0o555, 0o750]
    assert (out / "link").readlink() == tmp_path
    assert os.listdir(out / "empty") == []


TOP = ExportedPath(path=b"app", entry=Entry(kind=ENTRY_KIND_FOLDER, mode=0o755))


@pytest.mark.parametrize("target", ["full", "link", "dangling", "file", "file/below"])
def test_an_export_goes_only_into_a_new_or_empty_folder(tmp_path, target):
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / ".hidden").write_text("mine")
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to("empty")
    (tmp_path / "dangling").symlink_to("nowhere")
    (tmp_path / "file").write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(FailedPreconditionError, match="Cannot export"):
        write_export([TOP], tmp_path / target)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("path", [b"app/link/x", b"app/link", b"app/../x", b"app/..", b"/x", b"x", b"app/a\0b"])
def test_an_export_never_writes_outside_its_folder_and_leaves_nothing_if_it_fails(tmp_path, path):
    outside = tmp_path / "outside"
    outside.mkdir()
    link = ExportedPath(path=b"app/link", entry=Entry(kind=ENTRY_KIND_SYMLINK, link_target=bytes(outside)))
    file = ExportedPath(path=path, entry=Entry(kind=ENTRY_KIND_FILE, mode=0o644), data=b"x")
    with pytest.raises((DataLossError, FailedPreconditionError)):
        write_export([TOP, link, file], tmp_path / "out")
    assert list(tmp_path.rglob("*")) == [outside]


@pytest.mark.parametrize("theirs", [[], ["same.txt"]])
def test_an_own_loop_can_ask_what_an_apply_came_to_and_what_it_wrote(takeback, folder, theirs):
    request_id = new_id()
    with takeback.open_workspace("app") as workspace:
        workspace.shell("touch own.txt same.txt")
        for name in theirs:
            (folder / name).touch()
        receipt = workspace.apply(workspace.diff().checkpoint_id, request_id=request_id).receipt
        assert workspace.settle(request_id).written == receipt
        assert workspace.settle("second").HasField("not_written")
        written = [change.path.decode() for change in workspace.written(receipt).changes()]
        assert written + theirs == ["own.txt", "same.txt"]
