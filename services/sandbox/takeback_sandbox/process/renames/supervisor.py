"""Answers one command's calls. It never makes one for the command, so it can allow nothing that the kernel refuses."""

from __future__ import annotations

import fcntl
import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from takeback_sandbox.process.renames.copy_up import CopyUp
from takeback_sandbox.process.renames.links import prepare_for_linking
from takeback_sandbox.process.renames.listener import WORKING_FOLDER, Call, Listener, PathArgument
from takeback_sandbox.process.renames.occupants import Processes
from takeback_sandbox.process.renames.relocation import Relocation
from takeback_sandbox.process.renames.system import is_on_overlay, read_path

_OWN_PROCESS = b"/proc/self/"


class CopyUpLock(NamedTuple):
    """One byte of a file, which stands for one set of namespaces."""

    file: int
    offset: int

    @contextmanager
    def held(self) -> Iterator[None]:
        fcntl.lockf(self.file, fcntl.LOCK_EX, 1, self.offset)
        try:
            yield
        finally:
            fcntl.lockf(self.file, fcntl.LOCK_UN, 1, self.offset)

    def is_free(self) -> bool:
        try:
            fcntl.lockf(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self.offset)
        except BlockingIOError:
            return False
        fcntl.lockf(self.file, fcntl.LOCK_UN, 1, self.offset)
        return True


class Supervisor:
    """It must be in the command's mount namespace, where no path or symlink leads out of the sandbox."""

    def __init__(self, listener: Listener, processes: Processes, lock: CopyUpLock) -> None:
        self._listener = listener
        self._processes = processes
        self._lock = lock
        self._started = time.time_ns()

    def run(self) -> None:
        """Returns when all the command's processes have ended."""
        for call in self._listener.calls():
            # After any failure the kernel has the last word: what is wrong with the call, or EXDEV.
            with suppress(OSError):
                self._prepare(call, call.source, call.target)
                if call.is_exchange:
                    self._prepare(call, call.target, call.source)
            self._listener.let_go_on(call)

    def _prepare(self, call: Call, source: PathArgument, target: PathArgument) -> None:
        path = _in_proc(call.thread, source)
        status = os.lstat(path, dir_fd=self._processes.folder)
        above, name = os.path.split(path)
        if name in (b".", b"..") or not self._may_need_help(call, status):
            return
        with ExitStack() as stack:
            parent = os.open(above, os.O_PATH | os.O_DIRECTORY, dir_fd=self._processes.folder)
            stack.callback(os.close, parent)
            new_parent = os.stat(os.path.dirname(_in_proc(call.thread, target)), dir_fd=self._processes.folder)
            if not is_on_overlay(parent) or new_parent.st_dev != os.fstat(parent).st_dev:
                return
            stack.enter_context(self._lock.held())
            # Otherwise the service may be reading the files, and the thread's id may be another's.
            self._raise_unless_waiting(call)
            if call.is_link:
                prepare_for_linking(parent, name)
            else:
                self._copy_up(call, parent, name)

    def _may_need_help(self, call: Call, source: os.stat_result) -> bool:
        if stat.S_ISDIR(source.st_mode):
            return not call.is_link and not self._was_made_by_command(source)
        return call.is_link and source.st_nlink == 1

    def _raise_unless_waiting(self, call: Call) -> None:
        if not self._listener.is_waiting(call):
            raise ProcessLookupError

    def _was_made_by_command(self, folder: os.stat_result) -> bool:
        """A folder of the base never changes, and one that is in both layers has a link count of 1."""
        return folder.st_nlink > 1 and folder.st_ctime_ns > self._started

    def _copy_up(self, call: Call, parent: int, name: bytes) -> None:
        def relocate() -> None:
            with suppress(OSError):  # As in `run`.
                Relocation(copy_up, call, self._listener, self._processes).run()

        copy_up = CopyUp(parent, name, lambda: self._raise_unless_waiting(call))
        if copy_up.folders:
            copy_up.copy_files()
            tracer = threading.Thread(target=relocate)
            tracer.start()
            tracer.join()


def _in_proc(thread: int, argument: PathArgument) -> bytes:
    """The path from /proc to what a thread means by one of its own."""
    path = read_path(thread, argument.address).rstrip(b"/")
    if path.startswith(_OWN_PROCESS):
        return b"%d/%b" % (thread, path.removeprefix(_OWN_PROCESS))
    if path.startswith(b"/"):
        return b"%d/root%b" % (thread, path)
    if argument.folder == WORKING_FOLDER:
        return b"%d/cwd/%b" % (thread, path or b".")
    return b"%d/fd/%d/%b" % (thread, argument.folder, path or b".")
