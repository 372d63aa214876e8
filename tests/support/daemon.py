"""A real daemon process in a temporary home, and the installed command to talk to it.

    with Daemon(tmp_path / "home") as daemon:
        daemon.start(TAKEBACK_FAULT="sandbox.apply:2")   # optional: any command starts one without it
        plan = daemon.json("plan", "open", "app")
        daemon.wait_until_dead()

A command or a `daemon.client()` that finds the daemon dead starts it again, and repeats its call. To see the
failure instead, use `daemon.stub(...)`, which only connects.
"""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

from takeback_client import Client
from takeback_client.daemon import ensure_daemon, find_daemon, stop_daemon
from takeback_client.home import Home, socket_address
from takeback_shared.call_metadata import USER_KEY
from takeback_shared.rpc.channels import connect
from takeback_shared.system.processes import ProcessHandle
from tests.support.cli import with_json_format

COMMAND = Path(sys.executable).with_name("takeback")


def mounts_under(folder):
    """Mount points inside a folder, the deepest first."""
    fields = (line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    points = (re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field) for field in fields)
    return sorted((point for point in points if point.startswith(os.fsencode(folder) + b"/")), reverse=True)


class Daemon:
    def __init__(self, home, **environment):
        """`environment` goes to every command, and so to every daemon that one starts."""
        self.home = Home.find(home)
        self.environment = {**os.environ, "TAKEBACK_HOME": str(home), **environment}
        self._to_close = []
        self._run_folder = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def pid(self):
        """None if no daemon runs."""
        running = find_daemon(self.home)
        return running and running.pid

    @property
    def log(self):
        return self.home.log.read_text(errors="replace")

    def start(self, **environment):
        """Starts a daemon with further variables, which the next one does not get."""
        assert self.pid is None, "a daemon is already running"
        ensure_daemon(self.home, {**self.environment, **environment})
        return self

    def stop(self):
        stop_daemon(self.home)

    def kill(self):
        """kill -9, and waits until the process is gone."""
        pid = self.pid
        os.kill(pid, signal.SIGKILL)
        self._wait_for(pid, 30)

    def restart(self, **environment):
        self.stop()
        return self.start(**environment)

    def wait_until_dead(self, seconds=30):
        if pid := self.pid:
            self._wait_for(pid, seconds)

    def run(self, *arguments, status=0, **options):
        """Runs the installed command, and checks its exit status unless `status` is None. Output is text."""
        options = {"env": self.environment, "stdin": subprocess.DEVNULL, "errors": "surrogateescape", **options}
        done = subprocess.run([COMMAND, *arguments], capture_output=True, check=False, **options)
        assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *arguments, **options):
        """Runs the installed command with `--format json`, and returns what it printed."""
        return json.loads(self.run(*with_json_format(arguments), **options).stdout)

    def client(self):
        self._to_close.append(Client(home=self.home.path))
        return self._to_close[-1]

    def stub(self, kind):
        """A generated stub class on a plain channel, which never starts a daemon."""
        if self._run_folder is None:
            self._run_folder = self.home.open_run_folder()
        service = kind.__module__.split(".")[1]
        self._to_close.append(connect(service, socket_address(self._run_folder, service), ((USER_KEY, b"tester"),)))
        return kind(self._to_close[-1])

    def close(self):
        """Leaves no process and no mount."""
        while self._to_close:
            self._to_close.pop().close()
        if self._run_folder is not None:
            os.close(self._run_folder)
            self._run_folder = None
        self.stop()
        for point in mounts_under(self.home.path):
            subprocess.run(["umount", "--lazy", point], check=True)

    @staticmethod
    def _wait_for(pid, seconds):
        with suppress(ProcessLookupError), closing(ProcessHandle(pid)) as process:
            assert process.wait(seconds), "the daemon is still running"
