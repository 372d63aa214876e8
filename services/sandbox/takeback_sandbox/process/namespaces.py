"""Where commands run: namespaces that bubblewrap makes and holds, or without bubblewrap the machine itself."""

from __future__ import annotations

import json
import os
import resource
import signal
import subprocess
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from takeback_sandbox.entries import Owner
from takeback_sandbox.process.cgroup import Cgroup
from takeback_sandbox.process.denied_calls import deny_filter
from takeback_sandbox.process.launcher import LaunchedProcess, Launcher, ProcessStartError, WaitingProcess
from takeback_sandbox.process.launcher_main import Command, Restraints
from takeback_sandbox.process.loopback import Loopback
from takeback_sandbox.process.procfs import TAG_LIMIT, Process, Procfs, new_tag
from takeback_sandbox.process.renames.listener import rename_filter
from takeback_sandbox.process.renames.supervisors import RenameSupervisors
from takeback_sandbox.process.streams import CommandEnds
from takeback_shared.system.processes import ProcessHandle

NO_PROCESS_HANDLES = "pidfd_open failed"
_READY = b"\x01ready\x01"
# As process 1, no command can kill this shell, and `wait` reaps every orphan. It ends when the service goes.
_HOLDER = b"trap '' INT; exec 3<&0; printf '%b'; while :; do (read _ <&3; exit 0) & wait $! && exit; done" % _READY


class Launch(NamedTuple):
    argv: tuple[bytes, ...]
    env: dict[bytes, bytes]
    limits: dict[int, tuple[int, int]]
    ends: CommandEnds
    network: bool
    """Whether it has the machine's network, in place of the namespaces' loopback."""
    cgroup_entrance: int | None = None
    more_etc: bytes | None = None

    def run_in(self, process: WaitingProcess) -> LaunchedProcess:
        descriptors = self.ends.descriptors
        if self.cgroup_entrance is not None:
            descriptors.append(self.cgroup_entrance)
        return process.run(Command(self.argv, self.env, self.limits, self.ends.is_terminal), descriptors)


class Namespaces(Protocol):
    procfs: Procfs
    root: Path
    """Where the service reaches what commands see as `/`."""
    user: Owner
    """Who commands run as, if not as the service's user."""
    unsized_folders: Sequence[str]
    """The temporary folders that bubblewrap could not limit, and that must be watched instead."""

    @property
    def loopback(self) -> Loopback | None:
        """None if commands share the machine's network."""

    @property
    def cgroup(self) -> Cgroup | None:
        """The one in which each command gets a cgroup of its own, if any."""

    def launch(self, launch: Launch) -> LaunchedProcess: ...

    def is_alive(self) -> bool: ...

    def end_command(self, tag: int) -> None:
        """Returns once none of a command's processes is left."""

    def close(self) -> None: ...


class BubblewrapNamespaces:
    """Bubblewrap ends them when the thread that made them ends, so that thread must outlive them."""

    def __init__(
        self,
        bubblewrap: list[str],
        launcher: Launcher,
        user: Owner,
        unsized_folders: Sequence[str],
        *,
        is_shared: bool,
        supervisors: RenameSupervisors | None,
        cgroup: Cgroup | None,
        next_root: Path | None,
    ) -> None:
        """`bubblewrap` is its command line without the command. Unless `is_shared`, they serve one command.

        They need `supervisors` if they show a plain user's overlay. `next_root` becomes their root before any command.
        """
        self._supervisors = supervisors
        self.user = user
        self.unsized_folders = unsized_folders
        self._launcher = launcher
        self._is_shared = is_shared
        self._holder_tag, self._hard_tag_limit = new_tag()
        self._tags_in_use = {self._holder_tag}
        self._tagging = threading.Lock()
        """A command has no tag for a moment as it starts."""
        self._waiting: WaitingProcess | None = None
        with ExitStack() as theirs, ExitStack() as ours:

            def pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
                read_end, write_end = os.pipe()
                reader.callback(os.close, read_end)
                writer.callback(os.close, write_end)
                return read_end, write_end

            holder_input, _ = pipe(theirs, ours)
            said, holder_output = pipe(ours, theirs)
            info_read, info = pipe(ours, theirs)
            gate, gate_write = pipe(theirs, ours)
            options = ["--as-pid-1", "--info-fd", str(info), "--block-fd", str(gate)]
            passed = [info, gate]
            if denied := deny_filter():  # A plain user's commands can trace the holder, and so act through it.
                filter_file = _readable(denied, theirs)
                options += ["--seccomp", str(filter_file)]
                passed.append(filter_file)
            try:
                self._bubblewrap = subprocess.Popen(
                    [*bubblewrap, *options, "--", "/bin/sh", "-c", os.fsdecode(_HOLDER)],
                    stdin=holder_input,
                    stdout=holder_output,
                    stderr=holder_output,
                    pass_fds=passed,
                    env={"PATH": "/usr/bin:/bin"},
                    cwd="/",
                    start_new_session=True,
                )
            except OSError as failure:
                raise ProcessStartError(f"{bubblewrap[0]}: {failure.strerror}") from None
            theirs.close()
            ours.callback(self._end_bubblewrap)
            with suppress(BrokenPipeError, ProcessLookupError, FileNotFoundError, json.JSONDecodeError):
                self._release_holder(info_read, gate_write, ours)  # If it has ended, bubblewrap says why.
            _wait_until_ready(said)
            if next_root is not None:
                launcher.change_root(self._holder_folder, next_root)
            self.procfs = Procfs(f"{self.root}/proc")
            ours.callback(self.procfs.close)
            self.loopback = Loopback(launcher, self._holder_folder, self.procfs)
            ours.callback(self.loopback.close)
            self.cgroup = cgroup
            if cgroup is not None and is_shared:  # They are frozen together.
                self.cgroup = cgroup.make_child(f"live-{self._holder_tag}")
                ours.callback(self.cgroup.remove)
                self.cgroup.pass_controllers_down()
            ours.callback(self._dismiss_waiting)
            if not is_shared:
                self._waiting = self._fork(network=False, more_etc=None)
            self._cleanup = ours.pop_all()

    def launch(self, launch: Launch) -> LaunchedProcess:
        tag, _ = launch.limits.get(TAG_LIMIT, (self._holder_tag, 0))
        with self._tagging:
            process = launch.run_in(self._process_for(launch))
            self._tags_in_use.add(tag)
        return process

    def _process_for(self, launch: Launch) -> WaitingProcess:
        waiting = self._waiting
        if waiting is not None and waiting.is_waiting() and not launch.network and launch.more_etc is None:
            self._waiting = None
            return waiting
        self._dismiss_waiting()
        return self._fork(network=launch.network, more_etc=launch.more_etc)

    def _fork(self, *, network: bool, more_etc: bytes | None) -> WaitingProcess:
        joined = ("mnt", "pid", "ipc", "uts") if network else ("mnt", "pid", "ipc", "uts", "net")
        restraints = Restraints(joined, self.user, deny_filter(), more_etc=more_etc)
        if self._supervisors is None:
            return self._launcher.fork(restraints, self._holder_folder)
        supervisor = self._supervisors.start(self._holder_folder, self._holder_tag)
        return self._launcher.fork(restraints._replace(rename_filter=rename_filter()), self._holder_folder, supervisor)

    def _dismiss_waiting(self) -> None:
        if self._waiting is not None:
            self._waiting.close()
        self._waiting = None

    def is_copying_up(self) -> bool:
        return self._supervisors is not None and not self._supervisors.is_idle(self._holder_tag)

    def wait_for_copy_up(self) -> bool:
        """Returns once no supervisor is changing files for a command that has been killed, and whether any can."""
        if self._supervisors is not None:
            self._supervisors.wait_until_idle(self._holder_tag)
        return self._supervisors is not None

    def is_alive(self) -> bool:
        return not self._holder.wait(0)

    def commands_processes(self) -> list[Process]:
        """All but those that hold the namespaces."""
        return [process for process in self.procfs.processes() if process.tag != self._holder_tag]

    def end_command(self, tag: int) -> None:
        if not self._is_shared:
            self._end_holder()
            return
        with self._tagging:
            self._tags_in_use.discard(tag)
            self.procfs.kill(lambda process: process.tag not in self._tags_in_use)

    def close(self) -> None:
        self._cleanup.close()

    def _release_holder(self, info: int, gate: int, cleanup: ExitStack) -> None:
        with open(info, "rb", closefd=False) as report:
            pid = json.load(report)["child-pid"]
        self._holder = _handle(pid)
        cleanup.callback(self._holder.close)
        cleanup.callback(self._end_holder)
        self._holder_folder = os.open(f"/proc/{pid}", os.O_PATH | os.O_DIRECTORY)
        cleanup.callback(os.close, self._holder_folder)
        self.root = Path(f"/proc/self/fd/{self._holder_folder}/root")
        resource.prlimit(pid, TAG_LIMIT, (self._holder_tag, self._hard_tag_limit))
        os.write(gate, b"\n")

    def _end_holder(self) -> None:
        """The kernel lets process 1 end only after all the others."""
        with suppress(ProcessLookupError):
            self._holder.send_signal(signal.SIGKILL)
        self._holder.wait()
        self.wait_for_copy_up()

    def _end_bubblewrap(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._bubblewrap.pid, signal.SIGKILL)
        self._bubblewrap.wait()


class NoNamespaces:
    """For a machine on which bubblewrap does not work, if the operator allows that."""

    def __init__(self, launcher: Launcher) -> None:
        self.procfs = Procfs("/proc")
        self.root = Path("/")
        self.user: Owner = None
        self.unsized_folders: Sequence[str] = ()
        self.loopback = None
        self.cgroup = None
        self._launcher = launcher

    def launch(self, launch: Launch) -> LaunchedProcess:
        return launch.run_in(self._launcher.fork(Restraints()))

    def is_alive(self) -> bool:
        return True

    def end_command(self, tag: int) -> None:
        with suppress(PermissionError):  # It has started something through `sudo`, which is not ours to end.
            self.procfs.kill(lambda process: process.tag == tag)

    def close(self) -> None:
        self.procfs.close()


def _readable(content: bytes, cleanup: ExitStack) -> int:
    """A descriptor that gives `content`, which must fit in a pipe, and then ends."""
    read_end, write_end = os.pipe()
    cleanup.callback(os.close, read_end)
    with open(write_end, "wb") as file:
        file.write(content)
    return read_end


def _wait_until_ready(output: int) -> None:
    said = b""
    while not said.endswith(_READY):
        if not (more := os.read(output, 4096)):
            raise ProcessStartError(said.decode(errors="replace").strip().partition("\n")[0] or "it ended at once")
        said += more


def _handle(pid: int) -> ProcessHandle:
    try:
        return ProcessHandle(pid)
    except ProcessLookupError:
        raise
    except OSError as failure:
        raise ProcessStartError(f"{NO_PROCESS_HANDLES}: {failure.strerror}") from None
