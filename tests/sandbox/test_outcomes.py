"""The sandbox service states what became of an Apply or a merge, and a repeat changes nothing."""

from contextlib import closing

import pytest

from takeback.sandbox.v1.transfer_pb2 import ReadAdjustmentsRequest, SettleApplyRequest
from takeback.sandbox.v1.transfer_pb2_grpc import OutcomeServiceStub
from takeback_sandbox.apply.swap import Swap
from takeback_sandbox.store.tables import applies
from takeback_shared.db.database import Database
from takeback_shared.ids import new_id
from tests.support.plans import refused


@pytest.fixture
def workspace(open_workspace):
    workspace = open_workspace("copy_on_write", {"a": "old"})
    workspace.shell("printf new > a")
    return workspace


def settle(workspace, apply_id):
    request = SettleApplyRequest(apply_id=apply_id, workspace_id=workspace.ref.workspace_id)
    return workspace.services.stub(OutcomeServiceStub).SettleApply(request)


@pytest.mark.parametrize("was_tried", [False, True])
def test_an_apply_that_was_called_not_written_never_writes(workspace, user_folder, monkeypatch, was_tried):
    reviewed = workspace.checkpoint()
    apply_id = new_id()
    if was_tried:
        with monkeypatch.context() as patch, refused("INTERNAL"):
            patch.setattr(Swap, "swap", lambda _swap: 1 / 0)
            workspace.apply(reviewed, apply_id)
    assert settle(workspace, apply_id).HasField("not_written")
    with refused("APPLY_WITHDRAWN"):
        workspace.apply(reviewed, apply_id)
    assert settle(workspace, apply_id).HasField("not_written")
    assert (user_folder / "a").read_text() == "old"


def test_an_apply_that_was_written_has_one_receipt_and_one_set_of_options(workspace):
    reviewed = workspace.checkpoint()
    apply_id = new_id()
    assert workspace.apply(reviewed, apply_id).receipt == settle(workspace, apply_id).written
    with refused("REQUEST_ID_REUSED", "other options"):
        workspace.apply(reviewed, apply_id, include_ignored=True)


@pytest.mark.parametrize(
    ("newer", "named"), [({"state": "phased"}, "stage 'phased'"), ({"notes": '{"phases": []}'}, "field `phases`")]
)
def test_an_apply_of_a_newer_release_is_refused_by_name(workspace, newer, named):
    apply_id = workspace.apply().receipt.apply_id
    with closing(Database(workspace.services.database_url("sandbox"))) as database, database.write() as connection:
        connection.execute(applies.update().values(newer))
    with refused("FORMAT_UNKNOWN", named):
        settle(workspace, apply_id)


def test_a_question_that_names_no_apply_is_refused(services):
    outcomes = services.stub(OutcomeServiceStub)
    with refused("INVALID_WORKSPACE"):
        outcomes.SettleApply(SettleApplyRequest(apply_id=new_id()))
    with refused("INVALID_REQUEST_ID"):
        list(outcomes.ReadAdjustments(ReadAdjustmentsRequest()))
