"""Where a conversation stands. That follows from its last turn and the runs since, so it has no state of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from takeback.plan.v1.decision_pb2 import (
    DECISION_TYPE_OUTSIDE_CHANGE,
    DECISION_TYPE_STRATEGY,
    RUN_STATUS_REJECTED,
    RUN_STATUS_REVERTED,
)
from takeback.sandbox.v1.resource_pb2 import Resource
from takeback_plan.actors.llm import prompts
from takeback_plan.actors.llm.tools import GIVE_UP, known_tools, understand
from takeback_plan.actors.proposals import ProposedApproach, ProposedStep
from takeback_plan.domain.records import RunRecord
from takeback_plan.domain.state import DecisionState
from takeback_plan.domain.steps import READING_TOOLS, is_checkpointable
from takeback_plan.domain.turns import FailureCounts, ToolResult, Turn


@dataclass(frozen=True)
class Dialogue:
    turn: Turn
    since: Sequence[RunRecord]
    resources: Sequence[Resource]

    @property
    def own(self) -> list[RunRecord]:
        """The runs of the turn's calls. They are its first calls, in order."""
        return [each for each in self.since if each.decision_state.model_call]

    @property
    def interventions(self) -> list[RunRecord]:
        """What people have done. What the plan's own processes write overtakes no call."""
        others = [each for each in self.since if not each.decision_state.model_call]
        return [each for each in others if each.decision.type != DECISION_TYPE_OUTSIDE_CHANGE]

    @property
    def guided(self) -> bool:
        """The model has had the guidance of a step that a rebase runs again."""
        return any(each.decision.guidance and not each.run_state.replayed_run_id for each in self.interventions)

    @property
    def advanced(self) -> bool:
        """Whether the turn led anywhere, or a person has had a say."""
        runs = [*self.own, *self.interventions]
        return any(each.effect_stands or each.run.status == RUN_STATUS_REJECTED for each in runs)

    @property
    def finished(self) -> bool:
        """Whether the model has said that it is done, and nobody has asked for more."""
        reply = self.turn.reply
        said_so = reply.ending == "whole" and not reply.calls and bool(reply.text.strip())
        return said_so and not self.turn.strategizing and not self.guided

    @property
    def failure_counts(self) -> FailureCounts:
        failure_counts = self.turn.failure_counts
        for each in self.own:
            if each.run.status == RUN_STATUS_REVERTED:
                failure_counts = failure_counts.replace(failed_checks=failure_counts.failed_checks + 1)
            elif each.effect_stands and is_checkpointable(each.decision.step):
                failure_counts = failure_counts.replace(failed_checks=0)
        return FailureCounts() if self.guided else failure_counts

    def next_move(self) -> ProposedStep | ProposedApproach | None:
        """The turn's next call, if it has one that still applies."""
        index = len(self.own)
        if index >= len(self.turn.reply.calls):
            return None
        move = self._move(index)
        return None if isinstance(move, str) else move

    def results(self, output_of: Callable[[RunRecord], bytes]) -> list[ToolResult]:
        """One for each of the turn's calls, as providers demand."""
        calls = self.turn.reply.calls
        results = [
            ToolResult.of(call, prompts.result(record, output_of(record)), went_through=record.effect_stands)
            for call, record in zip(calls, self.own, strict=False)
        ]
        for index in range(len(results), len(calls)):
            move = self._move(index)
            why_not = move if isinstance(move, str) else prompts.SKIPPED
            results.append(ToolResult.of(calls[index], why_not, went_through=False))
        return results

    def reminder(self) -> str:
        """What to say after an answer that had no call and did not finish the work."""
        if self.turn.reply.calls or self.interventions or self.finished:
            return ""
        if self.turn.reply.ending == "cut_off":
            return prompts.CUT_OFF
        return prompts.NO_STRATEGY if self.turn.strategizing else prompts.NO_ANSWER

    def _move(self, index: int) -> ProposedStep | ProposedApproach | str:
        """What a call proposes or, in words for the model, why it is not run."""
        turn = self.turn
        call = turn.reply.calls[index]
        if turn.reply.ending == "cut_off":
            return prompts.CUT_OFF
        if self.interventions:
            return prompts.OVERTAKEN
        # A model plans its later calls on the success of its earlier ones, and in the phase that it was in.
        derailed = any(not each.effect_stands or each.decision.type == DECISION_TYPE_STRATEGY for each in self.own)
        gave_up = call.tool != GIVE_UP and any(each.tool == GIVE_UP for each in turn.reply.calls)
        if derailed or gave_up or turn.reply.ending == "filtered":
            return prompts.SKIPPED
        fixing = self.failure_counts.failed_checks > 0 and call.tool not in READING_TOOLS
        state = DecisionState(model_call=f"{turn.turn_id}:{index}", fixing=fixing)
        return understand(call, known_tools(strategizing=turn.strategizing), self.resources, state)
