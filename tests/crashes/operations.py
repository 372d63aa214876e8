"""What can be asked of Takeback. Each operation knows its effect on the model, and its request.

`plan` is an index into the world's plans. `ids` turns that, and a decision's name, into the real system's ids.
"""

from dataclasses import dataclass, replace

from tests.crashes.model import FOLDER, Line, Plan, Position, name_of


def step_of(edit):
    return {"name": name_of(edit), **edit.tool()}


@dataclass(frozen=True)
class Open:
    """A plan that runs the edits as its script, or without any, one that is driven from outside."""

    in_place: bool
    script: tuple = ()
    rule: str = ""
    """A command that must pass before Apply."""
    live: bool = False

    def after(self, world):
        plan = Plan(
            Position(world.real, world.real).then(*self.script), bool(self.script), self.in_place, live=self.live
        )
        return world.with_plan(len(world.plans), plan)

    def request(self, ids):
        fields = {"projects": [ids.project], "automation_profile": ids.profile}
        if self.rule:
            fields["invariants"] = [{"name": "rule", "command": self.rule, "time": "CHECK_TIME_BEFORE_APPLY"}]
        if self.script:
            return "CreatePlan", {"action": ids.action([step_of(edit) for edit in self.script]), **fields}
        return "OpenPlan", {**fields, "live": self.live}


@dataclass(frozen=True)
class OnPlan:
    plan: int

    def after(self, world):
        return world.with_plan(self.plan, self.changed(world.plans[self.plan]))


@dataclass(frozen=True)
class Step(OnPlan):
    edit: object

    def changed(self, plan):
        moved = plan.moved(plan.head.then(self.edit))
        return replace(moved, conflicts=()) if isinstance(self.edit, Line) else moved

    def request(self, ids):
        return "SubmitStep", {"plan_id": ids.plans[self.plan], "step": step_of(self.edit)}


@dataclass(frozen=True)
class RejectedStep(Step):
    """One that asks for approval, and does not get it. Every other step that asks does."""

    def changed(self, plan):
        return plan.moved(Position(plan.head.contents, plan.head.base, plan.head, f"rejected {name_of(self.edit)}"))


@dataclass(frozen=True)
class Checkpoint(OnPlan):
    def changed(self, plan):
        return plan.moved(plan.head, "checkpoint_created")

    def request(self, ids):
        return "CreateCheckpoint", {"plan_id": ids.plans[self.plan]}


@dataclass(frozen=True)
class Rollback(OnPlan):
    checkpoint_id: str
    position: Position

    def changed(self, plan):
        return plan.moved(self.position, "rolled_back")

    def request(self, ids):
        return "RollbackPlan", {"plan_id": ids.plans[self.plan], "checkpoint_id": self.checkpoint_id}


@dataclass(frozen=True)
class Correct(OnPlan):
    """A revert equals a fresh run of the corrected plan. Only a script goes on to its later steps."""

    target: Position
    edit: object
    mode: str

    def changed(self, plan):
        if self.mode == "append":
            return plan.moved(plan.head.then(self.edit), "corrected")
        later = [position.edit for position in plan.head.since(self.target)] if plan.scripted else []
        return plan.moved(self.target.parent.then(self.edit, *later), "corrected")

    def request(self, ids):
        return "CorrectDecision", {
            "decision_id": ids.decisions[self.plan][self.target.name],
            "mode": f"CORRECTION_MODE_{self.mode.upper()}",
            "step": step_of(self.edit),
        }


@dataclass(frozen=True)
class Undo(OnPlan):
    target: Position

    def changed(self, plan):
        contents = plan.head.contents.changed(self.target.contents, self.target.parent.contents)
        return plan.moved(Position(contents, plan.head.base, plan.head, f"undo {self.target.name}"), "corrected")

    def request(self, ids):
        return "UndoDecision", {"decision_id": ids.decisions[self.plan][self.target.name]}


@dataclass(frozen=True)
class Rebase(OnPlan):
    def after(self, world):
        plan = world.plans[self.plan]
        ours = plan.head.contents
        base = plan.head.base
        rebased = plan.moved(Position(ours.merged(base, world.real), world.real, plan.head, "rebase"))
        return world.with_plan(self.plan, replace(rebased, conflicts=tuple(ours.clashes(base, world.real))))

    def request(self, ids):
        return "RebasePlan", {"plan_id": ids.plans[self.plan]}


@dataclass(frozen=True)
class Fork(OnPlan):
    checkpoint_id: str
    position: Position

    def after(self, world):
        source = world.plans[self.plan]
        return world.with_plan(len(world.plans), Plan(self.position, source.scripted, in_place=False, live=source.live))

    def request(self, ids):
        return "ForkPlan", {"plan_id": ids.plans[self.plan], "checkpoint_id": self.checkpoint_id}


@dataclass(frozen=True)
class Cancel(OnPlan):
    def changed(self, plan):
        return replace(plan, state="cancelled", conflicts=() if plan.was_stopped else plan.conflicts)

    def request(self, ids):
        return "CancelPlan", {"plan_id": ids.plans[self.plan]}


@dataclass(frozen=True)
class Apply(OnPlan):
    branch: str = ""

    def changed(self, plan):
        return replace(plan.moved(plan.head, "applied"), state="applied")

    def after(self, world):
        plan = world.plans[self.plan]
        head = plan.head
        if clashes := world.real.clashes(head.base, head.contents):
            return world.with_plan(self.plan, replace(plan, conflicts=tuple(clashes), was_stopped=True))
        merged = world.real.changed(head.base, head.contents)
        world = world.with_plan(self.plan, replace(self.changed(plan), written=(world.real, merged)))
        if not self.branch:
            return replace(world, real=replace(merged, rows=head.contents.rows))
        tree = {path: held for path, held in merged.files.items() if held != FOLDER}
        return replace(world, branches=world.branches | ({self.branch: tree} if merged != world.real else {}))

    def request(self, ids):
        return "ApplyPlan", {"plan_id": ids.plans[self.plan], "head": True, "branch": self.branch}


@dataclass(frozen=True)
class ApplyPart(OnPlan):
    """One file, and perhaps the statements, of a plan that has more. The model does not follow the base as it moves."""

    path: str
    statements: bool = False

    def after(self, world):
        plan = world.plans[self.plan]
        head = plan.head
        path = self.path.encode()
        real = replace(world.real, files=world.real.files | {path: head.contents.files[path]})
        if self.statements:
            real = replace(real, rows=head.contents.rows)
            head = replace(head, contents=replace(head.contents, statements=()))
        return replace(world.with_plan(self.plan, plan.moved(head, "applied")), real=real)

    def request(self, ids):
        paths = [f"app/{self.path}".encode(), *([b"db"] if self.statements else [])]
        return "ApplyPlanPart", {"plan_id": ids.plans[self.plan], "head": True, "selection": {"paths": paths}}


@dataclass(frozen=True)
class JammedApply(Apply):
    """Of a plan with a `Span`, which can be neither written nor undone. A person frees it, then goes on or cancels."""

    then_cancel: bool = False

    def after(self, world):
        return Cancel(self.plan).after(world) if self.then_cancel else super().after(world)


@dataclass(frozen=True)
class Revert(OnPlan):
    """A new plan with the inverse of what an applied one wrote."""

    def after(self, world):
        (before, after) = world.plans[self.plan].written
        start = Position(world.real, world.real)
        inverse = Position(world.real.changed(after, before), world.real, start, "revert")
        return world.with_plan(len(world.plans), Plan(inverse, scripted=True, in_place=False))

    def request(self, ids):
        return "RevertPlan", {"plan_id": ids.plans[self.plan]}


@dataclass(frozen=True)
class Prune:
    """Takes the checkpoints of all ended plans, and must change nothing else."""

    grace_seconds: int

    def after(self, world):
        return world

    def request(self, _ids):
        return "Prune", {"retention": {"seconds": 0}, "grace": {"seconds": self.grace_seconds}}
