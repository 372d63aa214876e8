"""Starts a service in a process that a fault point kills. The processes are forks, so each starts in a moment."""

import importlib
import multiprocessing
import signal

from takeback_shared import faults
from takeback_shared.errors import TakebackError


def _serve(name, given, fault, parent):
    faults.arm(fault)
    app = importlib.import_module(f"takeback_{name}.app")
    service = app.start(app.Settings.load(**given))
    parent.send("ready")
    parent.recv()
    service.stop()


def fork_context():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support.preloaded"])
    return context


class ForkServer:
    def run_until_fault(self, stack, name, fault, call):
        """Makes the call while the stopped service `name` runs in a fork. Returns whether the fault killed it."""
        ours, theirs = fork_context().Pipe()
        process = fork_context().Process(target=_serve, args=(name, stack.settings_of(name), fault, theirs))
        process.start()
        theirs.close()
        try:
            assert ours.recv() == "ready"
            call()
            ours.send("stop")
        except (TakebackError, BrokenPipeError):
            process.join(5)
            if process.exitcode != -signal.SIGKILL:
                raise
        finally:
            process.join(5)
            process.terminate()
            ours.close()
        return process.exitcode == -signal.SIGKILL
