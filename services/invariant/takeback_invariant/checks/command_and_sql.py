"""`command` and `sql` checks, which the sandbox service runs on the workspace."""

from __future__ import annotations

from takeback.invariant.v1.invariant_pb2 import EffectiveInvariant, Invariant
from takeback.invariant.v1.verdict_pb2 import Verdict
from takeback.sandbox.v1.workspace_pb2 import RunCheckRequest, RunCheckResponse
from takeback.sandbox.v1.workspace_pb2_grpc import WorkspaceServiceStub
from takeback.type.v1.statement_pb2 import QueryResult
from takeback.type.v1.workspace_pb2 import WorkspaceRef
from takeback_invariant.checks import verdict_builders
from takeback_shared.rpc.channels import LONG_TIMEOUT
from takeback_shared.rpc.peers import Peers
from takeback_shared.text import shorten

_KEPT_OUTPUT_BYTES = 16 << 10
_KEPT_ROWS = 20
_KEPT_CELL_LENGTH = 200
# Exit codes that say nothing about the rule, because the command never got to its answer.
_NO_ANSWER = {
    124: "ran out of time",
    126: "could not be executed",
    127: "was not found",
    137: "was killed, or passed a limit",
}


def check_in_sandbox(peers: Peers, workspace: WorkspaceRef, effective: EffectiveInvariant) -> Verdict:
    """Runs the check on each resource that the rule covers, up to the first that fails."""
    rule = effective.invariant
    sandbox = peers.sandbox(workspace.replica, WorkspaceServiceStub)
    for resource in effective.resources:
        request = RunCheckRequest(workspace=workspace, resource=resource)
        if rule.HasField("timeout"):
            request.timeout.CopyFrom(rule.timeout)
        if rule.HasField("sql"):
            request.sql.statement = rule.sql
        else:
            request.shell.command = rule.command
        # The sandbox enforces the rule's timeout. The call also covers setting the workspace aside, or replaying it.
        result = sandbox.RunCheck(request, timeout=LONG_TIMEOUT)
        if result.exit_code or result.rows.rows:
            if rule.HasField("sql"):
                verdict = _failed_query(rule, resource, result)
            else:
                verdict = _failed_command(rule, resource, result)
            verdict.resource = resource
            return verdict
    return verdict_builders.passed(rule)


def _failed_command(rule: Invariant, resource: str, result: RunCheckResponse) -> Verdict:
    command = f"`{verdict_builders.quote(rule.command, 80)}`"
    if result.exit_code in _NO_ANSWER:
        verdict = verdict_builders.errored(rule, f"{command} {_NO_ANSWER[result.exit_code]} in {resource}")
    else:
        verdict = verdict_builders.violated(rule, f"{command} exited with {result.exit_code} in {resource}")
    verdict.output = result.output[-_KEPT_OUTPUT_BYTES:]
    return verdict


def _failed_query(rule: Invariant, resource: str, result: RunCheckResponse) -> Verdict:
    if result.exit_code:
        verdict = verdict_builders.errored(
            rule, f"its query failed on {resource}: {result.output.decode(errors='replace')}"
        )
        verdict.output = result.output[-_KEPT_OUTPUT_BYTES:]
        return verdict
    rows = _first_rows(result.rows)
    amount = _amount(result.rows)
    first = ", ".join(
        f"{column}={cell.text if cell.HasField('text') else 'NULL'}"
        for column, cell in zip(rows.columns, rows.rows[0].cells, strict=True)
    )
    verdict = verdict_builders.violated(
        rule, f"its query found {amount} in {resource}, first {verdict_builders.quote(first, 200)}"
    )
    verdict.rows.CopyFrom(rows)
    return verdict


def _amount(result: QueryResult) -> str:
    count = len(result.rows)
    if result.truncated:
        return f"more than {count:,} rows"
    return "1 row" if count == 1 else f"{count:,} rows"


def _first_rows(result: QueryResult) -> QueryResult:
    rows = QueryResult(
        columns=result.columns,
        rows=result.rows[:_KEPT_ROWS],
        truncated=result.truncated or len(result.rows) > _KEPT_ROWS,
    )
    for row in rows.rows:
        for cell in row.cells:
            if cell.HasField("text"):
                cell.text = shorten(cell.text, _KEPT_CELL_LENGTH)
    return rows
