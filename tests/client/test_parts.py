"""Applying a plan in any parts equals applying it whole, and reverting them gives back the start."""

import os
import random
import shlex
import shutil

import pytest

from takeback_client import NotFoundError
from takeback_client.presentation.changes import change_path
from tests.support.sandboxes import make_folder, walk

NAMES = ["a", "b c", "d", "d.e", "é"]


def random_text(rng):
    """Lines repeat, so that a diff has choices."""
    end = rng.choice(["\n", "\n", "\r\n"])
    return [f"{rng.choice([number, number, 'same'])}{end}" for number in range(rng.randrange(40))]


def edited(rng, lines):
    lines = list(lines)
    for _ in range(rng.randint(1, 6)):
        at = rng.randint(0, len(lines))
        lines[at : at + rng.randrange(3)] = [f"new {rng.random()}\n" for _ in range(rng.randrange(3))]
    return lines


def content(rng, lines):
    text = "".join(lines)
    return text.removesuffix("\n") if rng.random() < 0.3 else text


def make_entry(rng, path, depth):
    kind = rng.choice(["text", "text", "text", "binary", "link", *["folder"] * (3 - depth) * (depth < 2)])
    if kind == "folder":
        path.mkdir()
        for name in rng.sample(NAMES, rng.randrange(4)):
            make_entry(rng, path / name, depth + 1)
    elif kind == "link":
        path.symlink_to(rng.choice(NAMES))
    else:
        path.write_bytes(b"\0" + rng.randbytes(9) if kind == "binary" else content(rng, random_text(rng)).encode())


def change_folder(rng, folder, depth=0):
    for name in NAMES:
        path = folder / name
        is_folder = path.is_dir() and not path.is_symlink()
        is_file = path.is_file() and not path.is_symlink()
        action = rng.choice(["edit"] * 5 + ["remove", "replace", "rename"])
        if not os.path.lexists(path):
            if action != "edit":
                make_entry(rng, path, depth)
        elif action == "rename":
            path.rename(folder / f"{name} moved")
        elif action != "edit":
            (shutil.rmtree if is_folder else os.unlink)(path)
            if action == "replace":
                make_entry(rng, path, depth)
        elif is_folder or is_file:
            if rng.random() < 0.3:
                path.chmod(0o775)
            if is_folder:
                change_folder(rng, path, depth + 1)
            else:
                lines = path.read_bytes().decode("latin-1").splitlines(keepends=True)
                path.write_bytes(content(rng, edited(rng, lines)).encode("latin-1"))


def random_selection(rng, diff):
    changes = list(diff.changes())
    hunks = [piece for hunk in diff.hunks() for piece in rng.choice([[hunk], hunk.split()])]
    modes = [each for each in changes if each.old_entry.kind == each.new_entry.kind]
    modes = [change_path(each) for each in modes if each.old_entry.mode != each.new_entry.mode]
    paths = [change_path(each) for each in changes]
    selection = {
        "paths": rng.sample(paths, rng.randint(0, min(3, len(paths)))),
        "hunks": [each for each in hunks if rng.random() < 0.4],
        "modes": [each for each in modes if rng.random() < 0.3],
    }
    return selection if any(selection.values()) else {"paths": paths[:1]}


def held(client, checkpoint_id, folder):
    client.checkpoints.export(checkpoint_id, folder)
    return walk(folder / "app")


SEEDS = range(int(os.environ.get("PARTS_SEEDS", "4")))


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] if seed else []) for seed in SEEDS])
def test_any_parts_add_up_to_the_whole_and_their_reverts_to_the_start(client, tmp_path, seed):
    rng = random.Random(seed)
    folder = make_folder(tmp_path / "app", {"long": "".join(f"{number}\n" for number in range(60))})
    for name in NAMES:
        make_entry(rng, folder / name, 0)
    start = walk(folder)
    goal = shutil.copytree(folder, tmp_path / "goal/files", symlinks=True)
    change_folder(rng, goal)
    (goal / "long").write_text(content(rng, edited(rng, (goal / "long").read_text().splitlines(keepends=True))))
    client.resources.add(f"seed{seed}/app", folder, read_only=[goal])
    client.projects.create(f"seed{seed}/app", [f"seed{seed}/app"])
    plan = client.open_plan(f"seed{seed}/app")
    copied = plan.shell(f"rm -rf ./* && cp -RP --preserve=mode {shlex.quote(str(goal))}/* .")
    assert copied.ok, copied.output

    states = [start]
    receipts = []
    while plan.state != "applied":
        diff = plan.diff()
        receipts.append(plan.apply_part(diff.checkpoint_id, **random_selection(rng, diff)))
        assert receipts[-1], plan.latest.error.message
        states.append(walk(folder))
        assert states[-1] != states[-2]
        if plan.state != "applied":
            assert states[-1] == held(client, plan.latest.base_checkpoint_id, tmp_path / f"base{len(states)}")
    assert states[-1] == walk(goal)
    assert len(receipts) > 1

    assert plan.revert(apply_id=receipts[-1].apply_id).apply().state == "applied"
    assert walk(folder) == states[-2]
    assert plan.revert().apply().state == "applied"
    assert walk(folder) == start


def test_hunks_are_chosen_from_a_diff(client, tmp_path):
    folder = make_folder(tmp_path / "app", {"text": "1\r\n2\r\n3\r\n4", "other": ""})
    client.resources.add("hunks/app", folder)
    client.projects.create("hunks/app", ["hunks/app"])
    plan = client.open_plan("hunks/app")
    plan.shell(r"printf 'one\r\n2\r\n4\r\n5' > text; echo 1 > other")
    diff = plan.diff().only(["app/text"])
    assert [(each.added_lines, each.removed_lines) for each in diff.stats()] == [(3, 3)]
    [whole] = diff.hunks()
    first, second = whole.split()
    assert first.text == b"@@ -1,2 +1,2 @@\n-1\r\n+one\r\n 2\r\n"
    assert plan.apply_part(hunks=[second])
    assert (folder / "text").read_bytes() == b"1\r\n2\r\n4\r\n5"
    with pytest.raises(NotFoundError, match="app/nothing"):
        diff.only(["app/nothing"])
    with pytest.raises(TypeError, match="list of paths"):
        plan.apply_part(paths="app/text")
