"""One cgroup of the unified hierarchy, which this service has made or was given."""

from __future__ import annotations

import os
import select
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

CONTROLLERS = ("memory", "pids")
_EVENT_POLL_MS = 100


@dataclass(frozen=True)
class Cgroup:
    path: Path

    def make_child(self, name: str) -> Cgroup:
        child = Cgroup(self.path / name)
        child.path.mkdir()
        return child

    def controllers(self) -> list[str]:
        """Those that it has, of the ones that Takeback uses."""
        available = self._read("cgroup.controllers").split()
        return [name for name in CONTROLLERS if name in available]

    def pass_controllers_down(self) -> None:
        """The kernel refuses this while it holds a process of its own."""
        if controllers := self.controllers():
            self._write("cgroup.subtree_control", " ".join(f"+{name}" for name in controllers))

    def limit(self, memory_bytes: int, processes: int) -> None:
        """As far as it has the controllers. Beyond the memory, all its processes are killed."""
        controllers = self.controllers()
        if "memory" in controllers:
            self._write("memory.max", str(memory_bytes))
            self._write("memory.oom.group", "1")
            with suppress(FileNotFoundError):  # The kernel does not count swap.
                self._write("memory.swap.max", "0")
        if "pids" in controllers:
            self._write("pids.max", str(processes))

    def ran_out_of_memory(self) -> bool:
        return "memory" in self.controllers() and "oom_kill 0" not in self._read("memory.events").splitlines()

    def add(self, pid: int) -> None:
        self._write("cgroup.procs", str(pid))

    def open_entrance(self) -> int:
        """A process that writes `0` to this descriptor enters, by the rights of the one that opened it."""
        return os.open(self.path / "cgroup.procs", os.O_WRONLY)

    def freeze(self, seconds: float) -> bool:
        """Returns whether all its processes, and its children's, have stopped in that time."""
        self._write("cgroup.freeze", "1")
        return self._wait_for("frozen 1", seconds)

    def thaw(self) -> None:
        self._write("cgroup.freeze", "0")

    def remove(self) -> None:
        """With its children, and whatever still runs in them."""
        self._write("cgroup.kill", "1")
        self._wait_for("populated 0", float("inf"))
        for folder, _, _ in os.walk(self.path, topdown=False):
            os.rmdir(folder)

    def _wait_for(self, event: str, seconds: float) -> bool:
        started = time.monotonic()
        with open(self.path / "cgroup.events", "rb", buffering=0) as events:
            changes = select.poll()
            changes.register(events, select.POLLPRI)
            while event.encode() not in os.pread(events.fileno(), 4096, 0).splitlines():
                waited = time.monotonic() - started
                if waited > seconds:
                    return False
                # The kernel sends at most one notice in 10 ms, and most waits are far shorter.
                if waited < 0.01:
                    time.sleep(0.0001)
                else:
                    changes.poll(_EVENT_POLL_MS)
        return True

    def _read(self, name: str) -> str:
        return (self.path / name).read_text()

    def _write(self, name: str, text: str) -> None:
        descriptor = os.open(self.path / name, os.O_WRONLY)
        try:
            os.write(descriptor, text.encode())
        finally:
            os.close(descriptor)
