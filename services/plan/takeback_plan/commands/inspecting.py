"""Reads that take more than a query: watching a plan, reviewing it, and blaming a file."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from takeback.plan.v1.decision_pb2 import Decision
from takeback.plan.v1.history_pb2 import (
    BlamedLine,
    BlameFileRequest,
    BlameFileResponse,
    Event,
    GetReviewRequest,
    GetReviewResponse,
    ListAuthorsRequest,
    ListAuthorsResponse,
    WatchPlanRequest,
)
from takeback.plan.v1.plan_pb2 import PLAN_STATE_APPLIED, PLAN_STATE_CANCELLED, Plan
from takeback_plan.blame import MAX_BLAMED_BYTES, Blame
from takeback_plan.commands.desk import POLL_SECONDS, stopping_error
from takeback_plan.domain.authorship import split_lines
from takeback_plan.domain.corrections import undos_in_force
from takeback_plan.domain.review import apply_preview, review_notices
from takeback_plan.domain.state import PlanRecord, RunRecord
from takeback_plan.domain.steps import is_database
from takeback_plan.domain.wording import full_path, short
from takeback_plan.downstream import Downstream
from takeback_plan.signals import Signals
from takeback_plan.store.plans import PlanStore
from takeback_shared.errors import AbortedError, FailedPreconditionError, NotFoundError
from takeback_shared.ids import short_name
from takeback_shared.paths import path_in_message
from takeback_shared.reasons import Reason
from takeback_shared.rpc.paging import DEFAULT_PAGE_SIZE, decode_token, number_key, page_of, page_size

_AUTHORS_MESSAGE_BYTES = 64 << 10
_BLAMES_KEPT = 4
_Lines = list[tuple[bytes, Decision]]


class Inspecting:
    def __init__(self, store: PlanStore, downstream: Downstream, signals: Signals) -> None:
        self._store = store
        self._downstream = downstream
        self._signals = signals
        # Files whose further pages are still to be asked for. It is replaced, never changed, so it needs no lock.
        self._blamed: dict[tuple[str, int, str, bytes], _Lines] = {}

    def watch(self, request: WatchPlanRequest, is_active: Callable[[], bool]) -> Iterator[Event]:
        plan_id, seen = self._store.read(request.plan_id).view.plan_id, request.after_number
        with self._signals.waiting(plan_id, every_change=True) as woken:
            while is_active():
                woken.clear()
                plan = self._store.read(plan_id)
                while seen < plan.view.last_event_number:
                    events, _ = self._store.events(plan_id, seen, DEFAULT_PAGE_SIZE)
                    yield from events
                    seen = events[-1].number
                final = plan.view.state in (PLAN_STATE_APPLIED, PLAN_STATE_CANCELLED)
                if plan.settled and (final or request.until_settled):
                    return
                if self._signals.stopping.is_set():
                    raise stopping_error()
                woken.wait(POLL_SECONDS)

    def blame(self, request: BlameFileRequest) -> BlameFileResponse:
        after, size = decode_token(request.page_token, number_key) or 0, page_size(request.page_size)
        plan = self._store.read(request.plan_id)
        resource, path = self._locate(plan.view, request.path)
        key = plan.view.plan_id, plan.view.last_event_number, resource, path
        lines = (after and self._blamed.get(key)) or self._lines(plan, resource, path)
        if lines is None:
            raise FailedPreconditionError(
                Reason.NOT_TEXT,
                f"{path_in_message(request.path)} is not a text file of up to {MAX_BLAMED_BYTES >> 20} MiB. "
                f"See `takeback plan diff {short(plan.view.plan_id)}`.",
            )
        numbered = (
            (number, BlamedLine(number=number, text=text, decision_id=author.decision_id, decision_name=author.name))
            for number, (text, author) in enumerate(lines[after : after + size + 1], after + 1)
        )
        page, token = page_of(numbered, size)
        others = [item for item in self._blamed.items() if item[0] != key][1 - _BLAMES_KEPT :]
        self._blamed = dict([*others, (key, lines)] if token else others)
        return BlameFileResponse(path=full_path(resource, path), lines=page, next_page_token=token)

    def review(self, request: GetReviewRequest) -> GetReviewResponse:
        plan = self._store.read(request.plan_id)
        view = plan.view
        preview = apply_preview(view, self._store.definition(view.plan_id).resources, branch=request.branch)
        runs = self._line(plan)
        undone_by = {target: undo.run.decision_id for target, undo in undos_in_force(runs).items()}
        if plan.in_place:
            with self._store.history() as history:
                runs = history.every_run(view.plan_id)
        notices = review_notices(runs, undone_by, preview.in_place_resources)
        return GetReviewResponse(plan=view, preview=preview, notices=notices, undone_by=undone_by)

    def authors(self, request: ListAuthorsRequest) -> Iterator[ListAuthorsResponse]:
        plan = self._store.read(request.plan_id)
        view = plan.view
        if request.expected_head not in ("", view.head_checkpoint_id):
            raise AbortedError(
                Reason.PLAN_MOVED, f"Plan {short(view.plan_id)} moved on while it was read. Review it again."
            )
        if not view.head_checkpoint_id:
            return
        blame = Blame(self._downstream, self._line(plan), view.head_checkpoint_id)
        response, size = ListAuthorsResponse(), 0
        for path in blame.authors(view.base_checkpoint_id, include_ignored=request.include_ignored):
            response.paths.append(path)
            size += path.ByteSize()
            if size > _AUTHORS_MESSAGE_BYTES:
                yield response
                response, size = ListAuthorsResponse(), 0
        yield response

    def _line(self, plan: PlanRecord) -> list[RunRecord]:
        with self._store.history() as history:
            return [each for each in history.line(plan.view.plan_id) if each.depth <= plan.work.position.depth]

    def _lines(self, plan: PlanRecord, resource: str, path: bytes) -> _Lines | None:
        """None unless the file is text that can be blamed."""
        file = Blame(self._downstream, self._line(plan), plan.view.head_checkpoint_id).lines(resource, path)
        if file is None:
            return None
        nobody = Decision()
        authors = [record.decision if record else nobody for record in file.authors]
        return list(zip(split_lines(file.text), authors, strict=True))

    def _locate(self, plan: Plan, given: bytes) -> tuple[str, bytes]:
        names = [
            short_name(each.name) for each in self._store.definition(plan.plan_id).resources if not is_database(each)
        ]
        parts = [part for part in given.split(b"/") if part not in (b"", b".")]
        readings = [(name, b"/".join(parts[1:])) for name in names if parts and parts[0].lower() == name.encode()]
        if len(names) == 1:
            readings.append((names[0], b"/".join(parts)))
        for resource, path in readings if plan.head_checkpoint_id else ():
            if path and self._downstream.entry(plan.head_checkpoint_id, resource, path).kind:
                return resource, path
        raise NotFoundError(
            Reason.PATH_NOT_FOUND,
            f"Plan {short(plan.plan_id)} has no file {path_in_message(given)}. Give it as RESOURCE/PATH.",
        )
