"""The real daemon, started again whenever it is killed. Each life is a fork with the modules loaded already."""

import fcntl
import multiprocessing.connection
import os
import signal
import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import grpc
from google.protobuf.message import Message

from takeback.sandbox.v1.resource_pb2 import CreateResourceRequest
from takeback.sandbox.v1.resource_pb2_grpc import ResourceServiceStub
from takeback_client.home import Home, socket_address
from takeback_local.daemon import run_daemon
from takeback_shared import errors, faults
from tests.support import plans
from tests.support.daemon import mounts_under
from tests.support.forks import fork_context

PATIENCE_SECONDS = 90
# Starting a process also collects the others' exit statuses, and each can be read only once.
_reaping = threading.Lock()
METHODS = {name: both[:2] for name, both in plans.METHODS.items()}
METHODS["CreateResource"] = ResourceServiceStub, CreateResourceRequest


class KilledError(Exception):
    """The daemon died before it answered."""


class MismatchError(AssertionError):
    """The system is not as the model says."""


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise MismatchError(f"Waited in vain for {what}")
        time.sleep(0.005)
    return result


def _live(home, log, environment, parent):
    def ask(point):
        with asking:
            parent.send(point)
            return parent.recv()

    def end_with_the_test():
        multiprocessing.parent_process().join()
        os._exit(1)

    asking = threading.Lock()
    threading.Thread(target=end_with_the_test, daemon=True).start()
    output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for descriptor in (1, 2):
        os.dup2(output, descriptor)
    os.environ.update(environment)
    faults.kill_when(ask)
    lock = os.open(home.lock, os.O_WRONLY | os.O_CREAT)
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    raise SystemExit(run_daemon(str(home.path), lock))


class Victim:
    """`trap` is asked at each fault point whether the daemon dies there. Subclasses may set one for each life."""

    def __init__(self, home, evidence):
        self.home = Home.find(home)
        self.log = evidence / "daemon.log"
        self.trap = lambda _point: False
        self.kills = []
        """The point of each kill. None where it came from outside."""
        self.while_dead = []
        """Each is called after every kill, before the next life begins."""
        self.failure = None
        self._temporary = evidence / "tmp"
        self._temporary.mkdir(parents=True)
        self._run_folder = self.home.open_run_folder()
        self._process = None
        self._channels = None
        self._changing = threading.RLock()
        self._stopping = False
        self._keeper = threading.Thread(target=self._keep_alive, daemon=True)

    def __enter__(self):
        self._keeper.start()
        return self

    def __exit__(self, *_):
        self.stop()
        os.close(self._run_folder)
        for point in mounts_under(self.home.path):
            os.spawnlp(os.P_WAIT, "umount", "umount", "--lazy", point)

    def born(self):
        """Called as each life begins."""

    def excuses(self, since):
        """Whether a daemon that was started at that time had a reason to give up."""
        return False

    def call(self, method, **fields):
        """One try of any RPC. A stream comes back as a list."""
        stub, request = METHODS[method]
        channels = wait_for(self._answering, "the daemon to start")
        service = stub.__module__.split(".")[1]
        try:
            reply = getattr(stub(channels[service]), method)(request(**fields), timeout=PATIENCE_SECONDS)
            return reply if isinstance(reply, Message) else list(reply)
        except grpc.RpcError as failure:
            error = errors.from_rpc_error(failure, service)
        if error.reason != "SERVICE_UNAVAILABLE":
            raise error
        wait_for(lambda: self._channels is not channels, f"the end of a daemon that answered {method} with: {error}")
        raise KilledError

    def kill(self, life=None):
        """`life` is how many kills there were when this one was decided on. It is not for a later daemon."""
        with self._changing:
            if self._process and life in (None, len(self.kills)) and not self._stopping:
                self._process.kill()

    def stop(self):
        if not self._stopping:
            self.trap = lambda _point: False
            with suppress(MismatchError):
                wait_for(self._answering, "the daemon to start")
            with self._changing:
                self._stopping = True
                if self._process:
                    self._process.terminate()
            self._keeper.join(PATIENCE_SECONDS)
            if process := self._process:
                process.kill()
                raise MismatchError("The daemon did not stop")

    def wait_until_idle(self):
        """An ended plan gives up its workspace and its pins after its caller has the answer."""
        wait_for(lambda: self._answering() and not self._ask("plan", "plans WHERE due_time IS NOT NULL"), "idleness")

    def leftovers(self):
        """Stops the daemon, whose plans have all ended, and lists what should be gone by then."""
        self.wait_until_idle()
        self.stop()
        if self.failure:
            raise self.failure
        found = [*mounts_under(self.home.path), *self.home.path.glob("sandbox/workspaces/*")]
        found += self._temporary.iterdir()
        for rows in ("claims", "workspaces WHERE is_open", "applies WHERE NOT is_settled"):
            found += [rows] * self._ask("sandbox", rows)
        with suppress(MismatchError):
            wait_for(lambda: not self._processes(), "processes to end")
        return found + self._processes()

    def _processes(self):
        """Those that name the home on their command line, as each sandbox does."""
        found = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                found += [words] if bytes(self.home.path) + b"/" in (words := path.read_bytes()) else []
        return found

    def _ask(self, service, rows):
        with closing(sqlite3.connect(self.home.path / f"databases/{service}.db", timeout=60)) as connection:
            return connection.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]

    def _answering(self):
        if self.failure:
            raise self.failure
        with self._changing:
            if self._process and not self._channels and self.home.record.exists():
                options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
                self._channels = {
                    service: grpc.insecure_channel(socket_address(self._run_folder, service), options)
                    for service in ("plan", "checkpoint", "sandbox")
                }
            return self._channels

    def _keep_alive(self):
        # A worker that cannot record a failure leaves its plan until the lease ends.
        environment = {"TAKEBACK_LEASE_SECONDS": "3", "TMPDIR": str(self._temporary)}
        while not self.failure:
            ours, theirs = fork_context().Pipe()
            process = fork_context().Process(target=_live, args=(self.home, self.log, environment, theirs), daemon=True)
            with self._changing:
                if self._stopping:
                    return
                self.home.record.unlink(missing_ok=True)
                started = time.monotonic()
                with _reaping:
                    process.start()
                self._process = process
            theirs.close()
            self.born()
            point = self._follow(ours)
            multiprocessing.connection.wait([process.sentinel])
            with _reaping:
                process.join()
            if process.exitcode == -signal.SIGKILL:
                for action in self.while_dead:
                    action()
            with self._changing:
                self._process = self._channels = None
                if process.exitcode == -signal.SIGKILL:
                    self.kills.append(point)
                elif process.exitcode or not self._stopping:
                    last_words = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
                    if not self.excuses(started):
                        self.failure = MismatchError(f"The daemon ended with {process.exitcode}: {last_words}")

    def _follow(self, pipe):
        fatal = None
        with pipe, suppress(EOFError, ConnectionError):
            while True:
                point = pipe.recv()
                if not fatal and self.trap(point):
                    fatal = point
                pipe.send(bool(fatal))
        return fatal
