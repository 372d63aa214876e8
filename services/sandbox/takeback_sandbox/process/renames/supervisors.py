"""The service's end of the supervisors."""

from __future__ import annotations

import fcntl
import os
import socket
import threading
import time
from pathlib import Path

import takeback_sandbox
from takeback_sandbox.host.helper_process import HelperProcess
from takeback_sandbox.process.renames import main
from takeback_sandbox.process.renames.supervisor import CopyUpLock
from takeback_shared.errors import UnavailableError
from takeback_shared.reasons import Reason

_PATIENCE_SECONDS = 10


class RenameSupervisors:
    def __init__(self, lock_file: Path) -> None:
        packages = str(Path(takeback_sandbox.__file__).parents[1])
        program = f"import sys; sys.path.append({packages!r}); from {main.__name__} import main; main()"
        self._process = HelperProcess("-S", "-c", program)
        self._lock = threading.Lock()
        self._lock_file = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o600)
        self._wait_for_predecessors(lock_file)

    def start(self, process_folder: int, namespaces_tag: int) -> socket.socket:
        """Starts one in a process's namespaces. Returns the socket on which it expects a command's listener."""
        link, theirs = socket.socketpair()
        with theirs, self._lock:
            descriptors = [self._lock_file, process_folder, theirs.fileno()]
            socket.send_fds(self._process.control(), [b"%d" % namespaces_tag], descriptors)
        return link

    def wait_until_idle(self, namespaces_tag: int) -> None:
        """A copy-up goes on for a moment after its caller is killed. Call this before reading or writing the files."""
        with CopyUpLock(self._lock_file, namespaces_tag).held():
            pass

    def is_idle(self, namespaces_tag: int) -> bool:
        return CopyUpLock(self._lock_file, namespaces_tag).is_free()

    def close(self) -> None:
        with self._lock:
            self._process.stop()
        os.close(self._lock_file)

    def _wait_for_predecessors(self, lock_file: Path) -> None:
        """A supervisor lasts as long as its command. The kernel would let a user mount an overlay that is in use."""
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                fcntl.lockf(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > give_up:
                    os.close(self._lock_file)
                    raise UnavailableError(
                        Reason.WORKSPACE_BUSY,
                        f"Commands of an earlier sandbox service still run, and hold {lock_file}. End them.",
                    ) from None
                time.sleep(0.02)
        fcntl.lockf(self._lock_file, fcntl.LOCK_UN)
