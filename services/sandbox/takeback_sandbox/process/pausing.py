"""Stops and continues a live workspace's processes by signals, in an order that a shell with job control cannot notice.

A parent learns that its child has stopped only if it runs meanwhile. So parents stop first, and go on last.
"""

from __future__ import annotations

import signal
import time

from takeback_sandbox.process.namespaces import BubblewrapNamespaces
from takeback_shared.errors import UnavailableError
from takeback_shared.reasons import Reason

PATIENCE_SECONDS = 10


class SignalPause:
    def __init__(self, namespaces: BubblewrapNamespaces) -> None:
        self._namespaces = namespaces
        self._procfs = namespaces.procfs
        self._stopped: list[int] = []
        """In the order in which they were stopped. One that was stopped already, as by Ctrl-Z, is not among them."""

    def pause(self) -> None:
        """Returns once no thread can write. If it raises, all run again."""
        try:
            self._stop_all()
            if self._namespaces.wait_for_copy_up():
                self._stop_all()  # Those that a supervisor held only seemed to be stopped.
        except BaseException:
            self.resume()
            raise

    def resume(self) -> None:
        while self._stopped:
            self._procfs.signal(self._stopped.pop(), signal.SIGCONT)

    def _stop_all(self) -> None:
        give_up = time.monotonic() + PATIENCE_SECONDS
        while generation := self._eldest_running():
            for pid in generation:
                self._stop(pid)
            for pid in generation:
                self._wait_until_stopped(pid, give_up)

    def _stop(self, pid: int) -> None:
        # In this order, since one that stops between the two looks then shows in the second.
        if not self._procfs.is_about_to_stop(pid) and not self._procfs.is_stopped(pid):
            self._procfs.signal(pid, signal.SIGSTOP)
            if pid not in self._stopped:
                self._stopped.append(pid)

    def _eldest_running(self) -> list[int]:
        """Those that can run, and whose parents cannot. It lists them anew, since they may have forked."""
        while True:
            listed = self._procfs.pids()
            processes = self._namespaces.commands_processes()
            running = {each.pid: each.parent_pid for each in processes if not self._procfs.is_stopped(each.pid)}
            if running:
                return [pid for pid, parent_pid in running.items() if parent_pid not in running]
            # One may have forked and ended while the others were looked at.
            if self._procfs.pids() <= listed:
                return []

    def _wait_until_stopped(self, pid: int, give_up: float) -> None:
        while True:
            if time.monotonic() > give_up:
                raise not_paused(f"Process {pid}")
            if self._procfs.is_stopped(pid):
                return
            time.sleep(0.0001)
            self._stop(pid)  # Another process may have continued it.


def not_paused(process: str) -> UnavailableError:
    return UnavailableError(
        Reason.WORKSPACE_BUSY,
        f"{process} in the sandbox could not be paused within {PATIENCE_SECONDS} s, so its files cannot be "
        "checkpointed. Try again, or stop the step that started it.",
    )
