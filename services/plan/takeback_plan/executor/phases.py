"""Moves a plan through its phases, and asks its actor what comes next."""

from __future__ import annotations

from takeback.checkpoint.v1.checkpoint_pb2 import CHECKPOINT_TYPE_POST_EXECUTE
from takeback.plan.v1 import history_pb2, plan_pb2
from takeback.plan.v1.action_pb2 import ActorType
from takeback.plan.v1.decision_pb2 import DECISION_TYPE_STRATEGY
from takeback.plan.v1.profile_pb2 import GATE_APPLY, GATE_EXECUTE, GATE_STRATEGIZE, Gate
from takeback_plan import recording
from takeback_plan.domain.profiles import asks, gate_name
from takeback_plan.domain.state import Apply, Task
from takeback_plan.domain.wording import short
from takeback_plan.executor.actors import Actor
from takeback_plan.executor.proposals import Pause, Proposal, Strategy
from takeback_plan.executor.session import Session
from takeback_plan.executor.workspace import Workspace
from takeback_plan.store.edit import Edit


def pass_gate(edit: Edit, gate: Gate.ValueType, who: str = "") -> None:
    """Records who let the plan through a phase gate: by default, the caller."""
    edit.emit(history_pb2.EVENT_TYPE_GATE_PASSED, f"{who or edit.by} passed the {gate_name(gate)} gate.", gate=gate)
    if gate not in edit.work.gates_passed:
        edit.work.gates_passed.append(gate)


def strategize(session: Session, workspace: Workspace, actor: Actor) -> None:
    execute = f"`takeback plan execute {short(session.plan_id)}`"
    if GATE_STRATEGIZE not in session.work.gates_passed:
        with session.edit() as edit:
            if not _passes(edit, GATE_STRATEGIZE):
                edit.wait(plan_pb2.WAIT_REASON_GATE, f"The strategize gate asks: {execute}.", gate=GATE_STRATEGIZE)
        return
    move = None if session.work.position.has_strategy else actor.strategize(session)
    if isinstance(move, Proposal):
        workspace.ready()
        _open_run(session, move)
    if isinstance(move, Proposal | Pause):
        return
    with session.edit() as edit:
        if move:
            _record_strategy(edit, move)
        if GATE_EXECUTE in edit.work.gates_passed or _passes(edit, GATE_EXECUTE):
            edit.view.phase = plan_pb2.PHASE_EXECUTE
        else:
            edit.settle(
                plan_pb2.PLAN_STATE_COMPLETE, f"The strategy is recorded, and the execute gate asks: {execute}."
            )


def proceed(session: Session, workspace: Workspace, actor: Actor) -> None:
    """Opens the next run, or settles the plan if there is none."""
    workspace.ready()
    if session.work.position.replay_id:
        with session.edit() as edit:
            if earlier := edit.history.next_in_replay(edit.work.position):
                recording.repeat(edit, earlier)
            else:
                edit.move(edit.work.position.but(replay_id="", replay_cursor=0))
        return
    move = actor.propose(session, workspace)
    if isinstance(move, Proposal):
        _open_run(session, move)
    elif move is Pause.FINISHED:
        _complete(session, workspace)
    elif move is Pause.NEEDS_INPUT:
        with session.edit() as edit:
            edit.wait_for_input()


def _record_strategy(edit: Edit, strategy: Strategy) -> None:
    details = {"reasoning": strategy.reasoning, "confidence": strategy.confidence, "created_by": _name(edit)}
    decision = recording.new_decision(edit, DECISION_TYPE_STRATEGY, "strategy", **details)
    recording.note(edit, decision, _charged(edit, strategy.task))
    # Whoever passed the gate for a model's earlier strategy has not seen this one.
    if strategy.task.call and GATE_EXECUTE in edit.work.gates_passed:
        edit.work.gates_passed.remove(GATE_EXECUTE)


def _open_run(session: Session, proposal: Proposal) -> None:
    with session.edit() as edit:
        task = _charged(edit, proposal.task)
        recording.propose(edit, proposal.step, proposal.reasoning, task, created_by=_name(edit))


def _charged(edit: Edit, task: Task) -> Task:
    """Puts the tokens that the actor has used since its last decision down to this one."""
    tokens, edit.work.spending.tokens = edit.work.spending.tokens, 0
    return task.but(tokens=tokens)


def _complete(session: Session, workspace: Workspace) -> None:
    final = workspace.snapshot(CHECKPOINT_TYPE_POST_EXECUTE).checkpoint
    with session.edit() as edit:
        edit.reach(final.checkpoint_id)
        if not session.definition.hold_apply and _passes(edit, GATE_APPLY):
            edit.view.phase = plan_pb2.PHASE_APPLY
            edit.work.intent = Apply(
                number=edit.view.last_event_number, by=f"profile {edit.view.automation_profile.name}"
            )
        else:
            edit.settle(
                plan_pb2.PLAN_STATE_COMPLETE, f"Ready for review: `takeback plan diff {short(session.plan_id)}`."
            )


def _passes(edit: Edit, gate: Gate.ValueType) -> bool:
    if asks(edit.view.effective_profile_snapshot, gate, edit.work.position.confidence):
        return False
    pass_gate(edit, gate, f"Profile {edit.view.automation_profile.name}")
    return True


def _name(edit: Edit) -> str:
    return ActorType.Name(edit.view.actor).removeprefix("ACTOR_TYPE_").lower()
