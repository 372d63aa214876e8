"""Runs a framework's calls as a plan's steps, one at a time."""

from __future__ import annotations

import logging
import os
import shlex
import threading
import time
from collections.abc import Mapping
from typing import TypedDict, Unpack

from takeback.plan.v1.decision_pb2 import RUN_STATUS_WAITING
from takeback.type.v1.process_pb2 import PathStatus
from takeback.type.v1.step_pb2 import Step
from takeback_client import steps
from takeback_client.decisions import StepResult
from takeback_client.integrations import threads
from takeback_client.integrations.outcomes import (
    Finished,
    NotDoneError,
    PlanEndedError,
    has_effect,
    notes,
    timed_out,
    why_not_done,
)
from takeback_client.plans import Plan
from takeback_client.running_step import RunningStep
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError, TakebackError
from takeback_shared.ids import short_id
from takeback_shared.text import one_line

log = logging.getLogger(__name__)
# The longest that a step may ask for.
NO_TIMEOUT = 30 * 86400
ENDED_STATES = ("applied", "cancelled")
_POLL_SECONDS = 0.2


class Options(TypedDict, total=False):
    """What every adapter takes beside its plan."""

    resource: str
    """The folder or repository to work in. Needed only if the plan has several."""
    env: Mapping[str, str]
    """Variables for every command. They are recorded with each decision."""
    approval_timeout: float
    """How many seconds a call waits for a person to answer a gate, before the model is told. The default is 0."""


class StepRunner:
    """Threads may share one. Its methods raise NotDoneError and PlanEndedError."""

    def __init__(self, plan: Plan, **options: Unpack[Options]) -> None:
        check_options(options)
        self.plan = plan
        self.resource = options.get("resource", "")
        self._env = options.get("env", {})
        self._approval_timeout = options.get("approval_timeout", 0)
        self.turn = threading.RLock()
        """Held for each step. Hold it for several, if no other call may come between them."""

    def command(
        self,
        command: steps.Command,
        *,
        name: str = "",
        folder: str = "",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        separate_errors: bool = True,
        data: bytes | None = None,
    ) -> Finished:
        """Without a `name`, the command is its own. `data` is its standard input."""
        if folder.startswith("/"):  # A step's own `folder` must be inside its resource.
            words = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
            name = name or (command if isinstance(command, str) else shlex.join(map(os.fsdecode, command)))
            command = ["/bin/sh", "-c", 'cd -- "$0" && exec "$@"', folder, *words]
            folder = ""
        try:
            step = steps.shell(
                command or ":",
                folder=folder,
                env={**self._env, **(env or {})},
                timeout=None if timeout is None else min(timeout, NO_TIMEOUT),
                separate_errors=separate_errors,
                stdin=data is not None,
            )
        except UnicodeError:
            raise NotDoneError("Takeback ran nothing, because the command is not valid Unicode.") from None
        return self.run(step, name, data)

    def run(self, step: Step, name: str, data: bytes | None = None) -> Finished:
        step.name = one_line(name)
        step.resource = self.resource
        with self.turn:
            threads.raise_if_cancelled()
            running = self._start(step)
            try:
                threads.stop_if_cancelled(running)
                if data is not None:
                    # At a gate this goes on waiting, so that the step has its input whenever it is approved.
                    threading.Thread(target=_feed, args=(running, data), daemon=True).start()
                result = self._wait(running)
            except KeyboardInterrupt:
                threads.stop(running)
                raise
            if not has_effect(result):
                self.raise_if_ended()
                raise NotDoneError(why_not_done(result))
            return _with_output(running, result)

    def probe_path(self, path: str) -> PathStatus | None:
        try:
            return self.plan.probe_path(path, resource=self.resource)
        except InvalidArgumentError as refusal:
            raise ValueError(refusal.message) from refusal

    def raise_if_ended(self) -> None:
        if self.plan.refresh().state in ENDED_STATES:
            raise PlanEndedError(f"Plan {short_id(self.plan.plan_id)} is {self.plan.state}. Open another to go on.")

    def _start(self, step: Step) -> RunningStep:
        try:
            return self.plan.start(step)
        except (FailedPreconditionError, InvalidArgumentError) as refusal:
            self.raise_if_ended()
            raise NotDoneError(f"Takeback ran nothing. {refusal.message}") from refusal

    def _wait(self, running: RunningStep) -> StepResult:
        result = running.wait()
        deadline = time.monotonic() + self._approval_timeout
        while result.decision.status == RUN_STATUS_WAITING and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            threads.raise_if_cancelled()
            result = running.wait()
        return result


def check_options(options: Mapping[str, object]) -> None:
    """Python checks no keyword that `**options` takes."""
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"There is no option `{unknown[0]}`. Use {', '.join(Options.__annotations__)}.")


def _feed(running: RunningStep, data: bytes) -> None:
    try:
        running.write(data)
        running.end_input()
    except (TakebackError, ValueError) as failure:  # gRPC raises the latter once the client is closed.
        log.warning("Decision %s did not get all its input, and will fail. %s", running.decision_id, failure)


def _with_output(running: RunningStep, result: StepResult) -> Finished:
    decision = result.decision
    stdout = decision.output
    stderr = b""
    # The decision holds only the two ends of long output, and does not keep the streams apart.
    if decision.step.HasField("shell") and stdout and (decision.step.separate_errors or decision.run.output_truncated):
        pieces = list(running.pieces())
        stdout = b"".join(piece.data for piece in pieces if not piece.is_error)
        stderr = b"".join(piece.data for piece in pieces if piece.is_error)
        if len(stdout) + len(stderr) < decision.run.printed_size:
            raise NotDoneError(f"The step {decision.name!r} ran, but Takeback no longer has all of its output.")
    return Finished(decision.exit_code, stdout, stderr + notes(decision.run), timed_out(decision))
