"""The process that forks a supervisor for each command.

It imports all that it needs first: Python's own files are out of sight once the namespaces are joined.
"""

from __future__ import annotations

import fcntl
import os
import signal
import socket
import sys
from typing import NoReturn

from takeback_sandbox.process.launcher_main import join_namespaces
from takeback_sandbox.process.renames.listener import Listener
from takeback_sandbox.process.renames.occupants import Processes
from takeback_sandbox.process.renames.supervisor import CopyUpLock, Supervisor
from takeback_sandbox.process.renames.system import keep_only_capabilities

_MESSAGE_BYTES = 32
# Both reach no further than the sandbox's own files and processes.
_CAP_DAC_OVERRIDE = 1 << 1
_CAP_SYS_PTRACE = 1 << 19


def serve(control: socket.socket) -> None:
    """Returns when the service has gone.

    A request is an offset in the lock file. It comes with that file, the /proc folder of a process to join, and a
    socket on which the launcher will send the command's listener.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        message, descriptors, _, _ = socket.recv_fds(control, _MESSAGE_BYTES, 3)
        if not message:
            return
        if os.fork() == 0:
            control.close()
            _supervise(int(message), *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _supervise(offset: int, lock_file: int, process_folder: int, link: int) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        fcntl.lockf(lock_file, fcntl.LOCK_SH, 1, 0)  # The next service waits for this.
        processes = Processes()
        join_namespaces(process_folder, ("mnt",))
        os.close(process_folder)
        keep_only_capabilities(_CAP_DAC_OVERRIDE | _CAP_SYS_PTRACE)
        with socket.socket(fileno=link) as connection:  # While it is open, the service knows that this process lives.
            _, listeners, _, _ = socket.recv_fds(connection, 1, 1)
            for listener in listeners:
                Supervisor(Listener(listener), processes, CopyUpLock(lock_file, offset)).run()
    except (FileNotFoundError, ProcessLookupError):
        pass  # The command has ended already, and its namespaces with it.
    except Exception as failure:  # noqa: BLE001
        os.write(2, f"A command's renames will fail, because their supervisor has: {failure!r}\n".encode())
    finally:
        os._exit(0)


def main() -> None:
    serve(socket.socket(fileno=int(sys.argv[1])))
