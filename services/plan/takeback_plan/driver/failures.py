"""What follows when a piece of a plan's work fails: another try, a place in the queue, or a record of the failure."""

from __future__ import annotations

import logging

from takeback.plan.v1.plan_pb2 import Failure
from takeback_plan.domain.intents import Apply, Cancel, RestoringIntent
from takeback_plan.domain.records import PlanDraft
from takeback_plan.domain.transitions import applying, commands, decisions, folder_question, lifecycle, placement
from takeback_plan.history import runs
from takeback_plan.operations import apply
from takeback_plan.runtime import capacity
from takeback_plan.runtime.lease import PlanLease
from takeback_plan.runtime.workspace.client import NO_PLACE
from takeback_plan.runtime.workspace.plan_workspace import PlanWorkspace
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import TakebackError, error_for
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason

_MAX_RETRIES = 3
# These leave a plan as it was before Apply was asked for, and not constrained.
_FAULTS_OF_THE_REQUEST = (Reason.PLAN_MOVED, Reason.PATH_NOT_CHANGED, Reason.INVALID_SELECTION)
log = logging.getLogger(__name__)


class FailureHandler:
    def __init__(self, lease: PlanLease, workspace: PlanWorkspace) -> None:
        self._lease = lease
        self._workspace = workspace
        self._failures_in_a_row = 0

    def note_success(self) -> None:
        self._failures_in_a_row = 0

    def handle(self, error: TakebackError) -> None:
        """If this leaves the plan as it is, the same work is tried again."""
        lease = self._lease
        lease.reload()
        if not lease.has_work:
            return
        if error.reason in NO_PLACE:
            capacity.join_queue(lease)
            return
        self._failures_in_a_row += 1
        if self._failures_in_a_row <= _MAX_RETRIES and self._may_pass(error):
            return
        if lease.plan.apply_id:
            apply.settle_after_failure(lease, error)
        elif self._has_half_restored_a_folder():
            with lease.transaction() as tx:
                _record_half_restored(tx.plan, error)
        else:
            with lease.transaction() as tx:
                _record_failure(tx, error)
        log.warning("Plan %s: %s", lease.plan_id, error)

    def _may_pass(self, error: TakebackError) -> bool:
        if self._lease.plan.executor.closing:
            return False
        return error.reason == Reason.DATABASE_UNAVAILABLE or self._workspace.may_recover_from(error)

    def _has_half_restored_a_folder(self) -> bool:
        was_restoring = isinstance(self._lease.plan.executor.intent, RestoringIntent)
        return was_restoring and self._workspace.may_have_half_restored_a_real_folder()


def _record_failure(tx: PlanTransaction, error: TakebackError) -> None:
    plan = tx.plan
    intent = plan.executor.intent
    if plan.executor.closing:
        lifecycle.postpone_closing(plan, disk_full=error.reason == Reason.DISK_FULL)
    elif isinstance(intent, Apply) and error.reason not in _FAULTS_OF_THE_REQUEST:
        applying.record_not_written(plan, Failure(reason=error.reason, message=error.message))
    elif intent and intent.status_on_failure is not None:
        commands.fail_intent(plan, error)
    elif plan.executor.open_run_id:
        record = tx.run_log.run(plan.executor.open_run_id)
        runs.abandon_run(tx, record, error.reason, error.message)
        decisions.fail_at_run(plan, record)
    else:
        _fail_until_executed(plan, error.reason, error.message)


def _record_half_restored(plan: PlanDraft, error: TakebackError) -> None:
    cause = f"{error} The folder may be partly restored."
    if isinstance(plan.executor.intent, Cancel):
        placement.mark_dirty(plan)
        _fail_until_executed(plan, error.reason, cause)
    else:
        question = error_for(error.code, error.reason, folder_question.with_choices(plan, cause))
        folder_question.ask(plan, question, found_checkpoint_id="")


def _fail_until_executed(plan: PlanDraft, reason: str, cause: str) -> None:
    message = f"{cause} Retry with `takeback plan execute {short_id(plan.plan_id)}`."
    lifecycle.fail(plan, Failure(reason=reason, message=message))
