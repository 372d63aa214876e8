"""The stages of an Apply, and its three outcomes: written, not written, or in doubt."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.plan.v1 import history_pb2, plan_pb2
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import Failure
from takeback.plan.v1.profile_pb2 import GATE_APPLY
from takeback.sandbox.v1.transfer_pb2 import InDoubt
from takeback.type.v1.change_pb2 import Conflict
from takeback.type.v1.workspace_pb2 import Receipt
from takeback_plan.domain.intents import Apply
from takeback_plan.domain.records import PlanDraft
from takeback_plan.domain.transitions import commands, events, gates, head, lifecycle
from takeback_shared.ids import short_id


def start(plan: PlanDraft, intent: Apply) -> Event:
    gates.pass_gate(plan, GATE_APPLY)
    event = commands.start_intent(plan, intent, "Applying.")
    plan.public.phase = plan_pb2.PHASE_APPLY
    return event


def require_merged_check(plan: PlanDraft, intent: Apply) -> None:
    """What would be written is not what the rules have seen, and nothing has been written."""
    plan.executor.intent = intent.replace(request_id="", merged_checks=intent.merged_checks + 1)


def begin_writing(plan: PlanDraft, intent: Apply, apply_id: str, expected_states: dict[str, str]) -> None:
    """From this commit on the resources may be written, and only the sandbox service can say whether they were."""
    plan.executor.intent = intent.replace(request_id=apply_id, expected_states=expected_states)
    events.emit(plan, history_pb2.EVENT_TYPE_PROGRESS, "Writing to the resources.")


def record_written(plan: PlanDraft, receipt: Receipt) -> None:
    plan.executor.intent = None
    plan.public.receipt.CopyFrom(receipt)
    events.warn(plan, receipt.warnings)
    events.emit(
        plan,
        history_pb2.EVENT_TYPE_APPLIED,
        f"Checkpoint {short_id(receipt.checkpoint_id)} was applied.",
        actor=receipt.applied_by,
        checkpoint_id=receipt.checkpoint_id,
        receipt=receipt,
    )
    head.update_position(plan, conflicts=[])
    lifecycle.end(plan, plan_pb2.PLAN_STATE_APPLIED, "The plan is applied.")


def record_not_written(
    plan: PlanDraft,
    failure: Failure,
    remedy: str = "",
    conflicts: Sequence[Conflict] = (),
    leftovers: Sequence[str] = (),
) -> None:
    """For an Apply that never came to write, or of which the sandbox service has said so."""
    sentences = [failure.message]
    if leftovers:
        sentences += [*leftovers, "Nothing else was written."]
    elif plan.in_place:
        sentences.append(f"Apply wrote nothing, and the plan's work is still in place in {', '.join(plan.in_place)}.")
    elif "Nothing was written" not in failure.message:
        sentences.append("Nothing was written.")
    if remedy:
        sentences.append(remedy)
    message = " ".join(sentences)
    events.warn(plan, leftovers)
    plan.executor.intent = None
    lifecycle.settle(plan, plan_pb2.PLAN_STATE_CONSTRAINED, message, conflicts)
    plan.public.error.CopyFrom(failure)
    plan.public.error.message = message


def record_in_doubt(plan: PlanDraft, reason: str, in_doubt: InDoubt) -> None:
    """Some of it is written, and could not be undone. The intent stays."""
    message = (
        f"{in_doubt.message} `takeback plan execute {short_id(plan.plan_id)}` then finishes the Apply, "
        "and `cancel` takes it back."
    )
    lifecycle.fail(plan, Failure(reason=reason, message=message), in_doubt.paths)


def record_unanswered(plan: PlanDraft, reason: str, cause: str) -> None:
    """The sandbox service cannot be asked how it went. The intent stays."""
    message = (
        f"The outcome of Apply is not known yet: {cause} Retry with `takeback plan execute {short_id(plan.plan_id)}`."
    )
    lifecycle.fail(plan, Failure(reason=reason, message=message))
