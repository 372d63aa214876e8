"""Carries out an Apply: the plan is what was reviewed, its rules hold, and then it is written, once."""

from __future__ import annotations

from collections.abc import Sequence

from takeback.checkpoint.v1.checkpoint_pb2 import (
    CHECKPOINT_TYPE_MANUAL,
    CHECKPOINT_TYPE_POST_EXECUTE,
    ApplyCheckpointRequest,
    ApplyCheckpointResponse,
)
from takeback.invariant.v1.invariant_pb2 import EffectiveInvariant
from takeback.invariant.v1.verdict_pb2 import CheckInvariantsRequest
from takeback.plan.v1 import history_pb2
from takeback.plan.v1.plan_pb2 import Failure
from takeback.sandbox.v1.resource_pb2 import RESOURCE_KIND_GIT_CHECKOUT
from takeback.sandbox.v1.transfer_pb2 import ApplyOptions
from takeback.sandbox.v1.workspace_pb2 import RunToolRequest
from takeback.type.v1.change_pb2 import Conflict
from takeback.type.v1.step_pb2 import Shell, Step
from takeback_plan.domain.state import Apply
from takeback_plan.domain.steps import is_database
from takeback_plan.domain.wording import conflicts_in_words, one_line, short
from takeback_plan.executor import outcomes
from takeback_plan.executor.markers import relevant_conflicts
from takeback_plan.executor.rules import check_whole_change
from takeback_plan.executor.session import Session
from takeback_plan.executor.workspace import Space, Workspace
from takeback_shared import errors
from takeback_shared.faults import fault_point
from takeback_shared.ids import new_id, short_name
from takeback_shared.reasons import Reason

_MAX_MERGED_CHECKS = 3


class ConstrainedError(Exception):
    """Apply will not write. The failure's message is a phrase, and `remedy` the next step."""

    def __init__(self, failure: Failure, remedy: str, conflicts: Sequence[Conflict] = ()) -> None:
        super().__init__(failure.message)
        self.failure, self.remedy, self.conflicts = failure, remedy, conflicts
        self.leftovers: Sequence[str] = ()
        """What the undo of an earlier try left behind, in words."""


def plan_moved(plan_id: str, checkpoint_id: str) -> errors.AbortedError:
    return errors.AbortedError(
        Reason.PLAN_MOVED,
        f"Cannot apply checkpoint {short(checkpoint_id)}: the plan has moved on. Nothing was written. "
        f"Review it again with `takeback plan diff {short(plan_id)}`.",
    )


def apply(session: Session, workspace: Workspace, intent: Apply) -> None:
    """Takes an Apply one stage further."""
    workspace.ready()
    try:
        if intent.request_id:
            _write(session, workspace, intent)
        elif intent.merged_checks:
            _check_merged(session, workspace, intent)
        else:
            _check_reviewed(session, workspace, intent)
    except ConstrainedError as refusal:
        with session.edit() as edit:
            refusal.failure.message = f"Cannot apply: {refusal}."
            outcomes.record_not_written(edit, refusal.failure, refusal.remedy, refusal.conflicts, refusal.leftovers)


def _check_reviewed(session: Session, workspace: Workspace, intent: Apply) -> None:
    position, options = session.work.position, ApplyOptions.FromString(intent.options)
    reviewed = intent.checkpoint_id or position.checkpoint_id
    present = workspace.snapshot(CHECKPOINT_TYPE_POST_EXECUTE).checkpoint
    same = present.tree_id == session.downstream.tree_of(reviewed)
    with session.edit() as edit:
        edit.reach(present.checkpoint_id)
        if same:
            edit.move(edit.work.position.but(checkpoint_id=reviewed))
    if not same and intent.checkpoint_id:
        raise plan_moved(session.plan_id, reviewed)
    reviewed = session.work.position.checkpoint_id

    blocking = ("marked",) if intent.accept_unmarked_conflicts else ("marked", "unmarked")
    if unresolved := [
        Conflict(resource=each.resource, path=each.path, reason=each.reason)
        for each in relevant_conflicts(
            session.downstream, session.work.position, include_ignored=options.include_ignored
        )
        if each.status in blocking
    ]:
        raise ConstrainedError(
            Failure(
                reason=Reason.UNRESOLVED_CONFLICTS, message=f"a merge left conflicts: {conflicts_in_words(unresolved)}"
            ),
            "Resolve each with a step. For one without markers, --accept-unmarked-conflicts keeps the plan's side.",
            unresolved,
        )
    request = CheckInvariantsRequest(
        from_checkpoint_id=position.base.checkpoint_id,
        to_checkpoint_id=reviewed,
        from_tree_id=position.base.tree_id,
        to_tree_id=present.tree_id,
    )
    _check(session, workspace, session.definition.invariants, request, "the reviewed change")
    if _commands(session) and options.branch:
        # A branch starts at HEAD, which lacks people's uncommitted work even if nothing has moved.
        with session.edit() as edit:
            edit.work.intent = intent.but(merged_checks=1)
        return
    # What commands have checked is what gets written only if the resources are still as the plan found them.
    _prepare_to_write(session, intent, position.base.source_states if _commands(session) else {})


def _check_merged(session: Session, workspace: Workspace, intent: Apply) -> None:
    if intent.merged_checks > _MAX_MERGED_CHECKS:
        failure = Failure(
            reason=Reason.RESOURCE_KEEPS_MOVING, message="the resources changed each time that the checks ran"
        )
        raise ConstrainedError(failure, "Apply again when they are quiet.")
    position, options = session.work.position, ApplyOptions.FromString(intent.options)
    session.report("Merging the plan into a copy of the resources as they are now.")
    with workspace.scratch() as scratch:
        if options.branch:
            _drop_uncommitted_work(session, scratch)
        moved = scratch.snapshot(CHECKPOINT_TYPE_MANUAL, listed=False).checkpoint
        conflicts: Sequence[Conflict] = scratch.merge(
            position.base.checkpoint_id, position.checkpoint_id, mark=True
        ).conflicts
        if conflicts and not options.include_ignored:
            left_out = session.downstream.places(position.base.checkpoint_id, position.checkpoint_id, ignored=True)
            conflicts = [each for each in conflicts if (each.resource, each.path) not in left_out]
        if conflicts:
            raise _conflicting(session, intent, conflicts)
        merged = scratch.snapshot(CHECKPOINT_TYPE_MANUAL, listed=False).checkpoint
        request = CheckInvariantsRequest(
            from_checkpoint_id=moved.checkpoint_id,
            to_checkpoint_id=merged.checkpoint_id,
            from_tree_id=moved.tree_id,
            to_tree_id=merged.tree_id,
        )
        if any(session.downstream.changes(position.checkpoint_id, merged.checkpoint_id)):
            _check(session, scratch, _commands(session), request, "the merged result")
    compared = position.base.source_states
    _prepare_to_write(session, intent, {name: state for name, state in scratch.source_states.items() if compared[name]})


def _drop_uncommitted_work(session: Session, scratch: Space) -> None:
    """Takes a throwaway workspace's checkouts to HEAD. Ignored files stay, as checks need the tools among them."""
    sandbox = session.downstream.workspaces(scratch.ref.replica)
    for resource in session.definition.resources:
        if resource.kind == RESOURCE_KIND_GIT_CHECKOUT:
            name = short_name(resource.name)
            step = Step(resource=name, shell=Shell(command="git reset --quiet --hard && git clean --quiet -fd"))
            ran = session.call(sandbox.RunTool, RunToolRequest(request_id=new_id(), workspace=scratch.ref, step=step))
            if ran.exit_code:
                said = one_line(ran.output.decode(errors="replace"), 160)
                failure = Failure(
                    reason=Reason.CHECK_FAILED, message=f"the rules cannot be run on HEAD of {name} ({said})"
                )
                raise ConstrainedError(failure, "Mend the repository, or leave out --branch.")


def _commands(session: Session) -> list[EffectiveInvariant]:
    return [rule for rule in session.definition.invariants if rule.invariant.HasField("command")]


def _check(
    session: Session, space: Space, rules: Sequence[EffectiveInvariant], request: CheckInvariantsRequest, what: str
) -> None:
    if rules and (failure := check_whole_change(session, space, rules, request, what)):
        failure.message = f"on {what}, {failure.message}"
        raise ConstrainedError(failure, "Mend it with `takeback plan step`, `correct` or `rebase`, then apply again.")


def _prepare_to_write(session: Session, intent: Apply, expected_states: dict[str, str]) -> None:
    fault_point("plan.apply.checked")
    with session.edit() as edit:
        edit.work.intent = intent.but(request_id=new_id(), expected_states=expected_states)
        edit.emit(history_pb2.EVENT_TYPE_PROGRESS, "Writing to the resources.")
    fault_point("plan.apply.intended")


def _write(session: Session, workspace: Workspace, intent: Apply) -> None:
    try:
        response = _send(session, workspace, intent)
    except errors.FailedPreconditionError as error:
        if error.reason != Reason.APPLY_WITHDRAWN:
            raise
        # The sandbox service has called it not written, and whoever heard that died before recording it.
        _prepare_to_write(session, intent, intent.expected_states)
        return
    fault_point("plan.apply.answered")
    if response.conflicts:
        refusal = _conflicting(session, intent, response.conflicts)
        refusal.leftovers = response.warnings
        raise refusal
    with session.edit() as edit:
        if response.HasField("receipt"):
            outcomes.record_written(edit, response.receipt)
        else:
            edit.warn(response.warnings)
            edit.work.intent = intent.but(request_id="", merged_checks=intent.merged_checks + 1)
    fault_point("plan.apply.recorded")


def _send(session: Session, workspace: Workspace, intent: Apply) -> ApplyCheckpointResponse:
    options, view = ApplyOptions.FromString(intent.options), session.view
    options.applied_by = intent.by
    options.expected_states.update(intent.expected_states)
    subject = one_line(view.prompt or view.action, 72) or "Apply a Takeback plan"
    options.commit_message = options.commit_message or f"{subject}\n\nTakeback-Plan: {view.plan_id}\n"
    request = ApplyCheckpointRequest(
        request_id=intent.request_id,
        workspace=workspace.ref,
        base_checkpoint_id=view.base_checkpoint_id,
        checkpoint_id=view.head_checkpoint_id,
        options=options,
    )
    return session.call(session.downstream.checkpoints.ApplyCheckpoint, request)


def _conflicting(session: Session, intent: Apply, conflicts: Sequence[Conflict]) -> ConstrainedError:
    rebase = f"`takeback plan rebase {short(session.plan_id)}`"
    databases = {short_name(each.name) for each in session.definition.resources if is_database(each)}
    if any(conflict.resource in databases for conflict in conflicts):
        remedy = "Mend the data, or run the statement again on today's with `takeback plan correct --mode revert`."
    elif session.plan.in_place or not any(conflict.path for conflict in conflicts):
        # The first cannot be rebased, and in the second the branch's name is taken.
        remedy = "Mend that, then apply again."
    elif ApplyOptions.FromString(intent.options).branch:
        remedy = f"A branch starts at HEAD: commit what the plan builds on, or bring newer commits in with {rebase}."
    else:
        remedy = f"Mend the resource, or bring its changes in with {rebase}."
    return ConstrainedError(
        Failure(reason=Reason.APPLY_CONFLICT, message=conflicts_in_words(conflicts)), remedy, conflicts
    )
