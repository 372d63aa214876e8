"""A revert is the inverse of what Apply wrote, which is not always what the plan changed."""

import subprocess
from contextlib import closing

import pytest

from takeback_plan.clients import ServiceClients
from takeback_sandbox.store.tables import applies
from takeback_shared.db.database import Database
from takeback_shared.errors import UnavailableError
from tests.support.plans import eventually, refused, sh, standing
from tests.support.sandboxes import walk

TEXT = "".join(f"line {number}\n" for number in range(1, 21))
FILES = {
    "text": TEXT,
    "other": "1\n",
    "dir/x": "x\n",
    "dir/sub/y": "y\n",
    ".gitignore": "*.log\n",
    "large": TEXT * 9000,
}
CASES = {
    "the same fix and the same file": (
        "sed -i 1s/line/fix/ text; echo 1 > new",
        "sed -i 1s/line/fix/ text; echo 1 > new",
    ),
    "one of two fixes": ("sed -i '1s/line/fix/; 20s/line/fix/' text", "sed -i '1s/line/fix/; 10s/line/own/' text"),
    "in a large file": ("sed -i '1s/line/fix/; $s/line/fix/' large", "sed -i 1s/line/fix/ large"),
    "the same removal": ("rm -r dir", "rm -r dir/sub"),
    "a folder that stays": ("rm -r dir", "echo 1 > dir/sub/theirs"),
    "the same folder": ("mkdir -p new/deep; echo 1 > new/deep/plan", "mkdir -p new/deep"),
    "the same mode": ("chmod +x text; echo 2 >> text", "chmod +x text"),
    "a file for a folder": ("rm -r dir; echo 1 > dir", "rm dir/x"),
    "an ignored file": ("echo 1 > out.log", "echo 1 > out.log"),
    "a setuid bit": ("echo 1 > new; chmod 4755 new text", "true"),
    "a renamed file": ("sed -i 1s/line/fix/ text", "mv text dir/moved; echo end >> dir/moved"),
    "a file that the plan renamed": ("mv text dir/moved", "echo end >> text"),
    "a nested repository": ("echo 1 > dir/x", "git init -q dir"),
}


def person_does(plan, command):
    subprocess.run(command, shell=True, cwd=plan.folder, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_revert_leaves_the_folder_as_it_was_just_before_the_apply(api, case):
    work, theirs = CASES[case]
    plan = api.run(sh(f"{work}; echo 2 > other"), files=FILES, strategy="git_worktree")
    person_does(plan, theirs)
    before = walk(plan.folder)
    assert standing(plan.apply()) == "apply applied"
    applied = walk(plan.folder)
    revert = plan.revert()
    assert revert.view.conflicts == []
    assert standing(revert.apply(include_ignored=True)) == "apply applied"
    assert walk(plan.folder) == before
    revert.revert().apply()
    assert walk(plan.folder) == applied


def test_the_receipt_holds_what_was_written_for_as_long_as_the_plans_checkpoints(own_api):
    plan = own_api.run(sh("echo 2 | tee other dir/x"), files=FILES)
    person_does(plan, "echo 2 > other")
    receipt = plan.apply().receipt
    own_api.Prune(retention={"seconds": 3600}, grace={})
    written = {"from_checkpoint_id": receipt.before_checkpoint_id, "to_checkpoint_id": receipt.after_checkpoint_id}
    assert [change.path for change in own_api.ListChanges(**written).changes] == [b"dir/x"]
    assert not own_api.Verify().damages
    assert own_api.Prune(retention={}, grace={}).bytes_stored == 0
    with refused("CHECKPOINT_NOT_FOUND"):
        plan.revert()


def test_a_revert_says_that_it_needs_the_ignored_paths_too(api):
    plan = api.run(sh("echo 1 > out.log"), files=FILES, strategy="git_worktree")
    plan.apply(include_ignored=True)
    assert "`include_ignored`" in plan.revert().view.warnings[0]


@pytest.mark.slow
def test_a_revert_records_what_closing_could_not_and_never_guesses(own_api, monkeypatch):
    def away(*_):
        raise UnavailableError("SERVICE_UNAVAILABLE", "It is away.")

    plans = [own_api.run(sh("echo 2 | tee other dir/x"), files=FILES) for _ in range(2)]
    with monkeypatch.context() as patch:
        patch.setattr(ServiceClients, "record_apply", away)
        for plan in plans:
            person_does(plan, "echo 2 > other")
            forgotten = plan.apply().receipt.apply_id
        with closing(Database(own_api.services.database_url("sandbox"))) as database, database.write() as connection:
            connection.execute(applies.delete().filter_by(apply_id=forgotten))
    assert plans[0].revert().files()["other"] == "2\n"
    assert plans[1].standing == "apply applied"
    with refused("APPLY_NOT_FOUND"):
        plans[1].revert()
    eventually(lambda: "cannot be reverted" in "".join(plans[1].view.warnings))


@pytest.mark.slow
def test_revert_makes_a_plan_that_holds_the_inverse(api):
    plan = api.run(sh("rm a; touch b"), files={"a": "1"}, profile="full-auto", strategy="git_worktree")
    assert plan.standing == "apply applied"
    (plan.folder / "theirs").write_text("t")
    inverse = plan.revert()
    assert (inverse.standing, inverse.view.reverts_plan_id) == ("execute complete", plan.id)
    reverted = inverse.files()
    base = inverse.view.base_checkpoint_id
    inverse.rollback(base)
    for again in (inverse, inverse.fork(base)):
        assert again.execute() == "execute complete"
        assert again.files() == reverted
    inverse.rollback(inverse.view.head_checkpoint_id)
    assert inverse.execute() == "execute complete"
    assert len(inverse.events("run_started")) == 2
    inverse.apply()
    assert sorted(walk(plan.folder)) == [b"a", b"theirs"]

    branched = api.run(sh("touch c"), on=(plan.project, plan.folder))
    assert branched.apply(branch="topic").receipt.deliveries[0].branch == "topic"
    with refused("NOT_REVERTIBLE", "topic"):
        branched.revert()
