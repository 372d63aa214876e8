"""Proposes a model's tool calls one by one, and calls the model when none is left."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from takeback.invariant.v1.invariant_pb2 import CHECK_TIME_BEFORE_APPLY
from takeback.invariant.v1.verdict_pb2 import OUTCOME_VIOLATED, CheckInvariantsRequest, Verdict
from takeback.plan.v1.action_pb2 import Action
from takeback_plan.actors.llm import limits, prompts
from takeback_plan.actors.llm.dialogue import Dialogue
from takeback_plan.actors.llm.endpoints import Endpoint, find_endpoint, missing_extra
from takeback_plan.actors.llm.settings import LlmSettings
from takeback_plan.actors.llm.tools import offered_tools
from takeback_plan.actors.proposals import Pause, ProposedApproach, ProposedStep
from takeback_plan.decision.rules import check_whole_change, rules_checked_at
from takeback_plan.domain.state import ModelUsage
from takeback_plan.domain.transitions import lifecycle, model_usage
from takeback_plan.domain.turns import FailureCounts, Turn, TurnInput
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store import turns
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id
from takeback_shared.text import one_line

if TYPE_CHECKING:
    from takeback_plan.actors.llm.providers import Answer

_MAX_SUMMARY_CHARACTERS = 2000


class LlmActor:
    def __init__(self, settings: LlmSettings, environment: Mapping[str, str]) -> None:
        self._settings = settings
        self._environment = environment

    def check(self, action: Action) -> None:
        find_endpoint(action.actor.model, self._environment)

    def strategize(self, lease: PlanLease) -> ProposedApproach | ProposedStep | Pause:
        dialogue = _dialogue(lease)
        if dialogue and (move := dialogue.next_move()):
            return move
        return self._take_turn(lease, dialogue)

    def propose(self, lease: PlanLease, workspace: PlanWorkspace) -> ProposedStep | Pause:
        dialogue = _dialogue(lease)
        assert dialogue is not None
        if not dialogue.finished:
            move = dialogue.next_move()
            if isinstance(move, ProposedStep):
                return move
            return self._take_turn(lease, dialogue)
        # Once it has finished, only guidance wakes it: it would redo what a person has just undone.
        if lease.plan.position.summary:
            return Pause.FINISHED
        broken = _broken_rules(lease, workspace)
        if broken and limits.may_fix(lease.plan.profile, dialogue.failure_counts):
            return self._take_turn(lease, dialogue, broken)
        with lease.transaction() as tx:
            model_usage.record_summary(tx.plan, dialogue.turn.reply.text.strip()[:_MAX_SUMMARY_CHARACTERS])
        return Pause.FINISHED

    def _take_turn(self, lease: PlanLease, dialogue: Dialogue | None, broken: Sequence[Verdict] = ()) -> Pause:
        """Nothing is stored until the model has answered, so a failure can be retried."""
        usage = limits.with_next_turn(lease.plan.executor.model_usage, dialogue)
        if failure := limits.reached(lease.plan.public, dialogue, usage, self._settings.llm_max_turns):
            with lease.transaction() as tx:
                model_usage.stop_at_limit(tx.plan, failure)
            return Pause.ASK_AGAIN
        endpoint = find_endpoint(lease.definition.action.actor.model, self._environment)
        turn_input = _turn_input(lease, dialogue, broken)
        lease.report(f"Asking {endpoint}.")
        with lease.telemetry.span("model", plan_id=lease.plan_id, model=str(endpoint)):
            answer = self._call(lease, endpoint, turn_input)
        position = lease.plan.position
        turn = Turn(
            turn_id=new_id(),
            parent_id=position.turn_id,
            depth=position.depth,
            strategizing=not position.has_strategy,
            failure_counts=_failure_counts(dialogue, sent_back=bool(broken)),
            input=turn_input,
            reply=answer.reply,
        )
        _record(lease, endpoint, turn, answer, usage)
        fault_point("plan.model.recorded")
        return Pause.ASK_AGAIN

    def _call(self, lease: PlanLease, endpoint: Endpoint, turn_input: TurnInput) -> Answer:
        plan = lease.plan
        with lease.store.database.read() as connection:
            earlier = turns.conversation(connection, plan.position.turn_id)
        strategizing = not plan.position.has_strategy
        try:
            from takeback_plan.actors.llm import providers

            question = providers.Question(
                instructions=prompts.instructions(lease.definition),
                tools=offered_tools(plan.profile, lease.definition.resources, strategizing=strategizing),
                strategizing=strategizing,
                earlier=earlier,
                turn_input=turn_input,
                output_tokens=limits.room_for_answer(plan.public, self._settings.llm_output_tokens),
            )
            # The lease is renewed meanwhile. A cancel or a takeover raises the epoch, which ends the call.
            return providers.ask(endpoint, question, self._settings, watch=lease.reload)
        except ImportError as failure:
            raise missing_extra() from failure


def _dialogue(lease: PlanLease) -> Dialogue | None:
    turn_id = lease.plan.position.turn_id
    if not turn_id:
        return None
    with lease.store.database.read() as connection:
        turn = turns.read_turn(connection, turn_id)
    return Dialogue(turn, lease.line(turn.depth), lease.definition.resources)


def _turn_input(lease: PlanLease, dialogue: Dialogue | None, broken: Sequence[Verdict]) -> TurnInput:
    """At first the task. Later, what has happened since the last turn: its calls' results, and anything else."""
    if dialogue is None:
        return TurnInput(news=prompts.task(lease.definition))
    news = []
    if any(record.run.run_id == lease.plan.position.revived_run_id for record in dialogue.since):
        news.append(prompts.REVIVED)
    with lease.store.run_log() as run_log:
        results = dialogue.results(run_log.output)
        for record in dialogue.interventions:
            target_id = record.decision.target_decision_id
            target = run_log.decision(target_id).decision.name if target_id else ""
            news.append(prompts.intervention(record, run_log.output(record), target))
    news.append(prompts.failed_review(broken) if broken else dialogue.reminder())
    return TurnInput(results=tuple(results), news="\n\n".join(filter(None, news)))


def _failure_counts(dialogue: Dialogue | None, *, sent_back: bool) -> FailureCounts:
    if dialogue is None:
        return FailureCounts()
    if sent_back:
        return FailureCounts(failed_checks=1, failed_reviews=dialogue.failure_counts.failed_reviews + 1)
    return dialogue.failure_counts


def _broken_rules(lease: PlanLease, workspace: PlanWorkspace) -> list[Verdict]:
    """The verdicts that would stop an Apply, while the model can still do something about them."""
    rules = rules_checked_at(lease.definition, CHECK_TIME_BEFORE_APPLY)
    if not rules:
        return []
    position = lease.plan.position
    change = CheckInvariantsRequest(
        from_checkpoint_id=position.base.checkpoint_id,
        to_checkpoint_id=position.checkpoint_id,
        from_tree_id=position.base.tree_id,
        to_tree_id=lease.clients.tree_of(position.checkpoint_id),
    )
    failure = check_whole_change(lease, workspace, rules, change, "the model's work")
    if failure is None:
        return []
    return [verdict for verdict in failure.verdicts if verdict.outcome == OUTCOME_VIOLATED]


def _record(lease: PlanLease, endpoint: Endpoint, turn: Turn, answer: Answer, usage: ModelUsage) -> None:
    tokens = answer.input_tokens + answer.output_tokens
    about = "about " if answer.estimated else ""
    used = f"{about}{tokens:,} tokens ({answer.input_tokens:,} in, {answer.output_tokens:,} out)"
    message = f"{endpoint} used {used}. {one_line(turn.reply.text, 200)}".strip()
    with lease.transaction() as tx:
        turns.add_turn(tx.connection, lease.plan_id, turn)
        model_usage.record_turn(tx.plan, turn.turn_id, usage, tokens, message)
        if dead_end := limits.dead_end(tx.plan.public, turn.reply, context_full=answer.context_full):
            lifecycle.fail(tx.plan, dead_end)
