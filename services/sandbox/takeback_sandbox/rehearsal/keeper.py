"""Starts a plan's server when it is needed, brings the rehearsal's files up to date with it, and stops it."""

from __future__ import annotations

import errno
import os
import shutil
import threading
import time
from contextlib import closing

from takeback_sandbox.databases.engine import DiskFullError, StatementError
from takeback_sandbox.databases.output import brief
from takeback_sandbox.rehearsal.additions import Additions
from takeback_sandbox.rehearsal.copies.running import CopyMachinery, RunningCopy
from takeback_sandbox.rehearsal.copies.server import rehearsal_failed
from takeback_sandbox.rehearsal.recorded_copy import RecordedCopy, start_copy
from takeback_sandbox.rehearsal.state import RehearsalFiles
from takeback_shared.errors import CancelledError, TakebackError
from takeback_shared.reasons import Reason
from takeback_shared.system.disk_space import is_full

# A server that cannot make the next file of its log removes what it had of that, and ends.
_LEAST_ROOM_BYTES = 32 << 20
_NO_SPACE = os.strerror(errno.ENOSPC)


class ServerKeeper:
    """The files are the truth. The server is a cache of them, but for what has happened since its last cut."""

    def __init__(self, machinery: CopyMachinery, files: RehearsalFiles) -> None:
        self.lock = threading.RLock()
        """Is held while the server starts or stops, and while the files change."""
        self.interrupted = threading.Event()
        self._machinery = machinery
        self._files = files
        self._running: RecordedCopy | None = None
        self._is_closed = False
        self._failure: TakebackError | None = None

    def running(self) -> RecordedCopy:
        with self.lock:
            self.require_sound()
            self._watch()
            if self._running is not None and self._running.is_idle and not self._running.copy.server.is_running():
                self.stop()
            if self._running is None:
                try:
                    self._running = self.start_recorded()
                except StatementError as failure:
                    raise rehearsal_failed(
                        f"The rehearsal copy cannot be used: {brief(str(failure), 400)}"
                    ) from failure
            self._running.last_used = time.monotonic()
            return self._running

    def start_recorded(self) -> RecordedCopy:
        """One beside the plan's own, which the caller closes."""
        return RecordedCopy(self._machinery, self._files, self._watch)

    def start_throwaway(self) -> RunningCopy:
        return start_copy(self._machinery, self._files, self._watch)

    def settle(self) -> None:
        """Raises `CommitUnderWayError`. Any other failure is kept for `require_sound`."""
        with self.lock:
            running = self._running
            if running is None or not running.may_have_changed:
                return
            try:
                with closing(Additions(self._files.folder / "additions")) as additions:
                    if not running.recorder.failure:
                        running.cut(additions)
                    if not running.recorder.failure:
                        self._files.write(additions.edits, additions)
                        return
                cause = running.recorder.failure
            except DiskFullError:
                cause = _NO_SPACE
            except (StatementError, TakebackError, OSError) as failure:
                cause = str(failure)
            self._fail(self._explain(cause, is_running=running.copy.server.is_running()))

    def take_left_out(self) -> list[str]:
        with self.lock:
            if self._running is None:
                return []
            with self._running.recorder.lock:
                left_out = sorted(self._running.recorder.left_out)
                self._running.recorder.left_out.clear()
            return left_out

    def require_sound(self) -> None:
        """A failure stays, so that nothing is ever taken to have been kept. The workspace has to be reset."""
        if self._failure is not None:
            raise self._failure

    @property
    def has_uncut_work(self) -> bool:
        return self._running is not None and self._running.recorder.has_writes

    def discard_uncut_work(self) -> None:
        with self.lock:
            running = self._running
            if running is None:
                return
            with running.recorder.lock:
                is_clean = running.recorder.wait_for_commits(0) and not running.recorder.has_writes
                is_clean = is_clean and not running.recorder.failure
            if not is_clean:
                self.stop()

    def stop(self) -> None:
        """All that no cut has taken is lost."""
        with self.lock:
            running = self._running
            self._running = None
            if running is not None:
                running.close()

    def stop_if_idle(self, seconds: float) -> None:
        if not self.lock.acquire(blocking=False):
            return
        try:
            running = self._running
            if running is not None and running.is_idle and time.monotonic() - running.last_used > seconds:
                self.stop()
        finally:
            self.lock.release()

    def close(self) -> None:
        self._is_closed = True
        self.interrupted.set()
        self.stop()

    def _explain(self, cause: str, *, is_running: bool) -> str:
        folder = self._machinery.scratch
        if _NO_SPACE in cause or shutil.disk_usage(folder).free < _LEAST_ROOM_BYTES or is_full(folder):
            return f"it has filled the disk that holds {folder}"
        return cause if is_running else f"its server has ended ({cause})"

    def _fail(self, cause: str) -> None:
        self.stop()
        self._failure = rehearsal_failed(
            f"What was done on the rehearsal copy cannot be kept: {brief(cause, 400).rstrip('.')}",
            "Fix that, and run it again from the last checkpoint.",
        )
        self._files.mark_unsound()

    def _watch(self) -> None:
        if self._is_closed:
            raise CancelledError(Reason.CANCELLED, "The rehearsal copy has been closed.")
