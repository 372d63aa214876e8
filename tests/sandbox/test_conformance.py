"""What every strategy promises, whatever its resource holds. Each resource here is a set of named values."""

import sqlite3
import subprocess
from contextlib import closing

import psycopg
import pytest

from takeback_shared.errors import AbortedError, FailedPreconditionError, NotFoundError
from takeback_shared.ids import new_id
from tests.support.sandboxes import FILE_STRATEGIES, WorkspaceHandle, add_resource, make_folder

START = {"a": "1", "b": "1"}


class Files:
    def __init__(self, folder, strategy):
        self.location = make_folder(folder, START, strategy == "git_worktree")
        self.strategy = strategy

    def setting(self, name, value):
        return {"shell": {"command": f"printf {value} > {name}"}}

    def removing(self, name):
        return {"shell": {"command": f"rm {name}"}}

    def seen(self, workspace):
        return dict(line.split(":") for line in workspace.shell("grep -H . *").splitlines())

    def real(self):
        return {path.name: path.read_text() for path in self.location.iterdir() if path.name != ".git"}

    def set_real(self, name, value):
        (self.location / name).write_text(value)


class Rows:
    def __init__(self, location, connect, strategy="transaction_rollback"):
        self.strategy = strategy
        self.location = location
        self._connect = connect
        self._execute("CREATE TABLE pairs (name text PRIMARY KEY, value text)")
        for name, value in START.items():
            self.set_real(name, value)

    def setting(self, name, value):
        upsert = f"INSERT INTO pairs VALUES ('{name}', '{value}') ON CONFLICT (name) DO UPDATE SET value = '{value}'"
        return {"sql": {"statement": upsert}}

    def removing(self, name):
        return {"sql": {"statement": f"DELETE FROM pairs WHERE name = '{name}'"}}

    def seen(self, workspace):
        rows = workspace.check(sql={"statement": "SELECT name, value FROM pairs"}).rows.rows
        return {row.cells[0].text: row.cells[1].text for row in rows}

    def real(self):
        return dict(self._execute("SELECT name, value FROM pairs"))

    def set_real(self, name, value):
        self._execute(self.setting(name, value)["sql"]["statement"])

    def _execute(self, statement):
        with closing(self._connect()) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None


@pytest.fixture(params=[*FILE_STRATEGIES, "sqlite", "postgresql", "rehearsal"])
def subject(request, tmp_path):
    if request.param == "sqlite":
        return Rows(
            f"sqlite:///{tmp_path}/real.db", lambda: sqlite3.connect(tmp_path / "real.db", isolation_level=None)
        )
    if request.param in ("postgresql", "rehearsal"):
        url = request.getfixturevalue("postgres").new_database()
        strategy = "rehearsal" if request.param == "rehearsal" else "transaction_rollback"
        return Rows(url, lambda: psycopg.connect(url, autocommit=True), strategy)
    return Files(tmp_path / "real", request.param)


@pytest.fixture
def workspace(services, subject):
    workspace = WorkspaceHandle(services, add_resource(services, "it", subject.location, subject.strategy))
    for step in (subject.setting("a", 2), subject.removing("b"), subject.setting("c", 3)):
        assert workspace.step(**step).exit_code == 0
    return workspace


WORKED = {"a": "2", "c": "3"}


def test_nothing_real_changes_before_apply(workspace, subject):
    assert subject.seen(workspace) == WORKED
    assert subject.real() == (WORKED if subject.strategy == "snapshot" else START)
    assert workspace.opened.sandboxes[0].in_place == (subject.strategy == "snapshot")


def test_rollback_is_exact_and_can_be_undone_after_a_restart(workspace, subject, services):
    saved = workspace.restore(workspace.base).saved_checkpoint_id
    assert subject.seen(workspace) == subject.real() == START
    assert workspace.changed() == []
    services.restart()
    workspace.restore(saved)
    assert subject.seen(workspace) == WORKED


def test_work_that_no_checkpoint_holds_yet_survives_a_restart(workspace, subject, services):
    services.restart()
    first = workspace.snapshot()
    second = workspace.snapshot()
    assert subject.seen(workspace) == WORKED
    assert first.metadata.extra.diff_path_count == 3
    assert second.tree_id == first.tree_id
    assert second.metadata.extra.diff_path_count == 0


def test_apply_happens_once_and_keeps_what_people_changed(workspace, subject):
    reviewed = workspace.checkpoint()
    request_id = new_id()
    subject.set_real("theirs", "9")
    receipt = workspace.apply(reviewed, request_id).receipt
    assert subject.real() == {**WORKED, "theirs": "9"}
    assert receipt.checkpoint_id == reviewed
    assert receipt.applied_by == "tester"
    assert receipt.deliveries[0].change_count == 3
    workspace.close()
    subject.set_real("a", "later")
    assert workspace.apply(reviewed, request_id).receipt == receipt
    assert subject.real()["a"] == "later"


def test_a_conflict_writes_nothing(workspace, subject):
    reviewed = workspace.checkpoint()
    subject.set_real("c", "theirs")
    before = subject.real()
    result = workspace.apply(reviewed)
    assert subject.real() == before
    # In place there is only one side, so nothing can conflict.
    assert result.HasField("receipt") == (not result.conflicts) == (subject.strategy == "snapshot")


@pytest.mark.parametrize("restart", [False, True])
def test_a_deleted_workspace_is_rebuilt_from_a_checkpoint(workspace, subject, services, restart):
    last = workspace.checkpoint()
    subprocess.run(["rm", "-rf", workspace.folder], capture_output=True, check=False)  # A mount point stays, empty.
    if restart:
        services.restart()
    with pytest.raises(NotFoundError, match="rebuild"):
        workspace.checkpoint()
    assert workspace.open(rebuild=True).restore_pending
    with pytest.raises(FailedPreconditionError, match="Restore a checkpoint first"):
        workspace.step(**subject.setting("a", 5))
    workspace.restore(last)
    assert subject.seen(workspace) == WORKED
    assert workspace.apply(last).HasField("receipt")
    assert subject.real() == WORKED


def test_a_scratch_workspace_takes_a_merge_and_leaves_the_first_alone(workspace, subject, services):
    reviewed = workspace.checkpoint()
    scratch = WorkspaceHandle(services, *workspace.resources, scratch=True)
    assert not scratch.merge(workspace.base, reviewed).conflicts
    scratch.step(**subject.setting("d", 4))
    assert subject.seen(scratch) == {**WORKED, "d": "4"}
    assert subject.seen(workspace) == WORKED


def test_a_check_leaves_no_trace(workspace, subject):
    before = workspace.snapshot().tree_id
    assert workspace.check(**subject.setting("a", 7)).exit_code == 0
    assert subject.seen(workspace) == WORKED
    assert workspace.snapshot().tree_id == before


def test_a_repeated_step_never_runs_again(workspace, subject, services):
    first = workspace.step("once", **subject.removing("a"))
    workspace.step(**subject.setting("a", 2))
    assert workspace.step("once", **subject.removing("a")) == first
    services.restart()
    with pytest.raises(AbortedError, match="result is lost"):
        workspace.step("once", **subject.removing("a"))
    assert subject.seen(workspace) == WORKED


def test_an_old_epoch_stays_refused(workspace, subject, services):
    workspace.ref.epoch = 5
    workspace.checkpoint()
    services.restart()
    workspace.ref.epoch = 4
    for call in (
        lambda: workspace.step(**subject.removing("a")),
        lambda: workspace.restore(workspace.base),
        workspace.open,
        workspace.close,
    ):
        with pytest.raises(AbortedError, match="taken over"):
            call()
    workspace.ref.epoch = 5
    assert subject.seen(workspace) == WORKED


def test_closing_leaves_nothing_behind(workspace, subject):
    workspace.restore(workspace.base)
    workspace.close()
    workspace.close()
    assert not workspace.folder.exists()
    with open("/proc/self/mounts") as mounts:
        assert workspace.ref.workspace_id not in mounts.read()
    assert subject.real() == START
