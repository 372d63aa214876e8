"""TransferService, called directly: what a caller gets for a stream or a token that is not sound."""

import pytest
from blake3 import blake3

from takeback.sandbox.v1 import transfer_pb2 as pb
from takeback.sandbox.v1.transfer_pb2_grpc import TransferServiceStub
from takeback_sandbox.workspaces import spool
from takeback_shared.ids import new_id
from tests.support.plans import refused
from tests.support.sandboxes import walk

NEW = {"kind": "ENTRY_KIND_FILE", "mode": 0o644, "size": 3, "content_id": blake3(b"new").digest()}
PIECE = {"content_id": NEW["content_id"], "data": b"new", "last": True}


@pytest.fixture
def workspace(open_workspace):
    return open_workspace("copy_on_write", {"a": "1"})


@pytest.fixture
def transfer(services):
    return services.stub(TransferServiceStub)


def batch(pieces=(PIECE,), complete=True, **change):
    change = {"resource": "repo", "path": b"b", "new_entry": NEW} | change
    return pb.ChangeBatch(changes=[change], pieces=pieces, complete=complete)


def test_only_a_whole_and_sound_stream_is_applied(workspace, transfer, user_folder):
    header = pb.ApplyHeader(request_id=new_id(), workspace=workspace.ref, checkpoint_id=workspace.base)

    def apply(sent, **changed):
        opening = (
            pb.ApplyHeader(request_id=header.request_id, workspace=workspace.ref, **changed) if changed else header
        )
        return transfer.Apply(iter([pb.ApplyRequest(header=opening, batch=sent)]))

    before = walk(user_folder.parent, skip=())
    for reason, sent in [
        ("CONTENT_DAMAGED", batch(complete=False)),
        ("CONTENT_DAMAGED", batch(pieces=[])),
        ("CONTENT_DAMAGED", batch(pieces=[PIECE | {"data": b"old"}])),
        ("PATH_OUTSIDE_SANDBOX", batch(path=b"../b")),
        ("INVALID_RESOURCE", batch(resource="other")),
        ("FORMAT_UNKNOWN", batch(path=b"a", new_entry={"kind": 9})),
    ]:
        with refused(reason):
            apply(sent)
    with refused("INVALID_STREAM"):
        apply(batch(), checkpoint_id="")
    assert walk(user_folder.parent, skip=()) == before

    assert apply(batch()).HasField("receipt")
    assert (user_folder / "b").read_text() == "new"
    with refused("REQUEST_ID_REUSED"):
        apply(batch(), checkpoint_id=new_id())


def test_small_contents_that_outgrow_memory_share_one_file(workspace, transfer, user_folder, monkeypatch):
    monkeypatch.setattr(spool, "_IN_MEMORY_BYTES", 10)
    monkeypatch.setattr(spool, "_SMALL_BYTES", 50)
    files_held = []
    close = spool.Spool.close
    monkeypatch.setattr(spool.Spool, "close", lambda held: files_held.extend(held.folder.iterdir()) or close(held))
    contents = {f"new{size}": b"x" * size for size in (*range(40), 51)}
    sent = pb.ChangeBatch(complete=True)
    for name, data in contents.items():
        content_id = blake3(data).digest()
        entry = NEW | {"size": len(data), "content_id": content_id}
        sent.changes.add(resource="repo", path=name.encode(), new_entry=entry)
        sent.pieces.add(content_id=content_id, data=data, last=True)
    header = pb.ApplyHeader(request_id=new_id(), workspace=workspace.ref, checkpoint_id=workspace.base)
    assert transfer.Apply(iter([pb.ApplyRequest(header=header, batch=sent)])).HasField("receipt")
    assert {name: (user_folder / name).read_bytes() for name in contents} == contents
    assert len(files_held) == 2


def test_nothing_is_read_or_restored_from_a_state_that_has_passed(workspace, transfer):
    def read(path):
        return list(transfer.ReadFiles(pb.ReadFilesRequest(workspace=workspace.ref, resource="repo", paths=[path])))

    token = transfer.Capture(pb.CaptureRequest(workspace=workspace.ref)).sandboxes[0].token
    assert read(b"a")[0].pieces[0].data == b"1"
    for change in (": > a", "rm a; mkfifo a"):
        workspace.shell(change)
        with refused("WORKSPACE_CHANGED"):
            read(b"a")
    with refused("WORKSPACE_CHANGED"):
        header = {"workspace": workspace.ref, "tokens": {"repo": token}}
        transfer.Restore(iter([pb.RestoreRequest(header=header, batch=batch())]))
    with refused("WORKSPACE_CHANGED"):
        list(transfer.ListEntries(pb.ListEntriesRequest(workspace=workspace.ref, resource="repo", token=token)))
    with refused("WORKSPACE_CHANGED"):
        read(b"a")
    assert not (workspace.files / "b").exists()
