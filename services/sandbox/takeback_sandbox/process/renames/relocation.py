"""Replaces a copy-up's folders, and takes the processes that are in them along."""

from __future__ import annotations

from contextlib import ExitStack, suppress

from takeback_sandbox.process.renames.copy_up import CopyUp
from takeback_sandbox.process.renames.listener import Call, Listener
from takeback_sandbox.process.renames.occupants import FolderUse, Processes
from takeback_sandbox.process.renames.tracee import Tracee


class Relocation:
    def __init__(self, copy_up: CopyUp, call: Call, listener: Listener, processes: Processes) -> None:
        self._copy_up = copy_up
        self._folders = set(copy_up.folders.values())
        self._call = call
        self._listener = listener
        self._processes = processes
        self._caller = processes.process_of(call.thread)
        self._tracees: dict[int, Tracee] = {}
        self._release = ExitStack()

    def run(self) -> None:
        """If one of them cannot be traced, it raises OSError before any folder is replaced."""
        with self._release:
            for pid in self._processes.occupants(self._folders):
                with suppress(ProcessLookupError):
                    self._hold(pid)
            try:
                self._copy_up.replace_folders()
            finally:
                self._move_occupants()

    def _hold(self, pid: int) -> Tracee:
        """The caller is held by its call already."""
        if pid not in self._tracees:
            tracee = Tracee(self._call.thread if pid == self._caller else pid, self._processes)
            self._tracees[pid] = tracee
            self._release.callback(_let_go, tracee)
            if pid != self._caller:
                tracee.interrupt()
                tracee.wait_until_stopped()
        return self._tracees[pid]

    def _move_occupants(self) -> None:
        """One that was not held may fork meanwhile, so it looks again."""
        tried: set[int] = set()
        while stranded := self._stranded(tried):
            tried.update(stranded)
            for pid, uses in stranded.items():
                with suppress(OSError):  # It has ended, or else it finds its folder removed. The rest can be moved.
                    self._move(pid, uses)

    def _stranded(self, tried: set[int]) -> dict[int, list[FolderUse]]:
        occupants = self._processes.occupants(self._folders)
        removed = {pid: [use for use in uses if use.is_removed] for pid, uses in occupants.items()}
        return {pid: uses for pid, uses in removed.items() if uses and pid not in tried}

    def _move(self, pid: int, uses: list[FolderUse]) -> None:
        tracee = self._hold(pid)
        if pid == self._caller:
            tracee.interrupt()
            self._listener.restart(self._call)
        tracee.wait_until_stopped()
        tracee.use_anew(uses)


def _let_go(tracee: Tracee) -> None:
    with suppress(ProcessLookupError):
        tracee.let_go()
