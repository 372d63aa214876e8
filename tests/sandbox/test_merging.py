"""Merges and Applies end as git's own merge does: clean with the same files, or in conflict."""

import os
import random
import shutil
import subprocess
from unittest import mock

import pytest

from takeback_sandbox.workspaces.spool import Spool
from tests.support.sandboxes import WorkspaceHandle, add_resource, git, make_folder, walk

FOLDERS = ("", "", "src/", "src/", "src/deep/", "docs/")
TEXT = "".join(f"This is line {number} of the file.\n" for number in range(20))


class Editor:
    """Changes a tree at random. A tree has each path's kind, mode and bytes, and no folders."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def start(self):
        return {self.new_path(): self.new_file() for _ in range(7)}

    def changed(self, tree):
        tree = dict(tree)
        changes = [self.edit] * 4 + [self.rename] * 3 + [self.add] * 2
        changes += [self.delete, self.chmod, self.rename_folder, self.delete_folder, self.change_kind]
        for change in self.random.choices(changes, k=self.random.randint(1, 3)):
            if tree:
                change(tree, self.random.choice(sorted(tree)))
        # A path that has become a folder is no file any more.
        return {path: held for path, held in tree.items() if not any(each.startswith(f"{path}/") for each in tree)}

    def new_path(self):
        return self.random.choice(FOLDERS) + self.random.choice("abcdefgh")

    def new_line(self):
        """Some lines repeat, which is where two diff algorithms part."""
        return self.random.choice([b"\n", b"}\n", *(b"a line of its own, %d\n" % self.random.getrandbits(30),) * 3])

    def new_file(self):
        return "file", 0o644, b"".join(self.new_line() for _ in range(self.random.randint(8, 20)))

    def edit(self, tree, path):
        kind, mode, text = tree[path]
        lines = text.splitlines(keepends=True)
        for _ in range(self.random.choice([1, 1, 1, 2, 7])):
            start = self.random.randint(0, len(lines))
            lines[start : start + self.random.randint(0, 2)] = [self.new_line()] * self.random.randint(0, 2)
        tree[path] = kind, mode, b"".join(lines) if kind == "file" else text + b"x"

    def rename(self, tree, path):
        new_path = self.new_path()
        tree[new_path] = tree.pop(path)
        if self.random.random() < 0.5:
            self.edit(tree, new_path)

    def add(self, tree, _path):
        tree[self.new_path()] = self.new_file()

    def delete(self, tree, path):
        del tree[path]

    def chmod(self, tree, path):
        kind, mode, text = tree[path]
        tree[path] = kind, mode ^ 0o111 if kind == "file" else mode, text

    def rename_folder(self, tree, _path):
        old = self.random.choice(FOLDERS[2:])
        new = self.random.choice(["lib/", "docs/lib/", "src/"])
        tree.update({new + path[len(old) :]: tree.pop(path) for path in sorted(tree) if path.startswith(old)})

    def delete_folder(self, tree, _path):
        folder = self.random.choice(FOLDERS[2:])
        for path in [path for path in tree if path.startswith(folder)]:
            del tree[path]

    def change_kind(self, tree, path):
        if self.random.random() < 0.5:
            tree[path] = "symlink", 0, b"elsewhere"
        else:
            tree[f"{path}/inside"] = self.new_file()


def lay_out(top, tree):
    top.mkdir(exist_ok=True)
    for child in top.iterdir():
        if child.name != ".git":
            if child.is_dir():
                shutil.rmtree(child)
            else:
                child.unlink()
    for name, (kind, mode, data) in tree.items():
        path = top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "symlink":
            path.symlink_to(os.fsdecode(data))
        else:
            path.write_bytes(data)
            path.chmod(mode)


def tree_of(top):
    return {os.fsdecode(path): held for path, held in walk(top).items() if held[0] != "folder"}


def merged_by_git(repository, base, ours, theirs):
    """None for a conflict."""
    commits = []
    for tree in (base, ours, theirs):
        lay_out(repository, tree)
        git(repository, "add", "--all")
        parent = ("-p", commits[0]) if commits else ()
        commits.append(git(repository, "commit-tree", *parent, "-m", str(len(commits)), git(repository, "write-tree")))
    command = ["git", "merge-tree", "--write-tree", *commits[1:]]
    isolated = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.run(command, cwd=repository, env=isolated, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    if done.returncode:
        print(done.stdout)
        return None
    git(repository, "read-tree", "--reset", "-u", done.stdout.strip())
    return tree_of(repository)


class Sides:
    """Merges three trees through the services, both into the workspace and into the real folder."""

    def __init__(self, workspace, user_folder):
        self.workspace = workspace
        self.real = user_folder

    def checkpoint(self, tree):
        lay_out(self.workspace.files, tree)
        return self.workspace.checkpoint()

    def merged(self, base, ours, theirs):
        self.workspace.base = self.checkpoint(base)
        reviewed = self.checkpoint(theirs)
        lay_out(self.real, ours)
        applied = self.workspace.apply(reviewed)
        self.checkpoint(ours)
        merged = self.workspace.merge(self.workspace.base, reviewed)
        assert applied.conflicts == merged.conflicts
        result = tree_of(self.real)
        assert result == tree_of(self.workspace.files)
        if merged.conflicts:
            print(merged.conflicts)
            assert result == ours
            return None
        return result


@pytest.fixture
def sides(open_workspace, user_folder):
    return Sides(open_workspace("copy_on_write", {}), user_folder)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [range(start, start + 40) for start in (0, 300)], ids=str)
def test_a_merge_ends_as_git_merge_tree_does(sides, tmp_path, seeds):
    repository = make_folder(tmp_path / "repository", {}, repository=True)
    outcomes = set()
    for seed in seeds:
        editor = Editor(seed)
        base = editor.start()
        trees = base, editor.changed(base), editor.changed(base)
        expected = merged_by_git(repository, *trees)
        assert sides.merged(*trees) == expected, seed
        outcomes.add(expected is None)
    assert outcomes == {True, False}


def files(**texts):
    return {name.replace("__", "/"): ("file", 0o644, text.encode()) for name, text in texts.items()}


def test_the_same_edit_merges_cleanly_though_two_diffs_align_it_differently(sides):
    base, ours, theirs = (files(f="\n".join(letters) + "\n") for letters in ("adxbxxx", "adxxx", "axddxxx"))
    assert sides.merged(base, ours, theirs) == files(f="a\nx\nd\nd\nx\nx\nx\n")


FIRST = TEXT.replace("line 0", "the top")
LAST = TEXT.replace("line 19", "the end")
BOTH = FIRST.replace("line 19", "the end")


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (files(new=TEXT), files(d__old=LAST), files(new=LAST)),
        (files(new=FIRST), files(d__old=LAST), files(new=BOTH)),
        (files(new=FIRST), files(new=LAST), files(new=BOTH)),
        (files(d__old=TEXT, d__added="a"), {}, files(d__added="a")),
        (files(new=TEXT), {}, None),
        (files(new=TEXT), files(other=TEXT), None),
        (files(e__old=TEXT), files(d__old=TEXT, d__added="a"), None),
        (files(new="Another file altogether.\n"), files(d__old=LAST), None),
    ],
)
def test_a_rename_on_either_side_is_followed(sides, one, other, expected):
    base = files(d__old=TEXT)
    assert sides.merged(base, one, other) == expected
    assert sides.merged(base, other, one) == expected


def test_a_copy_in_an_ignored_folder_is_no_rename(open_workspace, user_folder):
    workspace = open_workspace("git_worktree", {".gitignore": "build/\n", "old": TEXT})
    workspace.shell("echo more >> old")
    (user_folder / "build").mkdir()
    (user_folder / "old").rename(user_folder / "build/old")
    assert [conflict.path for conflict in workspace.apply().conflicts] == [b"old"]


def test_an_apply_that_follows_a_rename_receives_its_content_once(open_workspace, user_folder):
    workspace = open_workspace("copy_on_write", {"old": TEXT})
    workspace.shell("sed -i 's/line 0/the top/' old")
    reviewed = workspace.checkpoint()
    (user_folder / "old").rename(user_folder / "new")
    with mock.patch.object(Spool, "receive", autospec=True, side_effect=Spool.receive) as receive:
        assert workspace.apply(reviewed).HasField("receipt")
    assert receive.call_count == 1
    assert (user_folder / "new").read_text() == FIRST


def test_a_branch_follows_a_rename_that_was_committed_meanwhile(open_workspace, user_folder):
    workspace = open_workspace("git_worktree", {"d/old": TEXT, "d/other": "other"})
    workspace.shell("echo more >> d/old")
    git(user_folder, "mv", "d/old", "new")
    git(user_folder, "commit", "-qm", "Rename")
    assert not workspace.apply(branch="topic").conflicts
    assert git(user_folder, "ls-tree", "-r", "--name-only", "topic").split() == ["d/other", "new"]
    assert git(user_folder, "show", "topic:new") == TEXT + "more"


def test_a_push_follows_a_rename_that_was_pushed_meanwhile(services, user_folder):
    make_folder(user_folder, {"old": TEXT}, repository=True)
    workspace = WorkspaceHandle(services, add_resource(services, "remote", f"file://{user_folder}"))
    workspace.shell("echo more >> old")
    git(user_folder, "mv", "old", "new")
    git(user_folder, "commit", "-qm", "Rename")
    assert not workspace.apply(branch="topic").conflicts
    assert git(user_folder, "show", "topic:new") == TEXT + "more"


@pytest.mark.parametrize(("content", "marked"), [(TEXT, True), (f"\0{TEXT}", False)])
def test_a_renamed_file_that_conflicts_loses_neither_side(sides, content, marked):
    base = sides.checkpoint(files(old=content))
    theirs = sides.checkpoint(files(new=content + "theirs\n"))
    sides.checkpoint(files(old=content + "ours\n"))
    assert [conflict.path for conflict in sides.workspace.merge(base, theirs, mark_conflicts=True).conflicts] == [
        b"new"
    ]
    markers = "<<<<<<< plan\nours\n=======\ntheirs\n>>>>>>> incoming\n"
    assert tree_of(sides.workspace.files) == (files(new=content + markers) if marked else files(old=content + "ours\n"))
