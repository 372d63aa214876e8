"""The strategize and execute phases: asks the plan's actor what comes next, and records its answer."""

from __future__ import annotations

from takeback.checkpoint.v1.checkpoint_pb2 import CHECKPOINT_TYPE_POST_EXECUTE
from takeback.plan.v1.action_pb2 import ActorType
from takeback.plan.v1.decision_pb2 import DECISION_TYPE_STRATEGY
from takeback.plan.v1.history_pb2 import EVENT_TYPE_PROGRESS
from takeback.plan.v1.profile_pb2 import GATE_APPLY, GATE_STRATEGIZE
from takeback_plan.actors.proposals import Pause, ProposedApproach, ProposedStep
from takeback_plan.actors.protocol import Actor
from takeback_plan.decision.keep_many import BatchKeeper
from takeback_plan.decision.outside_change import record_outside_change
from takeback_plan.domain.profiles import asks
from takeback_plan.domain.records import PlanRecord, RunRecord
from takeback_plan.domain.transitions import events, gates, head, lifecycle, model_usage
from takeback_plan.history import runs
from takeback_plan.operations import apply_checks, rebase_rehearsal
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.enums import enum_word


def strategize(lease: PlanLease, workspace: PlanWorkspace, actor: Actor) -> None:
    if GATE_STRATEGIZE not in lease.plan.executor.gates_passed:
        with lease.transaction() as tx:
            gates.reach_strategize_gate(tx.plan)
        return
    if lease.plan.position.has_strategy:
        with lease.transaction() as tx:
            gates.reach_execute_gate(tx.plan)
        return
    move = actor.strategize(lease)
    if isinstance(move, ProposedStep):
        workspace.ensure_open()
        _open_step(lease, move)
    elif isinstance(move, ProposedApproach):
        with lease.transaction() as tx:
            _record_approach(tx, move)
            gates.reach_execute_gate(tx.plan)


def execute(lease: PlanLease, workspace: PlanWorkspace, actor: Actor, keeper: BatchKeeper) -> None:
    """Opens the next run, or settles the plan if there is none."""
    workspace.ensure_open()
    if lease.plan.position.replay_id:
        _continue_replay(lease, keeper)
        return
    move = actor.propose(lease, workspace)
    if isinstance(move, ProposedStep):
        _open_step(lease, move)
    elif move is Pause.FINISHED:
        _complete(lease, workspace)
    elif move is Pause.NEEDS_INPUT:
        with lease.transaction() as tx:
            lifecycle.wait_for_input(tx.plan)


def _continue_replay(lease: PlanLease, keeper: BatchKeeper) -> None:
    """The steps that came after a corrected one go before anything new."""
    if keeper.keep_next():
        return
    with lease.transaction() as tx:
        if earlier := tx.run_log.next_in_replay(tx.plan.position):
            runs.open_replay(tx, earlier)
            return
        if tx.plan.executor.has_rehearsal:
            rebase_rehearsal.end_replay(tx)
        head.set_position(tx.plan, tx.plan.position.without_replay())


def _record_approach(tx: PlanTransaction, approach: ProposedApproach) -> None:
    decision = runs.new_decision(
        tx.plan,
        DECISION_TYPE_STRATEGY,
        "strategy",
        reasoning=approach.reasoning,
        confidence=approach.confidence,
        created_by=_actor_name(tx.plan),
    )
    runs.record_without_running(tx, decision, model_usage.charge_to(tx.plan, approach.state))
    if approach.state.model_call:
        # Whoever passed the gate for a model's earlier strategy has not seen this one.
        gates.close_execute_gate(tx.plan)


def _open_step(lease: PlanLease, proposed: ProposedStep) -> None:
    with lease.transaction() as tx:
        state = model_usage.charge_to(tx.plan, proposed.state)
        runs.open_step(tx, proposed.step, proposed.reasoning, state, created_by=_actor_name(tx.plan))


def _complete(lease: PlanLease, workspace: PlanWorkspace) -> None:
    record_outside_change(lease, workspace)
    # A scan costs as much as all that the plan has changed. Apply makes its own, and refuses what was not reviewed.
    is_ready_again = _is_added_step(lease.run(lease.plan.position.run_id))
    final = workspace.snapshot(CHECKPOINT_TYPE_POST_EXECUTE, trust_journals=is_ready_again).checkpoint
    hold_apply = lease.definition.hold_apply
    is_automatic = not hold_apply and not asks(lease.plan.profile, GATE_APPLY, lease.plan.position.confidence)
    in_phases = apply_checks.database_needing_phases(lease, final.checkpoint_id) if is_automatic else ""
    with lease.transaction() as tx:
        head.record_checkpoint(tx.plan, final.checkpoint_id)
        if in_phases:
            warning = (
                f"{events.NEEDS_PHASES_WARNING}: its statements on {in_phases} cannot all be in one transaction. "
                "Review its phases, and apply it with `in_phases`."
            )
            events.warn(tx.plan, [warning])
            events.emit(tx.plan, EVENT_TYPE_PROGRESS, warning)
        gates.reach_apply_gate(tx.plan, hold_apply=hold_apply or bool(in_phases))


def _is_added_step(record: RunRecord) -> bool:
    """Whether a person submitted it, after the actor's own."""
    state = record.decision_state
    is_the_actors = state.scripted or bool(state.model_call)
    return record.decision.HasField("step") and not is_the_actors and not record.run_state.replayed_run_id


def _actor_name(plan: PlanRecord) -> str:
    return enum_word(ActorType, plan.public.actor)
