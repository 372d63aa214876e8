"""One wrapped program, as its attendant in the plan service reaches it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from takeback.sandbox.v1 import program_pb2 as pb
from takeback.type.v1.program_pb2 import ProgramSetup, Wrapping
from takeback_sandbox.process.command import RaiseIfCancelled, RunningCommand
from takeback_sandbox.programs.boundaries import Boundaries
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

_POLL_SECONDS = 1.0
_TICK_SECONDS = 0.25


class Activity(NamedTuple):
    """What a workspace's processes have done to its files since they were last paused."""

    may_have_written: bool
    is_quiet: bool
    """Whether they have paused in writing."""


FindActivity = Callable[[], Activity | None]
"""None if that cannot be told just now."""


class WrappedProgram:
    def __init__(self, wrapping: Wrapping, lease_seconds: float) -> None:
        self.wrapping = wrapping
        self.boundaries = Boundaries()
        self.decision_id = ""
        self.is_resumed = False
        self.command: RunningCommand | None = None
        self._lease_seconds = lease_seconds
        self._last_attended = time.monotonic()
        self._attendant_id = ""
        self._last_event_number = 0
        self._handed_out = 0
        """The number of the last boundary that an attendant was given."""
        self._setup: ProgramSetup | None = None
        self._has_setup = threading.Event()
        self._is_past_start = threading.Event()
        self._is_closed = False

    @property
    def has_ended(self) -> bool:
        return self._is_past_start.is_set() and (self.command is None or self.command.is_gone)

    def is_abandoned(self) -> bool:
        return time.monotonic() - self._last_attended > self._lease_seconds

    def take_setup(self, raise_if_cancelled: RaiseIfCancelled) -> ProgramSetup:
        while not self._has_setup.wait(_TICK_SECONDS):
            raise_if_cancelled()
            if self.is_abandoned():
                raise FailedPreconditionError(
                    Reason.NOT_ATTENDED, "Nobody has attended the program. Call AttendProgram once it is submitted."
                )
        setup = self._setup
        assert setup is not None
        self._setup = None  # It has the keys, and this outlives the program.
        return setup

    def note_start(self, command: RunningCommand | None) -> None:
        """None if it could not be started."""
        self.command = command
        self._is_past_start.set()

    def close(self) -> None:
        """Follows the end of its processes."""
        self._is_closed = True
        self.boundaries.close()

    def attend(self, request: pb.NextBoundaryRequest, find_activity: FindActivity) -> pb.NextBoundaryResponse:
        is_new_attendant = request.HasField("setup")
        if is_new_attendant:
            self._take_over(request)
        if request.attendant_id != self._attendant_id:
            return pb.NextBoundaryResponse(superseded=True)
        if request.has_caller:
            self._last_attended = time.monotonic()
        if request.last_event_number > self._last_event_number:  # A request that is sent again has no news.
            self._last_event_number = request.last_event_number
            self.boundaries.tell(request.news)
        self.boundaries.answer(request.answered, request.refusal)
        if not self._is_past_start.wait(_POLL_SECONDS):
            return pb.NextBoundaryResponse()
        if self.command is None:
            return pb.NextBoundaryResponse(ended=True)
        boundary = None if is_new_attendant else self._next_boundary(find_activity)
        if self._is_closed:
            self.command.wait_until_gone()
        has_ended = self.has_ended
        return pb.NextBoundaryResponse(
            boundary=boundary,
            started=True,
            resumed=self.is_resumed,
            ended=has_ended,
            exit_code=self.command.exit_code if has_ended else None,
            killed=self.command.was_killed,
            hooks_fired=self.boundaries.hooks_fired,
            turn_count=self.boundaries.answered_turns,
            last_event_number=self._last_event_number,
        )

    def _take_over(self, request: pb.NextBoundaryRequest) -> None:
        self._attendant_id = request.attendant_id
        self.decision_id = request.decision_id
        if not (self._has_setup.is_set() or self._is_past_start.is_set()):
            self._setup = request.setup
            self._has_setup.set()

    def _next_boundary(self, find_activity: FindActivity) -> pb.Boundary | None:
        """One at which nothing was written is answered here."""
        give_up = time.monotonic() + _POLL_SECONDS
        while not self._is_closed and time.monotonic() < give_up:
            boundary = self.boundaries.first(_TICK_SECONDS)
            if boundary is None:
                self._look_after_pause(find_activity)
            elif boundary.HasField("call") or boundary.number == self._handed_out or _may_have_written(find_activity()):
                self._handed_out = boundary.number
                return boundary
            else:
                self.boundaries.answer(boundary.number)
        return None

    def _look_after_pause(self, find_activity: FindActivity) -> None:
        """For a program that has no other boundaries."""
        if self.wrapping.models or self.boundaries.hooks_fired:
            return
        activity = find_activity()
        if activity and activity.may_have_written and activity.is_quiet:
            self.boundaries.look()


def _may_have_written(activity: Activity | None) -> bool:
    return activity is None or activity.may_have_written
