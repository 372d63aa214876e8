"""`takeback doctor`."""

from __future__ import annotations

from collections.abc import Sequence

import grpc

from takeback.invariant.v1.invariant_pb2 import Invariant
from takeback.sandbox.v1.workspace_pb2 import Finding
from takeback_client.cli.hints import error_with_hint
from takeback_client.cli.invocation import Invocation, command
from takeback_client.cli.screen import Screen
from takeback_client.client import Client
from takeback_client.json_form import as_json
from takeback_client.presentation.text import Printable, Styled
from takeback_shared.errors import TakebackError
from takeback_shared.reasons import Reason


@command("takeback doctor")
def doctor(invocation: Invocation) -> int:
    """Say what works here, and how to fix the rest.

    It exits with 1 if something that plans need does not work.
    """
    findings = _findings(invocation.client)
    healthy = all(finding.works for finding in findings if finding.required)
    invocation.report(
        {"ok": healthy, "findings": list(map(as_json, findings))}, lambda screen: _show_findings(screen, findings)
    )
    return 0 if healthy else 1


def _findings(client: Client) -> list[Finding]:
    try:
        machine = _machine_findings(client)
        client.profiles.default()
        next(client.invariants.list(), None)
        next(client.checkpoints.list("doctor"), None)
    except TakebackError as error:
        return [Finding(name="services", required=True, detail="they do not all answer", remedy=error_with_hint(error))]
    where = client.connection.address("plan") or f"the local daemon of {client.connection.home.path}"
    services = Finding(name="services", works=True, required=True, detail=f"all four answer, at {where}")
    return [services, *machine, _cel_finding(client)]


def _machine_findings(client: Client) -> list[Finding]:
    try:
        return [*client.diagnose(), *_storage_findings(client)]
    except TakebackError as error:
        if error.reason != Reason.NAMESPACE_NOT_ALLOWED:
            raise
        remedy = "Run this with a token that is not held to a namespace."
        return [Finding(name="servers", detail="they were not examined, since teams share them", remedy=remedy)]


def _storage_findings(client: Client) -> list[Finding]:
    try:
        probed = client.checkpoints.probe_store()
    except TakebackError as error:
        # Release 0.1.0 has no such call.
        if error.code is grpc.StatusCode.UNIMPLEMENTED:
            return [Finding(name="content store", detail="it was not tried", remedy="Upgrade the checkpoint service.")]
        return [Finding(name="content store", required=True, detail="it does not work", remedy=error_with_hint(error))]
    stored = f"{probed.content_location} gives back what is written"
    return [
        Finding(name="content store", works=True, required=True, detail=stored),
        Finding(name="database", works=True, required=True, detail=probed.database_version),
    ]


def _cel_finding(client: Client) -> Finding:
    try:
        client.invariants.validate(Invariant(name="doctor", cel="true"))
    except TakebackError as error:
        return Finding(name="cel rules", detail="they are refused", remedy=error_with_hint(error))
    return Finding(name="cel rules", works=True, detail="expressions compile")


def _show_findings(screen: Screen, findings: Sequence[Finding]) -> None:
    rows: list[list[Printable]] = []
    for finding in findings:
        rows.append([_mark(finding), finding.name, finding.detail])
        if finding.remedy and not finding.works:
            rows.append(["", "", Styled(finding.remedy, "cyan")])
    screen.table(rows)


def _mark(finding: Finding) -> Styled:
    if finding.works:
        return Styled("✓", "green")
    if finding.required:
        return Styled("✗", "red")
    return Styled("-", "yellow")
