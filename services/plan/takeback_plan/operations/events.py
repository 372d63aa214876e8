"""Streams the events of all plans that the caller may see."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

from takeback.plan.v1.history_pb2 import StreamEventsRequest, StreamEventsResponse
from takeback_plan.runtime.notifier import PlanNotifier, stopping_error
from takeback_plan.store.event_stream import POLL_SECONDS, Cursor, EventStream, Page
from takeback_shared.auth.principal import Namespaces
from takeback_shared.errors import InvalidArgumentError
from takeback_shared.reasons import Reason

# A follower who is sent no events must still get newer cursors, or pruning would overtake the one that it keeps.
PROGRESS_SECONDS = 10.0


def stream_events(
    stream: EventStream,
    notifier: PlanNotifier,
    request: StreamEventsRequest,
    allowed: Namespaces,
    is_active: Callable[[], bool],
) -> Iterator[StreamEventsResponse]:
    cursor = _first_cursor(stream, request)
    yield StreamEventsResponse(cursor=str(cursor))
    sent = cursor
    next_progress = time.monotonic() + PROGRESS_SECONDS
    has_more = True
    while is_active():
        page = stream.page(cursor, allowed) if has_more else Page([], cursor, is_last=True)
        for each in page.events:
            if not request.types or each.event.type in request.types:
                yield StreamEventsResponse(cursor=str(each.cursor), event=each.event, namespace=each.namespace)
                sent = each.cursor
        cursor = page.end
        is_done = page.is_last and not request.follow
        if sent.position < cursor.position and (is_done or time.monotonic() >= next_progress):
            yield StreamEventsResponse(cursor=str(cursor))
            sent = cursor
            next_progress = time.monotonic() + PROGRESS_SECONDS
        if is_done:
            return
        if notifier.stopping.wait(POLL_SECONDS if page.is_last else 0):
            raise stopping_error()
        has_more = not page.is_last or stream.polled_end() > cursor.position


def _first_cursor(stream: EventStream, request: StreamEventsRequest) -> Cursor:
    if request.after and request.from_now:
        raise InvalidArgumentError(Reason.INVALID_CURSOR, "`after` and `from_now` both say where to start. Give one.")
    given = stream.checked(Cursor.parse(request.after)) if request.after else None
    stream.catch_up()
    if given is not None:
        return given
    return stream.end() if request.from_now else stream.start()
