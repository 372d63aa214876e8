"""Keeps a plan from restoring a real folder unasked.

After an interruption nothing tells a person's edits from half a step, half a restore, or writes that a power cut lost.
So where the folder is not as recorded, the plan waits, and a person keeps it or takes it back.
"""

from __future__ import annotations

from takeback.plan.v1 import plan_pb2
from takeback.plan.v1.action_pb2 import ACTOR_TYPE_EXTERNAL
from takeback.plan.v1.decision_pb2 import RUN_STATUS_FAILED, RUN_STATUS_INTERRUPTED
from takeback.plan.v1.history_pb2 import Event
from takeback.plan.v1.plan_pb2 import Failure, Plan, WaitingFor
from takeback.type.v1.change_pb2 import ENTRY_KIND_FILE, ENTRY_KIND_SYMLINK, Change
from takeback_plan import recording
from takeback_plan.domain.state import Apply, Cancel, FolderQuestion, Prepare
from takeback_plan.domain.wording import full_path, named, short
from takeback_plan.executor.session import Session
from takeback_plan.store.edit import Edit
from takeback_shared.errors import FailedPreconditionError, TakebackError, error_for
from takeback_shared.paths import is_draft, paths_in_message
from takeback_shared.reasons import Reason


class WaitingError(Exception):
    """The plan has begun to wait for a person, and the work in hand is not to go on."""


def compare(session: Session, found_checkpoint_id: str) -> None:
    """Lets the plan go on if the folder is as recorded, or if a person has said to keep it."""
    changed = sorted(map(_name, _changes(session, session.work.position.checkpoint_id, found_checkpoint_id)))
    with session.edit() as edit:
        question = edit.work.question
        if not changed or (question and question.keep):
            if changed:
                edit.reach(found_checkpoint_id)
            edit.work.dirty, edit.work.question = False, None
            return
        cause = f"The plan was interrupted, and its folder has changed since: {paths_in_message(changed)}."
        run = edit.history.run(edit.work.open_run_id) if edit.work.open_run_id else None
        if run and run.notes.interruptions:
            cause = (
                f"Step {named(run.decision)} was cut short, and these changes may be its own or a person's: "
                f"{paths_in_message(changed)}."
            )
        ask(edit, f"{cause} They were left as they are.", found_checkpoint_id)
    raise WaitingError


def protect_later_edits(session: Session, found_checkpoint_id: str, target_checkpoint_id: str) -> None:
    """Lets a restore that was cut short finish, unless the folder holds something new since it was asked for."""
    work = session.work
    known = [work.position.checkpoint_id, target_checkpoint_id]
    if work.question and work.question.found_checkpoint_id:
        known.append(work.question.found_checkpoint_id)
    differing = [
        {_name(change) for change in _changes(session, checkpoint_id, found_checkpoint_id) if _may_be_work(change)}
        for checkpoint_id in known
    ]
    if new := set.intersection(*differing):
        with session.edit() as edit:
            cause = (
                "Restoring the folder was cut short, so part of it may be restored. It was not finished, because "
                f"that would take back edits that may have come since: {paths_in_message(sorted(new))}."
            )
            ask(edit, cause, found_checkpoint_id)
        raise WaitingError


def ask(edit: Edit, cause: str, found_checkpoint_id: str = "", failure: TakebackError | None = None) -> None:
    """Has the plan wait. A command in hand ends with an error, of the kind of `failure` if there is one."""
    work, intent = edit.work, edit.work.intent
    plan, recorded = short(edit.view.plan_id), short(work.position.checkpoint_id)
    message = (
        f"{cause} Keep the folder as it is and go on with `takeback plan execute {plan}`, or restore it with "
        f"`takeback plan rollback {plan} {recorded}` or `takeback plan cancel {plan}`."
    )
    status = None
    if isinstance(intent, Cancel):
        work.intent, status = None, _at_rest(edit)
    elif intent and intent.fallback is not None:
        if failure is None:
            edit.conclude(FailedPreconditionError(Reason.FOLDER_CHANGED, message))
        else:
            edit.conclude(error_for(failure.code, failure.reason, message))
        edit.view.phase = Plan.FromString(intent.fallback).phase
        status = work.question.status if work.question else intent.fallback
    elif isinstance(intent, Apply):
        work.intent = intent.but(merged_checks=0)  # What is kept has not been checked.
    elif work.open_run_id and work.interlude is not None:
        status, work.interlude = work.interlude, None
        _end_added_run(edit, message)
    if found_checkpoint_id:
        edit.mark(work.position.but(checkpoint_id=found_checkpoint_id), saved=True)
    work.dirty = True
    work.question = FolderQuestion(found_checkpoint_id=found_checkpoint_id, status=status)
    edit.wait(plan_pb2.WAIT_REASON_FOLDER_CHANGED, message)
    edit.view.waiting_for.message = message


def keep(edit: Edit) -> Event:
    """A person's answer: the folder as it is now becomes the plan's state."""
    question = edit.work.question
    assert question is not None
    question.keep = True
    ticket = edit.start(f"{edit.by} keeps the folder as it is.")
    if question.status is not None:
        edit.work.intent = Prepare(number=ticket.number, by=edit.by, fallback=question.status)
    return ticket


def _end_added_run(edit: Edit, message: str) -> None:
    """Whoever added it waits for its result. An actor's own run stays open, and goes on with the plan."""
    record = edit.history.run(edit.work.open_run_id)
    was_cut_short = bool(record.notes.interruptions)
    said = message if was_cut_short else f"Step {named(record.decision)} did not run. {message}"
    record.run.error.CopyFrom(Failure(reason=Reason.FOLDER_CHANGED, message=said))
    recording.finish(edit, record, RUN_STATUS_INTERRUPTED if was_cut_short else RUN_STATUS_FAILED)


def _at_rest(edit: Edit) -> bytes:
    """The status of a plan that someone began to cancel. It must not set off on its own again."""
    is_external = edit.view.actor == ACTOR_TYPE_EXTERNAL
    waiting_for = WaitingFor(reason=plan_pb2.WAIT_REASON_INPUT if is_external else plan_pb2.WAIT_REASON_ROLLED_BACK)
    edit.align_phase()
    return Plan(phase=edit.view.phase, state=plan_pb2.PLAN_STATE_WAITING, waiting_for=waiting_for).SerializeToString()


def _changes(session: Session, before: str, after: str) -> list[Change]:
    in_place = session.plan.in_place
    return [change for change in session.downstream.changes(before, after) if change.resource in in_place]


def _may_be_work(change: Change) -> bool:
    """Half a restore leaves drafts, gaps and folders with other modes, and restoring those loses nothing."""
    return change.new_entry.kind in (ENTRY_KIND_FILE, ENTRY_KIND_SYMLINK) and not is_draft(change.path)


def _name(change: Change) -> bytes:
    return full_path(change.resource, change.path)
