"""Captures, restores and merges across all of a workspace's sandboxes."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from takeback.sandbox.v1 import transfer_pb2 as pb
from takeback.type.v1 import change_pb2 as types
from takeback_sandbox.files import walk
from takeback_sandbox.files.syncing import sync_changes
from takeback_sandbox.files.writing import clear_the_way
from takeback_sandbox.git.remote import Remote
from takeback_sandbox.locations import check_folder
from takeback_sandbox.machine import Machine
from takeback_sandbox.model import FILE, Conflict, Listing
from takeback_sandbox.spool import Spool
from takeback_sandbox.tools import require_restored
from takeback_sandbox.workspace import Member, Sandboxes
from takeback_shared.db.idempotency import request_id_of
from takeback_shared.errors import AbortedError, InvalidArgumentError
from takeback_shared.faults import fault_point
from takeback_shared.reasons import Reason

# More entries than this are streamed, by ListEntries.
ENTRIES_A_MESSAGE = 2000
_MOST_LISTED = 1000
_MERGE_PREFIX = "merge "


def capture(sandboxes: Sandboxes, request: pb.CaptureRequest) -> pb.CaptureResponse:
    response = pb.CaptureResponse()
    for name, sandbox in sandboxes.all.items():
        found = sandbox.capture(request.since_tokens.get(name, ""), request.thorough)
        fresh = pb.BASIS_SOURCE_STATE if found.source_state else pb.BASIS_NOTHING
        omitted = len(found.entries) > ENTRIES_A_MESSAGE
        response.sandboxes.add(
            resource=name,
            layout=types.LAYOUT_FILES if name in sandboxes.files else types.LAYOUT_STATEMENTS,
            token=found.token,
            basis=pb.BASIS_TOKEN if found.incremental else pb.BASIS_NOTHING if omitted else fresh,
            source_state="" if omitted else found.source_state,
            entries=() if omitted else path_entries(found.entries),
            entries_omitted=omitted,
            hidden_paths=found.hidden,
            ignore_rules=found.ignore_rules,
            skipped_paths=found.skipped,
            has_times=name in sandboxes.files,
        )
    if any(sandbox.excluded_paths for sandbox in sandboxes.files.values()):
        walk.wait_until(time.time_ns())  # Or what was written just now would count as written afterwards.
    response.capture_time_ns = walk.file_clock()
    return response


def restore(sandboxes: Sandboxes, header: pb.RestoreHeader, spool: Spool) -> pb.RestoreResponse:
    """Every sandbox agrees before any writes."""
    for name in spool.changes:
        sandboxes.named(name)
    writes = {}
    for name, sandbox in sandboxes.all.items():
        if name in header.kept_resources:
            continue
        incoming = replace(spool.incoming(name), capture_time=header.capture_time_ns)
        writes[name] = sandbox.prepare_restore(header.tokens.get(name, ""), incoming)
    with _writing(sandboxes):
        for name, sandbox in sandboxes.files.items():
            if sandbox.mount.scope.exclude and not sandbox.mount.in_place:  # Here only steps have made such paths.
                clear_the_way(sandbox.mount.folder, spool.changes.get(name, []))
        restored = {name: write() for name, write in writes.items()}
        for name, sandbox in sandboxes.files.items():
            if sandbox.mount.in_place:  # Any other sandbox is a cache, but after a cancel nothing restores this again.
                sync_changes(sandbox.mount.folder, spool.changes.get(name, []))
    response = pb.RestoreResponse(tokens=restored)
    for name, sandbox in sandboxes.files.items():
        if sandbox.originals and name in writes:
            response.warnings.extend(sandbox.originals.losses())
    return response


def merge(sandboxes: Sandboxes, header: pb.MergeHeader, spool: Spool) -> pb.MergeResponse:
    """Merging twice is not merging once: conflict markers would nest, and a clean merge may repeat lines."""
    request_id = request_id_of(header)
    if request_id in sandboxes.last_merge:
        return sandboxes.last_merge[request_id]
    if _MERGE_PREFIX + request_id in sandboxes.started:
        raise AbortedError(
            Reason.OUTCOME_UNKNOWN,
            "This merge was started before, and its result is lost. Restore a checkpoint, then go on.",
        )
    response = _merge_once(sandboxes, header, spool)
    if request_id:
        sandboxes.last_merge = {request_id: response}
    return response


def _merge_once(sandboxes: Sandboxes, header: pb.MergeHeader, spool: Spool) -> pb.MergeResponse:
    require_restored(sandboxes)
    merges = {
        name: sandboxes.named(name).prepare_merge(spool.incoming(name), header.mark_conflicts)
        for name in sorted(spool.changes.keys() | spool.times.keys())
    }
    conflicts = {name: merge.conflicts for name, merge in merges.items()}
    count = sum(map(len, conflicts.values()))
    if not header.dry_run and (header.mark_conflicts or not count):
        if header.request_id:
            sandboxes.note_start(_MERGE_PREFIX + header.request_id)
        with _writing(sandboxes):
            for prepared in merges.values():
                prepared.write()
    changed = [name.encode() + b"/" + path for name, merge in merges.items() for path in merge.paths]
    spared = [name.encode() + b"/" + path for name, merge in merges.items() for path in sorted(merge.spared)]
    return pb.MergeResponse(
        conflicts=conflict_messages(conflicts),
        conflict_count=count,
        changed_paths=changed[:_MOST_LISTED],
        changed_path_count=len(changed),
        kept_ignored_paths=spared[:_MOST_LISTED],
    )


def real_listing(machine: Machine, member: Member) -> Listing:
    """What the real resource holds now. Only the files that changed since it was last looked at are read."""
    source = member.source
    if source.is_database:
        raise InvalidArgumentError(Reason.INVALID_RESOURCE, f"{source.name} is a database, and has no files to list.")
    with ExitStack() as held:
        real = Path(source.location)
        if source.is_folder:
            check_folder(real)
            held.enter_context(machine.sqlite_guard.using([real]))
        shelf = held.enter_context(machine.cache.shelf(source.location, source.scope(member.strategy)))
        if source.is_url:
            real = Remote(source.location).update(shelf.folder / "checkout", machine)
        return shelf.survey(real).listing()


def path_entries(listing: Listing) -> Iterator[pb.PathEntry]:
    for path, entry, modify_time in listing:
        item = pb.PathEntry(path=path, modify_time_ns=modify_time)
        if entry is not None:
            message = item.entry
            message.kind, message.mode, message.size = types.EntryKind.ValueType(entry.kind), entry.mode, entry.size
            if entry.kind == FILE:
                message.content_id = entry.data
            else:
                message.link_target = entry.data
        yield item


def conflict_messages(conflicts: Mapping[str, list[Conflict]]) -> list[types.Conflict]:
    flat = [(name, conflict) for name, found in sorted(conflicts.items()) for conflict in found][:_MOST_LISTED]
    return [types.Conflict(resource=name, path=path, reason=reason) for name, (path, reason) in flat]


@contextmanager
def _writing(sandboxes: Sandboxes) -> Iterator[None]:
    """The mark stays after a failure or a crash, so that no tool runs on a mixture of two states."""
    if any(sandbox.mount.has_inner_mounts() for sandbox in sandboxes.files.values()):
        sandboxes.runner.close()  # The waiting cell's mounts are placed for the folders as they are now.
    sandboxes.restore_pending = True
    yield
    fault_point("sandbox.write.finished")
    sandboxes.restore_pending = False
