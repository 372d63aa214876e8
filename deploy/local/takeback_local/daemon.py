"""The local daemon: the four services in one process, each with its own server, socket and SQLite file."""

from __future__ import annotations

import gc
import json
import logging
import os
import re
from contextlib import ExitStack, closing
from pathlib import Path

from sqlalchemy import URL

from takeback_client.daemon import DaemonInfo, stamp
from takeback_client.home import SERVICES, Home, socket_address
from takeback_client.version import VERSION
from takeback_local.hosting import StopSignal, explained_database_failures, service_app, tune_interpreter
from takeback_shared.db.database import Database
from takeback_shared.db.migrations import is_current
from takeback_shared.errors import TakebackError
from takeback_shared.telemetry.logs import start_logging

log = logging.getLogger(__name__)
_WATCH_SECONDS = 0.5
_DRAIN_SECONDS = 1
_PLAIN_SOCKET_PATH = re.compile(r"[A-Za-z0-9/._-]{1,107}")


def run_daemon(path: str, lock: int) -> int:
    """Serves until it is asked to stop. `lock` is the home's lock, already held, and kept until the process ends."""
    os.set_inheritable(lock, False)
    os.chdir("/")
    home = Home(Path(path))
    start_logging(SERVICES, "text", "info")
    stopping = StopSignal()
    try:
        with ExitStack() as running:
            run_folder = home.open_run_folder()
            _import_services()
            _refuse_newer_data(home)
            for service in SERVICES:
                _start_service(service, home, run_folder, running)
            tune_interpreter()
            _write_record(home, run_folder)
            # The record goes first, so that a client which comes now waits for the lock instead of calling.
            running.callback(home.record.unlink, missing_ok=True)
            log.info("Takeback %s serves %s as process %d", VERSION, home.path, os.getpid())
            while not stopping.wait(_WATCH_SECONDS):
                _exit_if_home_is_gone(home, lock)
    except Exception as failure:
        # The client that started the daemon shows the log's last line.
        if not isinstance(failure, TakebackError):
            log.exception("The daemon failed")
        print(str(failure).partition("\n")[0] or type(failure).__name__, flush=True)
        return 1
    log.info("Stopped")
    return 0


def _import_services() -> None:
    """Garbage is collected from here on, but never among what the imports made."""
    for service in SERVICES:
        service_app(service)
    gc.freeze()
    gc.enable()


def _database_url(home: Home, service: str) -> URL:
    return URL.create("sqlite", database=str(home.path / "databases" / f"{service}.db"))


def _refuse_newer_data(home: Home) -> None:
    """A service migrates, tidies and finishes work as it starts, so none may start while another's data is newer."""
    for service in SERVICES:
        url = _database_url(home, service)
        if os.path.exists(str(url.database)):
            with explained_database_failures(), closing(Database(url.render_as_string())) as database:
                is_current(database, service_app(service).MIGRATIONS)


def _start_service(service: str, home: Home, run_folder: int, running: ExitStack) -> None:
    app = service_app(service)
    (home.path / service).mkdir(mode=0o700, exist_ok=True)
    settings = app.Settings.load(**_fixed_settings(service, home, run_folder))
    with explained_database_failures():
        started = app.start(settings)
    running.callback(started.stop)


def _fixed_settings(service: str, home: Home, run_folder: int) -> dict[str, object]:
    """The settings that the daemon does not take from the environment."""
    settings: dict[str, object] = {
        "listen": socket_address(run_folder, service),
        "database_url": _database_url(home, service).render_as_string(),
        "data_dir": home.path / service,
        "checkpoint_address": socket_address(run_folder, "checkpoint"),
        "invariant_address": socket_address(run_folder, "invariant"),
        "sandbox_address": socket_address(run_folder, "sandbox"),
        # The shell that started the daemon may be set up for a cluster.
        "sandbox_replica_address": "",
        "token_keys_file": "",
        "tls_client_ca_file": "",
        "health_listen": "",
        "shutdown_delay_seconds": 0,
    }
    if service == "plan":
        # Someone waits for the stop, and a step that it cuts short runs again after the next start.
        settings["drain_seconds"] = _DRAIN_SECONDS
    if service == "sandbox":
        settings["private_dirs"] = [home.path]
    return settings


def _write_record(home: Home, run_folder: int) -> None:
    """Tells clients that the daemon is ready, and where its services are."""
    addresses = {service: _address_for_clients(service, home, run_folder) for service in SERVICES}
    record = DaemonInfo(os.getpid(), VERSION, addresses, __file__, stamp(__file__))
    partial = home.record.with_suffix(".partial")
    partial.write_text(json.dumps(record._asdict()))
    partial.replace(home.record)


def _address_for_clients(service: str, home: Home, run_folder: int) -> str:
    """The socket's own path if an address can hold that, or else a path through this process's open folder."""
    path = f"{home.run}/{service}.sock"
    if _PLAIN_SOCKET_PATH.fullmatch(path):
        return f"unix:{path}"
    return socket_address(run_folder, service, os.getpid())


def _exit_if_home_is_gone(home: Home, lock: int) -> None:
    if os.fstat(lock).st_nlink == 0:
        # Another daemon may own these paths by now, so nothing may be tidied up.
        log.error("%s was deleted", home.lock)
        os._exit(1)
