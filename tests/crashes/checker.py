"""Sends one project's operations to a daemon that may be killed or out of space, and holds it to the model."""

import reprlib
import time
from collections import defaultdict
from dataclasses import replace

from takeback.checkpoint.v1.checkpoint_pb2 import CHECKPOINT_TYPE_BEFORE_ROLLBACK
from takeback_shared.ids import new_id
from tests.crashes import operations
from tests.crashes.caller import MOST_TRIES, Caller, require
from tests.crashes.model import Call, Sql, World, name_of
from tests.crashes.observer import Observer
from tests.crashes.person import Person
from tests.crashes.resources import without_notes
from tests.crashes.victim import MismatchError
from tests.support.sandboxes import walk


def differences(found, expected):
    """In words, each fact that differs. Of a mapping, only the keys that do."""
    said = []
    for fact in {**found, **expected}:
        ours = expected.get(fact)
        theirs = found.get(fact)
        if isinstance(ours, dict) and isinstance(theirs, dict):
            keys = [key for key in {**ours, **theirs} if ours.get(key) != theirs.get(key)]
            ours, theirs = ({key: side.get(key) for key in keys} for side in (ours, theirs))
        if ours != theirs:
            said.append(f"{fact} is {reprlib.repr(theirs)}, not {reprlib.repr(ours)}")
    return said


class Checker:
    def __init__(self, victim, disks, resources, name):
        self.resources = resources
        self.name = name
        self.world = World(resources.start)
        self.caller = Caller(victim, disks)
        self.heads = defaultdict(list)
        """For each plan, the checkpoint and the position that each operation left it at."""
        self._watched = set()
        self._states = []
        names = [f"{name}/{short}" for short in resources.definitions]
        app, *_ = [
            self.caller.call("CreateResource", resource={"name": full, **definition}).resource
            for full, definition in zip(names, resources.definitions.values(), strict=True)
        ]
        self.caller.call("CreateProject", project={"name": f"{name}/project", "resources": names})
        gates = {"strategize": 0, "execute": 0, "decision": 0, "side_effects": 1, "apply": 1}
        self.caller.call("CreateProfile", profile={"name": f"{name}/profile", "gates": gates})
        self.person = Person(self.caller, resources, app.resource_id)
        self.seen = Observer(self.caller, self.person, f"{name}/project", f"{name}/profile", bool(resources.database))

    def close(self):
        self.person.close()

    def edit_outside(self, number, name="theirs"):
        with self.caller.disks.room():
            self.person.remove_notes()
            real = replace(self.world.real, files=self.world.real.files | self.resources.edit(number, name))
        self.world = replace(self.world, real=real)

    def perform(self, operation):
        """Sends it until it is done. After each try the system must be wholly before it or wholly after it."""
        self.caller.begin()
        before = self.world
        after = operation.after(self.world)
        self._watched = {*before.open_plans(), *after.open_plans()}
        self._expect_states(after)
        if any(plan.conflicts for plan in (*before.plans, *after.plans) if plan.state == "open"):
            self.caller.expected.add("APPLY_CONFLICT")
        if self.resources.kind == "snapshot":
            self.caller.expected.add("FOLDER_CHANGED")
        self.person.begin(operation, before.real.files)
        method, fields = operation.request(self.seen)
        self.caller.journal.append(f"{time.strftime('%X')} {method} {reprlib.repr(fields)}")
        request_id = new_id()
        was_there = False
        for _ in range(MOST_TRIES):
            outcome, reply = self.caller.try_once(method, request_id=request_id, **fields)
            self.person.sent(outcome)
            found = self._observe()
            if self.seen.failed_step:
                found = self._take_back_failed_step(operation)
                outcome = "refused"
            elif self.person.stepped_in and self._differences(found, after):
                outcome = "refused"
            self.person.check_side_effects()
            is_there, is_absent = (not self._differences(found, world) for world in (after, before))
            self.caller.journal.append(
                f"  {outcome}, and {'there' if is_there else 'absent' if is_absent else 'neither'}"
            )
            require(
                is_there or (is_absent and outcome != "acknowledged" and not was_there),
                f"{method} was {outcome}. Against the state after it: {self._differences(found, after)}. "
                f"Against the state before it: {self._differences(found, before)}",
            )
            self.caller.outcomes[f"requests {outcome}, and then {'there' if is_there else 'absent'}"] += 1
            was_there = is_there
            if is_there and outcome != "killed":
                break
            # After a kill it is the same request again, which must take effect just once.
            request_id = request_id if outcome == "killed" else new_id()
        else:
            raise MismatchError(f"{method} never gets done")
        self._adopt(after, found)
        self.caller.outcomes[f"operations: {type(operation).__name__.lower()}"] += 1
        if outcome == "acknowledged":
            self._check_reply(operation, reply, before)
        if isinstance(operation, operations.Step) and isinstance(edit := operation.edit, Call):
            was_approved = not isinstance(operation, operations.RejectedStep)
            require(
                bool(self.person.endpoint.calls[name_of(edit)]) == was_approved, "Its side effect is not as approved"
            )
        self._check_checkpoints()

    def audit(self):
        """Reads every checkpoint of the open plans anew, and has the store verify them."""
        self.caller.begin()
        for index in self.world.open_plans():
            self.seen.read_again(index)
            damages = self.caller.call("Verify", plan_id=self.seen.plans[index]).damages
            require(not damages, f"The store is damaged: {damages}")

    def finish(self):
        self.audit()
        for index in self.world.open_plans():
            self.perform(operations.Cancel(index))

    def _observe(self):
        found = self.seen.facts(self._watched)
        with self.caller.disks.room():
            return found | self.resources.facts()

    def _differences(self, found, world):
        expected = world.facts(self._watched)
        # Then there are also the events of the tries that failed, and of the mending.
        if self.caller.was_full() or self.person.stepped_in:
            expected |= {fact: found[fact] for fact in found if fact[1] == "events"}
        # Then an Apply may have been stopped before it met its conflicts, or a rollback may have forgotten them.
        if self.caller.was_full():
            expected |= {fact: found[fact] for fact in found if fact[1] == "conflicts"}
        return differences(found, expected)

    def _adopt(self, world, found):
        for index in self._watched:
            world = world.with_plan(
                index, replace(world.plans[index], events=found[index, "events"], conflicts=found[index, "conflicts"])
            )
            head = world.plans[index].head
            checkpoint_id = self.seen.head_checkpoints[index]
            # A rollback to the checkpoint before a rejected step takes the rejection back too.
            if head.name.startswith("rejected"):
                head = dict(self.heads[index]).get(checkpoint_id, head)
            self.heads[index].append((checkpoint_id, head))
        self.world = world

    def _take_back_failed_step(self, operation):
        """A command that meets a full disk fails like any other, and what it did write is for its actor to judge."""
        self.caller.journal.append("  a step failed, and is rolled back")
        target = {"plan_id": self.seen.plans[operation.plan], "checkpoint_id": self.heads[operation.plan][-1][0]}
        for _ in range(MOST_TRIES):
            self.caller.try_once("RollbackPlan", request_id=new_id(), **target)
            self.person.give_up_notes()
            found = self._observe()
            if not self.seen.failed_step:
                return found
        raise MismatchError("A failed step is never rolled back")

    def _check_reply(self, operation, reply, before):
        match operation:
            case operations.Step(edit=Sql() as edit):
                expected = edit.output(before.plans[operation.plan].head.contents)
                require(expected in reply.decision.output, f"The SQL printed {reply.decision.output}, not {expected}")
            case operations.Rollback():
                left = before.plans[operation.plan].head.contents
                require(self.seen.held(reply.saved_checkpoint_id) == (left.files, left.statements), "Redo would differ")
            case operations.Checkpoint() if not (plan := self.world.plans[operation.plan]).in_place:
                workspace = self.caller.victim.home.path / "sandbox/workspaces" / reply.checkpoint.plan_id
                wrong = differences(without_notes(walk(workspace / "sandboxes/app/files")), plan.head.contents.files)
                # A daemon that starts meanwhile unmounts it.
                require(not wrong or self.caller.was_killed(), wrong)

    def _expect_states(self, world):
        if not self.world.open_plans():
            self._states.clear()
        self._states.append((world.real.files, ()))
        for index in world.open_plans():
            for position in world.plans[index].head.line():
                if (state := (position.contents.files, position.contents.statements)) not in self._states:
                    self._states.append(state)

    def _check_checkpoints(self):
        for index in self.world.open_plans():
            for checkpoint in self.seen.new_checkpoints(index):
                # A restore saves whatever it finds, which may be half of a step or of another restore.
                disturbed = self.caller.was_killed() or self.caller.was_full()
                salvaged = disturbed and checkpoint.type == CHECKPOINT_TYPE_BEFORE_ROLLBACK
                salvaged |= self.person.stepped_in and checkpoint.note.startswith("As found")
                known = self.seen.held(checkpoint.checkpoint_id) in self._states
                require(known or salvaged or self.caller.command_failed, f"The plan never held this: {checkpoint}")
                self.caller.outcomes["checkpoints compared"] += 1
