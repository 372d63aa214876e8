"""Captures, restores and merges across all of a workspace's sandboxes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from takeback.sandbox.v1 import transfer_pb2 as pb
from takeback.type.v1 import change_pb2 as types
from takeback_sandbox.entries import FILE, Listing
from takeback_sandbox.files.clock import file_clock, next_tick, wait_until
from takeback_sandbox.files.folder import Folder
from takeback_sandbox.files.times import new_times_for, wait_out_bytecode
from takeback_sandbox.sandbox import Capture, Sandbox
from takeback_sandbox.strategies.common.real_files import RealFiles
from takeback_sandbox.workspaces.messages import MOST_LISTED, conflict_messages, path_entries
from takeback_sandbox.workspaces.open_workspace import OpenWorkspace
from takeback_sandbox.workspaces.spool import Spool
from takeback_shared.contracts.programs import CONVERSATION
from takeback_shared.db.idempotency import request_id_of
from takeback_shared.errors import AbortedError, InvalidArgumentError
from takeback_shared.faults import fault_point
from takeback_shared.paths import full_path
from takeback_shared.reasons import Reason

# More entries than this are streamed, by ListEntries.
ENTRIES_A_MESSAGE = 2000
_MOST_SENT_ALONG = 32
_MOST_BYTES_SENT_ALONG = 256 << 10
_MERGE_PREFIX = "merge "


def capture(workspace: OpenWorkspace, request: pb.CaptureRequest) -> pb.CaptureResponse:
    response = pb.CaptureResponse(sandboxes=[_captured(workspace, name, request) for name in workspace.sandboxes])
    if workspace.is_live:
        response.conversation.CopyFrom(_captured(workspace, CONVERSATION, request))
    if any(sandbox.excluded_paths for sandbox in workspace.files.values()):
        next_tick()  # Or what was written just now would count as written afterwards.
    response.capture_time_ns = file_clock()
    return response


def _captured(workspace: OpenWorkspace, name: str, request: pb.CaptureRequest) -> pb.CapturedSandbox:
    sandbox = workspace.sandbox_of(name)
    found = sandbox.capture(request.since_tokens.get(name, ""), request.thorough)
    omitted = len(found.entries) > ENTRIES_A_MESSAGE
    has_files = name not in workspace.databases
    return pb.CapturedSandbox(
        resource=name,
        layout=types.LAYOUT_FILES if has_files else types.LAYOUT_STATEMENTS,
        token=found.token,
        basis=_basis(found, omitted),
        source_state="" if omitted else found.source_state,
        entries=() if omitted else path_entries(found.entries),
        entries_omitted=omitted,
        hidden_paths=found.hidden,
        ignore_rules=found.ignore_rules,
        skipped_paths=found.skipped,
        has_times=has_files,
        contents=_small_contents(sandbox, found),
    )


def _small_contents(sandbox: Sandbox, found: Capture) -> Iterator[types.ContentPiece]:
    if not found.incremental or len(found.entries) > _MOST_SENT_ALONG:
        return
    sizes = {path: entry.size for path, entry, _ in found.entries if entry and entry.kind == FILE}
    if not sizes or sum(sizes.values()) > _MOST_BYTES_SENT_ALONG:
        return
    for entry, data in sandbox.read(sizes):
        assert isinstance(data, bytes), "these are small"
        yield types.ContentPiece(content_id=entry.data, data=data, last=True)


def _basis(found: Capture, entries_omitted: bool) -> pb.Basis.ValueType:
    if found.incremental:
        return pb.BASIS_TOKEN
    if found.source_state and not entries_omitted:
        return pb.BASIS_SOURCE_STATE
    return pb.BASIS_NOTHING


def list_entries(workspace: OpenWorkspace, request: pb.ListEntriesRequest, real_files: RealFiles) -> Listing:
    sandbox = workspace.sandbox_of(request.resource)
    if not request.real:
        return sandbox.entries(request.token, request.since_token)
    member = workspace.members[request.resource]
    if member.resource.is_database:
        raise InvalidArgumentError(
            Reason.INVALID_RESOURCE, f"{request.resource} is a database, and has no files to list."
        )
    return real_files.listing(member.resource, member.scope)


def restore(workspace: OpenWorkspace, header: pb.RestoreHeader, spool: Spool) -> pb.RestoreResponse:
    """Every sandbox agrees before any writes."""
    for name in spool.changes:
        workspace.sandbox_of(name)
    names = [name for name in workspace.sandboxes if name not in header.kept_resources]
    programs = workspace.commands.programs if header.with_conversation else None
    if programs:
        names.append(CONVERSATION)
    writes = {}
    for name in names:
        incoming = replace(spool.incoming(name), capture_time=header.capture_time_ns)
        writes[name] = workspace.sandbox_of(name).prepare_restore(header.tokens.get(name, ""), incoming)
    with _writing(workspace):
        if programs:
            programs.end_conversations()
        restored = {name: write() for name, write in writes.items()}
        if programs:
            programs.folders.note_restored()
        workspace.commands.outdate_scratch(header.capture_time_ns)
    response = pb.RestoreResponse(tokens=restored)
    for name, sandbox in workspace.files.items():
        if name in writes:
            response.warnings.extend(sandbox.warnings_after_restore())
    return response


def merge(workspace: OpenWorkspace, header: pb.MergeHeader, spool: Spool) -> pb.MergeResponse:
    """Merging twice is not merging once: conflict markers would nest, and a clean merge may repeat lines."""
    request_id = request_id_of(header)
    if request_id in workspace.merge_results:
        return workspace.merge_results[request_id]
    if _MERGE_PREFIX + request_id in workspace.started:
        raise AbortedError(
            Reason.OUTCOME_UNKNOWN,
            "This merge was started before, and its result is lost. Restore a checkpoint, then go on.",
        )
    response = _merge_once(workspace, header, spool)
    if request_id:
        workspace.merge_results[request_id] = response
    return response


def reserve_times(workspace: OpenWorkspace, request: pb.ReserveTimesRequest) -> pb.ReserveTimesResponse:
    for name, sandbox in workspace.files.items():
        with Folder(bytes(sandbox.mount.folder)) as folder:
            wait_out_bytecode(folder, [each.path for each in request.files if each.resource == name])
    order = [each.modify_time_ns for each in request.files]
    new_times = new_times_for(order)
    wait_until(max(new_times.values(), default=0))
    return pb.ReserveTimesResponse(modify_times_ns=[new_times[each] for each in order], capture_time_ns=next_tick())


def _merge_once(workspace: OpenWorkspace, header: pb.MergeHeader, spool: Spool) -> pb.MergeResponse:
    workspace.require_restored()
    merges = {
        name: workspace.sandbox_of(name).prepare_merge(spool.incoming(name), header.mark_conflicts)
        for name in sorted(spool.changes.keys() | spool.times.keys())
    }
    conflicts = {name: merge.conflicts for name, merge in merges.items()}
    count = sum(map(len, conflicts.values()))
    if not header.dry_run and (header.mark_conflicts or not count):
        if header.request_id:
            workspace.note_start(_MERGE_PREFIX + header.request_id)
        with _writing(workspace):
            for prepared in merges.values():
                prepared.write()
    changed = [full_path(name, path) for name, merge in merges.items() for path in merge.paths]
    spared = [full_path(name, path) for name, merge in merges.items() for path in sorted(merge.spared)]
    return pb.MergeResponse(
        conflicts=conflict_messages(conflicts),
        conflict_count=count,
        changed_paths=changed[:MOST_LISTED],
        changed_path_count=len(changed),
        kept_ignored_paths=spared[:MOST_LISTED],
    )


@contextmanager
def _writing(workspace: OpenWorkspace) -> Iterator[None]:
    """The mark stays after a failure or a crash, so that no tool runs on a mixture of two states."""
    workspace.commands.before_rewrite()
    workspace.restore_pending = True
    yield
    fault_point("sandbox.write.finished")
    workspace.restore_pending = False
