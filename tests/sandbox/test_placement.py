"""Which replica holds a workspace, and when it gives it up."""

import copy
import shutil
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from takeback.sandbox.v1.workspace_pb2 import OpenWorkspaceRequest
from takeback.sandbox.v1.workspace_pb2_grpc import WorkspaceServiceStub
from takeback.type.v1.workspace_pb2 import WorkspaceRef
from takeback_client import Client
from takeback_shared.errors import AbortedError, TakebackError
from takeback_shared.ids import new_id
from tests.support.plans import eventually, refused
from tests.support.postgres import free_port
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder
from tests.support.stack import Stack


@pytest.fixture
def start_with(stack, user_folder):
    def start(strategy="copy_on_write", **settings):
        stack.settings["sandbox"] = settings
        return add_resource(stack.start("sandbox", "checkpoint"), "app", make_folder(user_folder, {"a": "1"}), strategy)

    return start


@pytest.fixture
def pair(postgres, tmp_path):
    """Sandbox replicas `one` and `two` on one database, not yet started."""
    urls = {name: postgres.new_database() for name in ("sandbox", "checkpoint")}
    one = Stack(tmp_path / "one", urls.get)
    two = Stack(tmp_path / "two", urls.get)
    for name, each in (("one", one), ("two", two)):
        each.settings["sandbox"] = {"replica": name, "max_workspaces": 1, "heartbeat_seconds": 60}
    yield one, two
    one.close()
    two.close()


def open_on(services, resource, replica="", **more):
    request = OpenWorkspaceRequest(
        workspace={"workspace_id": new_id(), "replica": replica},
        sandboxes=[{"resource_id": resource.resource_id}],
        **more,
    )
    return services.stub(WorkspaceServiceStub).OpenWorkspace(request)


def refusal(call, *arguments, **more):
    with pytest.raises(TakebackError) as caught:
        call(*arguments, **more)
    return caught.value.reason, caught.value.metadata


def moved(workspace, services):
    """The same workspace, as a successor on another replica sees it."""
    other = copy.copy(workspace)
    other.services = services
    other.ref = WorkspaceRef(workspace_id=workspace.ref.workspace_id, epoch=workspace.ref.epoch + 1)
    return other


def test_racing_opens_never_pass_the_capacity_and_scratch_needs_none(stack, start_with):
    resource = start_with(max_workspaces=3)
    with ThreadPoolExecutor(8) as pool:
        failures = [each.exception() for each in [pool.submit(open_on, stack, resource) for _ in range(8)]]
    assert sorted(failure.reason if failure else "" for failure in failures) == [""] * 3 + ["NO_CAPACITY"] * 5
    assert open_on(stack, resource, scratch=True).sandboxes


def test_a_full_replica_frees_the_disposable_workspace_that_has_rested_longest(stack, start_with):
    resource = start_with(max_workspaces=3, workspace_yield_seconds=1e-6)
    kept = WorkspaceHandle(stack, resource)
    used = WorkspaceHandle(stack, resource, disposable=True)
    resting = WorkspaceHandle(stack, resource, disposable=True)
    kept.shell("echo never checkpointed > a")
    resting.shell("echo 2 > a")
    saved = resting.checkpoint()
    used.shell("true")
    newcomer = WorkspaceHandle(stack, resource)
    assert [each.folder.exists() for each in (kept, used, resting)] == [True, True, False]
    newcomer.close()
    assert resting.open(rebuild=True).restore_pending
    resting.restore(saved)
    assert resting.shell("cat a") == "2"
    assert kept.shell("cat a") == "never checkpointed"


def test_neither_a_fresh_nor_a_busy_workspace_makes_room(stack, start_with):
    resource = start_with(max_workspaces=1)
    workspace = WorkspaceHandle(stack, resource, disposable=True)
    assert refusal(open_on, stack, resource) == ("NO_CAPACITY", {})
    stack.settings["sandbox"]["workspace_yield_seconds"] = 1e-6
    stack.restart("sandbox")
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(workspace.shell, "touch started; until test -e go; do sleep 0.02; done")
        eventually((workspace.files / "started").exists)
        assert refusal(open_on, stack, resource) == ("NO_CAPACITY", {})
        (workspace.files / "go").touch()
        running.result()


def test_an_idle_workspace_is_freed_with_its_fence_unless_it_works_in_place(stack, start_with, tmp_path):
    in_place = WorkspaceHandle(stack, start_with("snapshot"), disposable=True)
    workspace = WorkspaceHandle(
        stack, add_resource(stack, "other", make_folder(tmp_path / "other", {})), disposable=True
    )
    workspace.ref.epoch = 5
    workspace.shell("true")
    stack.settings["sandbox"] = {"workspace_keep_seconds": 0.05}
    stack.restart("sandbox")
    eventually(lambda: not workspace.folder.exists())
    assert in_place.shell("cat a") == "1"
    with refused("WORKSPACE_LOST"):
        workspace.shell("true")
    workspace.ref.epoch = 4
    with refused("STALE_EPOCH"):
        workspace.open(rebuild=True)


def test_a_lost_disk_gives_its_room_back_but_keeps_its_claim(stack, start_with, tmp_path):
    resource = start_with("snapshot", max_workspaces=1, workspace_idle_seconds=0.05)
    WorkspaceHandle(stack, resource)
    stack.stop("sandbox")
    shutil.rmtree(stack.home / "sandbox")
    stack.start("sandbox")
    eventually(lambda: refusal(open_on, stack, resource)[0] == "RESOURCE_BUSY")
    assert open_on(stack, add_resource(stack, "other", make_folder(tmp_path / "other", {}))).sandboxes


@pytest.mark.slow
def test_a_full_replica_names_a_live_one_with_room(pair, user_folder):
    one, two = pair
    one.start("sandbox")
    two.start("sandbox")
    resource = add_resource(one, "app", make_folder(user_folder, {}))
    assert open_on(one, resource).workspace.replica == "one"
    assert refusal(open_on, one, resource) == ("NO_CAPACITY", {"replica": "two"})
    two.stop()
    assert refusal(open_on, one, resource) == ("NO_CAPACITY", {})
    assert open_on(two.start("sandbox"), resource).workspace.replica == "two"
    assert refusal(open_on, one, resource) == ("NO_CAPACITY", {})


def test_a_workspace_that_could_go_anywhere_is_sent_where_there_is_most_room(pair, user_folder):
    one, two = pair
    one.settings["sandbox"]["max_workspaces"] = 4
    two.settings["sandbox"]["max_workspaces"] = 5
    resource = add_resource(one.start("sandbox"), "app", make_folder(user_folder, {}))
    two.start("sandbox")
    assert open_on(one, resource).workspace.replica == "one"
    assert refusal(open_on, one, resource) == ("WORKSPACE_ELSEWHERE", {"replica": "two"})
    assert open_on(one, resource, replica="one").workspace.replica == "one"


@pytest.mark.slow
def test_a_copy_that_a_move_left_behind_cannot_apply(pair, user_folder):
    one, two = pair
    workspace = WorkspaceHandle(
        one.start("sandbox", "checkpoint"), add_resource(one, "app", make_folder(user_folder, {"a": "1"}))
    )
    workspace.shell("echo 2 > a")
    reviewed = workspace.checkpoint()
    assert moved(workspace, two.start("sandbox")).open(rebuild=True).restore_pending
    with refused("WORKSPACE_LOST"):
        workspace.apply(reviewed)
    assert (user_folder / "a").read_text() == "1"


@pytest.mark.slow
def test_a_command_that_a_move_left_behind_is_ended_and_its_folder_deleted(pair, user_folder):
    one, two = pair
    one.settings["sandbox"]["workspace_idle_seconds"] = 0.05
    resource = add_resource(one.start("sandbox", "checkpoint"), "app", make_folder(user_folder, {}), "copy_on_write")
    workspace = WorkspaceHandle(one, resource)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(workspace.shell, "touch started; sleep 50")
        eventually((workspace.files / "started").exists)
        moved(workspace, two.start("sandbox")).open(rebuild=True)
        assert isinstance(running.exception(), AbortedError)
    eventually(lambda: not workspace.folder.exists())


def test_work_in_place_moves_only_when_its_replica_is_gone(pair, user_folder):
    one, two = pair
    workspace = WorkspaceHandle(
        one.start("sandbox", "checkpoint"), add_resource(one, "app", make_folder(user_folder, {}), "snapshot")
    )
    successor = moved(workspace, two.start("sandbox"))
    assert refusal(successor.open, rebuild=True) == ("WORKSPACE_ELSEWHERE", {"replica": "one"})
    one.stop()
    assert successor.open(rebuild=True).workspace.replica == "two"


def health(address):
    with grpc.insecure_channel(address) as channel:
        return HealthCheckResponse.ServingStatus.Name(
            HealthStub(channel).Check(HealthCheckRequest(), timeout=30).status
        )


@pytest.mark.slow
def test_of_two_processes_with_one_name_the_earlier_is_not_ready_until_the_later_goes(pair):
    one, two = pair
    probe = f"127.0.0.1:{free_port()}"
    one.settings["sandbox"]["health_listen"] = probe
    one.settings["sandbox"]["heartbeat_seconds"] = 0.2
    two.settings["sandbox"]["replica"] = "one"
    one.start("sandbox")
    eventually(lambda: health(probe) == "SERVING")
    two.start("sandbox")
    eventually(lambda: health(probe) == "NOT_SERVING")
    two.stop()
    eventually(lambda: health(probe) == "SERVING")


@pytest.mark.slow
def test_a_replica_that_cannot_confine_is_not_ready_and_offers_no_room(pair, user_folder, monkeypatch):
    one, two = pair
    one.settings["sandbox"]["heartbeat_seconds"] = 0.5
    resource = add_resource(one.start("sandbox"), "app", make_folder(user_folder, {}))
    open_on(one, resource)
    probe = f"127.0.0.1:{free_port()}"
    two.settings["sandbox"]["health_listen"] = probe
    two.settings["sandbox"]["heartbeat_seconds"] = 0.5
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "/nowhere")
        two.start("sandbox")
        assert health(probe) == "NOT_SERVING"
        assert refusal(open_on, one, resource) == ("NO_CAPACITY", {})
    eventually(lambda: health(probe) == "SERVING" and refusal(open_on, one, resource)[1] == {"replica": "two"})


@pytest.mark.slow
def test_the_python_client_follows_a_workspace_to_its_replica(pair, user_folder, monkeypatch):
    one, two = pair
    sockets = one.address("sandbox").rpartition("/")[0]
    two.settings["sandbox"]["listen"] = f"{sockets}/two.sock"
    pattern = f"{sockets}/{{replica}}.sock"
    one.settings["checkpoint"]["sandbox_replica_address"] = pattern
    one.settings["sandbox"]["replica"] = "sandbox"
    add_resource(one.start("sandbox", "checkpoint"), "app", make_folder(user_folder, {"a": "1"}))
    two.start("sandbox")
    for service in ("sandbox", "checkpoint"):
        monkeypatch.setenv(f"TAKEBACK_{service.upper()}_ADDRESS", one.address(service))
    monkeypatch.setenv("TAKEBACK_SANDBOX_REPLICA_ADDRESS", pattern)
    with Client() as client, client.open_workspace("app") as first, client.open_workspace("app") as second:
        assert [each.ref.replica for each in (first, second)] == ["sandbox", "two"]
        assert second.shell("cat a").output == b"1"
        with refused("INVALID_WORKSPACE"):
            client.connection.stub(WorkspaceServiceStub, "../two")
