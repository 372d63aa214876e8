"""Has the invariant service check a change. A check that cannot be reached has failed."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.invariant.v1.invariant_pb2 import (
    CHECK_TIME_BEFORE_APPLY,
    SEVERITY_INFORMATIONAL,
    EffectiveInvariant,
    Invariant,
)
from takeback.invariant.v1.verdict_pb2 import OUTCOME_ERRORED, OUTCOME_VIOLATED, CheckInvariantsRequest, Verdict
from takeback.plan.v1 import history_pb2
from takeback.plan.v1.plan_pb2 import Failure
from takeback_plan.domain.wording import some
from takeback_plan.downstream import is_sandbox_away
from takeback_plan.executor.session import Session
from takeback_plan.executor.workspace import LOST, Space
from takeback_shared.errors import TakebackError
from takeback_shared.ids import new_id
from takeback_shared.reasons import Reason


def check_rules(session: Session, request: CheckInvariantsRequest) -> tuple[Sequence[Verdict], Failure | None]:
    """Returns the verdicts and, if any blocks, a failure whose message is a phrase."""
    request.request_id, request.plan_id = new_id(), session.plan_id
    verdicts: Sequence[Verdict]
    try:
        verdicts = session.call(session.downstream.verdicts.CheckInvariants, request).verdicts
    except TakebackError as error:
        # Without its workspace the work cannot stand either way, and is done again once that is rebuilt.
        if error.reason in (*LOST, Reason.STALE_EPOCH) or is_sandbox_away(error):
            raise
        session.reload()
        rules = [rule.invariant for rule in request.invariants if rule.invariant.WhichOneof("check")]
        verdicts = [_unreachable(rule, request, error) for rule in rules]
    blocking = [verdict for verdict in verdicts if verdict.blocking]
    if not blocking:
        return verdicts, None
    reason = (
        Reason.INVARIANT_VIOLATED if any(each.outcome == OUTCOME_VIOLATED for each in blocking) else Reason.CHECK_FAILED
    )
    return verdicts, Failure(reason=reason, message=some([each.summary for each in blocking]), verdicts=blocking)


def check_whole_change(
    session: Session, space: Space, rules: Sequence[EffectiveInvariant], request: CheckInvariantsRequest, what: str
) -> Failure | None:
    """Checks a change as Apply does, and records the verdicts."""
    session.report(f"Checking the rules on {what}.")
    request.MergeFrom(CheckInvariantsRequest(invariants=rules, time=CHECK_TIME_BEFORE_APPLY, workspace=space.ref))
    verdicts, failure = check_rules(session, request)
    with session.edit() as edit:
        message = f"The rules {'do not hold' if failure else 'hold'} on {what}."
        edit.emit(
            history_pb2.EVENT_TYPE_RULES_CHECKED, message, checkpoint_id=request.to_checkpoint_id, verdicts=verdicts
        )
    return failure


def _unreachable(rule: Invariant, request: CheckInvariantsRequest, error: TakebackError) -> Verdict:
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
