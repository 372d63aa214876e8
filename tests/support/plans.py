"""Drives the plan service through real RPCs, in few words."""

import importlib
import itertools
import time
from contextlib import contextmanager

import pytest

from takeback.checkpoint.v1.checkpoint_pb2 import CheckpointType
from takeback.plan.v1 import decision_pb2, history_pb2, plan_pb2
from takeback.type.v1.process_pb2 import ProcessState
from takeback_shared.errors import TakebackError
from takeback_shared.ids import new_id
from tests.support.sandboxes import add_resource, make_folder

_MODULES = {
    "plan": ("action", "project", "profile", "plan", "decision", "process", "program", "revision", "history"),
    "checkpoint": ("checkpoint", "content", "retention"),
    "invariant": ("invariant",),
    "sandbox": ("workspace",),
}
METHODS = {}
for context, names in _MODULES.items():
    for name in names:
        messages, stubs = (importlib.import_module(f"takeback.{context}.v1.{name}_pb2{end}") for end in ("", "_grpc"))
        for service in messages.DESCRIPTOR.services_by_name.values():
            for method in service.methods:
                request = getattr(messages, method.input_type.name)
                METHODS[method.name] = (getattr(stubs, f"{service.name}Stub"), request, method)
_numbers = itertools.count()


def sh(command, name="", reads=None, **more):
    return {
        "name": name,
        "shell": {"command": command},
        **({} if reads is None else {"reads": {"globs": reads}}),
        **more,
    }


def write(path, content, name="", **more):
    return {"name": name, "write_file": {"path": path.encode(), "content": content.encode()}, **more}


def sql(statement, name=""):
    return {"name": name, "sql": {"statement": statement}}


def word(enum, value):
    prefix = enum.Name(0).removesuffix("UNSPECIFIED")
    return enum.Name(value).removeprefix(prefix).lower()


def standing(view):
    """A plan's phase and state, and why it waits."""
    reason = f" {word(plan_pb2.WaitReason, view.waiting_for.reason)}" if view.HasField("waiting_for") else ""
    return f"{word(plan_pb2.Phase, view.phase)} {word(plan_pb2.PlanState, view.state)}{reason}"


def status(decision):
    return word(decision_pb2.RunStatus, decision.status)


@contextmanager
def refused(reason, match=None):
    with pytest.raises(TakebackError, match=match) as caught:
        yield caught
    assert caught.value.reason == reason, caught.value.message
    assert "\n" not in caught.value.message


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class PlanApi:
    """`api.AnyRpc(field=…)` calls that RPC, with a new request id unless one is given."""

    def __init__(self, services, folder):
        self.services = services
        self.folder = folder

    def __getattr__(self, name):
        stub, kind, _ = METHODS[name]

        def call(deadline=60, **fields):
            if "request_id" in kind.DESCRIPTOR.fields_by_name:
                fields.setdefault("request_id", new_id())
            return getattr(self.services.stub(stub), name)(kind(**fields), timeout=deadline)

        return call

    def project(self, files=None, strategy="copy_on_write", database=None, exclude=(), **more):
        """A project on a new folder, whose resource is `app`, and perhaps a database, `db`."""
        space = f"n{next(_numbers)}"
        folder = make_folder(self.folder / space, files or {}, repository=strategy == "git_worktree")
        resources = [add_resource(self.services, f"{space}/app", folder, strategy, exclude=exclude).name]
        if database:
            resources.append(add_resource(self.services, f"{space}/db", database).name)
        self.CreateProject(project={"name": f"{space}/project", "resources": resources, **more})
        return f"{space}/project", folder

    def action(self, *steps, **more):
        return self.CreateAction(action={"name": f"action{next(_numbers)}", "steps": steps, **more}).action.name

    def profile(self, **parts):
        gates = {"strategize": 0, "execute": 0, "decision": 0, "side_effects": 0, **parts.pop("gates", {})}
        return self.CreateProfile(profile={"name": f"profile{next(_numbers)}", "gates": gates, **parts}).profile.name

    def run(self, *steps, files=None, strategy="copy_on_write", database=None, on=None, profile="auto", **more):
        project, folder = on or self.project(files, strategy, database)
        request = {"projects": [project], "automation_profile": profile, **more}
        made = self.CreatePlan(action=self.action(*steps), **request) if steps else self.OpenPlan(**request)
        return PlanHandle(self, made.plan.plan_id, project, folder)


class PlanHandle:
    """One plan."""

    def __init__(self, api, plan_id, project, folder):
        self.api = api
        self.id = plan_id
        self.project = project
        self.folder = folder

    @property
    def view(self):
        return self.api.GetPlan(plan_id=self.id).plan

    @property
    def standing(self):
        return standing(self.view)

    def settled(self):
        return standing(self.api.GetPlan(plan_id=self.id, wait=True).plan)

    def decisions(self, **more):
        return list(self.api.ListDecisions(plan_id=self.id, page_size=1000, **more).decisions)

    def steps(self, **more):
        return [each for each in self.decisions(**more) if each.HasField("step")]

    def __getitem__(self, name):
        return [each for each in self.decisions() if each.name == name][-1]

    def names(self, ids):
        names = {each.decision_id: each.name for each in self.decisions(include_superseded=True)}
        return [names[each] for each in ids]

    def checkpoints(self, kind=None):
        found = self.api.ListCheckpoints(plan_id=self.id, page_size=1000).checkpoints
        return [each for each in found if kind in (None, word(CheckpointType, each.type))]

    def events(self, kind=None):
        found = self.api.ListEvents(plan_id=self.id, page_size=1000).events
        return [each for each in found if kind in (None, word(history_pb2.EventType, each.type))]

    def files(self):
        """What the workspace itself holds, as text."""
        top = self.api.services.home / "sandbox/workspaces" / self.id / "sandboxes/app/files"
        top = self.folder if self.view.sandboxes[0].in_place else top
        paths = (path for path in top.rglob("*") if path.is_file() and ".git" not in path.parts)
        return {str(path.relative_to(top)): path.read_text() for path in paths}

    def step(self, step, **more):
        return self.api.SubmitStep(plan_id=self.id, step=sh(step) if isinstance(step, str) else step, **more).decision

    def execute(self, **more):
        return standing(self.api.ExecutePlan(plan_id=self.id, **more).plan)

    def approve(self, **more):
        return standing(self.api.ApproveDecision(decision_id=self.view.waiting_for.decision_id, **more).plan)

    def reject(self, **more):
        return standing(self.api.RejectDecision(decision_id=self.view.waiting_for.decision_id, **more).plan)

    def checkpoint(self, **more):
        return self.api.CreateCheckpoint(plan_id=self.id, **more).checkpoint.checkpoint_id

    def rollback(self, checkpoint_id, **more):
        return self.api.RollbackPlan(plan_id=self.id, checkpoint_id=checkpoint_id, **more)

    def correct(self, name, step=None, mode="revert", **more):
        request = {"decision_id": self[name].decision_id, "mode": f"CORRECTION_MODE_{mode.upper()}", "step": step}
        return self.api.CorrectDecision(**request, **more).correction

    def undo(self, name, **more):
        return self.api.UndoDecision(decision_id=self[name].decision_id, **more).correction

    def rebase(self):
        return self.api.RebasePlan(plan_id=self.id).plan

    def apply(self, **more):
        return self.api.ApplyPlan(plan_id=self.id, **({} if "checkpoint_id" in more else {"head": True}), **more).plan

    def cancel(self):
        return standing(self.api.CancelPlan(plan_id=self.id).plan)

    def fork(self, checkpoint_id):
        made = self.api.ForkPlan(plan_id=self.id, checkpoint_id=checkpoint_id).plan
        return PlanHandle(self.api, made.plan_id, self.project, self.folder)

    def revert(self, **more):
        made = self.api.RevertPlan(plan_id=self.id, **more).plan
        return PlanHandle(self.api, made.plan_id, self.project, self.folder)

    def start(self, step):
        """Returns the id of a step that has been accepted."""
        return self.step(step, until_accepted=True).decision_id

    def decision(self, decision_id):
        return self.api.GetDecision(decision_id=decision_id).decision

    def follow(self, decision_id, follow="FOLLOW_STEP", **more):
        return self.api.FollowOutput(decision_id=decision_id, follow=follow, **more)

    def printed(self, decision_id, follow="FOLLOW_UNSPECIFIED", **more):
        return b"".join(each.data for each in self.follow(decision_id, follow, **more))

    def await_printed(self, decision_id, text):
        eventually(lambda: text in self.printed(decision_id))

    def send(self, decision_id, **given):
        """Waits for the step to start."""
        while (response := self.api.WriteInput(decision_id=decision_id, input=given)).pending:
            time.sleep(0.01)
        return response

    def stop(self, decision_id):
        return self.api.StopDecision(decision_id=decision_id).was_running

    def processes(self):
        found = self.api.ListStepProcesses(plan_id=self.id).processes
        return {each.name: word(ProcessState, each.state) for each in found}

    def await_running(self, count=1):
        eventually(lambda: len(self.events("run_started")) >= count)
