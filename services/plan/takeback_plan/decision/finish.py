"""The second half of a decision: the checkpoint of its effect, the rules, and the record of its outcome.

A step that breaks a rule is reverted here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from takeback.checkpoint.v1.checkpoint_pb2 import (
    CHECKPOINT_TYPE_AFTER_DECISION,
    Checkpoint,
    CreateWorkspaceSnapshotResponse,
)
from takeback.checkpoint.v1.content_pb2 import ListLeftOutRequest
from takeback.plan.v1.decision_pb2 import RUN_STATUS_FAILED, RUN_STATUS_REVERTED, RUN_STATUS_SUCCEEDED, Run, RunStatus
from takeback.plan.v1.plan_pb2 import Failure
from takeback.type.v1.notice_pb2 import Notice
from takeback_plan.decision.conflicts import conflicts_after_run
from takeback_plan.decision.handover import PATHS_KEPT, ActionResult, BegunDecision
from takeback_plan.decision.rules import check_decision
from takeback_plan.domain.records import RunRecord
from takeback_plan.domain.review import apply_preview, may_be_left_out
from takeback_plan.domain.steps import is_checkpointable
from takeback_plan.domain.transitions import decisions, events
from takeback_plan.domain.wording import decision_label
from takeback_plan.history import runs
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.client import UNCAPTURABLE
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.runtime.workspace.processes import notes_on_revert
from takeback_shared.errors import AbortedError, TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason
from takeback_shared.text import one_line


class _Outcome(NamedTuple):
    status: RunStatus.ValueType
    failure: Failure | None
    """Why its effect may not stay. The message follows the step's name."""


def finish(lease: PlanLease, workspace: PlanWorkspace, begun: BegunDecision, result: ActionResult) -> None:
    """Ends the run. If its effect may not stay, the workspace is restored first."""
    record = begun.record
    outcome = outcome_of_action(record, result)
    process_notes = []
    if result.acted and is_checkpointable(record.decision.step):
        outcome = _check_effect(lease, workspace, begun, outcome)
        if outcome.failure:
            workspace.discard_changes()
            process_notes = notes_on_revert(lease, workspace, record.run)
    if outcome.failure:
        message = " ".join([f"Step {decision_label(record.decision)} {outcome.failure.message}", *process_notes])
        record.run.error.CopyFrom(Failure(reason=outcome.failure.reason, message=message))
    fault_point("plan.decision.judged")

    conflicts = conflicts_after_run(lease.clients, lease.plan.position.conflicts, record, result.conflicts)
    with lease.transaction() as tx:
        runs.end_run(tx, record, outcome.status, result.output)
        if record.effect_stands:
            decisions.record_conflicts(tx.plan, conflicts)
            events.warn(tx.plan, result.warnings)
        decisions.settle_after_run(tx.plan, record)
    fault_point("plan.decision.finished")


def outcome_of_action(record: RunRecord, result: ActionResult) -> _Outcome:
    exit_code = record.run.exit_code
    if exit_code and record.decision_state.scripted and not record.decision.step.allow_failure:
        message = f"exited with {exit_code}{_last_line_in_brackets(result.output)}, and left no changes."
        return _Outcome(RUN_STATUS_FAILED, Failure(reason=Reason.STEP_FAILED, message=message))
    if exit_code or result.failure:
        return _Outcome(RUN_STATUS_FAILED, result.failure)
    return _Outcome(RUN_STATUS_SUCCEEDED, None)


def _last_line_in_brackets(output: bytes) -> str:
    end = output[-400:].decode(errors="replace").strip()
    last_line = one_line(end.rpartition("\n")[2], 160)
    return f" ({last_line})" if last_line else ""


def _check_effect(lease: PlanLease, workspace: PlanWorkspace, begun: BegunDecision, outcome: _Outcome) -> _Outcome:
    """The effect is captured even if the run has failed, so that a person can look at it or bring it back."""
    record = begun.record
    try:
        after = _capture(workspace, begun)
    except TakebackError as error:
        if error.reason not in UNCAPTURABLE:
            raise
        message = f"was restored, as its result cannot be kept: {error}"
        return _Outcome(RUN_STATUS_FAILED, Failure(reason=error.reason, message=message))
    if outcome.failure:
        return outcome
    if broken := check_decision(lease, workspace, begun, after):
        return _Outcome(RUN_STATUS_REVERTED, Failure(reason=broken.reason, message=f"was reverted: {broken.message}."))
    if not record.decision_state.merge and not begun.kept:
        record.run.notices.extend(left_out_of_apply(lease, record, after))
    return outcome


def _capture(workspace: PlanWorkspace, begun: BegunDecision) -> CreateWorkspaceSnapshotResponse:
    run = begun.record.run
    after = workspace.snapshot(CHECKPOINT_TYPE_AFTER_DECISION, run.decision_id)
    if after.checkpoint.parent_id != begun.before.checkpoint_id:
        raise AbortedError(Reason.WORKSPACE_CHANGED, "Something else took a checkpoint of the workspace meanwhile.")
    note_effect(run, after.checkpoint)
    return after


def note_effect(run: Run, after: Checkpoint) -> None:
    effect = after.metadata.extra
    run.after_checkpoint_id = after.checkpoint_id
    run.changed_paths.extend(effect.diff_paths[:PATHS_KEPT])
    run.changed_path_count = effect.diff_path_count


def left_out_of_apply(lease: PlanLease, record: RunRecord, after: CreateWorkspaceSnapshotResponse) -> Sequence[Notice]:
    """The checkpoint service is asked only if there may be something."""
    parts = () if after.nothing_ignored else after.checkpoint.parts
    with_ignore_rules = {part.resource for part in parts if part.ignore_rules_id}
    if not after.next_page_token and not any(may_be_left_out(each, with_ignore_rules) for each in after.changes):
        return ()
    request = ListLeftOutRequest(
        from_checkpoint_id=record.run.before_checkpoint_id,
        to_checkpoint_id=record.run.after_checkpoint_id,
        base_checkpoint_id=lease.plan.public.base_checkpoint_id,
        preview=apply_preview(lease.plan.public, lease.definition.resources, branch=False),
    )
    return lease.call(lease.clients.content.ListLeftOut, request).notices
