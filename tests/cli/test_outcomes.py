"""What the command line says when a plan needs a person because of its real folder."""

import shutil

import pytest

from tests.support.cli import files_in, make_app
from tests.support.disks import Disk, needs_root, run


def open_plan(cli, folder, *options):
    cli("resource", "add", "app", make_app(folder, repository=False), *options)
    cli("project", "create", "app", "--resource", "app")
    return cli.json("plan", "open", "app")["plan_id"]


def test_a_changed_folder_fails_the_command_and_status_gives_the_choices(cli, stack, tmp_path):
    plan = open_plan(cli, tmp_path / "app", "--strategy", "snapshot")
    shutil.rmtree(stack.home / "sandbox/workspaces")
    (tmp_path / "app/theirs").touch()
    assert "has changed since: app/theirs" in cli("plan", "step", plan, "--", "true", status=1).err
    shown = cli("plan", "status", plan)
    assert "its folder is not as it was recorded" in shown.out
    assert f"takeback plan rollback {plan[-8:]}" in shown.err
    cli("plan", "execute", plan)
    assert "theirs" in files_in(tmp_path / "app")


@needs_root
@pytest.mark.usefixtures("stack")
def test_an_apply_in_doubt_lists_its_paths_and_never_says_that_nothing_was_written(cli, tmp_path):
    with Disk(tmp_path).mounted() as top:
        (top / "app/box").mkdir(parents=True)
        plan = open_plan(cli, top / "app")
        cli("plan", "step", plan, "--", "sh", "-c", "echo 1 | tee box/new util.py")
        run("chattr", "+a", top / "app/box")
        run("chattr", "+i", top / "app/util.py")
        shown = cli("plan", "apply", plan, "--yes", status=1)
    assert "part of its Apply may be written" in shown.out
    assert "In doubt\n  app/box/new may hold what Apply wrote" in shown.out
    assert "nothing was written" not in (shown.out + shown.err).lower()
