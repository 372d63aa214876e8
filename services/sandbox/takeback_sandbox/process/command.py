"""The handle by which a running command is read, fed, signalled and stopped, without the workspace's lock."""

from __future__ import annotations

import logging
import math
import os
import select
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass

from takeback.type.v1.network_pb2 import HostContact
from takeback.type.v1.process_pb2 import ProcessInput
from takeback_sandbox.process.cgroup import Cgroup
from takeback_sandbox.process.launcher import KILLED, LaunchedProcess
from takeback_sandbox.process.limits import Ending, LimitWatch, out_of_memory
from takeback_sandbox.process.namespaces import Namespaces
from takeback_sandbox.process.network.access import HostAccess
from takeback_sandbox.process.output import OutputLog
from takeback_sandbox.process.shell_command import ShellCommand
from takeback_sandbox.process.streams import Streams
from takeback_sandbox.settings import Settings
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

RaiseIfCancelled = Callable[[], None]
"""Raises once the caller no longer wants the result."""

STOPPED = Ending(143, "stopped")
_ABANDONED = Ending(129, "stopped, because the caller who gave it its input went away")
_GRACE_SECONDS = 2
_BACKGROUND_START_SECONDS = 0.1
_BUSY_TICK_MS = 20
_IDLE_TICK_MS = 500
# What a process that is still printing may add to a result: a pipe holds no more.
_MOST_BUFFERED_BYTES = 1 << 20
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CommandOutcome:
    exit_code: int
    output: bytes
    truncated: bool
    printed_size: int
    left_running: bool
    hosts: list[HostContact]
    had_input: bool


@dataclass(frozen=True)
class StartedCommand:
    namespaces: Namespaces
    tag: int
    process: LaunchedProcess
    streams: Streams
    access: HostAccess
    cgroup: Cgroup | None
    limits: LimitWatch
    cleanup: ExitStack
    """What to give up once nothing of the command is left."""


class RunningCommand:
    """A thread of its own copies its output, and ends it when that is asked for or it passes a limit.

    It has its *outcome* once its first process has ended, or in the background once it has had a moment to fail. It is
    *gone* once all its processes have ended, which only in a live workspace can be later.
    """

    def __init__(
        self, command: ShellCommand, started: StartedCommand, output: OutputLog, settings: Settings, *, is_live: bool
    ) -> None:
        self.tag = started.tag
        self.output = output
        self.exit_code: int | None = None
        self.was_killed = False
        """Whether the service has ended it, as for a restore, and no caller or limit has."""
        self._command = command
        self._started = started
        self._streams = started.streams
        self._is_live = is_live
        self._limits = started.limits
        self._out_of_memory = out_of_memory(settings)
        self._lease_seconds = settings.step_input_lease_seconds
        self._start_time = time.monotonic()
        self._last_input_time = self._start_time
        self._outcome: Future[CommandOutcome] | None = Future()
        self._has_outcome = False
        self._gone = threading.Event()
        self._events = select.poll()
        self._open_outputs = list(self._streams.outputs)

        self._lock = threading.Lock()
        """Guards what follows, and keeps the descriptors from being closed while another thread uses them."""
        self._ending: Ending | None = None
        self._kill_time = math.inf
        self._is_closed = False
        self._catching_up: list[threading.Event] = []
        self._wake = os.eventfd(0)
        threading.Thread(target=self._watch, args=(self._outcome,), name="command").start()

    @property
    def is_gone(self) -> bool:
        return self._gone.is_set()

    def hosts(self) -> list[HostContact]:
        """Those that it has contacted or been refused so far."""
        return self._started.access.contacts()

    def take_recent_hosts(self) -> list[HostContact]:
        return self._started.access.take_recent()

    def wait(self, raise_if_cancelled: RaiseIfCancelled) -> CommandOutcome:
        """Call it once. `raise_if_cancelled` is called often, and if it raises the command is killed."""
        outcome = self._outcome
        assert outcome is not None
        self._outcome = None  # It may hold a megabyte, and this handle outlives it.
        try:
            while True:
                try:
                    return outcome.result(_BUSY_TICK_MS / 1000)
                except TimeoutError:
                    raise_if_cancelled()
        except BaseException:
            self.kill("cut short")
            raise

    def send(self, given: ProcessInput) -> tuple[int, bool]:
        """Returns how many bytes of input it has had, and whether it takes no more."""
        if (given.data or given.end) and not self._command.reads_input:
            raise FailedPreconditionError(
                Reason.NO_INPUT, "The step reads no input. Submit it with `stdin` or `terminal`."
            )
        self._last_input_time = time.monotonic()
        if given.HasField("resize"):
            self._streams.resize(given.resize)
        if given.signal:
            with self._lock:
                self._signal_all(given.signal)
        self._streams.write(given.offset, given.data, end=given.end)
        return self._streams.received, not self._streams.takes_input

    def stop(self) -> None:
        """Gives its processes a moment to tidy up. Returns once it is gone."""
        self._end(STOPPED, _GRACE_SECONDS)
        self._gone.wait()

    def kill(self, note: str) -> None:
        """Returns once it is gone."""
        if not self.is_gone:
            self.was_killed = True
        self._end(Ending(KILLED, note), 0)
        self._gone.wait()

    def catch_up(self) -> None:
        """Returns once its output has what it had printed by now."""
        caught_up = threading.Event()
        with self._lock:
            if self._is_closed:
                caught_up = self._gone
            else:
                self._catching_up.append(caught_up)
                os.eventfd_write(self._wake, 1)
        caught_up.wait()

    def wait_until_gone(self) -> None:
        self._gone.wait()

    def _end(self, ending: Ending, grace_seconds: float) -> None:
        with self._lock:
            if self._is_closed:
                return
            if self._ending is None:
                self._ending = ending
                if grace_seconds:
                    self._signal_all(signal.SIGTERM)
            self._kill_time = min(self._kill_time, time.monotonic() + grace_seconds)
            os.eventfd_write(self._wake, 1)

    def _signal_all(self, number: int) -> None:
        if not self._is_closed:
            procfs = self._started.namespaces.procfs
            for process in procfs.tagged(self.tag):
                procfs.signal(process.pid, number)

    def _watch(self, outcome: Future[CommandOutcome]) -> None:
        try:
            try:
                self._watch_until_over(outcome)
            finally:
                self._close()
            if not self._has_outcome:
                outcome.set_result(self._take_outcome(left_running=False))
        except Exception as failure:
            if outcome.done():
                log.exception("Watching a command failed, so it was ended")
            else:
                outcome.set_exception(failure)
        finally:
            self.output.close()
            for caught_up in (*self._catching_up, self._gone):
                caught_up.set()

    def _watch_until_over(self, outcome: Future[CommandOutcome]) -> None:
        for descriptor in (*self._open_outputs, self._started.process.fileno(), self._wake):
            self._events.register(descriptor, select.POLLIN)
        while True:
            is_idle = self._has_outcome and self._ending is None
            only_printed = self._handle_events(_IDLE_TICK_MS if is_idle else _BUSY_TICK_MS)
            self._release_those_catching_up()
            if self._ending is None:
                self._enforce_limits()
            if time.monotonic() >= self._kill_time:
                return
            if self.exit_code is not None and not only_printed and not self._goes_on():
                return
            if not self._has_outcome and self._ending is None and self._is_outcome_due():
                self._copy_buffered_output()
                outcome.set_result(self._take_outcome(left_running=True))

    def _handle_events(self, timeout_ms: int) -> bool:
        """Returns whether new output was all that happened."""
        ready = [descriptor for descriptor, _ in self._events.poll(timeout_ms)]
        printed = 0
        for descriptor in ready:
            if descriptor == self._wake:
                os.eventfd_read(self._wake)
            elif descriptor in self._open_outputs:
                printed += bool(self._copy_output(descriptor))
            else:
                self._events.unregister(descriptor)
                self.exit_code = self._started.process.wait()
        return 0 < printed == len(ready)

    def _release_those_catching_up(self) -> None:
        if waiting := self._catching_up.copy():
            self._copy_buffered_output()
            for caught_up in waiting:
                self._catching_up.remove(caught_up)
                caught_up.set()

    def _enforce_limits(self) -> None:
        passed = self._limits.out_of_room(self.output.kept_size)
        if passed is None and self.exit_code is None:
            passed = self._limits.out_of_time()
        if passed:
            self._end(passed, 0)
        elif self._is_abandoned():
            self._end(_ABANDONED, _GRACE_SECONDS)

    def _is_abandoned(self) -> bool:
        """Such a step would wait for ever, and hold up its plan."""
        if self._command.wrapper:
            return self._command.wrapper.is_abandoned()
        waits_for_caller = self._streams.takes_input and not self._command.background and not self._has_outcome
        return waits_for_caller and time.monotonic() - self._last_input_time > self._lease_seconds

    def _goes_on(self) -> bool:
        """Whether it has other processes that may run, now that its first has ended."""
        may_run = (self._is_live and not self._command.wrapper) or self._ending is not None
        return may_run and bool(self._started.namespaces.procfs.tagged(self.tag))

    def _is_outcome_due(self) -> bool:
        if self.exit_code is not None:
            return True
        return self._command.background and time.monotonic() - self._start_time > _BACKGROUND_START_SECONDS

    def _copy_output(self, descriptor: int) -> int:
        data = self._streams.read(descriptor)
        if data is None:
            return 0
        if data:
            self.output.add(data, is_error=descriptor == self._streams.errors)
            return len(data)
        self._open_outputs.remove(descriptor)
        self._events.unregister(descriptor)
        if not self._open_outputs:
            self.output.flush()
        return 0

    def _copy_buffered_output(self) -> None:
        for descriptor in list(self._open_outputs):
            total = 0
            while total <= _MOST_BUFFERED_BYTES and (size := self._copy_output(descriptor)):
                total += size

    def _take_outcome(self, *, left_running: bool) -> CommandOutcome:
        self._has_outcome = True
        printed_size = self.output.size
        text, truncated = self.output.cut_for_result()
        had_input = self._streams.received > 0
        return CommandOutcome(self.exit_code or 0, text, truncated, printed_size, left_running, self.hosts(), had_input)

    def _close(self) -> None:
        with self._started.cleanup:
            full_folder = self._limits.note_on_full_folder() if self.exit_code else ""
            self._started.namespaces.end_command(self.tag)
            self._limits.free_temporary_files()
            with self._lock:
                self._is_closed = True
                os.close(self._wake)
            if self.exit_code is None:
                self.exit_code = self._started.process.wait()
            self._copy_buffered_output()
            self.output.flush()
            if self._started.cgroup is not None and self._started.cgroup.ran_out_of_memory():
                self._ending = self._out_of_memory
            if self._ending is not None:
                self.exit_code = self._ending.exit_code
                self.output.add_note(self._ending.note)
            elif full_folder:
                self.output.add_note(full_folder)
