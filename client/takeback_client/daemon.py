"""Finds, starts and stops the local daemon."""

from __future__ import annotations

import fcntl
import json
import os
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from takeback_client.home import Home
from takeback_client.version import VERSION
from takeback_shared.errors import DeadlineExceededError, FailedPreconditionError, ResourceExhaustedError
from takeback_shared.reasons import Reason
from takeback_shared.system.disk_space import is_full

_START_SECONDS = 300
_STOP_SECONDS = 30
_POLL_SECONDS = 0.01
_MAX_LOG_BYTES = 10 << 20


class DaemonInfo(NamedTuple):
    """What a daemon writes about itself once it answers."""

    pid: int
    version: str
    addresses: dict[str, str]
    code_path: str
    code_stamp: str


def stamp(path: str) -> str:
    """Changes whenever the file is installed again or removed."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_ino}:{status.st_mtime_ns}"


def find_daemon(home: Home) -> DaemonInfo | None:
    """The daemon that answers for this home. One that is starting or stopping is waited for."""
    deadline = time.monotonic() + _START_SECONDS
    while _is_locked(home):
        with suppress(FileNotFoundError):
            record = json.loads(home.record.read_bytes())
            return DaemonInfo(*(record[field] for field in DaemonInfo._fields))
        if time.monotonic() > deadline:
            raise DeadlineExceededError(
                Reason.DAEMON_STUCK, f"The daemon has not answered in {_START_SECONDS} seconds. See {home.log}."
            )
        time.sleep(_POLL_SECONDS)
    return None


def ensure_daemon(home: Home, environment: Mapping[str, str] | None = None) -> DaemonInfo:
    """Returns the daemon, after starting one if there is none or if the package was upgraded under it."""
    running = find_daemon(home)
    if running and not _is_outdated(running):
        if is_paused(running):
            raise paused_error(running)
        return running
    _refuse_inside_a_sandbox(home)
    with _start_lock(home):
        running = find_daemon(home)
        if running and not _is_outdated(running):
            return running
        if running:
            _end(running.pid)
        return _start(home, environment)


def stop_daemon(home: Home) -> int | None:
    """Returns once the daemon has ended, with its process id. None if there was none."""
    if not _is_locked(home):
        return None
    with _start_lock(home):
        running = find_daemon(home)
        if running is None:
            return None
        _end(running.pid)
        return running.pid


def is_paused(daemon: DaemonInfo) -> bool:
    """Whether a signal has stopped it. It then holds its lock and its sockets, and answers nobody."""
    with suppress(OSError):  # It has just ended.
        return b"\nState:\tT" in Path(f"/proc/{daemon.pid}/status").read_bytes()
    return False


def paused_error(daemon: DaemonInfo) -> FailedPreconditionError:
    return FailedPreconditionError(
        Reason.DAEMON_PAUSED,
        f"The daemon, process {daemon.pid}, is paused by a signal such as SIGSTOP. "
        f"Let it go on with `kill -CONT {daemon.pid}`.",
    )


def _is_outdated(daemon: DaemonInfo) -> bool:
    # A newer daemon is kept, so that two installations that share a home do not replace each other's in turn.
    return stamp(daemon.code_path) != daemon.code_stamp or _release(daemon.version) < _release(VERSION)


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdigit()]


def _is_locked(home: Home) -> bool:
    try:
        with home.lock.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as failure:
        raise home.unusable(str(failure.strerror)) from None
    return False


@contextmanager
def _start_lock(home: Home) -> Iterator[None]:
    """Only one client at a time starts or stops the daemon."""
    os.close(home.open_run_folder())
    with (home.run / "start.lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _refuse_inside_a_sandbox(home: Home) -> None:
    """A daemon in there would start a second plan, whose Apply writes only to the first one's sandbox."""
    from takeback_shared.contracts.programs import CONVERSATIONS_FOLDER  # Imported late, as below.

    is_default = "TAKEBACK_HOME" not in os.environ and home == Home.find()
    if is_default and os.path.isdir(CONVERSATIONS_FOLDER):
        raise FailedPreconditionError(
            Reason.INSIDE_SANDBOX,
            "This is inside a sandbox, which cannot reach its own plan. Run `takeback` in another terminal. "
            "For a separate Takeback in here, set TAKEBACK_HOME.",
        )


def _start(home: Home, environment: Mapping[str, str] | None) -> DaemonInfo:
    import subprocess  # Imported late: most commands find a daemon running.

    # A dead daemon's record goes before the lock is taken, or another client would take it for the new one's.
    home.record.unlink(missing_ok=True)
    if home.log.exists() and home.log.stat().st_size > _MAX_LOG_BYTES:
        home.log.replace(home.log.with_suffix(".log.1"))
    with (
        open(home.lock, "ab", opener=_open_for_daemon) as lock,
        open(home.log, "ab", opener=_open_for_daemon) as log,
    ):
        logged_before = log.tell()
        # The daemon inherits the lock, so there is no moment at which it lives without holding it.
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(
            [sys.executable, "-P", "-m", "takeback_local", home.path, str(lock.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
            env=environment,
            start_new_session=True,
            check=False,
        )
    if started := find_daemon(home):
        return started
    if is_full(home.path):  # Then the log may lack the cause.
        raise _out_of_space(home)
    new_log = home.log.read_bytes()[logged_before:].decode(errors="replace")
    last_line = new_log.strip().rpartition("\n")[2]
    cause = last_line or "It was killed"
    raise FailedPreconditionError(
        Reason.DAEMON_FAILED, f"The daemon did not start. {cause.removesuffix('.')}. Its log is {home.log}."
    )


def _out_of_space(home: Home) -> ResourceExhaustedError:
    return ResourceExhaustedError(
        Reason.DISK_FULL, f"The daemon cannot start: the disk of {home.path} is full. Free some space, then try again."
    )


def _open_for_daemon(path: str, flags: int) -> int:
    """Never returns 0, 1 or 2. They are free if the caller closed them, and the daemon's own streams replace them."""
    descriptor = os.open(path, flags, 0o600)
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(descriptor)


def _end(pid: int) -> None:
    """Asks a daemon to stop, and kills it if it does not. Its next start finishes whatever that cut short."""
    from takeback_shared.system.processes import ProcessHandle  # Imported late: most commands stop no daemon.

    try:
        with suppress(ProcessLookupError), closing(ProcessHandle(pid)) as process:
            process.send_signal(signal.SIGTERM)
            process.send_signal(signal.SIGCONT)  # A paused process handles no other signal.
            if not process.wait(_STOP_SECONDS):
                process.send_signal(signal.SIGKILL)
                process.wait()
    except OSError as failure:
        raise FailedPreconditionError(
            Reason.DAEMON_STUCK, f"Cannot signal the daemon ({failure.strerror}). End it with `kill {pid}`."
        ) from None
