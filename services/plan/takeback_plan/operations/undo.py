"""Takes back one decision's changes and keeps all later work, by a new decision that merges in the inverse."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.plan.v1.decision_pb2 import DECISION_TYPE_UNDO
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.revision_pb2 import Correction, UndoDecisionRequest, UndoDecisionResponse
from takeback.type.v1.change_pb2 import Conflict
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.correction_checks import check_undo
from takeback_plan.domain.intents import Undo
from takeback_plan.domain.records import RunRecord
from takeback_plan.domain.state import DecisionState
from takeback_plan.domain.transitions import commands
from takeback_plan.domain.wording import conflicts_in_words, decision_label, join_first
from takeback_plan.history import navigation, runs
from takeback_plan.history.blame import wrote
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason

_CONFLICTS_TRACED = 20


def accept(dispatcher: CommandDispatcher, call: Call, request: UndoDecisionRequest) -> UndoDecisionResponse:
    decision = dispatcher.store.decision(request.decision_id)

    def change(tx: PlanTransaction) -> Event:
        target = tx.run_log.decision(decision.decision_id)
        check_undo(tx.plan, target, tx.run_log.line(decision.plan_id, target.depth))
        intent = Undo(run_id=target.run.run_id, dry_run=request.dry_run)
        verb = "Trying an undo of" if request.dry_run else "Undoing"
        return commands.start_intent(tx.plan, intent, f"{verb} {decision_label(decision)}.")

    correction, plan = dispatcher.wait_for_merge(call, dispatcher.accept(call, decision.plan_id, change))
    return UndoDecisionResponse(correction=correction, plan=plan)


def carry_out(lease: PlanLease, workspace: PlanWorkspace, intent: Undo) -> None:
    """Previews the merge, which needs the workspace. Unless that was all, it opens the run that makes it."""
    workspace.ensure_open()
    target = lease.run(intent.run_id)
    correction = preview(lease, workspace, target)
    if intent.dry_run:
        with lease.transaction() as tx:
            commands.finish_without_change(tx.plan, correction, "The dry run changed nothing.")
        return
    with lease.transaction() as tx:
        commands.begin_undo(tx.plan, target, intent.by)
        decision = runs.new_decision(
            tx.plan,
            DECISION_TYPE_UNDO,
            f"undo {target.decision.name}",
            target_decision_id=target.decision_id,
            created_by=intent.by,
        )
        runs.open_first_run(tx, decision, DecisionState())
        correction.new_decision_id = decision.decision_id
        correction.saved_checkpoint_id = tx.plan.public.head_checkpoint_id
        commands.hand_over_to_run(tx.plan, correction)
    fault_point("plan.correction.undo_recorded")


def preview(lease: PlanLease, workspace: PlanWorkspace, target: RunRecord) -> Correction:
    later = [each for each in lease.line(target.depth) if each.effect_stands and each.started]
    trial = workspace.merge(target.run.after_checkpoint_id, target.run.before_checkpoint_id, dry_run=True)
    if trial.conflicts:
        raise _conflict_error(lease.clients, target, later, trial.conflicts)
    return Correction(
        kept=[each.decision_id for each in later],
        changed_paths=trial.changed_paths,
        changed_path_count=trial.changed_path_count,
        side_effects=navigation.side_effects([target]),
    )


def _conflict_error(
    clients: ServiceClients, target: RunRecord, later: Sequence[RunRecord], conflicts: Sequence[Conflict]
) -> FailedPreconditionError:
    writers = [
        decision_label(record.decision)
        for record in reversed(later)
        if any(wrote(clients, record, each.resource, each.path) for each in conflicts[:_CONFLICTS_TRACED])
    ]
    culprit = "whichever of those changed the same lines" if len(writers) > 1 else "that"
    return FailedPreconditionError(
        Reason.UNDO_CONFLICT,
        f"Cannot undo {decision_label(target.decision)}: {conflicts_in_words(conflicts)}, last by "
        f"{join_first(writers) or 'other work'}. Nothing was changed. Undo {culprit} first, or correct "
        "this decision in mode `revert`.",
    )
