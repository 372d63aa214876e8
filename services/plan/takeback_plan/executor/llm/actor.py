"""Proposes a model's tool calls one by one, and calls the model when none is left."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from takeback.invariant.v1.invariant_pb2 import CHECK_TIME_BEFORE_APPLY
from takeback.invariant.v1.verdict_pb2 import OUTCOME_VIOLATED, CheckInvariantsRequest, Verdict
from takeback.plan.v1.action_pb2 import Action
from takeback.plan.v1.history_pb2 import EVENT_TYPE_MODEL_ANSWERED
from takeback.plan.v1.plan_pb2 import Failure
from takeback_plan.domain.state import Spending
from takeback_plan.domain.turns import Briefing, Conduct, Turn
from takeback_plan.domain.wording import one_line
from takeback_plan.executor.llm import limits, prompts
from takeback_plan.executor.llm.dialogue import Dialogue
from takeback_plan.executor.llm.endpoints import Endpoint, find_endpoint, missing_extra
from takeback_plan.executor.llm.settings import LlmSettings
from takeback_plan.executor.llm.tools import offered_tools
from takeback_plan.executor.proposals import Pause, Proposal, Strategy
from takeback_plan.executor.rules import check_whole_change
from takeback_plan.executor.session import Session
from takeback_plan.executor.workspace import Workspace
from takeback_plan.store import turns
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id

if TYPE_CHECKING:
    from takeback_plan.executor.llm.providers import Answer

_MAX_SUMMARY_CHARACTERS = 2000


class LlmActor:
    def __init__(self, settings: LlmSettings, environment: Mapping[str, str]) -> None:
        self._settings = settings
        self._environment = environment

    def check(self, action: Action) -> None:
        find_endpoint(action.actor.model, self._environment)

    def strategize(self, session: Session) -> Strategy | Proposal | Pause:
        dialogue = _dialogue(session)
        return (dialogue and dialogue.next_move()) or self._ask(session, dialogue)

    def propose(self, session: Session, workspace: Workspace) -> Proposal | Pause:
        dialogue = _dialogue(session)
        assert dialogue is not None
        if not dialogue.finished:
            move = dialogue.next_move()
            return move if isinstance(move, Proposal) else self._ask(session, dialogue)
        # Once it has finished, only guidance wakes it: it would redo what a person has just undone.
        if not session.work.position.summary:
            broken = _review(session, workspace)
            if broken and limits.may_mend(session.view.effective_profile_snapshot, dialogue.conduct):
                return self._ask(session, dialogue, broken)
            with session.edit() as edit:
                edit.move(edit.work.position.but(summary=dialogue.turn.reply.text.strip()[:_MAX_SUMMARY_CHARACTERS]))
                edit.work.spending = Spending()
        return Pause.FINISHED

    def _ask(self, session: Session, dialogue: Dialogue | None, broken: Sequence[Verdict] = ()) -> Pause:
        """Makes the next turn. Nothing is stored until the model has answered, so a failure can be retried."""
        spending = limits.with_next_turn(session.work.spending, dialogue)
        if failure := limits.reached(session.view, dialogue, spending, self._settings.llm_max_turns):
            with session.edit() as edit:
                edit.work.spending = Spending(tokens=spending.tokens)
                edit.fail(failure)
            return Pause.THOUGHT
        endpoint = find_endpoint(session.definition.action.actor.model, self._environment)
        briefing = _briefing(session, dialogue, broken) if dialogue else Briefing(news=prompts.task(session.definition))
        session.report(f"Asking {endpoint}.")
        with session.telemetry.span("model", plan_id=session.plan_id, model=str(endpoint)):
            answer = self._call(session, endpoint, briefing)
        conduct, position = dialogue.conduct if dialogue else Conduct(), session.work.position
        turn = Turn(
            turn_id=new_id(),
            parent_id=position.turn_id,
            depth=position.depth,
            strategizing=not position.has_strategy,
            conduct=Conduct(failed_checks=1, failed_reviews=conduct.failed_reviews + 1) if broken else conduct,
            briefing=briefing,
            reply=answer.reply,
        )
        dead_end = limits.dead_end(session.view, turn.reply, context_full=answer.context_full)
        _record(session, endpoint, turn, answer, spending, dead_end)
        fault_point("plan.model.recorded")
        return Pause.THOUGHT

    def _call(self, session: Session, endpoint: Endpoint, briefing: Briefing) -> Answer:
        definition, position = session.definition, session.work.position
        with session.store.database.read() as connection:
            earlier = turns.conversation(connection, position.turn_id)
        profile, strategizing = session.view.effective_profile_snapshot, not position.has_strategy
        try:
            from takeback_plan.executor.llm import providers

            question = providers.Question(
                instructions=prompts.instructions(definition),
                tools=offered_tools(profile, definition.resources, strategizing=strategizing),
                strategizing=strategizing,
                earlier=earlier,
                briefing=briefing,
                output_tokens=limits.room_for_answer(session.view, self._settings.llm_output_tokens),
            )
            # The dispatcher renews the lease meanwhile. A cancel or a takeover raises the epoch, which ends the call.
            return providers.ask(endpoint, question, self._settings, watch=session.reload)
        except ImportError as failure:
            raise missing_extra() from failure


def _dialogue(session: Session) -> Dialogue | None:
    if not session.work.position.turn_id:
        return None
    with session.store.database.read() as connection:
        turn = turns.read_turn(connection, session.work.position.turn_id)
    return Dialogue(turn, session.line(turn.depth), session.definition.resources)


def _briefing(session: Session, dialogue: Dialogue, broken: Sequence[Verdict]) -> Briefing:
    """What has happened since the last turn: the results of its calls, and anything else."""
    with session.store.history() as history:
        results, news = dialogue.results(history.output), []
        if any(each.run.run_id == session.work.position.revived_run_id for each in dialogue.since):
            news.append(prompts.REVIVED)
        for each in dialogue.interventions:
            target_id = each.decision.target_decision_id
            target = history.decision(target_id).decision.name if target_id else ""
            news.append(prompts.intervention(each, history.output(each), target))
    news.append(prompts.failed_review(broken) if broken else dialogue.reminder())
    return Briefing(results=tuple(results), news="\n\n".join(filter(None, news)))


def _review(session: Session, workspace: Workspace) -> list[Verdict]:
    """The verdicts that would stop an Apply, while the model can still do something about them."""
    position = session.work.position
    late = [each for each in session.definition.invariants if each.invariant.time == CHECK_TIME_BEFORE_APPLY]
    if not (rules := [each for each in late if each.invariant.WhichOneof("check")]):
        return []
    request = CheckInvariantsRequest(
        from_checkpoint_id=position.base.checkpoint_id,
        to_checkpoint_id=position.checkpoint_id,
        from_tree_id=position.base.tree_id,
        to_tree_id=session.downstream.tree_of(position.checkpoint_id),
    )
    failure = check_whole_change(session, workspace, rules, request, "the model's work")
    return [each for each in failure.verdicts if each.outcome == OUTCOME_VIOLATED] if failure else []


def _record(
    session: Session, endpoint: Endpoint, turn: Turn, answer: Answer, spending: Spending, failure: Failure | None
) -> None:
    tokens = answer.input_tokens + answer.output_tokens
    used = f"{'about ' * answer.estimated}{tokens:,} tokens ({answer.input_tokens:,} in, {answer.output_tokens:,} out)"
    said = one_line(turn.reply.text, 200)
    with session.edit() as edit:
        turns.add_turn(edit.connection, session.plan_id, turn)
        edit.move(edit.work.position.but(turn_id=turn.turn_id, summary=""))
        edit.view.token_count += tokens
        edit.work.spending = spending.but(tokens=spending.tokens + tokens)
        edit.emit(EVENT_TYPE_MODEL_ANSWERED, f"{endpoint} used {used}. {said}".strip(), token_count=tokens)
        if failure:
            edit.fail(failure)
