"""A branch gets the steps' own commits and the reviewed tree, whatever the steps have done to their `.git`."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from takeback_client.commits import StepCommits
from tests.support.cli import files_in
from tests.support.daemon import Daemon
from tests.support.plans import refused, sh, standing
from tests.support.sandboxes import add_resource, git, make_folder, walk

LINES = "".join(f"{number}\n" for number in range(20))
FILES = {"a.txt": LINES, "b.txt": "b\n", ".gitignore": "*.env\n"}
BY_ADA = "--author 'Ada Lovelace <ada@example.org>' --date '2001-02-03T04:05:06+0130'"
ONE = f"sed -i 1s/0/one/ a.txt && git commit -qam 'One\n\nWhy: because.' {BY_ADA}"
TWO = "echo two > two.txt && git add two.txt && git commit -qm Two"
REST = "echo rest > rest.txt"
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch):
    """The user's git settings, which are the test's own."""
    file = tmp_path / "gitconfig"
    file.write_text("[user]\nname = Grace\nemail = grace@example.org\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(file))
    return file


@pytest.fixture
def project(api):
    return api.project(FILES, "git_worktree")


def opened(api, project, *commands):
    plan = api.run(on=project, profile="trusted")
    for number, command in enumerate(commands, 1):
        step = plan.step(sh(command, f"step {number}"))
        assert step.exit_code == 0, step.output
    return plan


def on_location(api, location, folder, strategy="auto"):
    name = f"at{os.urandom(4).hex()}/app"
    add_resource(api.services, name, location, strategy)
    api.CreateProject(project={"name": name, "resources": [name]})
    return name, folder


def listed(plan, **more):
    return StepCommits.from_pieces(each.piece for each in plan.api.ListCommits(plan_id=plan.id, **more))


def keep(plan):
    applied = plan.apply(branch="kept", keep_commits=True)
    assert standing(applied) == "apply applied", applied.error
    git(plan.folder, "fsck", "--strict", "--no-dangling")
    return applied.receipt


def keep_and_compare_with_a_squash(plan):
    squashing = plan.fork(plan.view.head_checkpoint_id)
    receipt = keep(plan)
    squashed = squashing.apply(branch="squashed")
    assert standing(squashed) == "apply applied", squashed.error
    assert git(plan.folder, "rev-parse", "kept^{tree}") == git(plan.folder, "rev-parse", "squashed^{tree}")
    return receipt


def subjects(plan, revisions="main..kept"):
    return git(plan.folder, "log", "--reverse", "--topo-order", "--format=%s", revisions).splitlines()


def assert_not_kept(plan, cause, reason="COMMITS_NOT_DELIVERABLE"):
    error = plan.apply(branch="kept", keep_commits=True).error
    assert (error.reason, plan.standing) == (reason, "apply constrained")
    assert cause in error.message
    assert git(plan.folder, "branch", "--list", "kept") == ""
    git(plan.folder, "fsck", "--strict", "--no-dangling")


def commit_as_user(folder, files, message="Theirs"):
    git(make_folder(folder, files), "add", "-A")
    git(folder, "commit", "-qm", message)


LAST = "Add what the plan left uncommitted"


@pytest.mark.parametrize("strategy", ["git_worktree", pytest.param("copy_on_write", marks=slow)])
def test_the_commits_come_as_they_were_reviewed_and_then_one_for_the_rest(api, tmp_path, strategy):
    folder = make_folder(tmp_path / "app", FILES, repository=True)
    git(folder, "config", "user.name", "Grace")
    git(folder, "config", "user.email", "grace@example.org")
    plan = opened(api, on_location(api, folder, folder, strategy), ONE, TWO, REST)
    before = walk(folder, skip=())
    first, second = listed(plan, patches=True).commits
    assert walk(folder, skip=()) == before
    assert (first.commit.author, first.commit.message) == ("Ada Lovelace <ada@example.org>", "One\n\nWhy: because.\n")
    assert b"\n-0\n+one\n" in first.patch
    assert [(each.path, each.kind) for each in second.paths] == [(b"two.txt", "added")]

    receipt = keep_and_compare_with_a_squash(plan)
    assert subjects(plan) == ["One", "Two", LAST]
    assert git(folder, "rev-parse", "kept~2", "kept~1").split() == [first.commit.commit_id, second.commit.commit_id]
    assert git(folder, "log", "-1", "--format=%an %aI %cn", "kept~2") == "Ada Lovelace 2001-02-03T04:05:06+01:30 Grace"
    trailers = git(folder, "log", "-1", "--format=%(trailers)", "kept").splitlines()
    assert trailers == [f"Takeback-Plan: {plan.id}", "Takeback-Applied-By: tester"]
    [delivery] = receipt.deliveries
    assert (delivery.commit, delivery.commit_count) == (git(folder, "rev-parse", "kept"), 3)
    assert (delivery.kept_commit_count, delivery.squashed_commit_count, list(receipt.warnings)) == (2, 0, [])
    assert git(folder, "status", "--short", "--branch") == "## main"

    assert plan.apply(branch="kept", keep_commits=True).receipt == receipt
    with refused("ALREADY_APPLIED", "with the steps' commits"):
        plan.apply(branch="kept")


def test_a_squash_counts_what_it_squashed_and_names_who_applied_it(api, project):
    plan = opened(api, project, ONE, TWO)
    [delivery] = plan.apply(branch="work", commit_message="All of it").receipt.deliveries
    assert (delivery.commit_count, delivery.kept_commit_count, delivery.squashed_commit_count) == (1, 0, 2)
    assert git(plan.folder, "log", "--format=%B", "main..work") == "All of it\n\nTakeback-Applied-By: tester"


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        ([ONE], ["One"]),
        ([REST], [LAST]),
        pytest.param(["git commit -q --allow-empty -m Empty"], ["Empty"], marks=slow),
        pytest.param([ONE, "git commit -q --amend -m Amended"], ["Amended"], marks=slow),
        pytest.param([ONE, TWO, "git reset -q HEAD~1"], ["One", LAST], marks=slow),
        pytest.param([f"git checkout -qb topic && {ONE}", "git checkout -q --detach", TWO], ["One", "Two"], marks=slow),
        pytest.param([ONE, TWO, "git gc -q --prune=now"], ["One", "Two"], marks=slow),
        pytest.param([ONE, "git checkout -q --orphan fresh"], [LAST], marks=slow),
        pytest.param(
            [f"git checkout -qb topic && {TWO} && git checkout -q -", ONE, "git merge -q topic -m Merged"],
            ["One", "Two", "Merged"],
            marks=slow,
        ),
    ],
)
def test_what_is_on_the_sandboxs_head_in_the_end_is_what_counts(api, project, commands, expected):
    plan = opened(api, project, *commands)
    files = plan.files()
    keep(plan)
    assert subjects(plan) == expected
    git(plan.folder, "checkout", "-q", "kept")
    assert {path: content.decode() for path, content in files_in(plan.folder).items()} == files


def test_commits_go_on_top_of_a_head_that_has_moved(api, project):
    plan = opened(api, project, ONE, TWO)
    commit_as_user(plan.folder, {"a.txt": LINES.replace("\n2\n", "\ntheirs\n")})
    keep_and_compare_with_a_squash(plan)
    assert subjects(plan, "kept") == ["Start", "Theirs", "One", "Two"]
    assert git(plan.folder, "show", "kept~1:a.txt").startswith("one\n1\ntheirs\n")


@slow
@pytest.mark.parametrize("rewritten", [False, True])
def test_commits_that_conflict_with_the_new_head_are_merged_with_it_unless_it_was_rewritten(api, project, rewritten):
    plan = opened(api, project, ONE)
    make_folder(plan.folder, {"a.txt": LINES.replace("0", "theirs", 1)})
    git(plan.folder, "commit", "-qam", "Theirs", *(["--amend"] if rewritten else []))
    assert plan.rebase().conflicts
    plan.step("(echo both; seq 19) > a.txt")
    if rewritten:
        assert_not_kept(plan, "no longer has the commit that they build on")
        return
    [one] = listed(plan).commits
    assert "merges it" in keep_and_compare_with_a_squash(plan).warnings[-1]
    parents = git(plan.folder, "log", "-1", "--format=%P", "kept").split()
    assert parents == [one.commit.commit_id, git(plan.folder, "rev-parse", "main")]


@slow
def test_a_branch_of_the_users_that_a_step_merged_keeps_its_ids(api, project):
    _, folder = project
    git(folder, "checkout", "-qb", "feature")
    commit_as_user(folder, {"feature.txt": "f\n"}, "Feature")
    git(folder, "checkout", "-q", "main")
    plan = opened(api, project, ONE, "git merge -q feature -m Merged")
    assert [each.subject for each in listed(plan).commits if each.commit.existing] == ["Feature"]
    keep(plan)
    assert git(folder, "rev-parse", "kept^2") == git(folder, "rev-parse", "feature")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("git commit -qa --amend -m Rewritten", "do not build on"),
        pytest.param("git checkout -q --orphan fresh && git commit -qam Orphan", "do not build on", marks=slow),
        pytest.param("rm -rf .git", "is gone", marks=slow),
        pytest.param("echo '--output=x' > .git/HEAD", "names no commit", marks=slow),
        pytest.param("rm .git/HEAD && ln -s refs/heads/main .git/HEAD", "names no commit", marks=slow),
        pytest.param("printf '%040d' 1 > .git/HEAD", "git does not accept them", marks=slow),
        pytest.param("seq 20000 | git commit -qaF -", "more than 64 KiB", marks=slow),
        pytest.param(
            "git branch many && for n in $(seq 1001); do "
            "printf 'commit refs/heads/many\\ncommitter A <a@b> 1 +0000\\ndata 0\\n'; "
            "[ $n != 1 ] || echo from refs/heads/main; done | git fast-import --quiet && git reset -q --soft many",
            "the limit is 1,000",
            marks=slow,
        ),
    ],
)
def test_history_that_cannot_be_delivered_is_refused_and_can_still_be_squashed(api, project, command, cause):
    plan = opened(api, project, f"echo plan > b.txt && {command}")
    [problem] = listed(plan).problems
    assert cause in problem
    assert_not_kept(plan, cause)
    assert standing(plan.apply(branch="squashed")) == "apply applied"
    assert git(plan.folder, "show", "squashed:b.txt") == "plan"


BLOB = "$(echo x | git hash-object -w --stdin)"
COMMIT_TREE = "git update-ref HEAD $(git commit-tree -p HEAD -m Odd $tree)"
OBJECT_FILE = "file() { git rev-parse $1 | sed 's,..,.git/objects/&/,'; }"


@pytest.mark.parametrize(
    "command",
    [
        f"tree=$(printf '100644 blob %s\\t.GIT\\n' {BLOB} | git mktree); {COMMIT_TREE}",
        pytest.param(f"tree=$(printf '100644 blob %s\\t..\\n' {BLOB} | git mktree); {COMMIT_TREE}", marks=slow),
        pytest.param(
            f"tree=$(printf '100644 blob %040d\\tlost\\n' 1 | git mktree --missing); {COMMIT_TREE}", marks=slow
        ),
        pytest.param(
            f"{TWO}; git cat-file commit HEAD | sed 's/^author .*/author nobody/' "
            "| git hash-object -t commit -w --literally --stdin > /tmp/id; cp /tmp/id .git/HEAD",
            marks=slow,
        ),
        pytest.param(f"{TWO}; {OBJECT_FILE}; cp -f $(file {BLOB}) $(file HEAD:two.txt)", marks=slow),
    ],
    ids=["dot git", "dot dot", "missing blob", "no author", "content under another's id"],
)
def test_malformed_objects_never_reach_the_repository(api, project, command):
    plan = opened(api, project, command)
    before = walk(plan.folder / ".git/objects")
    assert_not_kept(plan, "git does not accept them")
    assert walk(plan.folder / ".git/objects") == before


def test_the_sandboxs_settings_hooks_grafts_and_replacements_play_no_part(api, project, tmp_path):
    mark = f"touch {tmp_path}/ran"
    programs = "core.fsmonitor core.pager gpg.program diff.external diff.x.textconv filter.x.clean merge.x.driver"
    plan = opened(
        api,
        project,
        ONE,
        TWO,
        "git replace HEAD $(git commit-tree -p HEAD~1 -m Replaced HEAD:) && "
        "git rev-parse HEAD HEAD~2 | xargs > .git/info/grafts && mkdir -p .git/hooks && "
        "for hook in reference-transaction post-commit pre-push post-index-change; do "
        f"printf '#!/bin/sh\\n{mark}\\n' > .git/hooks/$hook; chmod +x .git/hooks/$hook; done && "
        "echo '* diff=x filter=x merge=x' > .git/info/attributes && git config commit.gpgSign true && "
        f"for key in {programs}; do git config $key '{mark}'; done && "
        f"echo {tmp_path}/elsewhere > .git/objects/info/alternates",
    )
    commit_as_user(plan.folder, {"b.txt": "theirs\n"})
    assert [each.subject for each in listed(plan, patches=True).commits] == ["One", "Two"]
    keep(plan)
    assert subjects(plan) == ["One", "Two"]
    assert git(plan.folder, "replace", "--list") == ""
    assert not (tmp_path / "ran").exists()


@slow
def test_an_object_of_another_repository_cannot_be_borrowed(api, project, tmp_path):
    other = make_folder(tmp_path / "other", {"private.txt": "private\n"}, repository=True)
    blob = git(other, "rev-parse", "HEAD:private.txt")
    tree = f"tree=$(printf '100644 blob {blob}\\ttaken\\n' | git mktree --missing)"
    plan = opened(api, project, f"{tree}; {COMMIT_TREE}; echo {other}/.git/objects >> .git/objects/info/alternates")
    found = listed(plan, patches=True)
    assert (found.commits, len(found.problems)) == ([], 1)


def test_the_commit_of_an_undone_step_is_left_out(api, project):
    plan = opened(api, project, TWO, ONE)
    blob = git(make_folder(api.folder / "hash", {"two.txt": "two\n"}), "hash-object", "two.txt")
    reviewed = plan.view.head_checkpoint_id
    plan.undo("step 1")
    assert [(each.subject, each.commit.undone) for each in listed(plan).commits] == [("Two", True), ("One", False)]
    with refused("PLAN_MOVED"):
        listed(plan, reviewed_checkpoint=reviewed)
    with refused("PLAN_MOVED"):
        plan.apply(checkpoint_id=reviewed, branch="kept", keep_commits=True)
    keep(plan)
    assert subjects(plan) == ["One"]
    assert blob not in git(plan.folder, "cat-file", "--batch-all-objects", "--batch-check")


@slow
def test_a_commit_that_needs_an_undone_one_is_refused_and_a_rollback_takes_it_away(api, project):
    plan = opened(api, project, ONE, f"echo two > two.txt && git add two.txt && git commit -qm Two && {REST}")
    plan.step("echo more >> two.txt && git commit -qam More && echo two > two.txt")
    plan.undo("step 2")
    assert_not_kept(plan, "without those of a step that was undone")
    plan.rollback(plan["step 1"].run.after_checkpoint_id)
    keep(plan)
    assert subjects(plan) == ["One"]


@slow
def test_a_live_plan_that_commits_after_the_review_has_moved_on(api, project):
    plan = api.run(on=project, profile="trusted", live=True)
    plan.step(REST)
    reviewed = plan.view.head_checkpoint_id
    plan.step("git add -A && git commit -qm Unseen")
    with refused("PLAN_MOVED"):
        plan.apply(checkpoint_id=reviewed, branch="kept", keep_commits=True)
    assert git(plan.folder, "branch", "--list", "kept") == ""


@slow
def test_what_only_the_history_holds_is_named(api, project):
    make_folder(project[1], {"b.txt": "the user's draft\n", "my.env": "secret\n"})
    plan = opened(api, project, f"touch gone && git add -f . && {ONE}", "rm gone")
    [warning] = keep_and_compare_with_a_squash(plan).warnings
    assert "change b.txt, gone, my.env, which the branch as a whole does not" in warning
    assert git(plan.folder, "diff", "--name-only", "main", "kept") == "a.txt"


@slow
def test_a_repository_with_no_commit_gets_the_steps_first(api, tmp_path):
    folder = make_folder(tmp_path / "new", {})
    git(folder, "init", "-qb", "main", "--object-format=sha256")
    plan = opened(api, on_location(api, folder, folder), TWO, REST)
    keep(plan)
    assert subjects(plan, "kept") == ["Two", LAST]


@slow
def test_a_shallow_sparse_and_partial_clone_gets_them(api, project, tmp_path):
    commit_as_user(project[1], {"elsewhere/c.txt": "never downloaded\n"})
    git(project[1], "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", "--depth=1", "--filter=blob:none", "--sparse", f"file://{project[1]}", "clone")
    plan = opened(api, on_location(api, tmp_path / "clone", tmp_path / "clone"), f"{ONE} && {TWO}")
    commit_as_user(plan.folder, {"b.txt": "theirs\n"})
    keep(plan)
    assert subjects(plan) == ["One", "Two"]
    assert "\n?" in git(plan.folder, "rev-list", "--objects", "--missing=print", "kept")


@slow
def test_root_works_in_another_users_repository_as_that_user(api):
    with tempfile.TemporaryDirectory() as shared:
        folder = make_folder(Path(shared, 'an "odd":name'), FILES, repository=True)
        if os.geteuid() == 0:
            subprocess.run(["chown", "-R", "4321:4321", shared], check=True)
        plan = opened(api, on_location(api, folder, folder), ONE, "git gc -q", TWO)
        assert b"+two" in listed(plan, patches=True).commits[1].patch
        keep(plan)
        assert subjects(plan) == ["One", "Two"]
        assert {path.stat().st_uid for path in folder.rglob("*")} == {folder.stat().st_uid}


@slow
def test_a_tree_of_a_billion_paths_is_refused(api, project):
    grow = "tree=$(for n in $(seq 10); do printf '%s %s\\t%s\\n' \"$kind\" $tree $n; done | git mktree)"
    bomb = f"tree={BLOB}; kind='100644 blob'; for depth in $(seq 9); do {grow}; kind='040000 tree'; done"
    assert_not_kept(opened(api, project, f"{bomb}; {COMMIT_TREE}"), "memory")


@slow
def test_a_part_that_was_applied_and_committed_is_not_lost_from_the_branch(api, project):
    plan = opened(api, project, ONE, TWO)
    api.ApplyPlanPart(plan_id=plan.id, head=True, selection={"paths": [b"app/a.txt"]})
    git(plan.folder, "commit", "-qam", "Theirs")
    keep(plan)
    assert subjects(plan) == ["One", "Two"]
    assert git(plan.folder, "diff", "--name-only", "main", "kept") == "two.txt"


def test_a_url_gets_them_by_a_push(api, project):
    _, folder = project
    plan = opened(api, on_location(api, f"file://{folder}", folder), ONE, TWO)
    commit_as_user(folder, {"b.txt": "theirs\n"})
    [delivery] = plan.apply(keep_commits=True).receipt.deliveries
    assert subjects(plan, delivery.branch) == ["Start", "Theirs", "One", "Two"]


def test_commits_need_a_branch(api, project):
    plan = api.run(on=project, profile="trusted")
    with refused("APPLY_REFUSED", "Give a `branch`"):
        plan.apply(keep_commits=True)
    assert standing(plan.apply(branch="kept", keep_commits=True)) == "apply applied"
    assert git(plan.folder, "branch", "--list", "kept") == ""


def sign_with_ssh(folder, tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    (tmp_path / "signers").write_text(f"grace@example.org {(tmp_path / 'key.pub').read_text()}")
    values = {
        "gpg.format": "ssh",
        "user.signingKey": tmp_path / "key",
        "gpg.ssh.allowedSignersFile": tmp_path / "signers",
    }
    for key, value in {**values, "commit.gpgSign": "true"}.items():
        git(folder, "config", key, str(value))


def test_every_commit_is_signed_where_the_users_git_signs(api, project, tmp_path):
    sign_with_ssh(project[1], tmp_path)
    plan = opened(api, project, ONE, REST)
    keep_and_compare_with_a_squash(plan)
    assert git(plan.folder, "log", "--format=%G? %an", "main..kept").splitlines() == ["G Grace", "G Ada Lovelace"]
    assert git(plan.folder, "log", "--format=%G?", "main..squashed") == "G"


@slow
def test_a_key_that_cannot_sign_refuses_the_apply(api, project, tmp_path):
    sign_with_ssh(project[1], tmp_path)
    (tmp_path / "key").unlink()
    assert_not_kept(opened(api, project, ONE), "set to sign commits, and could not", "SIGNING_FAILED")


@slow
def test_a_signed_branch_from_an_earlier_try_is_taken_as_it_is_and_any_other_is_a_conflict(api, project, tmp_path):
    sign_with_ssh(project[1], tmp_path)
    plan = opened(api, project, ONE)
    again = plan.fork(plan.view.head_checkpoint_id)
    git(plan.folder, "branch", "taken")
    assert "already has a branch taken" in plan.apply(branch="taken", keep_commits=True).error.message
    [first] = plan.apply(branch="kept", keep_commits=True).receipt.deliveries
    (tmp_path / "key").unlink()
    assert list(again.apply(branch="kept", keep_commits=True).receipt.deliveries) == [first]


@slow
@pytest.mark.parametrize("point", ["before_committing", "branch"])
def test_a_crash_before_or_after_the_branch_is_made_delivers_the_signed_commits_once(tmp_path, point):
    folder = make_folder(tmp_path / "app", FILES, repository=True)
    sign_with_ssh(folder, tmp_path)
    with Daemon(tmp_path / "home").start(TAKEBACK_FAULT=f"sandbox.apply.{point}") as daemon:
        client = daemon.client()
        client.resources.add("app", folder)
        client.projects.create("app", ["app"])
        plan = client.open_plan("app")
        assert plan.shell(f"{ONE} && {REST}").ok
        [delivery] = plan.apply(branch="kept", keep_commits=True).latest.receipt.deliveries
        assert "Killed at fault point" in daemon.log
    assert git(folder, "rev-parse", "kept") == delivery.commit
    assert git(folder, "log", "--format=%G? %s", "main..kept").splitlines() == [f"G {LAST}", "G One"]


def with_filter(project, settings, name, commands):
    settings.write_text(settings.read_text() + f'[filter "{name}"]\n{commands}\n')
    _, folder = project
    make_folder(folder, {".gitattributes": f"*.dat filter={name}\n", "big.dat": "first\n"})
    subprocess.run("git add -A && git commit -qm Filter", shell=True, cwd=folder, check=True)
    return folder


VERSIONS = [f"echo {word} > big.dat && git commit -qam {word}" for word in ("second", "third")]
LFS = "clean = git-lfs clean -- %f\nsmudge = git-lfs smudge -- %f\nprocess = git-lfs filter-process"


@slow
@pytest.mark.parametrize(("name", "commands"), [("lfs", LFS), ("own", "clean = base64\nsmudge = base64 -d")])
def test_each_commits_filtered_files_can_be_checked_out(api, project, settings, name, commands):
    folder = with_filter(project, settings, name, commands)
    keep(opened(api, project, *VERSIONS))
    assert git(folder, "show", "kept~1:big.dat") != "second"
    assert subprocess.check_output(["git", "cat-file", "--filters", "kept~1:big.dat"], cwd=folder) == b"second\n"


@slow
@pytest.mark.parametrize("damage", ["rm -rf .git/lfs", "for f in .git/lfs/objects/*/*/*; do rm $f; echo x > $f; done"])
def test_a_pointer_to_lfs_content_that_is_lost_is_refused(api, project, settings, damage):
    with_filter(project, settings, "lfs", LFS)
    assert_not_kept(opened(api, project, *VERSIONS, damage), "Git LFS content for big.dat that the sandbox lacks")


@slow
def test_lfs_content_in_a_commit_for_a_url_is_refused(api, project):
    _, folder = project
    pointer = "printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:%064d\\nsize 1\\n' 1 > p && git add p"
    plan = opened(api, on_location(api, f"file://{folder}", folder), f"{pointer} && git commit -qm Pointer && rm p")
    assert_not_kept(plan, "which is not uploaded to a URL")


@slow
def test_a_commit_that_went_around_a_clean_filter_is_refused(api, project, settings):
    with_filter(project, settings, "own", "clean = sed s/password/hidden/\nsmudge = cat")
    blob = "$(echo password | git hash-object -w --stdin)"
    plan = opened(api, project, f"git update-index --cacheinfo 100644,{blob},big.dat && git commit -qm Clear")
    assert_not_kept(plan, "holds big.dat in another form than the filter 'own' stores")
