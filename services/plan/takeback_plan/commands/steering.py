"""Commands that move a plan forward: execute, step, approve, reject, apply and cancel."""

from __future__ import annotations

from takeback.plan.v1 import decision_pb2, history_pb2, plan_pb2
from takeback.plan.v1.decision_pb2 import ApproveDecisionRequest, Decision, RejectDecisionRequest, SubmitStepRequest
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import ApplyPlanRequest, ExecutePlanResponse, Failure, Plan
from takeback.plan.v1.profile_pb2 import GATE_APPLY, GATE_EXECUTE, GATE_STRATEGIZE
from takeback.sandbox.v1.transfer_pb2 import ApplyOptions, NotWritten
from takeback_plan import recording
from takeback_plan.commands.desk import BusyError, Call, Desk
from takeback_plan.domain.free_text import check_size
from takeback_plan.domain.repeats import check_join, check_repeat
from takeback_plan.domain.state import Apply, Cancel, PlanRecord, Revert, Task
from takeback_plan.domain.steps import check_step, resource_for
from takeback_plan.domain.transitions import Command, Situation, require, situation_of
from takeback_plan.domain.wording import named, one_line, short
from takeback_plan.downstream import Downstream
from takeback_plan.executor import in_place
from takeback_plan.executor.applying import plan_moved
from takeback_plan.executor.phases import pass_gate
from takeback_plan.store.edit import Edit
from takeback_shared.auth.permissions import Role
from takeback_shared.call_context import served
from takeback_shared.errors import (
    AbortedError,
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
    TakebackError,
)
from takeback_shared.reasons import Reason

_GATE_ASKING = {Situation.GATE: GATE_STRATEGIZE, Situation.STRATEGY: GATE_EXECUTE}
_RESUMABLE = (*_GATE_ASKING, Situation.ROLLED_BACK, Situation.ERRORED, Situation.UNSTARTED, Situation.IN_DOUBT)


class Steering:
    def __init__(self, desk: Desk, downstream: Downstream) -> None:
        self._desk = desk
        self._store = desk.store
        self._downstream = downstream

    def execute(self, call: Call, plan_id: str) -> ExecutePlanResponse:
        def change(edit: Edit) -> Event:
            situation = require(edit.plan, Command.EXECUTE)
            if situation is Situation.FOLDER_CHANGED:
                return in_place.keep(edit)
            if situation not in _RESUMABLE:
                return _no_change(edit)
            if situation in _GATE_ASKING:
                pass_gate(edit, _GATE_ASKING[situation])
            if edit.work.retry_head and not edit.work.intent:
                recording.retry(edit, edit.history.run(edit.work.position.run_id))
            elif situation is Situation.ROLLED_BACK and edit.work.inverse and _before_any_work(edit):
                edit.work.intent = Revert(merge=edit.work.inverse, by=call.by)
            return edit.start("Executing.")

        ticket = self._desk.change(call, plan_id, change)
        return ExecutePlanResponse(plan=self._desk.wait(call, ticket).view, nothing_to_do=not ticket.number)

    def step(self, call: Call, request: SubmitStepRequest) -> tuple[Decision, Plan]:
        check_step(request.step)
        check_size("reasoning", request.reasoning.ByteSize())
        if request.step.secrets and _caller_is_agent():
            raise PermissionDeniedError(
                Reason.SECRETS_NOT_ALLOWED,
                "An agent's step cannot have secrets. Leave out `secrets`, or have an operator submit the step.",
            )

        def change(edit: Edit) -> Event:
            if edit.plan.busy and call.patience() > 0:
                raise BusyError
            require(edit.plan, Command.STEP)
            resource_for(request.step, self._store.definition(edit.view.plan_id, edit.connection).resources)
            edit.work.interlude, edit.view.phase = edit.status(), plan_pb2.PHASE_EXECUTE
            decision = recording.propose(edit, request.step, request.reasoning, Task()).decision
            return edit.start(f"Step {named(decision)} was submitted.", decision_id=decision.decision_id)

        return self._outcome(call, self._desk.change(call, request.plan_id, change))

    def answer(self, call: Call, request: ApproveDecisionRequest | RejectDecisionRequest) -> tuple[Decision, Plan]:
        with self._store.history() as history:
            decision = history.decision(request.decision_id).decision
        comment = f": {one_line(request.comment, 1000).removesuffix('.')}" if request.comment else ""

        def change(edit: Edit) -> Event:
            if edit.view.waiting_for.decision_id != decision.decision_id:
                raise FailedPreconditionError(
                    Reason.NOT_WAITING,
                    f"{named(decision)} needs no answer. See `takeback plan status {short(decision.plan_id)}`.",
                )
            record = edit.history.run(edit.work.open_run_id)
            record.run.answered_by = call.by
            details = {"decision_id": decision.decision_id, "gate": record.run.gate}
            if isinstance(request, ApproveDecisionRequest):
                record.run.status = decision_pb2.RUN_STATUS_PENDING
                edit.history.update(record)
                message = f"Step {named(decision)} was approved by {call.by}{comment}."
                return edit.start(message, history_pb2.EVENT_TYPE_APPROVED, **details)
            message = f"Step {named(decision)} was rejected by {call.by}{comment}."
            ticket = edit.start(message, history_pb2.EVENT_TYPE_REJECTED, **details)
            record.run.error.CopyFrom(Failure(reason=Reason.STEP_REJECTED, message=message))
            recording.finish(edit, record, decision_pb2.RUN_STATUS_REJECTED)
            recording.go_on(edit, record)
            return ticket

        return self._outcome(call, self._desk.change(call, decision.plan_id, change))

    def apply(self, call: Call, request: ApplyPlanRequest) -> Plan:
        if not request.checkpoint_id and not request.head:
            raise InvalidArgumentError(
                Reason.NOT_REVIEWED,
                "Apply needs the checkpoint that was reviewed. Give --checkpoint, or --yes for the head.",
            )
        check_size("commit_message", len(request.commit_message.encode()))
        options = ApplyOptions(
            branch=request.branch, commit_message=request.commit_message, include_ignored=request.include_ignored
        )
        intent = Apply(options=options.SerializeToString(), accept_unmarked_conflicts=request.accept_unmarked_conflicts)

        def change(edit: Edit) -> Event:
            situation = require(edit.plan, Command.APPLY)
            if request.checkpoint_id:
                reviewed, _ = edit.history.mark(edit.view.plan_id, request.checkpoint_id)
                intent.checkpoint_id = reviewed.checkpoint_id
                if reviewed.base.checkpoint_id != edit.view.base_checkpoint_id:
                    raise plan_moved(edit.view.plan_id, reviewed.checkpoint_id)
            if isinstance(edit.work.intent, Apply):
                check_join(edit.view, ApplyOptions.FromString(edit.work.intent.options), options)
            if situation is Situation.IN_DOUBT:
                return edit.start("Finishing the Apply that was begun.")
            if edit.plan.busy or situation is Situation.APPLIED:
                return _no_change(edit)
            pass_gate(edit, GATE_APPLY)
            ticket = edit.intend(intent, "Applying.")
            edit.view.phase = plan_pb2.PHASE_APPLY
            return ticket

        ticket = self._desk.change(call, request.plan_id, change)
        plan = self._desk.wait(call, ticket).view
        self._store.result(ticket)
        # This call may have joined an Apply of something else.
        reviewed, applied = intent.checkpoint_id, plan.receipt.checkpoint_id
        if (
            reviewed
            and applied not in ("", reviewed)
            and len({*map(self._downstream.tree_of, (reviewed, applied))}) > 1
        ):
            raise plan_moved(plan.plan_id, reviewed)
        if plan.HasField("receipt"):
            check_repeat(plan, options)
        if not ticket.number and plan.phase != plan_pb2.PHASE_APPLY:
            raise AbortedError(
                Reason.APPLY_ABANDONED, "Another Apply was under way, and it did not go ahead. Apply again."
            )
        return plan

    def cancel(self, call: Call, plan_id: str) -> Plan:
        before = self._store.read(plan_id)
        undone = self._undo_if_in_doubt(before)

        def change(edit: Edit) -> Event:
            if undone is not None and edit.plan.epoch == before.epoch:
                edit.work.intent = None
                edit.warn(undone.warnings)
            if require(edit.plan, Command.CANCEL) is Situation.CANCELLED:
                return _no_change(edit)
            if edit.work.intent:
                edit.conclude(AbortedError(Reason.PLAN_CANCELLED, "The plan was cancelled meanwhile. Start a new one."))
            edit.work.dirty |= edit.plan.busy
            recording.withdraw(edit)
            if edit.plan.in_place and edit.work.first_checkpoint_id:
                ticket = edit.start("Cancelling.")
                edit.work.intent = Cancel(number=ticket.number, by=call.by)
                return ticket
            ticket = edit.end(plan_pb2.PLAN_STATE_CANCELLED, "The plan is cancelled.")
            edit.release()
            return ticket

        return self._desk.wait(call, self._desk.change(call, plan_id, change)).view

    def _undo_if_in_doubt(self, plan: PlanRecord) -> NotWritten | None:
        """An Apply that is in doubt stands in the way of a cancel until the sandbox service says that it is undone."""
        if situation_of(plan) is not Situation.IN_DOUBT:
            return None
        refusal = f"Cannot cancel plan {short(plan.view.plan_id)}: the outcome of its Apply is not known yet."
        try:
            outcome = self._downstream.settle_apply(plan.apply_id, plan.view.plan_id, plan.work.replica)
        except TakebackError as unanswered:
            raise FailedPreconditionError(Reason.ILLEGAL_TRANSITION, f"{refusal} {unanswered}") from None
        if outcome.HasField("in_doubt"):
            raise FailedPreconditionError(Reason.ILLEGAL_TRANSITION, f"{refusal} {outcome.in_doubt.message}")
        return outcome.not_written if outcome.HasField("not_written") else None

    def _outcome(self, call: Call, ticket: Event) -> tuple[Decision, Plan]:
        plan = self._desk.wait(call, ticket).view
        with self._store.history() as history:
            return history.shown(history.decision(ticket.decision_id)), plan


def _caller_is_agent() -> bool:
    """Masking is no guard against one: whoever writes the command can print a secret in another form."""
    call = served.get()
    return bool(call and call.principal and call.principal.role is Role.AGENT)


def _before_any_work(edit: Edit) -> bool:
    return not edit.history.run(edit.work.position.run_id).run.before_checkpoint_id


def _no_change(edit: Edit) -> Event:
    return Event(plan_id=edit.view.plan_id)
