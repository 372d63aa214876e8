"""How this machine confines commands, found out once by trying."""

from __future__ import annotations

import itertools
import os
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from takeback_sandbox.entries import Owner, Scope
from takeback_sandbox.files.mount import ImageRoot, Mount
from takeback_sandbox.host.memory import find_memory_limit
from takeback_sandbox.host.overlays import Overlays
from takeback_sandbox.process.bubblewrap import Bubblewrap, find_bubblewrap
from takeback_sandbox.process.delegation import Delegation
from takeback_sandbox.process.denials import Denial, Restrictions, explain
from takeback_sandbox.process.launcher import Launcher, ProcessStartError
from takeback_sandbox.process.limits import scratch_bytes
from takeback_sandbox.process.memory_guard import MemoryGuard
from takeback_sandbox.process.mounts import NEXT_ROOT, SYSTEM_PATH, mount_arguments, scratch_folders
from takeback_sandbox.process.namespaces import BubblewrapNamespaces, Launch, Namespaces, NoNamespaces
from takeback_sandbox.process.renames.supervisors import RenameSupervisors
from takeback_sandbox.process.streams import Streams
from takeback_sandbox.settings import Settings

_ISOLATION = ["--die-with-parent", "--new-session", *(f"--unshare-{what}" for what in ("pid", "ipc", "uts", "net"))]
# Root's bubblewrap can reach folders that the step's user cannot, so it makes no user namespace.
_AS_ROOT = ["--cap-drop", "ALL"]
_AS_USER = ["--unshare-user", "--cap-drop", "ALL"]


class Confinement:
    def __init__(self, settings: Settings, overlays: Overlays, delegation: Delegation) -> None:
        self.delegation = delegation
        self.memory = MemoryGuard(find_memory_limit())
        self._settings = settings
        self._overlays = overlays
        self._private = [path.resolve() for path in (settings.data_dir, *settings.other_private_folders)]
        self._supervisors = RenameSupervisors(settings.data_dir / "supervisors.lock")
        # Its threads last as long as the service, and namespaces end with the thread that made them.
        self._starter = ThreadPoolExecutor(4, "process-starter")
        self._launcher = Launcher()
        self.user: Owner = (settings.step_uid, settings.step_gid) if os.geteuid() == 0 else None
        """Who commands run as, if not as this process's user."""
        self.unconfined = False
        if settings.allow_unconfined and self.denial():
            self.unconfined = True
            self.user = None

    def denial(self) -> Denial | None:
        """Why bubblewrap does not work, if it does not."""
        try:
            with closing(self._bubblewrap([], [], None, is_shared=False)) as namespaces:
                _try_command(namespaces, b":")
        except ProcessStartError as failure:
            return _explained(failure)
        return None

    def try_in(self, folder: Path, script: bytes) -> str:
        """Runs a shell script in a folder, confined. Returns why it could not be started, if so."""
        if self.unconfined:
            return "commands run unconfined"
        mount = Mount(folder, Path("/trial"), (), Scope(()))
        try:
            with closing(self._bubblewrap([mount], [], None, is_shared=False)) as namespaces:
                _try_command(namespaces, b"cd /trial && " + script)
        except ProcessStartError as failure:
            return str(failure)
        return ""

    def for_tool(self, mount: Mount) -> list[str]:
        """Bubblewrap's command line for one of the machine's programs, which runs as the service's user."""
        with explaining_failure():
            return self._command_line(find_bubblewrap(), [mount], [], None)

    def start(self, mounts: Sequence[Mount], hidden_paths: Sequence[Path], image: ImageRoot | None) -> Namespaces:
        """Makes namespaces for one command. They end, at the latest, with the calling thread."""
        if self.unconfined:
            return NoNamespaces(self._launcher)
        with explaining_failure():
            return self._bubblewrap(mounts, hidden_paths, image, is_shared=False)

    def start_ahead(
        self, mounts: Sequence[Mount], hidden_paths: Sequence[Path], image: ImageRoot | None
    ) -> Future[Namespaces]:
        return self._starter.submit(self.start, mounts, hidden_paths, image)

    def start_shared(
        self, mounts: Sequence[Mount], hidden_paths: Sequence[Path], image: ImageRoot | None
    ) -> BubblewrapNamespaces:
        """Makes namespaces for all the commands of a live workspace."""
        with explaining_failure():
            return self._starter.submit(self._bubblewrap, mounts, hidden_paths, image, is_shared=True).result()

    def close(self) -> None:
        self._starter.shutdown()
        self._launcher.close()
        self._supervisors.close()

    def _command_line(
        self, bubblewrap: Bubblewrap, mounts: Sequence[Mount], hidden_paths: Sequence[Path], image: ImageRoot | None
    ) -> list[str]:
        # They may be under /etc, which commands see. Renewal can move what a link leads to, so they are found anew.
        keys = [Path(file).resolve() for file in (self._settings.tls_key_file, self._settings.token_file) if file]
        size = scratch_bytes(self._settings, self.memory) if bubblewrap.sizes_tmpfs else None
        return [
            bubblewrap.program,
            *_ISOLATION,
            *(_AS_ROOT if os.geteuid() == 0 else _AS_USER),
            *mount_arguments(mounts, [*self._private, *keys, *hidden_paths], size, image),
        ]

    def _bubblewrap(
        self, mounts: Sequence[Mount], hidden_paths: Sequence[Path], image: ImageRoot | None, *, is_shared: bool
    ) -> BubblewrapNamespaces:
        bubblewrap = find_bubblewrap()
        command = self._command_line(bubblewrap, mounts, hidden_paths, image)
        entry = self._overlays.entry_command(_bound_paths(command))
        unsized = [] if bubblewrap.sizes_tmpfs else scratch_folders(mounts)
        supervisors = self._supervisors if entry else None
        cgroup = self.delegation.commands
        if cgroup is not None and not is_shared and not cgroup.controllers():
            cgroup = None  # It could only freeze, and entering it takes time.
        return BubblewrapNamespaces(
            [*entry, *command],
            self._launcher,
            self.user,
            unsized,
            is_shared=is_shared,
            supervisors=supervisors,
            cgroup=cgroup,
            next_root=None if image is None else NEXT_ROOT,
        )


@contextmanager
def explaining_failure() -> Iterator[None]:
    try:
        yield
    except ProcessStartError as failure:
        raise _explained(failure).as_error() from None


def _bound_paths(command: list[str]) -> list[Path]:
    return [Path(source) for option, source in itertools.pairwise(command) if option in ("--bind", "--ro-bind")]


def _try_command(namespaces: Namespaces, script: bytes) -> None:
    """A machine may let namespaces be made, and not joined."""
    streams, ends = Streams.pipes(namespaces.user, with_input=False)
    with closing(streams), closing(ends):
        namespaces.launch(
            Launch((b"/bin/sh", b"-c", script), {b"PATH": SYSTEM_PATH.encode()}, {}, ends, network=False)
        ).wait()


def _explained(failure: ProcessStartError) -> Denial:
    # AppArmor knows a program by its real path.
    program = os.path.realpath(shutil.which("bwrap") or "/usr/bin/bwrap")
    return explain(str(failure), program, Restrictions.read())
