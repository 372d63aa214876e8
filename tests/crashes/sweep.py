"""Kills the daemon, or fills a disk, at each fault point of each operation. `make test-crashes` runs this.

An operation is first run undisturbed. Then it is run again and again, and killed at the first point that it has not yet
been killed at when coming from the same point before. So a loop is cut short in its first round and in its second.
"""

import itertools
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.crashes import operations as op
from tests.crashes.checker import Checker
from tests.crashes.disks import FreedOnDemand, mounted
from tests.crashes.model import Call, Line, Reshape, Serve, Span, Sql, Write
from tests.crashes.points import named_points
from tests.crashes.resources import Resources
from tests.crashes.victim import Victim

pytestmark = pytest.mark.timeout(1800)
# No operation of the model asks a language model, lets a plan grow old, or has a rehearsal.
KILLED_ELSEWHERE = {
    "plan.model.recorded": "plan/llm/test_command.py",
    "plan.prune.deleted": "plan/test_pruning.py",
    "plan.rebase.written": "plan/test_rehearsal_rebase.py",
    "sandbox.phase.begun": "rehearsal/test_phases.py",
    "sandbox.phase.committed": "rehearsal/test_phases.py",
}
_numbers = itertools.count(1)


def fresh(checker, *edits, scripted=False):
    """Ends the open plans, and returns the index of a new one with these kinds of edit made."""
    checker.finish()
    made = tuple(edit(next(_numbers)) for edit in edits)
    checker.perform(op.Open(checker.resources.kind == "snapshot", made if scripted else ()))
    plan = len(checker.seen.plans) - 1
    if not scripted:
        for edit in made:
            checker.perform(op.Step(plan, edit))
    return plan


def going_on(checker, *edits, scripted=False):
    """The open plan, or else a fresh one."""
    return (checker.world.open_plans() or [fresh(checker, *edits, scripted=scripted)])[-1]


def packed(number):
    return Write(number, "b", 300_000)


def opening(checker):
    checker.finish()
    checker.edit_outside(next(_numbers))
    return op.Open(in_place=False)


def step(edit):
    return lambda checker: op.Step(going_on(checker), edit(next(_numbers)))


def checkpoint(checker):
    return op.Checkpoint(going_on(checker, Write))


def rollback(*edits):
    def prepare(checker):
        plan = going_on(checker, *edits)
        first = checker.heads[plan][0]
        last = checker.heads[plan][len(edits)]
        return op.Rollback(plan, *(last if checker.world.plans[plan].head is first[1] else first))

    return prepare


def correction(mode):
    def prepare(checker):
        plan = going_on(checker, Reshape, Write, scripted=True)
        return op.Correct(plan, checker.world.plans[plan].head.line()[0], Reshape(next(_numbers)), mode)

    return prepare


def correction_that_keeps_a_batch(checker):
    plan = fresh(checker, Write, Line, packed, scripted=True)
    return op.Correct(plan, checker.world.plans[plan].head.line()[0], Write(next(_numbers)), "revert")


def undo(checker):
    checker.perform(op.Step(plan := going_on(checker), Reshape(next(_numbers))))
    return op.Undo(plan, checker.world.plans[plan].head)


def rebase(checker):
    plan = going_on(checker, Write)
    checker.edit_outside(next(_numbers))
    return op.Rebase(plan)


def fork(checker):
    going_on(checker, Reshape)
    for other in checker.world.open_plans()[1:]:
        checker.perform(op.Cancel(other))
    return op.Fork(0, *checker.heads[0][-1])


def cancel(checker):
    return op.Cancel(fresh(checker, Reshape))


def apply(*edits, branch=False):
    return lambda checker: op.Apply(fresh(checker, *edits), f"work-{next(_numbers)}" if branch else "")


def apply_with_a_rule(checker):
    """The resource has moved, so the rule is run again, on a merge in a throwaway workspace."""
    checker.finish()
    checker.perform(op.Open(False, (Write(next(_numbers)),), rule="test -f a"))
    checker.edit_outside(next(_numbers))
    return op.Apply(len(checker.seen.plans) - 1)


def apply_part_with_statements(checker):
    return op.ApplyPart(fresh(checker, Write, Line, Sql), "a", statements=True)


def apply_part_with_a_rule(checker):
    checker.finish()
    edits = (Write(next(_numbers)), Line(next(_numbers)))
    checker.perform(op.Open(False, edits, rule="grep -qx 0 shared"))
    return op.ApplyPart(len(checker.seen.plans) - 1, "a")


def revert(checker):
    checker.perform(applying := apply_what_a_person_did_too(checker))
    return op.Revert(applying.plan)


def apply_what_a_person_did_too(checker):
    plan = fresh(checker, Write, Line)
    checker.edit_outside(checker.world.plans[plan].head.edit.number, "shared")
    return op.Apply(plan)


def jammed_apply(checker):
    return op.JammedApply(fresh(checker, Span), then_cancel=True)


def after_a_conflict(operation):
    def prepare(checker):
        plan = fresh(checker, Line)
        checker.edit_outside(next(_numbers), "shared")
        checker.perform(op.Apply(plan))
        return operation(plan)

    return prepare


def call(kind):
    return lambda checker: kind(going_on(checker), Call(next(_numbers), checker.person.endpoint.port))


def with_edits(prepare):
    """A person edits the folder each time that the daemon is down."""

    def prepared(checker):
        checker.person.edits_after_kill = lambda: True
        return prepare(checker)

    return prepared


def step_after_a_reboot(checker):
    plan = going_on(checker)
    checker.person.lose_workspace(checker.seen.plans[plan])
    return op.Step(plan, Write(next(_numbers)))


def with_a_process(prepare):
    """In a live plan whose process is writing. Each kill ends the last one, so another is started."""

    def prepared(checker):
        if not checker.world.open_plans():
            checker.perform(op.Open(in_place=False, live=True))
            checker.perform(op.Step(going_on(checker), Reshape(next(_numbers))))
        checker.perform(op.Step(going_on(checker), Serve(next(_numbers))))
        time.sleep(0.1)  # Time to write, which only adds to the points that are reached.
        return prepare(checker)

    return prepared


def prune(grace_seconds):
    def prepare(checker):
        """Of the ended plan's two packs, its fork needs one."""
        plan = fresh(checker, packed, packed)
        checker.perform(op.Fork(plan, *checker.heads[plan][1]))
        checker.perform(op.Cancel(plan))
        return op.Prune(grace_seconds)

    return prepare


# The kind of folder, the database, and what readies the project and returns the operation. The slowest come first.
CASES = {
    "apply files and sqlite": ("copy_on_write", "sqlite", apply(Write, Sql)),
    "apply files": ("overlay", None, apply(Reshape)),
    "apply in doubt, and cancel": ("copy_on_write", None, jammed_apply),
    "apply what a person did too": ("copy_on_write", None, apply_what_a_person_did_too),
    "apply files and postgresql": ("copy_on_write", "postgresql", apply(Write, Sql)),
    "apply with a rule": ("copy_on_write", None, apply_with_a_rule),
    "apply a part with statements": ("copy_on_write", "sqlite", apply_part_with_statements),
    "apply a part with a rule": ("overlay", None, apply_part_with_a_rule),
    "apply a branch": ("git_worktree", None, apply(Write, branch=True)),
    "push a branch": ("git_url", None, apply(Write, branch=True)),
    "correct by revert": ("git_worktree", None, correction("revert")),
    "cancel in place": ("snapshot", None, cancel),
    "cancel in place, with edits": ("snapshot", None, with_edits(cancel)),
    "a conflicting rebase": ("copy_on_write", None, after_a_conflict(op.Rebase)),
    "cancel after a conflict": ("copy_on_write", None, after_a_conflict(op.Cancel)),
    "prune": ("copy_on_write", None, prune(0)),
    "prune within the grace": ("copy_on_write", None, prune(3600)),
    "rebase": ("copy_on_write", None, rebase),
    "fork": ("copy_on_write", None, fork),
    "undo": ("overlay", None, undo),
    "revert": ("copy_on_write", None, revert),
    "roll back files and sqlite": ("overlay", "sqlite", rollback(Reshape, Sql)),
    "open": ("overlay", "sqlite", opening),
    "open a git url": ("git_url", None, opening),
    "correct, and keep a batch": ("overlay", None, correction_that_keeps_a_batch),
    "correct by append": ("copy_on_write", None, correction("append")),
    "a command in place, with edits": ("snapshot", None, with_edits(step(Reshape))),
    "a step in place after a reboot": ("snapshot", None, with_edits(step_after_a_reboot)),
    "an approved side effect": ("copy_on_write", None, call(op.Step)),
    "a rejected side effect": ("copy_on_write", None, call(op.RejectedStep)),
    "a command beside a live process": ("overlay", None, with_a_process(step(Reshape))),
    "roll back beside a live process": ("copy_on_write", None, with_a_process(rollback(Reshape))),
    "a large write": ("overlay", None, step(packed)),
    "a statement": ("copy_on_write", "postgresql", step(Sql)),
    "checkpoint": ("git_worktree", None, checkpoint),
}
# These cases differ from another only around some points, so they are killed at no others.
FOCUS = {
    "apply in doubt, and cancel": r"sandbox\.apply\.(undo|clean_up|\w+_undone|\w+_withdrawn)|plan\.apply\.settled",
    "apply what a person did too": r"sandbox\.apply\.adjustments|checkpoint\.receipt|plan\.close",
    "apply a part with statements": r"plan\.(apply\.(answered|recorded)|workspace)|sandbox\.sqlite\.committed",
    "apply a part with a rule": r"checkpoint\.(derive|restore\.written)|plan\.apply|sandbox\.apply\.displaced",
    "cancel in place, with edits": r"plan\.(command|cancel)|sandbox\.write\.(drafted|finished)",
    "a conflicting rebase": r"sandbox\.write\.finished|checkpoint\.merge|plan\.decision\.(acted|judged)",
    "a step in place after a reboot": r"sandbox\.workspace|plan\.workspace|checkpoint\.restore\.written",
    "a command beside a live process": r"plan\.(outside_change|decision\.(started|acted|judged))",
    "roll back beside a live process": r"plan\.(outside_change\.taken|rollback)|sandbox\.write\.finished",
    "correct, and keep a batch": r"plan\.batch|checkpoint\.(keep|restore)|sandbox\.write\.drafted",
    "an approved side effect": r"plan\.(command|decision)",
    "a rejected side effect": r"plan\.(command|workspace)",
}
# Instead of the kill, a disk runs out of blocks or inodes at each point. `make soak` tries the other combinations.
SHORTAGES = [
    ("apply files and sqlite", "home blocks"),
    ("apply files and sqlite", "resources inodes"),
    ("apply files", "resources blocks"),
    ("cancel in place", "home blocks"),
    ("roll back files and sqlite", "home inodes"),
]


class Trap:
    """Springs once in an operation, and then at each new point that only a recovery reaches."""

    def __init__(self):
        self.usual = set()
        self._spent = set()
        self.set()

    def set(self):
        self._previous = None
        self.sprung = False

    def learn(self, point):
        self.usual.add(point)
        return False

    def __call__(self, point):
        key = point if self.sprung else (self._previous, point)
        self._previous = point
        if key in self._spent or (self.sprung and point in self.usual):
            return False
        self._spent.add(key)
        self.sprung = True
        return True


def sweep(folder, postgres, case, shortage):
    """Returns the points at which the daemon was killed or, if there is a shortage, at which a disk was filled."""
    kind, database, prepare = CASES[case]
    disks = FreedOnDemand()
    trap = Trap()
    struck = []

    def strike(point):
        if not re.match(FOCUS.get(case, ""), point) or (shortage and trap.sprung) or not trap(point):
            return False
        struck.append(point)
        if shortage:
            disks.fill(folder / shortage.split()[0], of_inodes=shortage.endswith("inodes"))
        return not shortage

    with ExitStack() as stack:
        home, top = (stack.enter_context(mounted(folder / name, 48)) for name in ("home", "resources"))
        resources = Resources(top, kind, database, postgres)
        victim = stack.enter_context(Victim(home, folder))
        stack.callback(disks.wait_for_room)
        checker = Checker(victim, disks, resources, "sweep")
        stack.callback(checker.close)
        stack.callback(lambda: (folder / "requests.txt").write_text("\n".join(checker.caller.journal)))
        for current in itertools.chain([trap.learn], itertools.repeat(strike)):
            operation = prepare(checker)
            victim.wait_until_idle()
            trap.set()
            unarmed = victim.trap
            victim.trap = current
            checker.perform(operation)
            if not shortage:
                victim.wait_until_idle()
            victim.trap = unarmed
            disks.wait_for_room()
            if current is strike and not trap.sprung:
                break
            for plan in checker.world.open_plans()[-1:]:
                checker.perform(op.Checkpoint(plan))  # Shows what the workspace itself holds.
        checker.finish()
        assert not checker.caller.call("Verify").damages
        assert victim.leftovers() + resources.leftovers() == []
        assert victim.kills == ([] if shortage else struck)
        return struck


@pytest.fixture(scope="module")
def sweeps(request, tmp_path_factory, postgres):
    """Each sweep that was asked for, running. The daemons do the work, so threads are enough."""
    assert os.geteuid() == 0, "Only root can mount the overlays and the small disks."
    asked = [item.callspec.params for item in request.session.items if hasattr(item, "callspec")]
    keys = [(params["case"], params.get("shortage")) for params in asked]
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 1)
    yield {key: pool.submit(sweep, tmp_path_factory.mktemp("sweep"), postgres, *key) for key in keys}
    pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("case", CASES)
def test_the_model_holds_wherever_the_daemon_is_killed(sweeps, case):
    assert len(sweeps[case, None].result()) >= 4


@pytest.mark.parametrize(("case", "shortage"), SHORTAGES)
def test_the_model_holds_wherever_a_disk_fills_up(sweeps, case, shortage):
    assert len(sweeps[case, shortage].result()) >= 4


def test_the_daemon_was_killed_at_every_point_that_the_source_names(sweeps):
    kills = [point for case in CASES for point in sweeps[case, None].result()]
    print(f"\n{len(kills)} kills at {len(set(kills))} points")
    for point, test in KILLED_ELSEWHERE.items():
        assert point in (Path(__file__).parents[1] / test).read_text()
    assert {*kills, *KILLED_ELSEWHERE} == named_points()
