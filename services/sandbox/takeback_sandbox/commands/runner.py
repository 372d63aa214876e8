"""Runs one workspace's commands: steps in its sandboxes, and checks in throwaway views of them."""

from __future__ import annotations

import errno
import os
import secrets
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from takeback_sandbox import linux
from takeback_sandbox.commands.cell import Cell, Outcome
from takeback_sandbox.commands.output import Output
from takeback_sandbox.commands.script import Command
from takeback_sandbox.commands.view import SYSTEM_PATH, Mount
from takeback_sandbox.files import overlay
from takeback_sandbox.git.filter_kit import variables_for
from takeback_sandbox.machine import Machine
from takeback_sandbox.temporary import temporary_folder
from takeback_shared.disk_space import is_full
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

Tick = Callable[[], None]


class Runner:
    def __init__(self, machine: Machine, mounts: Sequence[Mount], secret: Sequence[Path], scratch: Path) -> None:
        self._machine = machine
        self._confinement = machine.confinement
        self._mounts = mounts
        self._secret = secret
        self._scratch = scratch
        # Starting bubblewrap is a third of a small decision's time, so the next cell starts during the wait.
        self._next: Future[Cell] | None = None
        self._lends = self._confinement.user is not None and any(mount.in_place for mount in mounts)
        tools = [seen_at / "bin" for mount in mounts for _, seen_at in mount.read_only if (seen_at / "bin").is_dir()]
        self._search_path = os.fsencode(":".join([*map(str, tools), SYSTEM_PATH]))

    def run(self, command: Command, index: int, tick: Tick) -> Outcome:
        """Runs a step in the folder of the mount with this index."""
        if self._lends:
            return self._with_private_mounts(lambda: self._run_in(self._mounts, command, index, tick))
        if command.network or any(mount.in_place for mount in self._mounts):  # The user may have replaced a folder.
            return self._run_in(self._mounts, command, index, tick)
        cell, self._next = self._waiting_cell(), None
        try:
            return self._run(cell, self._mounts[index], command, tick)
        finally:
            self._next = self._confinement.start_ahead(self._mounts, self._secret)

    def check(self, command: Command, index: int, tick: Tick) -> Outcome:
        """What a check writes goes to a folder that nothing else reads, so even a crash leaves no trace."""
        folder = self._scratch / secrets.token_hex(8)
        overlays = not (self._confinement.unconfined or self._machine.overlay_obstacle)

        def run() -> Outcome:
            views = [replace(mount, folder=folder / str(n) / "files") for n, mount in enumerate(self._mounts)]
            for mount, view in zip(self._mounts, views, strict=True):
                if overlays:
                    overlay.mount(mount.folder, view.folder.parent, throwaway=True)
                else:
                    _copy(mount.folder, view.folder)
            return self._run_in(views, command, index, tick)

        try:
            return self._with_private_mounts(run) if overlays or self._lends else run()
        finally:
            self._machine.trash.take(folder)

    def close(self) -> None:
        if self._next is not None and self._next.exception() is None:
            self._next.result().close()
        self._next = None

    def _waiting_cell(self) -> Cell:
        if self._next is not None and self._next.exception() is None and self._next.result().is_waiting():
            return self._next.result()
        self.close()
        return self._confinement.start(self._mounts, self._secret, network=False)

    def _run_in(self, mounts: Sequence[Mount], command: Command, index: int, tick: Tick) -> Outcome:
        return self._run(self._confinement.start(mounts, self._secret, command.network), mounts[index], command, tick)

    def _run(self, cell: Cell, mount: Mount, command: Command, tick: Tick) -> Outcome:
        with ExitStack() as stack:
            folder, home = mount.seen_at, "/tmp"
            if self._confinement.unconfined:
                folder, home = mount.folder, str(stack.enter_context(temporary_folder()))
            command = replace(command, env={**self._git_variables(mount), **command.env})
            script = command.script(bytes(folder), self._search_path, os.fsencode(home))
            return cell.run(script, command.timeout, Output(command.secrets), tick)

    def _git_variables(self, current: Mount) -> dict[str, bytes]:
        """`current` may be a check's view of one of the mounts."""
        unconfined = self._confinement.unconfined
        kits = {
            mount.folder if unconfined else mount.seen_at: mount.filter_kit
            for mount in (current, *self._mounts)
            if mount.filter_kit is not None
        }
        return {name: os.fsencode(value) for name, value in variables_for(kits, unconfined).items()}

    def _with_private_mounts(self, work: Callable[[], Outcome]) -> Outcome:
        """A mount of a real folder must never outlive a crash: deleting the data folder would then reach into it."""

        def in_thread() -> Outcome:
            linux.enter_private_mounts()
            for mount in self._mounts:
                if mount.in_place and self._confinement.user is not None:
                    linux.lend_folder(mount.folder, *self._confinement.user)
            return work()

        with ThreadPoolExecutor(1, "private-mounts") as thread:
            return thread.submit(in_thread).result()


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True)
    command = ["cp", "--archive", "--reflink=auto", "--no-target-directory", str(source), str(target)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        cause = done.stderr.partition("\n")[0]
        if os.strerror(errno.ENOSPC) in cause or is_full(target.parent):
            raise OSError(errno.ENOSPC, cause)
        raise FailedPreconditionError(
            Reason.PATH_UNREADABLE, f"A check needs a copy of the sandbox: {cause}. Mend that first."
        )
