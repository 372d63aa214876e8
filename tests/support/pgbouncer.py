"""A throwaway PgBouncer on loopback, in transaction mode."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.postgres import free_port


class PgBouncer:
    def __init__(self, postgres, pool_size, query_wait_timeout=120):
        self._postgres = postgres
        self._port = free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="takeback-pgbouncer-"))
        self._folder.chmod(0o755)
        settings = self._folder / "pgbouncer.ini"
        lines = [
            "[databases]",
            f"* = host=127.0.0.1 port={postgres.port} user=postgres",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self._port}",
            "unix_socket_dir =",
            "auth_type = any",
            "pool_mode = transaction",
            f"default_pool_size = {pool_size}",
            f"query_wait_timeout = {query_wait_timeout}",
        ]
        settings.write_text("\n".join(lines))
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        as_user = ["--user", "nobody"] if os.geteuid() == 0 else []
        self._process = subprocess.Popen([program, "--quiet", *as_user, settings])
        while not self._listens():
            assert self._process.poll() is None, "PgBouncer did not start"
            time.sleep(0.01)

    def url(self, direct):
        return direct.replace(f":{self._postgres.port}/", f":{self._port}/")

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0
