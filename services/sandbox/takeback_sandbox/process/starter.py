"""Starts a command in namespaces that are ready for it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing

from takeback_sandbox.files.mount import Mount
from takeback_sandbox.host.temporary import temporary_folder
from takeback_sandbox.process.cgroup import Cgroup
from takeback_sandbox.process.command import RunningCommand, StartedCommand
from takeback_sandbox.process.confinement import explaining_failure
from takeback_sandbox.process.database_ports import DatabasePorts
from takeback_sandbox.process.limits import LimitWatch, kernel_limits, limit_cgroup
from takeback_sandbox.process.memory_guard import MemoryGuard
from takeback_sandbox.process.mounts import scratch_folders
from takeback_sandbox.process.namespaces import Launch, Namespaces
from takeback_sandbox.process.network.access import HostAccess
from takeback_sandbox.process.network.proxy import HostProxy
from takeback_sandbox.process.output import OutputLog
from takeback_sandbox.process.procfs import TAG_LIMIT, new_tag
from takeback_sandbox.process.shell_command import ShellCommand
from takeback_sandbox.process.streams import CommandEnds, Streams
from takeback_sandbox.process.variables import default_variables
from takeback_sandbox.settings import Settings


class CommandStarter:
    def __init__(
        self,
        settings: Settings,
        proxy: HostProxy,
        database_ports: DatabasePorts,
        memory: MemoryGuard,
        *,
        unconfined: bool,
    ) -> None:
        self._database_ports = database_ports
        self._memory = memory
        self._proxy = proxy
        self._settings = settings
        self._unconfined = unconfined

    def start(
        self,
        command: ShellCommand,
        namespaces: Namespaces,
        mounts: Sequence[Mount],
        index: int,
        output: OutputLog,
        *,
        is_live: bool,
    ) -> RunningCommand:
        """It runs in the folder of the mount with this index. Unless `is_live`, the namespaces are closed after it."""
        with ExitStack() as cleanup:
            if not is_live:
                cleanup.callback(namespaces.close)
            if command.wrapper:
                cleanup.callback(command.wrapper.on_gone)
            folder = mounts[index].seen_at
            home = "/tmp"
            if self._unconfined:
                folder = mounts[index].folder
                home = str(cleanup.enter_context(temporary_folder()))
            variables = default_variables(mounts, mounts[index], home, unconfined=self._unconfined)
            tag, hard_tag_limit = new_tag()
            access = HostAccess(command.hosts, command.secrets)
            # In a live workspace the proxy runs even with no host, so that its refusals say what to allow.
            if namespaces.loopback is not None and (command.hosts or is_live) and not command.network:
                with explaining_failure():
                    variables |= cleanup.enter_context(
                        self._proxy.serving(namespaces.loopback, tag, access, is_shared=is_live)
                    )
            if command.databases:
                with explaining_failure():
                    variables |= self._database_ports.open(namespaces, command.databases, network=command.network)
            variables |= command.env

            cgroup, entrance = self._make_cgroup(namespaces, tag, cleanup)
            limits = kernel_limits(self._settings, cgroup, is_confined=not self._unconfined)
            limits[TAG_LIMIT] = (tag, hard_tag_limit)
            streams, ends = _open_streams(command, namespaces)
            cleanup.callback(streams.close)
            launch = Launch(
                argv=command.argv_in(os.fsencode(folder)),
                env={name.encode(): value for name, value in variables.items()},
                limits=limits,
                ends=ends,
                network=command.network,
                cgroup_entrance=entrance,
                more_etc=command.wrapper.etc if command.wrapper else None,
            )
            scratch = [] if self._unconfined else scratch_folders(mounts)
            watch = LimitWatch(self._settings, self._memory, namespaces, scratch, tag, command.timeout)
            cleanup.enter_context(self._memory.guarding(watch))
            with closing(ends), explaining_failure():
                process = namespaces.launch(launch)
            started = StartedCommand(namespaces, tag, process, streams, access, cgroup, watch, cleanup.pop_all())
        return RunningCommand(command, started, output, self._settings, is_live=is_live)

    def _make_cgroup(self, namespaces: Namespaces, tag: int, cleanup: ExitStack) -> tuple[Cgroup | None, int | None]:
        """A command's own, and its entrance."""
        if namespaces.cgroup is None:
            return None, None
        cgroup = namespaces.cgroup.make_child(f"command-{tag}")
        cleanup.callback(cgroup.remove)
        limit_cgroup(cgroup, self._settings)
        entrance = cgroup.open_entrance()
        cleanup.callback(os.close, entrance)
        return cgroup, entrance


def _open_streams(command: ShellCommand, namespaces: Namespaces) -> tuple[Streams, CommandEnds]:
    if command.terminal is None:
        return Streams.pipes(namespaces.user, with_input=command.reads_input, separate_errors=command.separate_errors)
    return Streams.terminal(namespaces.root, namespaces.user, command.terminal)
