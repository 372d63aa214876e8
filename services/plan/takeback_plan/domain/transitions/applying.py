"""The stages of an Apply, and its three outcomes: written, not written, or in doubt."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.plan.v1 import history_pb2, plan_pb2
from takeback.plan.v1.action_pb2 import ACTOR_TYPE_EXTERNAL
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import Failure, Plan
from takeback.plan.v1.profile_pb2 import GATE_APPLY
from takeback.sandbox.v1.transfer_pb2 import ApplyOptions, InDoubt
from takeback.type.v1.change_pb2 import Conflict
from takeback.type.v1.workspace_pb2 import Receipt
from takeback_plan.domain.intents import Apply, Part, Prepare
from takeback_plan.domain.position import AppliedPart, Position
from takeback_plan.domain.records import PlanDraft
from takeback_plan.domain.transitions import apply_phases, commands, events, gates, head, lifecycle, placement
from takeback_shared.ids import short_id
from takeback_shared.paths import full_path


def start(plan: PlanDraft, intent: Apply) -> Event:
    gates.pass_gate(plan, GATE_APPLY)
    event = commands.start_intent(plan, intent, "Applying.")
    plan.public.phase = plan_pb2.PHASE_APPLY
    return event


def resume(plan: PlanDraft) -> Event:
    """For an Apply that is in doubt. Its result goes to the request that takes it up."""
    assert plan.executor.intent is not None
    event = lifecycle.queue(plan, "Finishing the Apply that was begun.")
    plan.executor.intent = plan.executor.intent.replace(number=event.number)
    return event


def require_merged_check(plan: PlanDraft, intent: Apply) -> None:
    """What would be written is not what the rules have seen, and nothing has been written."""
    plan.executor.intent = intent.replace(request_id="", merged_checks=intent.merged_checks + 1)


def begin_writing(plan: PlanDraft, intent: Apply, apply_id: str, expected_states: dict[str, str]) -> None:
    """From this commit on the resources may be written, and only the sandbox service can say whether they were."""
    plan.executor.intent = intent.replace(request_id=apply_id, expected_states=expected_states)
    events.emit(plan, history_pb2.EVENT_TYPE_PROGRESS, "Writing to the resources.")


def record_written(plan: PlanDraft, receipt: Receipt) -> None:
    intent = commands.drop_intent(plan)
    if isinstance(intent, Apply) and intent.selection:
        commands.keep_result(plan, intent.number, receipt)
    plan.public.receipt.CopyFrom(receipt)
    _announce(plan, receipt, f"Checkpoint {short_id(receipt.checkpoint_id)} was applied.")
    head.update_position(plan, conflicts=[])
    lifecycle.end(plan, plan_pb2.PLAN_STATE_APPLIED, "The plan is applied.")


def record_part_written(plan: PlanDraft, part: Part, receipt: Receipt, first: Position) -> None:
    """Moves the base up, and leaves the plan ready for more. `first` is its position before any work."""
    earlier = plan.position.base
    receipt.base_checkpoint_id = earlier.checkpoint_id
    intent = commands.finish_intent(plan, receipt)
    plan.public.partial_receipts.append(receipt)
    _announce(plan, receipt, f"Part of the plan was applied, as {short_id(receipt.apply_id)}.")

    base = earlier.with_unknown_states().replace(
        checkpoint_id=part.next_base_checkpoint_id, tree_id=part.next_base_tree_id, last_apply_id=receipt.apply_id
    )
    applied = AppliedPart(onto_checkpoint_id="" if part.rest_checkpoint_id else earlier.checkpoint_id, base=base)
    plan.executor.applied_parts = (*plan.executor.applied_parts, applied)
    conflicts = [
        each for each in plan.position.conflicts if full_path(each.resource, each.path) not in part.accepted_conflicts
    ]
    head.update_position(plan, base=base, conflicts=conflicts)
    # Rolling back to the new base drops the rest of the plan's work.
    head.add_restore_point(plan, first.replace(checkpoint_id=base.checkpoint_id, base=base))

    ready = Plan(phase=plan_pb2.PHASE_EXECUTE, state=plan_pb2.PLAN_STATE_COMPLETE)
    if plan.public.actor == ACTOR_TYPE_EXTERNAL:
        ready.state = plan_pb2.PLAN_STATE_WAITING
        ready.waiting_for.reason = plan_pb2.WAIT_REASON_INPUT
    if not part.rest_checkpoint_id:
        lifecycle.return_to(plan, ready.SerializeToString(), "The plan stays open with the rest.")
        return
    # The workspace still has the committed statements, and must lose them before anything else runs there.
    head.record_checkpoint(plan, part.rest_checkpoint_id)
    placement.mark_dirty(plan)
    plan.executor.intent = Prepare(by=intent.by, status_on_failure=ready.SerializeToString(), has_looked_outside=True)


def _announce(plan: PlanDraft, receipt: Receipt, message: str) -> None:
    apply_phases.record_written(plan, receipt)
    events.warn(plan, receipt.warnings)
    events.emit(
        plan,
        history_pb2.EVENT_TYPE_APPLIED,
        message,
        actor=receipt.applied_by,
        checkpoint_id=receipt.checkpoint_id,
        receipt=receipt,
    )


def record_not_written(
    plan: PlanDraft,
    failure: Failure,
    remedy: str = "",
    conflicts: Sequence[Conflict] = (),
    leftovers: Sequence[str] = (),
) -> None:
    """For an Apply that never came to write, or of which the sandbox service has said so."""
    sentences = [failure.message]
    if committed := apply_phases.warnings(plan):
        sentences = [failure.message.replace(" Nothing was written.", ""), *committed, *leftovers]
        if plan.public.HasField("apply_phases"):
            sentences.append("Applying again goes on from there.")
    elif leftovers:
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
    intent = plan.executor.intent
    if isinstance(intent, Apply) and ApplyOptions.FromString(intent.options).in_phases:
        message += " The phases that it has committed stay either way."
    lifecycle.fail(plan, Failure(reason=reason, message=message), in_doubt.paths)


def record_unanswered(plan: PlanDraft, reason: str, cause: str) -> None:
    """The sandbox service cannot be asked how it went. The intent stays."""
    message = (
        f"The outcome of Apply is not known yet: {cause} Retry with `takeback plan execute {short_id(plan.plan_id)}`."
    )
    lifecycle.fail(plan, Failure(reason=reason, message=message))
