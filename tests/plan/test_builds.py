"""Whatever is taken back, an incremental build equals a clean one. The builds are real make, and Python's imports."""

import random
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest

from takeback_shared.errors import FailedPreconditionError
from tests.support.plans import sh, standing, status
from tests.support.sandboxes import add_resource, make_folder

MAKEFILE = """\
out/prog: out/a.o out/b.o
\tcat $^ > $@
out/%.o: %.c shared.h
\tmkdir -p out && cat $^ > $@
out/manual: a.c b.c
\tmkdir -p out && cat $^ > $@
all: out/prog out/manual
test: out/prog
\t! grep -q broken out/prog
"""
SOURCES = ("a.c", "b.c", "shared.h", "one.py", "two.py")
LINES = 9
TEXT = "".join(f"line{line} 0000\n" for line in range(LINES))
PYTHON = f"{sys.base_prefix}/bin/python3 -E -S"
IMPORT = f"{PYTHON} -c 'import one, two; print(one.TEXT + two.TEXT, end=\"\")'"
BUILDS = ("make -s all", "make -s all", "make -s out/a.o", "make -s out/manual", IMPORT, f"make -s all && {IMPORT}")
FILES = {
    "Makefile": MAKEFILE,
    "LICENSE": "Mine.\n",
    **{name: f'TEXT = """\\\n{TEXT}"""\n' if name.endswith(".py") else TEXT for name in SOURCES},
}
AT_A_NEW_SECOND = "now=$(date +%s); while [ $(date +%s) = $now ]; do sleep .01; done"
OUTPUTS = ["out/", "__pycache__/"]
KEEP_LICENCE = {"name": "keep-licence", "protect": {"globs": ["LICENSE"]}}
TESTS_PASS = {"name": "tests", "command": "make test", "time": "CHECK_TIME_BEFORE_APPLY"}


def run(folder, command):
    return subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True, check=True).stdout


def edit(name, line, value):
    """Keeps the file's size. Python misses that within the second of its cached source, also without Takeback."""
    module = name.removesuffix(".py")
    is_cached = f"od -An -tu4 -j8 -N4 __pycache__/{module}.*.pyc 2>/dev/null | grep -qw $(stat -c %Y {name})"
    return (
        f"sed -i 's/^line{line} .*/line{line} {value:04}/' {name}; while {is_cached}; do sleep .1; touch {name}; done"
    )


class Project:
    """`outputs` says whether Takeback knows the built files as ignored, or does not see them."""

    def __init__(self, api, strategy, outputs="ignored", files=FILES):
        self.api = api
        space = api.folder.name.lower().replace("_", "")[-30:]
        ignoring = {".gitignore": "\n".join(OUTPUTS)} if outputs == "ignored" else {}
        self.real = make_folder(api.folder / "real", {**ignoring, **files}, repository=strategy == "git_worktree")
        shown = [] if sys.base_prefix == "/usr" else [sys.base_prefix]
        excluded = OUTPUTS if outputs == "excluded" else []
        add_resource(api.services, f"{space}/app", self.real, strategy, exclude=excluded, read_only=shown)
        self.name = f"{space}/project"
        api.CreateProject(project={"name": self.name, "resources": [f"{space}/app"]})

    def open(self, *steps, rules=(KEEP_LICENCE,)):
        return self.api.run(*steps, on=(self.name, self.real), invariants=rules)

    def workspace(self, plan):
        if plan.view.sandboxes[0].in_place:
            return self.real
        return self.api.services.home / "sandbox/workspaces" / plan.id / "sandboxes/app/files"

    def check(self, folder):
        """Builds in a copy, which has the same times."""
        copy = self.api.folder / "copy"
        shutil.copytree(folder, copy, ignore=shutil.ignore_patterns(".git"))
        build = f"make -s all && cat out/prog out/manual && {IMPORT}"
        incremental = run(copy, build)
        assert incremental == run(copy, f"rm -r out __pycache__ && {build}")
        shutil.rmtree(copy)


def is_built(folder):
    return subprocess.run(["make", "-q", "all"], cwd=folder, check=False).returncode == 0


class Walk:
    """A person who does things at random."""

    def __init__(self, project, seed, outputs):
        self.project = project
        self.random = random.Random(seed)
        self.outputs = outputs
        self.edits = 0
        self.start()

    def start(self):
        script = [sh(self.command(), f"step {number}", reads=self.reads) for number in range(4)]
        self.plan = self.project.open(*script)
        self.marks = {}

    def command(self):
        """Also says what that command reads."""
        name = self.random.choice(SOURCES)
        self.edits += 1
        editing = edit(name, self.random.choice(range(0, LINES, 2)), self.edits)
        building = self.random.choice(BUILDS)
        command = self.random.choice([editing, editing, building, f"{editing}; {building}", f"{building}; {editing}"])
        self.reads = [name] if command == editing else [*SOURCES, "Makefile", *OUTPUTS]
        return command

    def some_step(self):
        return self.random.choice([each for each in self.plan.steps() if status(each) == "succeeded"] or [None])

    def step(self):
        self.plan.step(sh(self.command(), f"later {self.edits}"))

    def reverted_step(self):
        assert status(self.plan.step(f"{self.command()}; echo Yours. >> LICENSE")) == "reverted"

    def replace_with_older_file(self):
        name = self.random.choice(SOURCES[:3])
        self.edits += 1
        self.plan.step(f"cp -p {name} saved; {edit(name, 1, self.edits)}; make -s all")
        self.plan.step(f"mv saved {name}")

    def mark(self):
        self.plan.step(sh("make -s all", f"build {self.edits}"))
        self.marks[self.plan.checkpoint()] = is_built(self.project.workspace(self.plan))

    def rollback(self):
        checkpoint = self.random.choice([*self.marks, self.random.choice(self.plan.checkpoints()).checkpoint_id])
        self.plan.rollback(checkpoint)
        if self.marks.get(checkpoint) and self.outputs == "ignored":
            assert is_built(self.project.workspace(self.plan))
        self.project.check(self.project.workspace(self.plan))
        self.plan.execute()

    def undo(self):
        if step := self.some_step():
            self.plan.undo(step.name)

    def correct(self):
        if step := self.some_step():
            self.plan.correct(step.name, sh(self.command(), f"corrected {self.edits}"))

    def fork(self):
        forked = self.plan.fork(self.random.choice(self.plan.checkpoints()).checkpoint_id)
        self.project.check(self.project.workspace(forked))
        forked.cancel()

    def work_outside(self):
        if not self.plan.view.sandboxes[0].in_place:
            run(self.project.real, self.command())

    def rebase(self):
        self.work_outside()
        self.plan.rebase()

    def apply(self):
        self.work_outside()
        if standing(self.plan.apply(include_ignored=self.random.random() < 0.5)) != "apply applied":
            self.plan.cancel()
        self.project.check(self.project.real)
        self.start()


MOVES = [
    *["step", "undo"] * 3,
    *["rollback", "rebase"] * 2,
    *["reverted_step", "replace_with_older_file", "mark", "correct", "fork", "apply"],
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "strategy", "outputs"),
    [
        (1, "git_worktree", "ignored"),
        (2, "git_worktree", "ignored"),
        (3, "copy_on_write", "ignored"),
        (4, "auto", "excluded"),
        (5, "snapshot", "ignored"),
        (11, "snapshot", "excluded"),
    ],
)
def test_an_incremental_build_equals_a_clean_one_after_any_series_of_moves(api, seed, strategy, outputs):
    project = Project(api, strategy, outputs)
    run(project.real, f"make -s all && {IMPORT}")
    walk = Walk(project, seed, outputs)
    moves = MOVES * 2
    walk.random.shuffle(moves)
    for move in moves:
        print(move)
        with suppress(FailedPreconditionError):  # A conflict, or a rebase in place.
            getattr(walk, move)()
        project.check(project.workspace(walk.plan))
    walk.plan.cancel()
    project.check(project.real)


@pytest.mark.parametrize("outputs", ["ignored", "excluded"])
@pytest.mark.parametrize("strategy", ["git_worktree", "copy_on_write", "snapshot"])
def test_a_rollback_to_broken_code_does_not_pass_on_a_later_build(api, strategy, outputs):
    project = Project(api, strategy, outputs)
    run(project.real, "make -s all")
    plan = project.open(rules=[TESTS_PASS])
    plan.step("echo broken >> a.c")
    broken = plan.checkpoint()
    plan.step("sed -i /broken/d a.c && make -s all")
    plan.rollback(broken)
    assert standing(plan.apply()) == "apply constrained"
    assert "make test" in plan.view.error.message


def test_undoing_one_of_two_builds_spares_the_ignored_output_and_the_next_build_is_right(api):
    project = Project(api, "git_worktree", files={**FILES, "Makefile": "out/all.gz: a.c b.c\n\tcat $^ | gzip > $@\n"})
    plan = project.open(sh("mkdir out; echo 1 > a.c; make -s", "first"), sh("echo 2 > b.c; make -s", "second"))
    assert plan.undo("first").changed_paths == [b"app/a.c"]
    assert [each.paths for each in plan["undo first"].run.notices] == [[b"out/all.gz"]]
    assert run(project.workspace(plan), "make -s && zcat out/all.gz") == TEXT + "2\n"


@pytest.mark.parametrize("later", ["make -s all", "echo more >> b.c; make -s all"])
def test_undoing_an_edit_of_an_ignored_source_has_its_outputs_built_again(api, later):
    project = Project(api, "git_worktree", files={**FILES, ".gitignore": "out/\nshared.h\n"})
    plan = project.open(sh("echo more >> shared.h; make -s all", "configure"), sh(f"touch a.c; {later}"))
    plan.undo("configure")
    project.check(project.workspace(plan))


@pytest.mark.parametrize("branch", ["", "fix"])
def test_a_source_that_is_replaced_by_an_older_file_does_not_pass_on_the_old_build(api, branch):
    project = Project(api, "git_worktree")
    plan = project.open(rules=[TESTS_PASS])
    plan.step("echo broken >> a.c")
    plan.step("sed -i.bak /broken/d a.c && make -s all")
    plan.step("mv a.c.bak a.c")
    assert standing(plan.apply(branch=branch)) == "apply constrained"
    assert "make test" in plan.view.error.message


def test_a_source_that_was_edited_built_and_edited_back_is_built_again_after_apply(api):
    project = Project(api, "copy_on_write", outputs="unknown")
    plan = project.open(sh("echo more >> a.c", "edit"), sh("echo more >> b.c; make -s all"))
    plan.undo("edit")
    assert standing(plan.apply()) == "apply applied"
    project.check(project.real)


@pytest.mark.slow
def test_an_undo_within_the_second_does_not_leave_bytecode_that_looks_current(api):
    project = Project(api, "git_worktree")
    plan = project.open(sh(f"{AT_A_NEW_SECOND}; {edit('one.py', 0, 1)}", "edit"))
    plan.step(IMPORT)
    plan.undo("edit")
    assert "0001" not in run(project.workspace(plan), IMPORT)


def test_a_rebase_brings_no_bytecode_that_looks_as_if_it_were_of_the_plans_source(api):
    project = Project(api, "git_worktree")
    plan = project.open(sh(f"{edit('one.py', 0, 1)}; touch -r two.py one.py"))
    run(project.real, f"touch -r two.py one.py; {IMPORT}")
    plan.rebase()
    assert "0001" in run(project.workspace(plan), IMPORT)
