"""Patches, judged by `git apply`."""

import json
import os
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from takeback.type.v1.step_pb2 import Sql
from takeback_checkpoint.patch import files
from takeback_checkpoint.patch.statements import parse_statement, statement_text
from tests.checkpoint.driver import feed_git
from tests.support.sandboxes import make_folder, walk

NAMES = [
    "with space",
    "ends ",
    'q"uote',
    "back\\slash",
    "tab\there",
    "new\nline",
    "雪",
    "-dash",
    "\udcff\udcfe",
    "\x1b[0m",
]
BINARY = random.Random(0).randbytes(5000)
LONG = b"".join(b"line %d\n" % number for number in range(150_000))


def as_git_sees(folder):
    return {path: (kind, mode & 0o100, data) for path, (kind, mode, data) in walk(folder).items() if kind != "folder"}


@pytest.fixture
def in_place(shared_services):
    """A workspace whose sandbox is the folder `app` itself, which a test can edit."""
    return lambda content: shared_services.open(shared_services.resource(content, strategy="snapshot"))


def test_git_applies_every_kind_of_change_in_both_directions(shared_services, in_place, tmp_path):
    pairs = {
        "edited": (b"a\nb\nc\n", b"a\nB\nc\n"),
        "gains-newline": (b"a", b"a\n"),
        "loses-newline": (b"a\nb\n", b"a\nb"),
        "never-has-newline": (b"a\nb", b"A\nb"),
        "crlf": (b"a\r\nb\r\nc\rd\n", b"a\r\nB\r\nc\rd\n"),
        "to-crlf": (b"a\nb\n", b"a\r\nb\r\n"),
        "looks-like-a-patch": (b"-- a/x\n", b"++ b/x\ndiff --git a/y b/y\n\\ No newline\n"),
        "emptied": (b"a\n", b""),
        "empty-added": (None, b""),
        "empty with space": (None, b""),
        "added": (None, b"a\n\n"),
        "binary-added": (None, BINARY),
        "binary-edited": (BINARY, BINARY[::-1]),
        "binary-to-text": (b"\0", b"text\n"),
        "long": (LONG, LONG.replace(b"line 7\n", b"")),
        "long-added": (None, LONG),
        "mode-and-text": (b"a\n", b"b\n"),
        **dict.fromkeys(NAMES, (b"a\n", b"b\n")),
    }
    same = dict.fromkeys(["mode only", "file-to-link", "file-to-folder", "folder-to-file/in/x"], b"a\n")
    folder = make_folder(tmp_path / "app", same | {name: old for name, (old, _) in pairs.items() if old is not None})
    for name in ("link", "link-to-folder"):
        (folder / name).symlink_to("edited")
    copy = shutil.copytree(folder, tmp_path / "copy", symlinks=True)
    original = as_git_sees(copy)
    workspace = in_place({})
    before = workspace.snapshot()

    shutil.rmtree(folder / "folder-to-file")
    for name in ("link", "link-to-folder", "file-to-link", "file-to-folder"):
        (folder / name).unlink()
    make_folder(folder, {name: new for name, (_, new) in pairs.items()})
    make_folder(folder, dict.fromkeys(["file-to-folder/x", "link-to-folder/x", "folder-to-file"], b"b\n"))
    for name in ("link", "file-to-link"):
        (folder / name).symlink_to("else where")
    for name in ("mode only", "mode-and-text"):
        (folder / name).chmod(0o755)
    after = workspace.snapshot()

    feed_git(copy, shared_services.patch(before, after, binary=True), "apply")
    assert as_git_sees(copy) == as_git_sees(folder)
    feed_git(copy, shared_services.patch(after, before, binary=True), "apply")
    assert as_git_sees(copy) == original


def test_what_git_cannot_express_shows_in_lines_that_it_passes_over(shared_services, in_place, tmp_path):
    workspace = in_place({"a": b"", "d/x": b"", "gone/x": b"", "secret": b"s"})
    folder = tmp_path / "app"
    copy = shutil.copytree(tmp_path / "app", tmp_path / "copy")
    before = workspace.snapshot()
    shutil.rmtree(folder / "gone")
    make_folder(folder, {"a": b"1\n", "key": b"", "sub/.git/hooks/pre-commit": b"rm -r ~"})
    (folder / "empty\ndiff --git").mkdir()
    for name, mode in {"d": 0o700, "secret": 0o600, "key": 0o400}.items():
        (folder / name).chmod(mode)

    patch = shared_services.patch(before, workspace.snapshot())

    notes = [line for line in patch.decode().splitlines() if line.startswith("#")]
    assert notes[:5] == [
        "# mode of d: 0755 -> 0700",
        '# new folder "empty\\012diff --git", mode 0755',
        "# deleted folder gone",
        "# mode of key: 0400",
        "# mode of secret: 0644 -> 0600",
    ]
    assert "# +rm -r ~" in notes
    feed_git(copy, patch, "apply")
    assert sorted(os.listdir(copy)) == ["a", "d", "key", "secret"]


def test_a_file_too_large_to_compare_counts_as_binary(shared_services, in_place, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 1 << 20)
    workspace = in_place({"large": LONG, "many-lines": b""})
    copy = shutil.copytree(tmp_path / "app", tmp_path / "copy")
    before = workspace.snapshot()
    make_folder(tmp_path / "app", {"large": LONG + b"more\n", "many-lines": b"\n" * 600_000})
    after = workspace.snapshot()

    assert shared_services.patch(before, after).splitlines()[1::2] == [
        b"Binary files a/large and b/large differ",
        b"Binary files a/many-lines and b/many-lines differ",
    ]
    feed_git(copy, shared_services.patch(before, after, binary=True), "apply")
    assert walk(copy) == walk(tmp_path / "app")


def test_with_several_file_resources_paths_start_with_their_names(shared_services):
    workspace = shared_services.open(shared_services.resource({"a": b"1\n"}), shared_services.resource({}, name="docs"))
    before = workspace.snapshot()
    workspace.write("a", b"2\n", resource="app")
    expected = b"diff --git a/app/a b/app/a\n--- a/app/a\n+++ b/app/a\n@@ -1 +1 @@\n-1\n+2\n"
    assert shared_services.patch(before, workspace.snapshot()) == expected


def test_statements_show_with_their_rows_beside_the_files(shared_services, tmp_path):
    with closing(sqlite3.connect(tmp_path / "data.db")) as database:
        database.executescript(
            "CREATE TABLE users (name TEXT PRIMARY KEY, note TEXT); INSERT INTO users VALUES ('a', NULL)"
        )
    data = shared_services.resource({}, "db", "auto", location=f"sqlite:///{tmp_path}/data.db")
    workspace = shared_services.open(shared_services.resource({"a": b"1\n"}), data)
    before = workspace.snapshot()
    workspace.write("a", b"2\n")
    workspace.run(sql=Sql(statement="UPDATE users\nSET note = 'x\ndiff --git a/b b/b'"))
    workspace.run(sql=Sql(statement="CREATE TABLE more (id INTEGER)"))
    after = workspace.snapshot()

    patch = shared_services.patch(before, after)
    assert b"# db: statement 1\n#   UPDATE users\n#   SET note = 'x\n#   diff --git" in patch
    assert b"#   users (name, note)\n#   - 'a', NULL\n#   + 'a', 'x\\ndiff --git a/b b/b'\n" in patch
    assert b"\n#   * " in patch
    assert b"# db: statement 2, withdrawn\n" in shared_services.patch(after, before)
    feed_git(tmp_path / "app", patch, "apply")
    assert shared_services.files(after) == {"a": (tmp_path / "app/a").read_bytes()}


@pytest.mark.parametrize(
    ("replay", "again"), [("REPLAY_NEVER", "it will not run again"), ("REPLAY_AT_APPLY", "Apply runs it again")]
)
def test_a_reviewer_sees_every_effect_of_a_statement(replay, again):
    tables = [
        {"table": "old", "columns": ["id"], "unlisted_row_count": 50_000},
        {
            "table": "new",
            "columns": ["id"],
            "rows": [{"new_row": {"cells": [{"text": "7", "assigned_at_apply": True}]}}],
        },
    ]
    journalled = json.dumps(
        {"sql": "CALL swap()", "notes": ["set a limit"], "side_effects": ["setval"], "replay": replay, "tables": tables}
    )
    assert b"".join(
        statement_text("db", b"00000010.json", parse_statement(journalled.encode()), withdrawn=False)
    ).decode().splitlines() == [
        "# db: statement 10",
        "#   CALL swap()",
        f"#   ! has reached setval, which cannot be undone; {again}",
        "#   * set a limit",
        "#   old (id)",
        "#   - 50,000 rows, not listed",
        "#   new (id)",
        "#   + '7' (assigned at Apply)",
    ]


def test_a_statement_that_matched_no_row_says_so():
    text = b"".join(
        statement_text("db", b"00000001.json", parse_statement(b'{"sql": "DELETE FROM t"}'), withdrawn=False)
    )
    assert text.decode().splitlines() == ["# db: statement 1", "#   DELETE FROM t", "#   * changes nothing"]
