"""Chooses a plan's next piece of work: its closing, an operation's intent, its open run, or its actor's next move."""

from __future__ import annotations

from typing import assert_never

from takeback.plan.v1.plan_pb2 import PHASE_STRATEGIZE
from takeback_plan.actors.protocol import Actors
from takeback_plan.decision.carry_out import carry_out
from takeback_plan.decision.keep_many import BatchKeeper
from takeback_plan.decision.outside_change import record_outside_change
from takeback_plan.decision.reuse import ReuseCheck, steps_share_state
from takeback_plan.domain import intents
from takeback_plan.domain.transitions import commands
from takeback_plan.driver import closing, phases
from takeback_plan.driver.failures import FailureHandler
from takeback_plan.operations import (
    apply,
    bisect,
    cancel,
    checkpoint,
    correct,
    fork,
    look,
    rebase,
    revert,
    rollback,
    undo,
)
from takeback_plan.runtime.lease import PlanLease, StoppingError, SupersededError
from takeback_plan.runtime.workspace.in_place import WaitingError
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.runtime.workspace.processes import resume_processes
from takeback_shared.errors import FailedPreconditionError, TakebackError
from takeback_shared.reasons import Reason
from takeback_shared.rpc.servicer import classify


class PlanDriver:
    def __init__(self, actors: Actors, lease: PlanLease) -> None:
        self._lease = lease
        self._actor = actors[lease.plan.public.actor]
        self._workspace = PlanWorkspace(lease)
        self._reuse = ReuseCheck(lease.clients, steps_share_state(lease.plan, lease.definition.resources))
        self._keeper = BatchKeeper(lease, self._workspace, self._reuse)
        self._failures = FailureHandler(lease, self._workspace)
        self._unhandled: TakebackError | None = None

    def advance(self) -> None:
        """Does the next piece of work. A failure is got past or recorded, and if that fails too, by the next call."""
        self._work_or_handle_failure()
        if self._processes_may_go_on():
            resume_processes(self._lease, self._workspace)

    def _work_or_handle_failure(self) -> None:
        if self._unhandled is None:
            try:
                self._work_past_ended_plan()
            except WaitingError:
                return
            except (SupersededError, StoppingError):
                raise
            except Exception as failure:  # noqa: BLE001
                self._unhandled = classify(failure)
            else:
                self._failures.note_success()
                return
        self._failures.handle(self._unhandled)
        self._unhandled = None

    def _processes_may_go_on(self) -> bool:
        """They stay paused from one piece of work to the next while an operation or a run is in hand."""
        plan = self._lease.plan
        if not plan.position.running or plan.ended:
            return False
        return not self._lease.has_work or not (plan.executor.intent or plan.executor.open_run_id)

    def _work_past_ended_plan(self) -> None:
        """A plan that has ended may still hold its folder, if a crash or a full disk has held up its closing."""
        try:
            self._work()
        except FailedPreconditionError as error:
            if error.reason != Reason.RESOURCE_BUSY:
                raise
            if not closing.free_folders_of(self._lease, error.metadata.get("plan", "")):
                raise
            self._lease.reload()
            self._work()

    def _work(self) -> None:
        lease = self._lease
        executor = lease.plan.executor
        is_strategizing = lease.plan.public.phase == PHASE_STRATEGIZE
        revert_needs_strategy = is_strategizing and isinstance(executor.intent, intents.Revert)
        if executor.closing:
            closing.close(lease, self._workspace)
        elif self._must_look_outside():
            record_outside_change(lease, self._workspace)
            with lease.transaction() as tx:
                commands.note_looked_outside(tx.plan)
        elif executor.intent and not revert_needs_strategy:
            self._carry_out_intent(executor.intent)
        elif executor.open_run_id:
            carry_out(lease, self._workspace, self._reuse)
        elif is_strategizing:
            phases.strategize(lease, self._workspace, self._actor)
        else:
            phases.execute(lease, self._workspace, self._actor, self._keeper)

    def _must_look_outside(self) -> bool:
        """Only once for each intent: half a restore must not pass for the work of processes."""
        plan = self._lease.plan
        intent = plan.executor.intent
        return bool(plan.may_change_between_steps and intent and not intent.has_looked_outside)

    def _carry_out_intent(self, intent: intents.Intent) -> None:
        lease = self._lease
        workspace = self._workspace
        match intent:
            case intents.Rollback():
                rollback.carry_out(lease, workspace, intent)
            case intents.Correct():
                correct.carry_out(lease, workspace, intent)
            case intents.Undo():
                undo.carry_out(lease, workspace, intent)
            case intents.Rebase():
                rebase.carry_out(lease, workspace, intent)
            case intents.Fork():
                fork.carry_out(lease, workspace)
            case intents.Revert():
                revert.carry_out(lease, workspace, intent)
            case intents.Bisect():
                bisect.carry_out(lease, workspace, intent)
            case intents.Apply():
                apply.carry_out(lease, workspace, intent)
            case intents.Prepare():
                checkpoint.prepare_workspace(lease, workspace)
            case intents.Checkpoint():
                checkpoint.carry_out(lease, workspace, intent)
            case intents.Look():
                look.carry_out(lease, workspace, intent)
            case intents.Cancel():
                cancel.carry_out(lease, workspace)
            case _:
                assert_never(intent)
