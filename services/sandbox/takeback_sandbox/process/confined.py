"""A confined shell that waits for one script, and all the processes that it then starts."""

from __future__ import annotations

import json
import os
import resource
import select
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import NamedTuple

from takeback_sandbox.entries import Owner
from takeback_sandbox.process.output import OutputCollector
from takeback_sandbox.process.usage import bytes_in_use, memory_in_use
from takeback_sandbox.settings import Settings
from takeback_shared.system.processes import ProcessHandle

_POLL_MS = 20
_MEMORY_CHECK_SECONDS = 0.2
_TIMED_OUT = 124
_KILLED = 137
_READY = b"\x01ready\x01"
NO_PROCESS_HANDLES = "pidfd_open failed"


class ProcessStartError(Exception):
    """A confined process did not start. Carries what bubblewrap said."""


@dataclass(frozen=True)
class CommandOutcome:
    exit_code: int
    output: bytes
    truncated: bool


class _PassedLimit(NamedTuple):
    exit_code: int
    reason: str


class ConfinedProcess:
    """Bubblewrap ends it when the thread that made it ends, so that thread must outlive it."""

    def __init__(self, bubblewrap: list[str], user: Owner, settings: Settings, unsized: Sequence[str] = ()) -> None:
        """`bubblewrap` is its command line without the command, or empty to run unconfined.

        `unsized` are the temporary folders that bubblewrap could not limit, and that are watched instead.
        """
        self._settings = settings
        self._unsized = unsized
        self._init: ProcessHandle | None = None
        self._init_pid = -1
        with ExitStack() as theirs, ExitStack() as ours:

            def pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
                read_end, write_end = os.pipe()
                reader.callback(os.close, read_end)
                writer.callback(os.close, write_end)
                return read_end, write_end

            script, self._script = pipe(theirs, ours)
            self._output, output = pipe(ours, theirs)
            info_read, info = pipe(ours, theirs)
            gate, gate_write = pipe(theirs, ours)
            command = ["/bin/sh", "-s"]
            if user is not None:
                uid, gid = user
                os.fchown(output, uid, gid)  # Otherwise `> /dev/stderr` is refused.
                drop = ["--clear-groups", "--inh-caps=-all", "--bounding-set=-all", "--no-new-privs"]
                command = ["setpriv", f"--reuid={uid}", f"--regid={gid}", *drop, *command]
            if bubblewrap:
                command = [*bubblewrap, "--info-fd", str(info), "--block-fd", str(gate), "--", *command]
            try:
                self._process = subprocess.Popen(
                    command,
                    stdin=script,
                    stdout=output,
                    stderr=output,
                    pass_fds=(info, gate) if bubblewrap else (),
                    env={"PATH": "/usr/bin:/bin"},
                    cwd="/",
                    start_new_session=True,
                )
            except OSError as failure:
                raise ProcessStartError(f"{command[0]}: {failure.strerror}") from None
            theirs.close()
            ours.callback(self._end)
            self._exited = _handle(self._process.pid)
            ours.callback(self._exited.close)
            self._start(info_read if bubblewrap else None, gate_write)
            self._cleanup = ours.pop_all()

    def _start(self, info: int | None, gate: int) -> None:
        with suppress(BrokenPipeError, ProcessLookupError, json.JSONDecodeError):  # Reported below, in its own words.
            pid = self._process.pid
            if info is not None:
                with open(info, "rb", closefd=False) as report:
                    pid = json.load(report)["child-pid"]
                self._init_pid = pid
                self._init = ProcessHandle(pid)
                _limit(pid, resource.RLIMIT_NPROC, self._settings.step_processes)
            _limit(pid, resource.RLIMIT_DATA, self._settings.step_memory_bytes)
            _limit(pid, resource.RLIMIT_CORE, 0)
            if info is not None:
                os.write(gate, b"\n")
            os.write(self._script, b"printf '%b'\n" % _READY)
        said = b""
        while not said.endswith(_READY):
            if not (more := os.read(self._output, 4096)):
                raise ProcessStartError(said.decode(errors="replace").strip().partition("\n")[0] or "it ended at once")
            said += more

    def is_waiting(self) -> bool:
        return self._process.poll() is None

    def run(
        self, script: bytes, timeout: float, output: OutputCollector, raise_if_cancelled: Callable[[], None]
    ) -> CommandOutcome:
        """Returns once all its processes have ended. `raise_if_cancelled` is called often."""
        with self._cleanup:
            stopped = self._watch(script, timeout, output, raise_if_cancelled)
            self._end()
            os.set_blocking(self._output, False)
            with suppress(BlockingIOError):
                while data := os.read(self._output, 1 << 16):
                    output.add(data)
        text, truncated = output.finish()
        if stopped is not None:
            return CommandOutcome(stopped.exit_code, text + f"\n[takeback: {stopped.reason}]\n".encode(), truncated)
        code = self._process.returncode
        return CommandOutcome(code if code >= 0 else 128 - code, text, truncated)

    def close(self) -> None:
        self._cleanup.close()

    def _watch(
        self, script: bytes, timeout: float, output: OutputCollector, raise_if_cancelled: Callable[[], None]
    ) -> _PassedLimit | None:
        """Waits for the command. If it passes a limit first, returns that."""
        limits = self._settings
        started = time.monotonic()
        next_memory_check = started + _MEMORY_CHECK_SECONDS
        exited = self._exited.fileno()
        events = select.poll()
        events.register(exited, select.POLLIN)
        events.register(self._output, select.POLLIN)
        events.register(self._script, select.POLLOUT)
        os.set_blocking(self._script, False)
        while True:
            for descriptor, _ in events.poll(_POLL_MS):
                if descriptor == exited:
                    return None
                if descriptor == self._script:
                    try:
                        script = script[os.write(descriptor, script) :]
                    except BrokenPipeError:
                        script = b""
                    if not script:
                        events.unregister(descriptor)
                elif data := os.read(descriptor, 1 << 16):
                    output.add(data)
                else:
                    events.unregister(descriptor)
            raise_if_cancelled()
            now = time.monotonic()
            if now - started > timeout:
                return _PassedLimit(_TIMED_OUT, f"ended after its time limit of {timeout:g} s")
            if output.total > limits.step_output_bytes:
                return _PassedLimit(_KILLED, f"ended after printing more than {limits.step_output_bytes} bytes")
            for folder in self._unsized:
                if bytes_in_use(f"/proc/{self._init_pid}/root{folder}") > scratch_bytes(limits):
                    return _PassedLimit(
                        _KILLED, f"ended for keeping more than {scratch_bytes(limits) >> 20} MiB in {folder}"
                    )
            if now > next_memory_check and self._init:
                next_memory_check = now + _MEMORY_CHECK_SECONDS
                if memory_in_use(self._init_pid) > limits.step_memory_bytes:
                    return _PassedLimit(
                        _KILLED, f"ended for using more than {limits.step_memory_bytes >> 20} MiB of memory"
                    )

    def _end(self) -> None:
        """Bubblewrap exits before the last process inside does, so this waits for the inner process 1."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        if self._init:
            with suppress(ProcessLookupError):
                self._init.send_signal(signal.SIGKILL)
            self._init.wait()
            self._init.close()
            self._init = None
        self._process.wait()


def scratch_bytes(settings: Settings) -> int:
    """The most that each of the two temporary folders may hold."""
    return settings.step_memory_bytes // 2


def _handle(pid: int) -> ProcessHandle:
    try:
        return ProcessHandle(pid)
    except OSError as failure:
        raise ProcessStartError(f"{NO_PROCESS_HANDLES}: {failure.strerror}") from None


def _limit(pid: int, which: int, value: int) -> None:
    _, hard = resource.prlimit(pid, which)
    if hard != resource.RLIM_INFINITY:
        value = min(value, hard)
    resource.prlimit(pid, which, (value, value))
