"""What `plan diff` and `plan report` show beside the diff: notices, undone decisions and each path's authors."""

from __future__ import annotations

from collections.abc import Iterator

from takeback.plan.v1.history_pb2 import (
    Event,
    GetReviewRequest,
    GetReviewResponse,
    ListAuthorsRequest,
    ListAuthorsResponse,
)
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.correction_checks import undos_in_force
from takeback_plan.domain.intents import Prepare
from takeback_plan.domain.review import apply_preview, review_notices
from takeback_plan.domain.status import Command, allows
from takeback_plan.domain.transitions import commands
from takeback_plan.history.blame import Blame
from takeback_plan.runtime.call import Call
from takeback_plan.runtime.dispatcher import CommandDispatcher
from takeback_plan.store.plans import PlanStore
from takeback_plan.store.transaction import PlanTransaction
from takeback_shared.errors import AbortedError
from takeback_shared.ids import short_id
from takeback_shared.reasons import Reason

_AUTHORS_MESSAGE_BYTES = 64 << 10


def review(dispatcher: CommandDispatcher, call: Call, request: GetReviewRequest) -> GetReviewResponse:
    store = dispatcher.store
    plan = store.read(request.plan_id)
    if plan.may_change_between_steps:
        _catch_up_with_processes(dispatcher, call, plan.plan_id)
        plan = store.read(plan.plan_id)
    preview = apply_preview(plan.public, store.definition(plan.plan_id).resources, branch=request.branch)
    with store.run_log() as run_log:
        line = run_log.line_to_head(plan)
        # In a real folder, even a run that was taken back can have left its mark.
        runs = run_log.every_run(plan.plan_id) if plan.in_place else line
    undone_by = {target: undo.decision_id for target, undo in undos_in_force(line).items()}
    notices = review_notices(runs, undone_by, preview.in_place_resources)
    return GetReviewResponse(plan=plan.public, preview=preview, notices=notices, undone_by=undone_by)


def authors(store: PlanStore, clients: ServiceClients, request: ListAuthorsRequest) -> Iterator[ListAuthorsResponse]:
    plan = store.read(request.plan_id)
    head = plan.public.head_checkpoint_id
    if request.expected_head not in ("", head):
        raise AbortedError(
            Reason.PLAN_MOVED, f"Plan {short_id(plan.plan_id)} moved on while it was read. Review it again."
        )
    if not head:
        return
    with store.run_log() as run_log:
        blame = Blame(clients, run_log.line_to_head(plan), head)
    response = ListAuthorsResponse()
    size = 0
    for path in blame.authors(plan.public.base_checkpoint_id, include_ignored=request.include_ignored):
        response.paths.append(path)
        size += path.ByteSize()
        if size > _AUTHORS_MESSAGE_BYTES:
            yield response
            response = ListAuthorsResponse()
            size = 0
    yield response


def _catch_up_with_processes(dispatcher: CommandDispatcher, call: Call, plan_id: str) -> None:
    """A review shows what Apply would write, and so must include what processes have changed since the last step."""

    def change(tx: PlanTransaction) -> Event | None:
        if not allows(tx.plan, Command.CHECKPOINT):
            return None
        return commands.start_intent(tx.plan, Prepare(), "Looking for what its processes have changed.")

    accepted = dispatcher.accept(call, plan_id, change)
    if accepted.changed_the_plan:
        dispatcher.wait_for_result(call, accepted)
