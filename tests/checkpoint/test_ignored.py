"""Which changes are marked as ignored, compared with git's own answers."""

import pytest

from takeback_checkpoint.store import tables
from tests.checkpoint.driver import ignored_by_git
from tests.support.sandboxes import git, make_folder


@pytest.fixture
def checkout(services, tmp_path):
    def open_with(files, tracked=(), excludes=b""):
        folder = make_folder(tmp_path / "app", files)
        git(folder, "init")
        make_folder(folder, {".git/info/exclude": excludes})
        git(folder, "add", ".")
        for path in tracked:
            git(folder, "add", "--force", path)
        git(folder, "commit", "--allow-empty", "-m", "First")
        workspace = services.open(services.resource({}, strategy="git_worktree"))
        return workspace, workspace.snapshot()

    return open_with


def marks(shared_services, workspace, base, command):
    workspace.shell(command)
    return {change.path.decode(): change.ignored for change in shared_services.changes(base, workspace.snapshot())}


def test_nested_rules_negation_and_ignored_parents_are_as_in_git(services, checkout, tmp_path):
    rules = {
        ".gitignore": b"*.log\n!keep.log\n/build/\ncache\n!src\n!wanted.tmp\n",
        "src/.gitignore": b"!a.log\n/local\ndeep/*.c\n",
        "src/deep/.gitignore": b"a.log\n!cache\n",
        "build/.gitignore": b"!keep.log\n",
    }
    workspace, base = checkout(rules, excludes=b"*.tmp\n")
    command = """
        for folder in . src src.d src/deep src/deep/cache src/build src/cache build build/in; do
            mkdir -p $folder; (cd $folder; touch a.log b.log keep.log local x.c x.tmp wanted.tmp)
        done"""
    workspace.shell(command)
    after = workspace.snapshot()
    changes = services.changes(base, after, page_size=7)

    workspace.apply(base, after, options={"include_ignored": True})
    expected = ignored_by_git(tmp_path / "app", [change.path for change in changes])
    assert {change.path for change in changes if change.ignored} == expected
    assert 30 < len(expected) < len(changes) - 20


def test_tracked_paths_and_their_folders_are_never_ignored(services, checkout):
    files = {".gitignore": b"out/\n", "out/in/tracked": b"", "out/loose": b""}
    workspace, base = checkout(files, tracked=["out/in/tracked"])
    services.stack.restart("checkpoint")
    workspace.snapshot()
    expected = {"out": False, "out/in": False, "out/in/tracked": False, "out/loose": True}
    assert marks(services, workspace, base, "rm -r out") == expected


def test_a_step_cannot_hide_a_change_by_ignoring_it_afterwards(services, checkout):
    workspace, base = checkout({".gitignore": b"was\n", "source": b"", "was": b""})
    command = "printf 'source\nnow\n' > .gitignore; for name in source was now; do echo 1 > $name; done"
    assert marks(services, workspace, base, command) == {".gitignore": False, "source": False, "was": True, "now": True}


def test_a_folder_that_holds_a_change_that_counts_is_not_ignored(services, checkout):
    workspace, base = checkout({".gitignore": b"a\nb\nc\n", "a": b"", "b/x": b"", "c/x": b""})
    command = "printf '*.log\nc\n' > .gitignore; rm a; mkdir a; chmod 700 b c; touch a/new b/new.log c/new"
    found = marks(services, workspace, base, command)
    assert {path for path, ignored in found.items() if not ignored} == {".gitignore", "a", "a/new"}


def test_a_new_folder_that_ignores_itself_is_ignored(services, checkout):
    workspace, base = checkout({".gitignore": b"*.log\n"})
    command = """
        mkdir -p cache/v kept logs empty; touch cache/v/a kept/a logs/a.log
        echo '*' > cache/.gitignore; printf '*\\n!.gitignore\\n' > kept/.gitignore
    """
    found = marks(services, workspace, base, command)
    assert {path for path, ignored in found.items() if not ignored} == {"empty", "kept", "kept/.gitignore", "logs"}


def test_rules_are_stored_once_and_inherited(services, checkout):
    workspace, base = checkout({}, excludes=b"*.tmp\n")
    objects = services.count(tables.objects)
    assert workspace.snapshot().parts[0].ignore_rules_id == base.parts[0].ignore_rules_id != b""
    assert services.count(tables.objects) == objects
    services.prune()
    assert marks(services, workspace, base, "touch a.tmp") == {"a.tmp": True}


def test_ignored_changes_get_patch_text_only_on_request(services, checkout):
    workspace, base = checkout({".gitignore": b"*.log\n"})
    workspace.write("a.log", b"noise\n")
    after = workspace.snapshot()
    assert services.patch(base, after) == b""
    assert services.patch(base, after, include_ignored=True).endswith(b"+noise\n")


def test_a_plain_folder_ignores_nothing(shared_services):
    workspace = shared_services.workspace({".gitignore": b"*\n"})
    assert marks(shared_services, workspace, workspace.snapshot(), "touch a") == {"a": False}
