"""The one way that a decision is carried out: gate, checkpoint, intent, tool, checkpoint, rules, outcome."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.checkpoint.v1.checkpoint_pb2 import (
    CHECKPOINT_TYPE_AFTER_DECISION,
    CHECKPOINT_TYPE_BEFORE_DECISION,
    Checkpoint,
    CreateWorkspaceSnapshotResponse,
)
from takeback.checkpoint.v1.content_pb2 import ListLeftOutRequest
from takeback.invariant.v1.invariant_pb2 import CHECK_TIME_EACH_DECISION
from takeback.invariant.v1.verdict_pb2 import ChangePage, CheckInvariantsRequest
from takeback.plan.v1 import decision_pb2, history_pb2, plan_pb2
from takeback.plan.v1.decision_pb2 import RunStatus
from takeback.plan.v1.plan_pb2 import Failure
from takeback.plan.v1.profile_pb2 import GATE_SIDE_EFFECTS
from takeback.type.v1.notice_pb2 import Notice
from takeback_plan import recording
from takeback_plan.domain.profiles import asking_gate, gate_name, refusal
from takeback_plan.domain.review import apply_preview, may_be_left_out
from takeback_plan.domain.state import RunRecord
from takeback_plan.domain.steps import is_checkpointable
from takeback_plan.domain.wording import named, one_line, short
from takeback_plan.executor.acting import Result, act
from takeback_plan.executor.markers import reviewed_conflicts
from takeback_plan.executor.rules import check_rules
from takeback_plan.executor.session import Session
from takeback_plan.executor.workspace import UNCAPTURABLE, Workspace
from takeback_plan.store.edit import Edit
from takeback_shared.errors import AbortedError, TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason

_MAX_INTERRUPTIONS = 3
_PATHS_KEPT = 100


def carry_out(session: Session, workspace: Workspace) -> None:
    """Takes the plan's open run as far as it can go."""
    record = session.run(session.work.open_run_id)
    ids = {"plan_id": session.plan_id, "decision_id": record.run.decision_id, "run_id": record.run.run_id}
    with session.telemetry.span("decision", **ids, tool=record.decision.step.WhichOneof("tool") or "none"):
        _carry_out(session, workspace, record)


def _carry_out(session: Session, workspace: Workspace, record: RunRecord) -> None:
    if record.run.status == decision_pb2.RUN_STATUS_RUNNING:
        _start_over(session, record)
        return
    workspace.ready()
    if record.notes.interruptions > _MAX_INTERRUPTIONS:
        raise AbortedError(Reason.STEP_INTERRUPTED, "It was cut short each time that it ran. See the services' logs.")

    before = kept = None
    if record.decision.HasField("step"):
        if record.notes.repeats and not record.run.retry:
            before = workspace.snapshot(CHECKPOINT_TYPE_BEFORE_DECISION, record.run.decision_id).checkpoint
            earlier = session.run(record.notes.repeats)
            kept = earlier if session.replay.is_unaffected(earlier, before.checkpoint_id) else None
        if not kept and not _admitted(session, record, before):
            return
    before = before or workspace.snapshot(CHECKPOINT_TYPE_BEFORE_DECISION, record.run.decision_id).checkpoint
    fault_point("plan.decision.checkpointed")
    _record_intent(session, record, before, kept)
    fault_point("plan.decision.started")
    result = act(session, workspace, record, kept)
    fault_point("plan.decision.acted")
    status = _judge(session, workspace, record, before, result)
    fault_point("plan.decision.judged")
    _record_outcome(session, record, status, result)
    fault_point("plan.decision.finished")


def abandon(edit: Edit, record: RunRecord, reason: str, cause: str) -> None:
    """Ends an open run that cannot be finished. If its tool had started, the workspace is restored before any use."""
    started = record.run.status == decision_pb2.RUN_STATUS_RUNNING
    edit.work.dirty |= started
    what = "was cut short" if started else "did not run"
    record.run.error.CopyFrom(Failure(reason=reason, message=f"Step {named(record.decision)} {what}: {cause}"))
    recording.finish(edit, record, decision_pb2.RUN_STATUS_INTERRUPTED if started else decision_pb2.RUN_STATUS_FAILED)


def _start_over(session: Session, record: RunRecord) -> None:
    with session.edit() as edit:
        abandon(edit, record, Reason.STEP_INTERRUPTED, "its worker or its workspace went away.")
        recording.retry(edit, record, interruptions=record.notes.interruptions + 1)


def _admitted(session: Session, record: RunRecord, before: Checkpoint | None) -> bool:
    """Whether the profile lets the tool run now. If not, the run is refused or waits."""
    profile, run = session.view.effective_profile_snapshot, record.run
    refused = refusal(profile, record)
    gate = None if run.answered_by else asking_gate(profile, record)
    if record.notes.task.effect_key and not run.answered_by:
        with session.store.history() as history:
            gate = GATE_SIDE_EFFECTS if history.effect_has_run(record.notes.task.effect_key) else gate
    if not refused and not gate:
        return True
    with session.edit() as edit:
        if before:
            edit.reach(before.checkpoint_id)
        if refused:
            refused.message = f"Step {named(record.decision)} was refused: {refused.message}."
            run.error.CopyFrom(refused)
            recording.finish(edit, record, decision_pb2.RUN_STATUS_REFUSED)
            recording.go_on(edit, record)
        elif gate:
            run.status, run.gate = decision_pb2.RUN_STATUS_WAITING, gate
            _ask(edit, record)
    return False


def _ask(edit: Edit, record: RunRecord) -> None:
    run = record.run
    edit.history.update(record)
    unknown = bool(record.notes.interruptions) and record.decision.step.network
    why = "was cut short, and may have had side effects" if unknown else f"is at the {gate_name(run.gate)} gate"
    message = f"Step {named(record.decision)} {why}."
    edit.emit(history_pb2.EVENT_TYPE_APPROVAL_REQUESTED, message, decision_id=run.decision_id, gate=run.gate)
    edit.wait(
        plan_pb2.WAIT_REASON_OUTCOME_UNKNOWN if unknown else plan_pb2.WAIT_REASON_APPROVAL,
        f"Waiting for `takeback plan approve {short(run.decision_id)}` or `reject`.",
        decision_id=run.decision_id,
        gate=run.gate,
    )


def _record_intent(session: Session, record: RunRecord, before: Checkpoint, kept: RunRecord | None) -> None:
    run = record.run
    run.status, run.before_checkpoint_id = decision_pb2.RUN_STATUS_RUNNING, before.checkpoint_id
    run.kept_from = kept.run.run_id if kept else ""
    with session.edit() as edit:
        edit.reach(before.checkpoint_id)
        edit.history.update(record)
        edit.emit(
            history_pb2.EVENT_TYPE_RUN_STARTED,
            f"{'Keeping' if kept else 'Running'} {named(record.decision)}.",
            decision_id=run.decision_id,
            checkpoint_id=before.checkpoint_id,
        )


def _judge(
    session: Session, workspace: Workspace, record: RunRecord, before: Checkpoint, result: Result
) -> RunStatus.ValueType:
    """Captures the run's effect and checks it. If it may not stay, the run gets an error and the effect goes."""
    run, step = record.run, record.decision.step
    status = decision_pb2.RUN_STATUS_FAILED if run.exit_code or result.failure else decision_pb2.RUN_STATUS_SUCCEEDED
    failure = result.failure
    if run.exit_code and record.notes.task.scripted and not step.allow_failure:
        last_line = one_line(result.output[-400:].decode(errors="replace").strip().rpartition("\n")[2], 160)
        said = f" ({last_line})" if last_line else ""
        failure = Failure(reason=Reason.STEP_FAILED, message=f"exited with {run.exit_code}{said}, and left no changes.")
    if result.acted and is_checkpointable(step):
        try:
            after = _capture(workspace, record, before)
        except TakebackError as error:
            if error.reason not in UNCAPTURABLE:
                raise
            status = decision_pb2.RUN_STATUS_FAILED
            failure = Failure(reason=error.reason, message=f"was restored, as its result cannot be kept: {error}")
        else:
            if not failure and (failure := _broken_rule(session, workspace, record, before, after)):
                status = decision_pb2.RUN_STATUS_REVERTED
            if not failure and record.decision.HasField("step") and not run.kept_from:
                run.notices.extend(_left_out(session, record, after))
        if failure:
            workspace.put_back()
    if failure:
        run.error.CopyFrom(Failure(reason=failure.reason, message=f"Step {named(record.decision)} {failure.message}"))
    return status


def _capture(workspace: Workspace, record: RunRecord, before: Checkpoint) -> CreateWorkspaceSnapshotResponse:
    after = workspace.snapshot(CHECKPOINT_TYPE_AFTER_DECISION, record.run.decision_id)
    if after.checkpoint.parent_id != before.checkpoint_id:
        raise AbortedError(Reason.WORKSPACE_CHANGED, "Something else took a checkpoint of the workspace meanwhile.")
    effect = after.checkpoint.metadata.extra
    record.run.after_checkpoint_id = after.checkpoint.checkpoint_id
    record.run.changed_paths.extend(effect.diff_paths[:_PATHS_KEPT])
    record.run.changed_path_count = effect.diff_path_count
    return after


def _left_out(session: Session, record: RunRecord, after: CreateWorkspaceSnapshotResponse) -> Sequence[Notice]:
    """What Apply would not write of a run's effect. The checkpoint service is asked only if there may be something."""
    with_ignore_rules = {part.resource for part in after.checkpoint.parts if part.ignore_rules_id}
    if not after.next_page_token and not any(may_be_left_out(each, with_ignore_rules) for each in after.changes):
        return ()
    request = ListLeftOutRequest(
        from_checkpoint_id=record.run.before_checkpoint_id,
        to_checkpoint_id=record.run.after_checkpoint_id,
        base_checkpoint_id=session.view.base_checkpoint_id,
        preview=apply_preview(session.view, session.definition.resources, branch=False),
    )
    return session.call(session.downstream.content.ListLeftOut, request).notices


def _broken_rule(
    session: Session,
    workspace: Workspace,
    record: RunRecord,
    before: Checkpoint,
    after: CreateWorkspaceSnapshotResponse,
) -> Failure | None:
    rules = [
        rule
        for rule in session.definition.invariants
        if rule.invariant.time == CHECK_TIME_EACH_DECISION and rule.invariant.WhichOneof("check")
    ]
    # A rebase brings in other people's changes, which are not the plan's to answer for.
    if not rules or record.decision.type == decision_pb2.DECISION_TYPE_REBASE:
        return None
    request = CheckInvariantsRequest(
        invariants=rules,
        time=CHECK_TIME_EACH_DECISION,
        workspace=workspace.ref,
        from_checkpoint_id=before.checkpoint_id,
        to_checkpoint_id=after.checkpoint.checkpoint_id,
        from_tree_id=before.tree_id,
        to_tree_id=after.checkpoint.tree_id,
        decision_id=record.run.decision_id,
        first_page=ChangePage(changes=after.changes, next_page_token=after.next_page_token),
    )
    verdicts, failure = check_rules(session, request)
    record.run.verdicts.extend(verdicts)
    return failure and Failure(reason=failure.reason, message=f"was reverted: {failure.message}.")


def _record_outcome(session: Session, record: RunRecord, status: RunStatus.ValueType, result: Result) -> None:
    conflicts = session.work.position.conflicts
    if record.run.changed_path_count or result.conflicts:
        conflicts = reviewed_conflicts(session.downstream, conflicts, record.run.after_checkpoint_id, result.conflicts)
    with session.edit() as edit:
        recording.finish(edit, record, status, result.output)
        if record.stands and conflicts != edit.work.position.conflicts:
            edit.move(edit.work.position.but(conflicts=conflicts))
            edit.mark(edit.work.position)
        recording.go_on(edit, record)
