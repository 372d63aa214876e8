"""Renames in a plan's life: rebase, undo, revert, blame and diffs."""

import subprocess

import pytest

from takeback.type.v1.change_pb2 import ApplyPreview
from tests.support.plans import sh, standing
from tests.support.sandboxes import make_folder, walk

TEXT = "".join(f"This is line {number} of the file.\n" for number in range(10))
EDIT = sh("sed -i 's/line 0/the top/' old.txt", "edit")
EDITED = TEXT.replace("line 0", "the top")
RENAME = sh("mv old.txt new.txt; sed -i 's/line 9/the end/' new.txt", "rename")


def authors_of(plan):
    paths = [path for page in plan.api.ListAuthors(plan_id=plan.id) for path in page.paths]
    return {each.path: [author.name for author in each.authors] for each in paths}


def test_a_rebase_follows_a_persons_rename_and_blame_follows_the_rebase(api):
    plan = api.run(EDIT, files={"old.txt": TEXT})
    (plan.folder / "old.txt").rename(plan.folder / "new.txt")
    plan.rebase()
    assert plan.files() == {"new.txt": EDITED}
    lines = api.BlameFile(plan_id=plan.id, path=b"app/new.txt").lines
    assert [line.decision_id for line in lines] == [plan["edit"].decision_id] + [""] * 9
    assert standing(plan.apply()) == "apply applied"
    assert (plan.folder / "new.txt").read_text() == EDITED


def test_an_apply_that_followed_a_rename_is_reverted_under_the_new_name(api):
    plan = api.run(EDIT, files={"old.txt": TEXT}, invariants=[{"name": "tests", "command": "cat *.txt"}])
    (plan.folder / "old.txt").rename(plan.folder / "new.txt")
    assert standing(plan.apply()) == "apply applied"
    assert walk(plan.folder) == {b"new.txt": ("file", 0o644, EDITED.encode())}
    assert plan.revert().files() == {"new.txt": TEXT}


def test_a_revert_does_not_take_a_file_that_was_always_there_for_a_rename(api):
    files = {".gitignore": "*.log\n", "old.txt": TEXT, "twin.txt": EDITED}
    plan = api.run(EDIT, sh("touch a.log"), files=files, strategy="git_worktree")
    assert standing(plan.apply()) == "apply applied"
    (plan.folder / "old.txt").unlink()
    assert plan.revert().files()["twin.txt"] == EDITED


def test_an_undo_reaches_a_file_that_was_renamed_later(api):
    plan = api.run(EDIT, RENAME, files={"old.txt": TEXT})
    assert plan.undo("edit").changed_paths == [b"app/new.txt"]
    assert plan.files() == {"new.txt": TEXT.replace("line 9", "the end")}


def test_undoing_a_rename_keeps_later_edits(api):
    plan = api.run(RENAME, sh("sed -i 's/line 0/the top/' new.txt"), files={"old.txt": TEXT})
    plan.undo("rename")
    assert plan.files() == {"old.txt": EDITED}


def test_blame_and_a_reviews_authors_follow_renames(api):
    plan = api.run(EDIT, RENAME, sh("mv new.txt last.txt", "move"), files={"old.txt": TEXT})
    lines = api.BlameFile(plan_id=plan.id, path=b"app/last.txt").lines
    assert [line.decision_id for line in lines] == [plan["edit"].decision_id, *[""] * 8, plan["rename"].decision_id]
    authors = {each.path: each.authors for page in api.ListAuthors(plan_id=plan.id) for each in page.paths}
    assert [author.name for author in authors[b"app/last.txt"]] == ["edit", "rename", "move"]


def test_a_diff_shows_a_rename_as_one_change_on_request(api, tmp_path):
    files = {"old.txt": TEXT, "dir/tool": "#!/bin/sh\n", "gone": "Something else.\n"}
    plan = api.run(RENAME, sh("mv dir/tool 'a tool'; chmod +x 'a tool'; rm -r dir gone"), files=files)
    ends = {"from_checkpoint_id": plan.view.base_checkpoint_id, "to_checkpoint_id": plan.view.head_checkpoint_id}
    assert not any(change.old_path for change in api.ListChanges(**ends).changes)

    first = api.ListChanges(**ends, find_renames=True, preview=ApplyPreview(), page_size=2)
    rest = api.ListChanges(**ends, find_renames=True, preview=ApplyPreview(), page_token=first.next_page_token)
    assert [(change.old_path, change.path, change.similarity) for change in (*first.changes, *rest.changes)] == [
        (b"dir/tool", b"a tool", 100),
        (b"", b"dir", 0),
        (b"", b"gone", 0),
        (b"old.txt", b"new.txt", 89),
    ]

    patch = b"".join(piece.text for piece in api.ReadPatch(**ends, find_renames=True))
    assert b"rename from old.txt\nrename to new.txt\n" in patch
    copy = make_folder(tmp_path / "copy", files, repository=True)
    subprocess.run(["git", "apply"], cwd=copy, input=patch, check=True)
    plan.apply()
    assert walk(copy) == walk(plan.folder)


def test_authors_follow_a_rebase_over_a_persons_rename(api):
    plan = api.run(EDIT, files={"old.txt": TEXT})
    (plan.folder / "old.txt").rename(plan.folder / "new.txt")
    plan.rebase()
    assert authors_of(plan) == {b"app/new.txt": ["edit"]}


def test_lines_that_an_undo_brings_back_keep_their_first_authors(api):
    plan = api.run(EDIT, sh("sed -i 1,2d old.txt", "cut"), files={"old.txt": TEXT})
    plan.undo("cut")
    lines = api.BlameFile(plan_id=plan.id, path=b"app/old.txt").lines
    assert [line.decision_name for line in lines] == ["edit"] + [""] * 9
    assert authors_of(plan) == {b"app/old.txt": ["edit"]}


@pytest.mark.parametrize(
    "move",
    [
        "mv old.txt new.txt",
        "sed 's/^/\t /' old.txt > new.txt; rm old.txt",
        "cat old.txt > new.txt; echo fine > old.txt",
        "a person's",
    ],
)
def test_conflict_markers_block_apply_wherever_they_are_carried(api, move):
    plan = api.run(EDIT, files={"old.txt": TEXT})
    (plan.folder / "old.txt").write_text(TEXT.replace("line 0", "their top"))
    plan.rebase()
    if move == "a person's":
        (plan.folder / "old.txt").rename(plan.folder / "new.txt")
        plan.rebase()
    else:
        plan.step(move)
    refused = plan.apply(accept_unmarked_conflicts=True)
    assert refused.error.reason == "UNRESOLVED_CONFLICTS"
    assert [conflict.path for conflict in refused.conflicts] == [b"new.txt"]

    plan.step("echo resolved > new.txt")
    assert standing(plan.apply()) == "apply applied"


@pytest.mark.parametrize(("strategy", "warnings"), [("git_worktree", 1), ("copy_on_write", 0)])
def test_a_rebase_says_that_the_sandboxs_git_has_not_followed(api, strategy, warnings):
    plan = api.run(EDIT, files={"old.txt": TEXT}, strategy=strategy)
    assert not plan.rebase().warnings
    (plan.folder / "theirs").write_text("1")
    assert sum("HEAD from before the rebase" in each for each in plan.rebase().warnings) == warnings
