"""A stand-in for a coding agent: a wrapped shell that runs each line that it is sent, and calls the hook when told."""

import itertools
import json
import shlex
import threading

from takeback_shared.errors import TakebackError
from tests.support.plans import eventually, sh

HOOK = "/etc/takeback/hook"
KEEP_LICENSE = [{"name": "keep", "protect": {"globs": ["LICENSE"]}}]
_LOOP = 'while read -r number line; do eval "$line" </dev/null; echo "<$number:$?>"; done'


def hook_line(verb, **fields):
    return f"printf %s {shlex.quote(json.dumps(fields))} | {HOOK} {verb}"


def call_fields(command, call_id="1"):
    return {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": call_id}


class Attendance:
    """Holds AttendProgram open on a thread, and keeps what it reports."""

    def __init__(self, api, decision_id, setup):
        self.responses = []
        self.error = None
        self._stream = api.AttendProgram(decision_id=decision_id, setup=setup, deadline=300)
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()

    def events(self, kind):
        return [getattr(each, kind) for each in self.responses if each.WhichOneof("event") == kind]

    def hang_up(self):
        self._stream.cancel()

    def wait(self):
        self._thread.join(60)
        assert not self._thread.is_alive()

    def ended(self):
        self.wait()
        assert self.error is None
        return self.responses[-1].ended

    def _read(self):
        try:
            for response in self._stream:
                self.responses.append(response)
        except TakebackError as error:
            self.error = error


class Agent:
    def __init__(self, plan, setup=None, command=_LOOP, step=None, **wrapping):
        self.plan = plan
        self._setup = setup or {}
        self._sent = 0
        self._numbers = itertools.count(1)
        wrapping = {"name": "agent", "has_hooks": True, **wrapping}
        self.id = plan.start(sh(command, "agent", background=True, stdin=True, wrapping=wrapping, **(step or {})))
        self.attend()

    def attend(self):
        self.attendance = Attendance(self.plan.api, self.id, self._setup)

    def started(self):
        eventually(lambda: self.attendance.events("started") and self.plan.decision(self.id).run.HasField("end_time"))
        return self

    def send(self, line):
        """Returns the line's number."""
        number = next(self._numbers)
        self._sent = self.plan.send(self.id, offset=self._sent, data=f"{number} {line}\n".encode()).offset
        return number

    def has_finished(self, number):
        return f"<{number}:".encode() in self.plan.printed(self.id)

    def result(self, number):
        """The line's exit status, and what it printed."""
        eventually(lambda: self.has_finished(number))
        before, _, after = self.plan.printed(self.id).decode().partition(f"<{number}:")
        return int(after.partition(">")[0]), before.rpartition(f"<{number - 1}:")[2].split(">\n", number > 1)[-1]

    def run(self, line):
        status, printed = self.result(self.send(line))
        assert status == 0, printed
        return printed

    def begin(self, command, call_id="1"):
        return self.run(hook_line("begin", **call_fields(command, call_id)))

    def finish(self, command, call_id="1", **more):
        """Returns what the model is told."""
        printed = self.run(hook_line("finish", hook_event_name="PostToolUse", **call_fields(command, call_id), **more))
        return json.loads(printed)["reason"] if printed else ""

    def call(self, command, **more):
        self.begin(command)
        self.run(command)
        return self.finish(command, **more)

    def exit(self, status=0):
        self.send(f"exit {status}")
        return self.attendance.ended()
