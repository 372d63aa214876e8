import itertools
import os
import tempfile
from pathlib import Path

import pytest

from takeback.sandbox.v1.resource_pb2 import DeleteResourceRequest, ListResourcesRequest
from takeback.sandbox.v1.resource_pb2_grpc import ResourceServiceStub
from takeback.sandbox.v1.workspace_pb2 import CloseWorkspaceRequest
from takeback.sandbox.v1.workspace_pb2_grpc import WorkspaceServiceStub
from tests.crashes.disks import mounted
from tests.support.sandboxes import WorkspaceHandle, add_resource, make_folder
from tests.support.shared_stack import running_stack

collect_ignore = ["test_plain_overlays.py", "test_plain_user.py"] if os.geteuid() == 0 else []

HIGHEST_EPOCH = 2**63 - 1


@pytest.fixture(scope="module")
def shared_stack(tmp_path_factory):
    with running_stack(tmp_path_factory.mktemp("shared") / "home", "sandbox", "checkpoint") as stack:
        yield stack


@pytest.fixture
def own_services(stack):
    """For a test that stops a service, or looks through its data folder. `services` is then these too."""
    return stack.start("sandbox", "checkpoint")


@pytest.fixture
def services(request):
    """The sandbox and checkpoint services, with no resource and no open workspace."""
    if "own_services" in request.fixturenames:
        yield request.getfixturevalue("own_services")
        return
    stack = request.getfixturevalue("shared_stack")
    yield stack
    close_workspaces(stack)
    delete_resources(stack)


def close_workspaces(stack):
    for folder in list(stack.home.glob("sandbox/workspaces/*")):
        request = CloseWorkspaceRequest(workspace={"workspace_id": folder.name, "epoch": HIGHEST_EPOCH})
        stack.stub(WorkspaceServiceStub).CloseWorkspace(request)


def delete_resources(stack):
    resources = stack.stub(ResourceServiceStub)
    for resource in resources.ListResources(ListResourcesRequest()).resources:
        resources.DeleteResource(DeleteResourceRequest(name=resource.name))


@pytest.fixture(params=["git_worktree", "copy_on_write", "snapshot"])
def strategy(request):
    """Each way of holding files. `git_worktree` is on an overlay, so `overlay` itself would add nothing."""
    return request.param


@pytest.fixture
def user_folder(tmp_path):
    """Where the user's folder goes."""
    return tmp_path / "real"


@pytest.fixture
def open_workspace(services, user_folder):
    """Opens a workspace on `user_folder`, which is first filled with `files`."""
    names = (f"repo{number or ''}" for number in itertools.count())

    def opened(strategy, files=None, repository=False, **definition):
        if files is not None:
            make_folder(user_folder, files, repository or strategy == "git_worktree")
        return WorkspaceHandle(services, add_resource(services, next(names), user_folder, strategy, **definition))

    return opened


@pytest.fixture
def public_folder():
    """A folder that other users can reach, which a test's own is not."""
    with tempfile.TemporaryDirectory(prefix="takeback-test-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 2 MiB."""
    if os.geteuid() != 0:
        pytest.skip("Only root can mount a small disk.")
    with mounted(tmp_path / "small", 2) as folder:
        yield folder
