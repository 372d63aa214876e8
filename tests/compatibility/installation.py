"""Takeback with its data and its resources in one folder, which can be archived and brought back."""

import fcntl
import os
import shutil
import subprocess
import tarfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg
import pytest

from tests.plan.llm.provider import Provider
from tests.support.cli import Cli, point_at
from tests.support.daemon import Daemon
from tests.support.stack import SERVICES, Stack

RELEASES = Path(__file__).with_name("releases")
KINDS = ("sqlite", "postgresql")
# Stored data names its resources by their absolute paths, so every archive is made and opened here.
TOP = Path("/tmp/takeback-release")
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

    def start(self):
        if self.daemon:
            self.daemon.start()
        else:
            point_at(self._stack.start(), self._patch)

    def database_url(self, service):
        return f"sqlite:///{TOP}/home/databases/{service}.db" if self.daemon else self._stack.database_url(service)

    def archive(self, path):
        """Stops the services, and stores all that they and the resources hold."""
        self.daemon.close() if self.daemon else self._stack.stop()
        for service in () if self.daemon else SERVICES:
            (TOP / f"{service}.sql").write_text(self._postgres.dump(self.database_url(service)))

        def kept(member):
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            return None if member.name.removeprefix("./") in _NOT_KEPT else member

        with tarfile.open(path, "w:xz", format=tarfile.GNU_FORMAT) as archive:
            archive.add(TOP, ".", filter=kept)

    def _restored_database(self, service):
        url, dump = self._postgres.new_database(), TOP / f"{service}.sql"
        if dump.exists():
            with psycopg.connect(url) as connection:
                connection.execute(dump.read_bytes())
        return url


@contextmanager
def installation(postgres, archive=None):
    """An empty one, or the one in an archive. Its services are not yet started."""
    with ExitStack() as cleanup:
        turn = os.open(TOP.parent, os.O_RDONLY)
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
