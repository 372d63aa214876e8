"""Answers, explains, corrects and undoes single decisions, each named by its id alone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from takeback.plan.v1 import decision_pb2, plan_pb2, process_pb2, revision_pb2
from takeback.plan.v1.decision_pb2_grpc import DecisionServiceStub
from takeback.plan.v1.process_pb2_grpc import StepProcessServiceStub
from takeback.plan.v1.revision_pb2_grpc import RevisionServiceStub
from takeback.type.v1.notice_pb2 import Notice
from takeback.type.v1.step_pb2 import Step
from takeback_client.connection import ServiceConnection, or_new
from takeback_client.output import follow_output
from takeback_client.values import as_text, enum_value
from takeback_shared.enums import enum_word
from takeback_shared.rpc.channels import LONG_TIMEOUT

UNFINISHED_STATUSES = (
    decision_pb2.RUN_STATUS_PENDING,
    decision_pb2.RUN_STATUS_WAITING,
    decision_pb2.RUN_STATUS_RUNNING,
)


class StepResult(NamedTuple):
    """What became of a step. One that failed, was refused or was reverted is a result too: check `ok`."""

    decision: decision_pb2.Decision
    plan: plan_pb2.Plan

    @property
    def decision_id(self) -> str:
        return self.decision.decision_id

    @property
    def status(self) -> str:
        """`succeeded`, `failed`, `reverted`, `refused`, `waiting` and so on."""
        return enum_word(decision_pb2.RunStatus, self.decision.status)

    @property
    def ok(self) -> bool:
        return self.status == "succeeded"

    @property
    def exit_code(self) -> int | None:
        """None if the tool has not run."""
        return self.decision.exit_code if self.decision.HasField("exit_code") else None

    @property
    def output(self) -> str:
        """What the tool printed. `decision.output` has the exact bytes."""
        return as_text(self.decision.output)

    @property
    def notices(self) -> list[Notice]:
        """What it did that a checkpoint or an Apply does not keep. Each has a `message` for people."""
        return list(self.decision.run.notices)


class Decisions:
    """Decisions of any plan."""

    def __init__(self, connection: ServiceConnection) -> None:
        self._stub = connection.stub

    def explain(self, decision_id: str) -> decision_pb2.GetDecisionResponse:
        """The decision, and each time that it ran."""
        return self._stub(DecisionServiceStub).GetDecision(decision_pb2.GetDecisionRequest(decision_id=decision_id))

    def output(self, run_id: str) -> Iterator[bytes]:
        """What one of a decision's runs printed."""
        pieces = self._stub(DecisionServiceStub).ReadOutput(decision_pb2.ReadOutputRequest(run_id=run_id))
        return (piece.data for piece in pieces)

    def follow(self, decision_id: str, *, until_ended: bool = True) -> Iterator[bytes]:
        """What a step prints, as it comes, until it and all that it started have ended. A broken stream is resumed.

        Without `until_ended`, only what it has printed so far.
        """
        follow = process_pb2.FOLLOW_PROCESSES if until_ended else process_pb2.FOLLOW_UNSPECIFIED
        return (piece.data for piece in follow_output(self._stub(StepProcessServiceStub), decision_id, follow))

    def stop(self, decision_id: str) -> bool:
        """Ends a running step, or what it has left running. False if nothing of it was running."""
        request = process_pb2.StopDecisionRequest(decision_id=decision_id)
        return self._stub(StepProcessServiceStub).StopDecision(request, timeout=LONG_TIMEOUT).was_running

    def approve(
        self, decision_id: str, *, comment: str = "", detach: bool = False, request_id: str | None = None
    ) -> StepResult:
        request = decision_pb2.ApproveDecisionRequest(
            request_id=or_new(request_id), decision_id=decision_id, comment=comment, detach=detach
        )
        response = self._stub(DecisionServiceStub).ApproveDecision(request, timeout=LONG_TIMEOUT)
        return StepResult(response.decision, response.plan)

    def reject(
        self, decision_id: str, *, comment: str = "", detach: bool = False, request_id: str | None = None
    ) -> StepResult:
        request = decision_pb2.RejectDecisionRequest(
            request_id=or_new(request_id), decision_id=decision_id, comment=comment, detach=detach
        )
        response = self._stub(DecisionServiceStub).RejectDecision(request, timeout=LONG_TIMEOUT)
        return StepResult(response.decision, response.plan)

    def correct(
        self,
        decision_id: str,
        mode: Literal["revert", "append"],
        *,
        step: Step | None = None,
        guidance: str = "",
        replay: bool = False,
        dry_run: bool = False,
        detach: bool = False,
        request_id: str | None = None,
    ) -> revision_pb2.CorrectDecisionResponse:
        """`revert` runs `step` in the decision's place; `append` adds it at the end.

        With `replay`, a plan that is driven from outside keeps or runs again its later steps, as a script does.
        """
        request = revision_pb2.CorrectDecisionRequest(
            request_id=or_new(request_id),
            decision_id=decision_id,
            mode=enum_value(revision_pb2.CorrectionMode, mode),
            step=step,
            guidance=guidance,
            replay=replay,
            dry_run=dry_run,
            detach=detach,
        )
        return self._stub(RevisionServiceStub).CorrectDecision(request, timeout=LONG_TIMEOUT)

    def undo(
        self,
        decision_id: str,
        *,
        replay: bool = False,
        dry_run: bool = False,
        detach: bool = False,
        request_id: str | None = None,
    ) -> revision_pb2.UndoDecisionResponse:
        """Removes the decision's effect on files, and keeps all later work.

        With `replay`, it goes back to before the decision, and the later steps that this affects run again.
        """
        request = revision_pb2.UndoDecisionRequest(
            request_id=or_new(request_id), decision_id=decision_id, replay=replay, dry_run=dry_run, detach=detach
        )
        return self._stub(RevisionServiceStub).UndoDecision(request, timeout=LONG_TIMEOUT)
