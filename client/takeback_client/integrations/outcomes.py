"""What a framework's model is told about a step. No I/O."""

from __future__ import annotations

from typing import NamedTuple

from takeback.invariant.v1.verdict_pb2 import OUTCOME_ERRORED, OUTCOME_VIOLATED
from takeback.plan.v1 import decision_pb2 as pb
from takeback_client.decisions import StepResult
from takeback_client.presentation.excerpts import excerpt
from takeback_shared.contracts.hosts import refused
from takeback_shared.ids import short_id

# As for `takeback do`.
NOT_DONE_EXIT_CODE = 125
_TIMED_OUT_EXIT_CODE = 124
_MAX_EVIDENCE_BYTES = 4_000


class NotDoneError(Exception):
    """A step was reverted, was refused or waits, and so has no effect. The message is for the model."""


class PlanEndedError(Exception):
    """The plan is applied or cancelled, so nothing more can be done in it."""


class Finished(NamedTuple):
    """A step whose tool ran, and whose effect stays."""

    exit_code: int
    stdout: bytes
    stderr: bytes
    """It ends with Takeback's own notes, if there are any."""
    timed_out: bool


def has_effect(result: StepResult) -> bool:
    decision = result.decision
    ran = decision.status in (pb.RUN_STATUS_SUCCEEDED, pb.RUN_STATUS_FAILED) and result.exit_code is not None
    return ran and not decision.run.restored and not decision.superseded


def timed_out(decision: pb.Decision) -> bool:
    """A command can also exit with that code by itself, as `timeout` does."""
    took = decision.run.end_time.ToDatetime() - decision.run.start_time.ToDatetime()
    limit = decision.step.timeout.ToTimedelta()
    return decision.exit_code == _TIMED_OUT_EXIT_CODE and bool(limit) and took >= limit


def why_not_done(result: StepResult) -> str:
    decision = result.decision
    step = f"the step {decision.name!r}"
    if decision.status == pb.RUN_STATUS_WAITING:
        return (
            f"Takeback has not run {step}: it needs a person's approval, and no other step can run until they answer. "
            f"Do not send it again. Ask them to run `takeback plan approve {short_id(decision.decision_id)}`."
        )
    if decision.status == pb.RUN_STATUS_REVERTED:
        headline = f"Takeback reverted {step}, so none of its changes were kept."
    else:
        status = "taken back" if decision.superseded else result.status
        headline = f"Takeback did not complete {step} ({status}), so it changed nothing."
    lines = [headline, decision.run.error.message, *_broken_rules(decision.run)]
    return "\n".join(line for line in lines if line)


def notes(run: pb.Run) -> bytes:
    """What a step that stands did beside its effect: broken informational rules, refused hosts, files not kept."""
    lines = [
        *_broken_rules(run),
        *(each.message for each in run.notices),
        *(each.message for each in refused(run.hosts)),
    ]
    return "".join(f"\n[takeback: {line}]" for line in lines if line).encode()


def _broken_rules(run: pb.Run) -> list[str]:
    lines = []
    for verdict in run.verdicts:
        if verdict.outcome in (OUTCOME_VIOLATED, OUTCOME_ERRORED):
            if verdict.summary not in run.error.message:
                lines.append(verdict.summary)
            lines.append(excerpt(verdict.output, _MAX_EVIDENCE_BYTES))
    return lines
