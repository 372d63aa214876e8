import obstore
import pytest

from takeback.checkpoint.v1.retention_pb2 import ProbeStoreRequest, PruneRequest, ReleasePlanRequest, VerifyRequest
from takeback.checkpoint.v1.retention_pb2_grpc import RetentionServiceStub
from takeback_shared.errors import DataLossError, UnavailableError
from takeback_shared.ids import new_id
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder, walk

BULK = "head -c 20000000 /dev/urandom > big; for n in $(seq 300); do head -c 9000 /dev/urandom > small$n; done"


@pytest.fixture
def prefix():
    return new_id()


@pytest.fixture
def workspace(stack, s3, prefix, tmp_path):
    stack.settings["checkpoint"] = s3.settings(prefix)
    folder = make_folder(tmp_path / "real", {"a": "1"})
    return WorkspaceHandle(stack, add_resource(stack.start("sandbox", "checkpoint"), "app", folder, "copy_on_write"))


def test_content_comes_back_from_the_bucket_after_a_restart(workspace, stack, s3, prefix):
    workspace.shell(BULK)
    full = workspace.checkpoint()
    expected = walk(workspace.files)
    assert sum(s3.sizes(prefix).values()) > 22_000_000
    assert not (stack.home / "checkpoint/packs").exists()
    stack.restart("checkpoint")
    workspace.restore(workspace.base)
    workspace.restore(full)
    assert walk(workspace.files) == expected


@pytest.mark.parametrize("harm", ["deleted", "truncated", "emptied"])
def test_a_harmed_pack_is_found_and_nothing_is_restored_from_it(workspace, stack, s3, prefix, harm):
    workspace.shell("head -c 2000000 /dev/urandom > big")
    full = workspace.checkpoint()
    workspace.restore(workspace.base)
    store = s3.store(prefix)
    before = walk(workspace.files)
    for name in s3.sizes(prefix):
        if harm == "deleted":
            obstore.delete(store, name)
        else:
            obstore.put(store, name, bytes(obstore.get(store, name).bytes())[: 1000 if harm == "truncated" else 0])
    with pytest.raises(DataLossError):
        workspace.restore(full)
    assert walk(workspace.files) == before
    assert stack.stub(RetentionServiceStub).Verify(VerifyRequest()).damage_count


def test_prune_empties_its_own_prefix_only(workspace, stack, s3, prefix):
    obstore.put(s3.store(f"{prefix}-neighbour"), f"{new_id()}.pack", b"theirs")
    workspace.shell(BULK)
    workspace.checkpoint()
    workspace.close()
    retention = stack.stub(RetentionServiceStub)
    retention.ReleasePlan(ReleasePlanRequest(request_id=new_id(), plan_id=workspace.plan_id))
    assert s3.sizes(prefix)
    for _phase in ("mark", "delete"):
        retention.Prune(PruneRequest(request_id=new_id(), retention={}, grace={}))
    assert s3.sizes(prefix) == {}
    assert len(s3.sizes(f"{prefix}-neighbour")) == 1


@pytest.mark.parametrize("wrong", [{"s3_secret_access_key": "wrong"}, {"s3_access_key_id": "nobody"}])
def test_a_store_that_refuses_the_key_fails_the_checkpoint_and_loses_nothing(workspace, stack, s3, prefix, wrong):
    workspace.shell("head -c 2000000 /dev/urandom > big")
    stack.settings["checkpoint"] = s3.settings(prefix) | wrong
    stack.restart("checkpoint")
    with pytest.raises(UnavailableError, match="content store") as caught:
        workspace.checkpoint()
    assert s3.SECRET not in caught.value.message
    stack.settings["checkpoint"] = s3.settings(prefix)
    stack.restart("checkpoint")
    assert workspace.stored(workspace.checkpoint()) == walk(workspace.files)


def test_the_bucket_works_with_untidy_keys_and_stray_variables(stack, s3, prefix, monkeypatch):
    settings = s3.settings(prefix)
    monkeypatch.setenv("AWS_ENDPOINT_URL", settings.pop("s3_endpoint"))
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-another-key")
    stack.settings["checkpoint"] = {name: f"{value}\n" for name, value in settings.items()}
    probed = stack.start("checkpoint").stub(RetentionServiceStub).ProbeStore(ProbeStoreRequest())
    monkeypatch.undo()
    assert (probed.content_location, s3.sizes(prefix)) == (settings["content_url"], {})


def test_a_wrong_bucket_is_named_and_is_no_damage(workspace, stack, s3, prefix):
    workspace.shell("head -c 2000000 /dev/urandom > big")
    full = workspace.checkpoint()
    workspace.restore(workspace.base)
    stack.settings["checkpoint"] = s3.settings(prefix) | {"content_url": "s3://misspelt/packs"}
    stack.restart("checkpoint")
    with pytest.raises(UnavailableError, match="NoSuchBucket"):
        workspace.restore(full)
