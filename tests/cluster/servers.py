"""The servers around a cluster, each a real one on loopback: PostgreSQL, S3 and git."""

import os
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import obstore
import psycopg
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.support.postgres import Postgres, free_port
from tests.support.sandboxes import git, make_folder
from tests.support.stack import SERVICES

TOP = Path(__file__).parents[2]


def tool(name):
    program = TOP / ".tools/bin" / name
    assert program.exists(), f"{name} is not installed. Run scripts/install-cluster-tools."
    return program


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def until(condition, what, seconds=120, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting until {what}."
        time.sleep(pause)
    return result


def accepts(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


class Process:
    """A program in a process group of its own, with no variables but the given ones, that logs to a file."""

    def __init__(self, log, command, env=None):
        self.log = Path(log)
        self._command = command
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.log.parent), **(env or {})}
        self._running = None

    def start(self):
        with self.log.open("ab") as log:
            self._running = subprocess.Popen(
                self._command,
                env=self.env,
                cwd=self.log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self

    def wait_until(self, condition):
        def holds():
            assert self._running.poll() is None, self.log.read_text()[-3000:]
            return condition()

        until(holds, f"{self.log.stem} is ready")
        return self

    def send(self, number):
        self._running.send_signal(number)

    def wait(self):
        return self._running.wait(120)

    def kill(self):
        if self._running is not None and self._running.poll() is None:
            os.killpg(self._running.pid, signal.SIGKILL)
            self._running.wait()


class Databases(Postgres):
    """PostgreSQL that syncs its commits, with the roles and databases that deploy/compose/databases.sql makes."""

    def __init__(self):
        super().__init__()
        self.data_folder = self._folder / "data"
        passwords = {f"{service.upper()}_PASSWORD": f"secret-{service}" for service in SERVICES}
        script = TOP / "deploy/compose/databases.sql"
        self.client("psql", "-v", "ON_ERROR_STOP=1", "-f", script, self.url("postgres"), env=passwords)

    def client(self, program, *arguments, **options):
        return run(self.programs / program, *arguments, **options)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c max_connections=300"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-w", "-o", options, "start")

    def url_of(self, service, database=None):
        return f"postgresql://takeback_{service}:secret-{service}@127.0.0.1:{self.port}/takeback_{database or service}"

    def rows(self, service, query, *values):
        with psycopg.connect(self.url_of(service)) as connection:
            return connection.execute(query, values).fetchall()


class S3:
    """SeaweedFS, with one key and one bucket."""

    KEY = "takeback"
    SECRET = "a-secret-for-tests"
    BUCKET = "takeback"

    def __init__(self, folder):
        folder.mkdir(parents=True)
        parts = ("master", "volume", "filer", "s3")
        ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
        self.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        self._master = f"127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"
        options = {
            **ports,
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "master.electionTimeout": "1s",
            "volume.max": 100,
            "s3": "true",
            "s3.port.iceberg": 0,
            "s3.localSocket": folder / "s3.sock",
            "filer.localSocket": folder / "filer.sock",
        }
        command = [tool("weed"), "server", *(f"-{name}={value}" for name, value in options.items())]
        keys = {"AWS_ACCESS_KEY_ID": self.KEY, "AWS_SECRET_ACCESS_KEY": self.SECRET}
        self.process = Process(folder / "s3.log", command, keys)
        self._port = ports["s3.port"]

    def start(self):
        self.process.start().wait_until(lambda: accepts("127.0.0.1", self._port))
        shell = (tool("weed"), "shell", f"-master={self._master}")
        run(*shell, input=f"s3.bucket.create -name {self.BUCKET}\n", env=self.process.env, timeout=120)
        self.process.wait_until(self._takes_writes)
        return self

    def settings(self, prefix):
        return {
            "content_url": f"s3://{self.BUCKET}/{prefix}",
            "s3_endpoint": self.endpoint,
            "s3_region": "us-east-1",
            "s3_access_key_id": self.KEY,
            "s3_secret_access_key": self.SECRET,
        }

    def store(self, prefix):
        config = {name.removeprefix("s3_"): value for name, value in self.settings(prefix).items()}
        return S3Store.from_url(config.pop("content_url"), config=config, client_options={"allow_http": True})

    def sizes(self, prefix):
        return {item["path"]: item["size"] for page in obstore.list(self.store(prefix)) for item in page}

    def _takes_writes(self):
        with suppress(BaseError, FileNotFoundError):
            return obstore.put(self.store("probe"), "probe", bytes(1 << 16))
        return None


class GitServer:
    def __init__(self, folder):
        folder.mkdir(parents=True)
        self.folder = folder
        port = free_port()
        self.host = f"127.0.0.1:{port}"
        options = ("--listen=127.0.0.1", f"--port={port}", f"--base-path={folder}", "--max-connections=0")
        command = ["git", "daemon", *options, "--export-all", "--enable=receive-pack"]
        self.process = Process(folder / "git.log", command).start().wait_until(lambda: accepts("127.0.0.1", port))

    def add(self, name, files):
        """Makes a repository, and returns its URL."""
        source = make_folder(self.folder / "sources" / name, files, repository=True)
        git(self.folder, "clone", "--quiet", "--bare", source, f"{name}.git")
        return f"git://{self.host}/{name}.git"

    def git(self, name, *arguments):
        return git(self.folder / f"{name}.git", *arguments)
