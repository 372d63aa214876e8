"""A real folder is restored only when a person asks, and then with its hard links and ACLs, or a word on those."""

import os
import re
import shutil

import pytest

from takeback.type.v1.notice_pb2 import NOTICE_KIND_HARD_LINK_BROKEN
from tests.plan.test_recovery import kill_at
from tests.support.disks import ACCESS_ACL, DEFAULT_ACL, access_of, acl, needs_root
from tests.support.plans import eventually, refused, sh, sql, standing, status, write

WAITING = "execute waiting folder_changed"


def reboot(api):
    api.services.stop()
    (api.services.home / "sandbox/boot-id").unlink()
    api.services.start()


def move_the_data_folder(api):
    api.services.stop()
    folder = api.services.settings_of("sandbox")["data_dir"]
    api.services.settings["sandbox"]["data_dir"] = folder.rename(f"{folder}-moved")
    api.services.start()


def lose_the_workspace(api):
    shutil.rmtree(api.services.home / "sandbox/workspaces")


@pytest.fixture
def edited(own_api):
    """A plan with one step, whose folder a person edited after a reboot."""
    plan = own_api.run(files={"a": "1"}, strategy="snapshot")
    plan.step(write("a", "2", "first"))
    reboot(own_api)
    (plan.folder / "theirs").write_text("1")
    return plan


@pytest.mark.slow
@pytest.mark.parametrize("interrupt", [reboot, move_the_data_folder, lose_the_workspace])
def test_an_idle_plan_waits_if_its_folder_was_edited_and_otherwise_goes_on(own_api, interrupt):
    plan = own_api.run(files={"a": "1"}, strategy="snapshot")
    interrupt(own_api)
    assert status(plan.step(write("b", "1"))) == "succeeded"
    interrupt(own_api)
    (plan.folder / "a").write_text("theirs")
    held_up = plan.step(write("c", "1"))
    assert status(held_up) == "failed"
    assert held_up.run.error.reason == "FOLDER_CHANGED"
    assert plan.standing == WAITING
    assert "app/a" in plan.view.waiting_for.message
    with refused("ILLEGAL_TRANSITION", "what to do with its folder"):
        plan.apply()
    assert plan.execute() == "execute waiting input"
    assert status(plan.step(write("c", "1"))) == "succeeded"
    assert plan.files() == {"a": "theirs", "b": "1", "c": "1"}


@pytest.mark.parametrize("command", ["apply", "checkpoint", "undo"])
def test_no_command_that_asks_for_something_else_restores_the_folder(edited, command):
    with refused("FOLDER_CHANGED", "app/theirs"):
        if command == "undo":
            edited.undo("first")
        else:
            getattr(edited, command)()
    assert edited.standing == WAITING
    assert edited.files() == {"a": "2", "theirs": "1"}
    assert edited.execute() == "execute waiting input"
    assert standing(edited.apply()) == "apply applied"
    assert edited.files() == {"a": "2", "theirs": "1"}


@pytest.mark.parametrize("was_asked", [False, True])
def test_a_rollback_that_a_person_asks_for_restores_the_folder_and_saves_their_edits(edited, was_asked):
    if was_asked:
        edited.step("true")
    saved = edited.rollback(edited.view.head_checkpoint_id).saved_checkpoint_id
    assert edited.standing == "execute waiting input"
    assert edited.files() == {"a": "2"}
    assert status(edited.step("true")) == "succeeded"
    edited.rollback(saved)
    assert edited.files() == {"a": "2", "theirs": "1"}
    assert edited.cancel() == "execute cancelled"
    assert edited.files() == {"a": "1"}


def test_the_plans_database_is_rebuilt_beside_a_folder_that_is_kept(own_api, tmp_path):
    (tmp_path / "db").touch()
    plan = own_api.run(sql("CREATE TABLE t (x)"), strategy="snapshot", database=f"sqlite:///{tmp_path}/db")
    reboot(own_api)
    (plan.folder / "theirs").write_text("1")
    plan.step("true")
    assert plan.standing == WAITING
    assert plan.execute() == "execute complete"
    assert status(plan.step(sql("SELECT * FROM t"))) == "succeeded"
    assert plan.files() == {"theirs": "1"}


@pytest.mark.slow
@pytest.mark.parametrize("answer", ["keep", "restore"])
def test_a_step_that_was_cut_short_is_left_for_a_person_to_judge(own_api, fork_server, answer):
    plan = own_api.run(sh("echo line >> log", "append"), strategy="snapshot", profile="supervised")
    own_api.services.stop("plan")
    assert fork_server.run_until_fault(own_api.services, "plan", "plan.decision.acted", plan.execute)
    (plan.folder / "theirs").write_text("1")
    own_api.services.start("plan")
    assert plan.settled() == WAITING
    assert plan.files() == {"log": "line\n", "theirs": "1"}
    assert '"append"' in plan.view.waiting_for.message
    if answer == "restore":
        plan.rollback(plan.view.head_checkpoint_id)
    assert plan.execute() == "execute complete"
    assert plan.files() == ({"log": "line\n"} if answer == "restore" else {"log": "line\nline\n", "theirs": "1"})


@pytest.mark.slow
def test_a_step_that_loses_its_sandbox_service_takes_no_edit_with_it(own_api):
    plan = own_api.run(strategy="snapshot")
    own_api.services.stop("plan")
    own_api.services.settings["plan"]["outage_seconds"] = 30
    own_api.services.start("plan")
    plan.step("touch started; sleep 600", detach=True)
    eventually(lambda: "started" in plan.files())
    (plan.folder / "theirs").write_text("1")
    own_api.services.restart("sandbox")
    assert plan.settled() == WAITING
    assert plan.files() == {"started": "", "theirs": "1"}
    assert status(plan.steps()[-1]) == "interrupted"


@pytest.mark.slow
@pytest.mark.parametrize("command", ["rollback", "cancel"])
def test_a_restore_that_was_cut_short_is_finished_unless_someone_has_edited_since(own_api, fork_server, command):
    plan = own_api.run(write("a", "2"), files={"a": "1"}, strategy="snapshot")
    base = plan.view.base_checkpoint_id
    restore = plan.cancel if command == "cancel" else lambda: plan.rollback(base)
    own_api.services.stop("plan")
    assert fork_server.run_until_fault(own_api.services, "plan", "plan.command.committed", restore)
    (plan.folder / "theirs").write_text("1")
    own_api.services.start("plan")
    assert plan.settled() == WAITING
    assert plan.files() == {"a": "2", "theirs": "1"}
    kill_at(own_api, fork_server, "plan.command.committed", restore)
    assert plan.settled() == ("execute cancelled" if command == "cancel" else "execute waiting rolled_back")
    assert plan.files() == {"a": "1"}


def test_a_restore_that_fails_part_way_says_so(api):
    project, folder = api.project({"a": "1", "z": "1"}, "snapshot", exclude=["*.tmp"])
    plan = api.run(sh("echo 2 > a; rm z; mkdir z; touch z/x.tmp"), on=(project, folder))
    with refused("PATH_UNWRITABLE", "may be partly restored"):
        plan.rollback(plan.view.base_checkpoint_id)
    assert plan.standing == WAITING
    assert plan.cancel() == "execute errored"
    assert "may be partly restored" in plan.view.error.message
    (folder / "z/x.tmp").unlink()
    assert plan.execute() == "execute cancelled"
    assert plan.files() == {"a": "1", "z": "1"}


@pytest.fixture
def shared(own_api, tmp_path):
    """A plan on a folder with a file that has a name outside it, and with ACLs and another attribute."""
    project, folder = own_api.project({"linked": "1", "listed": "1", "dir/x": "1"}, "snapshot")
    os.link(folder / "linked", tmp_path / "outside")
    os.setxattr(folder / "listed", ACCESS_ACL, acl(6, 6, 0, 6, 0))
    os.setxattr(folder / "listed", b"user.caf\xe9", b"theirs")
    os.setxattr(folder / "dir", DEFAULT_ACL, acl(7, 7, 5, 7, 5))
    return own_api.run(on=(project, folder))


def all_access(folder):
    return {path: access_of(path) for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "steps",
    [
        ["echo 2 | tee -a linked listed dir/x"],
        [write("linked", "2"), write("listed", "2"), write("dir/x", "2")],
        ["echo 2 >> linked; chmod 400 linked; mv linked moved", "rm -r listed dir"],
    ],
)
def test_hard_links_and_acls_return_with_a_cancel(shared, tmp_path, steps):
    before = all_access(shared.folder)
    said_at_open = list(shared.view.warnings)
    assert ["app/linked" in said_at_open[0], "app/dir, app/listed" in said_at_open[1]] == [True, True]
    for step in steps:
        assert status(shared.step(step)) == "succeeded"
    assert (tmp_path / "outside").read_text() != "1"
    reboot(shared.api)
    shared.cancel()
    assert all_access(shared.folder) == before
    assert shared.view.warnings == said_at_open
    assert (tmp_path / "outside").read_text() == "1"
    assert (tmp_path / "outside").samefile(shared.folder / "linked")
    assert shared.events()[-1].message.endswith("as it was.")
    assert not list(shared.api.services.home.glob("sandbox/originals/*"))


def test_what_cannot_return_is_named_when_the_work_is_taken_back(shared, tmp_path):
    assert shared.step("echo 2 >> linked").run.notices == []
    assert [(each.kind, each.paths) for each in shared.step("rm linked").run.notices] == [
        (NOTICE_KIND_HARD_LINK_BROKEN, [b"linked"])
    ]
    os.removexattr(shared.folder / "listed", b"user.caf\xe9")
    os.setxattr(shared.folder / "dir/x", "user.new", b"")
    shared.cancel()
    links, attributes = shared.view.warnings[2:]
    assert "hard links of app/linked could not return" in links
    assert "attributes of app/dir/x, app/listed have changed" in attributes
    assert links in shared.events()[-1].message
    assert shared.files()["linked"] == "1"
    assert (tmp_path / "outside").read_text() == "12\n"


@pytest.mark.parametrize("guard", ["read-only", pytest.param("another's", marks=needs_root)])
def test_a_file_tool_does_not_write_through_to_a_file_that_a_command_could_not(api, tmp_path, guard):
    project, folder = api.project({"linked": "1"}, "snapshot")
    os.link(folder / "linked", outside := tmp_path / "outside")
    if guard == "read-only":
        outside.chmod(0o444)
    else:
        os.chown(outside, 4321, 4321)
    plan = api.run(write("linked", "2"), on=(project, folder))
    assert plan.files() == {"linked": "2"}
    assert outside.read_text() == "1"


def test_a_rollback_writes_through_no_link_that_a_step_made_or_broke(api):
    project, folder = api.project({"a": "a", "b": "b"}, "snapshot")
    os.link(folder / "a", folder / "twin")
    plan = api.run(sh("ln -f a b"), write("a", "2", "apart"), sh("echo 3 > a"), on=(project, folder))
    plan.rollback(plan["apart"].run.after_checkpoint_id)
    assert plan.files() == {"a": "2", "b": "a", "twin": "a"}
    plan.cancel()
    assert plan.files() == {"a": "a", "b": "b", "twin": "a"}
    assert (folder / "a").samefile(folder / "twin") is True


@pytest.fixture
def shared_with_a_person(api):
    """Two steps in place. A person edits between them, the second overwrites that, and the person adds a file."""
    plan = api.run(files={"a": "1"}, strategy="snapshot")
    plan.step(write("a", "2"))
    (plan.folder / "a").write_text("2 and theirs")
    (plan.folder / "note").write_text("theirs")
    plan.step("echo 3 > a; rm note")
    (plan.folder / "theirs").write_text("1")
    return plan


def changes_named_in(plan):
    """What each path that a warning names holds, in the checkpoint that the warning gives for it."""
    found = {}
    for warning in plan.view.warnings:
        if named := re.search(r"taken back too: (.*)\. To get them, run `takeback checkpoint export (\w+) ", warning):
            for path in named[1].split(", "):
                place = {"resource": "app", "path": path.removeprefix("app/").encode()}
                entry = plan.api.GetEntry(checkpoint_id=named[2], **place).entry
                found[path] = b"".join(piece.data for piece in plan.api.ReadContent(content_id=entry.content_id))
    return found


THEIR_CHANGES = {"app/a": b"2 and theirs", "app/note": b"theirs", "app/theirs": b"1"}


def test_a_cancel_names_a_persons_changes_and_the_checkpoints_that_have_them(shared_with_a_person):
    plan = shared_with_a_person
    assert plan.cancel() == "execute cancelled"
    assert changes_named_in(plan) == THEIR_CHANGES


def test_a_revert_names_a_persons_changes_and_its_cancel_brings_them_back(shared_with_a_person):
    plan = shared_with_a_person
    plan.apply()
    inverse = plan.revert()
    assert "changes app at once" in inverse.view.warnings[0]
    assert changes_named_in(inverse) == THEIR_CHANGES
    inverse.cancel()
    assert plan.files() == {"a": "3\n", "theirs": "1"}
