"""What a run does to the workspace: runs a tool, keeps an earlier run's effect, or merges."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from takeback.checkpoint.v1.checkpoint_pb2 import MergeCheckpointsResponse
from takeback.plan.v1.decision_pb2 import DECISION_TYPE_UNDO
from takeback.plan.v1.plan_pb2 import Failure
from takeback.sandbox.v1.workspace_pb2 import RunToolRequest
from takeback.type.v1.notice_pb2 import NOTICE_KIND_IGNORED_NOT_UNDONE, Notice
from takeback_plan.domain.actions import with_arguments
from takeback_plan.domain.state import Merge, MergeConflict, RunRecord
from takeback_plan.domain.wording import conflicts_in_words
from takeback_plan.executor.session import Session
from takeback_plan.executor.workspace import LOST, Workspace
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.notices import notice
from takeback_shared.reasons import Reason
from takeback_shared.rpc.channels import LONG_TIMEOUT


@dataclass(frozen=True)
class Result:
    acted: bool = True
    """Whether the workspace may have changed."""
    output: bytes = b""
    failure: Failure | None = None
    """Its message follows the step's name."""
    conflicts: Sequence[MergeConflict] = ()
    """Those that were marked and left in the workspace."""


def act(session: Session, workspace: Workspace, record: RunRecord, kept: RunRecord | None) -> Result:
    if kept:
        return _keep(session, workspace, record, kept)
    if record.decision.type == DECISION_TYPE_UNDO:
        return _undo(session, workspace, record)
    if record.notes.task.merge:
        return _merge_in(session, workspace, record.notes.task.merge)
    return _run_tool(session, workspace, record)


def _run_tool(session: Session, workspace: Workspace, record: RunRecord) -> Result:
    run, step = record.run, with_arguments(record.decision.step, session.definition.arguments)
    request = RunToolRequest(request_id=run.run_id, workspace=workspace.ref, step=step)
    sandbox = session.downstream.workspaces(workspace.ref.replica)
    try:
        ran = session.call(sandbox.RunTool, request, LONG_TIMEOUT + step.timeout.seconds)
    except (InvalidArgumentError, FailedPreconditionError) as error:
        if error.reason in LOST:
            raise
        return Result(acted=False, failure=Failure(reason=error.reason, message=f"did not run: {error}"))
    run.exit_code, run.output_truncated, run.resource = ran.exit_code, ran.output_truncated, ran.resource
    record.notes.touched_paths = list(ran.touched_paths)
    run.notices.extend(ran.notices)
    if ran.touched_paths and not step.HasField("shell"):
        run.reached_path = ran.touched_paths[-1]
    return Result(output=ran.output)


def _keep(session: Session, workspace: Workspace, record: RunRecord, kept: RunRecord) -> Result:
    run, earlier = record.run, kept.run
    run.exit_code, run.resource = earlier.exit_code, earlier.resource
    run.output_size, run.output_truncated = earlier.output_size, earlier.output_truncated
    record.output_id, record.notes.touched_paths = kept.output_id, kept.notes.touched_paths
    run.reached_path = earlier.reached_path
    run.notices.extend(earlier.notices)
    if not earlier.after_checkpoint_id:
        return Result()
    return _unless_conflicting(workspace.merge(earlier.before_checkpoint_id, earlier.after_checkpoint_id, hidden=True))


def _undo(session: Session, workspace: Workspace, record: RunRecord) -> Result:
    # After a correction the target has a newer run, and that run's effect is the one to remove.
    with session.store.history() as history:
        target = history.decision(record.decision.target_decision_id)
    if not (target.live and target.stands):
        return Result(acted=False, failure=Failure(reason=Reason.NOT_UNDOABLE, message="has nothing left to undo."))
    # Hidden paths stay: later commits may need the git objects that the step added.
    merged = workspace.merge(target.run.after_checkpoint_id, target.run.before_checkpoint_id)
    if not merged.conflicts:
        record.run.notices.extend(_not_undone(merged.kept_ignored_paths))
    return _unless_conflicting(merged)


def _not_undone(full_paths: Sequence[bytes]) -> list[Notice]:
    by_resource = defaultdict(list)
    for full_path in full_paths:
        resource, _, path = full_path.partition(b"/")
        by_resource[resource.decode()].append(path)
    return [notice(NOTICE_KIND_IGNORED_NOT_UNDONE, resource, paths) for resource, paths in by_resource.items()]


def _merge_in(session: Session, workspace: Workspace, merge: Merge) -> Result:
    before, after = merge.from_checkpoint_id, merge.to_checkpoint_id
    if merge.new_base:
        before, after = session.work.position.base.checkpoint_id, merge.new_base.checkpoint_id
    merged = workspace.merge(before, after, mark=True)
    if merged.conflict_count > len(merged.conflicts):
        message = f"met {merged.conflict_count} conflicts, too many to follow. Start a new plan instead."
        return Result(failure=Failure(reason=Reason.MERGE_CONFLICT, message=message))
    ignored = session.downstream.places(before, after, ignored=True) if merged.conflicts else set()
    return Result(
        conflicts=[
            MergeConflict(
                resource=each.resource,
                path=each.path,
                reason=each.reason,
                ignored=(each.resource, each.path) in ignored,
            )
            for each in merged.conflicts
        ]
    )


def _unless_conflicting(merged: MergeCheckpointsResponse) -> Result:
    if not merged.conflicts:
        return Result()
    message = f"could not be merged: {conflicts_in_words(merged.conflicts)}."
    return Result(acted=False, failure=Failure(reason=Reason.MERGE_CONFLICT, message=message))
