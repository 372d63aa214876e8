"""`takeback daemon`."""

from __future__ import annotations

import os
from contextlib import closing

from takeback.plan.v1.profile_pb2 import ListProfilesRequest
from takeback.plan.v1.profile_pb2_grpc import ProfileServiceStub
from takeback_client.cli.hints import error_with_hint
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.screen import Screen
from takeback_client.daemon import DaemonInfo, ensure_daemon, find_daemon, is_paused, paused_error, stop_daemon
from takeback_client.home import Home, socket_address
from takeback_shared.errors import TakebackError
from takeback_shared.rpc.channels import connect

_ANSWER_SECONDS = 10


@command("takeback daemon start")
def start(invocation: Invocation) -> None:
    """Start the daemon, as any command does on demand."""
    _report_daemon(invocation, ensure_daemon(invocation.client.connection.home))


@command("takeback daemon status --format json")
def status(invocation: Invocation) -> None:
    """Show the daemon's process, sockets and log.

    It never starts the daemon. If there is none, `pid` is null. `running` is true only if it answers.
    """
    _report_daemon(invocation, find_daemon(invocation.client.connection.home))


@command("takeback daemon stop")
def stop(invocation: Invocation) -> None:
    """Stop the daemon.

    Plans are kept, and go on when the next command starts it again.
    """
    pid = stop_daemon(invocation.client.connection.home)
    invocation.report(
        {"stopped": bool(pid), "pid": pid}, f"Stopped process {pid}." if pid else "No daemon was running."
    )


def _report_daemon(invocation: Invocation, daemon: DaemonInfo | None) -> None:
    home = invocation.client.connection.home
    places = {"home": str(home.path), "log": str(home.log)}
    if daemon is None:
        invocation.report({"running": False, "pid": None, **places}, f"No daemon is running for {home.path}.")
        return

    problem = _why_silent(home, daemon)

    def show(screen: Screen) -> None:
        screen.line(problem or f"Takeback {daemon.version} is running as process {daemon.pid}.")
        screen.fields((label.capitalize(), value) for label, value in {**places, **daemon.addresses}.items())

    state = {"running": False, "problem": problem} if problem else {"running": True}
    invocation.report(
        {**state, "pid": daemon.pid, "version": daemon.version, **places, "addresses": daemon.addresses}, show
    )


def _why_silent(home: Home, daemon: DaemonInfo) -> str:
    """Empty if the daemon answers."""
    if is_paused(daemon):
        return error_with_hint(paused_error(daemon))
    run_folder = home.open_run_folder()
    try:
        with closing(connect("plan", socket_address(run_folder, "plan"))) as channel:
            ProfileServiceStub(channel).ListProfiles(ListProfilesRequest(page_size=1), timeout=_ANSWER_SECONDS)
    except TakebackError:
        return (
            f"The daemon, process {daemon.pid}, does not answer. It may be frozen with its cgroup, or held by a "
            "debugger. See its log, or end it with `takeback daemon stop`."
        )
    finally:
        os.close(run_folder)
    return ""
