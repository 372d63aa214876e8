"""The commits that a plan's steps have made: for a review, and for an Apply that keeps them.

Both read them from the reviewed checkpoint, which never changes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from takeback.checkpoint.v1.checkpoint_pb2 import ReadCommitsRequest
from takeback.plan.v1.decision_pb2 import DECISION_TYPE_UNDO
from takeback.plan.v1.history_pb2 import ListCommitsRequest, ListCommitsResponse
from takeback.plan.v1.plan_pb2 import PlanDefinition
from takeback.sandbox.v1.resource_pb2 import RESOURCE_KIND_GIT_URL
from takeback.sandbox.v1.transfer_pb2 import ApplyOptions
from takeback.type.v1.commit_pb2 import CommitSource, UndoneStep
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.applied_parts import moved_up
from takeback_plan.domain.correction_checks import undos_in_force
from takeback_plan.domain.intents import Apply
from takeback_plan.domain.position import Position
from takeback_plan.domain.records import PlanRecord, RunRecord
from takeback_plan.domain.review import apply_preview
from takeback_plan.operations.apply_checks import plan_moved
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.store.plans import PlanStore
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import AbortedError, FailedPreconditionError
from takeback_shared.ids import short_id, short_name
from takeback_shared.reasons import Reason
from takeback_shared.rpc.channels import LONG_TIMEOUT


def list_commits(
    store: PlanStore, clients: ServiceClients, request: ListCommitsRequest
) -> Iterator[ListCommitsResponse]:
    plan = store.read(request.plan_id)
    if not plan.public.head_checkpoint_id:
        return
    with store.run_log() as run_log:
        line = run_log.line_to_head(plan)
        reviewed = plan.position
        if request.reviewed_checkpoint:
            reviewed = run_log.restore_point(plan.plan_id, request.reviewed_checkpoint).position
    if not _has_same_undos(line, reviewed):
        raise AbortedError(
            Reason.PLAN_MOVED, f"Plan {short_id(plan.plan_id)} moved on while it was read. Review it again."
        )
    source = _source(plan, store.definition(plan.plan_id), reviewed.checkpoint_id, branch=True)
    source.undone_steps.extend(_undone_steps(line))
    base = moved_up(plan, reviewed.base)
    read = ReadCommitsRequest(source=source, base_checkpoint_id=base.checkpoint_id, patches=request.patches)
    for response in clients.checkpoints.ReadCommits(read, timeout=LONG_TIMEOUT):
        yield ListCommitsResponse(piece=response.piece)


def check_request(tx: PlanTransaction, definition: PlanDefinition, intent: Apply) -> None:
    """For an Apply with `keep_commits`."""
    has_url = any(resource.kind == RESOURCE_KIND_GIT_URL for resource in definition.resources)
    if not (has_url or ApplyOptions.FromString(intent.options).branch):
        raise FailedPreconditionError(
            Reason.APPLY_REFUSED, "Cannot apply: only a branch can hold the steps' commits. Give a `branch`."
        )
    if intent.checkpoint_id:
        reviewed = tx.run_log.restore_point(tx.plan.plan_id, intent.checkpoint_id).position
        if not _has_same_undos(tx.run_log.line_to_head(tx.plan), reviewed):
            raise plan_moved(tx.plan.plan_id, intent.checkpoint_id)


def source_for_apply(lease: PlanLease, intent: Apply) -> CommitSource:
    checkpoint_id = intent.checkpoint_id or lease.plan.public.head_checkpoint_id
    branch = bool(ApplyOptions.FromString(intent.options).branch)
    source = _source(lease.plan, lease.definition, checkpoint_id, branch=branch)
    if source.resource_ids:
        source.undone_steps.extend(_undone_steps(lease.line()))
    return source


def require_deliverable(lease: PlanLease, intent: Apply, replica: str) -> None:
    """This also fails on a sandbox replica that is too old to keep commits, and would squash them instead."""
    base = lease.plan.public.base_checkpoint_id
    request = ReadCommitsRequest(source=source_for_apply(lease, intent), base_checkpoint_id=base, replica=replica)
    for response in lease.clients.checkpoints.ReadCommits(request, timeout=LONG_TIMEOUT):
        if response.piece.problem:
            raise FailedPreconditionError(
                Reason.COMMITS_NOT_DELIVERABLE,
                f"{response.piece.problem} If a step caused that, roll it back. Or apply without `keep_commits`.",
            )


def _source(plan: PlanRecord, definition: PlanDefinition, checkpoint_id: str, *, branch: bool) -> CommitSource:
    preview = apply_preview(plan.public, definition.resources, branch=branch)
    names = set(preview.branch_resources).difference(preview.in_place_resources)
    source = CommitSource(first_checkpoint_id=plan.executor.first_checkpoint_id, checkpoint_id=checkpoint_id)
    for resource in definition.resources:
        if short_name(resource.name) in names:
            source.resource_ids[short_name(resource.name)] = resource.resource_id
    return source


def _undone_steps(line: Sequence[RunRecord]) -> list[UndoneStep]:
    undone = undos_in_force(line)
    runs = [record.run for record in line if record.decision_id in undone and record.effect_stands]
    return [
        UndoneStep(before_checkpoint_id=run.before_checkpoint_id, after_checkpoint_id=run.after_checkpoint_id)
        for run in runs
    ]


def _has_same_undos(line: Sequence[RunRecord], reviewed: Position) -> bool:
    """An undo takes a step's commits out of what is delivered, even if it changes no file."""
    is_on_the_line = not reviewed.run_id or any(each.run.run_id == reviewed.run_id for each in line)
    later = [each for each in line if each.depth > reviewed.depth]
    return is_on_the_line and not any(each.decision.type == DECISION_TYPE_UNDO for each in later)
