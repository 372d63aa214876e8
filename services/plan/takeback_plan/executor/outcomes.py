"""Records how an Apply ended: written, not written, or in doubt.

Once it may have begun to write, only the sandbox service says which. No error's code does.
"""

from __future__ import annotations

from collections.abc import Sequence

from takeback.plan.v1 import history_pb2, plan_pb2
from takeback.plan.v1.plan_pb2 import Failure
from takeback.type.v1.change_pb2 import Conflict
from takeback.type.v1.workspace_pb2 import Receipt
from takeback_plan.domain.wording import short
from takeback_plan.executor.session import Session
from takeback_plan.store.edit import Edit
from takeback_shared.errors import TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason


def settle(session: Session, error: TakebackError) -> None:
    """Finds out what an Apply has come to, after the call that writes has failed."""
    if error.reason == Reason.SERVICE_UNAVAILABLE:  # Nothing speaks against the Apply, so it is kept for `execute`.
        _record_unknown(session, error)
        return
    try:
        outcome = session.downstream.settle_apply(session.plan.apply_id, session.plan_id, session.work.replica)
    except TakebackError as unanswered:
        _record_unknown(session, unanswered)
        return
    fault_point("plan.apply.settled")
    with session.edit() as edit:
        match outcome.WhichOneof("outcome"):
            case "written":
                record_written(edit, outcome.written)
            case "not_written":
                # An error that calls the Apply in doubt is out of date, and only its cause is still of use.
                failure = Failure(reason=error.reason, message=error.metadata.get("cause", error.message))
                record_not_written(edit, failure, leftovers=outcome.not_written.warnings)
            case _:
                plan = short(session.plan_id)
                onward = f"`takeback plan execute {plan}` then finishes the Apply, and `cancel` takes it back."
                reason = Reason.DISK_FULL if error.reason == Reason.DISK_FULL else Reason.APPLY_IN_DOUBT
                edit.fail(
                    Failure(reason=reason, message=f"{outcome.in_doubt.message} {onward}"), outcome.in_doubt.paths
                )


def record_written(edit: Edit, receipt: Receipt) -> None:
    edit.work.intent = None
    edit.view.receipt.CopyFrom(receipt)
    edit.warn(receipt.warnings)
    message = f"Checkpoint {short(receipt.checkpoint_id)} was applied."
    details = {"actor": receipt.applied_by, "checkpoint_id": receipt.checkpoint_id, "receipt": receipt}
    edit.emit(history_pb2.EVENT_TYPE_APPLIED, message, **details)
    edit.move(edit.work.position.but(conflicts=[]))
    edit.end(plan_pb2.PLAN_STATE_APPLIED, "The plan is applied.")


def record_not_written(
    edit: Edit, failure: Failure, remedy: str = "", conflicts: Sequence[Conflict] = (), leftovers: Sequence[str] = ()
) -> None:
    """For an Apply that never came to write, or of which the sandbox service has said so."""
    if leftovers:
        outcome = f"{' '.join(leftovers)} Nothing else was written."
    elif edit.plan.in_place:
        outcome = f"Apply wrote nothing, and the plan's work is still in place in {', '.join(edit.plan.in_place)}."
    else:
        outcome = "" if "Nothing was written" in failure.message else "Nothing was written."
    failure.message = " ".join(filter(None, (failure.message, outcome, remedy)))
    edit.warn(leftovers)
    edit.work.intent = None
    edit.settle(plan_pb2.PLAN_STATE_CONSTRAINED, failure.message, conflicts=conflicts)
    edit.view.error.CopyFrom(failure)


def _record_unknown(session: Session, error: TakebackError) -> None:
    retry = f"Retry with `takeback plan execute {short(session.plan_id)}`."
    with session.edit() as edit:
        edit.fail(Failure(reason=error.reason, message=f"The outcome of Apply is not known yet: {error} {retry}"))
