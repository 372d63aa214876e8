"""After Apply, access is as if the edit had been made by hand. Each test makes it by hand too, and compares."""

import os
import subprocess

import pytest

from tests.support.disks import ACCESS_ACL, DEFAULT_ACL, access_of, acl, needs_root
from tests.support.sandboxes import make_folder

FILES = {"top": "1", "plain/private": "1", "team/notes": "1", "closed/notes": "1", "plain/listed": "listed"}
WORK = """
for folder in . plain team closed; do
  echo 2 > $folder/new; mkdir -p $folder/made/deep; echo 2 > $folder/made/deep/new; ln -s new $folder/link
  echo 2 > $folder/secret; chmod 600 $folder/secret
done
echo 2 | tee -a top plain/private team/notes closed/notes
mv plain/listed team/moved
"""


def with_default_acls(top):
    (top / "plain/private").chmod(0o640)
    os.setxattr(top / "plain/listed", ACCESS_ACL, acl(6, 6, 0, 6, 0))
    os.setxattr(top / "team/notes", "user.origin", b"theirs")
    os.setxattr(top, DEFAULT_ACL, acl(7, 5, 5, 5, 5))
    os.setxattr(top / "team", DEFAULT_ACL, acl(7, 7, 5, 7, 5))
    os.setxattr(top / "closed", DEFAULT_ACL, acl(7, 4, 0, 4, 0))


def with_setgid_folders(top):
    for folder in (top, top / "team"):
        os.chown(folder, -1, 4321 if folder == top else 4322)
        folder.chmod(0o2775)


def everything(top):
    return {path.relative_to(top): access_of(path) for path in top.rglob("*") if not path.is_symlink()}


@pytest.mark.parametrize("share", [with_default_acls, pytest.param(with_setgid_folders, marks=needs_root)])
def test_access_is_as_if_the_edit_had_been_made_by_hand(open_workspace, user_folder, tmp_path, share):
    by_hand = tmp_path / "by-hand"
    for top in (user_folder, by_hand):
        share(make_folder(top, FILES))
    subprocess.run(WORK, shell=True, cwd=by_hand, umask=0o022, check=True)
    workspace = open_workspace("copy_on_write")
    workspace.shell(WORK)
    assert workspace.apply().HasField("receipt")
    assert everything(user_folder) == everything(by_hand)


def test_a_new_program_can_be_run_by_those_whom_its_folder_lets_read_it(open_workspace, user_folder):
    with_default_acls(make_folder(user_folder, FILES))
    workspace = open_workspace("copy_on_write")
    workspace.shell("touch team/run closed/run; chmod +x team/run closed/run")
    workspace.apply()
    assert [(user_folder / name).stat().st_mode & 0o777 for name in ("team/run", "closed/run")] == [0o775, 0o750]


@needs_root
def test_a_plain_user_does_not_give_the_top_folders_group_to_a_file_below_it(open_workspace, user_folder, monkeypatch):
    with_setgid_folders(make_folder(user_folder, FILES))
    workspace = open_workspace("copy_on_write")
    workspace.shell("touch new plain/new")
    reviewed = workspace.checkpoint()
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    workspace.apply(reviewed)
    assert [(user_folder / name).stat().st_gid for name in ("new", "plain/new")] == [4321, os.getegid()]
