"""Takeback with its data and its resources in one folder, which can be archived and brought back."""

import fcntl
import os
import shutil
import subprocess
import tarfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psycopg
import pytest

from takeback_shared.db.database import Database
from tests.plan.llm.provider import Provider
from tests.support.cli import Cli, point_at
from tests.support.daemon import Daemon
from tests.support.stack import SERVICES, Stack

RELEASES = Path(__file__).with_name("releases")
KINDS = ("sqlite", "postgresql")
# Stored data names its resources by their absolute paths, so every archive is made and opened here.
TOP = Path("/tmp/takeback-release")
_TURN = TOP.with_suffix(".lock")
# No release promises to read these again. Without the marker, the sandbox service behaves as after a reboot.
_NOT_KEPT = ("home/run", "home/daemon.log", "home/sandbox/boot-id", "home/sandbox/workspaces", "home/sandbox/cache")


class Installation:
    """Given a PostgreSQL server it is four services on that. Otherwise it is the local daemon."""

    def __init__(self, postgres, cleanup):
        self.cli = Cli()
        self._postgres = postgres
        self._patch = cleanup.enter_context(pytest.MonkeyPatch.context())
        self.provider = Provider()
        cleanup.callback(self.provider.close)
        for name, value in {**self.provider.environment, "TAKEBACK_HOME": str(TOP / "home")}.items():
            self._patch.setenv(name, value)
        self._patch.setenv("TAKEBACK_USER", "tester")
        self._patch.chdir(TOP)
        self.daemon = None if postgres else cleanup.enter_context(Daemon(TOP / "home"))
        self._stack = Stack(TOP / "home", self._restored_database)
        cleanup.callback(self._stack.close)
        self.shop = f"sqlite:///{TOP}/shop.db"
        if postgres:
            # The resource's URL is stored, so it leaves out what differs from run to run.
            self.shop = "postgresql://postgres@127.0.0.1/release_shop"
            self._patch.setenv("PGPORT", str(postgres.port))
            with psycopg.connect(postgres.url("postgres"), autocommit=True) as connection:
                connection.execute("DROP DATABASE IF EXISTS release_shop WITH (FORCE)")
                connection.execute("CREATE DATABASE release_shop")
            _load_dump("shop", self.shop)

    def in_shop(self, statement):
        """Runs a statement on the real database that is a resource."""
        with closing(Database(self.shop)) as database, database.write() as connection:
            result = connection.exec_driver_sql(statement)
            return [list(row) for row in result] if result.returns_rows else None

    def start(self):
        if self.daemon:
            self.daemon.start()
        else:
            point_at(self._stack.start(), self._patch)

    def database_url(self, service):
        return f"sqlite:///{TOP}/home/databases/{service}.db" if self.daemon else self._stack.database_url(service)

    def archive(self, path):
        """Stops the services, and stores all that they and the resources hold."""
        if self.daemon:
            self.daemon.close()
        else:
            self._stack.stop()
        if self._postgres:
            for name, url in {"shop": self.shop, **{each: self.database_url(each) for each in SERVICES}}.items():
                (TOP / f"{name}.sql").write_text(self._postgres.dump(url))

        def kept(member):
            member.uid = 0
            member.gid = 0
            member.uname = ""
            member.gname = ""
            return None if member.name.removeprefix("./") in _NOT_KEPT else member

        with tarfile.open(path, "w:xz", format=tarfile.GNU_FORMAT) as archive:
            archive.add(TOP, ".", filter=kept)

    def _restored_database(self, service):
        url = self._postgres.new_database()
        _load_dump(service, url)
        return url


def _load_dump(name, url):
    if (dump := TOP / f"{name}.sql").exists():
        with psycopg.connect(url) as connection:
            connection.execute(dump.read_bytes())


@contextmanager
def installation(postgres, archive=None):
    """An empty one, or the one in an archive. Its services are not yet started."""
    with ExitStack() as cleanup:
        _TURN.mkdir(exist_ok=True)
        turn = os.open(_TURN, os.O_RDONLY)
        cleanup.callback(os.close, turn)
        fcntl.flock(turn, fcntl.LOCK_EX)
        if TOP.exists():  # A run was killed.
            Daemon(TOP / "home").close()
            shutil.rmtree(TOP)
        TOP.mkdir(mode=0o755)
        cleanup.callback(shutil.rmtree, TOP)
        if archive:
            subprocess.run(["tar", "--extract", "--same-permissions", "--file", archive], cwd=TOP, check=True)
        yield Installation(postgres, cleanup)
