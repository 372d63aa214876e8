"""Has the sandbox service run a decision's step."""

from __future__ import annotations

from takeback.plan.v1.plan_pb2 import Failure
from takeback.sandbox.v1.workspace_pb2 import RunToolRequest
from takeback_plan.decision.handover import ActionResult
from takeback_plan.domain.actions import with_arguments
from takeback_plan.domain.records import RunRecord
from takeback_plan.domain.steps import MAX_TIMEOUT_SECONDS, without_input
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.client import WorkspaceClient
from takeback_shared.contracts.steps import is_open_ended, reads_input
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.reasons import WORKSPACE_NEEDS_RESTORE
from takeback_shared.rpc.channels import LONG_TIMEOUT


def run_tool(lease: PlanLease, workspace: WorkspaceClient, record: RunRecord) -> ActionResult:
    run = record.run
    step = with_arguments(record.decision.step, lease.definition.arguments)
    replayed_run_id = record.run_state.replayed_run_id
    if replayed_run_id and reads_input(step) and not lease.run(replayed_run_id).run.had_input:
        step = without_input(step)
    request = RunToolRequest(request_id=run.run_id, workspace=workspace.ref, step=step)
    request.calls_may_join = not run.gate  # Otherwise they would pass on another call's approval.
    seconds = MAX_TIMEOUT_SECONDS if is_open_ended(step) or step.HasField("call") else step.timeout.seconds
    try:
        response = lease.call(workspace.sandbox.RunTool, request, LONG_TIMEOUT + seconds)
    except (InvalidArgumentError, FailedPreconditionError) as error:
        if error.reason in WORKSPACE_NEEDS_RESTORE:
            raise
        return ActionResult(acted=False, failure=Failure(reason=error.reason, message=f"did not run: {error}"))
    run.exit_code = response.exit_code
    run.output_truncated = response.output_truncated
    run.printed_size = response.printed_size
    run.left_running = response.left_running
    run.had_input = response.had_input
    run.resource = response.resource
    run.notices.extend(response.notices)
    run.hosts.extend(response.hosts)
    run.joined_calls.extend(response.joined_calls)
    run.end_unreported = response.end_unreported
    record.run_state.touched_paths = list(response.touched_paths)
    if response.touched_paths and not step.HasField("shell"):
        run.reached_path = response.touched_paths[-1]
    return ActionResult(output=response.output)
