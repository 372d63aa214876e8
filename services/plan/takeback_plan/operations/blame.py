"""Names the decision behind each line of a file, a page at a time. `history/blame.py` does the tracing."""

from __future__ import annotations

import threading
from typing import NamedTuple

from cachetools import LRUCache

from takeback.plan.v1.decision_pb2 import Decision
from takeback.plan.v1.history_pb2 import BlamedLine, BlameFileRequest, BlameFileResponse
from takeback_plan.clients import ServiceClients
from takeback_plan.domain.authorship import split_lines
from takeback_plan.domain.records import PlanRecord
from takeback_plan.domain.steps import is_database
from takeback_plan.history.blame import MAX_BLAMED_BYTES, Blame
from takeback_plan.store.plans import PlanStore
from takeback_shared.errors import FailedPreconditionError, NotFoundError
from takeback_shared.ids import short_id, short_name
from takeback_shared.paths import full_path, path_in_message
from takeback_shared.reasons import Reason
from takeback_shared.rpc.paging import decode_token, number_key, page_of, page_size

_FILES_CACHED = 4


class _FileVersion(NamedTuple):
    plan_id: str
    event_number: int
    resource: str
    path: bytes


class _Line(NamedTuple):
    text: bytes
    author: Decision
    """Empty for a line that comes from the resource."""


class BlamePages:
    def __init__(self, store: PlanStore, clients: ServiceClients) -> None:
        self._store = store
        self._clients = clients
        self._lock = threading.Lock()
        self._unfinished: LRUCache[_FileVersion, list[_Line]] = LRUCache(_FILES_CACHED)
        """Files whose further pages are still to be asked for."""

    def page(self, request: BlameFileRequest) -> BlameFileResponse:
        after = decode_token(request.page_token, number_key) or 0
        size = page_size(request.page_size)
        plan = self._store.read(request.plan_id)
        resource, path = self._locate(plan, request.path)
        version = _FileVersion(plan.plan_id, plan.public.last_event_number, resource, path)
        with self._lock:
            lines = self._unfinished.pop(version, None)
        if lines is None:
            lines = self._lines(plan, version, request.path)
        numbered = (
            (number, BlamedLine(number=number, text=text, decision_id=author.decision_id, decision_name=author.name))
            for number, (text, author) in enumerate(lines[after : after + size + 1], after + 1)
        )
        page, token = page_of(numbered, size)
        if token:
            with self._lock:
                self._unfinished[version] = lines
        return BlameFileResponse(path=full_path(resource, path), lines=page, next_page_token=token)

    def _lines(self, plan: PlanRecord, version: _FileVersion, given: bytes) -> list[_Line]:
        with self._store.run_log() as run_log:
            blame = Blame(self._clients, run_log.line_to_head(plan), plan.public.head_checkpoint_id)
        file = blame.lines(version.resource, version.path)
        if file is None:
            raise FailedPreconditionError(
                Reason.NOT_TEXT,
                f"{path_in_message(given)} is not a text file of up to {MAX_BLAMED_BYTES >> 20} MiB. "
                f"See `takeback plan diff {short_id(plan.plan_id)}`.",
            )
        nobody = Decision()
        return [
            _Line(text, record.decision if record else nobody)
            for text, record in zip(split_lines(file.text), file.authors, strict=True)
        ]

    def _locate(self, plan: PlanRecord, given: bytes) -> tuple[str, bytes]:
        """A path starts with its resource's name, which may be left out if the plan has only one with files."""
        resources = self._store.definition(plan.plan_id).resources
        names = [short_name(each.name) for each in resources if not is_database(each)]
        parts = [part for part in given.split(b"/") if part not in (b"", b".")]
        readings = [(name, b"/".join(parts[1:])) for name in names if parts and parts[0].lower() == name.encode()]
        if len(names) == 1:
            readings.append((names[0], b"/".join(parts)))
        head = plan.public.head_checkpoint_id
        for resource, path in readings:
            if head and path and self._clients.entry(head, resource, path).kind:
                return resource, path
        raise NotFoundError(
            Reason.PATH_NOT_FOUND,
            f"Plan {short_id(plan.plan_id)} has no file {path_in_message(given)}. Give it as RESOURCE/PATH.",
        )
