"""Random file operations, checkpoints, rollbacks, redos and restarts, compared with an independent walk."""

import itertools

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from tests.sandbox.live_writers import LiveWriter, on_private_strategies
from tests.sandbox.support import on_every_file_strategy
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder, walk

PATHS = st.sampled_from(["a", "b", "d", "d/a", "d/e", "d/e/a", "f", "f/a"])
OPERATIONS = st.builds(
    str.format,
    st.sampled_from(
        [
            "echo {2} > {0}",
            "echo {2} >> {0}",
            "sed -i s/1/{2}/ {0}",
            "rm -rf {0}",
            "mkdir -p {0}",
            "mv -T {0} {1}",
            "ln -f {0} {1}",
            "ln -sfT {1} {0}",
            "cp -alT {0} {1}",
            "chmod 7{2}5 {0}",
            "ln {0} t && echo {2} >> t; rm -f t",
        ]
    ),
    PATHS,
    PATHS,
    st.integers(0, 7),
)


@on_every_file_strategy
@pytest.mark.slow
def test_checkpoints_and_rollbacks_match_an_independent_walk(services, strategy, tmp_path):
    numbers = itertools.count()

    class WorkspaceModel(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            name = f"r{next(numbers)}"
            self.real = make_folder(tmp_path / name, {"a": "1", "d/a": "1", "d/e/a": "1"}, strategy == "git_worktree")
            self.workspace = WorkspaceHandle(services, add_resource(services, name, self.real, strategy))
            self.start = walk(self.real)
            self.known = [(self.workspace.base, self.start)]

        @rule(operations=st.lists(OPERATIONS, min_size=1, max_size=4), checkpoint=st.booleans())
        def work(self, operations, checkpoint):
            self.workspace.attempt("\n".join(operations))
            if checkpoint:
                self.remember(self.workspace.checkpoint(), walk(self.workspace.files))

        @rule(operation=OPERATIONS)
        def decide(self, operation):
            self.work([operation], True)

        @rule(path=PATHS)
        def write_with_the_tool(self, path):
            self.workspace.step(write_file={"path": path.encode(), "content": b"tool"})

        @rule(choice=st.integers(0, 100))
        def roll_back_or_redo(self, choice):
            target, expected = self.known[choice % len(self.known)]
            left = walk(self.workspace.files)
            self.remember(self.workspace.restore(target).saved_checkpoint_id, left)
            assert walk(self.workspace.files) == expected

        @rule()
        def restart(self):
            services.restart("sandbox")
            self.workspace.open()

        def remember(self, checkpoint, expected):
            assert self.workspace.stored(checkpoint) == expected
            self.known.append((checkpoint, expected))

        def teardown(self):
            assert strategy == "snapshot" or walk(self.real) == self.start
            self.workspace.close()

    run_state_machine_as_test(WorkspaceModel, settings=settings(max_examples=6, stateful_step_count=25))


@on_private_strategies
@pytest.mark.slow
def test_they_match_while_a_live_process_writes(services, strategy, tmp_path):
    numbers = itertools.count()

    class LiveWorkspaceModel(RuleBasedStateMachine):
        """A workspace stays paused after each call, so a walk just after one must find what that call did."""

        def __init__(self):
            super().__init__()
            name = f"r{next(numbers)}"
            real = make_folder(tmp_path / name, {"a": "1", "d/a": "1", "d/e/a": "1"}, strategy == "git_worktree")
            self.workspace = WorkspaceHandle(services, add_resource(services, name, real, strategy), live=True)
            self.known = [(self.workspace.base, walk(real))]
            self.writer = LiveWriter(self.workspace)

        @rule(operation=OPERATIONS)
        def work_between_steps(self, operation):
            self.writer.run(f"subprocess.run({operation!r}, shell=True)")

        @rule(operation=OPERATIONS)
        def work_in_a_step(self, operation):
            self.workspace.attempt(operation)

        @rule(path=PATHS, how=st.sampled_from(["keep_mapped", "keep_open"]))
        def hold_a_file(self, path, how):
            self.writer.run(f"with suppress(OSError, ValueError): {how}({path!r})")

        @rule()
        def write_to_the_held_files(self):
            self.writer.run("scribble()")

        @rule()
        def take_a_checkpoint(self):
            self.workspace.resume()
            checkpoint = self.workspace.checkpoint()
            self.remember(checkpoint, walk(self.workspace.files))

        @rule(choice=st.integers(0, 100))
        def roll_back_or_redo(self, choice):
            target, expected = self.known[choice % len(self.known)]
            self.workspace.resume()
            self.workspace.restore(target)
            assert walk(self.workspace.files) == expected

        def remember(self, checkpoint, expected):
            assert self.workspace.stored(checkpoint) == expected
            self.known.append((checkpoint, expected))

        def teardown(self):
            self.take_a_checkpoint()
            self.workspace.close()

    run_state_machine_as_test(LiveWorkspaceModel, settings=settings(max_examples=5, stateful_step_count=30))
