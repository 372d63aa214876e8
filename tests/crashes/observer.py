"""Reads what Takeback says of one project, in the terms of the model, and sees that its history only grows."""

import itertools
import json
from collections import Counter, defaultdict

from takeback.plan.v1 import decision_pb2, history_pb2, plan_pb2
from takeback_shared.ids import new_id
from tests.crashes.caller import MOST_TRIES, require
from tests.crashes.model import COUNTED
from tests.crashes.resources import NOTE_PREFIX, without_notes
from tests.crashes.victim import MismatchError
from tests.support.plans import word

_NAMED_BY_TYPE = {decision_pb2.DECISION_TYPE_REBASE: "rebase", decision_pb2.DECISION_TYPE_REVERT: "revert"}
_PREMISES = (
    decision_pb2.DECISION_TYPE_PROMPT,
    decision_pb2.DECISION_TYPE_INVARIANT,
    decision_pb2.DECISION_TYPE_STRATEGY,
)
_ENDED = {plan_pb2.PLAN_STATE_APPLIED: "applied", plan_pb2.PLAN_STATE_CANCELLED: "cancelled"}


class Observer:
    def __init__(self, caller, person, project, profile, has_database):
        self._person = person
        self.profile = profile
        self._caller = caller
        self.project = project
        self._has_database = has_database
        self.plans = []
        self.decisions = defaultdict(dict)
        self.head_checkpoints = {}
        self.failed_step = False
        self._history = defaultdict(list)
        self._named = defaultdict(set)
        """The checkpoints that each plan's decisions name. A fork's include some of its source's."""
        self._read = {}
        self._outside_changes = set()
        self._empty_gaps = set()

    def action(self, steps):
        return self._caller.call("CreateAction", action={"name": f"a{new_id()}", "steps": steps}).action.name

    def facts(self, watched):
        """Waits for the plans with these indexes to come to rest."""
        newest = self._caller.call("ListPlans", project=self.project, page_size=3).plans
        self.plans += [plan.plan_id for plan in reversed(newest) if plan.plan_id not in self.plans]
        found = {"plans": len(self.plans)}
        self.failed_step = False
        for index in sorted(watched & set(range(len(self.plans)))):
            plan = self._settled(self.plans[index])
            if plan.state not in _ENDED and self._caller.was_full():
                plan = self._used(plan.plan_id)
            self.head_checkpoints[index] = plan.head_checkpoint_id
            found[index, "state"] = _ENDED.get(plan.state, "open")
            found[index, "events"] = self._events(plan.plan_id)
            found[index, "conflicts"] = tuple(each.path for each in plan.conflicts)
            found[index, "decisions"] = self._line(index)
            if plan.state not in _ENDED:
                if plan.live:
                    self._require_no_gaps(plan)
                found[index, "files"], found[index, "statements"] = self.held(plan.head_checkpoint_id)
        return found

    def new_checkpoints(self, index):
        plan_id = self.plans[index]
        listed = self._caller.listed("ListCheckpoints", "checkpoints", plan_id=plan_id)
        new = listed[len(self._history[plan_id, "checkpoints"]) :]
        self._only_grows(plan_id, "checkpoints", listed)
        return new

    def read_again(self, index):
        listed = {checkpoint.checkpoint_id for checkpoint in self._history[self.plans[index], "checkpoints"]}
        for checkpoint_id in listed | self._named[index]:
            first = self._read.pop(checkpoint_id, None)
            require(first in (self.held(checkpoint_id), None), f"Checkpoint {checkpoint_id} has changed")

    def held(self, checkpoint_id):
        """A checkpoint's files and statements."""
        if checkpoint_id not in self._read:
            files = without_notes(_files(self._caller.call("ExportCheckpoint", checkpoint_id=checkpoint_id)))
            self._read[checkpoint_id] = files, tuple(self._statements(checkpoint_id) if self._has_database else ())
        return self._read[checkpoint_id]

    def _statements(self, checkpoint_id):
        for number in itertools.count(1):
            place = {"checkpoint_id": checkpoint_id, "resource": "db", "path": b"%08d.json" % number}
            if not (content_id := self._caller.call("GetEntry", **place).entry.content_id):
                return
            pieces = self._caller.call("ReadContent", content_id=content_id)
            yield json.loads(b"".join(piece.data for piece in pieces))["sql"]

    def _used(self, plan_id):
        """A restore that ran out of space is finished, or asked about, when the workspace is next used."""
        for _ in range(MOST_TRIES):
            outcome, _ = self._caller.try_once("CreateCheckpoint", request_id=new_id(), plan_id=plan_id)
            plan = self._settled(plan_id)
            if outcome == "acknowledged":
                return plan
        raise MismatchError("The plan never takes a checkpoint")

    def _settled(self, plan_id):
        """The plan at rest, after doing what its status tells a person to do."""
        for _ in range(MOST_TRIES):
            plan = self._caller.call("GetPlan", plan_id=plan_id, wait=True).plan
            self._person.check_notes()
            if self._person.answer(plan, lambda plan=plan: self.held(plan.head_checkpoint_id)[0]):
                continue
            if plan.HasField("error"):
                self._caller.excuse(plan.error, "The plan")
            if plan.state == plan_pb2.PLAN_STATE_ERRORED or plan.waiting_for.reason == plan_pb2.WAIT_REASON_ROLLED_BACK:
                self._caller.call("ExecutePlan", plan_id=plan_id)
            else:
                require(plan.state not in (plan_pb2.PLAN_STATE_QUEUED, plan_pb2.PLAN_STATE_PROCESSING), "It hangs")
                return plan
        raise MismatchError("The plan never comes to rest")

    def _only_grows(self, plan_id, what, items):
        earlier = self._history[plan_id, what]
        require(items[: len(earlier)] == earlier, f"The {what} of plan {plan_id} were not only appended to")
        self._history[plan_id, what] = items

    def _events(self, plan_id):
        events = self._caller.listed("ListEvents", "events", plan_id=plan_id)
        self._only_grows(plan_id, "events", events)
        require([event.number for event in events] == list(range(1, len(events) + 1)), "Events are missing")
        return Counter(kind for event in events if (kind := word(history_pb2.EventType, event.type)) in COUNTED)

    def _line(self, index):
        plan_id = self.plans[index]
        decisions = self._caller.listed("ListDecisions", "decisions", plan_id=plan_id, include_superseded=True)
        self._only_grows(plan_id, "decisions", sorted((each.decision_id, each.name, each.step) for each in decisions))
        line = []
        for decision in self._caller.listed("ListDecisions", "decisions", plan_id=plan_id):
            if decision.type == decision_pb2.DECISION_TYPE_OUTSIDE_CHANGE:
                self._check_outside_change(decision)
            elif decision.status == decision_pb2.RUN_STATUS_REJECTED:
                line.append(f"rejected {decision.name}")
            elif decision.run.error.reason == "FOLDER_CHANGED":
                self.failed_step = True
            elif decision.status != decision_pb2.RUN_STATUS_SUCCEEDED:
                if decision.run.HasField("error") and not decision.exit_code:
                    self._caller.excuse(decision.run.error, decision.name)
                require(self._caller.was_full(), f"{decision.name} did not succeed: {decision}")
                self.failed_step = True
                self._caller.command_failed |= bool(decision.exit_code)
            elif decision.type not in _PREMISES:
                line.append(_NAMED_BY_TYPE.get(decision.type, decision.name))
                self.decisions[index][decision.name] = decision.decision_id
                self._named[index] |= {decision.run.before_checkpoint_id, decision.run.after_checkpoint_id} - {""}
        return line

    def _check_outside_change(self, decision):
        """Half a step or half a restore must never pass for what processes wrote."""
        if decision.run.HasField("error"):
            self._caller.excuse(decision.run.error, decision.name)
        others = [path for path in decision.run.changed_paths if not path.startswith(b"app/" + NOTE_PREFIX.encode())]
        require(not others, f"An outside change has {others}, which no process wrote")
        if decision.decision_id not in self._outside_changes:
            self._outside_changes.add(decision.decision_id)
            self._caller.outcomes["outside changes"] += 1

    def _require_no_gaps(self, plan):
        """Every change belongs to a decision."""
        decisions = self._caller.listed("ListDecisions", "decisions", plan_id=plan.plan_id)
        runs = [each.run for each in decisions if each.run.after_checkpoint_id and not each.run.restored]
        next_starts = [run.before_checkpoint_id for run in runs[1:]] + [plan.head_checkpoint_id]
        for gap in zip((run.after_checkpoint_id for run in runs), next_starts, strict=False):
            if gap not in self._empty_gaps:
                changes = self._caller.call("ListChanges", from_checkpoint_id=gap[0], to_checkpoint_id=gap[1]).changes
                require(not changes, f"No decision accounts for {[change.path for change in changes]}")
                self._empty_gaps.add(gap)


def _files(export):
    files = {}
    kinds = {1: "file", 2: "folder", 3: "symlink"}
    for item in (item for message in export for item in message.paths):
        if item.path:
            path = item.path.partition(b"/")[2]
            kind = kinds[item.entry.kind]
            mode = item.entry.mode
            data = item.entry.link_target
        data += item.data
        if path and path.partition(b"/")[0] != b".git":
            files[path] = kind, mode, data
    return files
