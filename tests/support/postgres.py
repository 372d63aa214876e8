"""A throwaway PostgreSQL server on loopback."""

import fcntl
import glob
import itertools
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg

# Below the ports that the kernel hands out, to servers that ask for any and to outgoing connections.
_PORTS = iter(range(20000, 32768))
# A process locks one byte of it for each port that it has taken.
_PORT_LOCKS = os.open(f"{tempfile.gettempdir()}/takeback-test-ports-{os.geteuid()}", os.O_RDWR | os.O_CREAT, 0o600)


def free_port():
    """No other test is given it for as long as this process lives, so a server can bind it later, and again."""
    for port in _PORTS:
        with socket.socket() as probe, suppress(OSError):
            fcntl.lockf(_PORT_LOCKS, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("No port is free.")


def programs_folder():
    if chosen := os.environ.get("POSTGRESQL_BIN"):
        return Path(chosen)
    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), key=lambda path: float(Path(path).parts[-3]))
    initdb = found[-1] if found else shutil.which("initdb")
    if initdb is None:
        raise RuntimeError("PostgreSQL is not installed. Run `make test`, which installs it.")
    return Path(initdb).resolve().parent


class Postgres:
    def __init__(self):
        self.port = free_port()
        self.programs = programs_folder()
        self._names = itertools.count()
        self._folder = Path(tempfile.mkdtemp(prefix="takeback-pg-"))
        self._as_user = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-w", "-o", f"{options} -c max_connections=300", "start")

    def stop(self):
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def destroy(self):
        self.stop()
        shutil.rmtree(self._folder)

    def url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """Creates an empty database, and returns its URL."""
        name = f"test_{next(self._names)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def dump(self, url):
        """A database as plain SQL, which any connection can run."""
        lines = self._run("pg_dump", "--no-owner", "--no-privileges", "--inserts", url).splitlines(keepends=True)
        return "".join(line for line in lines if not line.startswith(("\\restrict", "\\unrestrict")))

    def _run(self, program, *arguments):
        command = [self.programs / program, *arguments]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, check=False, **self._as_user)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout
