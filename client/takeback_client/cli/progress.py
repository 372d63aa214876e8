"""Shows on standard error what is happening while a long call runs."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from takeback.plan.v1 import history_pb2
from takeback_client.cli.screen import Screen, Styled, shorten, visible
from takeback_client.cli.session import Session
from takeback_client.cli.views.words import mark
from takeback_client.plans import Plan
from takeback_shared.errors import ResourceExhaustedError, UnavailableError

Result = TypeVar("Result")
_TICK_SECONDS = 0.15
_QUIET_SECONDS = 2
_TIDY_SECONDS = 5
_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class _Activity:
    """On a terminal, one line that is redrawn. Elsewhere, a line for each thing that takes a while."""

    def __init__(self, screen: Screen, label: str) -> None:
        self._screen = screen
        self._frames = itertools.cycle(_FRAMES if (screen.stream.encoding or "").lower() == "utf-8" else "|/-\\")
        self._drawn = False
        self.begin(label)

    def begin(self, label: str) -> None:
        self._label, self._since, self._announced = label, time.monotonic(), False

    def draw(self) -> None:
        seconds = time.monotonic() - self._since
        if self._screen.can_redraw:
            label = shorten(visible(self._label), max(self._screen.columns - 12, 2))
            # Wrapping is off while it is drawn, since a wrapped line could not be erased.
            self._screen.stream.write(f"\r\x1b[?7l{next(self._frames)} {label} {seconds:.0f}s\x1b[K\x1b[?7h")
            self._screen.stream.flush()
            self._drawn = True
        elif seconds > _QUIET_SECONDS and not self._announced:
            self._screen.line(self._label, " ...")
            self._announced = True

    def erase(self) -> None:
        if self._drawn:
            self._screen.stream.write("\r\x1b[K")
            self._screen.stream.flush()
            self._drawn = False


def working(
    session: Session, label: str, call: Callable[[], Result], plan: Plan | None = None, *, list_steps: bool = False
) -> Result:
    """Returns what `call` does. Meanwhile it shows the plan's events, and with `list_steps` each step's outcome."""
    activity = _Activity(session.notes, label)
    seen = plan.latest.last_event_number if plan else 0
    outcome: dict[str, Any] = {}

    def run() -> None:
        try:
            outcome["result"] = call()
        except BaseException as failure:  # noqa: BLE001
            outcome["failure"] = failure

    def catch_up(followed: Plan) -> None:
        nonlocal seen
        # If the service is really gone, the call says so.
        with suppress(UnavailableError, ResourceExhaustedError):
            latest = session.client.plan(followed.plan_id).latest.last_event_number
            for event in itertools.islice(followed.watch(after=seen), max(latest - seen, 0)):
                seen = event.number
                _show(event, activity, session.notes if list_steps else None)

    # The call is the one on a thread, so that Ctrl-C ends the program without waiting for it.
    worker = threading.Thread(target=run, daemon=True)
    worker.start()
    try:
        worker.join(_TICK_SECONDS)
        while worker.is_alive():
            if plan:
                catch_up(plan)
            activity.draw()
            worker.join(_TICK_SECONDS)
        if "failure" in outcome:
            raise outcome["failure"]
        if plan and list_steps:
            catch_up(plan)
    except KeyboardInterrupt:
        # Closing ends the call, which may have something of its own to tidy up, as an export does.
        session.client.close()
        worker.join(_TIDY_SECONDS)
        raise
    finally:
        activity.erase()
    result: Result = outcome["result"]
    return result


def settle(session: Session, plan: Plan, detach: bool) -> Plan:
    """Waits for a plan that was just made, unless `detach`."""
    return plan if detach else working(session, "Starting", plan.wait, plan, list_steps=True)


def _show(event: history_pb2.Event, activity: _Activity, steps: Screen | None) -> None:
    if event.type in (history_pb2.EVENT_TYPE_PROGRESS, history_pb2.EVENT_TYPE_RUN_STARTED):
        activity.begin(event.message.removesuffix("."))
    elif steps and event.type == history_pb2.EVENT_TYPE_RUN_FINISHED and event.run.before_checkpoint_id:
        activity.erase()
        steps.line(mark(event.run.status), " ", event.message)
        for notice in event.run.notices:
            steps.line("  ", Styled(notice.message, "yellow"))
