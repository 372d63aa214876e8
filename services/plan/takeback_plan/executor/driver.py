"""Drives one claimed plan until it settles, from nothing but its stored state."""

from __future__ import annotations

import logging
from contextlib import suppress

from takeback.checkpoint.v1.retention_pb2 import ReleasePlanRequest
from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.plan_pb2 import Failure
from takeback_plan import recording
from takeback_plan.domain import state
from takeback_plan.domain.wording import short
from takeback_plan.executor import applying, bisecting, deciding, in_place, outcomes, phases, queueing, taking_back
from takeback_plan.executor.actors import Actor
from takeback_plan.executor.session import Session, StoppingError, SupersededError
from takeback_plan.executor.workspace import NO_PLACE, Space, Workspace
from takeback_plan.store.edit import Edit
from takeback_shared import errors
from takeback_shared.errors import TakebackError
from takeback_shared.faults import fault_point
from takeback_shared.ids import is_id, new_id
from takeback_shared.reasons import Reason
from takeback_shared.rpc.servicer import classify

_MAX_SETBACKS = 3
_MAX_CLOSE_PAUSE_SECONDS = 600
_HALF_RESTORED = "The folder may be partly restored."
log = logging.getLogger(__name__)


class Driver:
    def __init__(self, session: Session, actor: Actor) -> None:
        self._session = session
        self._actor = actor
        self._workspace = Workspace(session)
        self._setbacks = 0
        self._unrecorded: TakebackError | None = None

    def advance(self) -> None:
        """Does the next piece of work. A failure is got past or recorded, and if that fails too, by the next call."""
        if self._unrecorded is None:
            try:
                self._dispatch_past_ended_plan()
                self._setbacks = 0
                return
            except in_place.WaitingError:
                return
            except (SupersededError, StoppingError):
                raise
            except Exception as failure:  # noqa: BLE001
                self._unrecorded = classify(failure)
        self._deal_with(self._unrecorded)
        self._unrecorded = None

    def _deal_with(self, error: TakebackError) -> None:
        self._session.reload()
        if error.reason in NO_PLACE and self._session.has_work:
            with self._session.edit() as edit:
                queueing.wait_for_room(edit)
            return
        self._setbacks += 1
        if not self._session.has_work or (self._setbacks <= _MAX_SETBACKS and self._may_pass(error)):
            return
        if self._session.plan.apply_id:
            outcomes.settle(self._session, error)
        else:
            half_restored = self._may_be_half_restored()
            with self._session.edit() as edit:
                _give_up(edit, error, half_restored=half_restored)
        log.warning("Plan %s: %s", self._session.plan_id, error)

    def _may_be_half_restored(self) -> bool:
        """Whether a failure has come in the middle of restoring a real folder."""
        plan = self._session.plan
        is_restoring = isinstance(plan.work.intent, state.Rollback | state.Correct | state.Cancel)
        return is_restoring and bool(plan.in_place) and self._workspace.may_be_half_restored()

    def _may_pass(self, error: TakebackError) -> bool:
        if self._session.work.closing:
            return False
        return error.reason == Reason.DATABASE_UNAVAILABLE or self._workspace.may_recover_from(error)

    def _dispatch_past_ended_plan(self) -> None:
        """A plan that has ended may still hold its folder, if a crash or a full disk has held up its closing."""
        try:
            self._dispatch()
        except errors.FailedPreconditionError as error:
            if error.reason != Reason.RESOURCE_BUSY or not self._close_if_ended(error.metadata.get("plan", "")):
                raise
            self._session.reload()
            self._dispatch()

    def _close_if_ended(self, plan_id: str) -> bool:
        try:
            other = self._session.store.read(plan_id) if is_id(plan_id) else None
        except errors.NotFoundError:  # The label of someone who uses the sandbox service directly.
            return False
        if other is None or other.view.state not in (plan_pb2.PLAN_STATE_APPLIED, plan_pb2.PLAN_STATE_CANCELLED):
            return False
        space = Space(self._session, plan_id, other.work.replica)
        space.ref.epoch = other.epoch
        with suppress(errors.AbortedError):  # Its own worker has come, with a higher epoch.
            space.close()
        return True

    def _dispatch(self) -> None:
        session, workspace = self._session, self._workspace
        strategizing = session.view.phase == plan_pb2.PHASE_STRATEGIZE
        if session.work.closing:
            self._close()
        elif session.work.intent and not (strategizing and isinstance(session.work.intent, state.Revert)):
            self._fulfil(session.work.intent)
        elif session.work.open_run_id:
            deciding.carry_out(session, workspace)
        elif strategizing:
            phases.strategize(session, workspace, self._actor)
        else:
            phases.proceed(session, workspace, self._actor)

    def _fulfil(self, intent: state.Intent) -> None:
        session, workspace = self._session, self._workspace
        match intent:
            case state.Rollback():
                taking_back.roll_back(session, workspace, intent)
            case state.Correct():
                taking_back.correct(session, workspace, intent)
            case state.Undo():
                taking_back.undo(session, workspace, intent)
            case state.Rebase():
                taking_back.rebase(session, workspace, intent)
            case state.Fork():
                taking_back.fork(session, workspace, intent)
            case state.Revert():
                taking_back.revert(session, workspace, intent)
            case state.Bisect():
                bisecting.bisect(session, workspace, intent)
            case state.Apply():
                applying.apply(session, workspace, intent)
            case state.Prepare():
                self._prepare(intent)
            case state.Cancel():
                self._cancel()

    def _prepare(self, intent: state.Prepare) -> None:
        self._workspace.distrust()
        self._workspace.ready()
        assert intent.fallback is not None
        with self._session.edit() as edit:
            edit.work.intent = None
            edit.return_to(intent.fallback, "The workspace is ready.")

    def _cancel(self) -> None:
        """Gives a folder that was worked on in place its first state back."""
        self._workspace.ready()
        restored = self._workspace.go_to(self._session.work.first_checkpoint_id)
        fault_point("plan.cancel.restored")
        with self._session.edit() as edit:
            edit.mark(edit.work.position.but(checkpoint_id=restored.saved_checkpoint_id), saved=True)
            edit.work.intent, edit.work.question = None, None
            edit.warn(restored.warnings)
            how = f"restored. {' '.join(restored.warnings)}" if restored.warnings else "as it was."
            edit.end(plan_pb2.PLAN_STATE_CANCELLED, f"The plan is cancelled, and its folder is {how}")
        fault_point("plan.cancel.recorded")

    def _close(self) -> None:
        session = self._session
        if session.view.phase != plan_pb2.PHASE_STRATEGIZE or session.work.replica or session.work.first_checkpoint_id:
            release = ReleasePlanRequest(request_id=new_id(), plan_id=session.plan_id)
            # The workspace goes first, which ends a cancelled command. The pins go even if its replica is away.
            try:
                self._workspace.close()
                self._workspace.close_scratch()
            finally:
                self._record_apply()
                session.call(session.downstream.retention.ReleasePlan, release)
        fault_point("plan.close.released")
        with session.edit() as edit:
            edit.work.closing, edit.work.scratch = False, None
        fault_point("plan.close.recorded")

    def _record_apply(self) -> None:
        """It reads the plan's checkpoints, so they stay pinned until it is done, or can never be."""
        try:
            self._session.downstream.record_apply(self._session.view)
        except (errors.NotFoundError, errors.DataLossError) as error:
            with self._session.edit() as edit:
                edit.warn([f"What Apply wrote could not be recorded, so the plan cannot be reverted: {error}"])


def _give_up(edit: Edit, error: TakebackError, *, half_restored: bool) -> None:
    work, intent = edit.work, edit.work.intent
    retry = f"Retry with `takeback plan execute {short(edit.view.plan_id)}`."
    if work.closing:
        # Closing frees space, so a full disk does not make it try less often.
        work.close_failures = 1 if error.reason == Reason.DISK_FULL else work.close_failures + 1
        edit.release(min(2**work.close_failures, _MAX_CLOSE_PAUSE_SECONDS))
    elif isinstance(intent, state.Apply) and error.reason != Reason.PLAN_MOVED:
        outcomes.record_not_written(edit, Failure(reason=error.reason, message=error.message))
    elif half_restored and isinstance(intent, state.Cancel):
        work.dirty = True
        edit.fail(Failure(reason=error.reason, message=f"{error} {_HALF_RESTORED} {retry}"))
    elif half_restored:
        in_place.ask(edit, f"{error} {_HALF_RESTORED}", failure=error)
    elif intent and intent.fallback is not None:
        work.dirty |= isinstance(intent, state.Rollback | state.Correct)
        edit.conclude(error)
        edit.return_to(intent.fallback, error.message)
    elif work.open_run_id:
        record = edit.history.run(work.open_run_id)
        deciding.abandon(edit, record, error.reason, error.message)
        recording.stop(edit, record)
    else:
        edit.fail(Failure(reason=error.reason, message=f"{error} {retry}"))
