"""The user's repository stays theirs, and git works inside the sandbox."""

import os
import subprocess
import sys

import pytest

from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from tests.sandbox.support import on_every_file_strategy, with_own_services
from tests.support.sandboxes import WorkspaceHandle, add_resource, git, make_folder, walk

FILES = {".gitignore": ".venv\n*.tmp\n", "a.txt": "head\n", "b.txt": "".join(f"{n}\n" for n in range(20))}


@on_every_file_strategy
def test_head_index_and_disk_keep_their_three_versions(open_workspace, strategy, user_folder):
    make_folder(user_folder, FILES, repository=True)
    (user_folder / "a.txt").write_text("index\n")
    git(user_folder, "add", "a.txt")
    (user_folder / "a.txt").write_text("disk\n")
    before = walk(user_folder / ".git")
    workspace = open_workspace(strategy)
    assert workspace.shell("git show HEAD:a.txt :a.txt; cat a.txt") == "head\nindex\ndisk"
    workspace.shell("echo wrong > b.txt")
    workspace.restore(workspace.base)
    workspace.shell("echo right >> b.txt; git status")
    assert workspace.apply().HasField("receipt")
    assert walk(user_folder / ".git") == before
    assert (user_folder / "a.txt").read_text() == "disk\n"
    assert (user_folder / "b.txt").read_text() == FILES["b.txt"] + "right\n"


def test_the_users_commit_during_a_plan_stays(open_workspace, strategy, user_folder):
    workspace = open_workspace(strategy, FILES, repository=True)
    workspace.shell("echo wrong > b.txt")
    git(user_folder, "commit", "--allow-empty", "-m", "Theirs")
    git(user_folder, "gc", "-q", "--prune=now")
    workspace.restore(workspace.base)
    workspace.shell("echo plan > c.txt; git log")
    assert workspace.apply().HasField("receipt")
    assert git(user_folder, "log", "-1", "--format=%s") == "Theirs"


def test_inherited_variables_hooks_and_settings_play_no_part(open_workspace, user_folder, tmp_path, monkeypatch):
    other = make_folder(tmp_path / "other", {"o": "o"}, repository=True)
    hook = f"#!/bin/sh\ntouch {tmp_path}/ran; echo junk; exit 1\n"
    hooks = make_folder(tmp_path / "hooks", dict.fromkeys(["reference-transaction", "post-index-change", "junk"], hook))
    for script in hooks.iterdir():
        script.chmod(0o755)
    config = f"[core]\nhooksPath={hooks}\nfsmonitor={hooks}/junk\n[diff]\nexternal={hooks}/junk\n"
    make_folder(tmp_path, {"config": config})
    make_folder(user_folder, FILES, repository=True)
    before = walk(other, skip=())
    for name, value in {
        "DIR": other / ".git",
        "INDEX_FILE": other / ".git/index",
        "CONFIG_GLOBAL": tmp_path / "config",
    }.items():
        monkeypatch.setenv(f"GIT_{name}", str(value))
    workspace = open_workspace("git_worktree")
    workspace.shell("sed -i 1s/0/plan/ b.txt; git commit -qam Inside")
    (user_folder / "b.txt").write_text(FILES["b.txt"] + "user\n")
    assert workspace.apply(branch="work").HasField("receipt")
    assert workspace.apply().HasField("receipt")
    assert (user_folder / "b.txt").read_text() == "plan" + FILES["b.txt"][1:] + "user\n"
    assert walk(other, skip=()) == before
    assert not (tmp_path / "ran").exists()


def test_rollback_restores_head_index_and_refs(open_workspace, user_folder):
    workspace = open_workspace("git_worktree", FILES)
    before = walk(user_folder, skip=())
    look = "git symbolic-ref HEAD; git show-ref; git status -s; git stash list"
    start = workspace.shell(look)
    assert start.startswith(f"refs/heads/takeback/{workspace.plan_id}\n")
    workspace.shell(
        "echo 1 > a.txt; git commit -qam One; git tag t; echo 2 > a.txt; git stash -q; git gc -q --prune=now"
    )
    assert workspace.changed() == [b"a.txt"]
    worked = workspace.shell(look)
    saved = workspace.restore(workspace.base).saved_checkpoint_id
    assert workspace.shell(f"{look}; git fsck --no-dangling") == start
    workspace.restore(saved)
    assert workspace.shell(f"{look}; git fsck --no-dangling") == worked
    assert walk(user_folder, skip=()) == before
    assert all(path.stat().st_nlink == 1 for path in user_folder.rglob("*") if path.is_file())


def test_line_ends_are_copied_as_they_are(open_workspace, user_folder):
    make_folder(user_folder, {".gitattributes": "* text=auto\n", "mixed": b"a\r\nb\n", "unix": b"a\n"}, repository=True)
    git(user_folder, "config", "core.autocrlf", "true")
    workspace = open_workspace("git_worktree")
    assert walk(workspace.files) == walk(user_folder)
    assert workspace.shell("git config core.autocrlf") == "true"


def test_the_repositorys_venv_works_and_is_left_out_of_apply(open_workspace, strategy, user_folder):
    make_folder(user_folder, FILES, repository=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", user_folder / ".venv"], check=True)
    before = walk(user_folder / ".venv")
    workspace = open_workspace(strategy)
    install = "import site, pathlib; pathlib.Path(site.getsitepackages()[0], 'new.py').write_text('import sys')"
    workspace.shell(f'.venv/bin/python -c "{install}"; echo 1 > c.txt')
    assert workspace.shell(".venv/bin/python -Bc 'import new; print(new.sys.prefix)'") == str(user_folder / ".venv")
    receipt = workspace.apply().receipt
    assert (user_folder / "c.txt").exists()
    assert (walk(user_folder / ".venv") == before) == (receipt.ignored_count > 0) == (strategy != "snapshot")


def test_a_tracked_file_that_matches_an_ignore_rule_is_applied(open_workspace, user_folder):
    make_folder(user_folder, FILES | {"kept.tmp": "1"}, repository=True)
    git(user_folder, "add", "-f", "kept.tmp")
    workspace = open_workspace("git_worktree")
    workspace.shell("echo 2 > kept.tmp; echo 2 > other.tmp")
    assert workspace.apply().receipt.ignored_count == 1
    assert [path.read_text() for path in user_folder.glob("*.tmp")] == ["2\n"]


@pytest.mark.parametrize("kind", ["linked worktree", "submodule", "no commit", "shared clone", "shallow", "sha256"])
def test_unusual_repositories_work(services, user_folder, tmp_path, kind):
    other = make_folder(tmp_path / "other", FILES, repository=True)
    git(other, "commit", "--allow-empty", "-m", "Second")
    if kind == "linked worktree":
        git(other, "worktree", "add", user_folder)
    elif kind in ("shared clone", "shallow"):
        git(
            tmp_path,
            "clone",
            *(["--depth=1", f"file://{other}"] if kind == "shallow" else ["--shared", other]),
            user_folder,
        )
    elif kind == "submodule":
        git(
            make_folder(user_folder, FILES, repository=True),
            "-c",
            "protocol.file.allow=always",
            "submodule",
            "add",
            other,
            "sub",
        )
    else:
        git(make_folder(user_folder, FILES), "init", "--object-format=" + kind.replace("no commit", "sha1"))
    workspace = WorkspaceHandle(services, add_resource(services, "repo", user_folder))
    assert workspace.shell("git status --porcelain") == git(user_folder, "status", "--porcelain")
    workspace.shell("echo 1 > new; git add -A; git commit -qm Inside; git fsck; git log; git submodule foreach git log")
    assert workspace.apply(branch="work").HasField("receipt")
    assert git(user_folder, "show", "work:new") == "1"
    if kind == "submodule":
        git(user_folder, "commit", "-m", "Add the submodule")
        workspace.shell("echo 2 > sub/a.txt")
        assert [(found.path, "submodule" in found.reason) for found in workspace.apply(branch="2").conflicts] == [
            (b"sub", True)
        ]


def test_a_linked_worktree_with_submodules_is_refused_up_front(services, user_folder, tmp_path):
    library = make_folder(tmp_path / "library", FILES, repository=True)
    git(make_folder(tmp_path / "main", FILES, repository=True), "worktree", "add", user_folder)
    git(user_folder, "-c", "protocol.file.allow=always", "submodule", "add", library, "sub")
    with pytest.raises(FailedPreconditionError, match=r"linked worktree\. Use the strategy copy_on_write"):
        add_resource(services, "repo", user_folder)


def test_a_branch_holds_the_plans_changes_alone(open_workspace, user_folder):
    make_folder(user_folder, FILES | {"dir/x": "x", "file": "f", "gone/y": "y"}, repository=True)
    (user_folder / "b.txt").write_text(FILES["b.txt"] + "uncommitted\n")
    before = walk(user_folder)
    index = (user_folder / ".git/index").read_bytes()
    workspace = open_workspace("git_worktree")
    workspace.shell(
        "sed -i 1s/0/plan/ b.txt; chmod +x a.txt; rm -r dir file gone\n"
        "ln -s a.txt dir; mkdir -p file/d; echo 1 > file/d/z"
    )
    delivery = workspace.apply(branch="agent/work", commit_message="Do it").receipt.deliveries[0]
    assert git(user_folder, "log", "--format=%H %s", "main..agent/work") == f"{delivery.commit} Do it"
    assert git(user_folder, "show", "agent/work:b.txt") + "\n" == "plan" + FILES["b.txt"][1:]
    listed = [line.split() for line in git(user_folder, "ls-tree", "-r", "agent/work").splitlines()]
    assert [f"{mode} {path}" for mode, _, _, path in listed] == [
        *("100644 .gitignore", "100755 a.txt", "100644 b.txt", "120000 dir", "100644 file/d/z"),
    ]
    assert walk(user_folder) == before
    assert (user_folder / ".git/index").read_bytes() == index
    assert "already has a branch" in workspace.apply(branch="main").conflicts[0].reason
    with pytest.raises(InvalidArgumentError, match="not a valid branch name"):
        workspace.apply(branch="a..b")


def test_what_a_commit_cannot_hold_is_a_conflict(open_workspace, user_folder):
    make_folder(user_folder, FILES, repository=True)
    (user_folder / "untracked").write_text("1")
    workspace = open_workspace("git_worktree")
    for command, reason in (
        ("touch 'git~1'", "git refuses"),
        ("echo 2 > untracked", "starts at HEAD"),
        ("git init -q sub", "nested repository"),
    ):
        workspace.shell(command)
        assert reason in workspace.apply(branch="work").conflicts[0].reason
    assert git(user_folder, "branch", "--list", "work") == ""


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="Needs a second user.")
def test_root_writes_as_the_repositorys_owner(services, public_folder, monkeypatch):
    user_folder = make_folder(public_folder / "real", FILES | {".gitattributes": "new filter=who\n"}, repository=True)
    git(user_folder, "config", "filter.who.clean", 'echo "$(id -u) ${SERVICE_KEY:-none}"')
    monkeypatch.setenv("SERVICE_KEY", "private")
    subprocess.run(["chown", "-R", "4321:4321", user_folder], check=True)
    workspace = WorkspaceHandle(services, add_resource(services, "repo", user_folder))
    workspace.shell("echo 1 > a.txt; mkdir d; echo 2 > d/new; ln -s new d/link")
    assert workspace.apply(branch="work").HasField("receipt")
    assert workspace.apply().HasField("receipt")
    assert {path.lstat().st_uid for path in user_folder.rglob("*")} == {4321}
    assert git(user_folder, "show", "work:d/new") == "4321 none"


@pytest.mark.skipif(os.geteuid() != 0, reason="Needs a second user.")
def test_root_follows_no_path_that_is_closed_to_the_repositorys_owner(services, public_folder, tmp_path):
    private = make_folder(tmp_path / "private", {"key": "root's own"}, repository=True)
    user_folder = make_folder(public_folder / "real", FILES, repository=True)
    linked = public_folder / "linked"
    git(user_folder, "config", "core.excludesFile", private / "key")
    (user_folder / ".git/objects/info/alternates").write_text(f"{private}/.git/objects\n")
    make_folder(linked, {".git": f"gitdir: {private}/.git"})
    subprocess.run(["chown", "-R", "4321:4321", user_folder, linked], check=True)
    workspace = WorkspaceHandle(services, add_resource(services, "repo", user_folder))
    assert "root's own" not in workspace.shell("cat .git/info/exclude")
    assert workspace.attempt(f"git cat-file -e {git(private, 'rev-parse', 'HEAD:key')}").exit_code == 1
    with pytest.raises(FailedPreconditionError, match="its owner may not read"):
        add_resource(services, "linked", linked)


@pytest.fixture
def remote(user_folder, tmp_path):
    git(make_folder(user_folder, FILES, repository=True), "clone", "--bare", user_folder, tmp_path / "remote.git")
    return tmp_path / "remote.git"


def test_a_url_is_delivered_as_a_branch_on_its_newest_commit(services, user_folder, remote):
    workspace = WorkspaceHandle(services, add_resource(services, "repo", f"file://{remote}"))
    assert workspace.shell("sed -i 1s/0/plan/ b.txt; pwd; git log --format=%s") == "/workspace/repo\nStart"
    (user_folder / "b.txt").write_text(FILES["b.txt"] + "upstream\n")
    git(user_folder, "commit", "-qam", "Upstream")
    git(user_folder, "push", remote, "main")
    moved = workspace.apply(expected_states={"repo": workspace.opened.sandboxes[0].source_state})
    assert moved.moved_resources == ["repo"]
    delivery = workspace.apply().receipt.deliveries[0]
    assert delivery.branch == f"takeback/{workspace.plan_id}"
    assert git(remote, "show", f"{delivery.branch}:b.txt") == "plan" + FILES["b.txt"][1:] + "upstream"
    assert (
        git(remote, "rev-parse", f"{delivery.branch}^", "main").split() == [git(user_folder, "rev-parse", "HEAD")] * 2
    )


@pytest.mark.slow
def test_if_one_remote_refuses_no_branch_stays(services, remote, tmp_path):
    git(tmp_path, "clone", "--bare", remote, "strict.git")
    make_folder(tmp_path / "strict.git/hooks", {"pre-receive": "#!/bin/sh\nexit 1\n"}).joinpath("pre-receive").chmod(
        0o755
    )
    names = {"one": remote, "two": tmp_path / "strict.git"}
    workspace = WorkspaceHandle(
        services, *(add_resource(services, name, f"file://{path}#main") for name, path in names.items())
    )
    workspace.shell("echo 1 | tee new ../two/new", resource="one")
    with pytest.raises(FailedPreconditionError, match="hook declined"):
        workspace.apply()
    assert [git(path, "branch") for path in names.values()] == ["* main"] * 2


@pytest.mark.parametrize("index", ["--no-sparse-index", "--sparse-index"])
def test_nothing_is_downloaded_into_a_sparse_partial_clone(open_workspace, user_folder, tmp_path, index):
    files = FILES | {"in/kept.tmp": "1", "out/.gitignore": "far\n", "out/y": "y"}
    origin = make_folder(tmp_path / "origin", files, repository=True)
    git(origin, "add", "-f", "in/kept.tmp")
    git(origin, "commit", "-m", "Keep")
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", "--sparse", f"file://{origin}", user_folder)
    git(user_folder, "sparse-checkout", "set", index, "in")
    before = walk(user_folder, skip=())
    workspace = open_workspace("git_worktree")
    assert workspace.shell("echo 2 > in/kept.tmp; git status -s") == "M in/kept.tmp"
    assert walk(user_folder, skip=()) == before
    packs = walk(user_folder / ".git/objects/pack")
    assert workspace.apply(branch="work").HasField("receipt")
    assert walk(user_folder / ".git/objects/pack") == packs
    assert git(user_folder, "diff-tree", "-r", "--name-status", "main", "work") == "M\tin/kept.tmp"


def test_a_repository_may_lie_under_any_name(services, tmp_path):
    top = make_folder(tmp_path / "line\nbreak", FILES, repository=True)
    user_folder = tmp_path / "a b:c,'d\u2028" / "-real"
    git(top, "worktree", "add", "-b", "linked", user_folder)
    workspace = WorkspaceHandle(services, add_resource(services, "repo", user_folder))
    workspace.shell("echo 2 > a.txt; git commit -qam Inside")
    assert workspace.apply(branch="work").HasField("receipt")
    assert workspace.apply().HasField("receipt")
    assert git(user_folder, "diff", "work") == ""


@pytest.mark.parametrize(
    ("setting", "value", "ending"),
    [("core.autocrlf", "input", "\r\n"), ("core.autocrlf", "true", "\n"), ("core.fileMode", "false", "\n")],
)
def test_a_branch_takes_files_that_differ_from_head_only_in_form(open_workspace, user_folder, setting, value, ending):
    make_folder(user_folder, FILES, repository=True)
    git(user_folder, "config", setting, value)
    for name in ("a.txt", "b.txt"):
        (user_folder / name).write_bytes(FILES[name].replace("\n", ending).encode())
        (user_folder / name).chmod(0o755 if setting == "core.fileMode" else 0o644)
    workspace = open_workspace("git_worktree")
    workspace.shell("sed -i 1s/0/plan/ b.txt; rm a.txt")
    assert not workspace.apply(branch="work").conflicts
    assert git(user_folder, "diff", "--numstat", "main", "work") == "0\t1\ta.txt\n1\t1\tb.txt"


def test_an_lfs_file_is_not_pushed_without_its_content(services, user_folder, remote):
    git(make_folder(user_folder, {".gitattributes": "*.bin filter=lfs -text\n"}), "add", "-A")
    git(user_folder, "commit", "-m", "Use LFS")
    git(user_folder, "push", remote, "main")
    workspace = WorkspaceHandle(services, add_resource(services, "repo", f"file://{remote}"))
    workspace.shell("mkdir d; echo 1 | tee d/model.bin a.txt")
    assert [(found.path, "Git LFS" in found.reason) for found in workspace.apply().conflicts] == [
        (b"d/model.bin", True)
    ]
    assert git(remote, "branch") == "* main"


@with_own_services
def test_a_shallow_url_is_fetched_again_after_a_fetch_was_killed(services, user_folder, tmp_path):
    git(make_folder(user_folder, FILES, repository=True), "commit", "--allow-empty", "-m", "Second")
    shallow = tmp_path / "shallow.git"
    git(tmp_path, "clone", "--bare", "--depth=1", f"file://{user_folder}", shallow)
    resource = add_resource(services, "repo", f"file://{shallow}")
    assert WorkspaceHandle(services, resource).shell("git log --format=%s") == "Second"
    (ref,) = services.home.glob("sandbox/cache/*/checkout/.git/refs/remotes/origin/HEAD")
    ref.with_suffix(".lock").touch()
    git(user_folder, "commit", "--allow-empty", "-m", "Third")
    git(user_folder, "push", shallow, "main")
    assert WorkspaceHandle(services, resource).shell("git log --format=%s") == "Third\nSecond"


def test_exclude_globs_do_not_reach_into_the_sandboxs_git_folder(open_workspace):
    workspace = open_workspace("git_worktree", FILES, exclude=[".*", "logs/", "index"])
    before = walk(workspace.files / ".git")
    workspace.shell("echo 2 | tee a.txt .hidden; git commit -qam Inside")
    assert workspace.changed() == [b"a.txt"]
    workspace.restore(workspace.base)
    assert walk(workspace.files / ".git") == before


@with_own_services
def test_repacked_objects_are_dropped_once_no_sandbox_reads_them(open_workspace, user_folder, services):
    first = open_workspace("git_worktree", FILES)
    git(user_folder, "commit", "--amend", "-m", "Rewritten")
    git(user_folder, "reflog", "expire", "--expire=now", "--all")
    git(user_folder, "gc", "-q", "--prune=now")
    second = open_workspace("git_worktree")
    assert first.shell("git log --format=%s") == "Start"
    first.close()
    second.close()
    assert open_workspace("git_worktree").shell("git fsck; git log --format=%s") == "Rewritten"
    assert sorted(file.suffix for file in services.home.glob("sandbox/cache/*/objects/*/*")) == [".idx", ".pack"]


def test_a_commit_that_changes_no_working_file_moves_what_a_branch_starts_at(open_workspace, user_folder):
    make_folder(user_folder, FILES, repository=True)
    (user_folder / "a.txt").write_text("uncommitted, so no check on HEAD has seen it\n")
    workspace = open_workspace("git_worktree")
    expected = {"repo": workspace.opened.sandboxes[0].source_state}
    workspace.shell("echo 1 > new")
    assert workspace.apply(branch="early", expected_states=expected).HasField("receipt")
    git(user_folder, "commit", "-am", "Theirs")
    assert workspace.apply(branch="late", expected_states=expected).moved_resources == ["repo"]
    assert git(user_folder, "branch", "--list", "late") == ""
    assert workspace.apply(expected_states=expected).HasField("receipt")


def test_if_one_checkout_refuses_no_branch_stays(services, tmp_path):
    one = make_folder(tmp_path / "one", FILES, repository=True)
    two = make_folder(tmp_path / "two", FILES, repository=True)
    git(two, "branch", "work/taken")
    workspace = WorkspaceHandle(services, add_resource(services, "one", one), add_resource(services, "two", two))
    workspace.shell(f"echo 1 | tee new {two}/new", resource="one")
    with pytest.raises(FailedPreconditionError, match="work/taken' exists"):
        workspace.apply(branch="work")
    assert git(one, "branch") == "* main"


def test_a_urls_branch_that_is_not_there_is_named(services, remote):
    with pytest.raises(FailedPreconditionError, match="no commit on refs/heads/topic"):
        add_resource(services, "repo", f"file://{remote}#topic")
    git(remote, "branch", "topic")
    workspace = WorkspaceHandle(services, add_resource(services, "repo", f"file://{remote}#topic"))
    workspace.shell("echo 1 > new")
    git(remote, "branch", "-D", "topic")
    with pytest.raises(FailedPreconditionError, match="remote ref refs/heads/topic"):
        workspace.apply()


@pytest.mark.skipif(os.geteuid() != 0, reason="Needs a second user.")
def test_another_owners_url_is_fetched_and_pushed_to_as_that_owner(services, user_folder, public_folder):
    remote = public_folder / "their remote.git"
    git(make_folder(user_folder, FILES, repository=True), "clone", "--bare", "--no-hardlinks", user_folder, remote)
    make_folder(remote, {"hooks/pre-receive": "#!/bin/sh\nid -u > hook-user\n"})
    (remote / "hooks/pre-receive").chmod(0o755)
    subprocess.run(["chown", "-R", "4321:4321", remote], check=True)
    workspace = WorkspaceHandle(services, add_resource(services, "repo", remote.as_uri()))
    workspace.shell("echo 1 > new")
    assert git(remote, "show", f"{workspace.apply().receipt.deliveries[0].branch}:new") == "1"
    assert (remote / "hook-user").read_text() == "4321\n"
    assert {path.lstat().st_uid for path in remote.rglob("*")} == {4321}


@with_own_services
def test_no_stale_lock_in_the_services_own_clone_blocks_a_fetch(services, user_folder, remote, monkeypatch, tmp_path):
    make_folder(tmp_path, {"config": "[init]\ndefaultRefFormat = reftable\n"})  # Where git is new enough.
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    resource = add_resource(services, "repo", f"file://{remote}")
    WorkspaceHandle(services, resource).close()
    (own,) = services.home.glob("sandbox/cache/*/checkout/.git")
    locks = ("reftable/tables.list", "index", "HEAD", "config", "objects/info/commit-graph", "logs/HEAD")
    make_folder(own, {f"{name}.lock": "" for name in locks})
    git(user_folder, "commit", "--allow-empty", "-m", "Second")
    git(user_folder, "push", remote, "main")
    assert WorkspaceHandle(services, resource).shell("git log --format=%s") == "Second\nStart"
    assert list(own.rglob("*.lock")) == []
