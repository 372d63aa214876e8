"""The file tools, and steps that are refused."""

import pytest

from takeback_shared.errors import InvalidArgumentError
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder, walk


@pytest.fixture
def workspace(open_workspace, user_folder, tmp_path):
    make_folder(user_folder, {"a.txt": "one two one\n", "dir/x": "x"})
    (user_folder / "a.txt").chmod(0o755)
    for name, target in {"in": "dir", "abs": user_folder / "dir", "out": tmp_path, "up": "..", "loop": "loop"}.items():
        (user_folder / name).symlink_to(target)
    return open_workspace("copy_on_write")


def test_files_are_written_edited_read_listed_and_deleted(workspace, user_folder):
    assert workspace.step(write_file={"path": b"./new/deep/\xff", "content": b"\0"}).touched_paths == [b"new/deep/\xff"]
    workspace.step(edit_file={"path": b"a.txt", "old_text": b"two", "new_text": b"2"})
    workspace.step(
        edit_file={"path": bytes(user_folder / "a.txt"), "old_text": b"one", "new_text": b"1", "replace_all": True}
    )
    assert workspace.step(read_file={"path": b"a.txt", "offset": 2}).output == b"2 1\n"
    assert workspace.step(list_files={"path": b"new", "recursive": True}).output == b"new/deep/\nnew/deep/\\xff\n"
    assert workspace.step(write_file={"path": b"in/../abs/x", "content": b"y"}).touched_paths == [
        b"in",
        b"dir",
        b"abs",
        b"dir/x",
    ]
    workspace.step(delete_file={"path": b"out"})
    assert workspace.changed() == [b"a.txt", b"dir/x", b"new", b"new/deep", b"new/deep/\xff", b"out"]
    assert walk(workspace.files)[b"a.txt"] == ("file", 0o755, b"1 2 1\n")
    workspace.shell("echo z > new/deep/z; echo z > dir/x")


@pytest.mark.parametrize(
    ("text", "old", "new", "edited"),
    [
        (b"a\r\nb\r\n", b"a", b"a\nnew", b"a\r\nnew\r\nb\r\n"),
        (b"a\r\nb\r\n", b"a\nb", b"c\nd\r\ne", b"c\r\nd\r\ne\r\n"),
        (b"a\r\nb\r\n", b"\nb", b"\nc", b"a\r\nc\r\n"),
        (b"a\nb\n", b"a\r\n", b"a\r\nnew\r\n", b"a\nnew\nb\n"),
        (b"a\r\nb\n", b"a", b"a\nnew", b"a\nnew\r\nb\n"),
        (b"a", b"a", b"a\r\nb\n", b"a\r\nb\n"),
        (b"\0a\r\n", b"a", b"a\n", b"\0a\n\r\n"),
        (b"a\r\nb\r\n", b"\r\n", b"\n", b"a\nb\n"),
    ],
)
def test_an_edit_takes_the_line_ends_of_a_file_that_has_one_kind(open_workspace, text, old, new, edited):
    workspace = open_workspace("copy_on_write", {"f": text})
    workspace.step(edit_file={"path": b"f", "old_text": old, "new_text": new, "replace_all": True})
    assert (workspace.files / "f").read_bytes() == edited


def test_a_tool_that_cannot_do_its_work_says_why_and_changes_nothing(workspace):
    for tool, arguments, cause in [
        ("read_file", {"path": b"missing"}, "missing does not exist"),
        ("read_file", {"path": b"dir"}, "dir is not a file"),
        ("read_file", {"path": b"loop"}, "too many symlinks"),
        ("write_file", {"path": b""}, ". is not a file"),
        ("write_file", {"path": b"a.txt/below"}, "which is not a folder"),
        ("write_file", {"path": b"x" * 300}, "too long"),
        ("write_file", {"path": b"new/" + b"x" * 300}, "too long"),
        ("edit_file", {"path": b"a.txt", "old_text": b"three"}, "does not hold the text"),
        ("edit_file", {"path": b"a.txt", "old_text": b"one"}, "2 times"),
        ("delete_file", {"path": b"dir"}, "not empty"),
        ("delete_file", {"path": b"missing"}, "does not exist"),
        ("list_files", {"path": b"a.txt"}, "not a folder"),
    ]:
        result = workspace.step(**{tool: arguments})
        assert result.exit_code == 1, (tool, result.output)
        assert cause in result.output.decode(), (tool, result.output)
    assert workspace.changed() == []


def test_a_path_that_leaves_the_sandbox_is_refused(workspace, user_folder):
    for path in (b"../x", b"dir/../../x", b"/etc/hostname", b"out/x", b"up/x", bytes(user_folder) + b"-beside/x"):
        for tool in ("write_file", "read_file", "delete_file", "list_files"):
            with pytest.raises(InvalidArgumentError, match="outside the sandbox") as caught:
                workspace.step(**{tool: {"path": path}})
            assert caught.value.reason == "PATH_OUTSIDE_SANDBOX"


def test_a_malformed_step_is_refused(workspace):
    for step, cause in [
        ({}, "names no tool"),
        ({"shell": {}}, "either a command or"),
        ({"shell": {"command": "a\0"}}, "NUL"),
        ({"shell": {"command": "true"}, "env": {"A;B": ""}}, "not a variable's name"),
        ({"shell": {"command": "true"}, "timeout": {"seconds": -1}}, "negative"),
        ({"shell": {"command": "true"}, "resource": "other"}, "one of: repo"),
        ({"sql": {"statement": "SELECT 1"}}, "needs a database"),
        ({"read_file": {"path": b"a\0"}}, "NUL"),
        ({"edit_file": {"path": b"a.txt"}}, "no text to replace"),
    ]:
        with pytest.raises(InvalidArgumentError, match=cause):
            workspace.step(**step)


def test_a_tool_that_fits_two_resources_must_name_one(services, tmp_path):
    workspace = WorkspaceHandle(
        services, *(add_resource(services, name, make_folder(tmp_path / name, {})) for name in "ab")
    )
    with pytest.raises(InvalidArgumentError, match="one of: a, b"):
        workspace.shell("true")


def test_a_long_file_is_read_in_parts(workspace):
    workspace.shell("head -c 1500000 /dev/zero > big")
    first, rest = (workspace.step(read_file={"path": b"big", "offset": offset}) for offset in (0, 1 << 20))
    assert len(first.output) + len(rest.output) == 1500000
    assert first.output_truncated
    assert not rest.output_truncated


def test_in_place_the_users_git_folder_is_read_only(open_workspace, user_folder):
    workspace = open_workspace("snapshot", {"a": "1"}, repository=True)
    before = walk(user_folder / ".git")
    assert workspace.step(write_file={"path": b".git/hooks/pre-commit"}).exit_code == 1
    assert workspace.attempt("touch .git/hooks/pre-commit || mv .git moved").exit_code != 0
    assert walk(user_folder / ".git") == before


def test_a_step_that_declares_its_reads_reports_a_write_of_the_same_bytes(open_workspace, strategy):
    workspace = open_workspace(strategy, {"same": "1\n", "untouched": "1\n"})
    workspace.shell("sleep 0.02")
    assert workspace.attempt("mkdir d; cat untouched > same", reads={"globs": ["untouched"]}).touched_paths == [b"same"]


def test_a_write_to_an_excluded_path_says_that_nothing_covers_it(open_workspace):
    workspace = open_workspace("copy_on_write", {}, exclude=["build/"])
    said = [workspace.step(write_file={"path": path, "content": b"1"}).output for path in (b"build/a", b"a")]
    assert said == [b"build/a is excluded, so no rollback or Apply covers this change.\n", b""]
    assert workspace.step(read_file={"path": b"build/a"}).output == b"1"


def test_an_edit_cannot_grow_a_file_without_bound(open_workspace):
    workspace = open_workspace("copy_on_write", {"a": "x" * 10_000})
    result = workspace.step(edit_file={"path": b"a", "old_text": b"x", "new_text": b"y" * 10_000, "replace_all": True})
    assert result.exit_code == 1
    assert b"too large to edit" in result.output
    assert workspace.changed() == []
