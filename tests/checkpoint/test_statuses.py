"""Status codes and error details, as they leave the servicers."""

from contextlib import contextmanager

import grpc
import pytest

from takeback.checkpoint.v1 import checkpoint_pb2, content_pb2, retention_pb2
from takeback_checkpoint import app
from takeback_shared.rpc import paging, servicer
from tests.checkpoint.driver import record_calls
from tests.support.servicers import server_of

UNKNOWN = "01ARZ3NDEKTSV4RRFFQ69G5FAV"
WORKSPACE = {"workspace": {"workspace_id": UNKNOWN}}
PAIR = {"from_checkpoint_id": UNKNOWN, "to_checkpoint_id": UNKNOWN}
MISSING = grpc.StatusCode.NOT_FOUND, "CHECKPOINT_NOT_FOUND"
INVALID = grpc.StatusCode.INVALID_ARGUMENT
CASES = [
    ("CreateWorkspaceSnapshot", {}, INVALID, "FIELD_MISSING"),
    ("CreateWorkspaceSnapshot", WORKSPACE | {"plan_id": "a\0"}, INVALID, "INVALID_LABEL"),
    ("CreateWorkspaceSnapshot", WORKSPACE | {"type": 99}, INVALID, "INVALID_TYPE"),
    ("CreateWorkspaceSnapshot", WORKSPACE | {"note": "x" * 10_001}, INVALID, "NOTE_TOO_LONG"),
    ("CreateWorkspaceSnapshot", WORKSPACE | {"request_id": "\n"}, INVALID, "INVALID_REQUEST_ID"),
    ("GetCheckpoint", {"checkpoint_id": UNKNOWN}, *MISSING),
    ("GetCheckpoint", {"checkpoint_id": "%\0"}, *MISSING),
    ("ListCheckpoints", {"page_size": -1}, INVALID, "INVALID_PAGE_SIZE"),
    ("ListCheckpoints", {"page_token": paging.encode_token(1 << 70)}, INVALID, "INVALID_PAGE_TOKEN"),
    ("RestoreCheckpoint", WORKSPACE | {"checkpoint_id": UNKNOWN}, *MISSING),
    ("MergeCheckpoints", WORKSPACE | PAIR, *MISSING),
    ("ApplyCheckpoint", WORKSPACE, *MISSING),
    ("ListChanges", PAIR, *MISSING),
    ("ListChanges", PAIR | {"page_token": "?"}, INVALID, "INVALID_PAGE_TOKEN"),
    ("ReadPatch", PAIR, *MISSING),
    ("GetEntry", {}, *MISSING),
    ("ReadContent", {"content_id": b"x"}, grpc.StatusCode.NOT_FOUND, "CONTENT_NOT_FOUND"),
    ("ExportCheckpoint", {"checkpoint_id": UNKNOWN}, *MISSING),
    ("PinCheckpoints", {"plan_id": "P", "checkpoint_ids": [UNKNOWN]}, *MISSING),
    ("ReleasePlan", {}, INVALID, "FIELD_MISSING"),
    ("Prune", {"grace": {"seconds": -1}}, INVALID, "INVALID_DURATION"),
    ("Verify", {"plan_id": "x" * 201}, INVALID, "INVALID_LABEL"),
]
MODULES = checkpoint_pb2, content_pb2, retention_pb2
SERVICES = [service for module in MODULES for service in module.DESCRIPTOR.services_by_name.values()]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The servicers as `app.start` wires them, on grpcio-testing's server."""
    made = []

    @contextmanager
    def serving(_settings, _telemetry, servicers, **_options):
        by_service = dict(zip(SERVICES, servicers, strict=True))
        made.append(server_of(by_service))
        yield ""

    home = tmp_path_factory.mktemp("home")
    settings = app.Settings.load(
        listen="", database_url=f"sqlite:///{home}/db", data_dir=home, sandbox_address=f"unix:{home}/none"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(app, "serving", serving)
        service = app.start(settings)
    yield made[0]
    service.stop()


@pytest.mark.parametrize(("name", "fields", "code", "reason"), CASES, ids=[f"{case[0]}-{case[3]}" for case in CASES])
def test_bad_requests_get_a_code_a_reason_and_one_line(server, monkeypatch, name, fields, code, reason):
    method = next(service.methods_by_name[name] for service in SERVICES if name in service.methods_by_name)
    kind = next(getattr(module, f"{name}Request") for module in MODULES if hasattr(module, f"{name}Request"))
    invoke = server.invoke_unary_stream if method.server_streaming else server.invoke_unary_unary
    # grpcio-testing drops the trailers of an aborted call, so the reason is read on its way into them.
    aborts = record_calls(monkeypatch, servicer, "abort")

    *_, found, message = invoke(method, (), kind(**fields), None).termination()

    assert found == code
    assert [error.reason for _context, error in aborts] == [reason]
    assert message.isprintable()
