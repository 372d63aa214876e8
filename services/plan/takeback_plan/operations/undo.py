"""Takes back one decision's changes and keeps all later work, by a new decision that merges in the inverse.

With `replay` it is a correction instead, which puts nothing in the decision's place.
"""

from __future__ import annotations

from collections.abc import Sequence

from takeback.plan.v1.decision_pb2 import DECISION_TYPE_UNDO, Decision
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.revision_pb2 import Correction, UndoDecisionRequest, UndoDecisionResponse
from takeback.type.v1.change_pb2 import Conflict
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.applied_parts import holds_every_part
from takeback_plan.domain.correction_checks import check_undo, check_undo_with_replay, way_round_undo
from takeback_plan.domain.intents import Correct, Undo
from takeback_plan.domain.records import RunRecord
from takeback_plan.domain.state import DecisionState
from takeback_plan.domain.transitions import commands
from takeback_plan.domain.wording import conflicts_in_words, decision_label, join_first
from takeback_plan.history import navigation, runs
from takeback_plan.history.blame import wrote
from takeback_plan.operations import correct, replay
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store.plans import PlanStore
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import FailedPreconditionError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason

_CONFLICTS_TRACED = 20


def accept(
    dispatcher: CommandDispatcher, clients: ServiceClients, call: Call, request: UndoDecisionRequest
) -> UndoDecisionResponse:
    decision = dispatcher.store.decision(request.decision_id)
    if request.replay and request.dry_run:
        return _preview_with_replay(dispatcher.store, clients, decision)
    if request.replay:
        return _accept_with_replay(dispatcher, clients, call, decision)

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
    _require_statements_unapplied(lease, target)
    later = [each for each in lease.line(target.depth) if each.effect_stands and each.started]
    trial = workspace.merge(target.run.after_checkpoint_id, target.run.before_checkpoint_id, dry_run=True)
    if trial.conflicts:
        raise _conflict_error(lease, target, later, trial.conflicts)
    return Correction(
        kept=[each.decision_id for each in later],
        changed_paths=trial.changed_paths,
        changed_path_count=trial.changed_path_count,
        side_effects=navigation.side_effects([target]),
    )


def _accept_with_replay(
    dispatcher: CommandDispatcher, clients: ServiceClients, call: Call, decision: Decision
) -> UndoDecisionResponse:
    def change(tx: PlanTransaction) -> Event:
        target = tx.run_log.decision(decision.decision_id)
        check_undo_with_replay(tx.plan, target)
        intent = Correct(run_id=target.run.run_id, step=b"", guidance="", replay=True)
        return commands.start_intent(tx.plan, intent, f"Undoing {decision_label(decision)}.")

    accepted = dispatcher.accept(call, decision.plan_id, change)
    plan, result = dispatcher.wait_for_result(call, accepted)
    correction = Correction.FromString(result)
    replay.report(dispatcher.store, accepted, correction)
    replay.report_net_change(clients, plan, correction)
    return UndoDecisionResponse(correction=correction, plan=plan)


def _preview_with_replay(store: PlanStore, clients: ServiceClients, decision: Decision) -> UndoDecisionResponse:
    plan = store.read(decision.plan_id)
    with store.run_log() as run_log:
        target = run_log.decision(decision.decision_id)
    check_undo_with_replay(plan, target)
    foreseen = correct.preview(store, clients, plan, target, step=None, with_replay=True)
    return UndoDecisionResponse(correction=foreseen, plan=plan.public)


def _require_statements_unapplied(lease: PlanLease, target: RunRecord) -> None:
    if holds_every_part(lease.plan, target.run_state.before.base):
        return
    for name in lease.plan.rehearsals:
        if lease.clients.changes_resource(target.run, name):
            raise FailedPreconditionError(
                Reason.NOT_UNDOABLE,
                f"Cannot undo {decision_label(target.decision)}: its statements on {name} are applied, and SQL has no "
                "inverse. Add a step that undoes them.",
            )


def _is_in_the_way(lease: PlanLease, later: RunRecord, conflict: Conflict) -> bool:
    """Statements come off a rehearsal only in the reverse of their order."""
    if conflict.resource in lease.plan.rehearsals:
        return lease.clients.changes_resource(later.run, conflict.resource)
    return wrote(lease.clients, later, conflict.resource, conflict.path)


def _conflict_error(
    lease: PlanLease, target: RunRecord, later: Sequence[RunRecord], conflicts: Sequence[Conflict]
) -> FailedPreconditionError:
    writers = [
        record
        for record in reversed(later)
        if any(_is_in_the_way(lease, record, each) for each in conflicts[:_CONFLICTS_TRACED])
    ]
    labels = [decision_label(record.decision) for record in writers]
    culprit = "whichever of those is in the way" if len(writers) > 1 else "that"
    return FailedPreconditionError(
        Reason.UNDO_CONFLICT,
        f"Cannot undo {decision_label(target.decision)}: {conflicts_in_words(conflicts)}, last by "
        f"{join_first(labels) or 'other work'}. Nothing was changed. Undo {culprit} first.",
        **way_round_undo(lease.plan, target, writers),
    )
