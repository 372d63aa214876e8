"""Shows on standard error what is happening while a long call runs."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from takeback.plan.v1 import history_pb2
from takeback.plan.v1.decision_pb2 import RUN_STATUS_RUNNING, RUN_STATUS_WAITING, Decision
from takeback_client.cli.hints import notice_with_hint
from takeback_client.cli.invocation import Invocation
from takeback_client.cli.screen import Screen
from takeback_client.plans import Plan
from takeback_client.presentation.statuses import status_mark
from takeback_client.presentation.text import Styled, fit_line, visible
from takeback_client.running_step import StepHandle
from takeback_shared.errors import ResourceExhaustedError, UnavailableError
from takeback_shared.ids import short_id

Result = TypeVar("Result")
_TICK_SECONDS = 0.15
_QUIET_SECONDS = 2
_SECONDS_BETWEEN_REPORTS = 10
_TIDY_SECONDS = 5
_GATE_POLL_SECONDS = 0.2
_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_ASCII_FRAMES = "|/-\\"


class _ProgressLine:
    """On a terminal, one line that is redrawn. Elsewhere, a line for each thing that takes a while."""

    def __init__(self, screen: Screen, label: str) -> None:
        self._screen = screen
        is_utf8 = (screen.stream.encoding or "").lower() == "utf-8"
        self._frames = itertools.cycle(_FRAMES if is_utf8 else _ASCII_FRAMES)
        self._drawn = False
        self._announce_time = 0.0
        self.begin(label)

    def begin(self, label: str) -> None:
        self._label = label
        self._since = time.monotonic()
        self._announced = False
        self._is_report = False

    def report(self, label: str) -> None:
        """Reports that follow each other are about one piece of work, so its clock runs on."""
        if not self._is_report:
            self.begin(label)
            self._is_report = True
        self._label = label
        if time.monotonic() - self._announce_time > _SECONDS_BETWEEN_REPORTS:
            self._announced = False

    def draw(self) -> None:
        seconds = time.monotonic() - self._since
        if self._screen.can_redraw:
            label = fit_line(visible(self._label), max(self._screen.columns - 12, 2))
            # Wrapping is off while it is drawn, since a wrapped line could not be erased.
            self._screen.stream.write(f"\r\x1b[?7l{next(self._frames)} {label} {seconds:.0f}s\x1b[K\x1b[?7h")
            self._screen.stream.flush()
            self._drawn = True
        elif seconds > _QUIET_SECONDS and not self._announced:
            self._screen.line(self._label, " ...")
            self._announced = True
            self._announce_time = time.monotonic()

    def erase(self) -> None:
        if self._drawn:
            self._screen.stream.write("\r\x1b[K")
            self._screen.stream.flush()
            self._drawn = False


def with_progress(
    invocation: Invocation,
    label: str,
    call: Callable[[], Result],
    plan: Plan | None = None,
    *,
    list_steps: bool = False,
) -> Result:
    """Returns what `call` does. Meanwhile it shows the plan's events, and with `list_steps` each step's outcome."""
    progress = _ProgressLine(invocation.notes, label)
    last_seen = plan.latest.last_event_number if plan else 0
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as failure:  # noqa: BLE001
            outcome.set_exception(failure)

    def catch_up(followed: Plan) -> None:
        nonlocal last_seen
        # If the service is really gone, the call says so.
        with suppress(UnavailableError, ResourceExhaustedError):
            latest = invocation.client.plan(followed.plan_id).latest.last_event_number
            for event in itertools.islice(followed.watch(after=last_seen), max(latest - last_seen, 0)):
                last_seen = event.number
                _show_event(event, progress, invocation.notes if list_steps else None)

    # The call is the one on a thread, so that Ctrl-C ends the program without waiting for it.
    worker = threading.Thread(target=run, daemon=True)
    worker.start()
    try:
        worker.join(_TICK_SECONDS)
        while worker.is_alive():
            if plan:
                catch_up(plan)
            progress.draw()
            worker.join(_TICK_SECONDS)
        result = outcome.result()
        if plan and list_steps:
            catch_up(plan)
    except KeyboardInterrupt:
        # Closing ends the call, which may have something of its own to tidy up, as an export does.
        invocation.client.close()
        worker.join(_TIDY_SECONDS)
        raise
    finally:
        progress.erase()
    return result


def say_which_step_comes_first(invocation: Invocation, plan: Plan) -> None:
    """For a command that is about to wait for its turn."""
    if running := running_decision(plan):
        seconds = time.time() - running.run.start_time.ToSeconds()
        if seconds > _QUIET_SECONDS:
            decision = short_id(running.decision_id)
            end = f"`takeback plan stop {decision}` ends it."
            if running.step.HasField("call"):
                end = "It gives way once it has written nothing for a second."
            invocation.notes.line(
                f"Step {decision} ({running.name}) comes first, and has run for {seconds:,.0f} s. {end}"
            )


def running_decision(plan: Plan) -> Decision | None:
    if plan.state != "processing":
        return None
    return next((each for each in plan.decisions() if each.status == RUN_STATUS_RUNNING), None)


def wait_until_started(invocation: Invocation, running: StepHandle) -> bool:
    """It waits at a gate too, since a step that is approved after its caller has left would get no input.

    Returns False instead if the caller would rather fail than wait.
    """
    if running.wait_for_gates().status != RUN_STATUS_WAITING:
        return True
    if invocation.fail_if_waiting:
        return False
    invocation.notes.line(f"Waiting until someone runs `takeback plan approve {short_id(running.decision_id)}`.")
    while running.wait_for_gates().status == RUN_STATUS_WAITING:
        time.sleep(_GATE_POLL_SECONDS)
    return True


def wait_for_new_plan(invocation: Invocation, plan: Plan) -> None:
    with_progress(invocation, "Starting", plan.wait, plan, list_steps=True)


def _show_event(event: history_pb2.Event, progress: _ProgressLine, step_list: Screen | None) -> None:
    if event.type == history_pb2.EVENT_TYPE_PROGRESS:
        progress.report(event.message.removesuffix("."))
    elif event.type == history_pb2.EVENT_TYPE_RUN_STARTED:
        progress.begin(event.message.removesuffix("."))
    elif step_list and event.type == history_pb2.EVENT_TYPE_RUN_FINISHED and event.run.before_checkpoint_id:
        progress.erase()
        step_list.line(status_mark(event.run.status), " ", event.message)
        for notice in event.run.notices:
            step_list.line("  ", Styled(notice_with_hint(notice), "yellow"))
