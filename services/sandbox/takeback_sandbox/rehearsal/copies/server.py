"""A PostgreSQL server and its tools in namespaces of their own: no network, no root, and only the data folder."""

from __future__ import annotations

import os
import resource
import select
import socket
import stat
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlencode

from takeback_sandbox.databases.output import brief
from takeback_sandbox.databases.postgres.connection import PostgresConnection
from takeback_sandbox.entries import Scope
from takeback_sandbox.files.mount import Mount, ReadOnlyMount
from takeback_sandbox.process.confinement import Confinement, explaining_failure
from takeback_sandbox.process.launcher import LaunchedProcess
from takeback_sandbox.process.limits import kernel_limits
from takeback_sandbox.process.mounts import SYSTEM_PATH
from takeback_sandbox.process.namespaces import Launch
from takeback_sandbox.process.streams import CommandEnds
from takeback_sandbox.rehearsal.copies.programs import ServerPrograms
from takeback_sandbox.settings import Settings
from takeback_shared.errors import FailedPreconditionError, ResourceExhaustedError, TakebackError
from takeback_shared.reasons import Reason
from takeback_shared.system.disk_space import is_full

ADMINISTRATOR = "takeback_rehearsal"
DATA = "data"
SOCKET_NAME = ".s.PGSQL.5432"
SOCKET_FOLDER = "/tmp"
_TOP = Path("/rehearsal")
_POLL_SECONDS = 0.005
_LONGEST_COMMAND_SECONDS = 86400
_SERVER_SETTINGS = {
    "listen_addresses": "",
    "port": "5432",
    "unix_socket_directories": SOCKET_FOLDER,
    # The data folder is thrown away after any crash, and a log is only ever replayed onto a whole base.
    "fsync": "off",
    "full_page_writes": "off",
    "restart_after_crash": "off",
    "wal_init_zero": "off",
    "wal_recycle": "off",
    # It would write to tables that no step has touched.
    "autovacuum": "off",
    "log_min_messages": "fatal",
    "log_min_error_statement": "panic",
}
# They hold whatever a plan has set for the database.
_ADMINISTRATORS_SETTINGS = {
    "search_path": "pg_catalog",
    "default_transaction_isolation": "read\\ committed",
    "default_transaction_read_only": "off",
    "synchronous_commit": "on",
    "statement_timeout": "0",
    "lock_timeout": "500ms",
    "idle_in_transaction_session_timeout": "0",
    "idle_session_timeout": "0",
    "jit": "off",
}

Watch = Callable[[], None]
"""Is called now and then during long work, and raises to end it."""


def rehearsal_failed(problem: str, remedy: str = "Try again.") -> FailedPreconditionError:
    return FailedPreconditionError(Reason.REHEARSAL_FAILED, f"{problem}. {remedy}")


def socket_url(folder: int, role: str, database: str, options: str = "") -> str:
    """For a socket in the folder with this descriptor, whose real path may be too long for a socket's."""
    query = {"host": f"/proc/self/fd/{folder}", "hostaddr": "", "port": "5432", "options": options}
    return f"postgresql://?{urlencode(query | {'user': role, 'dbname': database}, quote_via=quote)}"


class Server:
    def __init__(self, settings: Settings, confinement: Confinement, programs: ServerPrograms, folder: Path) -> None:
        """The programs see `folder/files`. The rest of `folder` is the service's. Nothing runs yet."""
        self._programs = programs
        self._folder = folder
        self._limits = kernel_limits(settings, None, is_confined=True)
        self._limits[resource.RLIMIT_DATA] = (settings.step_memory_bytes, settings.step_memory_bytes)
        self._process: LaunchedProcess | None = None
        is_shown = programs.prefix.is_relative_to("/usr")
        read_only = () if is_shown else (ReadOnlyMount(programs.prefix, programs.prefix),)
        with ExitStack() as cleanup:
            self._sockets = os.open(folder, os.O_PATH | os.O_DIRECTORY)
            cleanup.callback(os.close, self._sockets)
            cleanup.callback(self._reap)
            self._namespaces = confinement.start_shared([Mount(folder / "files", _TOP, read_only, Scope())], [], None)
            cleanup.callback(self._namespaces.close)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, program: str, arguments: list[str], watch: Watch, stdin: int | None = None) -> None:
        """Runs one of PostgreSQL's tools to its end."""
        process = self._launch(program, arguments, stdin)
        try:
            while not _has_ended(process, 0.2):
                watch()
        except BaseException:
            self._namespaces.close()
            process.wait()
            raise
        if process.wait():
            raise self._failure(program)

    def start(self, settings: Mapping[str, str], watch: Watch) -> None:
        """Returns once it has replayed its log, and takes connections."""
        chosen = {**_SERVER_SETTINGS, **settings}
        if self._programs.major >= 18:
            chosen["io_method"] = "sync"
        self._process = self._launch("postgres", [f"--{name}={value}" for name, value in chosen.items()], None)
        status = self._folder / "files" / DATA / "postmaster.pid"
        while not _says_ready(status):
            if _has_ended(self._process, _POLL_SECONDS):
                raise self._failure("postgres")
            watch()
        self._hold_socket()

    def is_running(self) -> bool:
        return self._process is not None and not _has_ended(self._process, 0)

    def open_socket(self) -> socket.socket:
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(f"/proc/self/fd/{self._sockets}/{SOCKET_NAME}")
            on_failure.pop_all()
        return connection

    def url(self, role: str, database: str) -> str:
        """What is done through it is not recorded."""
        return socket_url(self._sockets, role, database)

    def administer(self, database: str) -> PostgresConnection:
        options = " ".join(f"-c {name}={value}" for name, value in _ADMINISTRATORS_SETTINGS.items())
        connection = PostgresConnection(socket_url(self._sockets, ADMINISTRATOR, database, options), threading.Event())
        connection.timeout = _LONGEST_COMMAND_SECONDS
        return connection

    def close(self) -> None:
        """Kills it."""
        self._cleanup.close()

    def _hold_socket(self) -> None:
        """A step that is the copy's superuser could later put a link to one of the machine's sockets in its place."""
        held = os.open(f"{self._namespaces.root}{SOCKET_FOLDER}/{SOCKET_NAME}", os.O_PATH | os.O_NOFOLLOW)
        link = self._folder / SOCKET_NAME
        self._cleanup.callback(os.close, held)
        if not stat.S_ISSOCK(os.fstat(held).st_mode):
            raise self._failure("postgres")
        link.symlink_to(f"/proc/self/fd/{held}")
        self._cleanup.callback(link.unlink, missing_ok=True)

    def _launch(self, program: str, arguments: list[str], stdin: int | None) -> LaunchedProcess:
        variables = {"PATH": SYSTEM_PATH, "PGDATA": str(_TOP / DATA), "PGHOST": SOCKET_FOLDER, "PGUSER": ADMINISTRATOR}
        output = os.open(self._output_of(program), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        stdin = os.open(os.devnull, os.O_RDONLY) if stdin is None else os.dup(stdin)
        with closing(CommandEnds(stdin, output, output, is_terminal=False)) as ends, explaining_failure():
            argv = tuple(map(os.fsencode, [str(self._programs.folder / program), *arguments]))
            environment = {name.encode(): value.encode() for name, value in variables.items()}
            return self._namespaces.launch(Launch(argv, environment, self._limits, ends, network=False))

    def _reap(self) -> None:
        if self._process is not None:
            self._process.wait()
        self._process = None

    def _output_of(self, program: str) -> Path:
        return self._folder / f"{program}.log"

    def _failure(self, program: str) -> TakebackError:
        with self._output_of(program).open(errors="replace") as output:
            said = output.read(4096)
        if is_full(self._folder) or "No space left on device" in said:
            return ResourceExhaustedError(
                Reason.DISK_FULL, "The disk of the rehearsal copy is full. Free some space, then try again."
            )
        return rehearsal_failed(
            f"The rehearsal copy's {program} failed: {brief(said, 600).rstrip('.') or 'it was killed'}",
            "Fix that, then try again.",
        )


def _has_ended(process: LaunchedProcess, seconds: float) -> bool:
    ended = select.poll()
    ended.register(process, select.POLLIN)
    return bool(ended.poll(seconds * 1000))


def _says_ready(status: Path) -> bool:
    with suppress(FileNotFoundError):
        return status.read_bytes().split()[-1:] == [b"ready"]
    return False
