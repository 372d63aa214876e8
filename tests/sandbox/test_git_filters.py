"""Git's clean and smudge filters work in a sandbox, or fail loudly, and never run outside it for a step."""

import os
import random
import shutil
import subprocess

import pytest

from takeback_shared.errors import FailedPreconditionError, PermissionDeniedError
from tests.sandbox.support import slow_case
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder, walk
from tests.support.sandboxes import git as plain_git

ROT13 = "tr A-Za-z N-ZA-Mn-za-m"
LFS = {"clean": "git-lfs clean -- %f", "smudge": "git-lfs smudge -- %f", "process": "git-lfs filter-process"}
FIRST, SECOND, OTHER = (f"{word} version of the data\n" * 200 for word in ("first", "second", "third"))
AWKWARD = "-a 'b' $(c)%f\n.dat"


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch):
    """The user's global and system-wide settings, which are the test's own."""
    for scope in ("global", "system"):
        (tmp_path / scope).touch()
        monkeypatch.setenv(f"GIT_CONFIG_{scope.upper()}", str(tmp_path / scope))
    git(tmp_path, "config", "--global", "user.name", "Test")
    git(tmp_path, "config", "--global", "user.email", "test@localhost")


def git(folder, *arguments):
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def make_repository(user_folder, commands, name="own", scope="local"):
    """On `main` the data has its second version, before that its first, and on `other` a third."""
    git(make_folder(user_folder, {".gitattributes": f"*.dat filter={name}\n", "a.txt": "a\n"}), "init", "-qb", "main")
    for kind, command in commands.items():
        git(user_folder, "config", f"--{scope}", f"filter.{name}.{kind}", command)
    for branch, text in (("main", FIRST), ("other", OTHER), ("main", SECOND)):
        if text is not FIRST:
            git(user_folder, "checkout", "-q", *(["-b"] if branch == "other" else []), branch)
        git(make_folder(user_folder, {"big.dat": text, AWKWARD: "awkward\n", "empty.dat": ""}), "add", "-A")
        git(user_folder, "commit", "-qm", text[:6])
    assert git(user_folder, "show", "HEAD:big.dat") != SECOND.strip()
    return user_folder


def hidden_filter(kind, tmp_path):
    """Commands that work on the machine, and not in a sandbox."""
    private = make_folder(tmp_path / "private", {"rot": f"#!/bin/sh\nexec {ROT13}\n", "key": "N-ZA-Mn-za-m"})
    (private / "rot").chmod(0o755)
    command = {
        "no program": f"{private}/rot",
        "no key": f'key=$(cat {private}/key) && tr A-Za-z "$key"',
        "no key, and no error": f'if test -f {private}/key; then tr A-Za-z "$(cat {private}/key)"; else cat; fi',
        "a password": f"FILTER_PASSWORD=hunter2 {ROT13}",
    }[kind]
    return {"clean": command, "smudge": command}


def data(workspace):
    return (workspace.files / "big.dat").read_text()


def assert_present_files_work(workspace):
    assert workspace.shell("git status -s; touch ./*.dat; git status -s; git diff") == ""
    for command in ("git reset -q --hard", "git checkout -q -- .", "git restore big.dat"):
        workspace.shell(f"echo more >> big.dat; {command}")
        workspace.shell(f"sed -i s/second/SECOND/ big.dat; {command}")
        assert data(workspace) == SECOND
    workspace.shell("rm ./*.dat; git checkout -q -- .; echo b > a.txt; git stash -q; git stash pop -q")
    assert workspace.changed() == [b"a.txt"]
    assert workspace.shell("git mv big.dat moved.dat; touch moved.dat; git status -s -- moved.dat") == "A  moved.dat"
    workspace.restore(workspace.base)
    assert workspace.shell("touch big.dat; git status -s") == ""


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["local", slow_case("global"), slow_case("system")])
@pytest.mark.parametrize("name", [slow_case("lfs"), "own"])
def test_git_in_a_sandbox_works_as_in_the_checkout(open_workspace, user_folder, name, scope):
    make_repository(user_folder, LFS if name == "lfs" else {"clean": ROT13, "smudge": ROT13}, name, scope)
    before = walk(user_folder, skip=())
    workspace = open_workspace("git_worktree")
    assert_present_files_work(workspace)
    for command, text in (
        ("git checkout -q other", OTHER),
        ("git checkout -q main~1", FIRST),
        ("git checkout -q main; echo mine > big.dat; git stash -q", SECOND),
        ("git stash pop -q; git commit -qam Mine; git checkout -q other; git checkout -q -", "mine\n"),
        ("env -i PATH=$PATH git reset -q --hard HEAD~1", SECOND),
    ):
        assert workspace.shell(f"{command}; git status -s") == ""
        assert data(workspace) == text
    assert workspace.shell("git show main@{1}:big.dat").startswith("version https" if name == "lfs" else "zvar")
    assert walk(user_folder, skip=()) == before
    workspace.shell("git reset -q --hard; echo b > a.txt")
    assert workspace.apply().receipt.deliveries[0].change_count == 1
    assert git(user_folder, "status", "-s") == "M a.txt"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lfs", "own"])
def test_a_plain_copy_and_a_rebuilt_workspace_have_the_filters_too(
    open_workspace, services, user_folder, name, tmp_path
):
    make_repository(user_folder, LFS if name == "lfs" else hidden_filter("no program", tmp_path), name, "global")
    assert_present_files_work(open_workspace("copy_on_write"))
    first = open_workspace("git_worktree")
    first.shell("echo b > a.txt; git commit -qam Inside")
    worked = first.checkpoint()
    rebuilt = WorkspaceHandle(services, *first.resources)
    rebuilt.restore(worked)
    assert rebuilt.shell("git status -s; rm big.dat; git reset -q --hard; git log -1 --format=%s") == "Inside"
    assert data(rebuilt) == SECOND
    assert rebuilt.check(shell={"command": "touch big.dat; git diff --exit-code"}).exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["a password", *map(slow_case, ("no program", "no key", "no key, and no error"))])
def test_a_filter_that_cannot_run_fails_loudly_and_loses_nothing(open_workspace, user_folder, tmp_path, kind):
    make_repository(user_folder, hidden_filter(kind, tmp_path))
    workspace = open_workspace("git_worktree")
    assert_present_files_work(workspace)
    for command in ("git checkout other", "git checkout other -- big.dat", "git reset --hard HEAD~1"):
        ran = workspace.attempt(command)
        assert ran.exit_code > 0
        assert b"cannot smudge big.dat in this sandbox" in ran.output
        assert workspace.changed() == []
    assert workspace.shell("sed -i s/second/SECOND/ big.dat; git status -s") == "M big.dat"
    for command in ("git stash", "git add big.dat", "git commit -am Plain"):
        assert b"cannot clean big.dat in this sandbox" in workspace.attempt(command).output
        assert data(workspace) == SECOND.replace("second", "SECOND")
    assert "hunter2" not in workspace.shell("git config -l; env; grep -r hunter2 /run/takeback .git || true")
    assert workspace.apply(branch="work").HasField("receipt")
    assert git(user_folder, "show", "work:big.dat").startswith("FRPBAQ irefvba")


def test_a_filter_that_only_attributes_name_costs_no_copies(open_workspace, user_folder):
    make_folder(user_folder, {".gitattributes": "*.dat filter=undefined\n", "big.dat": FIRST}, True)
    workspace = open_workspace("git_worktree")
    assert list(workspace.files.parent.glob("git-filter-kit/*/*/*/*")) == []
    assert (
        workspace.shell("touch big.dat; git status --short; rm big.dat; git checkout -q .; cat big.dat")
        == FIRST.strip()
    )


def test_git_crypts_key_stays_outside(open_workspace, user_folder):
    make_folder(user_folder, {".gitattributes": "*.dat filter=git-crypt\n", "a.txt": "a\n"}, repository=True)
    git(user_folder, "crypt", "init")
    git(make_folder(user_folder, {"big.dat": SECOND, "keys/hidden.dat": "for nobody"}), "add", "-A")
    git(user_folder, "commit", "-qm", "Secrets")
    workspace = open_workspace("git_worktree", exclude=["keys"])
    assert workspace.shell("touch big.dat; git status -s big.dat; rm big.dat; git checkout -q big.dat") == ""
    assert data(workspace) == SECOND
    assert workspace.shell("grep -rl -e GITCRYPTKEY -e 'for nobody' /run/takeback . || true") == ""
    assert workspace.attempt("echo more >> big.dat; git add big.dat").exit_code > 0
    assert workspace.apply(branch="work").HasField("receipt")
    assert int(git(user_folder, "cat-file", "-s", "work:big.dat")) > len(SECOND + "more\n")
    assert git(user_folder, "cat-file", "--filters", "work:big.dat") == SECOND + "more"


def test_a_persons_uncommitted_edit_outlasts_a_reset_that_cannot_work(open_workspace, user_folder, tmp_path):
    make_folder(make_repository(user_folder, hidden_filter("no key", tmp_path)), {"big.dat": "uncommitted\n"})
    workspace = open_workspace("git_worktree")
    assert workspace.shell("git status -s") == "M big.dat"
    assert workspace.attempt("git reset --hard").exit_code > 0
    assert workspace.changed() == []


@pytest.mark.slow
def test_lfs_content_that_was_never_downloaded_is_not_made_up(open_workspace, user_folder):
    make_repository(user_folder, LFS, "lfs")
    pointer = git(user_folder, "show", f"HEAD:{AWKWARD}") + "\n"
    (user_folder / AWKWARD).write_text(pointer)
    git(user_folder, "add", "-A")
    shutil.rmtree(user_folder / ".git/lfs/objects")
    workspace = open_workspace("git_worktree")
    assert workspace.shell("touch ./*.dat; git status -s; rm ./*.dat; git reset -q --hard") == ""
    ran = workspace.attempt("git checkout other")
    assert ran.exit_code > 0
    assert b"was not downloaded" in ran.output
    assert workspace.changed() == []


@pytest.mark.slow
def test_a_process_a_filter_that_only_strips_and_a_nested_repository_work(open_workspace, user_folder, tmp_path):
    make_repository(user_folder, {"clean": "sed /^second/s/data/stripped/"})
    (tmp_path / "attributes").write_text("*.big filter=store\n")
    git(user_folder, "config", "--global", "core.attributesFile", tmp_path / "attributes")
    git(user_folder, "config", "filter.store.process", "git-l''fs filter-process")
    make_repository(user_folder / "nested", {"clean": ROT13, "smudge": ROT13}, "inner")
    workspace = open_workspace("git_worktree")
    assert workspace.shell("touch big.dat nested/big.dat; git status -suno; git -C nested status -s") == ""
    workspace.shell("git checkout -q other; git -C nested checkout -q other")
    assert data(workspace) == OTHER
    assert (workspace.files / "nested/big.dat").read_text() == OTHER
    assert workspace.shell("echo 1 > new.big; git add new.big; git show :new.big").startswith("version https")


@pytest.mark.slow
def test_a_branch_stores_lfs_files_as_git_add_would(open_workspace, user_folder):
    make_repository(user_folder, LFS, "lfs", "global")
    git(make_folder(user_folder, {"big.dat": "small"}), "commit", "-qam", "Shrink it")
    workspace = open_workspace("git_worktree")
    content = random.Random(1).randbytes(3000).hex()
    workspace.shell(f"echo {content} | tee big.dat > new.bin; echo '*.bin filter=lfs' >> .gitattributes")
    assert workspace.apply(branch="work").HasField("receipt")
    for name in ("big.dat", "new.bin"):
        assert git(user_folder, "show", f"work:{name}").endswith("size 6001")
        assert (
            git(
                user_folder,
                "-c",
                "core.attributesFile=/dev/null",
                "cat-file",
                "--filters",
                "--path=x.dat",
                f"work:{name}",
            )
            == content
        )


def test_nothing_that_a_step_writes_runs_outside_the_sandbox(open_workspace, user_folder, tmp_path):
    make_folder(user_folder, {"rot.sh": ROT13})
    make_repository(user_folder, {"clean": "sh rot.sh", "smudge": "sh rot.sh"})
    git(user_folder, "config", "--global", "filter.unused.clean", f"touch {tmp_path}/ran; cat")
    workspace = open_workspace("git_worktree")
    workspace.shell(f"git config filter.own.clean 'touch {tmp_path}/ran'; echo 'touch {tmp_path}/ran; cat' > rot.sh")
    workspace.shell("echo mine > big.dat")
    assert workspace.apply(branch="work").HasField("receipt")
    assert git(user_folder, "show", "work:big.dat") == "zvar"
    workspace.shell("echo 'a.txt filter=unused' >> .gitattributes; echo b > a.txt")
    [conflict] = workspace.apply(branch="more").conflicts
    assert conflict.path == b"a.txt"
    assert "filter 'unused'" in conflict.reason
    assert not (tmp_path / "ran").exists()


def test_a_branch_is_refused_if_its_filter_fails(open_workspace, user_folder):
    make_repository(user_folder, {"clean": ROT13, "smudge": ROT13})
    workspace = open_workspace("git_worktree")
    workspace.shell("echo secret > new.dat")
    git(user_folder, "config", "filter.own.clean", "false")
    with pytest.raises(FailedPreconditionError, match="filter"):
        workspace.apply(branch="work")
    assert git(user_folder, "branch", "--list", "work") == ""


@pytest.fixture
def lfs_remote(user_folder, public_folder):
    make_repository(user_folder, LFS, "lfs", "global")
    remote = public_folder / "remote.git"
    plain_git(public_folder, "init", "-q", "--bare", "-b", "main", remote)
    git(user_folder, "remote", "add", "origin", f"file://{remote}")
    git(user_folder, "lfs", "push", "--all", "origin")
    git(user_folder, "push", "-q", "--no-verify", "origin", "main")
    return remote


@pytest.mark.slow
def test_a_url_with_lfs_files_opens_as_a_clone_does(services, lfs_remote):
    if os.geteuid() == 0:
        subprocess.run(["chown", "-R", "4321:4321", lfs_remote], check=True)
    workspace = WorkspaceHandle(services, add_resource(services, "repo", f"file://{lfs_remote}"))
    assert workspace.shell("touch big.dat; git status -s; rm big.dat; git reset -q --hard; echo b > a.txt") == ""
    assert data(workspace) == SECOND
    branch = workspace.apply().receipt.deliveries[0].branch
    assert plain_git(lfs_remote, "diff", "--name-only", "main", branch) == "a.txt"


def test_a_url_whose_lfs_content_is_missing_says_which(services, lfs_remote):
    shutil.rmtree(lfs_remote / "lfs")
    with pytest.raises(FailedPreconditionError, match=r"Error downloading object"):
        WorkspaceHandle(services, add_resource(services, "repo", f"file://{lfs_remote}"))


def test_a_server_that_a_repository_names_for_lfs_must_be_allowed(stack, user_folder, lfs_remote, public_folder):
    git(make_folder(user_folder, {".lfsconfig": "[lfs]\nurl = http://127.0.0.1:9/lfs\n"}), "add", "-A")
    git(user_folder, "commit", "-qm", "Name a server")
    git(user_folder, "push", "-q", "--no-verify", "origin", "main")
    stack.settings["sandbox"] = {"allowed_roots": [public_folder]}
    resource = add_resource(stack.start("sandbox", "checkpoint"), "repo", f"file://{lfs_remote}")
    with pytest.raises(PermissionDeniedError, match=r"127\.0\.0\.1:9 is not among"):
        WorkspaceHandle(stack, resource)


@pytest.mark.slow
def test_a_conflict_between_lfs_files_is_shown_as_git_lfs_shows_it(open_workspace, user_folder):
    make_repository(user_folder, LFS, "lfs")
    workspace = open_workspace("git_worktree")
    assert b"CONFLICT" in workspace.attempt("git merge other").output
    workspace.shell("git checkout -q --theirs big.dat; git commit -qam Merged")
    assert data(workspace) == OTHER


@pytest.mark.slow
def test_git_reads_lfs_files_in_place_and_writes_nothing_to_the_real_repository(open_workspace, user_folder):
    make_repository(user_folder, LFS, "lfs", "global")
    before = walk(user_folder / ".git")
    workspace = open_workspace("snapshot")
    assert workspace.shell("touch big.dat; git status -s") == ""
    assert "+size 5402" in workspace.shell("echo x >> big.dat; git diff")
    assert walk(user_folder / ".git") == before


def test_a_filter_whose_folder_is_shown_runs_whatever_git_does_to_line_ends(open_workspace, user_folder, tmp_path):
    git(tmp_path, "config", "--global", "core.autocrlf", "true")
    make_repository(user_folder, hidden_filter("no program", tmp_path))
    workspace = open_workspace("git_worktree", read_only=[str(tmp_path / "private")])
    assert workspace.shell("git checkout -q other; git status -s") == ""
    assert data(workspace) == OTHER


@pytest.mark.slow
@pytest.mark.parametrize("index", ["--index-version=3", "--index-version=4", "--split-index"])
def test_a_first_git_status_cleans_only_the_files_that_it_would_in_the_checkout(open_workspace, user_folder, index):
    make_repository(user_folder, LFS, "lfs")
    make_folder(user_folder, {f"{'long' * 40}/{name}.dat": name for name in "ab"} | {"z.dat": "z", "intended": ""})
    for file in user_folder.rglob("*.dat"):
        os.utime(file, (1e9, 1e9))  # Git never trusts a file that is as new as its index.
    git(user_folder, "add", "*.dat")
    git(user_folder, "add", "--intent-to-add", "intended")
    git(user_folder, "update-index", index)
    (user_folder / "z.dat").write_text("y")
    os.utime(user_folder / "z.dat", (1e9, 1e9))
    os.replace(shutil.copy2(user_folder / "z.dat", user_folder / "new"), user_folder / "z.dat")
    workspace = open_workspace("git_worktree")
    output = workspace.shell("git fsck --no-dangling; git status -s z.dat")
    assert output == "AM z.dat"
    cleaned = open_workspace("git_worktree").shell("GIT_TRACE=1 git status 2>&1 | grep -o 'clean .*dat' | sort -u")
    is_split = index == "--split-index"
    assert ("big.dat" in cleaned) == is_split
    assert ("long" in cleaned) == is_split
    assert "z.dat" in cleaned
