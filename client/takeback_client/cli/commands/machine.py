"""Commands about this machine: what works on it, its daemon, and its shell."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing

import click
import grpc
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from takeback.invariant.v1.invariant_pb2 import Invariant
from takeback.plan.v1.profile_pb2 import ListProfilesRequest
from takeback.plan.v1.profile_pb2_grpc import ProfileServiceStub
from takeback.sandbox.v1.workspace_pb2 import Finding
from takeback_client.cli.screen import Screen, Styled
from takeback_client.cli.session import Session, command
from takeback_client.client import Client
from takeback_client.daemon import DaemonInfo, ensure_daemon, find_daemon, is_paused, paused_message, stop_daemon
from takeback_client.home import Home, socket_address
from takeback_client.values import as_json
from takeback_shared.errors import TakebackError
from takeback_shared.rpc.channels import connect

_ANSWER_SECONDS = 10
_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@command("takeback doctor")
def doctor(session: Session) -> int:
    """Say what works here, and how to mend the rest.

    It exits with 1 if something that plans need does not work.
    """
    findings = _findings(session.client)
    healthy = all(finding.works for finding in findings if finding.required)
    session.report({"ok": healthy, "findings": list(map(as_json, findings))}, lambda screen: _show(screen, findings))
    return int(not healthy)


def _findings(client: Client) -> list[Finding]:
    try:
        machine = client.diagnose()
        client.profiles.default()
        next(client.invariants.list(), None)
        next(client.checkpoints.list("doctor"), None)
    except TakebackError as error:
        return [Finding(name="services", required=True, detail="they do not all answer", remedy=error.message)]
    where = client.connection.address("plan") or f"the local daemon of {client.connection.home.path}"
    services = Finding(name="services", works=True, required=True, detail=f"all four answer, at {where}")
    return [services, *machine, *_storage(client), _cel(client)]


def _storage(client: Client) -> list[Finding]:
    try:
        probed = client.checkpoints.probe_store()
    except TakebackError as error:
        # Release 0.1.0 has no such call.
        if error.code is grpc.StatusCode.UNIMPLEMENTED:
            return [Finding(name="content store", detail="it was not tried", remedy="Upgrade the checkpoint service.")]
        return [Finding(name="content store", required=True, detail="it does not work", remedy=error.message)]
    stored = f"{probed.content_location} gives back what is written"
    return [
        Finding(name="content store", works=True, required=True, detail=stored),
        Finding(name="database", works=True, required=True, detail=probed.database_version),
    ]


def _cel(client: Client) -> Finding:
    try:
        client.invariants.validate(Invariant(name="doctor", cel="true"))
    except TakebackError as error:
        return Finding(name="cel rules", detail="they are refused", remedy=error.message)
    return Finding(name="cel rules", works=True, detail="expressions compile")


def _show(screen: Screen, findings: Sequence[Finding]) -> None:
    rows = []
    for finding in findings:
        problem = Styled("✗", "red") if finding.required else Styled("-", "yellow")
        rows.append((Styled("✓", "green") if finding.works else problem, finding.name, Styled(finding.detail, "")))
        if finding.remedy and not finding.works:
            rows.append((Styled("", ""), "", Styled(finding.remedy, "cyan")))
    screen.table(rows)


@command("takeback daemon start")
def start(session: Session) -> None:
    """Start the daemon, as any command does on demand."""
    _report_daemon(session, ensure_daemon(session.client.connection.home))


@command("takeback daemon status --format json")
def status(session: Session) -> None:
    """Show the daemon's process, sockets and log.

    It never starts the daemon. If there is none, `pid` is null. `running` is true only if it answers.
    """
    _report_daemon(session, find_daemon(session.client.connection.home))


def _report_daemon(session: Session, daemon: DaemonInfo | None) -> None:
    home = session.client.connection.home
    places = {"home": str(home.path), "log": str(home.log)}
    if daemon is None:
        session.report({"running": False, "pid": None, **places}, f"No daemon is running for {home.path}.")
        return

    problem = _why_silent(home, daemon)

    def show(screen: Screen) -> None:
        screen.line(problem or f"Takeback {daemon.version} is running as process {daemon.pid}.")
        screen.fields((label.capitalize(), value) for label, value in {**places, **daemon.addresses}.items())

    state = {"running": False, "problem": problem} if problem else {"running": True}
    session.report(
        {**state, "pid": daemon.pid, "version": daemon.version, **places, "addresses": daemon.addresses}, show
    )


def _why_silent(home: Home, daemon: DaemonInfo) -> str:
    """Empty if the daemon answers."""
    if is_paused(daemon):
        return paused_message(daemon)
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


@command("takeback daemon stop")
def stop(session: Session) -> None:
    """Stop the daemon.

    Plans are kept, and go on when the next command starts it again.
    """
    pid = stop_daemon(session.client.connection.home)
    session.report({"stopped": bool(pid), "pid": pid}, f"Stopped process {pid}." if pid else "No daemon was running.")


@command(
    """echo 'eval "$(takeback completion bash)"' >> ~/.bashrc""",
    """echo 'eval "$(takeback completion zsh)"' >> ~/.zshrc""",
    "echo 'takeback completion fish | source' >> ~/.config/fish/config.fish",
)
@click.argument("shell", type=click.Choice(list(_SHELLS)))
def completion(session: Session, shell: str) -> None:
    """Print the script that completes commands in a shell."""
    root = click.get_current_context().find_root().command
    script = _SHELLS[shell](root, {}, "takeback", "_TAKEBACK_COMPLETE").source()
    if shell == "zsh":
        # Without a framework, zsh has not loaded its completion system. The first line must stay first.
        script = script.replace("\n", "\n(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }\n", 1)
    session.report({"shell": shell, "script": script}, lambda screen: screen.block(script))
