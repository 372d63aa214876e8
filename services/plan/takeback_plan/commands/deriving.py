"""Makes new plans from existing ones: forks, and the inverses of applied plans."""

from __future__ import annotations

import sqlalchemy as sa

from takeback.plan.v1.action_pb2 import ACTOR_TYPE_SCRIPT, Action, Actor
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import Plan, PlanDefinition
from takeback.plan.v1.profile_pb2 import GATE_EXECUTE, GATE_STRATEGIZE
from takeback.plan.v1.revision_pb2 import ForkPlanRequest, RevertPlanRequest
from takeback.type.v1.workspace_pb2 import STRATEGY_COPY_ON_WRITE
from takeback_plan import rewinding
from takeback_plan.commands.creating import new_plan, record_premises
from takeback_plan.commands.desk import Call, Desk
from takeback_plan.commands.orphans import adopt
from takeback_plan.domain.state import Fork, Merge, PlanRecord, Position, Revert, RunRecord
from takeback_plan.domain.steps import is_database
from takeback_plan.domain.transitions import Command, require
from takeback_plan.domain.wording import short
from takeback_plan.downstream import Downstream
from takeback_plan.executor.phases import pass_gate
from takeback_plan.store.edit import Edit
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.ids import new_id, short_name
from takeback_shared.reasons import Reason


class Deriving:
    def __init__(self, desk: Desk, downstream: Downstream) -> None:
        self._desk = desk
        self._store = desk.store
        self._downstream = downstream

    def fork(self, call: Call, request: ForkPlanRequest) -> Plan:
        adopt(self._store, self._downstream, request.plan_id, request.checkpoint_id)
        source = self._store.read(request.plan_id)
        with self._store.history() as history:
            checkpoint_id = history.mark(source.view.plan_id, request.checkpoint_id)[0].checkpoint_id
        self._downstream.tree_of(checkpoint_id)  # An ended plan's checkpoints may have been pruned.
        view, definition = self._inheritance(source)
        view.forked_from_plan_id, view.unconfined = source.view.plan_id, source.view.unconfined
        # Such a fork is made to apply the same work with other options, which its profile would not give.
        definition.hold_apply |= checkpoint_id == source.view.receipt.checkpoint_id
        for resource, sandbox in zip(definition.resources, source.view.sandboxes, strict=True):
            if sandbox.in_place:
                resource.strategy = STRATEGY_COPY_ON_WRITE
                view.warnings.append(f"The fork works on a copy of {sandbox.resource}, not in place as its source did.")

        def work(connection: sa.Connection) -> tuple[Edit, Event]:
            locked = self._store.lock(connection, source.view.plan_id, call.by)
            position = rewinding.destination(locked.history, locked.plan, checkpoint_id)
            edit, ticket = new_plan(self._store, connection, view, definition, call.by)
            _copy_history(edit, locked.plan, position)
            edit.work.gates_passed, edit.work.inverse = list(locked.work.gates_passed), locked.work.inverse
            edit.align_phase()
            edit.work.lineage_id, edit.work.dirty, edit.work.intent = source.work.lineage_id, True, Fork()
            return edit, ticket

        return self._desk.wait(call, self._desk.submit(request, Event, work)).view

    def revert(self, call: Call, request: RevertPlanRequest) -> Plan:
        source = self._store.read(request.plan_id)
        require(source, Command.REVERT)
        view, definition = self._inheritance(source)
        _check_revertible(source.view, definition)
        receipt = source.view.receipt
        self._downstream.record_apply(source.view)  # Closing the plan does, but that may be held up.
        merge = Merge(
            from_checkpoint_id=receipt.after_checkpoint_id or receipt.checkpoint_id,
            to_checkpoint_id=receipt.before_checkpoint_id or source.view.base_checkpoint_id,
        )
        for checkpoint_id in (merge.from_checkpoint_id, merge.to_checkpoint_id):
            self._downstream.tree_of(checkpoint_id)
        view.reverts_plan_id = source.view.plan_id
        if receipt.choices.include_ignored:
            view.warnings.append(
                f"Plan {short(source.view.plan_id)} was applied with the paths that git ignores. To take those back "
                "too, apply this plan with --include-ignored."
            )
        definition.action.CopyFrom(
            Action(actor=Actor(type=ACTOR_TYPE_SCRIPT), prompt=f"Revert plan {view.reverts_plan_id}")
        )
        definition.ClearField("arguments")
        definition.hold_apply = True

        def work(connection: sa.Connection) -> tuple[Edit, Event]:
            edit, ticket = new_plan(self._store, connection, view, definition, call.by)
            record_premises(edit, definition)
            pass_gate(edit, GATE_STRATEGIZE)
            pass_gate(edit, GATE_EXECUTE)
            edit.work.inverse, edit.work.intent = merge, Revert(merge=merge, by=call.by)
            return edit, ticket

        return self._desk.wait(call, self._desk.submit(request, Event, work)).view

    def _inheritance(self, source: PlanRecord) -> tuple[Plan, PlanDefinition]:
        definition = PlanDefinition()
        definition.CopyFrom(self._store.definition(source.view.plan_id))
        for resource, sandbox in zip(definition.resources, source.view.sandboxes, strict=True):
            resource.strategy = sandbox.strategy
        view = Plan(
            projects=source.view.projects,
            automation_profile=source.view.automation_profile,
            effective_profile_snapshot=source.view.effective_profile_snapshot,
        )
        return view, definition


def _check_revertible(applied: Plan, definition: PlanDefinition) -> None:
    databases = {short_name(resource.name) for resource in definition.resources if is_database(resource)}
    for delivery in applied.receipt.deliveries:
        if delivery.branch:
            problem = f"it was delivered as the branch {delivery.branch}. Delete that branch, or use `git revert`"
        elif delivery.resource in databases and delivery.change_count:
            problem = (
                f"it changed the database {delivery.resource}, and SQL has no inverse. Write a plan that undoes it"
            )
        else:
            continue
        raise FailedPreconditionError(Reason.NOT_REVERTIBLE, f"Cannot revert plan {short(applied.plan_id)}: {problem}.")


def _copy_history(edit: Edit, source: PlanRecord, position: Position) -> None:
    """Gives a fork the runs that led to its position, under ids of its own. They share checkpoints and output."""
    history = edit.history
    depth, branch = history.branch(position.run_id)
    records = [each for each in history.line(source.view.plan_id) if each.depth <= depth]
    records += [history.run(run_id) for run_id in branch]
    ids = {old: new_id() for each in records for old in (each.run.run_id, each.run.decision_id)}

    def renamed(old: Position) -> Position:
        run_id, parent, revived = (
            ids.get(each, each) for each in (old.run_id, old.parent_decision_id, old.revived_run_id)
        )
        return old.but(run_id=run_id, parent_decision_id=parent, revived_run_id=revived, replay_id="", replay_cursor=0)

    for record in records:
        _rename(record, ids, edit.view.plan_id)
        record.notes.before = renamed(record.notes.before)
    history.add(records, new_decisions=True)
    first = source.work.first_checkpoint_id
    for mark, saved in history.marks(source.view.plan_id):
        if mark.run_id in ids:
            edit.mark(renamed(mark), saved=saved)
        elif mark.checkpoint_id in (first, position.base.checkpoint_id):
            # The source's strategy was corrected since, so in the fork a base stands for the state after the new one.
            strategy = next(each for each in records if each.run.decision_id == ids[position.parent_decision_id])
            after = {
                "run_id": strategy.run.run_id,
                "depth": strategy.depth,
                "parent_decision_id": strategy.run.decision_id,
            }
            edit.mark(mark.but(**after))
    edit.move(renamed(position))
    edit.view.decision_count = max(record.notes.task.ordinal for record in records)
    edit.work.first_checkpoint_id = first


def _rename(record: RunRecord, ids: dict[str, str], plan_id: str) -> None:
    run, decision = record.run, record.decision
    run.run_id, run.parent_run_id = ids[run.run_id], ids.get(run.parent_run_id, "")
    run.decision_id = decision.decision_id = ids[decision.decision_id]
    if run.HasField("error"):
        run.error.decision_id = run.decision_id
    run.attempt, decision.plan_id = 1, plan_id
    decision.target_decision_id = ids.get(decision.target_decision_id, decision.target_decision_id)
    record.live, record.notes.repeats = True, ""
