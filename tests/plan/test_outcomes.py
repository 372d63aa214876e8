"""An Apply ends as written, as not written, or in doubt, and the plan says which."""

import os
import shutil

import pytest

from takeback.plan.v1.plan_pb2 import Plan
from takeback.sandbox.v1.transfer_pb2 import ApplyOptions
from takeback_plan.domain.repeated_apply import check_repeat
from takeback_sandbox.apply import swap
from tests.plan.conftest import IMPATIENT
from tests.plan.test_recovery import kill_at
from tests.support.disks import Disk, mounted_at, needs_root, run
from tests.support.plans import PlanApi, refused, sh, standing, write
from tests.support.sandboxes import add_resource, git, make_folder, walk

FILES = {"a/old": "old", "b": "old", "z": "old"}
WORK = sh("echo new | tee a/added b z")


@pytest.fixture(autouse=True)
def _without_retries(monkeypatch):
    monkeypatch.setattr("takeback_shared.rpc.retries.PAUSE_SECONDS", ())


@pytest.fixture
def disk(tmp_path):
    disk = Disk(tmp_path)
    with disk.mounted():
        yield disk


@pytest.fixture
def on_disk(disk, stack):
    stack.settings["plan"].update(IMPATIENT)
    return PlanApi(stack.start(), disk.top)


@pytest.fixture
def in_doubt(on_disk):
    """A plan whose Apply could neither write `z` nor take `a/added` away again."""
    plan = on_disk.run(WORK, files=FILES)
    run("chattr", "+a", plan.folder / "a")
    run("chattr", "+i", plan.folder / "z")
    assert standing(plan.apply()) == "apply errored"
    return plan


def at_swap(monkeypatch, nth, action):
    """Does something just before a path is swapped, once."""
    swap_step = swap._swap_step
    calls = []

    def step(*arguments):
        calls.append(arguments)
        if len(calls) == nth:
            action()
        return swap_step(*arguments)

    monkeypatch.setattr(swap, "_swap_step", step)


def texts(folder):
    return {path.decode(): held[2].decode().strip() for path, held in walk(folder).items() if held[0] == "file"}


@needs_root
def test_a_disk_that_turns_read_only_leaves_the_apply_in_doubt_until_it_is_writable(on_disk, disk, monkeypatch):
    names = [f"f{number:02}" for number in range(40)]
    plan = on_disk.run(sh("echo new | tee f*"), files=dict.fromkeys(names, "old"))
    at_swap(monkeypatch, 21, lambda: disk.remount("ro"))
    view = plan.apply()
    assert standing(view) == "apply errored"
    assert view.error.reason == "APPLY_IN_DOUBT"
    assert view.apply_in_doubt is True
    assert "app/f00, app/f01, app/f02 and 17 more" in view.error.message
    assert "Read-only file system" in view.error.message
    assert "othing was written" not in view.error.message
    changed = [name.encode() for name in names if (plan.folder / name).read_text() != "old"]
    assert [each.path for each in view.conflicts] == changed

    with refused("ILLEGAL_TRANSITION", "Read-only file system"):
        plan.cancel()
    on_disk.services.restart()
    assert plan.execute() == "apply errored"
    disk.remount("rw")
    assert plan.execute() == "apply applied"
    assert plan.view.apply_in_doubt is False
    assert texts(plan.folder) == dict.fromkeys(names, "new")


@needs_root
def test_a_part_that_is_in_doubt_is_finished_only_by_the_same_choice(on_disk):
    def apply_part(*paths):
        return on_disk.ApplyPlanPart(plan_id=plan.id, head=True, selection={"paths": paths})

    plan = on_disk.run(WORK, files=FILES)
    run("chattr", "+a", plan.folder / "a")
    run("chattr", "+i", plan.folder / "z")
    assert apply_part(b"app/a", b"app/z").plan.apply_in_doubt
    run("chattr", "-a", plan.folder / "a")
    run("chattr", "-i", plan.folder / "z")
    for other_apply in (plan.apply, lambda: apply_part(b"app/b")):
        with refused("APPLY_UNDER_WAY"):
            other_apply()
    finished = apply_part(b"app/a", b"app/z")
    assert (standing(finished.plan), [finished.receipt]) == ("execute complete", finished.plan.partial_receipts)
    assert texts(plan.folder) == {**FILES, "a/added": "new", "z": "new"}


@needs_root
def test_no_plan_starts_in_or_around_a_folder_that_is_in_doubt(in_doubt, on_disk):
    assert [each.path for each in in_doubt.view.conflicts] == [b"a/added"]
    for number, folder in enumerate((in_doubt.folder, in_doubt.folder / "a", in_doubt.folder.parent)):
        resource = add_resource(on_disk.services, f"other{number}", folder).name
        project = on_disk.CreateProject(project={"name": f"other{number}", "resources": [resource]}).project.name
        later = on_disk.run(on=(project, folder))
        assert (later.view.error.reason, in_doubt.id in later.view.error.message) == ("APPLY_IN_DOUBT", True)
    run("chattr", "-a", in_doubt.folder / "a")
    assert later.execute() == "execute waiting input"
    assert texts(in_doubt.folder) == FILES


@needs_root
def test_an_apply_that_was_in_doubt_can_be_cancelled_once_it_is_undone(in_doubt):
    with refused("APPLY_UNDER_WAY", "without the paths that git ignores"):
        in_doubt.apply(include_ignored=True)
    run("chattr", "-a", in_doubt.folder / "a")
    assert in_doubt.cancel() == "apply cancelled"
    assert texts(in_doubt.folder) == FILES


@needs_root
def test_an_apply_is_not_written_only_once_it_is_undone(in_doubt):
    run("chattr", "-a", in_doubt.folder / "a")
    assert in_doubt.execute() == "apply constrained"
    assert texts(in_doubt.folder) == FILES
    assert "Cannot write z" in in_doubt.view.error.message
    assert "immutable" in in_doubt.view.error.message
    assert in_doubt.view.error.message.endswith("Nothing was written.")
    run("chattr", "-i", in_doubt.folder / "z")
    assert standing(in_doubt.apply()) == "apply applied"


@pytest.mark.slow
@needs_root
def test_an_apply_goes_on_if_the_word_that_it_was_not_written_is_lost(in_doubt, on_disk, fork_server):
    run("chattr", "-a", in_doubt.folder / "a")
    kill_at(on_disk, fork_server, "plan.apply.settled", in_doubt.execute)
    assert in_doubt.settled() == "apply constrained"
    assert in_doubt.view.error.message.startswith("Cannot write z")


@needs_root
def test_what_a_person_built_on_a_half_written_apply_stays_and_is_named(in_doubt):
    run("chattr", "-a", in_doubt.folder / "a")
    (in_doubt.folder / "a/added").write_text("new\nand theirs")
    assert in_doubt.execute() == "apply constrained"
    assert "Someone changed app/a/added after" in in_doubt.view.error.message
    assert "Nothing else was written" in in_doubt.view.error.message
    assert texts(in_doubt.folder) == FILES | {"a/added": "new\nand theirs"}


@pytest.mark.parametrize("deleted", [".takeback-apply-*", ".takeback-apply-*/old.*"])
def test_an_apply_whose_staging_is_deleted_is_in_doubt_until_the_paths_are_back(own_api, monkeypatch, deleted):
    plan = own_api.run(sh("echo new | tee b z"), files=FILES)

    def delete_and_interfere():
        run("rm", "-r", *plan.folder.glob(deleted))
        (plan.folder / "z").unlink()

    at_swap(monkeypatch, 2, delete_and_interfere)
    view = plan.apply()
    assert standing(view) == "apply errored"
    assert view.conflicts[0].path == b"b"
    assert "Put those paths back by hand" in view.error.message
    make_folder(plan.folder, FILES)
    assert plan.cancel() == "apply cancelled"
    assert texts(plan.folder) == FILES


@needs_root
def test_a_staging_folder_that_cannot_be_removed_hides_no_outcome_and_goes_later(on_disk):
    plan = on_disk.run(write("a/old", "new"), files=FILES)
    run("chattr", "+a", plan.folder)
    assert standing(plan.apply()) == "apply applied"
    assert len(os.listdir(plan.folder)) == 4
    run("chattr", "-a", plan.folder)
    assert on_disk.run(on=(plan.project, plan.folder)).files() == texts(plan.folder) == FILES | {"a/old": "new"}


@needs_root
def test_a_power_cut_just_after_apply_brings_no_staging_folder_back(on_disk, disk):
    plan = on_disk.run(sh("rm b; echo new > z"), files=FILES)
    run("sync", "--file-system", disk.top)
    plan.apply()
    with disk.after_a_power_cut() as cut:
        assert texts(cut / plan.folder.name) == {"a/old": "old", "z": "new"}


def test_a_staging_folder_that_came_back_is_removed_at_the_next_use(api, monkeypatch, tmp_path):
    plan = api.run(sh("rm b z"), files=FILES)
    at_swap(monkeypatch, 2, lambda: shutil.copytree(plan.folder, tmp_path / "then"))
    plan.apply()
    (staging,) = (tmp_path / "then").glob(".takeback-apply-*")
    staging.rename(plan.folder / staging.name)
    make_folder(plan.folder, {f".takeback-apply-{plan.id}/old.0": "another installation's"})
    api.run(on=(plan.project, plan.folder))
    assert sorted(os.listdir(plan.folder)) == [f".takeback-apply-{plan.id}", "a"]


@needs_root
@pytest.mark.parametrize(
    ("mounted", "command", "said"),
    [
        ("a", "echo new > a/old", "Cannot write a/old: a is a mount point"),
        ("b", "echo new > b", "Cannot write b: it is a mount point"),
    ],
)
def test_a_mount_point_inside_the_resource_is_named(api, tmp_path, mounted, command, said):
    plan = api.run(sh(f"{command}; echo new > z"), files=FILES)
    elsewhere = make_folder(tmp_path / "elsewhere", FILES)
    with mounted_at(plan.folder / mounted, "--bind", elsewhere / mounted):
        view = plan.apply()
        assert standing(view) == "apply constrained"
        assert texts(plan.folder) == FILES
    assert view.error.message.startswith(said)


def test_a_refused_apply_in_place_does_not_call_the_folder_untouched(api):
    rule = {"name": "never", "command": "false", "time": "CHECK_TIME_BEFORE_APPLY"}
    message = api.run(write("b", "new"), strategy="snapshot", invariants=[rule]).apply().error.message
    assert "the plan's work is still in place in app" in message
    assert "Nothing was written" not in message


IGNORING = {".gitignore": "*.log\n", "a": "old"}
BOTH = sh("echo new | tee a out.log")


@pytest.mark.parametrize("profile", ["auto", "full-auto"])
def test_a_repeat_that_asks_for_the_ignored_paths_is_refused_and_a_fork_gets_them(api, profile):
    plan = api.run(BOTH, files=IGNORING, strategy="git_worktree", profile=profile)
    receipt = plan.apply().receipt
    assert plan.apply().receipt == receipt
    with refused(
        "ALREADY_APPLIED", f"without the paths that git ignores.*fork {plan.id[-8:]} {receipt.checkpoint_id[-8:]}"
    ):
        plan.apply(include_ignored=True)
    fork = plan.fork(receipt.checkpoint_id)
    fork.execute()
    assert [each.change_count for each in fork.apply(include_ignored=True).receipt.deliveries] == [1]
    assert texts(plan.folder) == {".gitignore": "*.log", "a": "new", "out.log": "new"}
    with refused("ALREADY_APPLIED", "with the paths that git ignores.*revert"):
        fork.apply()


def test_a_repeat_that_asks_for_another_delivery_is_refused(api):
    plan = api.run(BOTH, files=IGNORING, strategy="git_worktree")
    receipt = plan.apply(branch="work", commit_message="First").receipt
    assert plan.apply(branch="work").receipt == plan.apply(branch="work", commit_message="First").receipt == receipt
    with refused("ALREADY_APPLIED", "as the branch work"):
        plan.apply()
    with refused("ALREADY_APPLIED", "another commit message"):
        plan.apply(branch="work", commit_message="Second")
    assert git(plan.folder, "status", "--short") == ""


@pytest.mark.parametrize(
    ("receipt", "same", "other"),
    [
        ({"deliveries": [{}], "ignored_count": 1}, {}, {"include_ignored": True}),
        ({"deliveries": [{}]}, {"include_ignored": True}, {"branch": "work"}),
        ({"deliveries": [{"branch": "work"}]}, {"branch": "work"}, {}),
        ({"deliveries": [{"branch": "takeback/P"}]}, {}, {"branch": "work"}),
    ],
)
def test_a_receipt_that_names_no_options_is_judged_by_what_it_wrote(receipt, same, other):
    plan = Plan(plan_id="P", receipt=receipt)
    check_repeat(plan, ApplyOptions(**same))
    with refused("ALREADY_APPLIED"):
        check_repeat(plan, ApplyOptions(**other))
