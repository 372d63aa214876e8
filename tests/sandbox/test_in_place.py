"""In a real folder, ACLs, hard links and special files are kept, or the step and the restore say that they are not."""

import os

import pytest

from tests.sandbox.support import told
from tests.support.disks import ACCESS_ACL, DEFAULT_ACL, access_of, acl
from tests.support.sandboxes import make_folder

FILES = {"s": "a\n", "other": "other\n", "docs/x": "x\n"}
# Only user 4321 shares the file. The mode shows the mask, and so is 660.
SHARED_WITH_ONE = acl(6, 6, 0, 6, 0)


@pytest.fixture(autouse=True)
def filled(user_folder):
    make_folder(user_folder, FILES)


@pytest.mark.parametrize("has_default_acl", [False, True])
@pytest.mark.parametrize(
    ("command", "result"),
    [
        ("sed -i s/a/b/ s", "s"),
        ("sed -i s/a/b/ s; sed -i s/b/a/ s", "s"),
        ("sed -i.bak s/a/b/ s", "s"),
        ("echo b > new; chmod 660 new; mv new s", "s"),
        ("cp -p s copy; true", "copy"),
    ],
)
def test_a_file_that_a_command_replaces_or_copies_keeps_its_acl(
    open_workspace, user_folder, command, result, has_default_acl
):
    os.setxattr(user_folder / "s", ACCESS_ACL, SHARED_WITH_ONE)
    if has_default_acl:
        os.setxattr(user_folder, DEFAULT_ACL, acl(7, 5, 5, 5, 5))
    expected = access_of(user_folder / "s")
    workspace = open_workspace("snapshot")
    assert told(workspace.attempt(command)) == {}
    assert access_of(user_folder / result) == expected
    reviewed = workspace.checkpoint()
    assert workspace.restore(workspace.base).warnings == []
    workspace.restore(reviewed)
    assert workspace.apply().HasField("receipt")
    assert access_of(user_folder / result) == expected


def test_an_acl_is_not_given_to_a_file_that_a_step_links_in_its_place(open_workspace, user_folder):
    os.setxattr(user_folder / "s", ACCESS_ACL, SHARED_WITH_ONE)
    expected = access_of(user_folder / "other")
    workspace = open_workspace("snapshot")
    assert told(workspace.attempt("ln -f other s"))["attributes_changed"] == [b"s"]
    assert access_of(user_folder / "other") == expected


def test_a_file_that_is_moved_over_another_keeps_its_own_acl(open_workspace, user_folder):
    os.setxattr(user_folder / "s", ACCESS_ACL, SHARED_WITH_ONE)
    os.setxattr(user_folder / "other", "user.origin", b"theirs")
    expected = access_of(user_folder / "other")
    workspace = open_workspace("snapshot")
    assert told(workspace.attempt("mv other s")) == {"attributes_changed": [b"s"]}
    assert access_of(user_folder / "s") == expected


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("command", ["rm -r s docs", "sed -i s/a/b/ s", "mv s moved; mv docs gone"])
def test_an_acl_that_was_set_after_the_plan_opened_returns_with_a_rollback(
    open_workspace, user_folder, command, restart
):
    workspace = open_workspace("snapshot")
    os.setxattr(user_folder / "s", ACCESS_ACL, SHARED_WITH_ONE)
    os.setxattr(user_folder / "docs", DEFAULT_ACL, acl(7, 7, 5, 7, 5))
    expected = {path: access_of(path) for path in user_folder.rglob("*")}
    shared = workspace.checkpoint()
    workspace.shell(command)
    if restart:
        workspace.services.restart("sandbox")
        workspace.open(reset=True)
    workspace.restore(shared)
    assert {path: access_of(path) for path in user_folder.rglob("*")} == expected


def test_the_acl_of_a_moved_file_returns_under_its_new_name(open_workspace, user_folder):
    os.setxattr(user_folder / "s", ACCESS_ACL, SHARED_WITH_ONE)
    expected = access_of(user_folder / "s")
    workspace = open_workspace("snapshot")
    workspace.shell("mv s moved")
    moved = workspace.checkpoint()
    workspace.shell("rm moved")
    workspace.restore(moved)
    assert access_of(user_folder / "moved") == expected


def remove_attribute(path, key):
    return f"python3 -c \"import os; os.removexattr('{path}', '{key}')\""


def test_a_step_that_changes_only_attributes_is_told(open_workspace, user_folder):
    os.setxattr(user_folder / "s", ACCESS_ACL, SHARED_WITH_ONE)
    for folder in (user_folder, user_folder / "docs"):
        os.setxattr(folder, DEFAULT_ACL, acl(7, 7, 5, 7, 5))
    workspace = open_workspace("snapshot")
    os.setxattr(user_folder / "other", "user.by_a_person", b"")
    assert told(workspace.attempt("chmod 640 s; touch docs/new; mkdir docs/made")) == {}
    assert told(workspace.attempt(remove_attribute("docs", DEFAULT_ACL))) == {"attributes_changed": [b"docs"]}
    assert told(workspace.attempt(remove_attribute(".", DEFAULT_ACL))) == {"attributes_changed": [b""]}
    assert told(workspace.attempt(remove_attribute("s", ACCESS_ACL))) == {"attributes_changed": [b"s"]}
    assert told(workspace.attempt("true")) == {}
    [warning] = workspace.restore(workspace.base).warnings
    assert "attributes of repo, repo/docs, repo/other have changed" in warning


@pytest.mark.parametrize("name", ["../outside", "docs/twin"])
def test_a_link_that_was_made_after_the_plan_opened_is_kept(open_workspace, user_folder, name):
    workspace = open_workspace("snapshot")
    os.link(user_folder / "s", user_folder / name)
    linked = workspace.checkpoint()
    assert told(workspace.attempt("echo b >> s")) == {}
    workspace.services.restart("sandbox")
    assert workspace.restore(linked).warnings == []
    assert (user_folder / name).samefile(user_folder / "s")
    assert (user_folder / name).read_text() == "a\n"


def test_breaking_a_link_that_was_made_after_the_plan_opened_is_told_twice(open_workspace, user_folder, tmp_path):
    workspace = open_workspace("snapshot")
    workspace.shell("echo b >> s")
    os.link(user_folder / "s", tmp_path / "outside")
    assert told(workspace.attempt("rm s")) == {"hard_link_broken": [b"s"]}
    [warning] = workspace.restore(workspace.base).warnings
    assert "hard links of repo/s could not return" in warning


def test_a_restore_parts_the_names_that_a_step_joined(open_workspace, user_folder):
    workspace = open_workspace("snapshot")
    workspace.shell("ln -f s other; ln s third")
    workspace.services.restart("sandbox")
    (user_folder / "third").unlink()
    assert workspace.restore(workspace.base).warnings == []
    assert (user_folder / "s").read_text() == "a\n"
    assert (user_folder / "other").read_text() == "other\n"


@pytest.mark.parametrize(
    "step",
    [
        {"shell": {"command": "rm docs/pipe"}},
        {"shell": {"command": "rm -r docs"}},
        {"delete_file": {"path": b"docs/pipe"}},
    ],
)
def test_removing_a_fifo_is_told_at_the_step_and_at_the_restore(open_workspace, user_folder, step):
    os.mkfifo(user_folder / "docs/pipe")
    workspace = open_workspace("snapshot")
    assert told(workspace.step(**step)) == {"special_file_removed": [b"docs/pipe"]}
    workspace.services.restart("sandbox")
    [warning] = workspace.restore(workspace.base).warnings
    assert warning.endswith("could not return: repo/docs/pipe.")


def test_a_step_is_blamed_only_for_its_own_fifos(open_workspace, user_folder):
    os.mkfifo(user_folder / "old")
    open_workspace("copy_on_write").close()
    workspace = open_workspace("snapshot")
    assert told(workspace.attempt("touch first")) == {}
    os.mkfifo(user_folder / "docs/by-a-person")
    assert told(workspace.attempt("mkfifo stays goes")) == {"special_file": [b"goes", b"stays"]}
    (user_folder / "old").unlink()
    assert told(workspace.attempt("rm goes")) == {}
    [warning] = workspace.restore(workspace.base).warnings
    assert warning.endswith("is still there: repo1/stays.")
