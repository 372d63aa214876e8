"""The registry of resources, on both databases, and what is refused before anything is made."""

import os
from pathlib import Path
from types import SimpleNamespace

import grpc
import grpc_testing
import pytest
from google.rpc import error_details_pb2, status_pb2
from grpc_testing._server._servicer_context import ServicerContext

from takeback.sandbox.v1 import resource_pb2 as pb
from takeback.sandbox.v1.resource_pb2_grpc import ResourceServiceStub
from takeback.sandbox.v1.workspace_pb2 import OpenWorkspaceRequest
from takeback.sandbox.v1.workspace_pb2_grpc import WorkspaceServiceStub
from takeback_sandbox import app
from takeback_sandbox.host import data_folders
from takeback_sandbox.resources.location import redacted
from takeback_sandbox.resources.registry import ResourceRegistry
from takeback_sandbox.rpc.resources import ResourceService
from takeback_shared.db.migrations import open_database
from takeback_shared.errors import AlreadyExistsError, NotFoundError, TakebackError
from takeback_shared.ids import new_id
from takeback_shared.rpc.paging import encode_token
from tests.sandbox.support import with_own_services
from tests.support.plans import eventually, refused
from tests.support.postgres import free_port
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder, walk


@pytest.mark.slow
def test_resources_read_back_after_a_restart_and_outlive_their_names(stack_on_each_database, user_folder):
    stack = stack_on_each_database.start("sandbox", "checkpoint")
    stub = stack.stub(ResourceServiceStub)
    made = [add_resource(stack, name, make_folder(user_folder, {"a": "1"})) for name in "ba"]
    with pytest.raises(AlreadyExistsError):
        add_resource(stack, "local/a", user_folder)
    stack.restart()
    first = stub.ListResources(pb.ListResourcesRequest(page_size=1))
    second = stub.ListResources(pb.ListResourcesRequest(page_token=first.next_page_token))
    assert [*first.resources, *second.resources] == made[::-1]
    assert second.next_page_token == ""
    with pytest.raises(TakebackError, match="page token"):
        stub.ListResources(pb.ListResourcesRequest(page_token=encode_token("\0")))
    request = pb.CreateResourceRequest(
        request_id="r", resource={"name": "a", "location": f"{user_folder}/."}, update=True
    )
    assert stub.CreateResource(request) == stub.CreateResource(request)
    assert (
        stub.GetResource(pb.GetResourceRequest(name="a")).resource == stub.CreateResource(request).resource != made[1]
    )
    stub.DeleteResource(pb.DeleteResourceRequest(name="b"))
    with pytest.raises(NotFoundError, match="takeback resource list"):
        stub.DeleteResource(pb.DeleteResourceRequest(name="b"))
    workspace = WorkspaceHandle(stack, made[0])
    workspace.shell("echo 2 > a")
    stack.restart()
    assert workspace.apply().HasField("receipt")
    assert (user_folder / "a").read_text() == "2\n"


def test_auto_picks_the_strategy_that_fits(services, tmp_path):
    (tmp_path / "data.db").touch()
    places = {
        "folder": make_folder(tmp_path / "folder", {}),
        "repo": make_folder(tmp_path / "repo", {}, repository=True),
        "db": f"sqlite:///{tmp_path}/data.db",
    }
    workspace = WorkspaceHandle(services, *(add_resource(services, name, place) for name, place in places.items()))
    names = [
        pb.Resource.DESCRIPTOR.fields_by_name["strategy"].enum_type.values_by_number[s.strategy].name
        for s in workspace.opened.sandboxes
    ]
    assert names == ["STRATEGY_OVERLAY", "STRATEGY_GIT_WORKTREE", "STRATEGY_TRANSACTION_ROLLBACK"]
    assert "overlay" in workspace.shell("stat -f -c %T .", resource="folder")


@with_own_services
def test_what_cannot_work_is_refused_with_the_reason(services, user_folder, tmp_path):
    make_folder(user_folder, {"sub/a": "1"})
    make_folder(tmp_path / "broken", {".git": "gitdir: /nowhere"})
    (tmp_path / "latin").symlink_to(make_folder(tmp_path / "caf\udce9", {}))
    (tmp_path / "loop").symlink_to("loop")
    cases = [
        (tmp_path / "missing", {}, "no such file"),
        (user_folder / "sub/a", {}, "not a directory"),
        ("relative", {}, "not a location"),
        ("ext::sh -c true", {}, "not a location"),
        (tmp_path, {}, "overlaps Takeback's own data"),
        (tmp_path / "broken", {}, "not a git repository"),
        (
            user_folder,
            {"strategy": "git_worktree"},
            "not the top folder of a git repository. Use the strategy (overlay|copy_on_write)",
        ),
        (user_folder, {"strategy": "transaction_rollback"}, "not a database"),
        (f"file://{user_folder}", {}, "Cannot use file://"),
        (f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db", {}, "127.0.0.1"),
        (f"http://me:hunter2@127.0.0.1:{free_port()}/repo.git", {}, "127.0.0.1"),
        *(
            (user_folder, {"exclude": [glob]}, "not a glob")
            for glob in ("#x", "[a-Z]", "a\nb", "./a", "/", "[[:digit:]]")
        ),
        (tmp_path / "latin", {}, "not UTF-8"),
        (user_folder, {"read_only": [str(tmp_path / "loop")]}, "symbolic links"),
        (f"sqlite:///{tmp_path}/data.db", {"exclude": ["x"]}, "A database has no paths"),
        ("postgresql+psycopg://me:hunter2@127.0.0.1/db", {}, "not a location"),
        (user_folder, {"read_only": ["tools"]}, "not an absolute path"),
        (user_folder, {"read_only": ["/"]}, "confined"),
        (user_folder, {"read_only": [str(user_folder / "sub")]}, "Exclude it too"),
        (user_folder, {"read_only": [str(services.home / "sandbox")]}, "own data"),
    ]
    for location, more, cause in cases:
        with pytest.raises(TakebackError, match=cause) as caught:
            add_resource(services, "it", location, **more)
        assert caught.value.code in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.FAILED_PRECONDITION)
        assert "hunter2" not in str(caught.value)
        assert "\n" not in str(caught.value)
    assert not services.stub(ResourceServiceStub).ListResources(pb.ListResourcesRequest()).resources


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("postgresql://me:p%40ss@host/db?sslmode=require", "postgresql://me@host/db?sslmode=require"),
        ("postgresql://host/db?password=secret&user=me", "postgresql://host/db?user=me"),
        ("https://token@host/repo.git", "https://host/repo.git"),
        ("git@host:repo.git", "git@host:repo.git"),
        ("https://host:8443/@group/repo.git", "https://host:8443/@group/repo.git"),
        ("https://me:se/cret@host/repo.git", "https://me@host/repo.git"),
        (" mysql+pymysql://me:secret@host/db", " mysql+pymysql://me@host/db"),
        ("host=db Password = 'se cret'", "host=db "),
    ],
)
def test_a_password_is_never_shown(location, shown):
    assert redacted(location) == shown


def test_resources_that_clash_cannot_share_a_workspace(services, user_folder, tmp_path):
    first = add_resource(services, "one/app", make_folder(user_folder, {"sub/a": "1"}))
    for name, folder, cause in (
        ("two/app", make_folder(tmp_path / "two", {}), "short name"),
        ("sub", user_folder / "sub", "files"),
    ):
        with pytest.raises(TakebackError, match=f"same {cause}"):
            WorkspaceHandle(services, first, add_resource(services, name, folder))


@with_own_services
def test_a_file_that_only_root_can_read_fails_the_opening_and_leaves_nothing(
    open_workspace, strategy, services, user_folder
):
    make_folder(user_folder, {"a": "1", "locked": "1"}, strategy == "git_worktree").joinpath("locked").chmod(0)
    if os.geteuid() == 0:
        assert walk(open_workspace(strategy).files) == walk(user_folder)
        return
    with pytest.raises(TakebackError, match=r"Cannot read locked: Permission denied.*`exclude`"):
        open_workspace(strategy)
    assert not list(services.home.glob("sandbox/workspaces/*"))
    assert open_workspace(strategy, exclude=["locked"]).shell("cat a") == "1"


def test_a_full_data_disk_fails_the_opening_and_leaves_room_for_the_next(stack, small_disk, user_folder):
    stack.settings["sandbox"] = {"data_dir": small_disk}
    resource = add_resource(
        stack.start("sandbox", "checkpoint"), "repo", make_folder(user_folder, {"big": os.urandom(3 << 20)})
    )
    with pytest.raises(TakebackError, match="disk is full"):
        WorkspaceHandle(stack, resource)
    (user_folder / "big").write_text("small")
    eventually(lambda: not os.listdir(small_disk / "trash"))
    assert WorkspaceHandle(stack, resource).shell("cat big") == "small"
    stack.stop()


def test_idle_workspaces_and_unused_bases_are_let_go(stack, user_folder):
    stack.settings["sandbox"] = {"workspace_idle_seconds": 0.05}
    resource = add_resource(
        stack.start("sandbox", "checkpoint"), "repo", make_folder(user_folder, {"a": "1"}, repository=True)
    )
    first = WorkspaceHandle(stack, resource)
    first.shell("echo 2 > a")
    (user_folder / "a").write_text("3")
    second = WorkspaceHandle(stack, resource)
    cache = stack.home / "sandbox/cache"
    eventually(lambda: not os.path.ismount(first.files))
    assert first.shell("cat a; git show HEAD:a") == "2\n1"
    first.close()
    eventually(lambda: len(list(cache.glob("*/bases/*"))) <= 1)
    second.close()
    os.utime(next(cache.iterdir()), (0, 0))
    eventually(lambda: not list(cache.glob("*/*")))


@with_own_services
@pytest.mark.parametrize("other", ["boot", "Takeback", "Python"])
def test_folders_from_another_boot_or_version_are_rebuilt(open_workspace, services, monkeypatch, other):
    workspace = open_workspace("auto", {"a": "1"})
    workspace.shell("echo 2 > a")
    saved = workspace.checkpoint()
    services.stop("sandbox")
    for file in services.home.glob("sandbox/cache/*/bases/*/index"):
        file.write_text("torn, or in another format")
    if other == "boot":
        marker = services.home / "sandbox/boot-id"
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        marker.write_text(marker.read_text().replace(boot, "another"))
    with monkeypatch.context() as patch:
        if other == "Takeback":
            patch.setattr(data_folders, "_LAYOUT", data_folders._LAYOUT + 1)
        if other == "Python":
            patch.setattr(data_folders, "sys", SimpleNamespace(implementation=SimpleNamespace(cache_tag="cpython-399")))
        services.start("sandbox")
    with pytest.raises(NotFoundError):
        workspace.checkpoint()
    workspace.open(rebuild=True)
    workspace.restore(saved)
    assert workspace.shell("cat a") == "2"


@pytest.mark.parametrize(
    ("name", "code", "reason"),
    [
        ("missing", grpc.StatusCode.NOT_FOUND, "RESOURCE_NOT_FOUND"),
        ("a/b/c", grpc.StatusCode.INVALID_ARGUMENT, "INVALID_NAME"),
    ],
)
def test_the_servicer_gives_a_status_with_a_reason(tmp_path, monkeypatch, name, code, reason):
    trailers = {}  # grpcio-testing drops them when a call aborts.
    monkeypatch.setattr(ServicerContext, "set_trailing_metadata", lambda _context, given: trailers.update(given))
    database = open_database(f"sqlite:///{tmp_path}/db", app.MIGRATIONS)
    service = pb.DESCRIPTOR.services_by_name["ResourceService"]
    servicers = {
        service: ResourceService(
            ResourceRegistry(database, policy=None, check_usable=None), images=None, generations=None
        )
    }
    server = grpc_testing.server_from_dictionary(servicers, grpc_testing.strict_real_time())
    call = server.invoke_unary_unary(service.methods_by_name["GetResource"], (), pb.GetResourceRequest(name=name), None)
    _, _, got, _ = call.termination()
    info = error_details_pb2.ErrorInfo()
    status_pb2.Status.FromString(trailers["grpc-status-details-bin"]).details[0].Unpack(info)
    assert got == code
    assert info.reason == reason
    database.close()


@with_own_services
def test_a_malformed_opening_is_refused(services, user_folder):
    spec = {"resource_id": add_resource(services, "app", make_folder(user_folder, {})).resource_id}
    for reason, request in {
        "INVALID_WORKSPACE": {},
        "INVALID_LABEL": {"sandboxes": [spec], "plan_id": "../main"},
        "INVALID_STRATEGY": {"sandboxes": [spec | {"strategy": 99}]},
    }.items():
        with refused(reason):
            services.stub(WorkspaceServiceStub).OpenWorkspace(
                OpenWorkspaceRequest(workspace={"workspace_id": new_id()}, **request)
            )
    assert not list(services.home.glob("sandbox/workspaces/*"))


def test_a_chore_that_fails_stops_neither_the_others_nor_its_next_turn(stack, caplog):
    tickets = make_folder(stack.home / "sandbox/tickets", {"folder/x": ""})
    os.utime(tickets / "folder", (0, 0))
    stack.settings["sandbox"] = {"workspace_idle_seconds": 0.05}
    stack.start("sandbox")
    eventually(lambda: caplog.text.count("A chore failed") > 1)
    stray = make_folder(stack.home / "sandbox/workspaces" / new_id(), {})
    eventually(lambda: not stray.exists())
