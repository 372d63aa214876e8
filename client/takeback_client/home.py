"""The folder that holds a local daemon's data, and the names of what is in it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from takeback_shared.errors import FailedPreconditionError
from takeback_shared.reasons import Reason

# In the order that they start: each calls only those before it.
SERVICES = ("sandbox", "checkpoint", "invariant", "plan")


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def find(cls, given: str | os.PathLike[str] | None = None) -> Home:
        """The given folder, else `TAKEBACK_HOME`, else `takeback` in the XDG data folder. Nothing is made."""
        data = os.environ.get("XDG_DATA_HOME", "")
        if not os.path.isabs(data):
            data = "~/.local/share"
        folder = given or os.environ.get("TAKEBACK_HOME") or os.path.join(data, "takeback")
        return cls(Path(os.path.realpath(os.path.expanduser(folder))))

    @property
    def run(self) -> Path:
        """Holds the sockets and locks. Its mode is what keeps other users out."""
        return self.path / "run"

    @property
    def lock(self) -> Path:
        """Locked for as long as a daemon lives."""
        return self.run / "daemon.lock"

    @property
    def record(self) -> Path:
        """Written by a daemon once it answers. It means something only while the lock is held."""
        return self.run / "daemon.json"

    @property
    def log(self) -> Path:
        return self.path / "daemon.log"

    def open_run_folder(self) -> int:
        """Makes the home if it is missing, and returns a descriptor for `socket_address`."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.run.mkdir(mode=0o700, exist_ok=True)
            status = self.run.stat()
            if status.st_uid != os.geteuid():
                raise self.unusable("it belongs to another user")
            if status.st_mode & 0o077:
                self.run.chmod(0o700)
            return os.open(self.run, os.O_PATH | os.O_DIRECTORY)
        except OSError as failure:
            cause = "it is a file" if self.path.is_file() else str(failure.strerror)
            raise self.unusable(cause) from None

    def unusable(self, cause: str) -> FailedPreconditionError:
        return FailedPreconditionError(
            Reason.HOME_UNUSABLE,
            f"Cannot keep data in {self.path}: {cause}. Set TAKEBACK_HOME to a folder of your own.",
        )


def socket_address(run_folder: int, service: str, process: int | str = "self") -> str:
    """Names a socket through its open folder, because a socket's path may only be 107 bytes long."""
    return f"unix:/proc/{process}/fd/{run_folder}/{service}.sock"
