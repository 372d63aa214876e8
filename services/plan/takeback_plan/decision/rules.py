"""Has the invariant service check a change. A check that cannot be reached has failed.

This only finds out. When a step breaks a rule, `finish.py` discards its changes and records the run as reverted.
"""

from __future__ import annotations

from collections.abc import Sequence

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint, CreateWorkspaceSnapshotResponse
from takeback.invariant.v1.invariant_pb2 import (
    CHECK_TIME_BEFORE_APPLY,
    CHECK_TIME_EACH_DECISION,
    SEVERITY_INFORMATIONAL,
    CheckTime,
    EffectiveInvariant,
    Invariant,
)
from takeback.invariant.v1.verdict_pb2 import (
    OUTCOME_ERRORED,
    OUTCOME_VIOLATED,
    ChangePage,
    CheckInvariantsRequest,
    Verdict,
)
from takeback.plan.v1.decision_pb2 import DECISION_TYPE_REBASE
from takeback.plan.v1.history_pb2 import EVENT_TYPE_RULES_CHECKED
from takeback.plan.v1.plan_pb2 import Failure, PlanDefinition
from takeback_plan.clients import is_sandbox_away
from takeback_plan.decision.handover import BegunDecision
from takeback_plan.domain.transitions import events
from takeback_plan.domain.wording import join_first
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.client import WorkspaceClient
from takeback_shared.errors import TakebackError
from takeback_shared.ids import new_id
from takeback_shared.reasons import WORKSPACE_NEEDS_RESTORE, Reason


def rules_checked_at(definition: PlanDefinition, time: CheckTime.ValueType) -> list[EffectiveInvariant]:
    return [each for each in definition.invariants if each.invariant.time == time and _has_check(each.invariant)]


def check_decision(
    lease: PlanLease, workspace: WorkspaceClient, begun: BegunDecision, after: CreateWorkspaceSnapshotResponse
) -> Failure | None:
    """Checks one run's effect, and adds the verdicts to the run. A failure's message is a phrase."""
    record = begun.record
    rules = rules_checked_at(lease.definition, CHECK_TIME_EACH_DECISION)
    # A rebase brings in other people's changes, which are not the plan's to answer for.
    if not rules or record.decision.type == DECISION_TYPE_REBASE:
        return None
    request = effect_check(record.decision_id, begun.before, after)
    request.invariants.extend(rules)
    request.workspace.CopyFrom(workspace.ref)
    verdicts = _verdicts(lease, request)
    record.run.verdicts.extend(verdicts)
    return _failure(verdicts)


def effect_check(
    decision_id: str, before: Checkpoint, after: CreateWorkspaceSnapshotResponse
) -> CheckInvariantsRequest:
    """The part of a request that names one decision's effect."""
    return CheckInvariantsRequest(
        time=CHECK_TIME_EACH_DECISION,
        from_checkpoint_id=before.checkpoint_id,
        to_checkpoint_id=after.checkpoint.checkpoint_id,
        from_tree_id=before.tree_id,
        to_tree_id=after.checkpoint.tree_id,
        decision_id=decision_id,
        first_page=ChangePage(changes=after.changes, next_page_token=after.next_page_token),
    )


def is_loss_of_workspace(error: TakebackError) -> bool:
    return error.reason in (*WORKSPACE_NEEDS_RESTORE, Reason.STALE_EPOCH) or is_sandbox_away(error)


def check_whole_change(
    lease: PlanLease,
    workspace: WorkspaceClient,
    rules: Sequence[EffectiveInvariant],
    change: CheckInvariantsRequest,
    what: str,
) -> Failure | None:
    """Checks a change as Apply does, and records the verdicts. A failure's message is a phrase."""
    lease.report(f"Checking the rules on {what}.")
    request = CheckInvariantsRequest(invariants=rules, time=CHECK_TIME_BEFORE_APPLY, workspace=workspace.ref)
    request.MergeFrom(change)
    verdicts = _verdicts(lease, request)
    failure = _failure(verdicts)
    message = f"The rules {'do not hold' if failure else 'hold'} on {what}."
    with lease.transaction() as tx:
        events.emit(
            tx.plan, EVENT_TYPE_RULES_CHECKED, message, checkpoint_id=request.to_checkpoint_id, verdicts=verdicts
        )
    return failure


def _verdicts(lease: PlanLease, request: CheckInvariantsRequest) -> Sequence[Verdict]:
    request.request_id = new_id()
    request.plan_id = lease.plan_id
    try:
        return lease.call(lease.clients.verdicts.CheckInvariants, request).verdicts
    except TakebackError as error:
        # Without its workspace the work cannot stand either way, and is done again once that is rebuilt.
        if is_loss_of_workspace(error):
            raise
        lease.reload()
        rules = [each.invariant for each in request.invariants if _has_check(each.invariant)]
        return [_not_checked(rule, request, error) for rule in rules]


def _failure(verdicts: Sequence[Verdict]) -> Failure | None:
    blocking = [verdict for verdict in verdicts if verdict.blocking]
    if not blocking:
        return None
    is_violated = any(verdict.outcome == OUTCOME_VIOLATED for verdict in blocking)
    return Failure(
        reason=Reason.INVARIANT_VIOLATED if is_violated else Reason.CHECK_FAILED,
        message=join_first([verdict.summary for verdict in blocking]),
        verdicts=blocking,
    )


def _has_check(rule: Invariant) -> bool:
    """A rule without one is only guidance."""
    return rule.WhichOneof("check") is not None


def _not_checked(rule: Invariant, request: CheckInvariantsRequest, error: TakebackError) -> Verdict:
    return Verdict(
        invariant=rule.name,
        scope=rule.scope,
        severity=rule.severity,
        outcome=OUTCOME_ERRORED,
        blocking=rule.severity != SEVERITY_INFORMATIONAL,
        summary=f"rule {rule.name} could not be checked: {error.message.removesuffix('.')}",
        plan_id=request.plan_id,
        decision_id=request.decision_id,
        time=request.time,
        from_checkpoint_id=request.from_checkpoint_id,
        to_checkpoint_id=request.to_checkpoint_id,
    )
