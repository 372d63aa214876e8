"""A project's owner: answers what a plan asks, and checks that nothing was done without them."""

import itertools
import os
import shutil
from collections import defaultdict
from contextlib import suppress

from takeback.plan.v1 import plan_pb2
from takeback_shared.ids import new_id
from tests.crashes import operations
from tests.crashes.caller import require
from tests.crashes.endpoint import Endpoint
from tests.crashes.model import FOLDER, Call, name_of
from tests.crashes.resources import NOTE_PREFIX

_NEEDS_APPROVAL = (plan_pb2.WAIT_REASON_APPROVAL, plan_pb2.WAIT_REASON_OUTCOME_UNKNOWN)
_RESTORING = (operations.Rollback, operations.Correct, operations.Cancel)


class Person:
    def __init__(self, caller, resources, resource_id):
        self._caller = caller
        self._resources = resources
        self._resource_id = resource_id
        self.endpoint = Endpoint()
        self.edits_after_kill = lambda: False
        """Asked after each kill whether they then edit a folder that is worked on in place."""
        self.stepped_in = False
        """Whether a plan has asked them about its folder during the present operation."""
        self._operation = self._files_before = None
        self._is_jammed = self._edited_after_last_kill = False
        self._approvals = defaultdict(set)
        self._notes = []
        self._numbers = itertools.count()
        if resources.kind == "snapshot":
            caller.victim.while_dead.append(self._after_kill)

    def begin(self, operation, files_before):
        self._operation = operation
        self._files_before = files_before
        self.stepped_in = False
        if isinstance(operation, operations.JammedApply):
            self._set_jam(on=True)

    def close(self):
        self._set_jam(on=False)
        self.endpoint.close()

    def write_note(self):
        note = self._resources.folder / f"{NOTE_PREFIX}{next(self._numbers)}"
        with suppress(OSError):  # The disk may be full.
            note.touch()
            self._notes.append(note)
        return note in self._notes

    def remove_notes(self):
        self._notes.clear()
        for note in self._resources.folder.glob(f"{NOTE_PREFIX}*"):
            note.unlink()

    def lose_workspace(self, plan_id):
        """As a reboot does, after which they edit the folder."""
        with self._caller.disks.room():
            shutil.rmtree(self._caller.victim.home.path / "sandbox/workspaces" / plan_id, ignore_errors=True)
            self.write_note()

    def sent(self, outcome):
        """Follows each try of the operation. Asking for a restore gives up the edits that were made before."""
        if isinstance(self._operation, _RESTORING):
            self.give_up_notes(but_the_last=outcome == "killed" and self._edited_after_last_kill)

    def give_up_notes(self, *, but_the_last=False):
        del self._notes[: -1 if but_the_last else None]

    def check_notes(self):
        # A step that fails is restored at once, with whatever else was written while it ran.
        missing = [note.name for note in list(self._notes) if not note.exists()]
        require(not missing or self._caller.was_full(), f"Nobody asked for a restore, and {missing} is gone")
        if missing:
            self.give_up_notes()

    def check_side_effects(self):
        """Each call needs an approval of its own."""
        edit = getattr(self._operation, "edit", None)
        if isinstance(edit, Call):
            calls = self.endpoint.calls[name_of(edit)]
            approvals = len(self._approvals[name_of(edit)])
            require(calls <= approvals, f"{name_of(edit)} had its side effect {calls} times, for {approvals} approvals")

    def answer(self, plan, recorded_files):
        """Does what a plan that has come to rest asks of them, if anything, and returns whether it did."""
        if plan.waiting_for.reason in _NEEDS_APPROVAL:
            self._decide(plan)
        elif plan.waiting_for.reason == plan_pb2.WAIT_REASON_FOLDER_CHANGED:
            self._mend_and_keep(plan, recorded_files())
        elif plan.apply_in_doubt and isinstance(self._operation, operations.JammedApply):
            self._settle(plan)
        else:
            return False
        return True

    def _after_kill(self):
        self._edited_after_last_kill = self.edits_after_kill() and self.write_note()

    def _decide(self, plan):
        self.check_side_effects()
        rejects = isinstance(self._operation, operations.RejectedStep)
        if not rejects:
            self._approvals[name_of(self._operation.edit)].add(plan.last_event_number)
        if plan.waiting_for.reason == plan_pb2.WAIT_REASON_OUTCOME_UNKNOWN:
            self._caller.outcomes["side effects of unknown outcome"] += 1
        method = "RejectDecision" if rejects else "ApproveDecision"
        self._caller.try_once(method, request_id=new_id(), decision_id=plan.waiting_for.decision_id)

    def _mend_and_keep(self, plan, recorded):
        """Takes back half a step or half a restore by hand, and keeps the folder with their own edits in it."""
        self._caller.journal.append(f"  asked: {plan.waiting_for.message}")
        self._caller.outcomes["questions about a folder in place"] += 1
        self.stepped_in = True
        with self._caller.disks.room():
            _put_back(self._resources.folder, self._resources.files(), recorded)
        self._caller.try_once("ExecutePlan", request_id=new_id(), plan_id=plan.plan_id)

    def _settle(self, plan):
        caller = self._caller
        if plan.error.reason != "APPLY_IN_DOUBT":
            caller.excuse(plan.error, "The plan")
        elif self._is_jammed:
            self._check_doubt(plan)
            self._set_jam(on=False)
        # While it is jammed, a cancel would go through if the Apply had not got far.
        cancels = self._operation.then_cancel and not self._is_jammed
        caller.expected.add("ILLEGAL_TRANSITION")  # Settling may meet a full disk.
        caller.try_once("CancelPlan" if cancels else "ExecutePlan", request_id=new_id(), plan_id=plan.plan_id)
        caller.expected.remove("ILLEGAL_TRANSITION")

    def _check_doubt(self, plan):
        caller = self._caller
        found = self._resources.files()
        written = {path for path in {*found, *self._files_before} if found.get(path) != self._files_before.get(path)}
        written = {path for path in written if not path.startswith(b".takeback-apply-")}
        named = {each.path for each in plan.conflicts}
        require(written and written <= named, f"Apply has written {written}, and says that it may have written {named}")
        require(caller.refusal("CancelPlan", plan_id=plan.plan_id) == "ILLEGAL_TRANSITION", "A cancel fails otherwise")
        opening = {"workspace": {"workspace_id": new_id()}, "sandboxes": [{"resource_id": self._resource_id}]}
        require(caller.refusal("OpenWorkspace", **opening) == "APPLY_IN_DOUBT", "A new workspace fails otherwise")
        caller.outcomes["applies in doubt"] += 1

    def _set_jam(self, *, on):
        if on != self._is_jammed:
            self._resources.jam(on=on)
            self._is_jammed = on


def _put_back(folder, found, recorded):
    for path in sorted((path for path in found if found[path] != recorded.get(path)), reverse=True):
        target = folder / path.decode()
        if found[path][0] == "folder":
            shutil.rmtree(target)
        else:
            target.unlink()
    for path, held in sorted(recorded.items()):
        target = folder / path.decode()
        if os.path.lexists(target):
            continue
        if held == FOLDER:
            target.mkdir()
        elif held[0] == "symlink":
            target.symlink_to(held[2].decode())
        else:
            target.write_bytes(held[2])
            target.chmod(held[1])
