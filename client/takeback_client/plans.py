"""One plan, and everything that can be done with it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Self, Unpack

from takeback.checkpoint.v1.checkpoint_pb2 import Checkpoint
from takeback.invariant.v1.verdict_pb2 import ListVerdictsRequest, Verdict
from takeback.invariant.v1.verdict_pb2_grpc import VerdictServiceStub
from takeback.plan.v1 import decision_pb2, history_pb2, plan_pb2, process_pb2, revision_pb2
from takeback.plan.v1.decision_pb2_grpc import DecisionServiceStub
from takeback.plan.v1.history_pb2_grpc import HistoryServiceStub
from takeback.plan.v1.plan_pb2_grpc import PlanServiceStub
from takeback.plan.v1.process_pb2_grpc import StepProcessServiceStub
from takeback.plan.v1.revision_pb2_grpc import RevisionServiceStub
from takeback.type.v1.process_pb2 import PathStatus
from takeback.type.v1.selection_pb2 import Selection
from takeback.type.v1.step_pb2 import Step
from takeback.type.v1.workspace_pb2 import Receipt
from takeback_client import steps
from takeback_client.checkpoints import Checkpoints, Diff, path_list
from takeback_client.connection import ServiceConnection, or_new, paged
from takeback_client.decisions import StepResult
from takeback_client.forwarding import PortForward, log_failure
from takeback_client.hunks import Hunk
from takeback_client.reviews import Review
from takeback_client.running_step import RunningStep
from takeback_client.values import duration
from takeback_client.watch import watch_events
from takeback_shared.enums import enum_word
from takeback_shared.errors import FailedPreconditionError, TakebackError
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason
from takeback_shared.rpc.channels import LONG_TIMEOUT

if TYPE_CHECKING:
    from takeback_client.running_program import Program, RunningProgram


class Plan:
    """A call that starts work returns once the plan has finished or waits for a person, or at once with `detach`.

    Work that fails is a result, not an exception: look at `state` and `latest.error`.
    """

    def __init__(self, connection: ServiceConnection, latest: plan_pb2.Plan) -> None:
        self._connection = connection
        self._stub = connection.stub
        self.plan_id = latest.plan_id
        self.latest = latest
        """The plan as this handle last saw it."""
        self.last_rebase = revision_pb2.Correction()
        """For a plan with a rehearsal, what this handle's last `rebase` did with its steps."""

    def __repr__(self) -> str:
        return f"<Plan {self.plan_id} {self.phase}/{self.state}>"

    @property
    def phase(self) -> str:
        return enum_word(plan_pb2.Phase, self.latest.phase)

    @property
    def state(self) -> str:
        return enum_word(plan_pb2.PlanState, self.latest.state)

    def refresh(self) -> Self:
        return self._remember(self._stub(PlanServiceStub).GetPlan(plan_pb2.GetPlanRequest(plan_id=self.plan_id)).plan)

    def wait(self) -> Self:
        """Returns once the plan is neither queued nor processing."""
        request = plan_pb2.GetPlanRequest(plan_id=self.plan_id, wait=True)
        return self._remember_and_wait(
            self._stub(PlanServiceStub).GetPlan(request, timeout=LONG_TIMEOUT).plan, detach=False
        )

    # Moving it on

    def execute(self, *, detach: bool = False, request_id: str | None = None) -> bool:
        """Passes the phase gate that asks, resumes or retries. False if there was nothing to start."""
        request = plan_pb2.ExecutePlanRequest(request_id=or_new(request_id), plan_id=self.plan_id, detach=detach)
        response = self._stub(PlanServiceStub).ExecutePlan(request, timeout=LONG_TIMEOUT)
        self._remember_and_wait(response.plan, detach)
        return not response.nothing_to_do

    def step(
        self,
        step: Step,
        *,
        reasoning: decision_pb2.Reasoning | None = None,
        detach: bool = False,
        request_id: str | None = None,
    ) -> StepResult:
        """Proposes one tool call, built with `takeback_client.steps`."""
        request = decision_pb2.SubmitStepRequest(
            request_id=or_new(request_id), plan_id=self.plan_id, step=step, reasoning=reasoning, detach=detach
        )
        response = self._stub(DecisionServiceStub).SubmitStep(request, timeout=LONG_TIMEOUT)
        self._remember(response.plan)
        return StepResult(response.decision, response.plan)

    def start(
        self, step: Step, *, reasoning: decision_pb2.Reasoning | None = None, request_id: str | None = None
    ) -> RunningStep:
        """As `step`, but returns once the step has had its turn, so that it can be watched, fed and stopped."""
        return RunningStep(self._connection, self._submit_until_accepted(step, reasoning, request_id))

    def start_program(self, program: Program, **options: Unpack[steps.Options]) -> RunningProgram:
        """In a live plan, runs what `programs.agent` or `programs.shell` has prepared.

        With a model or hosts it waits at the `side_effects` gate, which the result's `approve_side_effects` answers.
        """
        from takeback_client.running_program import RunningProgram  # Imported late, to keep commands quick to start.

        decision = self._submit_until_accepted(program.step(**options), None, None)
        return RunningProgram(self._connection, decision, program.setup)

    def shell(self, command: steps.Command, **options: Unpack[steps.Options]) -> StepResult:
        """Runs text as a script for `/bin/sh`, or a list as a program and its arguments."""
        return self.step(steps.shell(command, **options))

    def forward(
        self, port: int, local_port: int | None = None, *, on_failure: Callable[[TakebackError], object] = log_failure
    ) -> PortForward:
        """Offers a port of a live plan's loopback on this machine's: at the same number, or with 0 at any free one.

        `on_failure` is told, on another thread, why a connection was not carried.
        """
        local_port = port if local_port is None else local_port
        return PortForward(self._stub(StepProcessServiceStub), self.plan_id, port, local_port, on_failure)

    def apply(
        self,
        checkpoint_id: str | None = None,
        *,
        branch: str = "",
        commit_message: str = "",
        keep_commits: bool = False,
        include_ignored: bool = False,
        accept_unmarked_conflicts: bool = False,
        in_phases: bool = False,
        allow_drift: float = 0,
        detach: bool = False,
        request_id: str | None = None,
    ) -> Self:
        """Applies the checkpoint that was reviewed, or with None whatever the plan holds now.

        With `keep_commits`, a branch gets the steps' own commits, and then one for what they left uncommitted.
        For a rehearsal, `in_phases` allows several commits, and a row count may differ by `allow_drift` percent.
        """
        if keep_commits and self.state != "applied":
            # A service that would pass over the field, and squash, fails this call.
            probe = history_pb2.ListCommitsRequest(plan_id=self.plan_id)
            next(iter(self._stub(HistoryServiceStub).ListCommits(probe, timeout=LONG_TIMEOUT)), None)
        request = plan_pb2.ApplyPlanRequest(
            request_id=or_new(request_id),
            plan_id=self.plan_id,
            head=True,
            branch=branch,
            commit_message=commit_message,
            keep_commits=keep_commits,
            include_ignored=include_ignored,
            accept_unmarked_conflicts=accept_unmarked_conflicts,
            in_phases=in_phases,
            allow_drift_percent=allow_drift,
            detach=detach,
        )
        if checkpoint_id is not None:
            request.checkpoint_id = checkpoint_id
        return self._remember_and_wait(
            self._stub(PlanServiceStub).ApplyPlan(request, timeout=LONG_TIMEOUT).plan, detach
        )

    def apply_part(
        self,
        checkpoint_id: str | None = None,
        *,
        paths: Iterable[steps.AnyPath] = (),
        hunks: Iterable[Hunk] = (),
        modes: Iterable[steps.AnyPath] = (),
        include_ignored: bool = False,
        accept_unmarked_conflicts: bool = False,
        in_phases: bool = False,
        allow_drift: float = 0,
        detach: bool = False,
        request_id: str | None = None,
    ) -> Receipt | None:
        """Applies the changes at or below `paths`, some of a diff's `hunks`, and only the changes of mode of `modes`.

        Each path is `resource/path`. The plan stays open with the rest. Returns None unless the part is written.
        """
        selection = Selection(
            paths=path_list(paths), hunks=[hunk.to_message() for hunk in hunks], modes=path_list(modes)
        )
        request = plan_pb2.ApplyPlanPartRequest(
            request_id=or_new(request_id),
            plan_id=self.plan_id,
            head=True,
            selection=selection,
            include_ignored=include_ignored,
            accept_unmarked_conflicts=accept_unmarked_conflicts,
            in_phases=in_phases,
            allow_drift_percent=allow_drift,
            detach=detach,
        )
        if checkpoint_id is not None:
            request.checkpoint_id = checkpoint_id
        response = self._stub(PlanServiceStub).ApplyPlanPart(request, timeout=LONG_TIMEOUT)
        self._remember(response.plan)
        if not detach and self.state in ("queued", "processing"):
            self.wait()
            # The answer came before the outcome, which a repeat now gets.
            response = self._stub(PlanServiceStub).ApplyPlanPart(request, timeout=LONG_TIMEOUT)
        return response.receipt if response.HasField("receipt") else None

    def cancel(self, *, detach: bool = False, request_id: str | None = None) -> Self:
        request = plan_pb2.CancelPlanRequest(request_id=or_new(request_id), plan_id=self.plan_id, detach=detach)
        return self._remember_and_wait(
            self._stub(PlanServiceStub).CancelPlan(request, timeout=LONG_TIMEOUT).plan, detach
        )

    # Taking work back

    def checkpoint(self, note: str = "", *, request_id: str | None = None) -> Checkpoint:
        request = revision_pb2.CreateCheckpointRequest(request_id=or_new(request_id), plan_id=self.plan_id, note=note)
        return self._stub(RevisionServiceStub).CreateCheckpoint(request, timeout=LONG_TIMEOUT).checkpoint

    def rollback(
        self, checkpoint_id: str, *, dry_run: bool = False, detach: bool = False, request_id: str | None = None
    ) -> revision_pb2.RollbackPlanResponse:
        """To redo, roll back to the result's `saved_checkpoint_id`."""
        request = revision_pb2.RollbackPlanRequest(
            request_id=or_new(request_id),
            plan_id=self.plan_id,
            checkpoint_id=checkpoint_id,
            dry_run=dry_run,
            detach=detach,
        )
        response = self._stub(RevisionServiceStub).RollbackPlan(request, timeout=LONG_TIMEOUT)
        self._remember(response.plan)
        return response

    def rebase(self, *, detach: bool = False, request_id: str | None = None) -> Self:
        request = revision_pb2.RebasePlanRequest(request_id=or_new(request_id), plan_id=self.plan_id, detach=detach)
        response = self._stub(RevisionServiceStub).RebasePlan(request, timeout=LONG_TIMEOUT)
        self.last_rebase = response.correction
        return self._remember_and_wait(response.plan, detach)

    def fork(self, checkpoint_id: str, *, detach: bool = False, request_id: str | None = None) -> Plan:
        request = revision_pb2.ForkPlanRequest(
            request_id=or_new(request_id), plan_id=self.plan_id, checkpoint_id=checkpoint_id, detach=detach
        )
        return Plan(self._connection, self._stub(RevisionServiceStub).ForkPlan(request, timeout=LONG_TIMEOUT).plan)

    def revert(self, *, apply_id: str = "", detach: bool = False, request_id: str | None = None) -> Plan:
        """A new plan that holds the inverse of all that this one's Applies wrote, or of one receipt's."""
        request = revision_pb2.RevertPlanRequest(
            request_id=or_new(request_id), plan_id=self.plan_id, apply_id=apply_id, detach=detach
        )
        return Plan(self._connection, self._stub(RevisionServiceStub).RevertPlan(request, timeout=LONG_TIMEOUT).plan)

    # Reading it

    def diff(self, *, branch: bool = False) -> Review:
        """All its work so far, as Apply would write it: to the files, or with `branch` as a commit.

        Pass the result's `checkpoint_id` to `apply`, to apply exactly that.
        """
        request = history_pb2.GetReviewRequest(plan_id=self.plan_id, branch=branch)
        found = self._stub(HistoryServiceStub).GetReview(request, timeout=LONG_TIMEOUT)
        self._remember(found.plan)
        return Review(self._connection, found)

    def diff_against(self, other: Plan) -> Diff:
        """How its result differs from an alternative's: from the other plan's present state to its own."""
        theirs = other.diff().checkpoint_id
        ours = self.diff().checkpoint_id
        if not (theirs and ours):
            waiting = short_id(self.plan_id if theirs else other.plan_id)
            raise FailedPreconditionError(
                Reason.NOT_COMPARABLE, f"Plan {waiting} has not run yet. Run `takeback plan execute {waiting}`."
            )
        resources = [", ".join(sorted(each.resource for each in plan.latest.sandboxes)) for plan in (self, other)]
        if resources[0] != resources[1]:
            raise FailedPreconditionError(
                Reason.NOT_COMPARABLE,
                f"One plan works on {resources[0]}, and the other on {resources[1]}. Both need the same resources.",
            )
        return Diff(self._connection, theirs, ours)

    def definition(self) -> plan_pb2.PlanDefinition:
        """The action, arguments, resources and rules that it froze."""
        request = plan_pb2.GetPlanDefinitionRequest(plan_id=self.plan_id)
        return self._stub(PlanServiceStub).GetPlanDefinition(request).definition

    def decisions(self, *, include_superseded: bool = False) -> Iterator[decision_pb2.Decision]:
        request = decision_pb2.ListDecisionsRequest(plan_id=self.plan_id, include_superseded=include_superseded)
        return paged(self._stub(DecisionServiceStub).ListDecisions, request, lambda page: page.decisions)

    def processes(self) -> list[process_pb2.StepProcess]:
        """The steps of a live plan that have left something running, and how that stands now."""
        request = process_pb2.ListStepProcessesRequest(plan_id=self.plan_id)
        return list(self._stub(StepProcessServiceStub).ListStepProcesses(request).processes)

    def probe_path(self, path: steps.AnyPath, *, resource: str = "") -> PathStatus | None:
        """What is at a path of the sandbox, also while a command runs. It is no decision.

        None if only a command can tell, as for a path outside the resource. Its `mode` is zero if nothing is there.
        """
        request = process_pb2.ProbePathRequest(plan_id=self.plan_id, resource=resource, path=os.fsencode(path))
        response = self._stub(StepProcessServiceStub).ProbePath(request)
        return response.status if response.HasField("status") else None

    def checkpoints(self) -> Iterator[Checkpoint]:
        return Checkpoints(self._connection).list(self.plan_id)

    def verdicts(self) -> Iterator[Verdict]:
        request = ListVerdictsRequest(plan_id=self.plan_id)
        return paged(self._stub(VerdictServiceStub).ListVerdicts, request, lambda page: page.verdicts)

    def events(self) -> Iterator[history_pb2.Event]:
        """The events so far. `watch` also waits for later ones."""
        request = history_pb2.ListEventsRequest(plan_id=self.plan_id)
        return paged(self._stub(HistoryServiceStub).ListEvents, request, lambda page: page.events)

    def watch(self, *, after: int = 0, until_settled: bool = False) -> Iterator[history_pb2.Event]:
        """Events as they happen, until the plan is applied or cancelled. A broken stream is resumed."""
        return watch_events(self._stub(HistoryServiceStub), self.plan_id, after, until_settled)

    def blame(self, path: steps.AnyPath) -> Iterator[history_pb2.BlamedLine]:
        request = history_pb2.BlameFileRequest(plan_id=self.plan_id, path=os.fsencode(path), page_size=1000)
        return paged(self._stub(HistoryServiceStub).BlameFile, request, lambda page: page.lines)

    def bisect(
        self,
        command: steps.Command,
        *,
        resource: str = "",
        timeout: float | timedelta | None = None,
        request_id: str | None = None,
    ) -> history_pb2.BisectPlanResponse:
        """The first decision after which the command fails."""
        request = history_pb2.BisectPlanRequest(
            request_id=or_new(request_id),
            plan_id=self.plan_id,
            shell=steps.command_message(command),
            resource=resource,
            timeout=duration(timeout),
        )
        return self._stub(HistoryServiceStub).BisectPlan(request, timeout=LONG_TIMEOUT)

    def _submit_until_accepted(
        self, step: Step, reasoning: decision_pb2.Reasoning | None, request_id: str | None
    ) -> decision_pb2.Decision:
        request = decision_pb2.SubmitStepRequest(
            request_id=or_new(request_id), plan_id=self.plan_id, step=step, reasoning=reasoning, until_accepted=True
        )
        response = self._stub(DecisionServiceStub).SubmitStep(request, timeout=LONG_TIMEOUT)
        self._remember(response.plan)
        return response.decision

    def _remember(self, plan: plan_pb2.Plan) -> Self:
        self.latest = plan
        return self

    def _remember_and_wait(self, plan: plan_pb2.Plan, detach: bool) -> Self:
        """A service answers before a call's deadline even if the work is still going on."""
        self._remember(plan)
        if not detach and self.state in ("queued", "processing"):
            return self.wait()
        return self
