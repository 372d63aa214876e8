"""Commands that take work back, or prepare to: checkpoint, rollback, correct, undo, rebase and bisect."""

from __future__ import annotations

import sqlalchemy as sa

from takeback.checkpoint.v1.checkpoint_pb2 import CHECKPOINT_TYPE_MANUAL, CreateWorkspaceSnapshotRequest
from takeback.plan.v1 import history_pb2, plan_pb2, revision_pb2
from takeback.plan.v1.history_pb2 import BisectPlanRequest, BisectPlanResponse, Event
from takeback.plan.v1.plan_pb2 import Plan
from takeback.plan.v1.revision_pb2 import (
    CorrectDecisionRequest,
    Correction,
    CreateCheckpointRequest,
    CreateCheckpointResponse,
    RollbackPlanRequest,
    RollbackPlanResponse,
    UndoDecisionRequest,
)
from takeback.sandbox.v1.workspace_pb2 import RunCheckRequest
from takeback.type.v1.step_pb2 import Step
from takeback.type.v1.workspace_pb2 import WorkspaceRef
from takeback_plan import recording
from takeback_plan.commands.desk import BusyError, Call, Desk
from takeback_plan.commands.orphans import adopt
from takeback_plan.commands.previews import preview_correction, preview_rollback
from takeback_plan.domain.corrections import check_correction, check_undo
from takeback_plan.domain.free_text import check_size
from takeback_plan.domain.state import Bisect, Correct, PlanRecord, Prepare, Rebase, Rollback, RunRecord, Undo
from takeback_plan.domain.steps import check_step, resource_for
from takeback_plan.domain.transitions import Command, require
from takeback_plan.domain.wording import named, one_line, short
from takeback_plan.downstream import Downstream
from takeback_plan.executor.taking_back import add_correction
from takeback_plan.executor.workspace import LOST
from takeback_plan.store.edit import Edit
from takeback_shared.errors import AbortedError, DeadlineExceededError, FailedPreconditionError, TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id
from takeback_shared.reasons import Reason
from takeback_shared.rpc.channels import LONG_TIMEOUT

_MAX_CHECKPOINT_TRIES = 20


class Revising:
    def __init__(self, desk: Desk, downstream: Downstream) -> None:
        self._desk = desk
        self._store = desk.store
        self._downstream = downstream

    def checkpoint(self, call: Call, request: CreateCheckpointRequest) -> CreateCheckpointResponse:
        """Takes no claim on the plan: it records the snapshot only if nobody else has claimed it meanwhile."""
        if earlier := self._desk.requests.earlier(request, CreateCheckpointResponse):
            return earlier
        whole = True
        for _ in range(_MAX_CHECKPOINT_TRIES):
            plan = self._store.read(request.plan_id)
            if plan.busy:
                plan = self._desk.await_turn(call, plan.view.plan_id)
            require(plan, Command.CHECKPOINT)
            try:
                if whole and not plan.work.dirty:
                    return self._snapshot(call, request, plan)
                self._prepare(call, plan)
                whole = True
            except BusyError:
                pass
            except TakebackError as error:
                lost = error.reason in LOST or error.metadata.get("service") == "sandbox"
                if error.reason not in (Reason.STALE_EPOCH, Reason.OVERTAKEN) and not (lost and whole):
                    raise
                whole = not lost
        raise AbortedError(
            Reason.PLAN_BUSY, "Other work kept starting on the plan. Take the checkpoint when it is quiet."
        )

    def rollback(self, call: Call, request: RollbackPlanRequest) -> RollbackPlanResponse:
        adopt(self._store, self._downstream, request.plan_id, request.checkpoint_id)
        if request.dry_run:
            return preview_rollback(self._store, self._downstream, request)

        def change(edit: Edit) -> Event:
            require(edit.plan, Command.ROLLBACK)
            checkpoint_id = edit.history.mark(edit.view.plan_id, request.checkpoint_id)[0].checkpoint_id
            ticket = edit.intend(Rollback(checkpoint_id=checkpoint_id), f"Rolling back to {short(checkpoint_id)}.")
            ticket.checkpoint_id = checkpoint_id
            return ticket

        ticket = self._desk.change(call, request.plan_id, change)
        plan, result = self._result(call, ticket)
        # A caller who does not wait has no result yet, and still learns where the plan is going.
        response = RollbackPlanResponse(checkpoint_id=ticket.checkpoint_id, plan=plan)
        response.MergeFromString(result)
        return response

    def correct(self, call: Call, request: CorrectDecisionRequest) -> tuple[Correction, Plan]:
        check_size("guidance", len(request.guidance.encode()))
        with self._store.history() as history:
            decision = history.decision(request.decision_id).decision
        step = request.step if request.HasField("step") else None
        if step is not None:
            check_step(step)
            resource_for(step, self._store.definition(decision.plan_id).resources)
        if request.dry_run:
            return preview_correction(self._store, self._downstream, decision, request)

        def change(edit: Edit) -> Event:
            target = edit.history.decision(decision.decision_id)
            check_correction(edit.plan, target, request)
            if request.mode == revision_pb2.CORRECTION_MODE_REVERT:
                intent = Correct(
                    run_id=target.run.run_id, step=request.step.SerializeToString(), guidance=request.guidance
                )
                return edit.intend(intent, f"Correcting {named(decision)}.")
            return _append(edit, target, step, request.guidance)

        ticket = self._desk.change(call, decision.plan_id, change)
        plan, result = self._result(call, ticket)
        correction = Correction.FromString(result)
        self._sort_later_work(correction, ticket)
        return correction, plan

    def undo(self, call: Call, request: UndoDecisionRequest) -> tuple[Correction, Plan]:
        with self._store.history() as history:
            decision = history.decision(request.decision_id).decision

        def change(edit: Edit) -> Event:
            target = edit.history.decision(decision.decision_id)
            check_undo(edit.plan, target, edit.history.line(decision.plan_id, target.depth))
            what = "Trying an undo of" if request.dry_run else "Undoing"
            return edit.intend(Undo(run_id=target.run.run_id, dry_run=request.dry_run), f"{what} {named(decision)}.")

        return self._merged(call, self._desk.change(call, decision.plan_id, change))

    def rebase(self, call: Call, plan_id: str) -> Plan:
        def change(edit: Edit) -> Event:
            require(edit.plan, Command.REBASE)
            if edit.plan.in_place:
                raise FailedPreconditionError(
                    Reason.NOT_REBASABLE,
                    "This plan works in place, so it has other people's changes already. Apply it as it is.",
                )
            return edit.intend(Rebase(), "Rebasing.")

        return self._merged(call, self._desk.change(call, plan_id, change))[1]

    def bisect(self, call: Call, request: BisectPlanRequest) -> BisectPlanResponse:
        timeout = request.timeout if request.HasField("timeout") else None
        step = Step(shell=request.shell, resource=request.resource, timeout=timeout)
        check_step(step, "The command")

        def change(edit: Edit) -> Event:
            require(edit.plan, Command.BISECT)
            resource = resource_for(
                step, self._store.definition(edit.view.plan_id, edit.connection).resources, "The command"
            )
            check = RunCheckRequest(resource=resource, shell=request.shell, timeout=timeout)
            return edit.intend(Bisect(check=check.SerializeToString()), "Bisecting.")

        _, result = self._result(call, self._desk.change(call, request.plan_id, change))
        if not result:
            raise DeadlineExceededError(
                Reason.STILL_RUNNING, "The search goes on. `takeback plan watch` will show its result."
            )
        return BisectPlanResponse.FromString(result)

    def _snapshot(self, call: Call, request: CreateCheckpointRequest, plan: PlanRecord) -> CreateCheckpointResponse:
        plan_id = plan.view.plan_id
        snapshot = CreateWorkspaceSnapshotRequest(
            request_id=new_id(),
            workspace=WorkspaceRef(workspace_id=plan_id, epoch=plan.epoch, replica=plan.work.replica),
            plan_id=plan_id,
            type=CHECKPOINT_TYPE_MANUAL,
            note=request.note,
        )
        taken = self._downstream.checkpoints.CreateWorkspaceSnapshot(snapshot, timeout=LONG_TIMEOUT).checkpoint
        fault_point("plan.checkpoint.taken")

        def work(connection: sa.Connection) -> tuple[Edit, CreateCheckpointResponse]:
            edit = self._store.lock(connection, plan_id, call.by)
            if edit.plan.epoch != plan.epoch:
                raise BusyError
            edit.reach(taken.checkpoint_id)
            message = f"Checkpoint {short(taken.checkpoint_id)} was taken. {one_line(request.note)}".strip()
            edit.emit(history_pb2.EVENT_TYPE_CHECKPOINT_CREATED, message, checkpoint_id=taken.checkpoint_id)
            return edit, CreateCheckpointResponse(checkpoint=taken)

        return self._desk.submit(request, CreateCheckpointResponse, work)

    def _prepare(self, call: Call, plan: PlanRecord) -> None:
        def work(connection: sa.Connection) -> tuple[Edit, Event]:
            edit = self._store.lock(connection, plan.view.plan_id, call.by)
            if edit.plan.epoch != plan.epoch:
                raise BusyError
            return edit, edit.intend(Prepare(), "Bringing the workspace back.")

        # The request's id belongs to the checkpoint, so this goes without one.
        self._result(call, self._desk.submit(CreateCheckpointRequest(), Event, work))

    def _result(self, call: Call, ticket: Event) -> tuple[Plan, bytes]:
        return self._desk.wait(call, ticket).view, self._store.result(ticket) or b""

    def _merged(self, call: Call, ticket: Event) -> tuple[Correction, Plan]:
        """The result of an undo or a rebase, which fails if its run did."""
        plan, result = self._result(call, ticket)
        correction = Correction.FromString(result)
        if correction.new_decision_id:
            with self._store.history() as history:
                error = history.decision(correction.new_decision_id).run.error
            if error.reason:
                raise FailedPreconditionError(error.reason, error.message)
        return correction, plan

    def _sort_later_work(self, correction: Correction, ticket: Event) -> None:
        with self._store.history() as history:
            later = history.replay(f"{ticket.plan_id}-{ticket.number}")
            line = history.line(ticket.plan_id) if later else []
        runs = {each.run.decision_id: each.run for each in line if each.run.before_checkpoint_id}
        for decision_id in (each.run.decision_id for each in later):
            run = runs.get(decision_id)
            (correction.pending if run is None else correction.kept if run.kept_from else correction.rerun).append(
                decision_id
            )
        kept = set(correction.kept)
        lasting = [effect for effect in correction.side_effects if effect.decision_id not in kept]
        correction.ClearField("side_effects")
        correction.side_effects.extend(lasting)


def _append(edit: Edit, target: RunRecord, step: Step | None, guidance: str) -> Event:
    recording.withdraw(edit)
    edit.history.switch_line(edit.view.plan_id, edit.work.position.run_id)
    edit.view.attempt += 1
    if edit.view.phase == plan_pb2.PHASE_APPLY:
        edit.view.phase = plan_pb2.PHASE_EXECUTE
    edit.work.retry_head = False
    ticket = edit.start(f"Adding a correction of {named(target.decision)}.")
    decision_id = add_correction(edit, target, step, guidance, edit.by, replacing=False)
    edit.keep_result(ticket.number, Correction(new_decision_id=decision_id))
    return ticket
