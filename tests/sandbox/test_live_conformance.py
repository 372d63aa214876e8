"""What every private strategy promises while a process that lives on is writing."""

import pytest

from tests.sandbox.live_writers import LiveWriter, on_private_strategies
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder, walk

pytestmark = on_private_strategies

COUNT_IN_TWO_FILES = """
def count():
    for number in itertools.count():
        for name in ("first", "second"):
            with open("draft", "w") as draft:
                draft.write(str(number))
            with suppress(FileNotFoundError):
                os.rename("draft", name)
threading.Thread(target=count, daemon=True).start()
while not os.path.exists("second"):
    pass
"""


@pytest.fixture
def workspace(services, strategy, user_folder):
    make_folder(user_folder, {"data": "0", "other": "0"}, strategy == "git_worktree")
    resource = add_resource(services, "app", user_folder, strategy, exclude=["cache"])
    return WorkspaceHandle(services, resource, live=True)


def held(workspace, name):
    return workspace.stored(workspace.checkpoint())[name][2]


@pytest.mark.parametrize(
    "holding",
    [
        "keep_mapped('data')",
        "keep_open('data')",
        "os.link('data', 'gone'); keep_mapped('gone'); os.unlink('gone')",
        "os.link('data', 'cache'); keep_mapped('cache')",
        "libc.prctl(4, 0, 0, 0, 0); keep_mapped('data')",
    ],
    ids=["mapped", "open", "by a deleted name", "by an excluded name", "hidden"],
)
def test_each_write_through_memory_is_in_the_next_checkpoint(workspace, holding):
    writer = LiveWriter(workspace)
    writer.run(holding)
    for letter in b"abc":
        writer.run("scribble()")
        assert held(workspace, b"data") == bytes([letter])


def test_a_file_that_a_restore_replaced_is_out_of_its_writers_reach(workspace):
    writer = LiveWriter(workspace)
    writer.run("keep_mapped('data'); keep_open('other'); scribble()")
    workspace.restore(workspace.base)
    writer.run("scribble()")
    assert workspace.changed() == []
    assert workspace.shell("cat data other") == "00"


def test_a_checkpoint_is_one_moment_of_a_busy_writer_and_a_restore_is_exact(workspace):
    writer = LiveWriter(workspace)
    writer.run(COUNT_IN_TWO_FILES)
    taken = []
    for _ in range(10):
        writer.run("pass")
        checkpoint = workspace.checkpoint()
        stored = workspace.stored(checkpoint)
        assert stored == walk(workspace.files)
        assert int(stored[b"first"][2]) - int(stored[b"second"][2]) in (0, 1)
        taken.append((checkpoint, stored))
    assert taken[0][1] != taken[-1][1]
    for checkpoint, stored in taken[:3]:
        writer.run("pass")
        workspace.restore(checkpoint)
        assert walk(workspace.files) == stored
