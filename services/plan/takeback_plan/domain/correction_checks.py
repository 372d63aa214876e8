"""Which decisions can be corrected or undone, and what to do about the others."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.plan.v1 import decision_pb2
from takeback.plan.v1.action_pb2 import ACTOR_TYPE_LLM, ACTOR_TYPE_SCRIPT
from takeback.plan.v1.plan_pb2 import PHASE_STRATEGIZE
from takeback.plan.v1.revision_pb2 import CORRECTION_MODE_APPEND, CORRECTION_MODE_REVERT, CorrectDecisionRequest
from takeback_plan.domain.applied_parts import require_base
from takeback_plan.domain.records import PlanRecord, RunRecord
from takeback_plan.domain.status import Command, require
from takeback_plan.domain.wording import decision_label
from takeback_shared.errors import FailedPreconditionError, InvalidArgumentError
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason

_FROZEN = (decision_pb2.DECISION_TYPE_PROMPT, decision_pb2.DECISION_TYPE_INVARIANT)


def check_correction(plan: PlanRecord, target: RunRecord, request: CorrectDecisionRequest) -> None:
    require(plan, Command.CORRECT)
    _check_live(target, "correct")
    kind = target.decision.type
    has_step = request.HasField("step")
    if kind in _FROZEN:
        raise FailedPreconditionError(
            Reason.NOT_CORRECTABLE,
            f"Cannot correct {decision_label(target.decision)}: a plan's prompt and rules are frozen. "
            "Start a new plan.",
        )
    if request.replay:
        _check_replayable(plan)
    if request.mode not in (CORRECTION_MODE_REVERT, CORRECTION_MODE_APPEND):
        problem = "A correction needs a mode. Set `mode` to revert or append."
    elif request.replay and request.mode == CORRECTION_MODE_APPEND:
        problem = "Mode `append` takes no later step back, so there is nothing to replay. Leave out `replay`."
    elif not has_step and not request.guidance.strip():
        problem = "A correction needs something to go on. Give a `step`, `guidance` or both."
    elif not has_step and plan.public.actor == ACTOR_TYPE_SCRIPT and kind != decision_pb2.DECISION_TYPE_STRATEGY:
        problem = "A script cannot act on guidance. Give the `step` to run."
    elif has_step and plan.public.phase == PHASE_STRATEGIZE:
        problem = "No step can run before the plan is executed. Give only `guidance`, or execute it first."
    elif has_step and request.mode == CORRECTION_MODE_REVERT and _precedes_strategy(target):
        problem = "No step can run before the strategy. Give only `guidance`, or correct the strategy."
    else:
        if request.mode == CORRECTION_MODE_REVERT and target.run_state.before.base.checkpoint_id:
            require_base(plan, target.run_state.before.base)
        return
    raise InvalidArgumentError(Reason.INVALID_CORRECTION, problem)


def check_undo(plan: PlanRecord, target: RunRecord, later: Sequence[RunRecord]) -> None:
    require(plan, Command.UNDO)
    _check_live(target, "undo")
    decision = target.decision
    decision_id = short_id(target.decision_id)
    facts = {}
    if decision.step.HasField("sql") and target.run.resource not in plan.rehearsals:
        problem = "SQL has no inverse. Correct it in mode `revert`, or roll back"
        facts = way_round_undo(plan, target, in_the_way=())
    elif decision.type == decision_pb2.DECISION_TYPE_REBASE:
        problem = "it changed the plan's base. Roll back to the checkpoint before it"
    elif not target.effect_stands or not target.run.changed_path_count:
        problem = f"it left no change to any file. See `takeback plan explain {decision_id}`"
    elif undo := undos_in_force(later).get(target.decision_id):
        problem = f"it is undone already. To bring it back, run `takeback plan undo {short_id(undo.decision_id)}`"
    else:
        return
    raise FailedPreconditionError(Reason.NOT_UNDOABLE, f"Cannot undo {decision_label(decision)}: {problem}.", **facts)


def check_undo_with_replay(plan: PlanRecord, target: RunRecord) -> None:
    require(plan, Command.UNDO)
    _check_live(target, "undo")
    _check_replayable(plan)
    if target.decision.type == decision_pb2.DECISION_TYPE_REBASE:
        problem = "it changed the plan's base. Roll back to the checkpoint before it"
    elif not target.started:
        problem = f"it ran nothing. See `takeback plan explain {short_id(target.decision_id)}`"
    else:
        require_base(plan, target.run_state.before.base)
        return
    raise FailedPreconditionError(Reason.NOT_UNDOABLE, f"Cannot undo {decision_label(target.decision)}: {problem}.")


def way_round_undo(plan: PlanRecord, target: RunRecord, in_the_way: Sequence[RunRecord]) -> dict[str, str]:
    """For the metadata of a refused undo: what would work instead. `in_the_way` are later writers, the last first."""
    facts = {"plan": short_id(plan.plan_id), "decision": short_id(target.decision_id)}
    if in_the_way and any(each.run.had_input or not each.decision.HasField("step") for each in in_the_way):
        return {**facts, "instead": "undo_later", "later": short_id(in_the_way[0].decision_id)}
    if plan.public.actor == ACTOR_TYPE_LLM:
        return {**facts, "instead": "rollback", "checkpoint": short_id(target.run.before_checkpoint_id)}
    return {**facts, "instead": "replay"}


def _check_replayable(plan: PlanRecord) -> None:
    if plan.public.actor == ACTOR_TYPE_LLM:
        raise InvalidArgumentError(
            Reason.INVALID_CORRECTION,
            "A model's later steps rest on what it was told, so they cannot be replayed. Leave out `replay`.",
        )


def _precedes_strategy(target: RunRecord) -> bool:
    return not target.run_state.before.has_strategy and target.decision.type != decision_pb2.DECISION_TYPE_STRATEGY


def undos_in_force(line: Sequence[RunRecord]) -> dict[str, RunRecord]:
    """For each decision that is undone, its undo: one that has not been undone itself."""
    undos: dict[str, RunRecord] = {}
    for each in reversed(line):
        if (
            each.decision.type == decision_pb2.DECISION_TYPE_UNDO
            and each.effect_stands
            and each.decision_id not in undos
        ):
            undos.setdefault(each.decision.target_decision_id, each)
    return undos


def _check_live(target: RunRecord, verb: str) -> None:
    if not target.live:
        raise FailedPreconditionError(
            Reason.DECISION_SUPERSEDED,
            f"Cannot {verb} {decision_label(target.decision)}: it was taken back already. "
            f"Choose one from `takeback plan tree {short_id(target.decision.plan_id)}`, or roll back to it first.",
        )
